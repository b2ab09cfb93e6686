"""Each likelihood's loss against mpmath, and its slope and curvature against that loss."""

import math

import mpmath as mp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

from givdist.data.block import Block
from givdist.data.scaling import Scaling
from givdist.data.tiles import make_tile
from givdist.kernels.counts import count_moments
from givdist.likelihoods import tails
from givdist.likelihoods.counts import Poisson
from givdist.likelihoods.normal import Normal
from givdist.likelihoods.relative import Relative

# One row: an exact cell, an exact 0, under a limit, over one, a wide and a narrow interval.
LO = np.array([[7.0, 0, -np.inf, 12, 3, 5]])
HI = np.array([[7.0, 0, 4, np.inf, 9, 6]])
SIGMA = np.array([[0.5, 2, 1, 1.5, 0.7, 1]])
ONES = np.ones(6)
SCALING = Scaling(False, -np.inf * ONES, 0 * ONES, ONES, ONES > 0, np.inf * ONES)
PRECISION, KNEE, TYPICAL = 0.6, 1.5, 5.0
LIKELIHOODS = {
    "normal": Normal(math.inf),
    "sigma": Normal(math.inf, sigma=ONES),
    "relative": Relative(math.inf, knee=KNEE * ONES, typical=TYPICAL * ONES),
    "poisson": Poisson(math.inf, unit=ONES, offset=0 * ONES, mean_rate=ONES),
}


def linearised(name, fitted, heavy_from=math.inf):
    """Each cell's loss, and its slope and curvature."""
    likelihood, precision = LIKELIHOODS[name], ONES * (1 if name == "poisson" else PRECISION)
    found = []
    for cell in range(6):
        block = Block.dense(LO, HI, np.arange(6)[None] == cell, sigma=SIGMA)
        tile = make_tile(block, likelihood.to_working(SCALING, block))
        terms = likelihood.linearise(tile, fitted * ONES, precision, 0 * ONES)
        terms, logs = tails.tempered(terms, tile, np.sqrt(heavy_from / precision), is_rare=True)
        loss = precision[cell] * terms.residuals[cell] ** 2 / 2 + tile.constant
        loss += 0 if terms.excess is None else terms.excess.sum()
        loss += 0 if logs is None else heavy_from / 2 * logs[cell]
        loss += likelihood.constants(precision)[cell] * (LO[0, cell] == HI[0, cell])
        found.append([loss, *(precision[cell] * own[cell] for own in terms[2:4])])
    return np.array(found).T


def true_loss(name, fitted, lo, hi, sigma):
    if name == "poisson":

        def at_most(count):
            return mp.gammainc(count + 1, fitted, mp.inf, regularized=True) if count >= 0 else 0

        if hi == np.inf:
            return -mp.log(mp.gammainc(lo, 0, fitted, regularized=True))
        return -mp.log(at_most(hi) - at_most(lo - 1))

    def link(x):
        return mp.hypot(KNEE, TYPICAL) * mp.asinh(x / KNEE) if name == "relative" else mp.mpf(x)

    mean, std = link(fitted), (sigma if name == "sigma" else 1) / mp.sqrt(PRECISION)
    if lo == hi:
        return -mp.log(mp.npdf(link(lo), mean, std) * mp.diff(link, lo))
    return -mp.log(mp.ncdf(link(hi), mean, std) - mp.ncdf(link(lo), mean, std))


@pytest.mark.parametrize("fitted", [0.05, 2.0, 7.0, 30.0])
@pytest.mark.parametrize("name", LIKELIHOODS)
def test_densities_and_interval_masses_are_mpmaths(name, fitted):
    with mp.workdps(400):
        cells = zip(LO[0], HI[0], SIGMA[0], strict=True)
        expected = [float(true_loss(name, mp.mpf(fitted), *cell)) for cell in cells]
    np.testing.assert_allclose(linearised(name, fitted)[0], expected, rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("heavy_from", [math.inf, 4.0])
@pytest.mark.parametrize("fitted", [0.05, 2.0, 7.0, 13.0])
@pytest.mark.parametrize("name", LIKELIHOODS)
def test_the_slope_is_the_losss_derivative(name, fitted, heavy_from):
    step = 1e-5 * fitted
    under, over = (linearised(name, fitted + side * step, heavy_from)[0] for side in (-1, 1))
    slope = linearised(name, fitted, heavy_from)[1]
    np.testing.assert_allclose(slope, (under - over) / (2 * step), rtol=1e-5, atol=2e-7)


@pytest.mark.parametrize("fitted", [0.5, 2.0, 7.0, 13.0])
@pytest.mark.parametrize("name", LIKELIHOODS)
def test_the_curvature_is_the_slopes_derivative(name, fitted):
    under, over = (linearised(name, fitted + side * 1e-6)[1] for side in (-1, 1))
    _, slope, curvature = linearised(name, fitted)
    expected, least = (under - over) / 2e-6, 1e-3 * PRECISION / SIGMA.min() ** 2
    if name == "relative":
        # Gauss-Newton leaves out the link's own bend, and is lengthened to keep a step in hand.
        level = math.hypot(KNEE, fitted)
        stretch = math.hypot(KNEE, TYPICAL) / level
        expected -= slope * fitted / level**2
        expected *= np.hypot(1, slope / PRECISION * fitted / (stretch * level) ** 2)
        assert (curvature >= expected * (1 - 1e-5)).all()
        informs = expected > 0.02 * stretch**2
        np.testing.assert_allclose(curvature[informs], expected[informs], rtol=1e-5)
    else:
        np.testing.assert_allclose(
            curvature, expected, rtol=1e-5, atol=least * (name != "poisson") + 1e-7
        )


@given(st.floats(0.01, 300), st.sampled_from([0, 0.3, 20]), st.integers(0, 60), st.integers(0, 99))
def test_a_count_on_an_interval_has_scipys_moments_and_quantiles(mean, excess, lo, width):
    whole = stats.nbinom(mean / excess, 1 / (1 + excess)) if excess else stats.poisson(mean)
    counts = np.arange(lo, lo + width + 1)
    logs = whole.logpmf(counts)
    masses = np.exp(logs - logs.max())
    arrays = (np.array([value], float) for value in (mean, excess, lo, lo + width))
    moments, quantiles = count_moments(*arrays, np.array([[0.05, 0.95]]))
    centre = np.average(counts, weights=masses)
    variance = np.average((counts - centre) ** 2, weights=masses)
    expected = centre, variance, logs.max() + np.log(masses.sum())
    np.testing.assert_allclose(moments[:, 0], expected, rtol=1e-8, atol=1e-9)
    shares = np.cumsum(masses) / masses.sum()
    assert list(quantiles[0]) == list(counts[np.searchsorted(shares, [0.05, 0.95])])


@pytest.mark.parametrize("heavy_from", [*tails.CHOICES, 30.0])
def test_heavy_tails_have_the_area_and_the_range_that_are_claimed(heavy_from):
    def area(end):
        knee = math.sqrt(heavy_from)
        parts = [(0, min(end, knee)), (min(end, knee), end)]
        return sum(
            integrate.quad(lambda z: math.exp(-tails.loss(np.array(z * z), heavy_from)), *part)[0]
            for part in parts
        )

    whole = area(np.inf)
    assert math.log(whole / math.sqrt(math.pi / 2)) == pytest.approx(
        tails.log_mass(heavy_from), abs=1e-9
    )
    assert area(tails.range_factor(heavy_from) * stats.norm.ppf(0.95)) == pytest.approx(0.9 * whole)
