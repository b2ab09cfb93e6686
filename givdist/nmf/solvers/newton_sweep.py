"""One pass of the default solver. The steps are numbered as in docs/method.md."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from givdist.data.scaling import EXACT
from givdist.data.tiles import Tile, TiledBlock
from givdist.kernels.factors import factor_moments
from givdist.kernels.solves import newton_steps, second_moments, triangle
from givdist.likelihoods.base import Terms
from givdist.likelihoods.tails import CHOICES, SET_ASIDE, tempered
from givdist.nmf.posterior import variance_terms
from givdist.nmf.priors import Prior
from givdist.nmf.solvers.zeros import Zeros
from givdist.nmf.spec import Spec
from givdist.nmf.state import ColumnState, Side
from givdist.runtime.graph import usable
from givdist.runtime.sweeps import Rows, Sums

# The covariance of columns that have not been fitted yet, as a share of their mean square.
STARTING_SPREAD = 1e-4
# The curvature that holds a pinned factor in place.
PIN = 1e20
# How many times each of these rows counts, in a bootstrap.
RowWeights = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Columns:
    """A strip's columns, at the point where this pass evaluates them."""

    spec: Spec
    first: int
    side: Side
    # The plain result of the last step, and the `log det H` of that step.
    plain: np.ndarray
    log_det: np.ndarray
    precision: np.ndarray
    leverage: np.ndarray
    weighted_factors: np.ndarray

    @cached_property
    def weighted_moments(self) -> np.ndarray:
        moments = _second_moments(self.side, self.spec)
        moments *= self.precision.astype(moments.dtype)[:, None]
        return moments

    @cached_property
    def total_moments(self) -> np.ndarray:
        """The curvature of a row whose every cell has a weight of 1."""
        return np.ones(len(self.precision), self.weighted_moments.dtype) @ self.weighted_moments


class RowSums(NamedTuple):
    curvature: np.ndarray
    gradient: np.ndarray
    # Minus the logs of the cells' weights under heavy tails, and how much the cells say.
    set_aside: np.ndarray
    cells: np.ndarray
    # How many times the row counts. Only the first strip gives it, so that strips add up.
    times: np.ndarray


class ColumnSums(NamedTuple):
    curvature: np.ndarray
    # What every column's curvature has besides, from cells that all have one weight.
    common: np.ndarray
    gradient: np.ndarray
    squares: np.ndarray
    information: np.ndarray
    # One number: the part of the misfit that is not in the squares.
    rest: np.ndarray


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
        covariance, log_det, variance = (
            state.covariance,
            state.log_det,
            STARTING_SPREAD / spec.width,
        )
        if covariance.shape[1] < spec.covariance_size:
            diagonal = variance * np.equal(*triangle(spec.width))
            covariance = np.tile(diagonal.astype(dtype), (len(factors), 1))
        if log_det is None:
            log_det = np.full(len(factors), -spec.width * np.log(variance))
        precision = self.precision[strip]
        weight = precision.astype(dtype)[:, None]
        return Columns(
            spec,
            first_column,
            Side(factors, covariance),
            state.factors,
            log_det,
            precision,
            0 * precision if self.leverage is None else self.leverage[strip],
            weight * factors,
        )

    def row_sums(self, tile: Tile, row_state: np.ndarray, columns: Columns) -> tuple[Sums, Sums]:
        factors = np.ascontiguousarray(row_state[:, : self.spec.width])
        fitted = tile.product(factors, columns.side.factors)
        zeros = Zeros.of(tile, factors, columns.side.factors, fitted, columns.spec)
        terms, logs, _ = linearise(tile, fitted, columns)  # 1
        return self._row_sums(tile, terms, logs, columns, zeros), ()  # 2

    def _row_sums(
        self, tile: Tile, terms: Terms, logs: Any, columns: Columns, zeros: Zeros | None
    ) -> Sums:
        terms = zeros.taken_from(terms) if zeros else terms
        common = zeros.quadratic if zeros else float(terms.curvature is None)
        if terms.curvature is None:
            shape = len(tile.observed), len(columns.total_moments)
            curvature = np.broadcast_to(common * columns.total_moments, shape)
        else:
            curvature = tile.row_sums(terms.curvature, columns.weighted_moments)
            if common:
                curvature += common * columns.total_moments
        gradient = tile.row_sums(terms.slope, columns.weighted_factors)
        if zeros:
            gradient -= zeros.pull_by_row(columns.weighted_factors)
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
        dtype, width = columns.side.factors.dtype, len(columns.precision)
        curvature = np.zeros(columns.weighted_moments.shape, dtype)
        common, gradient = np.zeros(curvature.shape[1], dtype), np.zeros(columns.plain.shape, dtype)
        by_column = np.zeros(width), np.zeros(width), np.array([self._constants(block, columns)])
        return list(ColumnSums(curvature, common, gradient, *by_column))

    def add_column_sums(
        self, sums: list[np.ndarray], tile: Tile, rows: Rows, columns: Columns
    ) -> None:
        curvature, common, gradient, squares, information, rest = sums
        times = self._times(tile) if self.row_weights else None
        fitted = tile.product(rows.state, columns.side.factors)
        zeros = Zeros.of(tile, rows.state, columns.side.factors, fitted, columns.spec)
        terms, _, misfit = linearise(tile, fitted, columns, times)  # 4
        moments = _second_moments(Side(rows.state, rows.covariance), self.spec)
        if zeros:
            terms = zeros.taken_from(terms)
            zeros.add_by_column(gradient, squares, information)
        if weight := zeros.quadratic if zeros else float(terms.curvature is None):
            common += np.full(len(moments), weight, moments.dtype) @ moments
        if terms.curvature is not None:
            tile.add_column_sums(curvature, terms.curvature, moments)
        tile.add_column_sums(gradient, terms.slope, rows.state)
        self._add_noise_sums(tile, terms, squares, information)
        rest += misfit

    def update_columns(self, sums: Sums, columns: Columns) -> tuple[np.ndarray, ColumnReport]:
        assert self.column_prior is not None
        spec, own, side, prior = columns.spec, ColumnSums(*sums), columns.side, self.column_prior
        own = own._replace(curvature=own.curvature + own.common) if own.common.any() else own
        # Σ w F, the squared error that comes of not knowing the factors.
        unknown = 0 * own.squares
        if spec.propagates:
            unknown = np.einsum("jp,jp->j", own.curvature, variance_terms(side)).clip(0)
        squares, seen, dtype = own.squares + unknown, own.information > 0, side.factors.dtype
        curvature, gradient = (
            (columns.precision[:, None] * s).astype(dtype) for s in (own.curvature, own.gradient)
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

    def _constants(self, block: TiledBlock, columns: Columns) -> float:
        """The part of a block's misfit that no factor changes. Weighted cells add their own."""
        rest = sum(tile.constant for tile in block.tiles)
        if self.row_weights is None and self.spec.importance is None:
            rest += block.exact_counts @ columns.spec.likelihood.constants(columns.precision)
        return rest

    @staticmethod
    def _add_noise_sums(tile: Tile, terms: Terms, squares: Any, information: Any) -> None:
        tile.add_squares(squares, terms.residuals, information, terms.information)
        if terms.information is None:
            information += len(tile.observed)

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


def _second_moments(side: Side, spec: Spec) -> np.ndarray:
    return second_moments(
        side.factors, side.covariance if spec.propagates else side.factors[:, :0].copy()
    )


def suspect_rows(set_aside: np.ndarray) -> int:
    return int(np.count_nonzero(set_aside > -math.log(SET_ASIDE)))


def linearise(
    tile: Tile, fitted: np.ndarray, columns: Columns, times: np.ndarray | None = None
) -> tuple[Terms, np.ndarray | None, float]:
    """The cells' terms with every weight applied; minus the logs of those of the heavy tails; and
    the part of the misfit that is not in the squares. `fitted` is used up."""
    spec, likelihood = columns.spec, columns.spec.likelihood
    terms = likelihood.linearise(tile, fitted, columns.precision, columns.leverage)
    logs, rest = None, 0.0
    if likelihood.tails < math.inf:
        reach = likelihood.reach(columns.precision)
        terms, logs = tempered(terms, tile, reach, likelihood.tails > CHOICES[-1])
    if logs is not None:
        sums = np.zeros((len(reach), 1), logs.dtype)
        times_each = np.ones(len(tile.observed)) if times is None else times
        tile.add_column_sums(sums, logs, times_each.astype(logs.dtype)[:, None])
        each = np.nan_to_num(columns.precision * reach**2 / 2, posinf=0)
        rest = float((each if spec.importance is None else each * spec.importance) @ sums[:, 0])
    if times is None and spec.importance is None:
        return terms, logs, rest + (0 if terms.excess is None else terms.excess.sum(dtype=float))

    weights = tile.by_cell(
        np.ones(len(columns.precision)) if spec.importance is None else spec.importance
    )
    if times is not None:
        weights *= np.repeat(times, np.diff(tile.starts))
    rest += (weights * (tile.kinds == EXACT)) @ tile.by_cell(
        likelihood.constants(columns.precision)
    )
    if tile.intervals and terms.excess is not None:
        rest += weights[tile.intervals.cells] @ terms.excess
    information, slope, curvature = (
        weights if own is None else weights * own
        for own in (terms.information, terms.slope, terms.curvature)
    )
    residuals = terms.residuals * np.sqrt(weights)
    return Terms(residuals, information, slope, curvature, None), logs, float(rest)
