"""Choosing the rank, by how well fits of a sample predict its cells."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from givdist.likelihoods.base import Likelihood, slack
from givdist.nmf.candidates import Attempt, Candidate, SampleProblem
from givdist.nmf.problem import Problem
from givdist.nmf.starts.spectral import shrunk_start
from givdist.nmf.starts.stand_in import gram_of
from givdist.nmf.starts.subspace import evident_rank, noise_edge
from givdist.runtime.executor import Executor

MOST_AUTO_RANK, FIRST_RANK = 64, 6
# Rough fits from different starts end this far apart in score.
ROUGHNESS = 0.01
# Such a fit may also leave a component idle by chance, though it beats every lower rank.
IDLE = 1
# A direction is plainly needed if, in most columns, it has this share of the noise's variance.
# Losing it would cost a cell 0.1 in log-likelihood, which is many times any margin.
PLAINLY_NEEDED = 0.2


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
    # Each judged cell's log-likelihood, and by column the usual curvature of a cell.
    scores: np.ndarray
    weights: np.ndarray
    # How many of the fit's directions stand above its noise, and how many are plainly needed.
    useful: int
    needed: int


def choose_rank(
    sample: SampleProblem,
    likelihood: Likelihood,
    ranks: Iterable[int] | None,
    executor: Executor,
    curve: bool,
) -> tuple[RankSelection, Candidate]:
    """Score `ranks`, or else search for the best with as few fits as may be.

    For a `curve` to look at, some ranks that are plainly too low are scored as well.
    """
    problem, found = sample.problem, dict[int, Scored]()
    rough = likelihood.is_rough

    def attempt(rank: int) -> Attempt:
        spec, larger = problem.spec(rank, likelihood), [each for each in found if each > rank]
        # Rough fits compare fairly only if each has come the same way.
        if rough or not larger or spec.pinned is not None:
            return Attempt(spec)
        near = found[min(larger)]
        return Attempt(spec, shrunk_start(near.candidate.factors, near.weights, spec))

    def score(candidates: Iterable[int]) -> RankSelection:
        new = sorted(set(candidates) - set(found), reverse=True)
        executor.report("Choosing the rank", len(found), note=", ".join(map(str, new[::-1])))
        scored = sample.side_by_side(_score, list(map(attempt, new)), executor)
        found.update(zip(new, scored, strict=True))
        return _selection({rank: found[rank].scores for rank in sorted(found)}, sample, rough)

    if ranks is not None:
        selection = score(ranks)
        return selection, found[selection.best].candidate
    least, limit = problem.least_rank, highest_rank(problem)
    selection = score(int(np.clip(rank, least, limit)) for rank in _first_ranks(sample, likelihood))
    # Double the rank while a fit has use for all its components. One poor fit does not end that.
    while (top := max(found)) < limit and 2 * selection.best >= top:
        if found[top].useful < top - IDLE * (rough and selection.best == top):
            break
        # The one rank beyond the spectrum's may have found only a noisy column.
        if len(found) == 1 and top > least and (selection := score([top - 1])).best < top:
            break
        selection = score([min(2 * top, limit)])
    hint, least = found[top].useful, max(least, found[top].needed)
    selection = score(rank for rank in (hint - (_step(hint) == 1), hint) if rank >= least)
    # Close the gaps on both sides of the best, to a step that is small beside it.
    while True:
        best = selection.best
        below = max((rank for rank in found if rank < best), default=0)
        below = max(below, least - 1)
        above = min((rank for rank in found if rank > best), default=best)
        steps = {(below + best) // 2} if best - below > _step(best) else set()
        if min(above, hint + 1) - best > max(1, best // 4):
            steps.add((best + min(above, hint + 1)) // 2)
        if not steps:
            break
        selection = score(steps)
    if curve and min(found) >= best:
        selection = score(max(rank, problem.least_rank) for rank in (1, best // 2, best - 1))
    return selection, found[selection.best].candidate


def _step(rank: int) -> int:
    """A difference in rank that is small beside it."""
    return max(1, rank // 8)


def _first_ranks(sample: SampleProblem, likelihood: Likelihood) -> list[int]:
    """Under plain noise the data's own spectrum may show the rank. One more is tried."""
    problem = sample.problem
    if likelihood.is_plain:
        tiles = problem.tiles(problem.spec(problem.least_rank, likelihood), Executor())
        if rank := evident_rank(problem, tiles, highest_rank(problem)):
            return [rank + 1]
    return [1, FIRST_RANK]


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


def _score(sample: SampleProblem, attempt: Attempt, executor: Executor | None = None) -> Scored:
    candidate = sample.fit(attempt, executor)
    cells, curvature = sample.judge.left_out(candidate.spec, candidate.factors)
    counts = cells.column_sums(np.ones(len(curvature)))
    weights = (cells.column_sums(curvature) + curvature.mean()) / (counts + 1)
    scores = candidate.spec.likelihood.log_likelihood(cells)
    return Scored(candidate, scores, weights, *_directions(sample.problem, candidate, weights))


def _directions(problem: Problem, candidate: Candidate, weights: np.ndarray) -> tuple[int, int]:
    """`Scored.useful` and `Scored.needed`, from the fit's singular values in units of its noise."""
    spec, (height, width) = candidate.spec, problem.shape
    rows = candidate.factors.rows[:, : spec.rank].astype(np.float64)
    values, vectors = np.linalg.eigh(gram_of(rows - spec.intercept * rows.mean(0)))
    columns = candidate.factors.columns[:, : spec.rank] * np.sqrt(weights)[:, None]
    columns = columns @ (vectors * np.sqrt(values.clip(0)))
    squares, turn = np.linalg.eigh(gram_of(columns))
    edges = squares * problem.density / noise_edge(height, width)
    shares = np.median(np.square(columns @ turn), 0) / height
    # A fit takes up to the edge from the noise, so only what is far above that is sure.
    return max(1, int((edges > 0.5).sum())), int(((edges > 4) & (shares > PLAINLY_NEEDED)).sum())
