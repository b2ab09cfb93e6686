"""How much the components depend on the rows that happened to be sampled."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from givdist.data.estimates import check_level
from givdist.data.matrix import naming_cells
from givdist.data.sparse import cell_count
from givdist.errors import InputError
from givdist.estimator import check_count, seed_from
from givdist.kernels.hashing import uniform
from givdist.nmf.candidates import SAMPLE
from givdist.nmf.estimator import IntervalNMF
from givdist.nmf.model import Model
from givdist.nmf.problem import tiled
from givdist.nmf.settings import DEFAULT_MAX_ITER
from givdist.nmf.solvers.base import iterate
from givdist.nmf.solvers.newton import NewtonSolver
from givdist.nmf.sources import check_additive, shares_of
from givdist.nmf.starts.random import start_from_columns
from givdist.runtime.executor import Executor, current_executor
from givdist.runtime.plan import cut
from givdist.runtime.scratch import as_array
from givdist.runtime.surveying import check_observed, survey_matrix

MOST_REFITS = 10_000
# A component came back if its contributions correlate this well with those of its match.
CAME_BACK = 0.9
# Components are matched, and the block length is judged, on at most this many rows.
MOST_ROWS = 2**15
TOL = 1e-4
# The chances that a block is drawn at most 0, 1, 2... times, when there are many.
_AT_MOST = special.pdtr(np.arange(20), 1)


@dataclass(frozen=True)
class Bootstrap:
    """The result of `givdist.bootstrap`.

    `matched` is the share of the `n` refits in which each component came back. `lower` and `upper`
    are like `shares()`, and hold the share `level` of the refits between them. `profile_lower` and
    `profile_upper` are the same for `components_`. Rows were resampled in runs of `block`.
    """

    matched: pd.Series
    lower: pd.DataFrame
    upper: pd.DataFrame
    profile_lower: pd.DataFrame
    profile_upper: pd.DataFrame
    n: int
    level: float
    block: int


@dataclass(frozen=True)
class _Resample:
    """How many times each row is drawn. It needs no copy of the data, nor any list of the rows."""

    seed: int
    number: int
    block: int

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        shift = int(uniform(self.seed, self.number, -1) * self.block)
        draws = uniform(self.seed, self.number, (rows + shift) // self.block)
        return np.searchsorted(_AT_MOST, draws).astype(np.float64)


class _Job(NamedTuple):
    model: Model
    data: xr.Dataset
    cells: int
    intervals: int
    # Whether the model's rows are those of the data.
    same_rows: bool


def bootstrap(
    model: IntervalNMF,
    data: Any,
    n: int = 100,
    level: float = 0.9,
    block: int | str = "auto",
    random_state: Any = None,
) -> Bootstrap:
    """Refit a model on resampled blocks of rows, to see how stable its components are.

    Each refit starts from the model, keeps its noise, and has its components matched one to one.
    `block` is the number of consecutive rows that are drawn together. "auto" takes it from how
    alike neighbouring rows are, so it is 1 if their order means nothing.
    """
    if not isinstance(model, IntervalNMF):
        raise InputError(f"The bootstrap is of an IntervalNMF, not a {type(model).__name__}.")
    check_count("The number of refits", n, MOST_REFITS)
    check_count("block", block, or_else="auto")
    check_level(level)
    data, own = model._matched(data)
    check_additive(own)
    if len(own.fit.columns) < len(model.columns_):
        raise InputError("The bootstrap needs data with all the model's columns.")
    seed, order = seed_from(random_state, 0), np.argsort(model._column_positions(data))
    with current_executor() as executor, naming_cells(data):
        stats = survey_matrix(data, executor, log=False)
        check_observed(survey := stats.survey)
        intervals = survey.cells - int(survey.exact.sum())
        job = _Job(own, data, survey.cells, intervals, stats.fingerprint == own.fingerprint)
        length = _block_length(model.row_factors_, data) if block == "auto" else int(block)
        resamples = [_Resample(seed, number, length) for number in range(n)]
        if cell_count(data) <= SAMPLE.cells:
            # Each refit fits in a task. Some go together, as they share the work of tiling.
            job = job._replace(data=executor.compute(data)[0])
            batches = [resamples[part] for part in cut(n, -(-n // (4 * executor.threads)))]
            done = executor.map(_refit, batches, job, "Refitting")
        else:
            done = [_refit(job, resamples, executor)]
    matched, profiles = map(np.array, zip(*(each for batch in done for each in batch), strict=True))
    profiles, ends = profiles[:, :, order], [(1 - level) / 2, (1 + level) / 2]
    names, columns = model.component_names_, model.columns_
    learned = model._model.scaling.observed
    lower, upper = (
        pd.DataFrame(end.T, columns, names).where(np.tile(learned[:, None], len(names)))
        for end in np.quantile(shares_of(profiles), ends, axis=0)
    )
    by_profile = (pd.DataFrame(end, names, columns) for end in np.quantile(profiles, ends, axis=0))
    stable = pd.Series(matched.mean(0), names, name="matched")
    return Bootstrap(stable, lower, upper, *by_profile, n, level, length)  # type: ignore[call-arg]


def _refit(
    job: _Job, resamples: list[_Resample], executor: Executor | None = None
) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each: which components came back, and each one's mean part in each column."""
    from scipy.optimize import linear_sum_assignment

    model, executor, height = job.model, executor or Executor(), job.data.sizes["row"]
    spec, start, some = model.spec, model.fit, slice(None, None, -(-height // MOST_ROWS))
    tiles = tiled(job.data, model.scaling, spec, job.intervals, executor)
    if not job.same_rows:
        start = start_from_columns(tiles, spec, start)
    start = replace(start, columns=np.array(start.columns[:, : spec.width]))
    before, found = _standardised(start.rows[some]), []
    for count, resample in enumerate(resamples):
        executor.report("Refitting", count, len(resamples))
        solver = NewtonSolver(tiles, spec, None, job.cells, resample, learns_noise=False)
        state, _ = iterate(solver, solver.begin(start), DEFAULT_MAX_ITER["auto"], TOL * job.cells)
        fit, times = solver.end(state)[0], resample(np.arange(height))
        alike = before.T @ _standardised(fit.rows[some])
        each, match = linear_sum_assignment(alike, maximize=True)
        (means,) = executor.compute(times / max(times.sum(), 1) @ as_array(fit.rows))
        profiles = means[:, None] * fit.columns[:, : spec.rank].T * model.scaling.scale
        found.append((alike[each, match] >= CAME_BACK, profiles[match]))
    return found


def _standardised(rows: np.ndarray) -> np.ndarray:
    centred = rows - rows.mean(0, np.float64)
    return centred / (np.linalg.norm(centred, axis=0) + 1e-300)


def _block_length(rows: Any, data: xr.Dataset) -> int:
    """Carlstein's best length for a first-order autoregression, of the typical component."""
    height, own = data.sizes["row"], _standardised(np.asarray(rows[:MOST_ROWS]))
    alike = float(np.clip(np.median((own[1:] * own[:-1]).sum(0)), 0, 0.99))
    best = (2 * alike / (1 - alike**2)) ** (2 / 3) * height ** (1 / 3)
    return max(1, min(round(best), height // 10))
