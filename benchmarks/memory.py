"""Matrices far larger than the workers. Each case runs in a new process, to measure its peak."""

import multiprocessing
import resource
import shutil
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import givdist
from benchmarks import imputation, stores
from benchmarks.portal import write_export
from benchmarks.timing import local_cluster, seconds
from benchmarks.workloads import planted_records


def apart(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def peak():
    """This process's own. `getrusage` would include what its parent held when it was started."""
    if sys.platform != "linux":
        return f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:,.0f} MiB"
    with open("/proc/self/status") as status:
        return next(f"{int(line.split()[1]) / 1024:,.0f} MiB" for line in status if "VmHWM" in line)


def _write(matrix, path):
    givdist.write_store(matrix.data(), path, overwrite=True)


def _on_small_workers(work):
    """The client's peak includes the scheduler, which a local cluster runs in the same process."""
    with local_cluster(2, "1GiB") as client:
        workers = set(client.nthreads())
        took = seconds(work)
        peaks = " and ".join(client.run(peak).values())
        restarted = len(workers - set(client.nthreads()))
        return took, f"client {peak()}; workers {peaks}; {restarted} restarted"


def _fit_on_small_workers(matrix, path):
    model = givdist.IntervalNMF(matrix.rank)
    took, peaks = _on_small_workers(lambda: model.fit(path))
    each = np.median(np.diff(model.history_["seconds"])) / np.prod(matrix.shape) * 1e9
    return {
        "time": f"{took:.0f} s; {each:.1f} ns a cell and iteration",
        "peak memory": peaks,
        "result": f"RMSE {matrix.error(model):.4f} after {model.n_iter_} iterations"
        + ", converged" * model.converged_,
    }


def dense(run, rows, columns, rank):
    matrix, path = stores.PlantedChunks(rows, columns, rank, run.seed), run.folder / "large.zarr"
    apart(_write, matrix, path)
    name = f"planted({rows}, {columns}, {rank}), {9 * rows * columns / 2**30:.1f} GiB"
    yield {"work": name} | apart(_fit_on_small_workers, matrix, path)
    shutil.rmtree(path)


def tall(run):
    for rows in run.pick((240_000, 2_400_000), [600]):
        yield from dense(run, round(rows * run.size), run.pick(1000, 40), run.pick(12, 3))


def wide(run):
    for columns in run.pick((50_000, 500_000), [3000]):
        yield from dense(run, run.pick(2000, 100), round(columns * run.size), run.pick(8, 2))


def _write_sparse(shape, count, seed, path):
    row, column, values, _ = planted_records(*shape, 8, count, seed)
    givdist.write_store(
        givdist.from_triplets(row, column, values, shape=shape), path, overwrite=True
    )


def _fit_sparse(path, count):
    model = givdist.IntervalNMF(8)
    took = seconds(lambda: model.fit(path))
    each = np.median(np.diff(model.history_["seconds"])) / count * 1e9
    noise = np.median(model.precision_) ** -0.5
    return {
        "time": f"{took:.0f} s; {each:.0f} ns a cell and iteration",
        "peak memory": peak(),
        "result": f"noise {noise:.3f} (planted: 0.3) after {model.n_iter_} iterations",
    }


def sparse(run):
    # A tenth of the cells twice over: with a tenth of the columns, and with all of them.
    for usual in run.pick([(100_000, 5000), (100_000, 50_000), (1_000_000, 50_000)], [(2000, 100)]):
        rows, columns = (round(side * run.size) for side in usual)
        path = run.folder / "sparse.zarr"
        apart(_write_sparse, (rows, columns), 20 * rows, run.seed, path)
        name = f"sparse, {rows:,} by {columns:,}, {20 * rows:,} cells, rank 8, local threads"
        yield {"work": name} | apart(_fit_sparse, path, 20 * rows)


def _impute(path):
    def work():
        completed = givdist.NeuralImputer().fit(path).complete(path)
        givdist.write_table(completed, path.with_name("imputed.zarr"), overwrite=True)

    took, peaks = _on_small_workers(work)
    return {"time": f"{took:.0f} s", "peak memory": peaks}


def impute(run):
    for usual in run.pick((100_000, 1_000_000), [100]):
        rows, path = round(usual * run.size), run.folder / "gappy.zarr"
        values = imputation.curved(rows, run.pick(20, 4), run.seed)
        givdist.write_store(imputation.with_gaps(values, 0.1), path, overwrite=True)
        yield {"work": f"`NeuralImputer()`, {rows:,} rows by 20, store to store"} | apart(
            _impute, path
        )


def _convert(table, path):
    from givdist.cli.main import app

    took = seconds(
        lambda: app(["convert", str(table), str(path), "--overwrite"], standalone_mode=False)
    )
    return {"time": f"{took:.1f} s", "peak memory": peak()}


def convert(run):
    for usual in run.pick((100_000, 1_000_000), [200]):
        rows = round(usual * run.size)
        table = stores.write_text_table(run.folder / "long.csv", rows, 50, run.seed)
        name = f"`givdist convert`, a CSV of {rows:,} rows by 50"
        yield {"work": name} | apart(_convert, table, run.folder / "converted.zarr")


def portal(run):
    # Ten times the records in the same samples, and then in ten times the samples too.
    sizes = [(500_000, 25_000), (5_000_000, 25_000), (5_000_000, 250_000)]
    for usual in run.pick(sizes, [(400, 20)]):
        records, samples = (round(count * run.size) for count in usual)
        table = apart(write_export, run.folder / "portal.csv", records, samples, run.seed)
        name = f"`givdist convert`, a portal export of {records:,} records in {samples:,} samples"
        yield {"work": name} | apart(_convert, table, run.folder / "converted.zarr")


ROWS = {
    "tall": tall,
    "wide": wide,
    "sparse": sparse,
    "impute": impute,
    "convert": convert,
    "portal": portal,
}


def table(run, only):
    for name, measure in ROWS.items():
        if not only or name in only:
            yield from measure(run)
