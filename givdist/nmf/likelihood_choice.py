"""Choosing the likelihood, by how well fits of a sample predict its cells."""

import math
from dataclasses import replace
from typing import NamedTuple

from givdist.likelihoods import tails
from givdist.likelihoods.base import Likelihood, slack
from givdist.nmf.candidates import Attempt, Candidate, SampleProblem, suitable
from givdist.nmf.problem import Problem
from givdist.nmf.spec import Spec
from givdist.nmf.state import Factors
from givdist.runtime.executor import Executor

MOST_REVISIONS = 3
COUNTS_MARGIN = 0.045


class Revision(NamedTuple):
    # The likelihood that suits a fit's left-out cells best, and their mean log-likelihood under it.
    likelihood: Likelihood
    score: float
    # Whether it is clearly better than the fit's own.
    differs: bool


def first_guesses(problem: Problem) -> list[Likelihood]:
    """One for each likelihood that is open, the simplest first."""
    if not problem.settings.adapts:
        return [suitable(problem)[0].first_guess(problem.table, math.inf)]
    guard = tails.lightest(problem.cells)
    return [
        kind.first_guess(problem.table, tails.HEAVY if kind.is_skewed else guard)
        for kind in suitable(problem)
    ]


def revise(sample: SampleProblem, spec: Spec, fit: Factors) -> Revision:
    cells, current = sample.judge.left_out(spec, fit)[0], spec.likelihood
    if not len(cells.mean):
        return Revision(current, 0.0, False)
    guard = tails.lightest(sample.whole.cells)
    best, top = current, -math.inf
    for guess in first_guesses(sample.problem):
        tuned, score = (current if type(current) is type(guess) else guess).tuned(cells, guard)
        if score > top + _margin(best, len(cells.mean)):
            best, top = tuned, score
    differs = type(best) is not type(current)
    if not differs and not (best.is_plain and current.is_plain):
        differs = top > current.calibrated_score(cells) + cells.slack
    return Revision(best, top, differs)


def choose_likelihood(sample: SampleProblem, rank: int, executor: Executor) -> Candidate:
    """Fit that rank under each likelihood, and refine the one that predicts best."""
    executor.report("Learning the noise")
    attempts = [Attempt(sample.problem.spec(rank, each)) for each in first_guesses(sample.problem)]
    first = attempts[0].spec.likelihood
    # Counts, and plain noise in a table that looks plain, stand unless their own residuals object.
    alone = first.discrete or (first.is_plain and sample.problem.looks_plain) or len(attempts) == 1
    tried = sample.side_by_side(_revised, [attempts.pop(0)], executor) if alone else []
    if not tried or type(tried[0][1].likelihood) is not type(first):
        tried += sample.side_by_side(_revised, attempts, executor)
    best = tried[0]
    for each in tried[1:]:
        new, held = each[1], best[1]
        if new.score > held.score + _margin(held.likelihood, sample.judged):
            best = each
    return refined(sample, best[0], best[1], executor)


def refined(
    sample: SampleProblem, candidate: Candidate, revision: Revision, executor: Executor
) -> Candidate:
    """Refit and revise in turn, while that makes left-out cells likelier.

    The result has the last revision's parameters, which differ little from those of its fit.
    """
    for _ in range(MOST_REVISIONS):
        if not revision.differs:
            break
        executor.report("Learning the noise")
        spec = sample.problem.with_likelihood(candidate.spec, revision.likelihood)
        warm = revision.likelihood.discrete == candidate.spec.likelihood.discrete
        attempt = Attempt(spec, candidate.factors if warm else 0)
        ((refit, again),) = sample.side_by_side(_revised, [attempt], executor)
        turned_back = type(again.likelihood) is not type(spec.likelihood)
        if turned_back and again.score < revision.score - slack(sample.judged):
            return candidate
        candidate, revision = refit, again
    if type(revision.likelihood) is not type(candidate.spec.likelihood):
        return candidate
    return candidate._replace(spec=replace(candidate.spec, likelihood=revision.likelihood))


def _margin(held: Likelihood, cells: int) -> float:
    """By how much another likelihood must beat this one, on that many cells.

    Many whole numbers that are no counts lose by far, so a near tie means too high a rank. A few
    whole numbers may be anything, and must show that they are counts.
    """
    return COUNTS_MARGIN - 4 * slack(cells) if held.discrete else 2 * slack(cells)


def _revised(
    sample: SampleProblem, attempt: Attempt, executor: Executor | None = None
) -> tuple[Candidate, Revision]:
    candidate = sample.fit(attempt, executor)
    return candidate, revise(sample, candidate.spec, candidate.factors)
