"""Errors on held-out and hidden cells, with default settings."""

import warnings

import numpy as np
from scipy.special import xlogy
from sklearn.decomposition import NMF
from sklearn.exceptions import ConvergenceWarning

import givdist
from benchmarks import chemistry, imputation
from benchmarks.timing import seconds
from benchmarks.workloads import count_rates, flights, gappy, planted, ratings, soil, synth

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


def deviance(counts, rates):
    """The mean Poisson deviance. A rate of 0, which KL can give, counts as 1e-9."""
    rates = np.maximum(rates, 1e-9)
    return 2 * np.mean(xlogy(counts, counts / rates) - counts + rates)


def kl_model(rank):
    return NMF(rank, beta_loss="kullback-leibler", solver="mu", init="nndsvda", random_state=0)


def kl_fit(counts, rank):
    peer = kl_model(rank)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return peer.fit_transform(counts) @ peer.components_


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


def _chemistry(run):
    folder = run.soil and run.soil.parent
    groups = {"chemistry": chemistry.TABLES, "further chemistry": chemistry.FURTHER_TABLES}
    for label, names in run.pick(groups, {"olive": ["olive"]}).items():
        cases = [case for _, case in chemistry.cases(folder, names)]
        peers = [(chemistry.censored_em(case), case.bounds[1] / 2) for case in cases]
        for scale in run.pick(("linear", "log"), ["log"]):
            found = []
            for case, theirs in zip(cases, peers, strict=True):
                completed = givdist.IntervalNMF(scale=scale).fit(case.data).complete(case.data)
                own = log_error(case, completed["value"])
                found.append(
                    [*(own / log_error(case, v) for v in theirs), coverage(case, completed)]
                )
            by_em, by_half, covered = np.transpose(found)
            result = (
                f"{np.exp(np.log(by_em).mean()):.3f}; at worst {by_half.max():.3f} times half the"
            )
            result += (
                f" limit's; 90% ranges cover {covered.mean():.0%}, and {covered.min():.0%} at least"
            )
            row = {"data": label, "method": f"`IntervalNMF`, {scale} scale"}
            yield row | {"measure": "error over the censored EM's", "result": result}


def _typos(run):
    def error(table, truth, hidden):
        completed = givdist.IntervalNMF().fit(table).complete(table)
        return np.sqrt(np.mean((completed["value"].values - truth)[hidden] ** 2))

    ratios = []
    for seed, shape in enumerate(run.pick([(300, 10), (60, 8), (100, 5), (2000, 30)], [(40, 5)])):
        truth, hidden, table = gappy(*shape, run.seed + seed)
        hidden[7], table[7] = False, truth[7]
        clean = error(table, truth, hidden)
        for table[7, 2] in run.pick((10 * truth[7, 2], 1000 * truth[7, 2], -9999), [-9999]):
            ratios.append(error(table, truth, hidden) / clean)
    row = {"data": "one cell times 10 or 1,000, or -9999", "method": "`IntervalNMF()`"}
    yield row | {"measure": "error over the clean table's", "result": f"{max(ratios):.3f} at worst"}


def _counts(run):
    cases = {"counts": (*count_rates(run.seed, run.rows(2000), run.pick(400, 20)), 8)}
    cases |= {} if run.toy else {"flights": (*flights(run.seed), 20)}
    for name, (seen, truth, rank) in cases.items():
        fitted = givdist.IntervalNMF(rank).fit(seen).predict_cells(*np.indices(seen.shape))
        ratio = deviance(truth, fitted) / deviance(truth, kl_fit(seen, rank))
        row = {"data": name, "method": f"`IntervalNMF({rank})`"}
        yield row | {"measure": "deviance over KL's", "result": f"{ratio:.3f}"}


def _steady_ranks(run):
    """The seed alone changes nothing, so the rows are shuffled too."""
    for name in ("baltimore", "stlouis", "soil") if run.soil else ():
        folder = run.soil.parent
        frame = (
            chemistry.table(name, folder) if name == "soil" else chemistry.air_table(folder, name)
        )
        seeds = range(run.seed, run.seed + 5)
        tables = ((frame.sample(frac=1, random_state=seed), seed) for seed in seeds)
        ranks = [givdist.select_rank(each, random_state=seed).best for each, seed in tables]
        row = {"data": name, "method": "`select_rank`", "measure": "over five seeds and row orders"}
        yield row | {"result": ", ".join(map(str, ranks))}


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


ROWS = {
    "paper": _papers_experiments,
    "soil": _soil,
    "chemistry": _chemistry,
    "typos": _typos,
    "counts": _counts,
    "steady": _steady_ranks,
    "rank": _ranks,
    "impute": _imputed,
}


def table(run, only):
    for name, measure in ROWS.items():
        if not only or name in only:
            yield from measure(run)
