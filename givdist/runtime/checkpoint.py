"""Saving a solver's state as it goes, so that the same fit can resume."""

import os
import time
from typing import Any

import numpy as np
import xarray as xr

from givdist.errors import InputError, StoreError
from givdist.runtime.scratch import as_array
from givdist.runtime.writing import write_dataset
from givdist.store.arrays import StoredArray
from givdist.store.group import finish_group, open_group, read_header, start_group
from givdist.store.location import filesystem, reaching
from givdist.store.staging import check_output, remove_group

SHARE_OF_TIME = 0.05
# A guess at the first save's cost. It spares fits of under a second from saving at all.
FIRST_SAVE_SECONDS = 0.05


class Checkpoint:
    """A group of numbered states. A state counts once it is finished, and then replaces the rest.

    A state is a flat mapping, of arrays and of values that JSON can hold.
    """

    def __init__(self, url: str, identity: dict[str, Any]) -> None:
        self.url, self._identity = url, identity
        self._last, self._cost = time.monotonic(), FIRST_SAVE_SECONDS
        self._numbers = self._existing()

    def load(self) -> dict[str, Any] | None:
        for number in reversed(self._numbers):
            url = f"{self.url}/{number}"
            if not self._is_finished(url):
                continue
            group = open_group(url, "checkpoint")
            saved = group.attrs["identity"]
            differs = [name for name, value in self._identity.items() if saved.get(name) != value]
            if differs:
                raise InputError(
                    f"The checkpoint {self.url} is from another fit: it differs in "
                    f"{', '.join(differs)}. Delete it to start afresh, or choose another place."
                )
            arrays = {
                name: array if name in group.attrs["large"] else array[...]
                for name, array in group.arrays.items()
            }
            return arrays | group.attrs["values"]
        return None

    def due(self) -> bool:
        return (time.monotonic() - self._last) * SHARE_OF_TIME >= self._cost

    def save(self, state: dict[str, Any]) -> None:
        started = time.monotonic()
        if not self._numbers:
            remove_group(self.url)
            finish_group(start_group(self.url, "checkpoint"))
        variables, values = {}, {}
        for name, value in state.items():
            if isinstance(value, np.ndarray | StoredArray):
                dims = [f"{name}_{axis}" for axis in range(value.ndim)]
                variables[name] = (dims, as_array(value))
            else:
                values[name] = value
        number = max(self._numbers, default=0) + 1
        self._numbers.append(number)
        large = {name: v.url for name, v in state.items() if isinstance(v, StoredArray)}
        attrs = {"identity": self._identity, "values": values, "large": list(large)}
        saved = xr.Dataset(variables, attrs=attrs)
        write_dataset(saved, f"{self.url}/{number}", "checkpoint")
        # The state that was resumed from stays while the solver may still be reading it.
        for old in self._numbers[:-1]:
            if not any(url.startswith(f"{self.url}/{old}/") for url in large.values()):
                remove_group(f"{self.url}/{old}")
                self._numbers.remove(old)
        self._last = time.monotonic()
        self._cost = self._last - started

    def remove(self) -> None:
        for number in self._numbers:
            remove_group(f"{self.url}/{number}")
        remove_group(self.url)

    def _existing(self) -> list[int]:
        check_output(self.url, overwrite=True, group=True)
        system, path = filesystem(self.url)
        with reaching(self.url, "read"):
            if not system.exists(f"{path}/zarr.json") and not system.exists(f"{path}/.zgroup"):
                return []
            names = [os.path.basename(entry.rstrip("/")) for entry in system.ls(path, detail=False)]
        header = read_header(self.url)
        if header.get("format") != "givdist-checkpoint" and header != {"finished": False}:
            raise StoreError(f"{self.url} exists and is not a checkpoint. Choose another place.")
        return sorted(int(name) for name in names if name.isdigit())

    def _is_finished(self, url: str) -> bool:
        system, path = filesystem(url)
        with reaching(url, "read"):
            return system.exists(f"{path}/zarr.json") and bool(read_header(url).get("finished"))
