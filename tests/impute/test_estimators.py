import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.utils.estimator_checks import check_estimator

import givdist
from benchmarks.imputation import curved, with_gaps
from examples import neural_paper

FAST = [
    givdist.NeuralImputer(),
    givdist.TSRImputer(early_stopping=True),
    givdist.VBPCAImputer(),
    givdist.PCAImputer(),
]
ALL = [*FAST, givdist.NeuralImputer("paper", regularization="both", hidden_units=2)]


def censored(rows=60, columns=4, seed=0):
    values = np.exp(curved(rows, columns, seed) / 4)
    gappy, limit = with_gaps(values, 0.1, seed), np.quantile(values, 0.15)
    low = gappy < limit
    return givdist.from_bounds(np.where(low, -np.inf, gappy), np.where(low, limit, gappy))


def assert_respects(done, data):
    lo, hi, mask = (data[name].values for name in ("lo", "hi", "mask"))
    value, lower, upper = (done[name].values for name in ("value", "lower", "upper"))
    seen = mask.any(0)
    assert np.isnan(value[:, ~seen]).all()
    assert ((lower >= 0) & (lower <= value) & (value <= upper))[:, seen].all()
    # For an exact cell this is equality.
    assert ((lo <= lower) & (upper <= hi))[mask].all()


@pytest.mark.parametrize("imputer", FAST, ids=repr)
def test_scikit_learns_checks_pass(imputer):
    check_estimator(imputer, on_skip=None)


@pytest.mark.parametrize("scale", ["linear", "log"])
@pytest.mark.parametrize("imputer", ALL, ids=repr)
def test_cells_are_respected_and_a_saved_model_agrees(imputer, scale, tmp_path):
    data = censored(40)
    model = clone(imputer).set_params(scale=scale).fit(data)
    done = model.complete(data)
    assert_respects(done, data)
    model.save(tmp_path / "model.zarr")
    xr.testing.assert_equal(givdist.load_model(tmp_path / "model.zarr").complete(data), done)


@given(st.sampled_from(ALL), st.integers(1, 12), st.integers(1, 5), st.integers(0, 99))
def test_any_small_table_is_completed(imputer, rows, columns, seed):
    data = censored(rows, columns, seed)
    if data["mask"].any():
        model = clone(imputer).fit(data)
        assert_respects(model.complete(data), data)
        if imputer is ALL[0]:
            drawn = model.draw(data, 1, seed)[0]
            assert_respects(dict.fromkeys(("value", "lower", "upper"), drawn), data)


@pytest.mark.parametrize("imputer", FAST, ids=repr)
def test_frames_with_odd_rows_and_columns(imputer):
    x = np.arange(1.0, 61)
    frame = pd.DataFrame({"x": x, "twice": 2 * x, "flat": 7.0, "none": np.nan}, index=x + 100)
    frame.iloc[5] = np.nan
    model = clone(imputer).fit(frame)
    assert "'none'" in model.summary()
    new = pd.DataFrame({"none": np.nan, "flat": np.nan, "twice": np.nan, "x": 20.5}, index=["a"])
    expected = pd.DataFrame({"x": 20.5, "twice": 41.0, "flat": 7.0, "none": np.nan}, index=["a"])
    pd.testing.assert_frame_equal(model.transform(new), expected, rtol=0.03)
    assert model.transform(frame).iloc[5, :3].notna().all()


def test_records_give_the_answer_of_the_dense_table():
    gappy = with_gaps(curved(80, 4), 0.2)
    row, column = np.nonzero(~np.isnan(gappy))
    records = givdist.from_triplets(row, column, gappy[row, column], shape=gappy.shape)
    dense, sparse = (givdist.NeuralImputer().fit_transform(x) for x in (gappy, records))
    np.testing.assert_allclose(sparse, dense)


@pytest.mark.parametrize("imputer", [ALL[0], ALL[1], ALL[-1]], ids=repr)
def test_workers_and_blocks_do_not_change_the_answer(imputer, request, tmp_path):
    data, store = censored(), tmp_path / "data.zarr"
    expected = clone(imputer).fit_transform(data)
    givdist.write_store(data, store)
    request.getfixturevalue("client")
    with dask.config.set({"givdist.block-shape": (17, 3)}):
        np.testing.assert_allclose(clone(imputer).fit_transform(store), expected, rtol=1e-6)


@pytest.mark.parametrize(
    "setting", [{"method": "best"}, {"hidden_units": 0}, {"regularization": None}, {"scale": "ln"}]
)
def test_a_bad_setting_is_named(setting):
    with pytest.raises(givdist.InputError, match=next(iter(setting))):
        givdist.NeuralImputer(**setting).fit(censored())


def test_the_example_draws_each_claim(tmp_path):
    neural_paper.main([str(tmp_path), "--quick"])
    assert len(list(tmp_path.glob("*.png"))) == len(neural_paper.CLAIMS)


@pytest.mark.parametrize("imputer", FAST, ids=repr)
def test_a_saved_model_holds_no_cell(imputer, tmp_path):
    table = with_gaps(curved(60, 4), 0.1)
    clone(imputer).fit(table).save(tmp_path / "model.zarr")
    saved = xr.open_zarr(tmp_path / "model.zarr", consolidated=False)
    numbers = np.concatenate([array.values.ravel() for array in saved.data_vars.values()])
    standardised = (table - np.nanmean(table, 0)) / np.nanstd(table, 0)
    for cells in (table, standardised):
        assert np.nanmin(np.abs(numbers[:, None] - cells.ravel())) > 1e-10


def test_a_rows_own_estimates_are_no_target_for_it():
    table = with_gaps(curved(40, 4), 0.1)
    model = givdist.NeuralImputer("paper", hidden_units=2).fit(table)
    row = np.isnan(table).any(1).argmax()
    before = model.transform(table[[row]])
    model._model.branches[0].predictor.method.filled[row] = 100
    np.testing.assert_array_equal(model.transform(table[[row]]), before)


def test_an_interval_is_estimated_by_one_member_alone():
    table = curved(100, 4)
    model = givdist.NeuralImputer().fit(table)
    row = givdist.from_bounds(table[:1] - [9, 0, 0, 0], table[:1] + np.array([9, 0, 0, 0]))
    answers = [model.transform(row).values[0, 0]]
    for member in model._model.branches[0].predictor.method.members:
        member.stage.means[...] += 0.1
        answers.append(model.transform(row).values[0, 0])
    assert np.count_nonzero(np.diff(answers)) == 1


def test_a_job_fits_an_imputer(client, tmp_path):
    data, store, saved = censored(), tmp_path / "data.zarr", tmp_path / "model.zarr"
    givdist.write_store(data, store)
    givdist.submit(givdist.NeuralImputer(), store, saved).wait(120)
    expected = givdist.NeuralImputer().fit_transform(data)
    np.testing.assert_allclose(givdist.load_model(saved).transform(data), expected, rtol=1e-6)
