"""A model's values beside the cells: those that it has seen, and some that are hidden from it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from sklearn.base import clone

from givdist.kernels.hashing import uniform
from givdist.nmf import inference
from givdist.nmf.estimator import IntervalNMF
from givdist.nmf.units import SAME_UNITS_WITHIN
from givdist.report.sample import Cells, Sample
from givdist.runtime.executor import Executor
from givdist.runtime.plan import cut

LEVEL = 0.9
HIDDEN_SHARE = 0.1
LEAST_HIDDEN = 20
# Pooling lets a few outliers decide, so it is kept for columns with fewer cells than this.
ENOUGH_FOR_A_COLUMN = 40
# Not the seed of any fit, whose rank may have been chosen on the cells that its seed hides.
_HIDING_SEED = 2**62
_MOST_COMPLETED = 2**21


class Spread:
    """Observed cells on the fitted scale, and how each column's vary."""

    def __init__(self, model: IntervalNMF, cells: Cells) -> None:
        scaling = model._model.scaling
        self.log, self.width, self.column = scaling.log, len(model.columns_), cells.column
        self.exact, self._noise = cells.lo == cells.hi, model.precision_**-0.5
        lo, self.hi = (self.on_scale(bound) for bound in (cells.lo, cells.hi))
        floor = scaling.floor[cells.column]
        self.lo = np.where(floor < self.hi, np.maximum(lo, floor), lo)
        self.counts = np.bincount(self.column, minlength=self.width)

    def on_scale(self, values: np.ndarray) -> np.ndarray:
        values = values.astype(np.float64)
        with np.errstate(divide="ignore"):
            return np.log(np.maximum(values, 0)) if self.log else values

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
        size = self.centre if self.log else np.log(np.hypot(self.centre, self.deviation))
        size = size[self.counts > 0]
        distance = np.quantile(abs(size - np.median(size)), 0.95, method="higher")
        return bool(distance > np.log(SAME_UNITS_WITHIN))


@dataclass(frozen=True)
class Comparison:
    """The model's `values` for `cells`, on the fitted scale. `known` is what it learned from."""

    cells: Spread
    values: np.ndarray
    known: Spread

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
class Trial:
    """How well hidden cells were estimated. Unless `refitted`, only their rows were placed anew."""

    comparison: Comparison
    # For each hidden exact cell, whether its range held it.
    covered: np.ndarray
    refitted: bool


def compare(model: IntervalNMF, sample: Sample) -> Comparison:
    """The fitted values of the cells, each of which helped to place its own row."""
    cells = sample.cells
    rows, at = np.unique(cells.row, return_inverse=True)
    if sample.was_fitted:
        factors = np.asarray(model.row_factors_[rows])
    else:
        columns, executor = np.unique(cells.column), Executor()
        part = model._model.without_rows().for_data(columns, cells.lo.dtype)
        (factors,) = executor.compute(
            inference.row_factors(part, cells.matrix(rows, columns), executor)
        )
    values = model.offset_[cells.column]
    for run in cut(len(cells), 2**14):
        values[run] += np.einsum(
            "nk,kn->n", factors[at[run]], model.components_[:, cells.column[run]]
        )
    spread = Spread(model, cells)
    return Comparison(spread, np.maximum(values, model._model.scaling.floor[cells.column]), spread)


def try_on_hidden_cells(model: IntervalNMF, sample: Sample) -> Trial | None:
    """Hide a share of the cells and estimate them. None if that leaves too few to judge by."""
    cells = sample.cells
    # By position, so that the repeats of a cell are hidden together.
    hidden = uniform(_HIDING_SEED, cells.row, cells.column) < HIDDEN_SHARE
    hidden &= np.isin(cells.column, cells.column[~hidden])
    if hidden.sum() < LEAST_HIDDEN:
        return None
    known, judged = cells[~hidden], model
    if refitted := sample.is_whole and sample.was_fitted:
        judged = clone(model).set_params(
            n_components=model.n_components_,
            init="auto" if model.init == "custom" else model.init,
            checkpoint=None,
            random_state=0,
        )
        judged.fit(known.matrix(np.unique(known.row), np.arange(len(model.columns_))))

    # Estimates come as a dense matrix, so a sparse sample is judged on some of its rows.
    rows, shown = np.unique(cells.row[hidden]), np.isin(cells.row, cells.row[hidden])
    while len(rows) * len(columns := np.unique(cells.column[shown])) > _MOST_COMPLETED:
        if len(rows) == 1:
            break
        rows = rows[::2]
        shown = np.isin(cells.row, rows)
    given, asked, executor = cells[shown & ~hidden], cells[shown & hidden], Executor()
    part = judged._model.without_rows().for_data(columns, cells.lo.dtype)
    lazy = inference.estimates(part, given.matrix(rows, columns), LEVEL, executor)
    where = np.searchsorted(rows, asked.row), np.searchsorted(columns, asked.column)
    value, lower, upper = (
        array[where] for array in executor.compute(lazy["value"], lazy["lower"], lazy["upper"])
    )
    spread = Spread(model, asked)
    # An estimate that underflowed to 0 has no logarithm.
    value = np.nan_to_num(spread.on_scale(value), neginf=-745.0)
    covered = ((lower <= asked.lo) & (asked.hi <= upper))[spread.exact]
    return Trial(Comparison(spread, value, Spread(model, known)), covered, refitted)
