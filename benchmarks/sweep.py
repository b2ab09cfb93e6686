"""Every path's cost for each cell, through each interface, on inputs of many kinds.

The first rows are floors: copying the cells, filing them, and an iteration's products alone.
"""

from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import xarray as xr

import givdist
from benchmarks import imputation, stores
from benchmarks.portal import write_export
from benchmarks.timing import (
    GIVDIST,
    command,
    local_cluster,
    one_core,
    paper_solver,
    seconds,
    seconds_per_iteration,
)
from benchmarks.workloads import planted, planted_records
from givdist import IntervalNMF

SIZES = ("tiny", "usual", "tenfold")


@dataclass
class Input:
    """A matrix, with whatever a path needs beside it, made when it is first asked for."""

    data: xr.Dataset
    rank: int
    folder: Path

    @property
    def cells(self):
        return self.data["lo"].size

    @cached_property
    def model(self):
        return IntervalNMF(self.rank, max_iter=12).fit(self.data)

    @cached_property
    def store(self):
        givdist.write_store(self.data, self.folder / "input.zarr", overwrite=True)
        return self.folder / "input.zarr"

    @cached_property
    def saved(self):
        self.model.save(self.folder / "model.zarr", overwrite=True)
        return self.folder / "model.zarr"

    @cached_property
    def text(self):
        rows = max(self.cells // 50, 1)
        return stores.write_text_table(self.folder / "input.csv", rows, 50, 0)

    @cached_property
    def portal(self):
        return write_export(self.folder / "portal.csv", self.cells, self.cells // 20, 0)

    def out(self, suffix):
        return self.folder / f"out{suffix}"


def matrices(run):
    rows, columns = run.rows(5000), run.pick(500, 20)

    def dense(rows=rows, columns=columns, rank=8, **options):
        return planted(rows, columns, rank, run.seed, **options).data, rank

    def binned():
        case = planted(rows, columns, 8, run.seed)
        return givdist.from_bounds(np.floor(case.values), np.floor(case.values) + 1, ~case.test), 8

    def sparse():
        shape = 5 * rows, 10 * columns
        row, column, values, _ = planted_records(*shape, 8, rows * columns, run.seed)
        return givdist.from_triplets(row, column, values, shape=shape), 8

    return {
        "tiny": partial(dense, 30, 30, 3),
        "usual": dense,
        "tenfold": partial(dense, 10 * rows),
        "tall": partial(dense, 20 * rows, max(columns // 20, 5)),
        "wide": partial(dense, rows // 25, 25 * columns),
        "sparse": sparse,
        "float64": partial(dense, dtype=np.float64),
        "rank 2": partial(dense, rank=2),
        "rank 64": partial(dense, rank=run.pick(64, 9)),
        "exact": partial(dense, exact=True),
        "binned": binned,
    }


def tables(run):
    def table(rows):
        gappy = imputation.with_gaps(imputation.curved(rows, run.pick(20, 4), run.seed), 0.1)
        return givdist.from_bounds(gappy, gappy), 3

    rows = run.rows(5000)
    return dict(zip(SIZES, (partial(table, n) for n in (45, rows, 10 * rows)), strict=True))


def with_noise(run, kind):
    """Tables of a laboratory's shape, with that kind of noise."""

    def table(rows):
        rng = np.random.default_rng(run.seed)
        case = planted(rows, run.pick(40, 6), run.pick(5, 2), run.seed, dtype=np.float64)
        level = case.noiseless + 0.1
        sigma = 0.1 * level * rng.uniform(0.5, 2, level.shape[1])
        values = rng.poisson(level) if kind == "counts" else rng.normal(level, sigma).clip(0)
        limit = np.quantile(values, 0.2, method="lower")
        lo, hi = np.where(values <= limit, 0.0, values), np.maximum(values, limit)
        return givdist.from_bounds(lo, hi, ~case.test, sigma if kind == "sigma" else None), 5

    sizes = run.pick((50, run.rows(5000), run.rows(50_000)), [50])
    return {name: partial(table, rows) for name, rows in zip(SIZES, sizes, strict=False)}


def timing(work, *needs):
    """A path's seconds on an input, once what it `needs` has been made."""

    def measure(given):
        for name in needs:
            getattr(given, name)
        return seconds(lambda: work(given))

    return measure


def products_alone(given):
    """The default solver's: two of the rank's width and one of its packed moments', each way."""
    if "cell" in given.data.dims:
        return None
    values, width = given.data["lo"].values, given.rank * (given.rank + 3)
    left, right = (np.ones((size, width), values.dtype) for size in values.shape)
    values = np.ones_like(values)
    return seconds(lambda: (values @ right, values.T @ left))


def through_a_file(given):
    for array in given.data.data_vars.values():
        np.save(given.out(".npy"), array.values)
        np.load(given.out(".npy"))


def complete_to_store(given):
    if "cell" in given.data.dims:
        return None  # its cost follows the cells that are asked for, not the records
    work = timing(
        lambda g: givdist.write_table(g.model.complete(g.store), g.out(".zarr"), overwrite=True),
        "model",
        "store",
    )
    return work(given)


def typed(*words):
    """A command. A word that names a part of the input, or a suffix, stands for that file."""
    parts = [word for word in words if word in ("store", "saved", "text", "portal")]

    def work(given):
        files = {word: getattr(given, word) for word in (*parts, "rank")}
        files |= {word: given.out(word) for word in words if word.startswith(".")}
        command(*GIVDIST, words[0], *(files.get(word, word) for word in words[1:]))

    return timing(work, *parts)


FLOORS = {
    "floor: copying the cells": timing(lambda given: given.data.copy(deep=True)),
    "floor: writing and reading them": timing(through_a_file),
    "floor: an iteration's products": products_alone,
}
IN_PYTHON = {
    "`write_store`": timing(lambda g: givdist.write_store(g.data, g.out(".zarr"), overwrite=True)),
    'an iteration, `"mu"`': lambda g: seconds_per_iteration(paper_solver(g.rank, 5).fit(g.data)),
    "an iteration, default": lambda g: seconds_per_iteration(
        IntervalNMF(g.rank, max_iter=8).fit(g.data)
    ),
    "`fit`": timing(lambda g: IntervalNMF(g.rank).fit(g.data)),
    "`select_rank`": timing(lambda g: givdist.select_rank(g.data)),
    "`transform`": timing(lambda g: g.model.transform(g.data), "model"),
    "`complete`, store to store": complete_to_store,
    "`save`": timing(lambda g: g.model.save(g.out(".zarr"), overwrite=True), "model"),
    "`load_model`": timing(lambda g: givdist.load_model(g.saved), "saved"),
    "`write_report`": timing(
        lambda g: givdist.write_report(g.model, g.out(".html"), g.data, True), "model"
    ),
}
COMMANDS = {
    "`convert`": typed("convert", "text", ".zarr", "--overwrite"),
    "`inspect`": typed("inspect", "text"),
    "`fit`": typed("fit", "store", "-o", ".zarr", "--rank", "rank", "--overwrite"),
    "`rank`": typed("rank", "store"),
    "`complete` to CSV": typed("complete", "saved", "store", "-o", ".csv", "--overwrite"),
    "`report`": typed("report", "saved", "store", "-o", ".html", "--overwrite"),
}

ANALYSES = {
    "a default `fit`": timing(lambda g: IntervalNMF().fit(g.data)),
    "`complete`": timing(lambda g: g.model.complete(g.data), "model"),
    "`draw`": timing(lambda g: g.model.draw(g.data), "model"),
    "`describe`": timing(lambda g: givdist.describe(g.model, g.data), "model"),
    "10 refits": timing(lambda g: givdist.bootstrap(g.model, g.data, 10), "model"),
}
ANALYSIS_COMMANDS = {
    "a default `fit`": typed("fit", "store", "-o", ".zarr", "--overwrite"),
    "`describe`": typed("describe", "saved", "store"),
    "10 refits": typed("bootstrap", "saved", "store", "--refits", "10"),
    "`convert`, a portal export": typed("convert", "portal", ".zarr", "--overwrite"),
}


def imputing(imputer, most_cells=np.inf):
    work = timing(lambda given: imputer.fit_transform(given.data))
    return lambda given: work(given) if given.cells <= most_cells else None


IMPUTERS = {
    "`NeuralImputer`": imputing(givdist.NeuralImputer()),
    # A network for each row of the usual table would take hours.
    'the same, `"paper"`': imputing(givdist.NeuralImputer("paper"), most_cells=1000),
    "`TSRImputer`": imputing(givdist.TSRImputer()),
    "the same, stopping early": imputing(givdist.TSRImputer(early_stopping=True)),
    "`VBPCAImputer`": imputing(givdist.VBPCAImputer()),
    "`PCAImputer`": imputing(givdist.PCAImputer()),
}
IMPUTE_COMMAND = {"`impute`": typed("impute", "store", "-o", ".csv", "--overwrite")}


def _measure(run, label, paths, inputs, where):
    rows = {path: {"path": path, "through": label} for path in paths}
    with where():
        for name, make in inputs.items():
            given = Input(*make(), run.folder)
            for path, measure in paths.items():
                took = measure(given)
                # A quick path is run again, and so is one that may have been loading its kernels.
                if took is not None and not run.toy and (took < 0.5 or name == "tiny"):
                    took = min(took, measure(given))
                each = took and took / given.cells * 1e9
                rows[path][name] = (
                    ""
                    if not took
                    else f"{took * 1e3:,.1f} ms"
                    if name == "tiny"
                    else f"{each:,.{int(each < 20)}f}"
                )
    return rows.values()


def table(run, only):
    every, gappy = matrices(run), tables(run)
    if run.toy:
        gappy = {"tiny": gappy["tiny"]}
    sized = {name: every[name] for name in gappy}
    cluster = partial(local_cluster, 2)
    groups = {
        "python": (
            "Python, one core",
            FLOORS | IN_PYTHON,
            run.pick(every, sized | {"sparse": every["sparse"]}),
            one_core,
        ),
        "imputers": ("Python, one core", IMPUTERS, gappy, one_core),
        "commands": ("command, two cores", COMMANDS, sized, nullcontext),
        "impute": ("command, two cores", IMPUTE_COMMAND, gappy, nullcontext),
        "cluster": (
            "two workers",
            IN_PYTHON,
            sized,
            cluster,
        ),
        "cluster-imputers": ("two workers", IMPUTERS, gappy, cluster),
    }
    for kind in ("relative", "counts", "sigma"):
        groups[kind] = (f"Python, one core, {kind}", ANALYSES, with_noise(run, kind), one_core)
    relative = with_noise(run, "relative")
    groups["analysis-commands"] = ("command, relative", ANALYSIS_COMMANDS, relative, nullcontext)
    groups["cluster-analyses"] = ("two workers, relative", ANALYSES, relative, cluster)
    for name, group in groups.items():
        if not only or name in only:
            yield from _measure(run, *group)
