"""Quick fits of a sample, as independent tasks: to choose a model by, and to start from."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from givdist.data.sparse import as_block
from givdist.kernels.hashing import uniform
from givdist.likelihoods import LIKELIHOODS
from givdist.likelihoods.base import ColumnStats, Likelihood
from givdist.nmf.leaving_out import Judge
from givdist.nmf.problem import Problem
from givdist.nmf.solvers.base import iterate
from givdist.nmf.spec import Spec
from givdist.nmf.starts.random import random_start
from givdist.nmf.starts.spectral import spectral_start
from givdist.nmf.state import Factors
from givdist.runtime.executor import Executor
from givdist.runtime.plan import ROUND_TRIP_WORK
from givdist.runtime.surveying import MatrixSurvey, Sampling, as_sample

SAMPLE = Sampling(cells=2**22, rows=2**17, least_rows=256, least_per_column=64)
# Fits are judged on whole rows with about this many cells, and on this many rows at the least.
JUDGED_CELLS, JUDGED_ROWS = 2**15, 32
# With this many cells to a column, a component's own factors cost a left-out cell a tenth of the
# `slack`, so more rows would not change the choice. A slight thinning is not worth a second fit.
CELLS_PER_COLUMN, MOST_THINNED = 2000, 0.6
QUICK_TOL, QUICK_MAX_ITER = 2e-3, 100


class Attempt(NamedTuple):
    """One candidate. `start` is factors, or else the seed of a spectral or `random` start."""

    spec: Spec
    start: Factors | int = 0
    random: bool = False
    tol: float = QUICK_TOL
    max_iter: int = QUICK_MAX_ITER


class Candidate(NamedTuple):
    spec: Spec
    factors: Factors
    objectives: list[float]
    # About how much further the objective would fall, for each cell.
    remaining: float


class Whole(NamedTuple):
    """What a sample knows of its matrix: no cells, since it travels to the workers."""

    shape: tuple[int, int]
    cells: int
    table: ColumnStats


@dataclass(frozen=True)
class SampleProblem:
    """A sample of the `whole` problem, and the part of it that judges."""

    whole: Whole
    problem: Problem
    judge: Judge
    # The positions of its rows and columns in the whole.
    rows: np.ndarray
    columns: np.ndarray

    @classmethod
    def of(cls, whole: Problem, stats: MatrixSurvey) -> Self:
        assert stats.sample is not None
        problem, block = whole.on_sample(stats.sample, stats.columns), as_block(stats.sample)
        height = block.shape[0]
        share = max(JUDGED_CELLS / max(len(block.lo), 1), JUDGED_ROWS / max(height, 1))
        rows = np.flatnonzero(uniform(0, stats.rows, 1) < share)
        block = block.take_rows(rows) if len(rows) < height else block
        problem = problem.with_levels(block, slice(None))
        typical = whole.table.typical.copy()
        typical[stats.columns] = problem.table.typical
        whole = replace(whole, table=replace(whole.table, typical=typical))
        rounded = any(kind.discrete for kind in suitable(whole))
        judge = Judge(rows, block, problem.scaling, rounded)
        return cls(
            Whole(whole.shape, whole.cells, whole.table), problem, judge, stats.rows, stats.columns
        )

    @property
    def is_whole(self) -> bool:
        return self.problem.shape == self.whole.shape

    @property
    def judged(self) -> int:
        return int(self.judge.block.mask.sum())

    def thinned(self) -> Self:
        """Enough of its rows to choose a model by. They include those that judge."""
        problem, width = self.problem, self.problem.shape[1]
        share = max(CELLS_PER_COLUMN * width, JUDGED_CELLS) / max(problem.listed, 1)
        if share > MOST_THINNED:
            return self
        rows = np.union1d(np.flatnonzero(uniform(0, self.rows, 1) < share), self.judge.rows)
        block = as_block(problem.data, keep_sparse=True).take_rows(rows)
        problem = problem.on_sample(as_sample([[block]], rows, self.columns), np.arange(width))
        judge = replace(self.judge, rows=np.searchsorted(rows, self.judge.rows))
        return replace(self, problem=problem, judge=judge, rows=self.rows[rows])

    def side_by_side(
        self, work: Callable[..., Any], attempts: list[Attempt], executor: Executor
    ) -> list[Any]:
        """`work(sample, attempt, executor)` for each. The threads share one that is alone.

        But on a cluster, each of a small fit's passes would cost more to schedule than to do.
        """
        alone = len(attempts) == 1
        if alone and executor.remote:
            plan = self.problem.tiles(attempts[0].spec, Executor()).grid.plan
            alone = executor.threads > 1 and plan.work > ROUND_TRIP_WORK
        if alone:
            return [work(self, attempts[0], executor)]
        return executor.map(work, attempts, self)

    def with_settings(self, **changes: Any) -> Self:
        settings = replace(self.problem.settings, **changes)
        return replace(self, problem=replace(self.problem, settings=settings))

    def fit(self, attempt: Attempt, executor: Executor | None = None) -> Candidate:
        problem, spec, start = self.problem, attempt.spec, attempt.start
        tiles = problem.tiles(spec, executor or Executor())
        if isinstance(start, int):
            start = (
                random_start(problem, spec, start)
                if attempt.random
                else spectral_start(problem, tiles, spec, start)
            )
        solver = problem.solver(tiles, spec)
        state, _ = iterate(
            solver, solver.begin(start), attempt.max_iter, attempt.tol * problem.cells
        )
        factors, objectives = solver.end(state)
        factors = replace(factors, rows=factors.rows[:], columns=factors.columns[:])
        return Candidate(
            spec, factors, objectives, solver.remaining_gain(state) / max(problem.cells, 1)
        )

    def on_whole(self, likelihood: Likelihood) -> Likelihood:
        """A likelihood of the sample's columns, with the first guess for any others."""
        if len(self.columns) == self.whole.shape[1]:
            return likelihood
        guess = likelihood.first_guess(self.whole.table, likelihood.tails).by_column
        arrays = {name: own.copy() for name, own in guess.items()}
        for name, own in likelihood.by_column.items():
            arrays[name][self.columns] = own
        return replace(likelihood, **arrays)


def suitable(problem: Problem) -> list[type[Likelihood]]:
    """The likelihoods that the settings and the table leave open."""
    settings = problem.settings
    if settings.counts or not settings.adapts:
        return [LIKELIHOODS["poisson" if settings.counts else "normal"]]
    return [kind for kind in LIKELIHOODS.values() if kind.suits(problem.table)]
