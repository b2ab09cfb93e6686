"""Whether statistics from draws are right, whether their intervals hold, and what draws cost."""

import shutil
from functools import partial

import numpy as np
import pandas as pd
from scipy import stats

import givdist
from benchmarks import chemistry, memory, stores
from benchmarks.timing import local_cluster, one_core, seconds, side_by_side, timed
from benchmarks.workloads import planted

MODELS = {
    "IntervalNMF()": givdist.IntervalNMF,
    'IntervalNMF(scale="log")': partial(givdist.IntervalNMF, scale="log"),
    "NeuralImputer()": givdist.NeuralImputer,
}
PERCENTILES = (30, 50, 70)
# At the 70th percentile this threshold is under the limit, so the share rests on the model.
THRESHOLD = 0.6


def log_normal(seed, percentile, rows=300, columns=8):
    """Two factors in the logs. Every other column is censored, and a tenth of all is missing."""
    rng = np.random.default_rng(seed)
    loadings = rng.uniform(0.1, 0.6, (columns, 2))
    centre = rng.normal(0, 1, columns)
    covariance = loadings @ loadings.T + np.diag(rng.uniform(0.2, 0.4, columns) ** 2)
    values = np.exp(rng.multivariate_normal(centre, covariance, rows))
    truth = stats.lognorm(np.sqrt(np.diag(covariance)), scale=np.exp(centre))
    limits = truth.ppf(percentile / 100) * (np.arange(columns) % 2 == 0)
    below, seen = values < limits, rng.random(values.shape) >= 0.1
    data = givdist.from_bounds(np.where(below, -np.inf, values), np.maximum(values, limits), seen)
    return data, truth, covariance


def intervals_hold(make_model, seed, percentile, **shape):
    """For each censored column: whether the 90% interval of each statistic holds the truth."""
    data, truth, covariance = log_normal(seed, percentile, **shape)
    model, censored = make_model().fit(data), np.arange(0, len(covariance), 2)
    over = dict(enumerate(truth.ppf(THRESHOLD)))
    summary = givdist.describe(model, data, over=over, random_state=seed).loc[censored]
    found = {
        name: (summary.xs(name, level="statistic"), true)
        for name, true in {
            "mean": truth.mean()[censored],
            "median": truth.median()[censored],
            "share_over": 1 - THRESHOLD,
        }.items()
    }
    # The slope of the next column's logarithm on the censored one's.
    logs = np.log(model.draw(data, random_state=seed).values)
    lines = stats.linregress(logs[..., censored], logs[..., censored + 1], axis=1)
    slopes = givdist.pool(lines.slope, lines.stderr**2, df=data.sizes["row"] - 2)
    found["slope"] = (slopes, covariance[censored, censored + 1] / covariance[censored, censored])
    return pd.DataFrame(
        {
            name: ((lines["lower"] <= true) & (true <= lines["upper"])).to_numpy()
            for name, (lines, true) in found.items()
        }
    )


def coverage(run, model):
    seeds = range(run.seed, run.seed + run.pick(max(1, round(200 * run.size)), 1))
    for percentile in run.pick(PERCENTILES, [50]):
        held = pd.concat(intervals_hold(MODELS[model], seed, percentile) for seed in seeds).mean()
        yield {
            "work": f"90% intervals, {percentile}% censored, {len(seeds)} seeds",
            "model": f"`{model}`",
            "result": ", ".join(f"{name} {share:.1%}" for name, share in held.items()),
            "target": "85 to 96%",
        }


def kaplan_meier_mean(values, below):
    """By flipping, as NADA does. What lies under the lowest limit is put at that limit."""
    flipped = stats.CensoredData.right_censored(-values, below)
    curve = stats.ecdf(flipped).cdf
    masses = np.diff(curve.probabilities, prepend=0)
    return -curve.quantiles @ masses + (1 - masses.sum()) * values.min()


def soil(run):
    if run.soil is None and not run.toy:
        return
    frame = chemistry.table("cancer").iloc[:150, :6] if run.toy else None
    frame = chemistry.table("soil", run.soil.parent) if frame is None else frame
    for percentile, target in run.pick(
        zip(PERCENTILES, (0.035, 0.05, 0.07), strict=True), [(50, 1)]
    ):
        case = chemistry.raised(frame, percentile)
        censored, limits = np.flatnonzero(case.test.any(0)), case.data["hi"].values
        halved = np.where(case.test, limits / 2, limits)
        by_survival = [kaplan_meier_mean(*pair) for pair in zip(limits.T, case.test.T, strict=True)]
        found = {
            "half the limit": (np.corrcoef(np.log(halved).T), halved.mean(0)),
            "Kaplan-Meier": (None, np.array(by_survival)),
        }
        for name, make_model in MODELS.items():
            model = make_model().fit(case.data)
            means = givdist.describe(model, case.data)["estimate"].xs("mean", level="statistic")
            found[f"`{name}`"] = givdist.correlate(model, case.data, True).values, means.to_numpy()
        pairs = tuple(censored[side] for side in np.triu_indices(len(censored), 1))
        true = np.corrcoef(np.log(frame.to_numpy()).T)[pairs]
        for name, (correlations, means) in found.items():
            result = f"means off by {abs(means / frame.mean().to_numpy() - 1)[censored].mean():.1%}"
            if correlations is not None:
                result += f", correlations by {abs(correlations[pairs] - true).mean():.3f}"
            work = f"soil, limits at the {percentile}th percentile"
            yield {"work": work, "model": name, "result": result, "target": f"{target}"}


def cost(run):
    data = planted(run.rows(20_000), run.pick(40, 6), run.pick(5, 2), run.seed).data
    for name in ("IntervalNMF()", "NeuralImputer()"):
        model = MODELS[name]().fit(data)
        with one_core():
            ours, peer = timed(partial(model.draw, data)), timed(partial(model.complete, data))
            found = side_by_side(run, ours, peer, at_most=5)
        result = "; ".join(f"{key} {value}" for key, value in found.items() if value)
        yield {"work": "20 draws, over one `complete`", "model": f"`{name}`", "result": result}


def _write(matrix, path):
    givdist.write_store(matrix.data(), path)


def _describe_on_small_workers(model, path, limit):
    with local_cluster(2, limit) as client:
        workers = set(client.nthreads())
        took = seconds(lambda: givdist.describe(model, path, n=2))
        peaks = " and ".join(client.run(memory.peak).values())
        restarted = len(workers - set(client.nthreads()))
    return f"{took:.0f} s; client {memory.peak()}; workers {peaks}; {restarted} restarted"


def large(run):
    """At full size the store is ten times the memory of the two workers.

    More draws add time, and a digest each for every chunk in hand.
    """
    rows, columns, rank = run.rows(2_400_000), run.pick(1000, 10), run.pick(12, 2)
    matrix, path = stores.PlantedChunks(rows, columns, rank, run.seed), run.folder / "large.zarr"
    memory.apart(_write, matrix, path)
    model = givdist.IntervalNMF(rank).fit(givdist.open_store(path).isel(row=slice(2000)))
    yield {
        "work": f"`describe`, 2 draws, {9 * rows * columns / 2**30:.1f} GiB, two 1 GiB workers",
        "model": f"`IntervalNMF({rank})`",
        "result": memory.apart(_describe_on_small_workers, model, path, "1GiB"),
    }
    shutil.rmtree(path)


ROWS = {
    "coverage": partial(coverage, model="IntervalNMF()"),
    "coverage-log": partial(coverage, model='IntervalNMF(scale="log")'),
    "coverage-imputer": partial(coverage, model="NeuralImputer()"),
    "soil": soil,
    "cost": cost,
    "large": large,
}


def table(run, only):
    for name, measure in ROWS.items():
        if not only or name in only:
            yield from measure(run)
