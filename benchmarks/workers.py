"""The speed table's rows on a cluster."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import dask
import numpy as np
import xarray as xr

import givdist
from benchmarks import imputation, stores
from benchmarks.timing import (
    local_cluster,
    one_core,
    paper_solver,
    seconds_per_iteration,
    side_by_side,
    timed,
)
from benchmarks.workloads import planted
from givdist import IntervalNMF


def streamed_pass(run):
    data = stores.PlantedChunks(run.rows(150_000), run.pick(1000, 40), 12, run.seed).data()
    ours, plain = run.folder / "streamed.zarr", run.folder / "plain.zarr"
    givdist.write_store(data, ours, overwrite=True)
    givdist.open_store(ours).drop_encoding().to_zarr(plain, mode="w", consolidated=False)

    def total():
        arrays = xr.open_zarr(plain, consolidated=False).data_vars.values()
        with np.errstate(invalid="ignore"):
            dask.compute(*(array.data.sum() for array in arrays))

    with local_cluster(2, "1GiB"):
        return side_by_side(
            run,
            lambda: seconds_per_iteration(paper_solver(12, 4).fit(ours)),
            timed(total),
            at_most=1.5,
        )


def _cached_fit(run, iterations=20):
    path = run.folder / "cached.zarr"
    if not path.exists():
        givdist.write_store(
            stores.PlantedChunks(run.rows(100_000), run.pick(1000, 40), 12, run.seed).data(), path
        )
    return timed(lambda: IntervalNMF(12, max_iter=run.pick(iterations, 2), tol=0).fit(path))


def _on_a_cluster(workers, work, warm):
    """A cluster of its own each time, since even an idle one takes a share of the cores."""

    def there():
        with local_cluster(workers, "8GiB"):
            warm()
            return work()

    return there


def two_workers(run):
    return _two_against_one(run, _cached_fit(run), _cached_fit(run, 1))


def rank_on_two_workers(run):
    data = planted(run.rows(4000), run.pick(1000, 40), run.pick(12, 2), run.seed).data

    def warm():
        """A candidate may go to either worker, so each must have loaded the kernels."""
        from givdist.runtime.executor import current_client

        if client := current_client():
            client.run(partial(givdist.select_rank, data.head(row=100)))
            givdist.select_rank(data.head(row=100))

    return _two_against_one(run, timed(partial(givdist.select_rank, data)), warm)


def bootstrap_on_two_workers(run):
    data = planted(run.rows(2500), run.pick(600, 40), run.pick(10, 2), run.seed).data
    model = IntervalNMF(run.pick(10, 2)).fit(data)
    refits = (timed(partial(givdist.bootstrap, model, data, n)) for n in (run.pick(100, 2), 2))
    return _two_against_one(run, *refits)


def _two_against_one(run, fit, warm):
    two, one = (_on_a_cluster(workers, fit, warm) for workers in (2, 1))
    return side_by_side(run, two, one, faster=1.8, warm=warm)


def _alone(run, iterations):
    with one_core():
        return _cached_fit(run, iterations)()


def two_cores(run):
    """Nothing passes between the two, so no way of sharing out one fit could do better."""
    _cached_fit(run)

    def at_once(count):
        with ProcessPoolExecutor(count, multiprocessing.get_context("spawn")) as pool:
            list(pool.map(_alone, [run] * count, [1] * count))
            return max(pool.map(_alone, [run] * count, [20] * count))

    row = side_by_side(run, lambda: at_once(2), lambda: 2 * at_once(1), faster=2, warm=lambda: None)
    return row | {"target": ""}


def local_cluster_against_threads(run):
    fit, warm = _cached_fit(run), _cached_fit(run, 1)
    with dask.config.set(num_workers=2):
        return side_by_side(run, _on_a_cluster(2, fit, warm), fit, at_most=1.15, warm=warm)


def neural_on_two_workers(run, rows):
    table = imputation.with_gaps(imputation.curved(run.rows(rows), run.pick(20, 4), run.seed), 0.1)
    return _two_against_one(
        run,
        timed(lambda: givdist.NeuralImputer().fit_transform(table)),
        lambda: givdist.NeuralImputer().fit_transform(table[:300]),
    )


ROWS = {
    "imputer-workers": (
        "`NeuralImputer()`, 100,000 rows by 20, two workers",
        "one worker",
        partial(neural_on_two_workers, rows=100_000),
    ),
    "imputer-workers-large": (
        "the same on 500,000 rows",
        "one worker",
        partial(neural_on_two_workers, rows=500_000),
    ),
    "streamed": (
        'a streamed pass of `solver="mu"`, planted(150000, 1000, 12), two 1 GiB workers',
        "a Dask sum of the arrays",
        streamed_pass,
    ),
    "workers": (
        "20 iterations on two one-thread workers, planted(100000, 1000, 12)",
        "one worker",
        two_workers,
    ),
    "rank-workers": (
        "`select_rank` on two workers, planted(4000, 1000, 12)",
        "one worker",
        rank_on_two_workers,
    ),
    "bootstrap-workers": (
        "100 refits on two workers, planted(2500, 600, 10)",
        "one worker",
        bootstrap_on_two_workers,
    ),
    "cores": (
        "the machine's own limit: two such fits at once, each alone in a process",
        "one after the other",
        two_cores,
    ),
    "cluster": (
        "20 such iterations on a local cluster",
        "local threads",
        local_cluster_against_threads,
    ),
}
