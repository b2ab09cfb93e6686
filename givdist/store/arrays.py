"""Checksummed Zarr arrays that tasks reach by URL, and that never read a hole as data."""

import math
import zlib
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import zarr
from zarr.abc.store import Store
from zarr.codecs import Crc32cCodec
from zarr.storage import FsspecStore, LocalStore, WrapperStore

from givdist.errors import StoreError
from givdist.store.location import filesystem, is_remote, reaching

# Measured floats hardly compress, and decompressing them costs more than a pass of the solver.
CHUNK_CELLS = 2**20
CHUNK_COLUMNS = 2048


class _NoHoles(WrapperStore[Store]):
    """Zarr reads a missing chunk as the fill value. We write every chunk, so a hole is damage."""

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        return _present(key, await super().get(key, prototype, byte_range))

    def get_sync(self, key: str, **options: Any) -> Any:
        """What Zarr's fused pipeline reads by."""
        return _present(key, super().get_sync(key, **options))


def _present(key: str, found: Any) -> Any:
    if found is None and key.startswith("c/"):
        raise FileNotFoundError(f"chunk {key} is missing. Restore the store or write it again")
    return found


def zarr_store(url: str, read_only: bool) -> Store:
    if not is_remote(url):
        return LocalStore(url, read_only=read_only)
    filesystem(url)  # says what to install, if anything is missing
    # s3fs would first ask each object's size, to fetch a large one in parts. No chunk is so large.
    options = {"max_concurrency": 1} if url.startswith(("s3://", "s3a://")) else None
    return FsspecStore.from_url(url, options, read_only=read_only)


def chunk_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Chunks of about a million values, and of whole rows unless the rows are very long."""
    tail = [max(1, -(-size // -(-max(size, 1) // CHUNK_COLUMNS))) for size in shape[1:]]
    return (max(1, min(shape[0], CHUNK_CELLS // int(np.prod(tail)))), *tail)


@dataclass(frozen=True)
class StoredArray:
    """An array in one of our groups. It pickles as a URL, so no credential enters a graph."""

    url: str
    write_id: str
    shape: tuple[int, ...]
    dtype: np.dtype
    chunks: tuple[int, ...]

    @classmethod
    def create(
        cls,
        url: str,
        write_id: str,
        dims: tuple[str, ...],
        shape: tuple[int, ...],
        dtype: np.dtype,
        chunks: tuple[int, ...] | None = None,
    ) -> StoredArray:
        chunks = chunks or chunk_shape(shape)
        with reaching(url, "write"):
            zarr.create_array(
                zarr_store(url, read_only=False),
                shape=shape,
                dtype=str if dtype.kind in "OUT" else dtype,
                chunks=chunks,
                compressors=Crc32cCodec(),
                dimension_names=dims,
                attributes={"givdist_write": write_id},
            )
        return cls(url, write_id, shape, dtype, chunks)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def dask_name(self) -> str:
        return f"stored-{zlib.crc32(self.url.encode()):08x}{self.write_id}"

    def lazy(self) -> Any:
        import dask.array as da

        meta = np.empty((0,) * self.ndim, self.dtype)
        return da.from_array(self, self.chunks, name=self.dask_name, meta=meta, inline_array=True)

    def __getitem__(self, region: Any) -> np.ndarray:
        with reaching(self.url, "read"):
            array = self._open(read_only=True)
            try:
                return np.asarray(array[region])
            except ValueError:
                raise StoreError(
                    f"{self.url} is damaged: a chunk fails its checksum. "
                    "Restore the store or write it again."
                ) from None

    def __setitem__(self, region: Any, values: np.ndarray) -> None:
        with reaching(self.url, "write"):
            self._open(read_only=False)[region] = values

    def resized(self, rows: int) -> StoredArray:
        shape = (rows, *self.shape[1:])
        with reaching(self.url, "write"):
            self._open(read_only=False).resize(shape)
        return StoredArray(self.url, self.write_id, shape, self.dtype, self.chunks)

    def _open(self, read_only: bool) -> zarr.Array:
        store = _cached_store(self.url, read_only)
        array = zarr.open_array(store, mode="r" if read_only else "r+", zarr_format=3)
        if array.attrs.get("givdist_write") != self.write_id:
            raise StoreError(f"{self.url} was replaced after it was opened. Open it again.")
        return array.with_config({"write_empty_chunks": True})


@lru_cache(maxsize=64)
def _cached_store(url: str, read_only: bool) -> Store:
    store = zarr_store(url, read_only)
    return _NoHoles(store) if read_only else store
