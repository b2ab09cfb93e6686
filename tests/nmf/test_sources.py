"""Known uncertainties and components, several starts, shares and the bootstrap."""

import dask
import numpy as np
import pandas as pd
import pytest

import givdist
from benchmarks import apportionment
from benchmarks.workloads import gappy, sources
from givdist import InputError, IntervalNMF

TRUTH, HIDDEN, TABLE = gappy(150, 12)
PMF = {"likelihood": "normal", "prior": None}


def fitted(model):
    return model.row_factors_ @ model.components_ + model.offset_


def with_sigma(values, sigma):
    return givdist.from_bounds(values, values, sigma=np.broadcast_to(sigma, values.shape))


@pytest.mark.parametrize(("name", "bound"), [("stlouis", 2375), ("baltimore", 14_000)])
def test_q_is_minimised_and_is_pmfs(real_table, name, bound):
    data = apportionment.air(real_table("stlouis-con.csv").parent, name)
    model = IntervalNMF(7, **PMF).fit(data)
    scaled = (data["lo"].values - fitted(model)) / data["sigma"].values
    assert model.q_ == pytest.approx(np.sum(scaled**2))
    assert model.q_ < bound
    assert model.q_expected_ == scaled.size - 7 * sum(scaled.shape)
    np.testing.assert_allclose(model.residuals(data), scaled, atol=1e-9)


def test_st_louis_has_a_source_for_each_of_its_smelters(real_table):
    data = apportionment.air(real_table("stlouis-con.csv").parent, "stlouis")
    shares = IntervalNMF(7).fit(data).shares().loc[["Cu", "Zn", "Pb"]]
    assert shares.idxmax(axis=1).is_unique
    assert (shares.max(axis=1) > 0.8).all()


def test_q_has_no_slope_left_at_the_optimum():
    sigma = 0.05 * TRUTH + 0.1
    model = IntervalNMF(3, tol=1e-10, n_init=1, **PMF).fit(with_sigma(TRUTH, sigma))
    pull, rows = (TRUTH - fitted(model)) / sigma**2, model.row_factors_
    assert abs(pull.T @ rows)[model.components_.T > 0].max() < 0.01
    assert abs(pull @ model.components_.T)[rows > 0].max() < 0.01


@pytest.mark.parametrize("options", [{}, PMF, {"scale": "log"}])
def test_a_constant_sigma_gives_the_unweighted_fit_and_a_huge_one_a_gap(options):
    model = IntervalNMF(3, n_init=1, tol=1e-9, **options)
    truth = TRUTH - 2  # of rank 3
    truth = np.exp(truth / 20) if options.get("scale") else truth
    table, unit = np.where(HIDDEN, np.nan, truth), truth if options.get("scale") else 1
    plain = fitted(model.fit(table))
    np.testing.assert_allclose(fitted(model.fit(with_sigma(table, 0.37 * unit))), plain, rtol=1e-6)
    huge = with_sigma(truth, np.where(HIDDEN, 1e9, 0.37) * unit)
    np.testing.assert_allclose(fitted(model.fit(huge)), plain, atol=0.02)


def test_a_precise_cell_is_followed_and_has_its_own_range():
    sigma = np.where(np.arange(150)[:, None] % 12 == np.arange(12), 0.01, 0.5)
    data = with_sigma(TRUTH, sigma)
    model = IntervalNMF(3, **PMF).fit(data)
    assert abs(fitted(model) - TRUTH)[sigma < 0.1].max() < 0.01
    completed = model.complete(data)
    np.testing.assert_array_equal(completed["value"], TRUTH)
    np.testing.assert_allclose(completed["upper"] - completed["value"], 1.644854 * sigma, rtol=1e-6)


def test_a_weak_column_counts_as_if_its_uncertainties_were_tripled():
    sigma, options = np.linspace(0.3, 0.9, 12), {"tol": 1e-9, "n_init": 1, **PMF}
    weak = IntervalNMF(3, weak=[2], **options).fit(with_sigma(TRUTH, sigma))
    tripled = IntervalNMF(3, **options).fit(
        with_sigma(TRUTH, np.where(np.arange(12) == 2, 3, 1) * sigma)
    )
    np.testing.assert_allclose(fitted(weak), fitted(tripled), rtol=1e-3)
    assert weak.q_ == pytest.approx(tripled.q_, rel=1e-5)


@pytest.mark.parametrize("where", ["threads", "cluster"])
def test_blocks_and_workers_change_neither_the_starts_nor_the_bootstrap(request, tmp_path, where):
    data = with_sigma(TABLE[:80], 0.05 * TRUTH[:80] + 0.1)

    def answers(data):
        model = IntervalNMF(3, n_init=2, max_iter=8).fit(data)
        return (
            model.components_,
            model.starts_["objective"],
            givdist.bootstrap(model, data, 2).lower,
        )

    expected = answers(data)
    givdist.write_store(data, tmp_path / "x.zarr")
    if where == "cluster":
        request.getfixturevalue("client")
    with dask.config.set({"givdist.block-shape": (45, 7)}):
        for found, wanted in zip(answers(tmp_path / "x.zarr"), expected, strict=True):
            np.testing.assert_allclose(found, wanted, rtol=1e-6, atol=1e-9)


def test_the_best_of_several_starts_is_kept():
    model = IntervalNMF(6, n_init=5).fit(sources(0, rows=200)[0])
    starts = model.starts_
    assert len(starts) == 5
    assert model.history_["objective"].iloc[-1] < starts["objective"].min() + 2
    assert f"Of 5 starts, {starts['reached_best'].sum()} reached the best" in model.summary()
    assert IntervalNMF(6, n_init=1).fit(TABLE).starts_ is None


def test_planted_shares_are_recovered_and_the_bootstraps_ranges_hold_them():
    found = pd.DataFrame([apportionment.recovery(seed, 30) for seed in range(4)])
    assert found["error"].mean() < 1.1
    assert found["held"].mean() > 0.8
    assert found["matched"].min() >= 0.9


def test_components_of_pure_noise_are_unstable():
    noise = np.random.default_rng(0).normal(10, 1, (300, 15))
    assert givdist.bootstrap(IntervalNMF(4, prior=None).fit(noise), noise, 30).matched.max() < 0.5


def test_the_bootstrap_of_a_large_matrix_runs_on_its_blocks_and_gives_the_same(monkeypatch):
    from dataclasses import replace

    from givdist.nmf import bootstrap

    frame = pd.DataFrame(TABLE).add_prefix("c")
    model = IntervalNMF(3).fit(frame)
    expected = givdist.bootstrap(model, frame, 3)
    backwards = givdist.bootstrap(model, frame.iloc[:, ::-1], 3)
    pd.testing.assert_frame_equal(backwards.upper, expected.upper, atol=0.01)
    monkeypatch.setattr(bootstrap, "SAMPLE", replace(bootstrap.SAMPLE, cells=100))
    with dask.config.set(givdist={"block-shape": (64, 12), "driver-limit": 1000}):
        pd.testing.assert_frame_equal(givdist.bootstrap(model, frame, 3).upper, expected.upper)


def test_rows_in_time_order_are_resampled_in_blocks():
    rng = np.random.default_rng(0)
    slow = np.repeat(rng.gamma(2, 1, (20, 2)), 15, axis=0) @ rng.gamma(1, 1, (2, 8))
    table = slow + rng.normal(0, 0.05, slow.shape)
    lengths = [
        givdist.bootstrap(IntervalNMF(2).fit(each), each, 1).block
        for each in (table, rng.permutation(table))
    ]
    assert lengths[0] >= 15
    assert lengths[1] <= 2


def test_shares_and_contributions_add_up_to_the_fit():
    frame = pd.DataFrame(TABLE).add_prefix("c").rename("r{}".format)
    model = IntervalNMF(3).fit(frame)
    shares, parts = model.shares(), model.contributions("c4")
    np.testing.assert_allclose(shares.sum(axis=1), 1)
    np.testing.assert_allclose(parts.sum(axis=1), fitted(model)[:, 4])
    pd.testing.assert_series_equal(
        parts.sum() / parts.sum().sum(), shares.loc["c4"], check_names=False
    )
    assert (list(parts.index), list(shares.index)) == (list(frame.index), list(frame.columns))
    with pytest.raises(InputError, match="components multiply"):
        IntervalNMF(2, scale="log").fit(frame).shares()


@pytest.mark.parametrize("options", [{}, {"n_components": 3, **PMF}])
def test_known_components_are_held_come_first_and_keep_their_names(tmp_path, options):
    rng = np.random.default_rng(0)
    profiles = rng.gamma(1, 1, (3, 9)) * np.logspace(0, 2, 9)
    profiles[1, :3] = 0
    amounts = rng.gamma(1, 1, (300, 3)) * [0.3, 1, 3]
    table = pd.DataFrame(amounts @ profiles * rng.normal(1, 0.02, (300, 9))).add_prefix("c")
    known = pd.DataFrame(
        [7 * profiles[0], [0] * 3 + [np.nan] * 6], ["salt", "smoke"], table.columns
    )
    IntervalNMF(known=known.iloc[:, ::-1], **options).fit(table).save(tmp_path / "m.zarr")
    model = givdist.load_model(tmp_path / "m.zarr")
    assert list(model.shares().columns) == ["salt", "smoke", "component_3"]
    np.testing.assert_allclose(
        model.components_[0] / profiles[0], model.components_[0, 0] / profiles[0, 0]
    )
    assert not model.components_[1, :3].any()
    assert np.corrcoef(model.row_factors_[:, 1], amounts[:, 1])[0, 1] > 0.98
    assert not givdist.bootstrap(model, table, 3).upper["smoke"][:3].any()


@pytest.mark.parametrize(
    ("known", "message"),
    [
        ({"c0": [1.0], "c1": [0]}, "has numbers above 0, but no entry for 'c2'"),
        ({"c0": [-1.0]}, "has '-1.0' under 'c0'"),
        ({"c9": [0]}, "names 'c9', which is not a column"),
        ({"c0": [0, 0, 0]}, "3 known components, which is more than the rank"),
    ],
)
def test_known_components_that_cannot_be_held_are_refused(known, message):
    with pytest.raises(InputError, match=message):
        IntervalNMF(2, known=pd.DataFrame(known)).fit(pd.DataFrame(TRUTH[:, :3]).add_prefix("c"))
