import itertools

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import givdist
from benchmarks.transcription import Transcription
from benchmarks.workloads import planted
from givdist import InputError, IntervalNMF

CASE = planted(120, 30, 3, dtype=np.float64)
FRAME = (
    pd.DataFrame(np.where(CASE.test, np.nan, CASE.values + 0.1))
    .add_prefix("c")
    .rename("r{}".format)
)


@parametrize_with_checks([IntervalNMF(), IntervalNMF(2, prior=None)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@st.composite
def awkward_matrices(draw):
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    shape = draw(st.integers(1, 25)), draw(st.integers(1, 9))
    log = draw(st.booleans())
    values = rng.gamma(draw(st.sampled_from([0.3, 2, 1e4])), 1, shape) + 1e-6
    values[:, rng.random(shape[1]) < 0.2] = 1.0
    if not log:
        values -= draw(st.sampled_from([0, 0, 0.1, 5])) * (rng.random(shape[1]) < 0.5)
        values[:, rng.random(shape[1]) < 0.1] = 0.0
    kind = rng.choice(5, shape, p=rng.dirichlet(np.full(5, 0.5)))
    kind[:, rng.random(shape[1]) < 0.2] = draw(st.integers(1, 4))
    kind[0, 0] = min(kind[0, 0], 3)
    width = 10.0 ** rng.uniform(-12, 2, shape)
    units = 10.0 ** rng.integers(
        *sorted([draw(st.integers(-9, 9)), draw(st.integers(-9, 9))]), shape[1], endpoint=True
    )
    lo = np.where(kind == 1, -np.inf, values) * units
    hi = np.where(kind == 2, np.inf, values + width * (kind == 3)) * units
    dtype = draw(st.sampled_from([np.float32, np.float64]))
    return givdist.from_bounds(lo.astype(dtype), hi.astype(dtype), kind < 4), log


@settings(max_examples=300)
@given(
    awkward_matrices(),
    st.sampled_from([1, 2, 5, "auto"]),
    st.sampled_from(
        [
            {},
            {},
            {"prior": None},
            {"noise": "shared"},
            {"init": "random"},
            {"solver": "mu"},
            {"prior": None, "noise": "column"},
        ]
    ),
)
def test_no_valid_input_gives_nan_or_leaves_an_interval(matrix, rank, options):
    data, log = matrix
    lo, hi, mask = (data[name].values for name in ("lo", "hi", "mask"))
    if "solver" in options and (np.where(lo == -np.inf, hi <= 0, lo < 0) & mask).any():
        options = {}
    model = IntervalNMF(
        rank, scale="log" if log else "linear", max_iter=60, random_state=0, **options
    )
    completed = model.fit(data).complete(data)
    for factors in (model.row_factors_, model.components_, model.transform(data)):
        assert np.isfinite(factors).all()
        assert (factors >= 0).all()
    assert np.isfinite(model.predict_cells(*np.indices(mask.shape))).all()
    assert np.isfinite(model.history_["objective"]).all()
    value, std, lower, upper = (
        completed[name].values for name in ("value", "std", "lower", "upper")
    )
    assert ((lo <= lower) & (lower <= value) & (value <= upper) & (upper <= hi))[mask].all()
    seen = mask.any(0)
    assert np.isfinite([value[:, seen], std[:, seen], lower[:, seen], upper[:, seen]]).all()
    assert np.isnan(value[:, ~seen]).all()


def test_each_iteration_leaves_a_fit_that_is_no_worse_by_the_papers_objective():
    paper, reached = Transcription(*CASE.bounds), []
    for count in (2, 3, 4, 6, 9, 14, 20, 30):
        model = IntervalNMF(5, prior=None, noise="shared", tol=0, max_iter=count).fit(CASE.data)
        assert (model.n_iter_, model.converged_) == (count, False)
        reached.append(paper.objective(model.row_factors_, model.components_.T, model.precision_))
        assert model.history_["objective"].iloc[-1] == pytest.approx(reached[-1], rel=1e-9)
    assert (np.diff(reached) < 0).all()


@pytest.mark.parametrize("good_passes", [0, 12])
def test_passes_that_overflow_are_not_convergence(monkeypatch, good_passes):
    from givdist.nmf.solvers import newton

    join, passes = newton.join_reports, itertools.count()

    def overflowing(outcome):
        report = join(outcome)
        return report if next(passes) < good_passes else report._replace(misfit=np.nan)

    monkeypatch.setattr(newton, "join_reports", overflowing)
    model = IntervalNMF(5, likelihood="normal")
    if not good_passes:
        with pytest.raises(InputError, match="overflows"):
            model.fit(CASE.data)
        return
    assert not model.fit(CASE.data).converged_
    assert "without converging" in model.summary()
    assert np.isfinite(model.components_).all()


def test_a_new_row_under_all_the_fitted_ones_is_not_clamped_on_the_log_scale():
    rng = np.random.default_rng(0)
    values = np.exp(rng.normal(size=(200, 1)) + rng.normal(0, 0.05, (200, 4)))
    model, new = IntervalNMF(1, scale="log").fit(values), [[1e-4, 1e-4, 1e-4, np.nan]]
    np.testing.assert_allclose(model.inverse_transform(model.transform(new)), 1e-4, rtol=0.1)


@pytest.mark.parametrize("scale", ["linear", "log"])
def test_the_factors_are_the_fitted_matrix_in_a_stable_order(scale):
    model = IntervalNMF(3, scale=scale).fit(FRAME)
    fitted = model.row_factors_ @ model.components_ + model.offset_
    fitted = np.exp(fitted) if scale == "log" else fitted
    np.testing.assert_allclose(model.predict_cells(*np.indices(FRAME.shape)), fitted, atol=1e-9)
    np.testing.assert_allclose(model.inverse_transform(model.row_factors_), fitted, atol=1e-9)
    np.testing.assert_allclose(
        model.complete(FRAME)["value"].values[CASE.test], fitted[CASE.test], atol=1e-9
    )
    np.testing.assert_allclose(model.transform(FRAME), model.row_factors_, atol=5e-3)
    sizes = model.row_factors_.std(0) if scale == "log" else model.row_factors_.mean(0)
    np.testing.assert_allclose(sizes, 1)
    assert (np.diff(model.components_.sum(1)) < 0).all()
    assert scale == "log" or not model.offset_.any()


@pytest.mark.parametrize("options", [{}, {"scale": "log"}, {"solver": "mu", "max_iter": 20}])
def test_a_saved_model_gives_the_same_answers(tmp_path, options):
    model = IntervalNMF(**options).fit(FRAME)
    model.save(tmp_path / "model.zarr")
    loaded = givdist.load_model(tmp_path / "model.zarr")
    xr.testing.assert_identical(loaded.complete(FRAME), model.complete(FRAME))
    np.testing.assert_array_equal(loaded.transform(FRAME[:7]), model.transform(FRAME[:7]))
    pd.testing.assert_frame_equal(loaded.history_, model.history_)
    pd.testing.assert_frame_equal(loaded.rank_scores_, model.rank_scores_)
    assert (loaded.get_params(), loaded.summary()) == (model.get_params(), model.summary())
    assert list(loaded.rows_) == list(FRAME.index)


def test_new_rows_are_placed_whatever_the_order_of_their_columns():
    model = IntervalNMF(3).fit(FRAME[:100])
    new, backwards = FRAME[100:], FRAME[100:].iloc[:, ::-1]
    np.testing.assert_allclose(model.transform(backwards), model.transform(new), atol=1e-9)
    completed = model.complete(backwards)["value"].to_pandas()
    assert list(completed.columns) == list(backwards.columns)
    error = (completed[new.columns].to_numpy() - 0.1 - CASE.noiseless[100:])[CASE.test[100:]]
    assert np.sqrt(np.mean(error**2)) < 0.2
    with pytest.raises(InputError, match=r"not fitted on the columns 'c44'. Did you mean 'c4'"):
        model.transform(new.rename(columns={"c4": "c44"}))
    with pytest.raises(InputError, match="lacks the columns 'c4'"):
        model.transform(new.drop(columns="c4"))


def test_other_data_of_the_same_shape_does_not_get_the_fitted_rows():
    model = IntervalNMF(3).fit(FRAME)
    flipped = model.complete(FRAME[::-1])["value"].values[::-1]
    np.testing.assert_allclose(flipped, model.complete(FRAME)["value"], atol=0.01)


def test_pipelines_grid_search_and_pandas_output():
    target = CASE.noiseless[:, 0]
    pipeline = make_pipeline(IntervalNMF(3), LinearRegression()).set_output(transform="pandas")
    assert pipeline.fit(FRAME[:90], target[:90]).score(FRAME[90:], target[90:]) > 0.9
    factors = pipeline[0].transform(givdist.read_table(FRAME))
    assert list(factors.columns) == ["intervalnmf0", "intervalnmf1", "intervalnmf2"]
    assert list(factors.index) == list(FRAME.index)
    search = GridSearchCV(IntervalNMF(), {"n_components": [1, 3, 12]}, cv=3).fit(FRAME)
    too_few, right, too_many = search.cv_results_["mean_test_score"]
    assert right > too_few + 0.3
    assert right == pytest.approx(too_many, abs=0.02)


@pytest.mark.parametrize("scale", ["linear", "log"])
def test_a_fitted_model_starts_the_next_fit(scale):
    model = IntervalNMF(3, scale=scale, warm_start=True).fit(FRAME[:100])
    cold = IntervalNMF(3, scale=scale, init="random", max_iter=3, random_state=0).fit(FRAME)
    best = IntervalNMF(3, scale=scale).fit(FRAME).score(FRAME)
    assert (
        best - model.set_params(max_iter=3).fit(FRAME).score(FRAME)
        < 0.005
        < best - cold.score(FRAME)
    )


def test_the_papers_solver_continues_exactly_from_a_warm_start():
    model = IntervalNMF(3, solver="mu", max_iter=10, tol=0, warm_start=True).fit(FRAME).fit(FRAME)
    whole = IntervalNMF(3, solver="mu", max_iter=20, tol=0).fit(FRAME)
    np.testing.assert_allclose(model.components_, whole.components_, rtol=1e-10)


def test_columns_that_say_little():
    rng = np.random.default_rng(0)
    values = np.outer(rng.gamma(4, 1, 400), [1, 2, 3, 4.0]) + rng.normal(0, 0.1, (400, 4))
    rare = np.array(["<1"] * 396 + ["1.2", "1.1", "1.5", "2"])
    table = (
        pd.DataFrame(values).add_prefix("c").assign(rare=rare, never="<5", flat=7.0, empty=np.nan)
    )
    table.loc[0] = np.nan
    model = IntervalNMF(2).fit(table)
    completed = model.complete(table)
    value, std = completed["value"].to_pandas(), completed["std"].to_pandas()
    assert value["rare"][1:396].between(0.1, 0.8).all()
    assert std["rare"][1:396].min() > 0.1
    assert value["never"].quantile([0.05, 0.95]).between(1.5, 3.5).all()
    assert std["never"].min() > 0.5
    assert value["empty"].isna().all()
    assert value.loc[0, "flat"] == pytest.approx(7, abs=1e-3)
    # An empty row has the prior: the columns' own mean and spread.
    np.testing.assert_allclose(value.iloc[0, :4], values.mean(0), rtol=0.02)
    np.testing.assert_allclose(std.iloc[0, :4], values.std(0), rtol=0.05)
    assert "no observed cell: 'empty'" in model.summary()
    assert "rest on little: 'rare', 'never'" in model.summary()


def test_a_largely_negative_column_is_fitted_from_an_offset():
    table = FRAME.assign(c0=FRAME["c0"] - 50)
    model = IntervalNMF(4).fit(table)
    error = (model.complete(table)["value"].values[:, 0] + 49.9 - CASE.noiseless[:, 0])[
        CASE.test[:, 0]
    ]
    assert abs(error).mean() < 0.2
    assert list(np.flatnonzero(model.offset_)) == [0]
    assert "largely negative: 'c0'" in model.summary()


def test_the_floor_can_be_lifted():
    rng = np.random.default_rng(0)
    values = np.outer(rng.random(300), np.ones(6)) + rng.normal(0, 0.3, (300, 6))
    data = givdist.from_bounds(np.where(values < 0.1, -np.inf, values), np.maximum(values, 0.1))
    assert IntervalNMF(1).fit(data).complete(data)["lower"].min() >= 0
    assert IntervalNMF(1, floor=None).fit(data).complete(data)["value"].min() < -0.05


def test_skewed_columns_get_relative_noise_and_plain_ones_no_advice():
    values = np.exp(np.random.default_rng(0).normal(0, 1.5, (300, 5)))
    assert IntervalNMF(1).fit(values).likelihood_ == "relative"
    assert "log" not in IntervalNMF(1).fit(FRAME).summary()


def test_repeated_pairs_are_further_observations():
    rows, columns = np.repeat(np.indices((40, 6)).reshape(2, -1), 2, axis=1)
    values = (rows + 1.0) * (columns + 1) * np.tile([0.5, 2], 240)
    data = givdist.from_triplets(rows, columns, values, shape=(41, 6))
    model = IntervalNMF(1, scale="log").fit(data)
    assert "480 records" in model.summary()
    np.testing.assert_allclose(model.precision_**-0.5, np.log(2), rtol=0.1)
    value = model.complete(data)["value"]
    assert isinstance(value.data, da.Array)
    np.testing.assert_allclose(value[:40], np.outer(np.arange(1, 41), np.arange(1, 7)))


@pytest.mark.parametrize("absent", ["zero", "missing"])
def test_a_sparse_matrix_fits_as_its_dense_form_does(absent):
    dense = np.where(CASE.test, 0 if absent == "zero" else np.nan, CASE.values + 0.1)
    data = givdist.from_sparse(sparse.csr_array(np.nan_to_num(dense)), absent)
    found, expected = (IntervalNMF(3).fit(each).complete(each) for each in (data, dense))
    xr.testing.assert_allclose(found.compute(), expected, rtol=1e-7)


@pytest.mark.parametrize("options", [{}, {"scale": "log"}, {"init": "random", "prior": None}])
@pytest.mark.parametrize("blocks", [(37, 30), (50, 11)])
@pytest.mark.parametrize("where", ["threads", "cluster"])
def test_a_seed_fixes_the_answer_whatever_the_blocks_and_workers(request, options, blocks, where):
    data, new = givdist.read_table(FRAME[:100]), givdist.read_table(FRAME[60:])

    def answers(data, new):
        model = IntervalNMF(random_state=1, max_iter=15, **options).fit(data)
        parts = [model.complete(each).to_dataarray().values for each in (data, new)]
        return model.components_, model.transform(new), model.score(new), *parts

    expected = answers(data, new)
    if where == "cluster":
        request.getfixturevalue("client")
    with dask.config.set({"givdist.block-shape": blocks}):
        for found, wanted in zip(answers(data.chunk(row=17), new), expected, strict=True):
            np.testing.assert_allclose(found, wanted, rtol=1e-7, atol=1e-8)


def test_lazy_data_is_not_read_until_its_completion_is():
    model, reads = IntervalNMF(3).fit(CASE.data), []
    lo = (
        CASE.data["lo"]
        .chunk()
        .data.map_blocks(lambda x: reads.append(1) or x, meta=np.empty((0, 0)))
    )
    completed = model.complete(CASE.data.assign(lo=(("row", "column"), lo)))
    assert not reads
    xr.testing.assert_identical(completed.compute(), model.complete(CASE.data))
    assert len(reads) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_components": 0}, "rank .* from 1 to 256"),
        ({"n_components": 2.5}, "whole number"),
        ({"solver": "newton"}, "solver must be one of"),
        ({"solver": "mu", "noise": "column"}, "one precision"),
        ({"tol": -1}, "tol must be"),
        ({"max_iter": 0}, "max_iter must be"),
        ({"init": "custom"}, "needs the factors"),
        ({"random_state": "x"}, "random_state must be"),
        ({"scale": "log"}, r"row 'b', column 'x': 0 has no logarithm"),
    ],
)
def test_bad_settings_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        IntervalNMF(**options).fit(pd.DataFrame({"x": [1.0, 0.0]}, ["a", "b"]))


def test_bad_calls_are_refused():
    with pytest.raises(givdist.GivdistError, match="not fitted"):
        IntervalNMF().complete(FRAME)
    with pytest.raises(InputError, match="every cell is a gap"):
        IntervalNMF().fit(np.full((3, 3), np.nan))
    with pytest.raises(InputError, match="from_sparse"):
        IntervalNMF().fit(sparse.eye_array(3))
    model = IntervalNMF(1).fit(FRAME)
    with pytest.raises(InputError, match="no row 120"):
        model.predict_cells([120], [0])
    with pytest.raises(InputError, match="level must be"):
        model.complete(FRAME, level=90)
