"""The working form of a block: bands of rows small enough to stay in cache.

A tile is the only place where dense and sparse differ. It offers three matrix products and the
moments of its intervals, and the solvers are written on those.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np

from givdist.data.block import Block
from givdist.data.scaling import EXACT, Working
from givdist.kernels import cells, noise, sparse
from givdist.kernels.moments import one_sided_moments, two_sided_moments

TILE_CELLS = 2**18
# Fewer rows than this starve the matrix products; more overflow the cache with their sums.
TILE_ROWS = (128, 2048)


@dataclass(frozen=True)
class Intervals:
    """A tile's interval cells, the one-sided first."""

    cells: np.ndarray
    columns: np.ndarray
    one_sided: int
    lo: np.ndarray
    hi: np.ndarray

    def moments(self, mean: np.ndarray, root_precision: np.ndarray) -> np.ndarray:
        """Three rows: the standardised mean, the standardised variance, and the log mass."""
        out = np.empty((3, len(mean)), mean.dtype)
        arrays = (mean, root_precision, self.lo, self.hi, *out)
        if self.one_sided:
            one_sided_moments(*(array[: self.one_sided] for array in arrays))
        if self.one_sided < len(mean):
            two_sided_moments(*(array[self.one_sided :] for array in arrays))
        return out


@dataclass(frozen=True)
class Tile:
    """Rows `rows` of a block. Arrays of cells are flat, as in `Working`."""

    rows: slice
    first_row: int
    points: np.ndarray
    targets: np.ndarray
    sharpness: np.ndarray | None
    kinds: np.ndarray
    starts: np.ndarray
    columns: np.ndarray | None
    intervals: Intervals | None
    # Every cell is exact, listed or not: all weights are 1, and need not be multiplied.
    uniform: bool
    # How many cells each row has.
    observed: np.ndarray
    constant: float
    # Whether the cells that are not listed are exact zeros, which a sweep must add in.
    zeros: bool

    def product(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """`left @ right.T` at the tile's cells."""
        if self.columns is None:
            return (left @ right.T).ravel()
        return sparse.sampled_product(self.starts, self.columns, left, right)

    def row_sums(self, weights: np.ndarray | None, right: np.ndarray) -> np.ndarray:
        """`weights @ right`. In a uniform tile, None stands for all ones."""
        if weights is None:
            return np.tile(np.ones(len(right), right.dtype) @ right, (len(self.starts) - 1, 1))
        if self.columns is None:
            return weights.reshape(-1, len(right)) @ right
        return sparse.gather_rows(self.starts, self.columns, weights, right)

    def add_column_sums(self, out: np.ndarray, weights: np.ndarray, left: np.ndarray) -> None:
        """`out += weights.T @ left`."""
        if self.columns is None:
            out += weights.reshape(len(left), -1).T @ left
        else:
            sparse.scatter_columns(self.starts, self.columns, weights, left, out)

    def by_cell(self, by_column: np.ndarray) -> np.ndarray:
        return noise.by_cell(by_column.astype(self.points.dtype), self.starts, self.columns)

    def by_row(self, values: np.ndarray) -> np.ndarray:
        """Each row's sum of a value by cell."""
        if self.columns is None:
            return self.row_sums(values, np.ones((self.starts[1], 1), values.dtype))[:, 0]
        return np.diff(np.append(0, values.cumsum(dtype=np.float64))[self.starts])

    def add_by_column(self, out: np.ndarray, values: np.ndarray, squared: bool = False) -> None:
        """Add each column's sum of a value by cell, or of its square, to `out`."""
        noise.add_by_column(values, squared, self.starts, self.columns, out)


@dataclass(frozen=True)
class TiledBlock:
    origin: tuple[int, int]
    tiles: list[Tile]
    exact_counts: np.ndarray

    @classmethod
    def joined(cls, blocks: list[Self]) -> Self:
        """Consecutive bands as one. No cell is copied."""
        top = blocks[0].origin[0]
        tiles = [
            replace(
                tile, rows=slice(tile.first_row - top, tile.first_row - top + len(tile.observed))
            )
            for block in blocks
            for tile in block.tiles
        ]
        return cls(blocks[0].origin, tiles, np.sum([block.exact_counts for block in blocks], 0))

    def __sizeof__(self) -> int:
        """Dask places and spills results by their size."""
        parts = [part for tile in self.tiles for part in (tile, tile.intervals) if part]
        distinct = {id(value): value for part in parts for value in vars(part).values()}
        return sum(getattr(value, "nbytes", 0) for value in distinct.values())


def make_tiles(block: Block, to_working: Callable[[Block], Working]) -> TiledBlock:
    height, width = block.shape
    rows = int(np.clip(TILE_CELLS * height // max(len(block.lo), 1), *TILE_ROWS))
    edges = np.linspace(0, height, max(1, round(height / rows)) + 1).astype(int).tolist()
    tiles, exact_counts = [], np.zeros(width)
    for first, stop in pairwise(edges):
        band = block.band(slice(first, stop))
        working = to_working(band)
        tiles.append(tile := make_tile(band, working, slice(first, stop)))
        exact_counts += (stop - first) * (tile.uniform or tile.zeros)
        if not tile.uniform:
            exact = (tile.kinds == EXACT).astype(tile.points.dtype)
            tile.add_by_column(exact_counts, exact - tile.zeros)
    return TiledBlock(block.origin, tiles, exact_counts)


def make_tile(band: Block, working: Working, rows: slice = slice(None)) -> Tile:
    columns = None if band.columns is None else band.columns.astype(np.uint32)
    starts = np.array(band.starts)
    where, homes, one_sided = cells.list_intervals(working.kinds, starts, columns)
    intervals = None
    if len(where):
        bounds = (cells.take(bound, where) for bound in (working.lo, working.hi))
        intervals = Intervals(where, homes, one_sided, *bounds)
    observed = cells.count_by_row(working.kinds, starts)
    if band.zeros:
        observed += band.shape[1] - np.diff(starts).astype(np.int32)
    plain = (columns is None or band.zeros) and intervals is None and working.sharpness is None
    return Tile(
        rows,
        band.origin[0],
        working.points,
        working.targets,
        working.sharpness,
        working.kinds,
        starts,
        columns,
        intervals,
        plain and bool((observed == band.shape[1]).all()),
        observed.astype(working.points.dtype),
        working.constant,
        band.zeros,
    )
