"""Rows of a table as the imputers see them: dense, standardised and in float64."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from givdist.data.block import Block
from givdist.data.holdout import hidden
from givdist.data.survey import row_signatures
from givdist.kernels.hashing import uniform

# In standard deviations. No input is taken to lie further out, so that no square overflows.
FARTHEST = 1e6
HIDDEN_SHARE = 0.1
# Nothing that is saved rests on fewer rows, or it would give their values away.
LEAST_ROWS = 5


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
        columns = np.arange(self.known.shape[1])
        return self.known & hidden(seed, self.keys[:, None], columns, HIDDEN_SHARE)

    def drawn(self, seed: int) -> np.ndarray:
        """The values, with each interval's estimate scattered as its true value might be."""
        values, (at, columns) = self.values.copy(), np.nonzero(self.variance)
        scores = special.ndtri(uniform(seed + 1, self.keys[at], columns))
        values[at, columns] += scores * np.sqrt(self.variance[at, columns])
        return values

    def squared_errors(self, estimates: np.ndarray) -> np.ndarray:
        return (estimates - self.values) ** 2 + self.variance


@dataclass(frozen=True)
class RowBounds:
    """Bounds in working units. A gap is `(-inf, inf)`."""

    lo: np.ndarray
    hi: np.ndarray
    keys: np.ndarray

    @classmethod
    def of(cls, lo: np.ndarray, hi: np.ndarray) -> Self:
        # Rounded, so that a change of units leaves the keys alone.
        rounded = (np.round(bound.clip(-FARTHEST, FARTHEST), 5) + 0.0 for bound in (lo, hi))
        hashed = Block.dense(next(rounded), next(rounded), np.ones(lo.shape, bool))
        return cls(lo, hi, row_signatures(hashed).astype(np.int64))

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return type(self)(self.lo[rows], self.hi[rows], self.keys[rows])

    def without(self, cells: np.ndarray) -> Self:
        lo, hi = np.where(cells, -np.inf, self.lo), np.where(cells, np.inf, self.hi)
        return type(self)(lo, hi, self.keys)

    @property
    def points(self) -> np.ndarray:
        """A number for each cell: an interval's middle or one finite bound, and NaN in a gap."""
        lo, hi = (np.where(np.isfinite(end), end, np.nan) for end in (self.lo, self.hi))
        return np.where(self.lo == self.hi, lo, np.fmin(lo, hi) / 2 + np.fmax(lo, hi) / 2)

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
