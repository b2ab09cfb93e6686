"""The default solver: Newton steps under learned priors, with momentum and a safeguard."""

import math
from dataclasses import dataclass

import numpy as np

from givdist.nmf.newton_sweep import ColumnReport, Form, NewtonSweep, extrapolate
from givdist.nmf.priors import NoisePattern, Prior, update_noise
from givdist.nmf.solver import Factors, State, least_variance
from givdist.runtime.passes import Outcome, TiledGrid
from givdist.runtime.plan import cut

WINDOW = 4
# How much broader than their factors the priors are in the first two passes from a guess.
BROAD = 10.0
# The factors' uncertainty is phased in over this many passes. At full strength from the start, it
# switches off weak components before they have found their signal, and they never come back.
RAMP = 10
# With this many cells to a factor, the start is poor and the components are slow to tell apart. So
# the priors are kept broader for a while. With fewer, the data cannot support them all in any case.
THIN, SHELTER, SHELTERED_PASSES = (1, 4), 0.3, 20
LEAST_MOMENTUM, MOST_MOMENTUM = -0.75, 0.9
# A rise in the objective that counts as slight, for each cell.
CREEP = 1e-4


@dataclass(frozen=True)
class NewtonSolver:
    """The state holds the best point so far (`best_*`, with `rows`), and the next one to try."""

    tiles: TiledGrid
    form: Form
    noise_pattern: NoisePattern | None
    observed: int

    def begin(self, start: Factors) -> State:
        assert start.row_prior is not None
        return {
            "rows": start.rows,
            "columns": start.columns,
            "precision": start.precision,
            "penalty": 0.0,
            "best_row_prior": start.row_prior.table,
            "best_column_prior": Prior.around(start.columns, 0.0 if start.fitted else BROAD).table,
            "momentum": 0.0,
            "streak": 0,
            "ramp": 0 if start.fitted or not self.form.uncertain else RAMP,
            "objectives": [],
        }

    def step(self, state: State) -> State:
        priors = self._next_prior(state, "row"), self._next_prior(state, "column")  # 5
        objectives = state["objectives"]
        caution = min(1.0, (len(objectives) + 1) / max(state["ramp"], 1))
        sweep = NewtonSweep(self.form, state["precision"], *priors, state["momentum"], caution)
        outcome = self.tiles.sweep(sweep, state["rows"], state["columns"])
        report = join_reports(outcome)
        objective = report.misfit + state["penalty"]
        if self.form.uncertain:
            objective += priors[0].divergence(*outcome.row_totals)
            objective += priors[1].divergence(report.moments, report.log_det)

        if not _stands(state, objective, CREEP * report.weights.sum()):
            return self._retreat(state)
        variance, penalty = update_noise(
            1 / state["precision"],
            report.squares,
            report.weights,
            self.noise_pattern,
            self.form.uncertain,
        )  # 6
        streak = state["streak"] + 1
        return state | {
            "rows": outcome.rows,
            "best_columns": state["columns"],
            "best_momentum": state["momentum"],
            "best_precision": state["precision"],
            "best_row_prior": priors[0].table,
            "best_column_prior": priors[1].table,
            "columns": outcome.columns,
            "precision": 1 / np.maximum(variance, least_variance(self.tiles.grid.dtype)),
            "penalty": penalty,
            "row_moments": outcome.row_totals[0],
            "column_moments": report.new_moments,
            "momentum": min(max(streak - 1, 0) / (streak + 1), MOST_MOMENTUM),
            "streak": streak,
            "objectives": [*objectives, objective],
        }

    def _next_prior(self, state: State, side: str) -> Prior:
        last, done = Prior(state[f"best_{side}_prior"]), len(state["objectives"])
        if not done:
            return last
        moments = state[f"{side}_moments"]
        if state["ramp"] and done == 1:
            return Prior.learn(moments, BROAD)
        if state["ramp"] and done < SHELTERED_PASSES and self._is_thin(state):
            return Prior.learn(moments, SHELTER * (1 - done / SHELTERED_PASSES))
        if self.form.uncertain and state["momentum"] > 0 and done >= state["ramp"]:
            return last.hastened(moments)
        return Prior.learn(moments)

    def _is_thin(self, state: State) -> bool:
        seen = sum(state[f"{side}_moments"][0, -1, -1] for side in ("row", "column"))
        return bool(THIN[0] <= self.observed / (seen * self.form.rank) <= THIN[1])

    def _retreat(self, state: State) -> State:
        """The pass overshot. Drop the momentum, and after that halve the step."""
        retreat = {
            "momentum": 0.0,
            "streak": 0,
            "objectives": [*state["objectives"], state["objectives"][-1]],
        }
        if state["momentum"] <= 0:
            retreat["momentum"] = (state["momentum"] - 1) / 2
            retreat["precision"] = np.sqrt(state["precision"] * state["best_precision"])
        return state | retreat

    def remaining_gain(self, state: State) -> float:
        """How far the objective has moved of late. The window outlasts any run of retreats."""
        recent = state["objectives"][max(state["ramp"] - 2, 1) :][-WINDOW - 1 :]
        return max(recent) - min(recent) if len(recent) > WINDOW else math.inf

    def end(self, state: State) -> tuple[Factors, list[float]]:
        form, held = self.form, state["best_columns"]
        columns = np.zeros((held.shape[0], form.width + form.spread), held.dtype)
        for strip in cut(len(columns), 2**14):
            part = held[strip]
            columns[strip, : part.shape[1]] = part[:, : columns.shape[1]]
            columns[strip, : form.width] = extrapolate(part, form, state["best_momentum"])
        prior = Prior(state["best_row_prior"])
        return Factors(state["rows"], columns, state["best_precision"], prior), state["objectives"]


def _stands(state: State, objective: float, creep: float) -> bool:
    """Whether a pass is kept.

    The steps descend the objective only to second order. When no shorter step helps, a slight
    rise means that the fit is done. A large one is not the step's doing, so the fit goes on.
    """
    objectives = state["objectives"]
    if len(objectives) < 2 or objective <= objectives[-1]:
        return True
    if state["momentum"] > LEAST_MOMENTUM or not math.isfinite(objective):
        return False
    return objective > objectives[-1] + creep or len(objectives) <= state["ramp"] + 2


def join_reports(outcome: Outcome) -> ColumnReport:
    reports: tuple[ColumnReport, ...] = outcome.reports
    if len(reports) == 1:
        return reports[0]
    misfit, squares, weights, moments, log_det, new_moments = zip(*reports, strict=True)
    return ColumnReport(
        sum(misfit),
        np.concatenate(squares),
        np.concatenate(weights),
        np.sum(moments, 0),
        sum(log_det),
        np.sum(new_moments, 0),
    )
