"""The default imputer on skewed, dirty, wide and long tables."""

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import givdist
from benchmarks import chemistry, imputation, imputer
from benchmarks.imputer import coverage
from givdist import NeuralImputer
from givdist.impute import deep_training, mixtures, training
from givdist.impute.cells import RowValues
from tests.impute.cases import censored, log_normal, planted, rmse


def completed(data, **settings):
    return NeuralImputer(**settings).fit(data).complete(data)


def test_a_skewed_table_gets_the_log_scale_unasked():
    values = log_normal(300, 5, spread=1)
    gappy = imputation.with_gaps(values, 0.15)
    model, gaps = NeuralImputer().fit(gappy), np.isnan(gappy)
    done, told = model.complete(gappy), completed(gappy, scale="log")
    ours, best = (rmse(np.log(each["value"]), np.log(values), gaps) for each in (done, told))
    assert ours < 1.06 * best
    assert (model.scores_["log_share"] > 0.8).all()
    assert (done["mean"] >= done["value"]).all()
    assert 0.85 < coverage(done, values, gaps) < 0.95


def test_new_rows_need_not_have_logarithms():
    model = NeuralImputer().fit(log_normal(100, 3, spread=1))
    new = pd.DataFrame({0: [0, -2, "<0", 1], 1: 1.0, 2: np.nan})
    done = model.complete(new)
    assert done["value"].values[:, 0].tolist() == [0, -2, pytest.approx(0, abs=0.5), 1]
    assert ((done["value"][:, 2] > 0) & (done["value"][:, 2] < 100)).all()


@pytest.mark.parametrize("scale", ["auto", "log"])
def test_ranges_hold_under_raised_limits(scale):
    found = [
        imputer.under_limits(case, scale=scale) for _, case in chemistry.cases(names=["olive"])
    ]
    over_the_em, over_half, held = np.transpose(found)
    assert over_the_em.max() < (0.87 if scale == "auto" else 0.98)
    assert over_half.max() < 1
    assert 0.75 < held.min() <= held.max() < 0.95


@pytest.mark.parametrize("scale", ["auto", "log"])
def test_ranges_hold_in_columns_that_are_nearly_all_censored(scale):
    values = log_normal(400, 8)
    data, under = censored(values, 0.99, range(4))
    assert coverage(completed(data, scale=scale), values, under) > 0.8


def test_one_typo_does_not_steer_the_rest():
    assert max(imputer.typo_ratios(planted(150, 6)[0]).values()) < 1.05


def test_outliers_are_listed_and_kept_and_an_episode_is_not_one():
    values, gappy = planted(200, 8)
    gappy[[7, 9]], gappy[11] = values[[7, 9]], 6 * values[11]
    gappy[7, 2], gappy[9, 5] = 10 * values[7, 2], -9999
    frame = pd.DataFrame(gappy, [f"s{n}" for n in range(200)], list("abcdefgh"))
    model = NeuralImputer().fit(frame)
    found = model.outliers(frame)
    assert found.columns.tolist() == ["row", "column", "value", "expected"]
    assert found.iloc[:, :3].values.tolist() == [["s9", "f", -9999], ["s7", "c", gappy[7, 2]]]
    np.testing.assert_allclose(found["expected"], values[[9, 7], [5, 2]], atol=3)
    assert "row 's9', column 'f'" in model.summary()
    done = model.complete(frame)
    assert done["value"][9, 5] == -9999
    assert (done["lower"].drop_isel(row=9) >= 0).all()
    assert model.outliers(frame.iloc[20:]).empty


def test_a_heavy_tail_is_no_outlier():
    values = log_normal(600, 3, spread=2)
    assert NeuralImputer().fit(values).outliers(values).empty


def test_uncertain_cells_count_for_little():
    values, gappy = planted(200, 5)
    rng = np.random.default_rng(1)
    sigma = np.where(rng.random(values.shape) < 0.2, 10, 0.5)
    noisy, gaps = gappy + (sigma > 1) * rng.normal(0, 10, values.shape), np.isnan(gappy)
    told, plain = (completed(givdist.from_bounds(noisy, noisy, sigma=s)) for s in (sigma, None))
    assert rmse(told["value"], values, gaps) < 0.75 * rmse(plain["value"], values, gaps)
    np.testing.assert_array_equal(told["value"].values[~gaps], noisy[~gaps])


@pytest.mark.parametrize("shape", [(20, 60), (25, 100), (20, 1000)])
def test_a_wide_table_is_filled_nearly_down_to_its_noise(shape):
    values, gappy = planted(*shape)
    done, gaps = completed(gappy), np.isnan(gappy)
    assert rmse(done["value"], values, gaps) < 0.62
    assert 0.85 < coverage(done, values, gaps) < 0.97


def test_titres_are_filled_as_well_as_by_the_factorisation(real_table):
    (error,) = imputer.titre_errors(real_table("h3n2-titres.tsv"), [NeuralImputer()])
    assert error < 0.72


def test_a_column_in_two_units_keeps_its_ranges():
    values, gappy = (np.column_stack([x, 0.3048 * x[:, 0]]) for x in planted(600, 5))
    wanted = np.isnan(gappy) & (np.arange(6) == 0)
    assert coverage(completed(gappy), values, wanted) > 0.82
    assert coverage(NeuralImputer().fit(values).complete(gappy), values, wanted) > 0.75


def test_rows_with_no_sample_do_not_spoil_the_scores():
    frame = pd.DataFrame(planted(150, 4)[0]).assign(depth=np.arange(150) % 7)
    frame.iloc[:8, :4] = np.nan
    assert (NeuralImputer().fit(frame).scores_["explained"].iloc[:4] > 0.75).all()


def test_a_column_with_one_value_has_wide_ranges():
    gappy = planted(50, 3)[1]
    gappy[:, 0] = [10] + [np.nan] * 49
    done = completed(gappy).isel(row=1, column=0)
    assert done["lower"] < 5 < 15 < done["upper"]


def test_bounds_hold_for_estimates_ranges_and_draws():
    gappy = pd.DataFrame(planted(100, 3)[1], columns=list("abc"))
    least, most = gappy["a"].quantile([0.3, 0.7])
    model, gaps = NeuralImputer(bounds={"a": (least, most)}).fit(gappy), gappy["a"].isna().values
    done = model.complete(gappy)
    for found in (
        *(done[name] for name in ("value", "mean", "lower", "upper")),
        model.draw(gappy, 3, 0),
    ):
        assert least <= found.values[..., gaps, 0].min() <= found.values[..., gaps, 0].max() <= most


def test_no_component_rests_on_fewer_than_five_rows(monkeypatch):
    values, built, build = imputation.curved(80, 3), [], mixtures.Mixtures.of
    monkeypatch.setattr(
        mixtures.Mixtures, "of", lambda *state: built.append(state) or build(*state)
    )
    rows = RowValues(values, values == values, 0 * values, np.arange(80))
    mixtures.fit_mixtures(
        rows, (1, 31), (values.mean(0), np.cov(values.T)), np.random.default_rng(0)
    )
    means, _, counts, _ = built[-1]
    # A component's weight is its rows and one more.
    assert counts[means.any(1)].min() >= 6
    assert means.any(1).sum() > 4


@pytest.fixture
def brief(monkeypatch):
    """A table of a few thousand rows is long, and is trained on for a short while."""
    monkeypatch.setattr(training, "SHORT_ROWS", 500)
    monkeypatch.setattr(training, "SAMPLE_ROWS", 300)
    monkeypatch.setattr(deep_training, "VISITS", 200)


def test_a_long_table_is_learned_from_every_row(tmp_path):
    rng = np.random.default_rng(0)
    x, y, noise = rng.uniform(-2, 2, (3, 12_000))
    values = np.column_stack([x, y, np.sin(5 * x) * np.cos(3 * y) + noise / 20])
    gappy, gaps = values.copy(), (rng.random(values.shape) < 0.1) & [False, False, True]
    gappy[gaps] = np.nan
    model = NeuralImputer().fit(gappy)
    done, short = model.complete(gappy), NeuralImputer().fit(gappy[:500]).transform(gappy)
    assert "every row" in model.summary()
    assert rmse(done["value"], values, gaps) < min(0.1, 0.5 * rmse(short, values, gaps))
    assert 0.85 < coverage(done, values, gaps) < 0.95
    model.save(tmp_path / "model.zarr")
    xr.testing.assert_equal(givdist.load_model(tmp_path / "model.zarr").complete(gappy), done)


def test_a_rare_column_keeps_all_its_values(brief):
    values, gappy = planted(8_000, 6)
    gappy[:, 0], gappy[::200, 0] = np.nan, values[::200, 0]
    model, gaps = NeuralImputer().fit(gappy), np.isnan(gappy) & (np.arange(6) == 0)
    done = model.complete(gappy)
    assert model.scores_["cells"][0] == 40
    assert rmse(done["value"], values, gaps) < 0.3 * values[:, 0].std()
    assert coverage(done, values, gaps) > 0.75


def test_workers_and_blocks_do_not_change_a_long_fit(brief, monkeypatch, request, tmp_path):
    # Several shards, and two passes.
    monkeypatch.setattr(deep_training, "LEAST_SHARD_CELLS", 4000)
    monkeypatch.setattr(deep_training, "MOST_SHARD_CELLS", 3000)
    data, store = censored(np.exp(imputation.curved(3000, 3) / 4), 0.1, [0])[0], tmp_path / "x.zarr"
    expected = NeuralImputer(scale="log").fit_transform(data)
    givdist.write_store(data, store)
    request.getfixturevalue("client")
    with dask.config.set({"givdist.block-shape": (700, 2)}):
        found = NeuralImputer(scale="log").fit_transform(store)
        np.testing.assert_allclose(found, expected, rtol=1e-6)


def test_a_long_and_mostly_empty_table_is_filled_as_well_as_by_the_factorisation():
    values = planted(1900, 300)[0]
    seen = np.random.default_rng(1).random(values.shape) < 0.03
    data = givdist.from_triplets(*np.nonzero(seen), values[seen], shape=values.shape)
    model = NeuralImputer().fit(data)
    ours, peer = (x.complete(data).compute() for x in (model, givdist.IntervalNMF().fit(data)))
    truth, gaps = values, ~seen
    assert "every row" in model.summary()
    assert rmse(ours["value"], truth, gaps) < 1.05 * rmse(peer["value"], truth, gaps)
    assert 0.85 < coverage(ours, truth, gaps) < 0.96


@pytest.mark.parametrize("cells", [2, 3])
def test_a_column_of_a_few_cells_is_filled_near_its_centre_with_a_wide_range(cells):
    rng = np.random.default_rng(0)
    level = rng.normal(size=(200, 1))
    table = pd.DataFrame(np.exp(level + 0.2 * rng.normal(size=(200, 4)))).add_prefix("c")
    # By chance, its cells follow the other columns.
    rows, measured = np.argsort(level[:, 0])[[70, 130, 100]][:cells], [6.9, 9.7, 8.0][:cells]
    table.loc[rows, "pH"] = measured
    done = NeuralImputer().fit(table).complete(table).sel(column="pH").drop_isel(row=rows)
    assert 7 < done["value"].min() <= done["value"].max() < 9.5
    assert done["lower"].max() < 6.9 < 9.7 < done["upper"].min()


def test_a_gap_in_a_column_that_was_never_detected_is_filled_under_the_limit():
    table = pd.DataFrame(np.exp(np.random.default_rng(0).normal(size=(60, 3)))).add_prefix("c")
    table["Ba"] = ["<1.25"] * 2 + [None] * 58
    done = NeuralImputer().fit(table).complete(table).sel(column="Ba")
    assert 0 < done["value"].min() <= done["value"].max() < 1.25 < done["upper"][2:].min()
