"""Whether the log scale would predict the table's cells better than the linear one."""

from dataclasses import replace

import numpy as np

from givdist.likelihoods import tails
from givdist.likelihoods.normal import Normal
from givdist.nmf.candidates import Attempt, SampleProblem
from givdist.nmf.choice import Choice
from givdist.nmf.problem import Problem
from givdist.nmf.state import Factors
from givdist.runtime.executor import Executor
from givdist.runtime.surveying import survey_matrix


def log_scale_gain(
    sample: SampleProblem, choice: Choice, linear: Factors | None, executor: Executor
) -> float | None:
    """How much higher a left-out cell's log-likelihood is there. None if it is not worth a try."""
    problem = sample.problem
    if linear is None or not choice.likelihood.is_skewed or not problem.table.survey.has_logs:
        return None
    settings = replace(problem.settings, log=True, known=None, weak=(), bounds={})
    stats = survey_matrix(problem.data, Executor(), log=True)
    stats = replace(
        stats, sample=problem.data, rows=sample.rows, columns=np.arange(problem.shape[1])
    )
    logs = SampleProblem.of(Problem.of(problem.data, stats, settings), stats)
    spec = logs.problem.spec(choice.rank, Normal.first_guess(logs.problem.table, tails.HEAVY))
    fits = (
        (logs.judge, spec, logs.fit(Attempt(spec), executor).factors),
        (
            replace(sample.judge, rounded=False),
            problem.spec(choice.rank, choice.likelihood),
            linear,
        ),
    )
    on_logs, as_it_is = (
        spec.likelihood.calibrated_score(judge.left_out(spec, fit)[0]) + judge.to_data_units()
        for judge, spec, fit in fits
    )
    return on_logs - as_it_is
