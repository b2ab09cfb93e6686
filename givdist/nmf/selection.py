"""Choosing the likelihood and the rank, by how well fits of a sample predict its cells."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from givdist.likelihoods import tails
from givdist.likelihoods.base import LeftOutCells, Likelihood, slack
from givdist.nmf.candidates import Attempt, Candidate, SampleProblem, suitable
from givdist.nmf.problem import Problem
from givdist.nmf.spec import Spec
from givdist.nmf.state import Factors
from givdist.runtime.executor import Executor

MOST_AUTO_RANK, FIRST_RANK = 64, 6
MOST_REVISIONS = 3
COUNTS_MARGIN = 0.045
# Under heavy tails or relative noise, fits from different starts end this far apart in score.
ROUGHNESS = 0.01


@dataclass(frozen=True)
class RankSelection:
    """`scores` is indexed by rank.

    `score` is the mean log-likelihood of a cell that is left out, and `std_error` is the standard
    error of its difference from the highest score. `best` is the smallest rank within that of it.
    """

    best: int
    scores: pd.DataFrame


class Scored(NamedTuple):
    candidate: Candidate
    # Each judged cell's log-likelihood, and how many of the fit's directions stand above its noise.
    scores: np.ndarray
    useful: int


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
    tried = [_revised(sample, attempts.pop(0), executor)] if alone else []
    if not tried or type(tried[0][1].likelihood) is not type(first):
        tried += executor.map(_revised, attempts, sample)
    best = tried[0]
    for each in tried[1:]:
        new, held = each[1], best[1]
        if new.score > held.score + _margin(held.likelihood, sample.judged):
            best = each
    return refined(sample, *best, executor)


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
        refit, again = _revised(sample, Attempt(spec, candidate.factors if warm else 0), executor)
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


def choose_rank(
    sample: SampleProblem, likelihood: Likelihood, ranks: Iterable[int] | None, executor: Executor
) -> tuple[RankSelection, Candidate]:
    """Score `ranks`, or else search for the best with as few fits as may be."""
    problem, found = sample.problem, dict[int, Scored]()
    rough = not (likelihood.is_plain or likelihood.discrete)

    def score(candidates: Iterable[int]) -> RankSelection:
        new = sorted(set(candidates) - set(found), reverse=True)
        executor.report("Choosing the rank", len(found), note=", ".join(map(str, new[::-1])))
        attempts = [Attempt(problem.spec(rank, likelihood)) for rank in new]
        found.update(zip(new, executor.map(_score, attempts, sample), strict=True))
        return _selection({rank: found[rank].scores for rank in sorted(found)}, sample, rough)

    if ranks is not None:
        selection = score(ranks)
        return selection, found[selection.best].candidate
    least, limit = problem.least_rank, highest_rank(problem)
    selection = score({least, min(max(FIRST_RANK, least), limit)})
    # Double the rank while a fit has use for all its components. One poor fit does not end that.
    while (top := max(found)) < limit and found[top].useful >= top and 2 * selection.best >= top:
        selection = score([min(2 * top, limit)])
    hint = found[top].useful
    selection = score(rank for rank in (hint - 1, hint) if rank >= least)
    # Close the gaps on both sides of the best, to a step that is small beside it.
    while True:
        best = selection.best
        below = max((rank for rank in found if rank < best), default=best)
        above = min((rank for rank in found if rank > best), default=best)
        steps = {(below + best) // 2} if best - below > max(1, best // 8) else set()
        if min(above, hint + 1) - best > max(1, best // 4):
            steps.add((best + min(above, hint + 1)) // 2)
        if not steps:
            return selection, found[best].candidate
        selection = score(steps)


def highest_rank(problem: Problem) -> int:
    # Past two thirds of the shorter side, a factorisation only restates the table.
    return max(problem.least_rank, min(MOST_AUTO_RANK, 2 * min(problem.shape) // 3))


def _selection(
    likelihoods: dict[int, np.ndarray], sample: SampleProblem, rough: bool
) -> RankSelection:
    top = max(likelihoods.values(), key=np.sum)
    count, shift = max(len(top), 1), sample.judge.to_data_units()
    rows = [
        (each.sum() / count + shift, np.sqrt(((each - top) ** 2).sum()) / count)
        for each in likelihoods.values()
    ]
    scores = pd.DataFrame(rows, pd.Index(list(likelihoods), name="rank"), ["score", "std_error"])
    margin = scores["std_error"] + slack(count) + ROUGHNESS * rough
    good = scores["score"] >= scores["score"].max() - margin
    return RankSelection(int(good.idxmax()), scores)


def _score(sample: SampleProblem, attempt: Attempt) -> Scored:
    candidate = sample.fit(attempt)
    cells, curvature = sample.judge.left_out(candidate.spec, candidate.factors)
    useful = _directions_above_noise(sample, candidate, cells, curvature)
    return Scored(candidate, candidate.spec.likelihood.log_likelihood(cells), useful)


def _directions_above_noise(
    sample: SampleProblem, candidate: Candidate, cells: LeftOutCells, curvature: np.ndarray
) -> int:
    """How many of the fit's singular values pass the largest that noise alone would give."""
    spec, (height, width) = candidate.spec, sample.problem.shape
    rows = candidate.factors.rows[:, : spec.rank].astype(np.float64)
    rows -= spec.intercept * rows.mean(0)
    counts = cells.column_sums(np.ones(len(curvature)))
    weights = (cells.column_sums(curvature) + curvature.mean()) / (counts + 1)
    columns = candidate.factors.columns[:, : spec.rank] * np.sqrt(weights)[:, None]
    squares = np.linalg.eigvals(rows.T @ rows @ (columns.T @ columns)).real
    density = sample.problem.cells / (height * width)
    return max(1, int((squares * density > (height**0.5 + width**0.5) ** 2 / 2).sum()))
