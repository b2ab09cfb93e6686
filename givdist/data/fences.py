"""Which values lie so far outside their column that they must not set its scale or the start."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from givdist.data.block import Block
from givdist.data.survey import Survey, to_logs
from givdist.kernels import cells
from givdist.kernels.hashing import uniform

# A column's deciles come from at most this many of its values, and all columns' from this many.
DEPTH, MOST_VALUES = 256, 2**20
# A fence stands this many times the distance between the outer deciles beyond each: nine standard
# deviations from the mean of a normal column.
REACH = 3.0
LEAST_DISTINCT = 3
# A column is tied if two of its cells are this likely to be equal, as when half are 0.
TIED_FROM = 0.25
# A column is steered if the cells beyond its fences multiply its variance by this.
STEERED_FROM = 1.5


@dataclass(frozen=True)
class Fences:
    """By column, on the fitted scale. A column with too few distinct values has infinite ones."""

    lower: np.ndarray
    upper: np.ndarray
    # Whether a few values fill the column, so that any other is rare without being wrong.
    tied: np.ndarray

    @classmethod
    def none(cls, width: int) -> Self:
        return cls(np.full(width, -np.inf), np.full(width, np.inf), np.zeros(width, bool))

    @classmethod
    def of(cls, sample: Block, log: bool = False) -> Self:
        """From the distinct values, so that neither a common limit nor a common code decides."""
        sample, (height, width) = to_logs(sample) if log else sample, sample.shape
        depth = min(DEPTH, max(MOST_VALUES // width, 16), len(sample.lo) + 1)
        values = np.full((width, depth), np.inf, sample.lo.dtype)
        order = np.argsort(uniform(0, np.arange(height)))
        ties = cells.varied_points(*sample.arrays, order, values)
        values.sort()
        values[:, 1:][values[:, 1:] == values[:, :-1]] = np.inf
        values.sort()
        counts, each = np.isfinite(values).sum(1), np.arange(width)
        enough, outer = counts >= LEAST_DISTINCT, -(-counts // 10)
        low, high = (
            np.where(enough, values[each, at.clip(0, depth - 1)], 0).astype(np.float64)
            for at in (outer, counts - 1 - outer)
        )
        # Among a few values the deciles may be one, and then the least step stands for the spread.
        with np.errstate(invalid="ignore"):
            step = np.fmin.reduce(np.diff(values[:, :8]), 1, initial=np.inf)
        reach = np.where(enough, REACH * np.maximum(high - low, REACH * step), np.inf)
        return cls(low - reach, high + reach, ties > TIED_FROM)

    def __getitem__(self, columns: Any) -> Self:
        return type(self)(self.lower[columns], self.upper[columns], self.tied[columns])

    def beyond(self, block: Block, log: bool = False) -> np.ndarray:
        """Whether each listed cell lies wholly outside its column's fences."""
        block, columns = to_logs(block) if log else block, block.origin[1] + block.positions()[1]
        return block.mask & ((block.lo > self.upper[columns]) | (block.hi < self.lower[columns]))


def steadied(
    survey: Survey, sample: Block, columns: np.ndarray, log: bool
) -> tuple[Survey, Fences, np.ndarray]:
    """The survey as it would be without the wild cells; the fences; and which columns had some.

    `sample` holds some rows of those `columns`. A steered column is described by the sample alone,
    so a wild cell need not be in it.
    """
    own, whole = Fences.of(sample, log), survey[columns]
    fences, steered = Fences.none(len(survey.exact)), np.zeros(len(survey.exact), bool)
    fences.lower[columns], fences.upper[columns] = own.lower, own.upper
    fences.tied[columns] = own.tied
    # A column whose standard deviation is under half the span of its deciles is not steered.
    suspect = np.sqrt(whole.variance) > (own.upper - own.lower) / (2 * REACH + 1) / 2
    if not suspect.any():
        return survey, fences, steered
    at = np.flatnonzero(suspect)
    part = replace(sample.take_columns(at), origin=(0, 0))
    tame = Survey.of(replace(part, mask=part.mask & ~own[at].beyond(part, log)), log)
    # The sample's variance is itself uncertain, the more so the fewer cells it has.
    chance = 1 + 8 * np.sqrt(1 / tame.observed.clip(1) - 1 / np.maximum(whole.observed[at], 1))
    found = (whole.variance[at] > STEERED_FROM * chance * tame.variance) & (tame.variance > 0)
    steered[columns[at[found]]] = True
    return survey.steadied(columns[at[found]], tame[found]), fences, steered
