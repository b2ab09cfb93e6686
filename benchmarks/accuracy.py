"""Errors on held-out and hidden cells, with default settings."""

import numpy as np

import givdist
from benchmarks import imputation
from benchmarks.timing import seconds
from benchmarks.workloads import planted, ratings, soil, synth

SHARES = (0.2, 0.4, 0.6, 0.8)


def held_out_error(case, rank, data=None, **settings):
    """The mean squared error on the test cells."""
    model = givdist.IntervalNMF(rank, **settings).fit(case.data if data is None else data)
    return np.mean((model.predict_cells(*np.nonzero(case.test)) - case.values[case.test]) ** 2)


def coverage(case, completed):
    inside = (completed["lower"] <= case.values) & (case.values <= completed["upper"])
    return inside.values[case.test].mean()


def log_error(case, estimates):
    return np.sqrt(np.mean(np.log(np.asarray(estimates)[case.test] / case.values[case.test]) ** 2))


def _papers_experiments(run):
    paper = {"solver": "mu", "max_iter": 300, "tol": 0}
    for make, rank, seeds in ((synth, 6, 20), (ratings, 2, 5)):
        methods = {
            "NMF on the exact cells": lambda case, rank=rank: held_out_error(
                case, rank, np.where(case.bounds[2] & ~case.censored, case.values, np.nan), **paper
            ),
            "the paper's solver": lambda case, rank=rank: held_out_error(case, rank, **paper),
            "givdist": lambda case, rank=rank: held_out_error(case, rank),
        }
        cases = [[make(share, run.seed + n) for n in range(run.pick(seeds, 1))] for share in SHARES]
        for name, error in methods.items():
            errors = ", ".join(f"{np.mean([error(case) for case in same]):.3f}" for same in cases)
            yield {"data": make.__name__, "method": name, "measure": "test MSE", "result": errors}


def _soil(run):
    if run.soil is None:
        return
    case = soil(run.soil)
    row = {"data": "soil", "measure": "RMSE of the hidden logs"}
    yield row | {"method": "half the limit", "result": f"{log_error(case, case.bounds[1] / 2):.3f}"}
    for scale in ("linear", "log"):
        completed = givdist.IntervalNMF(6, scale=scale).fit(case.data).complete(case.data)
        result = f"{log_error(case, completed['value']):.3f}"
        result += f"; 90% ranges cover {coverage(case, completed):.0%}"
        yield row | {"method": f"givdist, {scale} scale", "result": result}


def _ranks(run):
    for rank in run.pick((5, 8, 12, 16, 20), [2]):
        case = planted(run.rows(2000), run.pick(500, 30), rank, run.seed)
        model, fixed = (givdist.IntervalNMF(each).fit(case.data) for each in ("auto", rank))
        ratio = seconds(lambda: model.fit(case.data)) / seconds(lambda: fixed.fit(case.data))  # noqa: B023
        result = f"{model.n_components_}, in {ratio:.1f} times one fit's time"
        result += f"; 90% ranges cover {coverage(case, model.complete(case.data)):.0%}"
        yield {
            "data": f"planted, rank {rank}",
            "method": "givdist",
            "measure": "chosen rank",
            "result": result,
        }


def _imputed(run):
    groups = {
        "the five tables": (imputation.TABLES, imputation.PEERS),
        "seven further tables": (imputation.FURTHER_TABLES, imputation.PEERS),
        "spectra": ([imputation.SPECTRA], ["iterative"]),
    }
    for label, (names, peers) in run.pick(groups, {"crabs": (["MASS/crabs"], ["knn"])}).items():
        found = imputation.accuracy(names, seed=run.seed, peers=peers)
        ratios = found["ratio"]
        result = f"{np.exp(np.log(ratios).mean()):.3f}, and {ratios.max():.3f} at worst"
        result += f"; 90% ranges cover {found['coverage'].mean():.0%}"
        yield {
            "data": label,
            "method": "`NeuralImputer()`",
            "measure": "RMSE over the best peer's",
            "result": result,
        }


ROWS = {"paper": _papers_experiments, "soil": _soil, "rank": _ranks, "impute": _imputed}


def table(run, only):
    for name, measure in ROWS.items():
        if not only or name in only:
            yield from measure(run)
