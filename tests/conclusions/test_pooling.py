import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import xarray as xr
from scipy import stats

from givdist import InputError, pool


@pytest.fixture(scope="module")
def pooled_by_statsmodels():
    """Its own multiple imputation of a regression, with the fit to each draw."""
    rng = np.random.default_rng(0)
    table = rng.multivariate_normal([0, 1, 2], np.eye(3) + 0.5, 80)
    table[rng.random(table.shape) < 0.2] = np.nan
    fits = []
    imputation = sm.MI(
        sm.BayesGaussMI(table),
        sm.OLS,
        lambda drawn: (drawn[:, 0], sm.add_constant(drawn[:, 1:])),
        burn=5,
        nrep=7,
        skip=1,
    )
    return imputation.fit(lambda fit: fits.append(fit)), fits


def test_it_agrees_with_statsmodels(pooled_by_statsmodels):
    theirs, fits = pooled_by_statsmodels
    for variances in ([fit.bse**2 for fit in fits], [fit.cov_params() for fit in fits]):
        ours = pool([fit.params for fit in fits], variances)
        np.testing.assert_allclose(ours["estimate"], theirs.params, rtol=1e-12)
        np.testing.assert_allclose(ours["std"], theirs.bse, rtol=1e-12)
        np.testing.assert_allclose(ours["missing_information"], theirs.fmi, rtol=1e-12)


@pytest.mark.parametrize("complete_df", [np.inf, 8])
def test_the_degrees_of_freedom_are_barnard_and_rubins(complete_df):
    estimates, variances = np.array([1.0, 1.5, 0.7, 1.2]), np.array([0.1, 0.2, 0.15, 0.12])
    rise = 1.25 * estimates.var(ddof=1) / variances.mean()
    df = 3 * (1 + 1 / rise) ** 2
    if complete_df < np.inf:
        observed = 9 / 11 * 8 / (1 + rise)
        df = df * observed / (df + observed)
    expected = stats.t.interval(0.8, df, 1.1, np.sqrt(variances.mean() * (1 + rise)))
    found = pool(estimates, variances, 0.8, df=complete_df).loc[0, ["lower", "upper"]]
    np.testing.assert_allclose(found, expected, rtol=1e-10)


def test_draws_that_agree_give_the_ordinary_interval():
    found = pool([0.1] * 3, [4.0] * 3, df=5).iloc[0]
    assert (found["estimate"], found["std"], found["missing_information"]) == (0.1, 2, 0)
    assert (found["lower"], found["upper"]) == pytest.approx(stats.t.interval(0.9, 5, 0.1, 2))


def test_parameters_keep_their_names_and_are_matched_by_them():
    estimates = pd.DataFrame({"a": [1.0, 2, 3], "b": [10.0, 10, 10]})
    variances = pd.DataFrame({"b": [4.0, 4, 4], "a": [1.0, 1, 1]})
    expected = pool(estimates, variances)
    assert expected["std"].to_dict() == pytest.approx({"a": (1 + 4 / 3) ** 0.5, "b": 2})
    series = [[row for _, row in table.iterrows()] for table in (estimates, variances)]
    arrays = [xr.DataArray(table, dims=("draw", "name")).T for table in (estimates, variances)]
    for given in (series, arrays):
        pd.testing.assert_frame_equal(pool(*given), expected, check_names=False)


@pytest.mark.parametrize(
    ("estimates", "variances", "message"),
    [
        ([1.0], [1.0], "two draws or more"),
        ([1.0, 2.0], [1.0, 1.0, 1.0], "differ in their draws"),
        ([1.0, 2.0], [1.0, -1.0], "negative"),
        (["a", "b"], [1.0, 1.0], "must hold a number"),
        (1.0, 1.0, "must hold a number"),
        ([{"a": 1}, {"a": 2}], [{"b": 1}, {"b": 1}], "different parameters"),
    ],
)
def test_bad_input_is_refused(estimates, variances, message):
    with pytest.raises(InputError, match=message):
        pool(estimates, variances)
