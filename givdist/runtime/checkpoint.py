"""Saving a solver's state as it goes, so that the same fit can resume."""

import re
import time
from typing import Any

import numpy as np
import xarray as xr

from givdist.errors import InputError
from givdist.runtime.scratch import as_array
from givdist.runtime.writing import write_dataset
from givdist.store.arrays import StoredArray
from givdist.store.existing import ROOT_METADATA, check_checkpoint, entries_of, header_of
from givdist.store.files import remove_file, remove_tree
from givdist.store.group import finish_group, open_group, start_group
from givdist.store.location import contains
from givdist.store.staging import DRAFT_SUFFIX, locked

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
        check_checkpoint(url)
        self._numbers = sorted(int(name) for name in entries_of(url) if name.isdecimal())

    def load(self) -> dict[str, Any] | None:
        for number in reversed(self._numbers):
            url = f"{self.url}/{number}"
            if not header_of(url).get("finished"):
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
        with locked(self.url):
            self._save(state)
        self._last = time.monotonic()
        self._cost = self._last - started

    def remove(self) -> None:
        """Delete the states, and then the group, unless something else has been put in it."""
        with locked(self.url):
            names = entries_of(self.url)
            ours = {name for name in names if re.fullmatch(rf"\d+({DRAFT_SUFFIX})?", name)}
            for name in ours:
                self._remove_state(name)
            if ours == names:
                remove_tree(self.url)

    def _save(self, state: dict[str, Any]) -> None:
        if not self._numbers:
            remove_file(f"{self.url}/{ROOT_METADATA}")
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
            if not any(contains(f"{self.url}/{old}", url) for url in large.values()):
                self._remove_state(str(old))
                self._numbers.remove(old)

    def _remove_state(self, name: str) -> None:
        # First, so that a state that is half removed does not count.
        remove_file(f"{self.url}/{name}/{ROOT_METADATA}")
        remove_tree(f"{self.url}/{name}")
