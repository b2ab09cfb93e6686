"""What one look at every cell says about each column."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any, Self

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
        lo, hi, sigma = np.log(np.maximum(block.lo, 0)), np.log(block.hi), block.sigma
        if sigma is not None:
            sigma = sigma / np.where(block.hi < np.inf, block.hi, block.lo)
    return replace(block, lo=lo, hi=hi, sigma=sigma)


def row_signatures(block: Block, unlisted: float = 0.0) -> np.ndarray:
    """A hash of each row's cells. The signatures of a row's strips add up to the row's.

    With `block.zeros`, it is that of the dense block whose other cells are `unlisted`.
    """
    listed = cells.row_signatures(*block.arrays, block.origin[1])
    if not block.zeros:
        return listed
    plain, every = np.full_like(block.lo, unlisted), np.ones(len(block.lo), bool)
    replaced = row_signatures(replace(block, lo=plain, hi=plain, mask=every, zeros=False))
    return listed - replaced + row_signatures(_one_row(block, unlisted))


def _one_row(block: Block, value: float, mask: Any = True) -> Block:
    values = np.full((1, block.shape[1]), value, block.lo.dtype)
    return Block.dense(values, values, np.full(values.shape, mask), block.origin)


@dataclass(frozen=True)
class Moments:
    """By column: how many numbers there are, and sums of the powers of their distance from one.

    Powers about zero would lose the spread of numbers such as 100,000,001 and 100,000,002.
    """

    count: np.ndarray
    centre: np.ndarray
    first: np.ndarray
    second: np.ndarray

    def __add__(self, other: Self) -> Self:
        centre = np.where(self.count > 0, self.centre, other.centre)
        shift = other.centre - centre
        second = self.second + other.second + shift * (2 * other.first + shift * other.count)
        first = self.first + other.first + shift * other.count
        return type(self)(self.count + other.count, centre, first, second)

    @property
    def mean(self) -> np.ndarray:
        return self.centre + self.first / np.maximum(self.count, 1)

    @property
    def variance(self) -> np.ndarray:
        count = np.maximum(self.count, 1)
        return np.maximum(self.second / count - (self.first / count) ** 2, 0)


@dataclass(frozen=True)
class Levels:
    """Whether a column's numbers are all whole, or all halves, in the data's units.

    The rest is known only for a column that is `on_grid`. `least` and `most` lie off the grid if
    an open interval reaches past them.
    """

    whole: np.ndarray
    on_grid: np.ndarray
    least: np.ndarray
    most: np.ndarray
    count: np.ndarray
    total: np.ndarray
    squares: np.ndarray

    @classmethod
    def of(cls, block: Block) -> Self:
        steps, extent = cells.grid_extent(*block.arrays, block.shape[1])
        return cls(steps == 0, steps <= 1, *extent)

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.whole & other.whole,
            self.on_grid & other.on_grid,
            np.minimum(self.least, other.least),
            np.maximum(self.most, other.most),
            self.count + other.count,
            self.total + other.total,
            self.squares + other.squares,
        )

    @property
    def mean(self) -> np.ndarray:
        return self.total / np.maximum(self.count, 1)

    @property
    def variance(self) -> np.ndarray:
        return np.maximum(self.squares / np.maximum(self.count, 1) - self.mean**2, 0)


@dataclass(frozen=True)
class Survey:
    """Counts and sums by column. An interval counts as its middle, or as its one finite bound."""

    moments: Moments
    levels: Levels
    exact: np.ndarray
    one_sided: np.ndarray
    below_a_limit: np.ndarray
    # Cells below zero, with limits at or below it; and cells that reach no higher than zero.
    negative: np.ndarray
    logless: np.ndarray
    negative_squares: np.ndarray
    exact_sum: np.ndarray
    # Cells with a known uncertainty, and the sums of its inverse square root and fourth root.
    with_sigma: np.ndarray
    sigma_roots: np.ndarray
    sigma_fourth_roots: np.ndarray

    @classmethod
    def of(cls, block: Block, log: bool = False) -> Self:
        levels, width = Levels.of(block), block.shape[1]
        block = to_logs(block) if log else block
        observed, *counts = (c.astype(np.int64) for c in cells.count_kinds(*block.arrays, width))
        centre, first, second, *sums = cells.power_sums(*block.arrays, width)
        of_sigma: list[np.ndarray] = [np.zeros(width, np.float32)] * 3
        if block.sigma is not None:
            known = block.mask & (block.sigma > 0)
            columns, sigma = block.positions()[1][known], block.sigma[known].astype(np.float64)
            of_sigma = [np.bincount(columns, sigma**-power, width) for power in (0, 0.5, 0.25)]
        moments = Moments(observed, centre, first, second)
        listed = cls(moments, levels, *(*counts, *sums, *of_sigma))
        return listed + cls._of_zeros(block) if block.zeros else listed

    @classmethod
    def _of_zeros(cls, block: Block) -> Self:
        """Of the cells that a sparse block does not list."""
        counts = block.shape[0] - np.bincount(block.positions()[1], minlength=block.shape[1])
        zeros = cls.of(_one_row(block, 0.0, counts > 0))
        for each in (zeros.observed, zeros.exact, zeros.logless, zeros.levels.count):
            each[:] = counts
        return zeros

    @classmethod
    def side_by_side(cls, strips: list[Self]) -> Self:
        return _field_by_field(lambda *arrays: np.concatenate(arrays), *strips)

    def __add__(self, other: Self) -> Self:
        return type(self)(*(getattr(self, f.name) + getattr(other, f.name) for f in fields(self)))

    def __getitem__(self, columns: Any) -> Self:
        return _field_by_field(lambda array: array[columns], self)

    def steadied(self, columns: np.ndarray, tame: Self) -> Self:
        """With the values of those columns described by `tame`. The counts of cells stay."""
        out, times = _field_by_field(np.array, self), self.observed[columns] / tame.observed
        out.moments.centre[columns] = tame.moments.centre
        out.moments.first[columns] = times * tame.moments.first
        out.moments.second[columns] = times * tame.moments.second
        out.negative[columns] = tame.negative
        out.negative_squares[columns] = times * tame.negative_squares
        for name, values in vars(tame.levels).items():
            getattr(out.levels, name)[columns] = values
        return out

    @property
    def observed(self) -> np.ndarray:
        """Cells that say something: `(-inf, inf)` is no more than a gap."""
        return self.moments.count

    @property
    def cells(self) -> int:
        return int(self.observed.sum())

    @property
    def never_negative(self) -> np.ndarray:
        """Whether a column has nothing below zero, and no limit at or below it."""
        return self.negative == 0

    @property
    def has_logs(self) -> bool:
        """Whether every cell reaches above zero."""
        return not self.logless.any()

    @property
    def mean(self) -> np.ndarray:
        return self.moments.mean

    @property
    def variance(self) -> np.ndarray:
        return self.moments.variance

    @property
    def mean_square(self) -> np.ndarray:
        return self.variance + self.mean**2

    @property
    def negative_square(self) -> np.ndarray:
        """The part of `mean_square` that comes from below zero."""
        return self.negative_squares / np.maximum(self.observed, 1)

    @property
    def typical_sigma(self) -> np.ndarray:
        """A mean that leans to the smaller, so that a huge one counts as none. NaN with none."""
        roots, unknown = self.sigma_roots, np.full(len(self.exact), np.nan)
        return np.divide(self.sigma_fourth_roots, roots, unknown, where=roots > 0) ** 4

    @property
    def has_sigma_by_column(self) -> bool:
        """Whether uncertainties set the columns apart. One for every cell says nothing of that."""
        typical = self.typical_sigma[self.observed > 0]
        return bool(self.sigma_roots.any() and not typical.max() <= 1.1 * typical.min())

    def pooled(self, by_column: np.ndarray) -> float:
        """The average over all observed cells of something that is given by column."""
        return float(by_column @ self.observed / max(self.cells, 1))


def _field_by_field(function: Callable[..., np.ndarray], *parts: Any) -> Any:
    """The dataclass whose every array is `function` of the parts' arrays."""
    if isinstance(parts[0], np.ndarray):
        return function(*parts)
    same = ([getattr(part, field.name) for part in parts] for field in fields(parts[0]))
    return type(parts[0])(*(_field_by_field(function, *each) for each in same))
