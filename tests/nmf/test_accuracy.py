"""What the defaults must achieve. The bounds are those of docs/performance.md."""

import numpy as np
import pytest

import givdist
from benchmarks.accuracy import coverage, held_out_error, log_error
from benchmarks.transcription import Transcription
from benchmarks.workloads import planted, planted_records, ratings, soil, synth


@pytest.mark.parametrize(
    ("share", "bound"), [(0.2, 0.077), (0.4, 0.083), (0.6, 0.097), (0.8, 0.120)]
)
def test_synth(share, bound):
    assert np.mean([held_out_error(synth(share, seed), 6) for seed in range(20)]) < 1.05 * bound


@pytest.mark.parametrize(
    ("share", "bound"), [(0.2, 0.762), (0.4, 0.795), (0.6, 0.849), (0.8, 0.972)]
)
def test_ratings(share, bound):
    assert np.mean([held_out_error(ratings(share, seed), 2) for seed in range(5)]) < 1.05 * bound


@pytest.mark.parametrize(("scale", "bound"), [("linear", 0.51), ("log", 0.44)])
def test_soil(real_table, scale, bound):
    case = soil(real_table("usgs-soil.csv"))
    completed = givdist.IntervalNMF(6, scale=scale).fit(case.data).complete(case.data)
    assert log_error(case, completed["value"]) < bound
    assert coverage(case, completed) >= 0.8

    factor = np.where(np.arange(case.values.shape[1]) % 3 == 0, 1e4, 1)
    restated = case.data.assign(lo=case.data["lo"] * factor, hi=case.data["hi"] * factor)
    again = givdist.IntervalNMF(6, scale=scale).fit(restated).complete(restated)
    np.testing.assert_allclose(again["value"] / factor, completed["value"], rtol=0.01)


@pytest.mark.parametrize("rank", [5, 9, 14, 20])
def test_the_chosen_rank_is_the_planted_one_and_ranges_cover(rank):
    case = planted(700, 200, rank, seed=rank)
    model = givdist.IntervalNMF().fit(case.data)
    assert abs(model.n_components_ - rank) <= 1
    assert model.converged_
    assert 0.85 <= coverage(case, model.complete(case.data)) <= 0.94


def test_a_rank_that_the_spectrum_shows_takes_two_fits_and_select_rank_still_gives_a_curve():
    values = planted(600, 200, 9, exact=True).values
    assert list(givdist.IntervalNMF().fit(values).rank_scores_.index) == [9, 10]
    scores = givdist.select_rank(values).scores["score"]
    assert scores.idxmax() in (9, 10) and scores[1] < scores[4] < scores[8] < scores[9] - 0.1


def test_weak_components_are_found_where_gaps_hide_them_from_the_spectrum():
    rng = np.random.default_rng(0)
    sizes = np.array([1, 1, 1, 0.1, 0.1, 0.1])
    values = rng.gamma(1, 1, (600, 6)) * sizes @ rng.gamma(1, 1, (6, 150))
    values += rng.normal(0, 0.05, values.shape)
    values[rng.random(values.shape) < 0.4] = np.nan
    assert givdist.IntervalNMF().fit(values).n_components_ == 6


def test_the_start_of_a_tall_table_keeps_a_source_that_few_rows_show():
    rng = np.random.default_rng(0)
    rows, columns = rng.gamma(2, 0.5, (6000, 4)), rng.gamma(1, 1, (4, 30))
    rows[:, 3] *= 2 * (np.arange(6000) % 500 == 0)
    truth, errors = rows @ columns, rng.normal(0, 0.03, (6000, 30))
    model = givdist.IntervalNMF(4, likelihood="normal").fit(truth + errors)
    rare = (model.row_factors_ @ model.components_)[::500]
    assert (rare - truth[::500]).std() < errors.std()


def test_the_start_does_not_stop_where_its_error_only_swings_back():
    # Here the start's error passes through an earlier value, with a component still unfound.
    assert givdist.IntervalNMF(10).fit(planted(1500, 600, 10, seed=12).data).n_iter_ < 20


@pytest.mark.parametrize("shape", [(30, 10), (200, 50), (600, 150)])
@pytest.mark.parametrize("mean", [0, 5])
def test_pure_noise_has_rank_one(shape, mean):
    assert givdist.select_rank(np.random.default_rng(0).normal(mean, 1, shape)).best == 1


def test_select_rank_scores_the_ranks_that_it_is_given():
    selection = givdist.select_rank(planted(300, 60, 4).data, [2, 4, 7])
    assert list(selection.scores.index) == [2, 4, 7]
    assert selection.best == 4
    assert selection.scores["score"][4] > selection.scores["score"][2] + 0.1


def test_weak_components_survive_in_thin_data():
    case = planted(200, 100, 10, seed=5, observed=0.3)
    model = givdist.IntervalNMF(10).fit(case.data)
    strengths = np.linalg.svd(model.row_factors_ @ model.components_, compute_uv=False)
    assert strengths[7] > 0.01 * strengths[0]


def test_a_constant_column_takes_no_component():
    rng = np.random.default_rng(0)
    values = np.column_stack([np.outer(rng.gamma(2, 1, 80), [1, 2, 3]), np.full(80, 7.0)])
    gappy = np.where(np.eye(80, 4, dtype=bool), np.nan, values)
    completed = givdist.IntervalNMF(1).fit(gappy).complete(gappy)
    np.testing.assert_allclose(completed["value"], values, rtol=1e-3)


def test_log_scale_components_are_the_separate_sources():
    rng = np.random.default_rng(0)
    sources = np.kron(np.diag([1.0, 0.8, 0.6]), np.ones(5))
    logs = rng.normal(size=(2000, 3)) @ sources + rng.normal(0, 0.1, (2000, 15)) + np.arange(15)
    model = givdist.IntervalNMF(3, scale="log").fit(np.exp(logs))
    np.testing.assert_allclose(model.components_, sources, atol=0.06)


@pytest.mark.parametrize("scale", ["linear", "log"])
def test_a_very_wide_matrix_starts_as_well_from_some_of_its_columns(monkeypatch, scale):
    values = planted(60, 900, 3, dtype=np.float64).values + 1
    whole = givdist.IntervalNMF(3, scale=scale, max_iter=3).fit(values).score(values)
    monkeypatch.setattr("givdist.nmf.starts.stand_in.LEAST_SKETCH", 200)
    some = givdist.IntervalNMF(3, scale=scale, max_iter=3).fit(values).score(values)
    assert some == pytest.approx(whole, abs=0.02)


def test_mixed_units_cost_no_accuracy():
    case = planted(150, 60, 4, dtype=np.float64)
    factor = 10.0 ** np.random.default_rng(0).integers(-4, 5, 60)
    lo, hi, mask = case.bounds
    model = givdist.IntervalNMF(4).fit(givdist.from_bounds(lo * factor, hi * factor, mask))
    error = np.mean((model.row_factors_ @ model.components_ / factor - case.values)[case.test] ** 2)
    assert error < 1.1 * held_out_error(case, 4)


def test_the_order_of_rows_and_columns_does_not_matter():
    case, rng = planted(300, 80, 5), np.random.default_rng(0)
    shuffled = case.data.isel(row=rng.permutation(300), column=rng.permutation(80))
    first, second = (givdist.IntervalNMF(5).fit(d).score(d) for d in (case.data, shuffled))
    assert first == pytest.approx(second, abs=1e-3)


def test_with_no_prior_the_objective_is_eq_5_and_beats_the_papers_solver():
    case = planted(200, 60, 4, dtype=np.float64)
    paper = Transcription(*case.bounds)
    model = givdist.IntervalNMF(4, prior=None, noise="shared", floor=None).fit(case.data)
    reached = paper.objective(model.row_factors_, model.components_.T, model.precision_)
    assert model.history_["objective"].iloc[-1] == pytest.approx(reached, rel=1e-9)
    assert reached < paper.objective(*paper.run(*paper.start(4), 1000))


def test_noise_by_column_is_recovered_in_the_datas_units():
    rng = np.random.default_rng(0)
    noise = np.geomspace(0.05, 0.5, 30)
    values = rng.gamma(2, 1, (2000, 3)) @ rng.gamma(2, 1, (3, 30)) + noise * rng.normal(
        size=(2000, 30)
    )
    np.testing.assert_allclose(
        givdist.IntervalNMF(3).fit(values).precision_ ** -0.5, noise, rtol=0.1
    )


def test_on_the_log_scale_mean_is_unbiased_where_value_runs_low():
    rng = np.random.default_rng(0)
    values = np.exp(
        rng.normal(size=(3000, 2)) @ rng.random((2, 12)) * 0.5 + rng.normal(0, 0.8, (3000, 12))
    )
    gaps = rng.random(values.shape) < 0.3
    table = np.where(gaps, np.nan, values)
    completed = givdist.IntervalNMF(2, scale="log").fit(table).complete(table)
    assert completed["mean"].values[gaps].sum() == pytest.approx(values[gaps].sum(), rel=0.1)
    assert completed["value"].values[gaps].sum() < 0.8 * values[gaps].sum()


def test_a_tall_matrix_starts_from_a_sample_and_needs_few_passes(monkeypatch):
    from dataclasses import replace

    from givdist.nmf import fitting

    case = planted(6000, 60, 5)
    whole = givdist.IntervalNMF(5).fit(case.data)
    monkeypatch.setattr(fitting, "SAMPLE", replace(fitting.SAMPLE, rows=1000))
    sampled = givdist.IntervalNMF(5, max_iter=6).fit(case.data)
    assert sampled.score(case.data) == pytest.approx(whole.score(case.data), abs=2e-3)


def held_out_rmse_of_records(rows, columns, rank, count, seed):
    row, column, values, noiseless = planted_records(rows, columns, rank, count + 5000, seed)
    data = givdist.from_triplets(row[:count], column[:count], values[:count], shape=(rows, columns))
    found = givdist.IntervalNMF(rank).fit(data).predict_cells(row[count:], column[count:])
    return np.sqrt(np.mean((found - noiseless[count:]) ** 2))


@pytest.mark.parametrize("seed", range(3))
def test_thin_records_lose_no_component(seed):
    # With every component it is about 0.5, and each one that is lost adds 0.3 or more.
    assert held_out_rmse_of_records(5000, 2000, 8, 80_000, seed) < 0.6


def test_a_sample_that_is_too_thin_for_its_columns_is_no_start(monkeypatch):
    from dataclasses import replace

    from givdist.nmf import fitting

    monkeypatch.setattr(fitting, "SAMPLE", replace(fitting.SAMPLE, rows=1000))
    assert held_out_rmse_of_records(8000, 1500, 8, 160_000, 0) < 0.35


def test_the_rank_of_records_is_chosen_on_enough_of_each_column(monkeypatch):
    from dataclasses import replace

    from givdist.nmf import selection

    monkeypatch.setattr(selection, "SAMPLE", replace(selection.SAMPLE, rows=500))
    row, column, values, _ = planted_records(8000, 1500, 5, 160_000)
    assert givdist.select_rank(givdist.from_triplets(row, column, values)).best == 5
