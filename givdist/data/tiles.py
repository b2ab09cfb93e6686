"""The working form of a block: bands of rows small enough to stay in cache.

A tile is the only place where dense and sparse differ. It offers three matrix products and the
moments of its intervals, and the solvers are written on those.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from givdist.data.block import Block
from givdist.data.scaling import EXACT, Scaling
from givdist.kernels import cells, sparse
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
    """Rows `rows` of a block. Arrays of cells are flat, as in `Block`."""

    rows: slice
    points: np.ndarray
    kinds: np.ndarray
    starts: np.ndarray
    columns: np.ndarray | None
    intervals: Intervals | None
    # Dense, with every cell exact: all weights are 1, and need not be multiplied.
    uniform: bool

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

    def add_column_sums(
        self, out: np.ndarray, weights: np.ndarray | None, left: np.ndarray
    ) -> None:
        """`out += weights.T @ left`."""
        if weights is None:
            out += left.sum(0)
        elif self.columns is None:
            out += weights.reshape(len(left), -1).T @ left
        else:
            sparse.scatter_columns(self.starts, self.columns, weights, left, out)

    def centred(self, means: np.ndarray) -> np.ndarray:
        """The cells' points less their columns' means, and 0 in the gaps."""
        return cells.centre(self.points, self.kinds, self.starts, self.columns, means.copy())

    def add_column_squares(self, out: np.ndarray, values: np.ndarray) -> None:
        cells.add_column_squares(values, self.starts, self.columns, out)


@dataclass(frozen=True)
class TiledBlock:
    origin: tuple[int, int]
    tiles: list[Tile]
    exact_counts: np.ndarray

    def __sizeof__(self) -> int:
        """Dask places and spills results by their size."""
        parts = [part for tile in self.tiles for part in (tile, tile.intervals) if part]
        return sum(getattr(value, "nbytes", 0) for part in parts for value in vars(part).values())


def make_tiles(block: Block, scaling: Scaling) -> TiledBlock:
    height, width = block.shape
    rows = int(np.clip(TILE_CELLS * height // max(len(block.lo), 1), *TILE_ROWS))
    edges = np.linspace(0, height, max(1, round(height / rows)) + 1).astype(int).tolist()
    tiles = [_make_tile(block, slice(*band), scaling) for band in pairwise(edges)]
    exact_counts = np.zeros(width)
    for tile in tiles:
        if tile.uniform:
            exact_counts += len(tile.starts) - 1
        else:
            tile.add_column_squares(exact_counts, (tile.kinds == EXACT).astype(tile.points.dtype))
    return TiledBlock(block.origin, tiles, exact_counts)


def _make_tile(block: Block, rows: slice, scaling: Scaling) -> Tile:
    band = block.band(rows)
    working = scaling.to_working(band)
    columns = None if band.columns is None else band.columns.astype(np.uint32)
    where, homes, one_sided = cells.list_intervals(working.kinds, band.starts, columns)
    intervals = None
    if len(where):
        bounds = (cells.take(bound, where) for bound in (working.lo, working.hi))
        intervals = Intervals(where, homes, one_sided, *bounds)
    uniform = columns is None and intervals is None and bool(working.kinds.all())
    return Tile(rows, working.points, working.kinds, band.starts, columns, intervals, uniform)
