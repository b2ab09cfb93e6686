"""A whole fit: survey the matrix, choose its units and rank, start, iterate, and present."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from givdist.data.survey import Survey
from givdist.errors import ClusterError
from givdist.nmf import multiplicative, newton
from givdist.nmf.given import Given, given_start
from givdist.nmf.inference import tiled
from givdist.nmf.model import Model, presented, with_mean_prior
from givdist.nmf.newton_sweep import Form
from givdist.nmf.rank import SAMPLE, search_rank
from givdist.nmf.settings import Settings
from givdist.nmf.solver import Factors, Solver, State, expected_iterations, iterate
from givdist.nmf.spectral import fit_quickly, spectral_start
from givdist.nmf.start import Summary, random_start, start_from_columns
from givdist.nmf.units import Units, units_for
from givdist.runtime.checkpoint import Checkpoint
from givdist.runtime.executor import Executor
from givdist.runtime.passes import TiledGrid
from givdist.runtime.scratch import ScratchStore, gathered
from givdist.runtime.surveying import check_observed, survey_matrix
from givdist.store.arrays import StoredArray

# A fit starts from a fit of the sample if the whole is this many times larger.
SAMPLE_PAYS_FROM = 4
SAMPLE_TOL = 3e-4
# For each column factor. A thinner sample may miss a component, which the whole would not regain.
LEAST_SAMPLE_CELLS = 16
# The spectral start works on the driver, on a few numbers for each row.
MOST_SPECTRAL_ROWS = 2**20


@dataclass(frozen=True)
class Fit:
    model: Model
    survey: Survey
    shared_noise: bool
    history: pd.DataFrame
    converged: bool
    rank_scores: dict[str, Any] | None
    resumed_at: int
    checkpoint: Checkpoint | None


def fit(
    data: xr.Dataset,
    settings: Settings,
    given: Given | None,
    checkpoint_url: str | None,
    executor: Executor,
) -> Fit:
    scratch = ScratchStore(executor, checkpoint_url)
    sampling = replace(SAMPLE, seed=settings.seed)
    row_share, column_share = sampling.shares(data)
    guesses = settings.paper or settings.init == "random"
    from_sample = not (given or guesses) and column_share == 1 and row_share * SAMPLE_PAYS_FROM <= 1
    surveyed = survey_matrix(
        data,
        executor,
        settings.log,
        scratch,
        sampling if from_sample or settings.rank is None else None,
        multiplicative.refuse_negative if settings.paper and not settings.log else None,
    )
    survey = surveyed.survey
    check_observed(survey)
    units = units_for(survey, settings)

    checkpoint, state = None, None
    if checkpoint_url:
        identity = settings.identity() | {
            "data": surveyed.fingerprint,
            "start": given and given.digest,
        }
        checkpoint = Checkpoint(checkpoint_url, identity)
        state = checkpoint.load()
    if state:
        choice = state.pop("choice")
    elif settings.rank:
        choice = {"rank": settings.rank, "scores": None}
    else:
        selection = search_rank(surveyed, settings, None, executor)
        choice = {"rank": selection.best, "scores": selection.scores.to_dict("tight")}
    resumed_at = len(state["seconds"]) if state else 0

    form = settings.form(choice["rank"])
    tiles = tiled(data, units.scaling, form, surveyed, executor, scratch)
    solver: Solver = newton.NewtonSolver(tiles, form, units.noise_pattern, survey.cells)
    if settings.paper:
        solver = multiplicative.MultiplicativeSolver(tiles, survey)
    if not state:
        executor.report("Starting")
        summary = Summary.of(survey, units.scaling)
        if given:
            start = given_start(given, summary, tiles, units.scaling, form, surveyed.fingerprint)
        elif guesses:
            start = random_start(summary, tiles.grid, form, settings.seed)
        else:
            sample = surveyed.sample if from_sample else None
            start = _own_start(tiles, sample, summary, units, form, settings, scratch)
        state = solver.begin(start)
        del start
    state, converged = _run(solver, state, settings, survey, checkpoint, choice, executor)

    factors, objectives = solver.end(state)
    if settings.paper:
        factors = with_mean_prior(factors, executor, scratch)
    else:
        factors = presented(factors, form, executor, scratch)
    assert factors.row_prior is not None
    model = Model(
        form,
        units.scaling,
        gathered(factors.rows),
        factors.columns,
        factors.precision,
        factors.row_prior,
        gathered(surveyed.signatures),
        surveyed.fingerprint,
    )
    scratch.finish()
    history = history_frame(
        np.add(objectives, units.scaling.log_jacobian(survey)), state["seconds"]
    )
    return Fit(
        model,
        survey,
        units.noise_pattern is None,
        history,
        converged,
        choice["scores"],
        resumed_at,
        checkpoint,
    )


def history_frame(objectives: Any, seconds: Any) -> pd.DataFrame:
    index = pd.RangeIndex(1, len(seconds) + 1, name="iteration")
    return pd.DataFrame({"objective": objectives, "seconds": seconds}, index)


def _own_start(
    tiles: TiledGrid,
    sample: xr.Dataset | None,
    summary: Summary,
    units: Units,
    form: Form,
    settings: Settings,
    scratch: ScratchStore,
) -> Factors:
    if sample is not None:
        seen = survey_matrix(sample, tiles.executor, settings.log)
        if seen.survey.cells >= LEAST_SAMPLE_CELLS * form.rank * sample.sizes["column"]:
            small = tiled(sample, units.scaling, form, seen, tiles.executor, scratch)
            factors = fit_quickly(small, seen.survey, units, form, settings.seed, SAMPLE_TOL)
            return start_from_columns(tiles, form, factors)
    if tiles.grid.shape[0] > MOST_SPECTRAL_ROWS:
        return random_start(summary, tiles.grid, form, settings.seed)
    return spectral_start(tiles, summary, form, settings.seed)


def _run(
    solver: Solver,
    state: State,
    settings: Settings,
    survey: Survey,
    checkpoint: Checkpoint | None,
    choice: dict[str, Any],
    executor: Executor,
) -> tuple[State, bool]:
    enough = settings.tol * survey.cells
    unsaved: list[State] = []

    def after_pass(state: State) -> None:
        unsaved[:] = [state]
        if checkpoint and checkpoint.due():
            checkpoint.save(unsaved.pop() | {"choice": choice})
        done = len(state["seconds"])
        total = expected_iterations(solver, state, settings.max_iter, enough)
        executor.report("Fitting", done, total, f"iteration {done}")

    try:
        return iterate(solver, state, settings.max_iter, enough, after_pass)
    except (KeyboardInterrupt, ClusterError):
        # A state in memory can be saved at once, and needs no cluster for it.
        if (
            checkpoint
            and unsaved
            and not any(isinstance(v, StoredArray) for v in unsaved[0].values())
        ):
            checkpoint.save(unsaved[0] | {"choice": choice})
        raise
