"""`select_rank`: the scores by which a default fit chooses its rank, on their own."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from givdist.data.matrix import naming_cells
from givdist.errors import InputError
from givdist.estimator import check_count
from givdist.inputs import matrix_to_fit
from givdist.nmf import fitting
from givdist.nmf.candidates import SAMPLE, SampleProblem
from givdist.nmf.choice import choose_model
from givdist.nmf.estimator import IntervalNMF
from givdist.nmf.problem import Problem
from givdist.nmf.ranks import RankSelection
from givdist.nmf.settings import MAX_RANK, Settings
from givdist.runtime.executor import current_executor


def select_rank(data: Any, ranks: Iterable[int] | None = None, **parameters: Any) -> RankSelection:
    """Score ranks by the likelihood of held-out cells. Returns their `scores` and the `best`.

    Without `ranks`, it searches from 1 to 64. `parameters` are those of `IntervalNMF`, such as
    `scale` and `likelihood`. A large matrix is judged on a sample.
    """
    settings = replace(Settings.of(IntervalNMF(**parameters).get_params()), rank=None)
    if ranks is not None:
        ranks = list(ranks) if isinstance(ranks, Iterable) else []
        if not ranks or None in ranks:
            raise InputError("ranks must list the ranks to try, like range(1, 11).")
        for rank in ranks:
            check_count("Each rank", rank, MAX_RANK, or_else=None)
        ranks = [int(rank) for rank in ranks]
        replace(settings, rank=min(ranks)).check_together()
    data = matrix_to_fit(data, settings.likelihood)
    with current_executor() as executor, naming_cells(data):
        stats = fitting.survey(data, settings, replace(SAMPLE, seed=settings.seed), executor)
        sample = SampleProblem.of(Problem.of(data, stats, settings), stats)
        return choose_model(sample.thinned(), ranks, executor, curve=True)[1]
