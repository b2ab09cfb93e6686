"""Rows of a table as the imputers see them: dense, standardised and in float64."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import xarray as xr

from givdist.data.block import Block
from givdist.data.matrix import BOUNDS, shape_of
from givdist.data.scaling import GAP, Scaling
from givdist.data.sparse import is_sparse, row_starts
from givdist.data.survey import Survey, row_signatures
from givdist.kernels.hashing import uniform

# In standard deviations. No input is taken to lie further out, so that no square overflows.
FARTHEST = 1e6
HIDDEN_SHARE = 0.1


@dataclass(frozen=True)
class RowValues:
    """What a method learns or predicts from: `values` where they are `known`, and 0 elsewhere.

    `variance` is the variance of a value that is only an interval's estimate. A row's key is a hash
    of its cells, by which a model can tell the rows that it saw without keeping them.
    """

    values: np.ndarray
    known: np.ndarray
    variance: np.ndarray
    keys: np.ndarray

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return type(self)(self.values[rows], self.known[rows], self.variance[rows], self.keys[rows])

    def without(self, cells: np.ndarray) -> Self:
        values, variance = np.where(cells, 0, self.values), np.where(cells, 0, self.variance)
        return type(self)(values, self.known & ~cells, variance, self.keys)

    def some_known(self, seed: int) -> np.ndarray:
        """A tenth of the known cells, to hide and to judge a method by."""
        draws = uniform(seed, self.keys[:, None], np.arange(self.known.shape[1]))
        return self.known & (draws < HIDDEN_SHARE)

    def squared_errors(self, estimates: np.ndarray) -> np.ndarray:
        return (estimates - self.values) ** 2 + self.variance


@dataclass(frozen=True)
class RowBounds:
    """Bounds in working units. A gap is `(-inf, inf)`."""

    lo: np.ndarray
    hi: np.ndarray
    keys: np.ndarray

    @classmethod
    def of(cls, block: Block, scaling: Scaling, columns: np.ndarray) -> Self:
        """Those `columns` of a block of whole rows. A cell's repeats count as their average."""
        block, scaling = _in_float64(block.take_columns(columns)), scaling[columns]
        working = scaling.to_working(block)
        listed = working.kinds != GAP
        where = np.ravel_multi_index([index[listed] for index in block.positions()], block.shape)
        counts = np.bincount(where, minlength=block.shape[0] * block.shape[1])
        lo, hi = (
            np.where(
                counts > 0, np.bincount(where, bound[listed], len(counts)) / counts.clip(1), absent
            ).reshape(block.shape)
            for bound, absent in ((working.lo, -np.inf), (working.hi, np.inf))
        )
        # Rounded, so that a change of units leaves the keys alone.
        rounded = (np.round(bound.clip(-FARTHEST, FARTHEST), 5) + 0.0 for bound in (lo, hi))
        hashed = Block.dense(next(rounded), next(rounded), np.ones(block.shape, bool))
        return cls(lo, hi, row_signatures(hashed).astype(np.int64))

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return type(self)(self.lo[rows], self.hi[rows], self.keys[rows])

    @property
    def gaps(self) -> np.ndarray:
        return (self.lo == -np.inf) & (self.hi == np.inf)

    @property
    def intervals(self) -> np.ndarray:
        return (self.lo < self.hi) & ~self.gaps

    def exact_rows(self) -> RowValues:
        exact = self.lo == self.hi
        values = np.where(exact, self.lo, 0).clip(-FARTHEST, FARTHEST)
        return RowValues(values, exact, np.zeros_like(values), self.keys)


def as_block(sample: xr.Dataset) -> Block:
    """A matrix that is in memory, as one block."""
    lo, hi, mask = (sample[name].values for name in BOUNDS)
    if not is_sparse(sample):
        return Block.dense(lo, hi, mask)
    columns = sample["cell_column"].values
    block = Block(shape_of(sample), (0, 0), lo, hi, mask, row_starts(sample), columns)
    return block.with_zeros() if sample.attrs["absent"] == "zero" else block


def standardising(
    sample: Block, survey: Survey, log: bool, floor: str | None
) -> tuple[Scaling, np.ndarray]:
    """The scaling to a mean of 0 and a variance of 1, and which columns vary in the sample.

    The sample gives both. Unlike the survey's sums, it is the same to the last bit however the
    table is chunked, and training would magnify a difference.
    """
    width = sample.shape[1]
    plain = Scaling.of(survey, log, floor, 0.0, 1.0)
    working = plain.to_working(_in_float64(sample))
    listed = working.kinds != GAP
    columns, points = sample.positions()[1][listed], working.points[listed]
    counts = np.bincount(columns, minlength=width)
    least, most = np.full(width, np.inf), np.full(width, -np.inf)
    np.minimum.at(least, columns, points)
    np.maximum.at(most, columns, points)
    varies = most > least
    mean = np.bincount(columns, points / counts[columns], width)
    mean = np.where(varies, mean, np.where(counts > 0, least, survey.mean))
    span = np.where(varies, most - least, 1)
    squares = np.bincount(columns, ((points - mean[columns]) / span[columns]) ** 2, width)
    # Where the sample shows no spread, the whole column may. Failing that, one number repeated has
    # next to none, and one interval repeated has a spread of the order of its bounds.
    size = np.where((mean == 0) | log, 1, np.abs(mean))
    otherwise = size * np.where(survey.exact == survey.observed, 1e-12, 0.5)
    whole = np.sqrt(survey.variance) if np.isfinite(survey.variance).all() else 0 * size
    otherwise = np.where(whole > 1e-5 * size, whole, otherwise)
    scale = np.where(varies, span * np.sqrt(squares / counts.clip(1)), otherwise)
    return replace(plain, offset=mean, scale=scale), varies


def _in_float64(block: Block) -> Block:
    return replace(block, lo=block.lo.astype(np.float64), hi=block.hi.astype(np.float64))
