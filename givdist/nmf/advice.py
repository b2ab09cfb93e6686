"""Whether the log scale would predict the table's cells better than the linear one."""

from dataclasses import replace

import numpy as np

from givdist.likelihoods import tails
from givdist.likelihoods.normal import Normal
from givdist.nmf.candidates import Attempt, Candidate, SampleProblem
from givdist.nmf.problem import Problem
from givdist.nmf.ranks import ROUGHNESS
from givdist.runtime.executor import Executor
from givdist.runtime.surveying import survey_matrix


def log_scale_gain(sample: SampleProblem, linear: Candidate, executor: Executor) -> float | None:
    """How much higher a left-out cell's log-likelihood is there. None if it is not worth a try."""
    problem = sample.problem
    if not linear.spec.likelihood.is_skewed or not problem.table.survey.has_logs:
        return None
    settings = replace(problem.settings, log=True, known=None, weak=(), bounds={})
    stats = survey_matrix(problem.data, Executor(), log=True)
    stats = replace(
        stats, sample=problem.data, rows=sample.rows, columns=np.arange(problem.shape[1])
    )
    logs = SampleProblem.of(Problem.of(problem.data, stats, settings), stats)
    likelihood = Normal.first_guess(logs.problem.table, tails.HEAVY)
    attempt = Attempt(logs.problem.spec(linear.spec.rank, likelihood), tol=ROUGHNESS)
    (logged,) = logs.side_by_side(SampleProblem.fit, [attempt], executor)
    judges = logs.judge, replace(sample.judge, rounded=False)
    on_logs, as_it_is = (
        fit.spec.likelihood.calibrated_score(judge.left_out(fit.spec, fit.factors)[0])
        + judge.to_data_units()
        for judge, fit in zip(judges, (logged, linear), strict=True)
    )
    return on_logs - as_it_is
