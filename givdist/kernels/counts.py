"""A count's distribution on an interval, by adding up its terms outward from the largest.

The count has the variance `mean * (1 + excess)`: it is Poisson with no excess, and otherwise
negative binomial. A term is the last times a simple ratio, and all are positive, so nothing cancels
or underflows however far out the interval lies.
"""

import math

import numpy as np

from givdist.kernels.elementary import choose, like, log
from givdist.kernels.jit import kernel

# Under this, an excess cannot be told from none, and its gamma functions would cancel.
_LEAST_EXCESS = 1e-6
_NEGLIGIBLE = 1e-17
_MOST_TERMS = 2**20


@kernel
def count_moments(
    mean: np.ndarray, excess: np.ndarray, lo: np.ndarray, hi: np.ndarray, shares: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The mean, variance and log mass from `lo` to `hi`, both included; and some quantiles.

    The bounds are whole, with `0 <= lo <= hi`. A row of `shares` is a cell's, in rising order.
    """
    moments, quantiles = np.empty((3, len(mean))), np.empty(shares.shape)
    for n in range(len(mean)):
        more = excess[n] if excess[n] > _LEAST_EXCESS else 0.0
        # The term of k + 1 is that of k times (base + rise * k) / (k + 1).
        base, rise = mean[n] / (1 + more), more / (1 + more)
        peak = min(max(np.floor(mean[n] - more), lo[n]), hi[n])
        log_peak = peak * math.log(base) - base - math.lgamma(peak + 1)
        if more:
            size = base / rise
            log_peak = math.lgamma(peak + size) - math.lgamma(size) - math.lgamma(peak + 1)
            log_peak += peak * math.log(rise) - size * math.log1p(more)
        total, first, second = 1.0, 0.0, 0.0
        count, term = peak, 1.0
        while count < hi[n] and term > _NEGLIGIBLE and count - peak < _MOST_TERMS:
            term *= (base + rise * count) / (count + 1)
            count += 1
            total, first = total + term, first + term * (count - peak)
            second += term * (count - peak) ** 2
        last, count, term = count, peak, 1.0
        while count > lo[n] and term > _NEGLIGIBLE and peak - count < _MOST_TERMS:
            count -= 1
            term *= (count + 1) / (base + rise * count)
            total, first = total + term, first + term * (count - peak)
            second += term * (count - peak) ** 2
        moments[0, n] = peak + first / total
        moments[1, n] = max(second / total - (first / total) ** 2, 0.0)
        moments[2, n] = log_peak + math.log(total)
        under = term
        for which in range(shares.shape[1]):
            while under < shares[n, which] * total and count < last:
                term *= (base + rise * count) / (count + 1)
                count += 1
                under += term
            quantiles[n, which] = count
    return moments, quantiles


@kernel
def poisson_terms(
    rates: np.ndarray, counts: np.ndarray, kinds: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """For exact cells, in the rate: the root of the deviance, 1, the slope and the curvature."""
    residuals, information = np.empty_like(rates), np.empty_like(rates)
    slope, curvature = np.empty_like(rates), np.empty_like(rates)
    for n in range(len(rates)):
        one, exact = like(rates[n], 1), kinds[n] == 1
        count, inverse = choose(exact, counts[n], 0.0), one / rates[n]
        ratio = count * inverse
        half = count * log(choose(count > 0, ratio, one)) - count + rates[n]
        residuals[n] = np.sqrt(choose(exact & (half > 0), half + half, 0.0))
        information[n] = choose(kinds[n] > 0, one, 0.0)
        slope[n] = choose(exact, ratio - one, 0.0)
        curvature[n] = ratio * inverse
    return residuals, information, slope, curvature
