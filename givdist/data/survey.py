"""What one look at every cell says about each column."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from givdist.data.block import Block
from givdist.kernels import cells


def to_logs(block: Block) -> Block:
    """The block on the log scale. An interval that reaches down to zero becomes open below."""
    block.refuse(
        block.hi <= 0,
        "{cell} has no logarithm. Use the linear scale, or give the cell as below a limit, "
        "like <0.01.",
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        return replace(block, lo=np.log(np.maximum(block.lo, 0)), hi=np.log(block.hi))


def row_signatures(block: Block) -> np.ndarray:
    """A hash of each row's cells. The signatures of a row's strips add up to the row's."""
    return cells.row_signatures(*block.arrays, block.origin[1])


@dataclass(frozen=True)
class Survey:
    """Counts and sums by column. An interval counts as its middle, or as its one finite bound."""

    counts: np.ndarray
    sums: np.ndarray

    @classmethod
    def of(cls, block: Block) -> Self:
        sums = np.zeros((5, block.shape[1]))
        cells.power_sums(*block.arrays, *sums)
        return cls(np.array(cells.count_kinds(*block.arrays, block.shape[1]), np.int64), sums)

    @classmethod
    def side_by_side(cls, strips: list[Self]) -> Self:
        return cls(np.hstack([s.counts for s in strips]), np.hstack([s.sums for s in strips]))

    def __add__(self, other: Self) -> Self:
        return type(self)(self.counts + other.counts, self.sums + other.sums)

    @property
    def observed(self) -> np.ndarray:
        """Cells that say something: `(-inf, inf)` is no more than a gap."""
        return self.counts[0] - self.counts[3]

    @property
    def cells(self) -> int:
        return int(self.observed.sum())

    @property
    def exact(self) -> np.ndarray:
        return self.counts[1]

    @property
    def never_negative(self) -> np.ndarray:
        """Whether a column has nothing below zero, and no limit at or below it."""
        return self.counts[2] == 0

    @property
    def one_sided(self) -> np.ndarray:
        return self.counts[5]

    @property
    def has_logs(self) -> bool:
        """Whether every cell reaches above zero."""
        return not self.counts[4].any()

    @property
    def mean(self) -> np.ndarray:
        return self._average(0)

    @property
    def mean_square(self) -> np.ndarray:
        return self._average(1)

    @property
    def variance(self) -> np.ndarray:
        return np.maximum(self.mean_square - self.mean**2, 0)

    @property
    def skewness(self) -> np.ndarray:
        third = self._average(2) - 3 * self.mean * self.variance - self.mean**3
        varies = self.variance > 1e-8 * self.mean_square
        return np.divide(third, self.variance**1.5, out=np.zeros_like(third), where=varies)

    @property
    def negative_square(self) -> np.ndarray:
        """The part of `mean_square` that comes from below zero."""
        return self._average(3)

    @property
    def exact_sum(self) -> np.ndarray:
        return self.sums[4]

    def pooled(self, by_column: np.ndarray) -> float:
        """The average over all observed cells of something that is given by column."""
        return float(by_column @ self.observed / max(self.cells, 1))

    def _average(self, which: int) -> np.ndarray:
        return self.sums[which] / np.maximum(self.observed, 1)
