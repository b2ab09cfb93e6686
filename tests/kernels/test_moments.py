import itertools

import mpmath as mp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from givdist.kernels.moments import one_sided_moments, quantiles, truncated_moments

STARTS = [0, 1e-3, 0.2, 0.5, 1, 1.9, 2.1, 3, 5, 8, 12, 30, 45, 200, 1000]
WIDTHS = [1e-12, 1e-8, 1e-4, 2e-3, 0.03, 0.2, 0.6, 0.99, 1.01, 1.5, 3, 10, 100, 3000, np.inf]
TOLERANCE = {np.float32: 2e-5, np.float64: 2e-13}


def exact_moments(lo, hi):
    if lo + hi < 0:
        mean, variance, log_mass = exact_moments(-hi, -lo)
        return -mean, variance, log_mass
    with mp.workdps(120):
        lo, hi = mp.mpf(float(lo)), mp.mpf(float(hi))
        mass = mp.ncdf(-lo) - mp.ncdf(-hi)
        mean = (mp.npdf(lo) - mp.npdf(hi)) / mass
        edge = lo * mp.npdf(lo) - (0 if mp.isinf(hi) else hi * mp.npdf(hi))
        return float(mean), float(1 + edge / mass - mean**2), float(mp.log(mass))


def assert_exact(found, lo, hi, dtype):
    mean, variance, log_mass = np.transpose(
        [exact_moments(*ends) for ends in zip(lo, hi, strict=True)]
    )
    tolerance = TOLERANCE[dtype]
    assert (abs(found[0] - mean) <= tolerance * (abs(mean) + np.sqrt(variance))).all()
    np.testing.assert_allclose(found[1], variance, rtol=tolerance)
    np.testing.assert_allclose(found[2], log_mass, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("dtype", TOLERANCE)
def test_intervals_match_mpmath_in_the_tails_and_when_narrow(dtype):
    ends = [(s * a, s * a + w) for s, a, w in itertools.product((1, -1), STARTS, WIDTHS)]
    lo, hi = np.array([*ends, *((-b, -a) for a, b in ends)], dtype).T
    lo, hi = lo[lo < hi], hi[lo < hi]
    assert_exact(truncated_moments(0, 1, lo, hi, dtype), lo, hi, dtype)


@pytest.mark.parametrize("dtype", TOLERANCE)
def test_one_sided_intervals_match_mpmath(dtype):
    bounds = np.concatenate([np.linspace(-9, 9, 181), STARTS, np.negative(STARTS)]).astype(dtype)
    lo = np.concatenate([bounds, np.full_like(bounds, -np.inf)])
    hi = np.concatenate([np.full_like(bounds, np.inf), bounds])
    found = np.empty((3, len(lo)), dtype)
    one_sided_moments(np.zeros_like(lo), np.ones_like(lo), lo, hi, *found)
    assert_exact(found, lo, hi, dtype)


def test_an_interval_with_no_bound_gives_the_normal_back():
    assert truncated_moments(3.0, 2.0, -np.inf, np.inf) == (3.0, 4.0, 0.0)


@given(st.floats(-1e9, 1e9), st.floats(1e-9, 1e9), st.floats(-1e9, 1e9), st.floats(1e-6, 1e300))
def test_moments_are_always_possible(mean, std, lo, width):
    estimate, variance, log_mass = truncated_moments(mean, std, lo, lo + width)
    assert lo <= estimate <= lo + width
    assert 0 < variance <= std**2 * (1 + 1e-12)
    assert -np.inf < log_mass <= 1e-15


@pytest.mark.parametrize("share", [1e-6, 0.05, 0.5, 0.95])
def test_quantiles_match_scipy(share):
    ends = [(s * a, s * a + w) for s, a, w in itertools.product((1, -1), STARTS, WIDTHS[3:])]
    a, b = np.array([*ends, *((-b, -a) for a, b in ends), (-np.inf, np.inf)]).T.copy()
    found = quantiles(a, b, np.full(len(a), share))
    np.testing.assert_allclose(found, stats.truncnorm.ppf(share, a, b), rtol=1e-10, atol=1e-10)
