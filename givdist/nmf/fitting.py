"""A whole fit: survey the matrix, choose its units and model, start, iterate, and normalise."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from givdist.data.sparse import as_block, cell_count
from givdist.errors import ClusterError, InputError, option
from givdist.likelihoods.base import Likelihood
from givdist.likelihoods.counts import Poisson
from givdist.nmf.candidates import SAMPLE, SampleProblem
from givdist.nmf.choice import Choice, choose
from givdist.nmf.diagnosis import Diagnosis, diagnose, outlier_table
from givdist.nmf.likelihood_choice import first_guesses, revise
from givdist.nmf.model import Model, normalise, with_mean_prior
from givdist.nmf.problem import Problem
from givdist.nmf.ranges import Support, unlinked_variance
from givdist.nmf.settings import Settings
from givdist.nmf.solvers import multiplicative
from givdist.nmf.solvers.base import Solver, State, expected_iterations, iterate
from givdist.nmf.spec import Spec
from givdist.nmf.starts.given import InitialFactors, given_start
from givdist.nmf.starts.random import random_start, start_from_columns
from givdist.nmf.starts.spectral import spectral_start
from givdist.nmf.state import Factors
from givdist.runtime.checkpoint import Checkpoint
from givdist.runtime.executor import Executor
from givdist.runtime.passes import TiledGrid
from givdist.runtime.progress import ignore
from givdist.runtime.scratch import ScratchStore, gathered
from givdist.runtime.surveying import MatrixSurvey, Sampling, check_observed, survey_matrix
from givdist.store.arrays import StoredArray

# A fit starts from a fit of the sample if the whole is this many times larger.
SAMPLE_PAYS_FROM = 4
# The spectral start works on the driver, on a few numbers for each row.
MOST_SPECTRAL_ROWS = 2**20


@dataclass(frozen=True)
class Fit:
    model: Model
    problem: Problem
    choice: Choice
    diagnosis: Diagnosis
    history: pd.DataFrame
    converged: bool
    resumed_at: int
    checkpoint: Checkpoint | None


@dataclass(frozen=True)
class _Run:
    """A solver's run on the whole matrix, at its end."""

    choice: Choice
    spec: Spec
    tiles: TiledGrid
    state: State
    converged: bool
    factors: Factors
    objectives: list[float]


def survey(
    data: xr.Dataset,
    settings: Settings,
    sampling: Sampling | None,
    executor: Executor,
    scratch: ScratchStore | None = None,
) -> MatrixSurvey:
    """The first pass, which refuses whatever those settings cannot fit."""
    if "sigma" in data and (settings.paper or settings.counts):
        named = option("solver", "mu") if settings.paper else option("likelihood", "poisson")
        raise InputError(f"The cells have uncertainties, which {named} cannot use. Leave one out.")
    check = None
    if settings.counts or (settings.paper and not settings.log):
        check = Poisson.check if settings.counts else multiplicative.refuse_negative
    stats = survey_matrix(data, executor, settings.log, scratch, sampling, check)
    check_observed(stats.survey)
    return stats


def fit(
    data: xr.Dataset,
    settings: Settings,
    given: InitialFactors | None,
    checkpoint_url: str | None,
    executor: Executor,
) -> Fit:
    scratch = ScratchStore(executor, checkpoint_url)
    sampling, from_sample = _sampling(data, settings, given)
    stats = survey(data, settings, sampling, executor, scratch)
    checkpoint, state = None, None
    if checkpoint_url:
        identity = settings.identity() | {
            "data": stats.fingerprint,
            "start": given and given.digest,
        }
        checkpoint = Checkpoint(checkpoint_url, identity)
        state = checkpoint.load()
    if state and "likelihood" not in state["choice"]:
        settings = replace(settings, likelihood="normal")  # format version 1
    problem = Problem.of(data, stats, settings)
    sample = None if stats.sample is None else SampleProblem.of(problem, stats)
    problem = replace(problem, table=sample.whole.table) if sample else problem
    resumed_at = len(state["seconds"]) if state else 0

    def run(choice: Choice, start: Factors | State | None) -> _Run:
        spec = problem.spec(choice.rank, choice.likelihood)
        tiles = problem.tiles(spec, executor, scratch)
        solver = problem.solver(tiles, spec)
        if not isinstance(start, dict):
            executor.report("Starting")
            start = solver.begin(_start(problem, tiles, spec, start, given, stats))
        state, converged = _iterate(solver, start, problem, checkpoint, choice, executor)
        return _Run(choice, spec, tiles, state, converged, *solver.end(state))

    def chosen() -> _Run:
        assert sample is not None
        return run(*choose(sample, given is None, executor))

    likelihood = first_guesses(problem)[0]
    told = settings.rank is not None and not from_sample and (settings.starts or 1) == 1
    at_once = sample is None or (told and _needs_no_trial(problem, likelihood))
    if state:
        done = run(Choice.from_state(state), state)
    elif at_once:
        assert settings.rank is not None
        done = run(Choice(settings.rank, likelihood), None)
    else:
        done = chosen()
    if at_once and sample and settings.adapts and not _proves_plain(sample, done):
        del done  # its blocks are not kept beside the next run's
        done = chosen()
    return _finish(done, problem, stats, executor, scratch, resumed_at, checkpoint)


def _needs_no_trial(problem: Problem, likelihood: Likelihood) -> bool:
    """Whether neither its likelihood nor its start is worth choosing on a sample first."""
    if problem.settings.paper:
        return True
    return problem.looks_plain and likelihood.is_plain


def _proves_plain(sample: SampleProblem, done: _Run) -> bool:
    """Whether the residuals of a table that looked plain, and was fitted so, bear that out."""
    if not done.spec.likelihood.is_plain:
        return True  # it resumed from a later run, whose likelihood was chosen
    factors, judged = done.factors, sample.judge.rows
    rows = np.zeros((len(sample.rows), done.spec.width), done.tiles.grid.dtype)
    rows[judged] = factors.rows[sample.rows[judged], :]
    own = replace(factors.for_columns(sample.columns), rows=rows)
    return not revise(sample, done.spec[sample.columns], own).differs


def history_frame(objectives: Any, seconds: Any) -> pd.DataFrame:
    index = pd.RangeIndex(1, len(seconds) + 1, name="iteration")
    return pd.DataFrame({"objective": objectives, "seconds": seconds}, index)


def _sampling(
    data: xr.Dataset, settings: Settings, given: InitialFactors | None
) -> tuple[Sampling | None, bool]:
    """The sample to draw, if any, and whether the fit starts from a fit of it."""
    sampling = replace(SAMPLE, seed=settings.seed)
    row_share, column_share = sampling.shares(data)
    guesses = given or settings.paper or settings.init == "random"
    from_sample = not guesses and column_share == 1 and row_share * SAMPLE_PAYS_FROM < 1
    if from_sample or settings.rank is None or (settings.starts or 1) > 1:
        return sampling, from_sample
    if row_share * column_share == 1 and not settings.paper:
        return sampling, False
    # Only the noise is to be learned, and less will do for that.
    cells = min(sampling.cells, cell_count(data) // SAMPLE_PAYS_FROM**2)
    return replace(sampling, cells=cells) if settings.adapts else None, False


def _start(
    problem: Problem,
    tiles: TiledGrid,
    spec: Spec,
    of_sample: Factors | None,
    given: InitialFactors | None,
    stats: MatrixSurvey,
) -> Factors:
    settings = problem.settings
    if given:
        return given_start(given, problem, tiles, spec, stats.fingerprint)
    if of_sample and len(of_sample.rows) == problem.shape[0]:
        return of_sample
    if of_sample and not settings.paper:
        return start_from_columns(tiles, spec, of_sample)
    if settings.paper or settings.init == "random" or problem.shape[0] > MOST_SPECTRAL_ROWS:
        start = random_start(problem, spec, settings.seed)
        return replace(start, columns=of_sample.columns) if of_sample else start
    return spectral_start(problem, tiles, spec, settings.seed)


def _iterate(
    solver: Solver,
    state: State,
    problem: Problem,
    checkpoint: Checkpoint | None,
    choice: Choice,
    executor: Executor,
) -> tuple[State, bool]:
    enough, max_iter = problem.settings.tol * problem.cells, problem.settings.max_iter
    unsaved: list[State] = []

    def after_pass(state: State) -> None:
        unsaved[:] = [state]
        if checkpoint and checkpoint.due():
            checkpoint.save(unsaved.pop() | choice.to_state())
        if executor.listener is not ignore:
            done, total = (
                len(state["seconds"]),
                expected_iterations(solver, state, max_iter, enough),
            )
            executor.report("Fitting", done, total, f"iteration {done}")

    try:
        return iterate(solver, state, max_iter, enough, after_pass)
    except KeyboardInterrupt, ClusterError:
        # A state in memory can be saved at once, and needs no cluster for it.
        in_memory = unsaved and not any(isinstance(v, StoredArray) for v in unsaved[0].values())
        if checkpoint and in_memory:
            checkpoint.save(unsaved[0] | choice.to_state())
        raise


def _finish(
    done: _Run,
    problem: Problem,
    stats: MatrixSurvey,
    executor: Executor,
    scratch: ScratchStore,
    resumed_at: int,
    checkpoint: Checkpoint | None,
) -> Fit:
    settings, data, spec, factors = problem.settings, problem.data, done.spec, done.factors
    diagnosis = Diagnosis(outlier_table([], problem.scaling, data), None)
    if done.state.get("suspect_rows") or "sigma" in data:
        diagnosis = diagnose(done.tiles, spec, factors, problem.scaling, data)
    unlinked = None
    if settings.adapts and stats.sample is not None and len(stats.columns) == problem.shape[1]:
        unlinked = unlinked_variance(as_block(stats.sample), spec, factors)
    if settings.paper:
        factors = with_mean_prior(factors, spec, executor, scratch)
    else:
        factors, spec = normalise(factors, spec, executor, scratch)
    model = Model(
        replace(spec, zero_loss=None),
        problem.scaling,
        replace(factors, rows=gathered(factors.rows)),
        gathered(stats.signatures),
        stats.fingerprint,
        Support.of(stats.survey, unlinked) if settings.adapts else None,
    )
    scratch.finish()
    objectives = np.add(done.objectives, problem.log_jacobian(spec.likelihood))
    history = history_frame(objectives, done.state["seconds"])
    return Fit(
        model, problem, done.choice, diagnosis, history, done.converged, resumed_at, checkpoint
    )
