"""Each row times givdist beside a peer, in one run, on the same cores and float type."""

import importlib.util
import sys
import warnings
from functools import partial

import numpy as np
import pandas as pd
from sklearn.decomposition import NMF

import givdist
from benchmarks import imputation, stores, workers
from benchmarks.accuracy import kl_model
from benchmarks.timing import (
    GIVDIST,
    command,
    one_core,
    paper_solver,
    seconds,
    seconds_per_iteration,
    side_by_side,
    timed,
)
from benchmarks.transcription import Transcription
from benchmarks.workloads import censor, planted, planted_records, sparse_counts, synth
from givdist import IntervalNMF


def paper_iteration(run, dtype=np.float32):
    case = planted(run.rows(5000), run.pick(1000, 40), 12, run.seed, dtype=dtype)
    paper = Transcription(*case.bounds)
    start = paper.start(12)
    with one_core():
        return side_by_side(
            run,
            lambda: seconds_per_iteration(paper_solver(12, 20).fit(case.data)),
            lambda: seconds(lambda: paper.run(*start, 3)) / 3,
            faster=20 if dtype == np.float32 else 10,
        )


def paper_iteration_in_float64(run):
    return paper_iteration(run, np.float64)


def to_the_papers_likelihood(run):
    case = planted(run.rows(2500), run.pick(600, 40), 10, run.seed)
    paper, ended, model = Transcription(*case.bounds), [], IntervalNMF()
    with one_core():
        # The peer takes minutes, so it runs once.
        peer = seconds(lambda: ended.extend(paper.run(*paper.start(10), run.pick(1000, 5))))
        row = side_by_side(run, timed(lambda: model.fit(case.data)), lambda: peer, faster=600)
    fits = (model.row_factors_ @ model.components_, ended[0] @ ended[1].T)
    ours, theirs = (rmse(each, case.noiseless) for each in fits)
    return row | {"note": f"rank {model.n_components_}; RMSE {ours:.3f} against {theirs:.3f}"}


def rmse(found, truth):
    return np.sqrt(np.mean(np.square(found - truth), dtype=np.float64))


def exact_and_complete(run, rank=16, faster=3):
    case = planted(run.rows(8000), run.pick(2000, 40), 16, run.seed, exact=True)
    model, peer, rows = IntervalNMF(rank), NMF(16, random_state=0), []
    with one_core(), warnings.catch_warnings(action="ignore"):
        theirs = timed(lambda: rows.append(peer.fit_transform(case.values)))
        row = side_by_side(run, timed(lambda: model.fit(case.values)), theirs, faster=faster)
    fits = (model.row_factors_ @ model.components_, rows[-1] @ peer.components_)
    ours, theirs = (rmse(each, case.noiseless) for each in fits)
    return row | {"note": f"rank {model.n_components_}; RMSE {ours:.3f} against {theirs:.3f}"}


def _auto_against_given(run, data):
    rank = IntervalNMF().fit(data).n_components_
    with one_core():
        fits = (timed(lambda rank=rank: IntervalNMF(rank).fit(data)) for rank in ("auto", rank))
        return side_by_side(run, *fits, at_most=2, note=f"rank {rank}")


def choosing_the_rank(run):
    return _auto_against_given(run, planted(run.rows(2500), run.pick(600, 40), 10, run.seed).data)


def choosing_an_exact_rank(run):
    case = planted(run.rows(8000), run.pick(2000, 40), run.pick(16, 3), run.seed, exact=True)
    return _auto_against_given(run, case.values)


def choosing_soils_rank(run):
    if run.soil is None:
        return {"note": "not run: give --soil"}
    return _auto_against_given(
        run, givdist.read_table(run.soil, index="siteid", columns="top5_ag:top5_zn")
    )


def high_rank_iteration(run, exact=False):
    def at(rank):
        case = planted(run.rows(5000), run.pick(1000, 40), rank, run.seed, exact)
        model = IntervalNMF(rank, likelihood="normal", max_iter=run.pick(6, 2), tol=0)
        return lambda: seconds_per_iteration(model.fit(case.values if exact else case.data))

    with one_core():
        return side_by_side(run, at(run.pick(64, 9)), at(8), at_most=8)


def exact_and_sparse(run):
    if importlib.util.find_spec("cmfrec") is None:
        return {"note": "not run: pip install cmfrec"}
    from cmfrec import CMF
    from scipy.sparse import coo_matrix

    shape = run.rows(20_000), run.pick(5000, 2000)
    count = 100 * shape[0]
    row, column, values, noiseless = planted_records(*shape, 16, count + count // 20, run.seed)
    train, test = slice(count), slice(count, None)
    data = givdist.from_triplets(row[train], column[train], values[train], shape=shape)
    matrix = coo_matrix((values[train], (row[train], column[train])), shape)
    plain = {"center": False, "user_bias": False, "item_bias": False}
    model, iterations = IntervalNMF(16), run.pick(60, 2)
    peer = CMF(16, nonneg=True, lambda_=1, niter=iterations, nthreads=1, verbose=False, **plain)
    with one_core():
        peer_seconds = seconds(lambda: peer.fit(matrix))
        found = side_by_side(run, timed(lambda: model.fit(data)), lambda: peer_seconds, faster=10)
    ours, theirs = (
        rmse(predict(row[test], column[test]), noiseless[test])
        for predict in (model.predict_cells, peer.predict)
    )
    return found | {"note": f"held-out RMSE {ours:.3f} against {theirs:.3f}"}


def relative_iteration(run):
    """The same table, with noise that grows with the level and has heavy tails."""
    case, rng = planted(run.rows(5000), run.pick(500, 30), 10, run.seed), np.random.default_rng(0)
    values = (case.noiseless * np.exp(0.1 * rng.standard_t(3, case.test.shape))).astype(np.float32)
    bounds = censor(rng, values, *np.percentile(values, [10, 65]))
    data = givdist.from_bounds(*bounds, ~case.test)
    real, plain = (
        IntervalNMF(10, likelihood=name, n_init=1, max_iter=run.pick(12, 3), tol=0)
        for name in ("auto", "normal")
    )
    with one_core():
        fits = (
            lambda model=model: seconds_per_iteration(model.fit(data)) for model in (real, plain)
        )
        return side_by_side(run, *fits, at_most=2) | {"note": f"{real.likelihood_} noise"}


def sparse_counts_against(run, likelihood, make_peer, faster):
    counts, left, right = sparse_counts(run.seed, run.rows(20_000), run.pick(5000, 200))
    data, rank = givdist.from_sparse(counts, "zero"), run.pick(20, 2)
    model, peer, rows = IntervalNMF(rank, likelihood=likelihood), make_peer(rank), []
    with one_core(), warnings.catch_warnings(action="ignore"):
        theirs = seconds(lambda: rows.append(peer.fit_transform(counts)))
        row = side_by_side(run, timed(lambda: model.fit(data)), lambda: theirs, faster=faster)
    some = slice(2000)
    fits = (model.row_factors_[some] @ model.components_, rows[0][some] @ peer.components_)
    ours, theirs = (rmse(each, left[some] @ right.T) for each in fits)
    return row | {"note": f"RMSE {ours:.4f} against {theirs:.4f}"}


def _filling_tables(run, fill, names):
    names, shares = run.pick((names, imputation.SHARES), (["MASS/crabs"], [0.02]))
    tables = [imputation.with_gaps(imputation.table(n), s, run.seed) for n in names for s in shares]
    return timed(lambda: [fill(table) for table in tables])


def _neural(table, method="auto"):
    return givdist.NeuralImputer(method=method).fit_transform(table)


def _neural_against(run, fill, names, faster):
    with one_core():
        peer = _filling_tables(run, fill, names)()  # it takes minutes, so it runs once
        return side_by_side(run, _filling_tables(run, _neural, names), lambda: peer, faster=faster)


def neural_against_trees(run):
    return _neural_against(run, partial(imputation.peer_fill, "trees"), imputation.TABLES, 4)


def neural_against_the_paper(run):
    # The two smallest tables: the paper's cost grows with the square of the rows.
    return _neural_against(run, partial(_neural, method="paper"), ("MASS/crabs", "wine"), 20)


def reading_a_table(run):
    path = stores.write_text_table(run.folder / "text.csv", run.rows(20_000), 50, run.seed)
    return side_by_side(
        run,
        timed(lambda: givdist.read_table(path)),
        timed(lambda: pd.read_csv(path, dtype=str)),
        at_most=3,
    )


_IMPORTS = timed(
    lambda: command(sys.executable, "-c", "import dask.array, numba, sklearn.base, xarray, zarr")
)


def fit_command(run):
    table, note = (run.soil, "--index", "siteid", "--columns", "top5_ag:top5_zn"), ""
    if run.soil is None:
        table = (stores.write_text_table(run.folder / "lab.csv", run.rows(4857), 47, run.seed),)
        note = "on a made table of the soil table's size"
    fit = (*GIVDIST, "fit", *table, "-o", run.folder / "model.zarr", "--overwrite")
    return side_by_side(run, timed(lambda: command(*fit)), _IMPORTS, at_most=3, note=note)


def help_command(run):
    return side_by_side(run, timed(lambda: command(*GIVDIST, "--help")), _IMPORTS, at_most=0.3)


def small_fit(run):
    cases = [synth(0.4, run.seed + n) for n in range(run.pick(20, 2))]
    papers = [Transcription(*case.bounds) for case in cases]
    return side_by_side(
        run,
        lambda: np.mean([seconds(lambda c=case: IntervalNMF(6).fit(c.data)) for case in cases]),
        lambda: np.mean([seconds(lambda p=paper: p.run(*p.start(6), 300)) for paper in papers]),
        at_most=1,
    )


# name: what is timed, its peer, and the function that times them
ROWS = {
    "mu": (
        'an iteration of `solver="mu"`, planted(5000, 1000, 12), one core',
        "the transcription",
        paper_iteration,
    ),
    "mu64": ("the same in float64", "the transcription", paper_iteration_in_float64),
    "likelihood": (
        "`IntervalNMF().fit`, planted(2500, 600, 10), one core",
        "1,000 transcribed iterations",
        to_the_papers_likelihood,
    ),
    "exact": (
        "`IntervalNMF(16).fit`, exact, complete planted(8000, 2000, 16), one core",
        "scikit-learn's `NMF(16)`",
        exact_and_complete,
    ),
    "exact-auto": (
        "`IntervalNMF().fit`, the same",
        "the same, told the rank",
        partial(exact_and_complete, rank="auto", faster=1.5),
    ),
    "rank": ("`IntervalNMF().fit`, planted(2500, 600, 10)", "`IntervalNMF(10)`", choosing_the_rank),
    "rank-exact": ("the same on the exact matrix", "the fit at that rank", choosing_an_exact_rank),
    "rank-soil": ("the same on the whole soil table", "the fit at that rank", choosing_soils_rank),
    "high-rank": (
        "an iteration at rank 64, planted(5000, 1000, 64)",
        "one at rank 8",
        high_rank_iteration,
    ),
    "high-rank-exact": (
        "the same, exact and complete",
        "one at rank 8",
        partial(high_rank_iteration, exact=True),
    ),
    "relative": ("an iteration with relative noise", "a normal one", relative_iteration),
    "counts": (
        "`IntervalNMF(20).fit`, sparse counts, one core",
        "KL",
        partial(sparse_counts_against, likelihood="auto", make_peer=kl_model, faster=10),
    ),
    "counts-normal": (
        'the same with `likelihood="normal"`',
        "scikit-learn's `NMF(20)`",
        partial(sparse_counts_against, likelihood="normal", make_peer=NMF, faster=2),
    ),
    "sparse": (
        "`IntervalNMF(16).fit`, exact planted(20000, 5000, 16), 2 million cells, one core",
        "cmfrec",
        exact_and_sparse,
    ),
    "small": ("a default fit of synth, 30 by 30", "300 transcribed iterations", small_fit),
    "trees": (
        "`NeuralImputer()` on the five tables, one core",
        "extra trees",
        neural_against_trees,
    ),
    "paper": ("the same on crabs and wine", '`method="paper"`', neural_against_the_paper),
    **workers.ROWS,
    "read": (
        "`read_table`, a million cells, a tenth intervals",
        "`pandas.read_csv(dtype=str)`",
        reading_a_table,
    ),
    "fit": (
        "`givdist fit` on the soil table, with no settings",
        "importing its libraries",
        fit_command,
    ),
    "help": ("`givdist --help`", "the same", help_command),
}


def table(run, only):
    for name, (work, peer, measure) in ROWS.items():
        if not only or name in only:
            yield {"work": work, "against": peer} | measure(run)
