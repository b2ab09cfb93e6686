"""Cells that cannot be believed, such as a slipped decimal point or an undeclared -9999.

A cell is judged by what the rest of its row predicts, and against how far the other cells of its
column miss. So a column with heavy tails keeps them, and so does a row that is high throughout.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from givdist.data.block import Block
from givdist.data.fences import Fences
from givdist.impute.cells import FARTHEST, RowBounds, RowValues
from givdist.impute.factors import FactorModel, pca_sweeps, supported_components
from givdist.impute.lowrank import improved

# Cells stand apart if they lie this many times as far out as the next, and as the median cell.
# Under a normal, the second is eight standard deviations.
GAP_RATIO, MEDIAN_RATIO = 3.0, 12.0
# Only this share of a column can stand apart. More than that is a group of its own.
MOST_APART = 0.01
LEAST_CELLS = 8
# In standard deviations. An interval is judged if all of it lies further out than this.
USUAL_REACH = 4.0
# No row excuses a cell that lies this many times as far out as any other.
BEYOND_EXCUSE = 30
RANK, SWEEPS = 8, 8
# A row's own scatter is drawn toward the table's, as if by this many cells.
FREEDOM = 4
# A miss that is slight beside its column's spread harms nothing, however exact the other rows are.
LEAST_VARIANCE = 0.05**2


@dataclass(frozen=True)
class Screen:
    """By column: the `limit` on a cell's miss, and the `fence` on its distance from the mean."""

    factors: FactorModel
    limit: np.ndarray
    fence: np.ndarray

    @classmethod
    def of(cls, cells: RowBounds) -> Self:
        rows = _judged(cells)
        points = np.where(rows.known, rows.values, np.nan)
        wild, usual = beyond_fences(points), points == _median(points)
        farthest = np.abs(np.where(wild, 0, rows.values)).max(0, initial=USUAL_REACH)
        fence, rank = BEYOND_EXCUSE * np.ceil(farthest), supported_components(rows.known, RANK)
        apart = np.zeros_like(wild)
        # A second fit, without what the first found, sees what that had hidden.
        for _ in range(2):
            rest = rows.without(wild | apart)
            factors = improved(rest, next(pca_sweeps(rest, rank, 0)), SWEEPS)
            misses = _misses(factors, rows.without(np.abs(rows.values) > fence))
            limit = np.ceil(_limits(np.where(usual | (misses == 0), np.nan, misses)))
            apart = misses > limit
            if not (apart & ~wild).any():
                break
        return cls(factors, limit, fence)

    def severity(self, cells: RowBounds) -> np.ndarray:
        """Over 1 for an outlier, and the higher the worse."""
        rows = _judged(cells)
        distance = np.abs(rows.values) / self.fence
        misses = _misses(self.factors, rows.without(distance > 1)) / self.limit
        return np.where(distance > 1, BEYOND_EXCUSE * distance, misses)


def beyond_fences(points: np.ndarray) -> np.ndarray:
    """The cells that must not set their column's scale, whatever their rows say. Gaps are NaN."""
    block = Block.dense(points, points, ~np.isnan(points))
    return Fences.of(block).beyond(block).reshape(points.shape)


def _median(values: np.ndarray) -> np.ndarray:
    middle = ((~np.isnan(values)).sum(0) - 1).clip(0) // 2
    return np.take_along_axis(np.sort(values, axis=0), middle[None], 0)[0]


def _limits(distances: np.ndarray) -> np.ndarray:
    """By column, the distance past which a cell would stand apart from those that do not."""
    counts, ordered = (~np.isnan(distances)).sum(0), -np.sort(-distances, axis=0)
    most = 1 + (counts >= 3 * LEAST_CELLS) + (MOST_APART * counts).astype(int)
    top = ordered[: most.max() + 1].clip(max=1e300)
    limits = np.maximum(GAP_RATIO * top, MEDIAN_RATIO * _median(distances).clip(max=1e300))
    allowed = np.vstack([np.ones_like(top[:1], bool), top[:-1] > limits[1:]])
    allowed &= np.arange(len(top))[:, None] <= most
    return np.where(counts < LEAST_CELLS, np.inf, limits.min(0, where=allowed, initial=np.inf))


def _judged(cells: RowBounds) -> RowValues:
    nearest = np.clip(0, cells.lo, cells.hi).clip(-FARTHEST, FARTHEST)
    known = (cells.lo == cells.hi) | (np.abs(nearest) > USUAL_REACH)
    return RowValues(nearest * known, known, np.zeros(known.shape), cells.keys)


def _misses(factors: FactorModel, rows: RowValues) -> np.ndarray:
    """Each known cell's distance from its left-out prediction, as a Student t would measure it."""
    noise, loadings = np.maximum(factors.noise, LEAST_VARIANCE), factors.loadings
    model = FactorModel(factors.mean, loadings, 0 * loadings, noise)
    fitted, variance = model.predict(rows, rows.known, withheld=False)
    residuals, leverage = rows.known * (rows.values - fitted), (variance / noise - 1) * rows.known
    squares = residuals**2 / (noise * (1 - leverage).clip(1e-9))
    whole_row = (residuals * (rows.values - factors.mean) / noise).sum(1, keepdims=True)
    others = rows.known.sum(1, keepdims=True) - 1
    return np.sqrt(squares * (FREEDOM + others) / (FREEDOM + (whole_row - squares).clip(0)))
