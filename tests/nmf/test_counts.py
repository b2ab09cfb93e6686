import dask
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats

import givdist
from benchmarks.accuracy import coverage, deviance, kl_fit
from benchmarks.workloads import Case, count_rates, flights, sparse_counts
from givdist import InputError, IntervalNMF


def test_counts_are_found_with_their_rank_and_fitted_better_than_by_kl():
    counts, rates = count_rates(0, 600, 150, 5)
    model = IntervalNMF().fit(counts)
    assert (model.likelihood_, model.n_components_) == ("poisson", 5)
    fitted = model.row_factors_ @ model.components_ + model.offset_
    assert deviance(rates, fitted) < 0.93 * deviance(rates, kl_fit(counts, 5))


def test_flights_are_predicted_better_than_by_kl():
    seen, unseen = flights(0)
    model = IntervalNMF(20).fit(seen)
    fitted = model.row_factors_ @ model.components_ + model.offset_
    assert deviance(unseen, fitted) < 0.98 * deviance(unseen, kl_fit(seen, 20))


def test_a_rating_scale_and_whole_measurements_are_not_taken_for_counts():
    rng = np.random.default_rng(0)
    level = rng.gamma(8, 0.12, (200, 2)) @ rng.gamma(8, 0.2, (2, 12)) + rng.normal(
        0, 0.3, (200, 12)
    )
    for table in (level.round().clip(1, 5), (20 * level).round()):
        assert IntervalNMF(2).fit(table).likelihood_ == "normal"


@pytest.mark.parametrize("shape", [np.inf, 4.0])
def test_ranges_allow_for_overdispersion(shape):
    rng = np.random.default_rng(0)
    rates = rng.gamma(4, 1, (500, 2)) @ rng.gamma(4, 1, (2, 40))
    counts = rng.poisson(rates * (rng.gamma(shape, 1 / shape, rates.shape) if shape < 9 else 1))
    hidden = rng.random(counts.shape) < 0.1
    table = np.where(hidden, np.nan, counts)
    model = IntervalNMF(2, likelihood="poisson").fit(table)
    assert 0.88 < coverage(Case(None, counts, hidden), model.complete(table)) < 0.96
    assert ("times the Poisson variance" in model.summary()) == (shape < 9)
    draws = model.draw(table, 5, 0).values
    assert (draws == draws.round()).all()
    assert draws[:, hidden].mean() == pytest.approx(rates[hidden].mean(), rel=0.02)


def test_suppressed_counts_are_read_as_0_to_4_and_add_up_rightly():
    counts = np.random.default_rng(0).poisson(30 * count_rates(1, 400, 30, 3)[1])
    small = counts < 5
    table = pd.DataFrame(counts).astype(object).mask(small, "<5")
    completed = IntervalNMF(3, likelihood="poisson").fit(table).complete(table)
    assert completed["upper"].values[small].max() == 4
    assert completed["value"].values[small].sum() == pytest.approx(counts[small].sum(), rel=0.05)


@pytest.mark.parametrize("absent", ["zero", "missing"])
@pytest.mark.parametrize(
    ("solver", "likelihood"), [("auto", "poisson"), ("mu", "poisson"), ("auto", "normal")]
)
def test_sparse_counts_fit_as_their_dense_form_does(solver, likelihood, absent):
    counts = count_rates(2, 80, 30, 3)[0]
    dense = counts if absent == "zero" else np.where(counts > 0, counts, np.nan)
    options = {"likelihood": likelihood, "solver": solver, "max_iter": 12, "n_init": 1}
    found, expected = (
        IntervalNMF(3, **options).fit(each)
        for each in (givdist.from_sparse(sparse.csr_array(counts), absent), dense)
    )
    np.testing.assert_allclose(found.components_, expected.components_, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("likelihood", ["poisson", "normal"])
def test_zeros_that_are_not_listed_add_up_as_listed_ones_beside_gaps_and_intervals(likelihood):
    counts = count_rates(2, 80, 30, 3)[0]
    lo, hi = (
        np.where(counts == 3, np.nan, counts),
        np.where(counts == 3, np.nan, counts + (counts == 2)),
    )
    row, column = np.nonzero(counts)
    listed = givdist.from_triplets(row, column, lo[row, column], hi[row, column], counts.shape)
    # With no heavy tails, which spare a zero that is not listed.
    model = IntervalNMF(3, likelihood=likelihood, noise="column", max_iter=12, n_init=1)
    expected = model.fit(givdist.from_bounds(lo, hi)).history_["objective"]
    with dask.config.set({"givdist.block-shape": (50, 17)}):
        found = model.fit(listed.assign_attrs(absent="zero")).history_["objective"]
    np.testing.assert_allclose(found, expected, rtol=1e-7)


def test_counts_that_are_nearly_all_zero_are_still_found():
    assert IntervalNMF(4).fit(sparse_counts(0, 600, 400)[0].toarray()).likelihood_ == "poisson"


def test_the_rank_of_sparse_counts_is_judged_on_their_zeros_too():
    rng = np.random.default_rng(3)
    counts = rng.poisson(rng.gamma(0.5, 1, (300, 6)) @ rng.gamma(0.3, 0.3, (6, 40)))
    best = givdist.select_rank(givdist.from_sparse(sparse.csr_array(counts), "zero")).best
    assert best == givdist.select_rank(counts).best >= 3


def test_a_mistyped_count_is_set_aside():
    counts, rates = count_rates(0, 300, 40, 3)
    clean = deviance(rates, IntervalNMF(3).fit(counts).predict_cells(*np.indices(counts.shape)))
    counts[7, 2] = 50_000
    model = IntervalNMF(3).fit(counts)
    assert deviance(rates, model.predict_cells(*np.indices(counts.shape))) < 1.1 * clean
    assert model.outliers(counts)[["row", "column"]].values.tolist() == [[7, 2]]


@given(st.integers(0, 10**6), st.integers(2, 25), st.integers(2, 25), st.integers(1, 4))
def test_the_papers_poisson_solver_never_raises_its_objective(seed, rows, columns, rank):
    rng = np.random.default_rng(seed)
    counts = rng.poisson(rng.gamma(2, 1, (rows, 2)) @ rng.gamma(2, 1, (2, columns))).astype(float)
    lo, hi = np.where(counts < 3, 0, counts), np.where(counts < 3, 2, counts)
    lo[counts > 12], hi[counts > 12] = 13, np.inf
    mask = rng.random(counts.shape) < 0.8
    mask[0, 0] = True
    options = {"solver": "mu", "likelihood": "poisson", "max_iter": 25, "tol": 0}
    model = IntervalNMF(rank, random_state=seed, **options).fit(givdist.from_bounds(lo, hi, mask))
    objective, fitted = (
        model.history_["objective"].to_numpy(),
        model.row_factors_ @ model.components_,
    )
    assert (np.diff(objective) <= 1e-9 * abs(objective[1:]) + 1e-9).all()
    masses = stats.poisson.sf(lo - 1, fitted) - stats.poisson.sf(hi, fitted)
    assert objective[-1] == pytest.approx(-np.log(masses[mask]).sum(), rel=1e-6, abs=1e-6)


def test_the_papers_poisson_solver_is_the_kl_update_on_exact_counts():
    counts, rng = count_rates(0, 40, 20, 3)[0] + 1, np.random.default_rng(0)
    a, b = rng.random((40, 3)) + 0.1, rng.random((20, 3)) + 0.1
    options = {"solver": "mu", "likelihood": "poisson", "init": "custom", "max_iter": 5, "tol": 0}
    model = IntervalNMF(3, **options).fit(counts, W=a, H=b.T)
    for _ in range(5):
        a = a * (counts / (a @ b.T) @ b) / b.sum(0)
        b = b * ((counts / (a @ b.T)).T @ a) / a.sum(0)
    np.testing.assert_allclose(model.components_, b.T, rtol=1e-10)


def test_what_cannot_be_counts_is_refused():
    with pytest.raises(InputError, match="row 1, column 0: -2 is negative, so it is not a count"):
        IntervalNMF(1, likelihood="poisson").fit([[1.0, 2.0], [-2.0, 3.0]])
    with pytest.raises(InputError, match="needs the linear scale"):
        IntervalNMF(1, likelihood="poisson", scale="log").fit([[1.0, 2.0]])
