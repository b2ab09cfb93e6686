"""One pass of the default solver. The steps are numbered as in docs/method.md."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from givdist.data.tiles import Tile, TiledBlock
from givdist.kernels.factors import factor_moments
from givdist.kernels.solves import multiplicity, newton_steps, triangle
from givdist.likelihoods.tails import SET_ASIDE
from givdist.nmf.priors import Prior
from givdist.nmf.solvers.curvature import IN_A_RESULT, IN_A_STEP, ColumnMoments, RowMoments
from givdist.nmf.solvers.visit import Columns, Visit
from givdist.nmf.spec import Spec
from givdist.nmf.state import ColumnState, Side
from givdist.runtime.graph import usable
from givdist.runtime.sweeps import Rows, Sums

# The covariance of columns that have not been fitted yet, as a share of their mean square.
# It is never more than their noise, or it would pull the rows to zero.
STARTING_SPREAD = 1e-4
# The curvature that holds a pinned factor in place.
PIN = 1e20
# How many times each of these rows counts, in a bootstrap.
RowWeights = Callable[[np.ndarray], np.ndarray]


class RowSums(NamedTuple):
    curvature: np.ndarray
    gradient: np.ndarray
    # Minus the logs of the cells' weights under heavy tails, and how much the cells say.
    set_aside: np.ndarray
    cells: np.ndarray
    # How many times the row counts. Only the first strip gives it, so that strips add up.
    times: np.ndarray


class ColumnSums(NamedTuple):
    """The first of a strip's sums. The rest give its curvature."""

    gradient: np.ndarray
    squares: np.ndarray
    information: np.ndarray
    # One number: the part of the misfit that is not in the squares.
    rest: np.ndarray

    def add(self, tile: Tile, rows: np.ndarray, visit: Visit) -> None:
        tile.add_column_sums(self.gradient, visit.slope, rows)
        tile.add_by_column(self.squares, visit.terms.residuals, squared=True)
        information = visit.terms.information
        if information is None or tile.zeros:
            self.information[:] += len(rows)
        if information is not None:
            tile.add_by_column(self.information, information - 1 if tile.zeros else information)
        if visit.zeros:
            visit.zeros.add_by_column(self.gradient, self.squares)
        self.rest[0] += visit.misfit


def split_sums[Rest](sums: Any, rest: Callable[..., Rest]) -> tuple[ColumnSums, Rest]:
    count = len(ColumnSums._fields)
    return ColumnSums(*sums[:count]), rest(*sums[count:])


class RowTotals(NamedTuple):
    moments: np.ndarray
    divergence: float
    # How many rows may hold an outlier.
    suspect: int


class ColumnReport(NamedTuple):
    misfit: float
    # By column: the expected squared error, its part from the factors, and the information.
    squares: np.ndarray
    unknown: np.ndarray
    information: np.ndarray
    # Of the columns as evaluated.
    divergence: float
    # Of the columns after their step.
    moments: np.ndarray


class Step(NamedTuple):
    side: Side
    log_det: np.ndarray
    prior_weight: np.ndarray


def extrapolate(state: ColumnState, spec: Spec, prior: Prior | None, momentum: float) -> np.ndarray:
    """The columns' factors, taken that far past their last step, or short of it if negative."""
    if not momentum or state.previous is None or prior is None:
        return state.factors
    lower = prior.lower(state.factors, spec.column_bounds).astype(state.factors.dtype)
    return spec.pin(np.maximum(state.factors + momentum * (state.factors - state.previous), lower))


@dataclass(frozen=True)
class NewtonSweep:
    spec: Spec
    precision: np.ndarray
    leverage: np.ndarray | None
    row_prior: Prior
    column_prior: Prior | None = None
    momentum: float = 0.0
    # The share of the factors' covariance that is counted.
    covariance_scale: float = 1.0
    moves_rows: bool = True
    row_weights: RowWeights | None = None
    # How much a row's step may have.
    rounding: ClassVar[float] = IN_A_STEP

    @property
    def row_width(self) -> int:
        return self.spec.width

    @property
    def column_width(self) -> int:
        return ColumnState.size(self.spec) if self.column_prior else 0

    def prepare(self, column_state: np.ndarray, first_column: int) -> Columns:
        strip, dtype = slice(first_column, first_column + len(column_state)), column_state.dtype
        spec = self.spec if len(column_state) == len(self.precision) else self.spec[strip]
        state = ColumnState.of(column_state, spec)
        factors = extrapolate(state, spec, self.column_prior, self.momentum)
        covariance, log_det, precision = state.covariance, state.log_det, self.precision[strip]
        variance = np.minimum(STARTING_SPREAD, 1 / precision) / spec.width
        if covariance.shape[1] < spec.covariance_size:
            covariance = np.outer(variance, np.equal(*triangle(spec.width))).astype(dtype)
        if log_det is None:
            log_det = -spec.width * np.log(variance)
        side, weight = Side(factors, covariance), precision.astype(dtype)[:, None]
        return Columns(
            spec,
            first_column,
            side,
            state.factors,
            log_det,
            precision,
            0 * precision if self.leverage is None else self.leverage[strip],
            weight * factors,
            ColumnMoments(spec, side, precision, self.row_prior),
        )

    def row_sums(self, tile: Tile, row_state: np.ndarray, columns: Columns) -> tuple[Sums, Sums]:
        factors = np.ascontiguousarray(row_state[:, : self.spec.width])
        derives = columns.moments.rounding < self.rounding and not tile.uniform
        return self._row_sums(tile, factors, Visit.of(tile, factors, columns, derives), columns), ()

    def _row_sums(self, tile: Tile, factors: np.ndarray, visit: Visit, columns: Columns) -> Sums:
        slope, logs, derives = visit.slope, visit.logs, visit.weighted_fitted is not None
        curvature, pull = columns.moments.by_row(tile, factors, visit.weights, derives)  # 2
        slope = slope + visit.weighted_fitted if derives else slope
        gradient = tile.row_sums(slope, columns.weighted_factors) - pull
        if visit.zeros:
            gradient -= visit.zeros.pull_by_row(columns.weighted_factors)
        set_aside = np.zeros(len(gradient), gradient.dtype) if logs is None else tile.by_row(logs)
        times = self._times(tile) * (columns.first == 0)
        return RowSums(curvature, gradient, set_aside, tile.observed, times)

    def update_rows(self, sums: Sums, row_state: np.ndarray) -> Rows:
        spec, own = self.spec, RowSums(*sums[: len(RowSums._fields)])
        start = np.ascontiguousarray(row_state[:, : spec.width])
        step = self._row_step(own, start)  # 3
        side = step.side if self.moves_rows else Side(start, step.side.covariance)
        times, divergence = np.multiply(own.times, own.cells > 0, dtype=float), 0.0
        if spec.has_prior:
            divergence = times @ self.row_prior.divergence(*side, step.log_det, step.prior_weight)
        moments = factor_moments(*side, times * step.prior_weight, spec.rank)
        return Rows(*side, RowTotals(moments, divergence, suspect_rows(own.set_aside)))

    def _row_step(self, sums: RowSums, factors: np.ndarray) -> Step:
        # If all of a row's cells are far out, it is the row that is unusual. So its prior gives
        # way as its cells do, and an episode is found and not set aside.
        trust = np.exp(-sums.set_aside / sums.cells.clip(1)) if sums.set_aside.any() else None
        known = (sums.curvature, sums.gradient, factors)
        return self._step(*known, self.spec.row_bounds, self.row_prior, sums.cells > 0, trust)

    def column_sums(self, block: TiledBlock, columns: Columns) -> list[np.ndarray]:
        return [*self._column_sums(block, columns), *RowMoments.zeros(columns.moments)]

    def add_column_sums(
        self, sums: list[np.ndarray], tile: Tile, rows: Rows, columns: Columns
    ) -> None:
        own, moments = split_sums(sums, RowMoments)
        times = self._times(tile) if self.row_weights else None
        visit = Visit.of(tile, rows.state, columns, columns.moments.rounding < IN_A_RESULT, times)
        side = Side(rows.state, rows.covariance)
        moments.add(tile, side, visit.weights, visit.weighted_fitted, self.spec)  # 4
        own.add(tile, rows.state, visit)

    def update_columns(self, sums: Sums, columns: Columns) -> tuple[np.ndarray, ColumnReport]:
        own, moments = split_sums(sums, RowMoments)
        return self._column_step(own, *moments.of_columns(columns.moments), columns)

    def _column_step(
        self, own: ColumnSums, gram: np.ndarray, pull: np.ndarray, columns: Columns
    ) -> tuple[np.ndarray, ColumnReport]:
        """`gram` and `pull` are `G` and `D y`."""
        assert self.column_prior is not None
        spec, side, prior = columns.spec, columns.side, self.column_prior
        # Σ w F, the squared error that comes of not knowing the factors.
        unknown = 0 * own.squares
        if spec.propagates:
            of_column = (gram * side.covariance) @ multiplicity(spec.width)
            unknown = (of_column + np.vecdot(pull, side.factors)).clip(0)
        squares, seen, dtype = own.squares + unknown, own.information > 0, side.factors.dtype
        curvature, gradient = (
            (columns.precision[:, None] * s).astype(dtype, copy=False)
            for s in (gram, own.gradient - pull)
        )
        step = self._step(
            curvature, gradient, side.factors, spec.column_bounds, prior, seen, None, spec.pinned
        )
        spec.pin(step.side.factors)
        divergence = seen @ prior.divergence(*side, columns.log_det, 1.0) if spec.has_prior else 0
        report = ColumnReport(
            float(own.rest[0] + columns.precision @ squares / 2),
            squares,
            unknown,
            own.information,
            float(divergence),
            factor_moments(*step.side, seen.astype(float), spec.width),
        )
        return ColumnState(*step.side, columns.plain, step.log_det).packed(), report

    def _column_sums(self, block: TiledBlock, columns: Columns) -> ColumnSums:
        """At first `rest` is the misfit that no factor changes. Weighted cells add their own."""
        rest, width = sum(tile.constant for tile in block.tiles), len(columns.precision)
        if self.row_weights is None and self.spec.importance is None:
            rest += block.exact_counts @ columns.spec.likelihood.constants(columns.precision)
        gradient = np.zeros_like(columns.side.factors)
        return ColumnSums(gradient, np.zeros(width), np.zeros(width), np.array([rest], float))

    def _times(self, tile: Tile) -> np.ndarray:
        if self.row_weights is None:
            return np.ones(len(tile.observed))
        return self.row_weights(tile.first_row + np.arange(len(tile.observed)))

    def _step(
        self,
        curvature: np.ndarray,
        gradient: np.ndarray,
        factors: np.ndarray,
        bounds: np.ndarray,
        prior: Prior,
        seen: np.ndarray,
        trust: np.ndarray | None,
        pinned: np.ndarray | None = None,
    ) -> Step:
        """`trust` multiplies the prior's weight. A factor that is not `seen` gets the prior."""
        spec, size = self.spec, len(bounds)
        pull = prior.pull(factors, gradient[:, :size], bounds, spec.has_prior)
        weight, stiffness = (
            pull.weight if trust is None else pull.weight * trust.astype(float),
            pull.stiffness,
        )
        if pull.slope is not None:
            gradient = (gradient + pull.slope).astype(gradient.dtype)
        if pinned is not None:
            stiffness = stiffness + np.pad(PIN * ~np.isnan(pinned), ((0, 0), (0, size - spec.rank)))
        covariance = np.zeros((len(factors), spec.covariance_size), factors.dtype)
        moved, log_det = newton_steps(
            usable(curvature if curvature.strides[0] else curvature[:1]),
            gradient,
            factors,
            usable(pull.lower),
            prior.mean.copy(),
            pull.precision,
            weight[:, None],
            stiffness,
            8 * float(np.finfo(factors.dtype).eps),
            covariance,
        )
        if pinned is not None:
            log_det -= np.log(PIN) * (~np.isnan(pinned)).sum(1)
        if self.covariance_scale < 1:
            covariance *= self.covariance_scale
            log_det -= size * np.log(self.covariance_scale)
        if not seen.all():
            moved[~seen, :size] = np.maximum(prior.mean, bounds)
        return Step(Side(moved, covariance), log_det, weight)


def suspect_rows(set_aside: np.ndarray) -> int:
    return int(np.count_nonzero(set_aside > -math.log(SET_ASIDE)))
