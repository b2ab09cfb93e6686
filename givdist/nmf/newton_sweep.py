"""One pass of the default solver. The steps are numbered as in docs/method.md."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from givdist.data.tiles import Tile, TiledBlock
from givdist.kernels import cells
from givdist.kernels.factors import factor_moments
from givdist.kernels.moments import HALF_LOG_TWO_PI
from givdist.kernels.solves import (
    multiplicity,
    newton_steps,
    packed_size,
    second_moments,
    triangle,
)
from givdist.nmf.priors import Prior
from givdist.runtime.plan import Cost
from givdist.runtime.sweeps import Rows, Sums

# The covariance of columns that have not been fitted yet, as a share of their mean square.
STARTING_SPREAD = 1e-4


@dataclass(frozen=True)
class Form:
    """The form of the model: its rank, and whether it has an intercept and priors."""

    rank: int
    intercept: bool
    uncertain: bool

    @property
    def width(self) -> int:
        return self.rank + self.intercept

    @property
    def packed(self) -> int:
        return packed_size(self.width)

    @property
    def spread(self) -> int:
        """The length of a packed covariance, which is 0 with no prior."""
        return self.packed * self.uncertain

    @property
    def cost(self) -> Cost:
        return Cost(per_row=self.width, per_column=self.packed + self.spread + 2 * self.width)

    def split(self, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The factors and the packed covariances that a side's state begins with."""
        parts = state[:, : self.width], state[:, self.width : self.width + self.spread]
        return np.ascontiguousarray(parts[0]), np.ascontiguousarray(parts[1])

    def typical_row(self, prior: Prior, dtype: np.dtype) -> np.ndarray:
        mean = np.maximum(prior.mean, self.row_bounds)
        return np.append(mean, [1] * self.intercept).astype(dtype)

    @property
    def row_bounds(self) -> np.ndarray:
        # An intercept can absorb any shift of the rows, so they are shifted above zero at the end.
        return np.full(self.rank, -np.inf if self.intercept else 0.0)

    @property
    def column_bounds(self) -> np.ndarray:
        return np.array([0.0] * self.rank + [-np.inf] * self.intercept)


class Columns(NamedTuple):
    """A strip's columns, at the point where this pass evaluates them."""

    factors: np.ndarray
    covariance: np.ndarray
    # The plain result of the last step, and the `log det H` of that step.
    plain: np.ndarray
    log_det: np.ndarray
    precision: np.ndarray
    root_precision: np.ndarray
    weighted_factors: np.ndarray
    weighted_moments: np.ndarray


class ColumnReport(NamedTuple):
    misfit: float
    squares: np.ndarray
    weights: np.ndarray
    # The columns' moments as evaluated, with their `log det H`; and their moments after the step.
    moments: np.ndarray
    log_det: float
    new_moments: np.ndarray


def extrapolate(state: np.ndarray, form: Form, momentum: float) -> np.ndarray:
    """A column's state is `b`, its covariance, the `b` before, and `log det H`; or a prefix."""
    factors, before = state[:, : form.width], state[:, form.width + form.spread : -1]
    if not momentum or not before.size:
        return np.ascontiguousarray(factors)
    return np.maximum(
        factors + momentum * (factors - before), form.column_bounds.astype(state.dtype)
    )


@dataclass(frozen=True)
class NewtonSweep:
    form: Form
    precision: np.ndarray
    row_prior: Prior
    column_prior: Prior | None = None
    # Columns are taken this far past their last step, or short of it if negative.
    momentum: float = 0.0
    # The share of the factors' covariance that is counted.
    caution: float = 1.0
    moves_rows: bool = True

    @property
    def row_width(self) -> int:
        return self.form.width

    @property
    def column_width(self) -> int:
        return 2 * self.form.width + self.form.spread + 1 if self.column_prior else 0

    def prepare(self, column_state: np.ndarray, first_column: int) -> Columns:
        form, dtype = self.form, column_state.dtype
        factors = extrapolate(column_state, form, self.momentum)
        covariance = form.split(column_state)[1]
        log_det = column_state[:, -1]
        if covariance.shape[1] < form.spread:
            variance = STARTING_SPREAD / form.width
            diagonal = variance * np.equal(*triangle(form.width))
            covariance = np.tile(diagonal.astype(dtype), (len(factors), 1))
            log_det = np.full(len(factors), -form.width * np.log(variance))
        precision = self.precision[first_column : first_column + len(factors)]
        weight = precision.astype(dtype)[:, None]
        return Columns(
            factors,
            covariance,
            column_state[:, : form.width],
            log_det,
            precision,
            np.sqrt(weight[:, 0]),
            weight * factors,
            weight * second_moments(factors, covariance),
        )

    def row_sums(self, tile: Tile, row_state: np.ndarray, columns: Columns) -> tuple[Sums, Sums]:
        factors = np.ascontiguousarray(row_state[:, : self.form.width])
        residuals, weights, _ = _linearise(tile, factors, columns)  # 1
        return self._row_sums(tile, residuals, weights, columns), ()  # 2

    def _row_sums(self, tile: Tile, residuals: np.ndarray, weights: Any, columns: Columns) -> Sums:
        curvature = tile.row_sums(weights, columns.weighted_moments)
        return curvature, tile.row_sums(residuals, columns.weighted_factors)

    def update_rows(self, sums: Sums, row_state: np.ndarray) -> Rows:
        form = self.form
        moved, covariance, log_det, seen = self._step(
            sums[0], sums[1], row_state[:, : form.width], form.row_bounds, self.row_prior
        )  # 3
        if not self.moves_rows:
            moved = form.split(row_state)[0]
        moments = factor_moments(moved[seen], covariance[seen], form.rank)
        return Rows(moved, covariance, (moments, log_det[seen].sum()))

    def column_sums(self, block: TiledBlock, columns: Columns) -> list[np.ndarray]:
        squares = np.zeros(len(columns.factors))
        constants = block.exact_counts @ (HALF_LOG_TWO_PI - np.log(columns.precision) / 2)
        curvature = np.zeros(columns.weighted_moments.shape, columns.factors.dtype)
        gradient = np.zeros(columns.factors.shape, columns.factors.dtype)
        return [curvature, gradient, squares, np.array([constants])]

    def add_column_sums(
        self, sums: list[np.ndarray], tile: Tile, rows: Rows, columns: Columns
    ) -> None:
        curvature, gradient, squares, misfit = sums
        residuals, weights, interval_misfit = _linearise(tile, rows.state, columns)  # 4
        moments = second_moments(rows.state, rows.passing)
        tile.add_column_sums(curvature, weights, moments)
        tile.add_column_sums(gradient, residuals, rows.state)
        tile.add_column_squares(squares, residuals)
        misfit += interval_misfit

    def update_columns(self, sums: Sums, columns: Columns) -> tuple[np.ndarray, ColumnReport]:
        assert self.column_prior is not None
        form, dtype = self.form, columns.factors.dtype
        curvature, gradient, squares, misfit = sums
        if form.uncertain:
            # Σ w F, the squared error that comes of not knowing the factors.
            terms = variance_terms(columns.factors, columns.covariance)
            squares = squares + np.maximum(np.einsum("jp,jp->j", curvature, terms), 0)
        weight = columns.precision[:, None]
        moved, covariance, log_det, seen = self._step(
            (weight * curvature).astype(dtype),
            (weight * gradient).astype(dtype),
            columns.factors,
            form.column_bounds,
            self.column_prior,
        )
        report = ColumnReport(
            float(misfit[0] + columns.precision @ squares / 2),
            squares,
            curvature[:, -1].copy(),
            factor_moments(columns.factors[seen], columns.covariance[seen], form.width),
            float(columns.log_det[seen].sum(dtype=np.float64)),
            factor_moments(moved[seen], covariance[seen], form.width),
        )
        state = np.concatenate([moved, covariance, columns.plain, log_det[:, None]], 1, dtype=dtype)
        return state, report

    def _step(
        self, curvature: Any, gradient: Any, factors: np.ndarray, bounds: np.ndarray, prior: Prior
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, Any]:
        """The new factors, their covariances and `log det H`, and which of them met any cell."""
        factors = np.ascontiguousarray(factors)
        covariance = np.zeros((len(factors), self.form.spread), factors.dtype)
        precision = prior.packed_precision if self.form.uncertain else np.zeros(self.form.packed)
        jitter = 8 * float(np.finfo(factors.dtype).eps)
        moved, log_det = newton_steps(
            curvature,
            gradient,
            factors,
            bounds,
            np.array(prior.mean),
            np.array(precision),
            jitter,
            covariance,
        )
        if self.caution < 1:
            covariance *= self.caution
            log_det -= len(bounds) * np.log(self.caution)
        seen = curvature[:, -1] > 0
        if seen.all():
            return moved, covariance, log_det, slice(None)
        moved[~seen, : len(bounds)] = np.maximum(prior.mean, bounds)
        return moved, covariance, log_det, seen


def variance_terms(factors: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """By column: what multiplies a row's `second_moments` to give `F`, the variance of `x̂`."""
    outer = second_moments(factors, factors[:, :0])
    counts = multiplicity(factors.shape[1])
    terms = np.concatenate([covariance, outer], 1)
    terms *= np.concatenate([counts, counts, [0]], dtype=terms.dtype)
    return terms


def _linearise(tile: Tile, rows: np.ndarray, columns: Columns) -> tuple[np.ndarray, Any, float]:
    """Each cell's `ȳ - x̂` and relative curvature, and the intervals' share of the misfit."""
    residuals = tile.product(rows, columns.factors)
    weights = None if tile.uniform else np.empty_like(residuals)
    intervals = tile.intervals
    mean = cells.take(residuals, intervals.cells) if intervals else residuals
    cells.to_residuals(residuals, tile.points, tile.kinds, weights)
    if not intervals:
        return residuals, weights, 0.0
    root = cells.take(columns.root_precision, intervals.columns)
    moments = intervals.moments(mean, root)
    return (
        residuals,
        weights,
        cells.put_residuals(intervals.cells, root, moments, residuals, weights),
    )
