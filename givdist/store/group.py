"""A Dataset as a Zarr group with a format name, a version and a finished-write mark."""

import json
import uuid
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
import zarr

from givdist.data.matrix import DIMS
from givdist.errors import StoreError
from givdist.store.arrays import StoredArray, zarr_store
from givdist.store.existing import OWN_MARK, ROOT_METADATA
from givdist.store.location import Location, filesystem, reaching, resolve
from givdist.store.locks import LOCK_SUFFIX
from givdist.store.staging import staged_group

# The version of each format that this release writes. It reads those and all earlier ones.
VERSIONS = {"matrix": 2, "completion": 1, "model": 2, "checkpoint": 2, "scratch": 1}


@dataclass
class Group:
    """The arrays and attributes of a group, being read or being written."""

    url: str
    write_id: str
    attrs: dict[str, Any] = field(default_factory=dict)
    arrays: dict[str, StoredArray] = field(default_factory=dict)
    dims: dict[str, tuple[str, ...]] = field(default_factory=dict)
    # Coordinates by name, with the name of the array for each: users' names are not safe as keys.
    coords: dict[str, str] = field(default_factory=dict)

    def create(
        self,
        name: str,
        dims: tuple[str, ...],
        shape: tuple[int, ...],
        dtype: np.dtype,
        chunks: tuple[int, ...] | None = None,
    ) -> StoredArray:
        url = f"{self.url}/{name}"
        self.arrays[name] = StoredArray.create(url, self.write_id, dims, shape, dtype, chunks)
        self.dims[name] = dims
        return self.arrays[name]

    def put(self, name: str, dims: tuple[str, ...], values: np.ndarray) -> None:
        self.create(name, dims, values.shape, values.dtype)[...] = values

    def put_coords(self, data: xr.Dataset) -> None:
        for number, (name, coord) in enumerate(data.coords.items()):
            if coord.ndim != 1 or (name in data.dims and _counts_from_zero(data.indexes[name])):
                continue
            name = str(name)
            plain = name.isascii() and name.isidentifier() and name.islower() and name[0] != "_"
            self.coords[name] = name if plain else f"label-{number}"
            self.put(self.coords[name], (str(coord.dims[0]),), _storable(coord.values))

    def read_coords(self) -> dict[str, Any]:
        positions = {
            dim: pd.RangeIndex(size)
            for name, array in self.arrays.items()
            for dim, size in zip(self.dims[name], array.shape, strict=True)
            if dim in DIMS
        }
        return positions | {
            name: (self.dims[key], _labels(self.arrays[key][...]))
            for name, key in self.coords.items()
        }

    def dataset(self) -> xr.Dataset:
        """Everything in the group, lazily."""
        variables = {}
        for name, array in self.arrays.items():
            if name in self.coords.values():
                continue
            variables[name] = (self.dims[name], array.lazy())
        data = xr.Dataset(variables, self.read_coords(), self.attrs)
        data.encoding = {"source": self.url, "stored": self.arrays}
        return data


@contextmanager
def create_group(location: Location, kind: str, overwrite: bool = False) -> Iterator[Group]:
    """Yield a group to fill. It is marked as finished, and put in place, when the block ends."""
    with staged_group(location, overwrite) as url:
        group = start_group(url, kind)
        yield group
        finish_group(group)


def start_group(url: str, kind: str) -> Group:
    group = Group(url, uuid.uuid4().hex)
    header = {"format": f"givdist-{kind}", "version": VERSIONS[kind], "write": group.write_id}
    header |= {"finished": False, OWN_MARK: True}
    with reaching(url, "write"):
        zarr.create_group(zarr_store(url, False), attributes=header)
    return group


def finish_group(group: Group) -> None:
    with reaching(group.url, "write"), warnings.catch_warnings():
        store = zarr_store(group.url, read_only=False)
        root = zarr.open_group(store, mode="r+", zarr_format=3, use_consolidated=False)
        if root.attrs.get("write") != group.write_id:
            raise StoreError(f"Another process is writing {group.url}. Choose another output.")
        arrays = {
            name: [group.dims[name], array.shape, _dtype_name(array.dtype), array.chunks]
            for name, array in group.arrays.items()
        }
        contents = {"arrays": arrays, "coords": group.coords, "attrs": group.attrs}
        contents = json.loads(json.dumps(contents, default=_jsonable, allow_nan=False))
        marks = {"contents": contents, "checksum": _checksum(contents), "finished": True}
        root.update_attributes(marks | {"coordinates": " ".join(group.coords.values())})
        # Only xarray reads the consolidated copy; Zarr warns that it is not in the specification.
        warnings.filterwarnings("ignore", "Consolidated metadata")
        zarr.consolidate_metadata(store, zarr_format=3)


def read_header(url: str) -> dict[str, Any]:
    """The attributes of the Zarr group at `url`, whoever wrote it."""
    system, path = filesystem(url)
    with reaching(url, "read"):
        # One request first. Zarr makes several at once, and on a refusal leaves the rest running.
        with suppress(FileNotFoundError, NotADirectoryError):
            root = json.loads(system.cat_file(f"{path}/{ROOT_METADATA}"))
            if root.get("node_type") == "group":
                return dict(root.get("attributes", {}))
        try:
            return dict(zarr.open_group(zarr_store(url, True), mode="r").attrs)
        except FileNotFoundError:
            if system.exists(path):
                raise StoreError(f"{url} is not a Zarr store.") from None
            if system.exists(path + LOCK_SUFFIX):
                return {"finished": False}
            raise StoreError(f"{url} does not exist. Check the path.") from None


def open_group(location: Location, kind: str, header: dict[str, Any] | None = None) -> Group:
    url = resolve(location)
    header = read_header(url) if header is None else header
    if header.get("finished") is False:
        raise StoreError(f"{url} is unfinished: its write was interrupted or is still running.")
    found = str(header.get("format", "plain Zarr group")).replace("-", " ")
    if found != f"givdist {kind}":
        raise StoreError(f"{url} is a {found}, not a givdist {kind}. Check the path.")
    version = header.get("version")
    if isinstance(version, int) and version > VERSIONS[kind]:
        raise StoreError(
            f"{url} has format version {version}, which is newer than this givdist reads "
            f"({VERSIONS[kind]}). Upgrade givdist."
        )
    contents = header.get("contents")
    if contents is None or header.get("checksum") != _checksum(contents):
        raise StoreError(f"{url} is damaged: its attributes fail their checksum.")
    group = Group(url, header["write"], contents["attrs"], coords=contents["coords"])
    for name, (dims, shape, dtype, chunks) in contents["arrays"].items():
        group.dims[name] = tuple(dims)
        group.arrays[name] = StoredArray(
            f"{url}/{name}", group.write_id, tuple(shape), np.dtype(dtype), tuple(chunks)
        )
    return group


def _counts_from_zero(labels: pd.Index) -> bool:
    """Such labels are not stored: for a very tall matrix they would fill the client."""
    return labels.dtype.kind == "i" and labels.equals(pd.RangeIndex(len(labels)))


def _checksum(contents: Any) -> int:
    return zlib.crc32(json.dumps(contents, sort_keys=True).encode())


def _jsonable(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)


def _dtype_name(dtype: np.dtype) -> str:
    return "object" if dtype.kind in "OUT" else dtype.name


def _storable(labels: np.ndarray) -> np.ndarray:
    if labels.dtype.kind in "biufMm":
        return labels
    return pd.array(labels, dtype="str").to_numpy(object, na_value="")


def _labels(stored: np.ndarray) -> np.ndarray:
    return stored.astype(object) if stored.dtype.kind == "T" else stored
