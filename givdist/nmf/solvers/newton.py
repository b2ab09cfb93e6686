"""The default solver: Newton steps under learned priors, with momentum and a safeguard."""

import math
from dataclasses import dataclass, replace

import numpy as np

from givdist.errors import InputError
from givdist.nmf.priors import PRIORS, FactorMoments, NoisePattern, Prior, update_noise
from givdist.nmf.solvers.base import State, least_variance
from givdist.nmf.solvers.linear_sweep import LinearSweep
from givdist.nmf.solvers.newton_sweep import (
    ColumnReport,
    NewtonSweep,
    RowTotals,
    RowWeights,
    extrapolate,
)
from givdist.nmf.spec import Spec
from givdist.nmf.state import ColumnState, Factors
from givdist.runtime.graph import usable
from givdist.runtime.passes import Outcome, TiledGrid
from givdist.runtime.plan import cut

WINDOW = 4
# How much broader than their factors the priors are in the first two passes from a guess.
BROAD = 10.0
# The factors' uncertainty is phased in over this many passes. At full strength from the start, it
# switches off weak components before they have found their signal, and they never come back.
RAMP = 10
# With more cells to a factor than this the covariances are small, and the ramp is shorter to match.
THICK = 8
# With this many cells to a factor, the start is poor and the components are slow to tell apart. So
# the priors are kept broader for a while. With fewer, the data cannot support them all in any case.
THIN, SHELTER, SHELTERED_PASSES = (1, 4), 0.3, 20
LEAST_MOMENTUM, MOST_MOMENTUM = -0.75, 0.9
# A rise in the objective that counts as slight, for each cell.
CREEP = 1e-4
# Under a curved loss the steps can lead on uphill for ever, and the estimates get worse. So only a
# few rises are let through, and only ones that are large enough to come from learning the noise.
CURVED_CREEP, MOST_RISES = 1e-2, 2
# After this many passes in a row that overflow, the step is not the cause.
MOST_OVERFLOWS = 8
# From this rank, a linear pass saves more than the Newton passes that must follow it will cost.
LINEAR_FROM = 24
# Linear passes end once the objective moves less than this for each cell, or a step fails.
LINEAR_TOL = 1e-3
SIDES = ("row", "column")


@dataclass(frozen=True)
class NewtonSolver:
    """The state holds the best point so far (`best_*`, with `rows`), and the next one to try."""

    tiles: TiledGrid
    spec: Spec
    noise_pattern: NoisePattern | None
    observed: int
    row_weights: RowWeights | None = None
    learns_noise: bool = True
    # Columns that are all zero in working units. Learning that would take many passes.
    noiseless: np.ndarray | None = None

    def begin(self, start: Factors) -> State:
        if self.noiseless is not None and not start.fitted:
            columns = self.spec.pin(start.columns * ~self.noiseless[:, None])
            start = replace(start, columns=columns, precision=self._precision(1 / start.precision))
        assert start.row_prior is not None
        fixed, columns = self.spec.likelihood.fixed_precision, start.columns[:, : self.spec.width]
        return {
            "rows": start.rows,
            "columns": start.columns,
            "precision": start.precision if fixed is None else np.full(len(columns), fixed),
            "leverage": start.leverage,
            "penalty": 0.0,
            "best_row_prior": start.row_prior.table,
            "best_column_prior": Prior.around(columns, 0.0 if start.fitted else BROAD).table,
            "momentum": 0.0,
            "streak": 0,
            "ramp": 0 if start.fitted or not self.spec.propagates else self._ramp,
            # The number of the first Newton pass, which is None while the passes are linear.
            "newton_from": None if self._suits_linear and not start.fitted else 0,
            "objectives": [],
        }

    def step(self, state: State) -> State:
        spec, objectives = self.spec, state["objectives"]
        if _newton_from(state) is None and self._is_done_with_linear(state):
            state = state | {"newton_from": len(objectives), "momentum": 0.0, "streak": 0}
        row_prior, column_prior = (self._next_prior(state, side) for side in SIDES)  # 5
        sweep = NewtonSweep(
            spec,
            state["precision"],
            state.get("leverage"),
            row_prior,
            column_prior,
            state["momentum"],
            min(1.0, (len(objectives) + 1) / max(state["ramp"], 1)),
            row_weights=self.row_weights,
        )
        if _newton_from(state) is None:
            weights = state.get("weights", np.ones(len(state["precision"])))
            sweep = LinearSweep.of(sweep, usable(state["columns"][:]), weights)
        outcome = self.tiles.sweep(sweep, state["rows"], state["columns"])
        rows, report = RowTotals(*outcome.row_totals), join_reports(outcome)
        objective = float(report.misfit + state["penalty"] + rows.divergence + report.divergence)
        creep = CURVED_CREEP if state.get("rises", 0) < MOST_RISES else math.inf
        creep = CREEP if spec.likelihood.is_quadratic else creep
        if not _stands(state, objective, creep * report.information.sum()):
            return _retreat(state, math.isfinite(objective))

        precision, penalty = state["precision"], 0.0
        if self.learns_noise and spec.likelihood.fixed_precision is None:
            noisy = True if self.noiseless is None else ~self.noiseless
            variance, penalty = update_noise(
                1 / precision,
                report.squares * noisy,
                report.information * noisy,
                self.noise_pattern,
                spec.has_prior,
            )  # 6
            precision = self._precision(variance)
        streak, past_ramp = state["streak"] + 1, len(objectives) > state["ramp"] + 2
        if _newton_from(state) is None:
            state = state | {"weights": report.information / self.tiles.grid.shape[0]}
        return state | {
            "rows": outcome.rows,
            "best_columns": state["columns"],
            "best_momentum": state["momentum"],
            "best_precision": state["precision"],
            "best_leverage": state.get("leverage"),
            "best_row_prior": row_prior.table,
            "best_column_prior": column_prior.table,
            "columns": outcome.columns,
            "precision": precision,
            "leverage": np.minimum(precision * report.unknown / report.information.clip(1e-9), 1),
            "penalty": penalty,
            "row_moments": rows.moments,
            "suspect_rows": int(rows.suspect),
            "column_moments": report.moments,
            "momentum": min(max(streak - 1, 0) / (streak + 1), MOST_MOMENTUM),
            "streak": streak,
            "overflows": 0,
            "rises": state.get("rises", 0) + (past_ramp and objective > objectives[-1]),
            "objectives": [*objectives, objective],
        }

    def _precision(self, variance: np.ndarray) -> np.ndarray:
        variance = variance if self.noiseless is None else variance * ~self.noiseless
        return 1 / np.maximum(variance, least_variance(self.tiles.grid.dtype))

    @property
    def _thickness(self) -> float:
        return self.observed / (sum(self.tiles.grid.shape) * self.spec.rank)

    @property
    def _ramp(self) -> int:
        return max(2, math.ceil(RAMP * min(1, THICK / self._thickness)))

    @property
    def _suits_linear(self) -> bool:
        """Whether the rank is high, the cells are many and unevenly weighted, and rows whole."""
        spec, grid = self.spec, self.tiles.grid
        plain = spec.has_prior and spec.likelihood.is_quadratic and spec.pinned is None
        plain &= spec.likelihood.factor_priors[0] == "normal" and self.row_weights is None
        whole = grid.layout.starts is None and len(grid.plan.strips) == 1
        uneven = self.tiles.intervals > 0 or self.observed < grid.layout.cells
        return spec.rank >= LINEAR_FROM and self._thickness > THIN[1] and plain and whole and uneven

    def _is_done_with_linear(self, state: State) -> bool:
        failed = state["momentum"] <= LEAST_MOMENTUM and len(state["objectives"]) > state["ramp"]
        return (
            failed
            or not self._suits_linear
            or self._recent_gain(state) < LINEAR_TOL * self.observed
        )

    def _prior(self, state: State, side: str) -> Prior:
        kind = PRIORS[self.spec.likelihood.factor_priors[SIDES.index(side)]]
        return kind(state[f"best_{side}_prior"])

    def _next_prior(self, state: State, side: str) -> Prior:
        last, done = self._prior(state, side), len(state["objectives"])
        if not done:
            return last
        moments = state[f"{side}_moments"]
        if state["ramp"] and done == 1:
            return last.learn(moments, BROAD)
        if state["ramp"] and done < SHELTERED_PASSES and self._is_thin(state):
            return last.learn(moments, SHELTER * (1 - done / SHELTERED_PASSES))
        if done == 1:
            return last.learn(moments)
        hasten = self.spec.has_prior and state["momentum"] > 0 and done >= state["ramp"]
        return last.following(moments, hasten)

    def _is_thin(self, state: State) -> bool:
        seen = sum(FactorMoments.of(state[f"{side}_moments"]).weight for side in SIDES)
        return bool(THIN[0] <= self.observed / (seen * self.spec.rank) <= THIN[1])

    def remaining_gain(self, state: State) -> float:
        return math.inf if _newton_from(state) is None else self._recent_gain(state)

    def _recent_gain(self, state: State) -> float:
        """How far the objective has moved of late. The window outlasts any run of retreats."""
        first = max(state["ramp"] - 2, 1, _newton_from(state) or 0)
        recent = state["objectives"][first:][-WINDOW - 1 :]
        # On thick data the steps are all but exact, so two in a row show the pace of four. One
        # alone may have been short by chance, and counts double.
        steps = min(state["streak"], len(recent), 3) - 1
        if self._thickness > 2 * THICK and steps >= min(len(recent) - 1, 2) >= 1:
            last = recent[-steps - 1 :]
            return (max(last) - min(last)) * WINDOW * 2 / steps**2
        if len(recent) <= WINDOW or state.get("overflows"):
            return math.inf
        return max(recent) - min(recent)

    def end(self, state: State) -> tuple[Factors, list[float]]:
        spec, held, prior = self.spec, state["best_columns"], self._prior(state, "column")
        columns = np.zeros((held.shape[0], spec.width + spec.covariance_size), held.dtype)
        for strip in cut(len(columns), 2**14):
            own = ColumnState.of(held[strip], spec)
            factors = extrapolate(own, spec[strip], prior, state["best_momentum"])
            part = np.hstack([factors, own.covariance])
            columns[strip, : part.shape[1]] = part
        noise = state["best_precision"], self._prior(state, "row"), state.get("best_leverage")
        return Factors(state["rows"], columns, *noise, fitted=True), state["objectives"]


def _newton_from(state: State) -> int | None:
    return state.get("newton_from", 0)


def _stands(state: State, objective: float, creep: float) -> bool:
    """Whether a pass is kept.

    The steps descend the objective only to second order. When no shorter step helps, a slight
    rise means that the fit is done. A large one is not the step's doing, so the fit goes on.
    """
    objectives = state["objectives"]
    if not math.isfinite(objective):
        return False
    # The two kinds of pass count the covariances differently, so their objectives do not compare.
    if len(objectives) in (0, 1, _newton_from(state)) or objective <= objectives[-1]:
        return True
    if state["momentum"] > LEAST_MOMENTUM:
        return False
    return objective > objectives[-1] + creep or len(objectives) <= state["ramp"] + 2


def _retreat(state: State, finite: bool) -> State:
    """The pass overshot. Drop the momentum, and after that halve the step."""
    if not state["objectives"]:
        raise InputError(
            "The fit overflows: some cells are too large, or too far apart, for their float type. "
            "Use float64, or state them in other units."
        )
    overflows = 0 if finite else state.get("overflows", 0) + 1
    retreat = {
        "momentum": 0.0,
        "streak": 0,
        "overflows": overflows,
        "stuck": overflows >= MOST_OVERFLOWS,
        "objectives": [*state["objectives"], state["objectives"][-1]],
    }
    if state["momentum"] <= 0:
        retreat["momentum"] = (state["momentum"] - 1) / 2
        retreat["precision"] = np.sqrt(state["precision"] * state["best_precision"])
    return state | retreat


def join_reports(outcome: Outcome) -> ColumnReport:
    reports: tuple[ColumnReport, ...] = outcome.reports
    if len(reports) == 1:
        return reports[0]
    misfit, squares, unknown, information, divergence, moments = zip(*reports, strict=True)
    by_column = (np.concatenate(each) for each in (squares, unknown, information))
    return ColumnReport(sum(misfit), *by_column, sum(divergence), np.sum(moments, 0))  # type: ignore[call-arg,arg-type]
