"""A home for factors between passes: the driver while they are small, and a store beyond that."""

import itertools
import math
import os
import tempfile
import uuid
import weakref
from contextlib import suppress
from typing import Any

import dask
import numpy as np
from dask.utils import format_bytes

from givdist.errors import ClusterError
from givdist.runtime.config import current_config
from givdist.runtime.executor import Executor
from givdist.store.arrays import StoredArray
from givdist.store.group import Group, finish_group, read_header, start_group
from givdist.store.location import filesystem, reaching, resolve
from givdist.store.staging import remove_group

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
                self._prefix = f"{resolve(folder)}/{uuid.uuid5(uuid.NAMESPACE_URL, checkpoint)}-"
            self._remove_abandoned()
        else:
            self._prefix = f"{resolve(folder or tempfile.gettempdir())}/givdist-scratch-"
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
        weakref.finalize(array, _discard, url, self)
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
            self._group = start_group(url, "scratch")
            if "://" not in url and url.startswith(resolve(tempfile.gettempdir()) + "/givdist-"):
                os.chmod(url, 0o700)  # the temporary folder is shared with other users
            weakref.finalize(self, _discard, url, None)
            try:
                self._executor.check_visible(url)
            except ClusterError as error:
                self._unseen = error
        return self._group

    def _remove_abandoned(self) -> None:
        folder, _, stem = self._prefix.rpartition("/")
        system, path = filesystem(folder or "/")
        with reaching(folder, "read"):
            entries = system.ls(path, detail=False) if system.exists(path) else []
        for name in (os.path.basename(entry.rstrip("/")) for entry in entries):
            if name.startswith(stem) and not read_header(f"{folder}/{name}").get("finished"):
                remove_group(f"{folder}/{name}")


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


def _discard(url: str, owner: ScratchStore | None) -> None:
    """`owner` is held so that the store outlives its arrays."""
    with suppress(Exception):  # tidying up must not mask a result or an error
        remove_group(url)
