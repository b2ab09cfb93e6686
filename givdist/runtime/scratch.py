"""A home for factors between passes: the driver while they are small, and a store beyond that."""

import itertools
import math
import os
import re
import tempfile
import uuid
from typing import Any

import dask
import numpy as np
from dask.utils import format_bytes

from givdist.errors import ClusterError
from givdist.runtime.config import current_config
from givdist.runtime.executor import Executor
from givdist.runtime.temporary import remove_with
from givdist.store.arrays import StoredArray
from givdist.store.existing import header_of
from givdist.store.files import names_in, remove_tree
from givdist.store.group import Group, finish_group, start_group
from givdist.store.location import folder_of, is_remote, name_of, reaching, resolve

# On a cluster, each copy on its way through the scheduler counts, so a store pays sooner.
_WORTH_STORING_SHARE = 1 / 32


def driver_limit() -> int:
    """The size of the largest array that is gathered on the client."""
    return current_config().driver_limit


class ScratchStore:
    """Hands out scratch arrays. Each is deleted when the driver drops it.

    The store is in the folder `givdist.scratch` of Dask's configuration, or else beside the
    checkpoint, or else in the temporary folder.
    """

    def __init__(self, executor: Executor, checkpoint: str | None = None) -> None:
        self._executor, self._limit = executor, driver_limit()
        folder = current_config().scratch
        if checkpoint:
            self._prefix = f"{checkpoint}.scratch-"
            if folder:
                self._prefix = f"{folder}/{uuid.uuid5(uuid.NAMESPACE_URL, checkpoint)}-"
            self._remove_abandoned()
        else:
            self._prefix = f"{folder or resolve(tempfile.gettempdir())}/givdist-scratch-"
        self._group: Group | None = None
        self._unseen: ClusterError | None = None
        self._numbers = itertools.count()

    def place(self, shape: tuple[int, ...], dtype: np.dtype, unit: int) -> StoredArray | None:
        """Where tasks write an array in bands of `unit` rows. None: they return their parts."""
        size, limit = math.prod(shape) * dtype.itemsize, self._limit
        if size <= limit * (_WORTH_STORING_SHARE if self._executor.remote else 1):
            return None
        group = self._open()
        if self._unseen and size <= limit:
            return None
        if self._unseen:
            raise ClusterError(
                f"The factors take {format_bytes(size)}, so the workers must keep them in a store. "
                f"{self._unseen} Name the place in DASK_GIVDIST__SCRATCH, or give a checkpoint."
            )
        url, dims = f"{group.url}/{next(self._numbers)}", ("row", "value")[: len(shape)]
        array = StoredArray.create(url, group.write_id, dims, shape, dtype, (unit, *shape[1:]))
        remove_with(array, url, within=self)
        return array

    def hold(self, values: Any) -> Any:
        """Compute a Dask array into its place. A NumPy array is returned as it is."""
        if not dask.is_dask_collection(values):
            return values
        target = self.place(values.shape, values.dtype, values.chunksize[0])
        if target is None:
            return self._executor.compute(values)[0]
        self._executor.compute(
            values.rechunk(target.chunks).store(target, lock=False, compute=False)
        )
        return target

    def finish(self) -> None:
        """Mark the store as in use by a finished fit, so that no later fit clears it."""
        if self._group:
            finish_group(self._group)

    def _open(self) -> Group:
        if self._group is None:
            url = f"{self._prefix}{uuid.uuid4().hex[:12]}"
            remove_with(self, url)
            if not is_remote(url):
                # The folder may be shared with other users, as the temporary one is.
                private = folder_of(url) == resolve(tempfile.gettempdir())
                with reaching(url, "write"):
                    os.makedirs(url, 0o700 if private else 0o777)
            self._group = start_group(url, "scratch")
            try:
                self._executor.check_visible(url)
            except ClusterError as error:
                self._unseen = error
        return self._group

    def _remove_abandoned(self) -> None:
        folder, ours = folder_of(self._prefix), re.escape(name_of(self._prefix)) + "[0-9a-f]{12}"
        for url in (f"{folder}/{name}" for name in names_in(folder) if re.fullmatch(ours, name)):
            if not header_of(url).get("finished"):
                remove_tree(url)


def put_part(target: StoredArray | None, rows: slice, values: np.ndarray) -> np.ndarray | None:
    """In a task: write the rows to their place, or return them if they have none."""
    if target is None:
        return values
    target[rows] = values
    return None


def assemble(target: StoredArray | None, parts: list[Any]) -> Any:
    """On the driver: the array whose parts went through `put_part`."""
    if target is not None:
        return target
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def gathered(held: Any) -> Any:
    """A NumPy array if it is small enough for the client. Otherwise it stays in its store."""
    return held[...] if isinstance(held, StoredArray) and held.nbytes <= driver_limit() else held


def as_array(held: Any) -> Any:
    """A NumPy array as it is, and a stored one as a Dask array."""
    return held.lazy() if isinstance(held, StoredArray) else held
