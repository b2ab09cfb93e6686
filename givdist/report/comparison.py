"""A model's values beside the cells: as fitted, and as estimated with each cell left out."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from givdist.nmf.estimator import IntervalNMF
from givdist.report.sample import Observations, Sample
from givdist.runtime.plan import cut

LEVEL = 0.9
LEAST_JUDGED = 20
# Pooling lets a few outliers decide, so it is kept for columns with fewer cells than this.
ENOUGH_FOR_A_COLUMN = 40
# Columns can share an axis if their sizes are within this factor of the median column's.
ONE_AXIS_WITHIN = 10


class ScaledCells:
    """Observed cells on the scale of their noise, and how each column's vary.

    Where the noise grows with the level, a few large values would decide every figure. There the
    scale is `asinh(x / knee)`: linear under the knee, and a logarithm above it.
    """

    def __init__(self, model: IntervalNMF, cells: Observations) -> None:
        self.log, self.width, self.column = model.scale == "log", len(model.columns_), cells.column
        self.exact, self._noise = cells.lo == cells.hi, model.precision_**-0.5
        self.knee = model.knee_
        if self.knee is not None:
            typical = model.typical_factors_ @ model.components_ + model.offset_
            self._noise = self._noise / np.hypot(typical, self.knee)
        bounds = (cells.lo, cells.hi, model.floor_[cells.column])
        lo, self.hi, self.floor = map(self.on_scale, bounds)
        self.lo = np.where(self.floor < self.hi, np.maximum(lo, self.floor), lo)
        self.counts = np.bincount(self.column, minlength=self.width)

    def on_scale(self, values: np.ndarray) -> np.ndarray:
        """From a value for each cell in the data's units."""
        values = values.astype(np.float64)
        if self.knee is not None:
            return np.arcsinh(values / self.knee[self.column])
        with np.errstate(divide="ignore"):
            return np.log(np.maximum(values, 0)) if self.log else values

    def on_fitted_scale(self, values: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """Those cells' values on the fitted scale: the data's units, or their logarithms."""
        return values if self.knee is None else self.knee[self.column[cells]] * np.sinh(values)

    def by_column(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.column, values, self.width) / np.maximum(self.counts, 1)

    def miss(self, values: np.ndarray) -> np.ndarray:
        """How far each value is from its cell: 0 anywhere inside an interval."""
        return values - np.clip(values, self.lo, self.hi)

    def standardised(self, values: np.ndarray, column: np.ndarray) -> np.ndarray:
        return (values - self.centre[column]) / self.deviation[column]

    @cached_property
    def points(self) -> np.ndarray:
        """A number for each cell: its middle, or its one finite bound."""
        lo = np.where(np.isinf(self.lo), self.hi, self.lo)
        return (lo + np.where(np.isinf(self.hi), lo, self.hi)) / 2

    @cached_property
    def centre(self) -> np.ndarray:
        """The one number that misses a column's cells least: their mean, if all are exact."""
        centre = self.by_column(self.points)
        for _ in range(20):
            centre -= self.by_column(self.miss(centre[self.column]))
        return centre

    @cached_property
    def deviation(self) -> np.ndarray:
        """At least the noise, since limits hide spread: a column that is all `<1` still varies."""
        variance = self.by_column((self.points - self.centre[self.column]) ** 2)
        return np.maximum(np.sqrt(variance), self._noise)

    @cached_property
    def mixed_units(self) -> bool:
        if self.knee is not None:
            return True
        size = self.centre if self.log else np.log(np.hypot(self.centre, self.deviation))
        size = size[self.counts > 0]
        distance = np.quantile(abs(size - np.median(size)), 0.95, method="higher")
        return bool(distance > np.log(ONE_AXIS_WITHIN))


@dataclass(frozen=True)
class Comparison:
    """The model's `values` for `cells`, on their scale. `known` is what it learned from."""

    cells: ScaledCells
    values: np.ndarray
    known: ScaledCells

    @cached_property
    def _squared_misses(self) -> list[np.ndarray]:
        """By column, the mean for the model and the mean for one number."""
        guesses = (self.values, self.known.centre[self.cells.column])
        return [self.cells.by_column(self.cells.miss(guess) ** 2) for guess in guesses]

    @property
    def explained(self) -> np.ndarray:
        """By column, R² with misses for residuals. NaN where one number would miss nothing."""
        own, plain = self._squared_misses
        varies = plain > (1e-6 * self.known.deviation) ** 2
        return 1 - np.divide(own, plain, out=np.full_like(own, np.nan), where=varies)

    def fitted_share(self, column: int) -> float | None:
        """The sum of a column's fitted values over that of its exact cells, on the linear scale."""
        at = np.flatnonzero((self.cells.column == column) & self.cells.exact)
        fitted, measured = (
            self.cells.on_fitted_scale(x[at], at).sum() for x in (self.values, self.cells.lo)
        )
        return float(fitted / measured) if measured > 0 else None

    @property
    def overall(self) -> float | None:
        """The median column's `explained`. Columns with too few cells for that are pooled."""
        known, explained = self.known, self.explained
        if np.isnan(explained).all():
            return None
        if np.median(known.counts[known.counts > 0]) >= ENOUGH_FOR_A_COLUMN:
            return float(np.nanmedian(explained))
        weights = self.cells.counts / (known.deviation**2 if known.mixed_units else 1)
        own, plain = self._squared_misses
        return float(1 - (own @ weights) / (plain @ weights))


@dataclass(frozen=True)
class LeaveOneOut:
    """How well cells were estimated when each in turn was taken for a gap."""

    comparison: Comparison
    # For each exact cell, whether its range held it.
    covered: np.ndarray


def compare(model: IntervalNMF, sample: Sample) -> Comparison:
    """The fitted values of the cells, each of which helped to place its own row."""
    cells = sample.cells
    matrix, (row, _) = cells.matrix(model.columns_)
    factors, values = np.asarray(model.transform(matrix)), model.offset_[cells.column]
    for run in cut(len(cells), 2**14):
        values[run] += np.einsum(
            "nk,kn->n", factors[row[run]], model.components_[:, cells.column[run]]
        )
    scaled = ScaledCells(model, cells)
    values = values if scaled.log else scaled.on_scale(values)
    return Comparison(scaled, np.maximum(values, scaled.floor), scaled)


def leave_cells_out(model: IntervalNMF, sample: Sample) -> LeaveOneOut | None:
    """None if there are too few cells to judge by."""
    cells = sample.cells.in_few_rows()
    if len(cells) < LEAST_JUDGED:
        return None
    matrix, where = cells.matrix(model.columns_)
    estimates = model.leave_one_out(matrix, LEVEL)[["value", "lower", "upper"]].compute()
    value, lower, upper = (array.values[where] for array in estimates.values())
    scaled = ScaledCells(model, cells)
    # An estimate that underflowed to 0 has no logarithm.
    value = np.nan_to_num(scaled.on_scale(value), neginf=-745.0)
    covered = ((lower <= cells.lo) & (cells.hi <= upper))[scaled.exact]
    return LeaveOneOut(Comparison(scaled, value, ScaledCells(model, sample.cells)), covered)


def scaled_residuals(model: IntervalNMF, sample: Sample) -> pd.DataFrame:
    """Some rows' residuals over their uncertainties. The columns are positions in the model."""
    cells = sample.cells.in_few_rows()
    matrix, (_, column) = cells.matrix(model.columns_)
    present, firsts = np.unique(column, return_index=True)
    return pd.DataFrame(model.residuals(matrix).values[:, present], columns=cells.column[firsts])
