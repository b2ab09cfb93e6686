"""The mathematics of each method, against independent implementations."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import givdist
from benchmarks import chemistry, imputation, imputer
from givdist.impute.cells import RowValues
from givdist.impute.mixtures import FREEDOM, Mixtures
from givdist.impute.network import REGULARIZATIONS, Network, train


@pytest.fixture
def low_rank():
    """Standardised, as the oracles expect."""
    rng = np.random.default_rng(0)
    values = rng.normal(size=(120, 2)) @ rng.normal(size=(2, 8)) + rng.normal(0, 0.2, (120, 8))
    gappy = imputation.with_gaps(values, 0.15)
    return (gappy - np.nanmean(gappy, 0)) / np.nanstd(gappy, 0)


@pytest.mark.parametrize("outputs", [1, 3])
def test_the_jacobian_matches_numerical_derivatives(outputs):
    rng, network = np.random.default_rng(0), Network(4, 3, outputs)
    weights, inputs = rng.normal(size=network.size), rng.normal(size=(4, 30))
    errors = rng.normal(size=(outputs, 30))
    jacobian = optimize.approx_fprime(weights, lambda w: network.forward(w, inputs)[0].ravel())
    hidden = network.forward(weights, inputs)[1]
    curvature, slope = network.normal_equations(weights, inputs, hidden, errors)
    np.testing.assert_allclose(curvature, jacobian.T @ jacobian, atol=1e-4)
    np.testing.assert_allclose(slope, jacobian.T @ errors.ravel(), atol=1e-4)


@pytest.mark.parametrize("regularization", REGULARIZATIONS)
def test_a_network_learns_a_curve_from_under_its_noise(regularization):
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, (1, 300))
    found = train(x, np.sin(2 * x) + rng.normal(0, 0.2, x.shape), 6, regularization, 100, rng)
    assert np.std(found.network.forward(found.weights, x)[0] - np.sin(2 * x)) < 0.07


def test_a_mixture_is_conditioned_as_scipy_would():
    rng = np.random.default_rng(0)
    means, roots = rng.normal(size=(3, 5)), rng.normal(size=(3, 5, 9))
    shapes, counts = roots @ roots.transpose(0, 2, 1), np.array([1.0, 2, 5])
    row, known = rng.normal(size=5), np.array([True, False, True, False, True])
    rows = RowValues((row * known)[None], known[None], np.zeros((1, 5)), np.zeros(1))
    found = Mixtures.of(means, shapes, counts, np.array([0, 3])).opinions(rows)[0][0, 0]
    shares, fills = [], []
    for mean, shape, count in zip(means, shapes, counts, strict=True):
        among = shape[known][:, known]
        shares.append(count * stats.multivariate_t(mean[known], among, FREEDOM).pdf(row[known]))
        fills.append(mean + shape[:, known] @ np.linalg.solve(among, (row - mean)[known]))
    np.testing.assert_allclose(found[~known], np.average(fills, 0, shares)[~known])


def test_tsr_agrees_with_process_improve(low_rank):
    with warnings.catch_warnings(action="ignore"):
        from process_improve.multivariate.methods import PCA

        oracle = PCA(2, algorithm="tsr", tol=1e-12, max_iter=1000).fit(pd.DataFrame(low_rank))
    scores = givdist.TSRImputer(2).fit_transform(low_rank) @ np.asarray(oracle.loadings_)
    np.testing.assert_allclose(scores, oracle.scores_, atol=1e-3)


def test_vbpca_agrees_with_vbpca_py(low_rank):
    with warnings.catch_warnings(action="ignore"):
        from vbpca_py import VBPCA

        # It learns the means' prior, which centred data would shrink to nothing. Ours is broad.
        oracle = VBPCA(2, maxiters=300, random_state=0).fit(low_rank + 3)
        expected = oracle.reconstruction_ - 3
    gaps = np.isnan(low_rank)
    filled = givdist.VBPCAImputer(2).fit_transform(low_rank)
    np.testing.assert_allclose(filled[gaps], expected[gaps], atol=2e-3)


def test_pca_is_the_fixed_point_of_the_shrunken_svd(low_rank):
    filled, gaps = givdist.PCAImputer(2).fit_transform(low_rank), np.isnan(low_rank)
    u, s, vt = np.linalg.svd(filled - filled.mean(0), full_matrices=False)
    again = filled.mean(0) + u[:, :2] * (s[:2] - np.mean(s[2:] ** 2) / s[:2]) @ vt[:2]
    np.testing.assert_allclose(filled[gaps], again[gaps], atol=1e-3)


def test_the_default_beats_scikit_learn_and_its_ranges_are_calibrated():
    names = ["dslabs/olive", "MASS/crabs", "ISLR/Auto"]
    scores = imputation.accuracy(names, peers=("knn", "iterative"))
    assert stats.gmean(scores["ratio"]) < 0.9
    assert scores["ratio"].max() < 1.02
    assert 0.87 < scores["coverage"].mean() < 0.93


def test_spectra_are_filled_far_better_than_by_iterative_regression():
    values = imputation.table(imputation.SPECTRA)
    gappy = imputation.with_gaps(values, 0.1)
    # scikit-learn's IterativeImputer, which is slow here, has an error of 0.000385.
    assert imputation.error(givdist.NeuralImputer().fit_transform(gappy), values, gappy) < 0.000095


def test_soil_under_raised_limits_is_estimated_and_drawn(real_table):
    soil = chemistry.table("soil", real_table("usgs-soil.csv").parent)
    case = chemistry.raised(soil.iloc[::5], 30)
    model = givdist.NeuralImputer().fit(case.data)
    ours, em = model.transform(case.data).values, chemistry.censored_em(case)
    assert imputer.log_error(ours, case) < 1.03 * imputer.log_error(em, case)
    assert imputer.correlation_error(case, model.draw(case.data, 5, 0).values) < 0.04


def test_columns_that_are_mostly_under_a_limit_are_estimated_without_bias():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(1500, 3)) @ rng.normal(size=(3, 12)) + rng.normal(size=(1500, 12))
    limits = np.percentile(values, 60, axis=0)
    hidden = (values < limits) & (np.arange(12) % 2 == 0)
    data = givdist.from_bounds(np.where(hidden, -np.inf, values), np.where(hidden, limits, values))
    filled = givdist.NeuralImputer(floor=None).fit_transform(data).values
    assert abs((filled - values)[hidden].mean()) < 0.08
