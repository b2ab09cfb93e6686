"""The imputer's draws, and the samplers behind them."""

import dask
import numpy as np
import pytest
from scipy import optimize, stats

import givdist
from benchmarks import imputation
from givdist import NeuralImputer
from givdist.impute.cells import RowBounds
from givdist.impute.tobit import fit_marginals
from givdist.kernels.conditionals import conditional_draws, conditional_moments, truncated_draws
from tests.impute.cases import censored, log_normal, planted


@pytest.mark.parametrize(
    "ends",
    [(-np.inf, np.inf), (-0.3, 0.5), (-1, 4), (0, np.inf), (-np.inf, -9), (3, 3.5), (2, 2.1)],
)
def test_truncated_draws_follow_scipys_distribution(ends):
    found = truncated_draws(0, np.arange(4000), 0.0, 1.0, *ends)
    assert stats.kstest(found, stats.truncnorm(*ends).cdf).pvalue > 0.01


def test_a_row_is_drawn_as_rejection_would_draw_it():
    rng = np.random.default_rng(0)
    mean, covariance = rng.normal(size=4), 0.7 + 0.3 * np.eye(4)
    lo, hi = np.array([[-np.inf, 0.5, -np.inf, 0], [np.inf, 0.5, 0, 2]])
    cells = (mean, np.linalg.inv(covariance), np.tile(lo, (8000, 1)), np.tile(hi, (8000, 1)))
    slope = covariance[1] / covariance[1, 1]
    centre, rest = mean + slope * (0.5 - mean[1]), covariance - np.outer(slope, covariance[1])
    means, variances = conditional_moments(*cells)
    np.testing.assert_allclose([means[0], variances[0]], [centre, np.diag(rest)], atol=1e-12)
    free = rng.multivariate_normal(centre, rest, 200_000)
    kept = free[(free[:, 2] < 0) & (free[:, 3] > 0) & (free[:, 3] < 2)]
    found = conditional_draws(*cells, 0, np.arange(8000))
    np.testing.assert_allclose(found.mean(0), kept.mean(0), atol=0.02)
    np.testing.assert_allclose(np.cov(found.T), np.cov(kept.T), atol=0.02)


def test_a_censored_normal_is_fitted_as_scipy_fits_it():
    values = np.random.default_rng(0).normal(0.3, 1.2, 3000)
    lo = np.where(values < 0.5, -np.inf, np.where(values > 2, np.floor(values), values))
    hi = np.where(values < 0.5, 0.5, np.where(values > 2, lo + 1, values))
    found = fit_marginals(RowBounds(lo[:, None], hi[:, None], np.arange(3000)))[:2]
    cells = stats.CensoredData.interval_censored(lo, hi)
    expected = stats.norm.fit(
        cells, optimizer=lambda f, x, args, disp: optimize.fmin(f, x, args, disp=0)
    )
    np.testing.assert_allclose(np.ravel(found), expected, atol=2e-3)


def test_draws_recover_a_slope_that_estimates_would_bend():
    values = log_normal(1000, 4, seed=1)
    data, under = censored(values, 0.6, [0, 1])
    draws = NeuralImputer().fit(data).draw(data, 20, 0).values
    assert (draws[:, ~under] == values[~under]).all()
    assert ((draws > 0) & (draws <= data["hi"].values)).all()
    fits = [stats.linregress(*np.log(table[:, :2]).T) for table in (values, *draws)]
    pooled = givdist.pool([f.slope for f in fits[1:]], [f.stderr**2 for f in fits[1:]]).iloc[0]
    assert pooled["lower"] < fits[0].slope < pooled["upper"]
    assert 0.3 < pooled["missing_information"] < 0.9


@pytest.mark.parametrize("shape", [(200, 4), (40, 70)])
def test_draws_carry_the_models_own_uncertainty(shape):
    """The mean of a column of twelve values is about as unsure as twelve values leave it."""
    values = np.random.default_rng(0).normal(size=shape)
    values[12:, 0] = np.nan
    means = NeuralImputer().fit(values).draw(values, 30, 0)[:, 12:, 0].mean("row")
    assert 0.6 < means.std() / (values[:12, 0].std() / np.sqrt(12)) < 2


@pytest.mark.parametrize("shape", [(80, 4), (30, 70)])
def test_a_draw_depends_on_its_seed_and_position_alone(shape, request, tmp_path):
    values, gappy = planted(*shape)
    data = censored(values, 0.3, [0, 1])[0]
    data["mask"] &= ~np.isnan(gappy)
    model = NeuralImputer().fit(data)
    expected = model.draw(data, 3, 7)
    assert not expected.equals(model.draw(data, 3, 8))
    givdist.write_store(data, tmp_path / "data.zarr")
    request.getfixturevalue("client")
    with dask.config.set({"givdist.block-shape": (17, 3)}):
        np.testing.assert_allclose(model.draw(tmp_path / "data.zarr", 2, 7), expected[:2], 1e-6)


def test_the_papers_scheme_refuses_to_draw():
    gappy = imputation.with_gaps(imputation.curved(12, 2), 0.1)
    with pytest.raises(givdist.InputError, match="default method"):
        NeuralImputer("paper", hidden_units=1).fit(gappy).draw(gappy)
