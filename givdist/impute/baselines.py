"""Training a linear method: its rank, its number of sweeps and its ranges, from hidden cells."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from givdist.impute.cells import RowValues
from givdist.impute.factors import most_components
from givdist.impute.prediction import Fitted, Normals, calibrated
from givdist.runtime.executor import Executor

RANKS = (1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 24, 32)
# Fixed, so that the number of workers cannot alter which ranks are tried.
RANKS_AT_ONCE = 4
MOST_SWEEPS, TOLERANCE = 1000, 1e-10
TRIAL_SWEEPS, TRIAL_TOLERANCE = 200, 1e-7
PATIENCE = 5

# Gives a predictor for each sweep over the rows, at a rank, until they settle within a tolerance.
Sweeps = Callable[[RowValues, int, float], Iterator[Any]]


@dataclass(frozen=True)
class _Job:
    sweeps: Sweeps
    rows: RowValues
    hidden: np.ndarray
    early_stopping: bool


@dataclass(frozen=True)
class _RankScore:
    rank: int
    sweeps: int
    error: float
    predicted: Normals


def last_of(sweeps: Iterator[Any], most: int) -> tuple[int, Any]:
    """How many sweeps there were, up to `most`, and the last one's predictor."""
    return deque(enumerate(islice(sweeps, most), 1), maxlen=1)[0]


def train_baseline(
    sweeps: Sweeps,
    rows: RowValues,
    rank: int | None,
    early_stopping: bool,
    seed: int,
    pool: Executor,
) -> Fitted:
    job = _Job(sweeps, rows, rows.some_known(seed), early_stopping)
    highest = most_components(rows.values.shape, RANKS[-1])
    ranks = [*(each for each in RANKS if each < highest), highest]
    if rank is not None:
        ranks = [min(rank, *rows.values.shape)]
    trials: list[_RankScore] = []
    for first in range(0, len(ranks), RANKS_AT_ONCE):
        trials += pool.map(_try, ranks[first : first + RANKS_AT_ONCE], job, "Trying components")
        best = min(trials, key=lambda trial: trial.error)
        if best.rank not in [trial.rank for trial in trials[-2:]]:
            break
    ((count, method),) = pool.map(_finish, [best], job, "Training")
    facts = {"n_components": best.rank, "n_iter": count}
    return calibrated(method, facts, rows, best.predicted, job.hidden)


def _try(job: _Job, rank: int) -> _RankScore:
    rest = job.rows.without(job.hidden)
    sweeps = job.sweeps(rest, rank, TRIAL_TOLERANCE)
    stages = enumerate(islice(sweeps, TRIAL_SWEEPS), 1)
    best = None
    for count, method in stages if job.early_stopping else [last_of(sweeps, TRIAL_SWEEPS)]:
        predicted = method.predict(rest, job.hidden, withheld=False)
        error = job.rows.squared_errors(predicted[0])[job.hidden].sum()
        if best is None or error < best[1]:
            best = (count, error, predicted)
        elif count >= best[0] + PATIENCE:
            break
    assert best is not None
    return _RankScore(rank, *best)


def _finish(job: _Job, trial: _RankScore) -> tuple[int, Any]:
    most = trial.sweeps if job.early_stopping else MOST_SWEEPS
    return last_of(job.sweeps(job.rows, trial.rank, TOLERANCE), most)
