"""Everything that is decided on a sample before the whole matrix is fitted."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from givdist.likelihoods import from_stored
from givdist.likelihoods.base import Likelihood
from givdist.nmf.advice import log_scale_gain
from givdist.nmf.candidates import Attempt, Candidate, SampleProblem
from givdist.nmf.likelihood_choice import choose_likelihood, first_guesses, refined, revise
from givdist.nmf.ranks import FIRST_RANK, choose_rank, highest_rank
from givdist.nmf.solvers.base import State
from givdist.nmf.state import Factors
from givdist.runtime.executor import Executor

SAMPLE_TOL = 3e-4
# For each column factor. A thinner sample may miss a component, which the whole would not regain.
LEAST_SAMPLE_CELLS = 16
# `n_init="auto"` makes as many starts as fit in about this many multiplications for each pass.
CHEAP, MOST_AUTO_STARTS = 2**23, 8
# A start reached the best if its objective is within this of it for each cell: 0.2% in Q.
SAME_OPTIMUM = 1e-3


@dataclass(frozen=True)
class Choice:
    rank: int
    likelihood: Likelihood
    # Tables for the user, as JSON holds them.
    rank_scores: dict[str, Any] | None = None
    starts: dict[str, Any] | None = None
    # How much likelier a left-out cell is on the log scale, as a log, if that was tried.
    log_scale_gain: float | None = None

    def to_state(self) -> State:
        numbers, arrays = self.likelihood.to_stored()
        own = {"rank": self.rank, "scores": self.rank_scores, "starts": self.starts}
        return arrays | {"choice": own | {"likelihood": numbers, "log": self.log_scale_gain}}

    @classmethod
    def from_state(cls, state: State) -> Self:
        own = state["choice"]
        likelihood = from_stored(own.get("likelihood"), state)
        return cls(own["rank"], likelihood, own["scores"], own.get("starts"), own.get("log"))


def choose(
    sample: SampleProblem, wants_start: bool, executor: Executor
) -> tuple[Choice, Factors | None]:
    """The model; and if one `wants_start`, a fit of the sample that is good enough for that."""
    settings, thin = sample.problem.settings, sample.thinned()
    scores, candidate, likelihood = None, None, first_guesses(sample.problem)[0]
    if settings.adapts or settings.rank is None:
        candidate, scores = choose_model(thin, None, executor)
        likelihood = candidate.spec.likelihood
    rank = candidate.spec.rank if candidate else settings.rank
    assert rank is not None
    choice = Choice(rank, sample.on_whole(likelihood), scores and scores.scores.to_dict("tight"))
    if candidate and wants_start:
        choice = replace(choice, log_scale_gain=log_scale_gain(thin, candidate, executor))
    if thin is not sample:
        candidate = None  # it may lack a source that few rows show, and passes would not find it
    problem, width = sample.problem, sample.whole.shape[1]
    thick = problem.shape[1] == width and problem.listed >= LEAST_SAMPLE_CELLS * rank * width
    if not wants_start or not (sample.is_whole or thick or (settings.starts or 1) > 1):
        return choice, None
    start, starts = _best_start(sample, choice.rank, likelihood, candidate, executor)
    return replace(choice, starts=starts), start if problem.shape[1] == width else None


def choose_model(
    sample: SampleProblem, ranks: list[int] | None, executor: Executor, curve: bool = False
) -> tuple[Candidate, Any]:
    """A quick fit with the best likelihood and rank, and the `RankSelection` if there was one."""
    likelihood, adapts = first_guesses(sample.problem)[0], sample.problem.settings.adapts
    # Models are judged under the default solver, whose spare components switch off.
    sample = sample.with_settings(paper=False, prior=True)
    problem = sample.problem
    if problem.settings.rank and not ranks:
        return choose_likelihood(sample, problem.settings.rank, executor), None
    if adapts and not (problem.looks_plain and likelihood.is_plain):
        rank = max(min(FIRST_RANK, highest_rank(problem)), problem.least_rank)
        likelihood = choose_likelihood(sample, rank, executor).spec.likelihood
    selection, candidate = choose_rank(sample, likelihood, ranks, executor, curve)
    if not adapts:
        return candidate, selection
    revision = revise(sample, candidate.spec, candidate.factors)
    revised = refined(sample, candidate, revision, executor)
    if type(revised.spec.likelihood) is type(likelihood):
        return revised, selection
    again, other = choose_rank(sample, revised.spec.likelihood, ranks, executor, curve)
    # The other form may suit this fit's residuals, and yet give worse fits of its own.
    if again.scores["score"].max() < selection.scores["score"].max():
        return candidate, selection
    return other, again


def _best_start(
    sample: SampleProblem,
    rank: int,
    likelihood: Likelihood,
    first: Candidate | None,
    executor: Executor,
) -> tuple[Factors | None, dict[str, Any] | None]:
    problem, settings = sample.problem, sample.problem.settings
    spec, random = problem.spec(rank, likelihood), settings.paper or settings.init == "random"
    warm = first.factors if first and spec.has_prior and not random else None
    count = settings.starts or _cheap_starts(sample, spec.width, likelihood)
    settled = warm and first and likelihood.is_plain and first.remaining < SAMPLE_TOL
    if count == 1 and (sample.is_whole or random or settled):
        return warm, None
    if count == 1:
        attempt = Attempt(spec, warm or settings.seed, tol=SAMPLE_TOL)
        return sample.side_by_side(SampleProblem.fit, [attempt], executor)[0].factors, None
    tol = settings.tol if settings.tol and sample.is_whole else max(settings.tol, SAMPLE_TOL)
    attempts = [
        Attempt(spec, settings.seed + 2 * n, random or n > 0, tol, settings.max_iter)
        for n in range(count)
    ]
    attempts[0] = attempts[0]._replace(start=warm or settings.seed)
    fits = executor.map(SampleProblem.fit, attempts, sample, "Trying starts")
    ends = np.array([fit.objectives[-1] for fit in fits])
    jacobian = sample.problem.log_jacobian(likelihood) * sample.is_whole
    starts = {
        "objective": (ends + jacobian).tolist(),
        "iterations": [len(fit.objectives) for fit in fits],
        "reached_best": (ends <= ends.min() + SAME_OPTIMUM * problem.cells).tolist(),
    }
    return fits[int(ends.argmin())].factors, starts


def _cheap_starts(sample: SampleProblem, width: int, likelihood: Likelihood) -> int:
    """Plain normal noise is fitted well from the spectral start, and real noise less often."""
    problem = sample.problem
    if problem.settings.paper or (problem.looks_plain and likelihood.is_plain):
        return 1
    cost = problem.cells * width**2 + sum(problem.shape) * width**3
    return int(np.clip(CHEAP // max(cost, 1), 1, MOST_AUTO_STARTS))
