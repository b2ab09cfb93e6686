"""Small sums and updates over one side's factors, which NumPy would do in many short calls."""

from typing import Any

import numpy as np

from givdist.kernels.elementary import choose, log
from givdist.kernels.jit import inlined, kernel, summing_kernel
from givdist.kernels.solves import packed_at

_STRETCH = 256


@kernel
def factor_moments(
    factors: np.ndarray, covariance: np.ndarray, weights: np.ndarray, size: int
) -> np.ndarray:
    """Two weighted sums over `x` = the first `size` factors, then 1: `E[x xᵀ]`, and its covariance.

    So the first also holds the weights' sum, and the factors'.
    """
    moments, spread = np.zeros((2, size + 1, size + 1)), np.zeros(covariance.shape[1])
    x, outer = np.ones(size + 1), moments[0]
    for n in range(len(factors)):
        for i in range(size):
            x[i] = factors[n, i]
        for i in range(size + 1):
            weighted = weights[n] * x[i]
            for j in range(size + 1):
                outer[i, j] += weighted * x[j]
        for entry in range(len(spread)):
            spread[entry] += weights[n] * covariance[n, entry]
    for i in range(size if len(spread) else 0):
        for j in range(size):
            moments[1, i, j] = spread[packed_at(i, j)]
            outer[i, j] += moments[1, i, j]
    return moments


@summing_kernel
def squared_distances(
    factors: np.ndarray, covariance: np.ndarray, mean: np.ndarray, precision: np.ndarray
) -> np.ndarray:
    """For each row `x`, with its packed covariance if any: `E[(x - mean)ᵀ precision (x - mean)]`.

    `precision` is packed too, with the entries off its diagonal doubled.
    """
    out, away = np.empty(len(factors)), np.empty(len(mean))
    for n in range(len(factors)):
        total = 0.0
        for i in range(len(mean)):
            away[i] = factors[n, i] - mean[i]
            own, inner = precision[packed_at(i, 0) :], 0.0
            for j in range(i + 1):
                inner += own[j] * away[j]
            total += inner * away[i]
        for entry in range(len(precision) if covariance.shape[1] else 0):
            total += precision[entry] * covariance[n, entry]
        out[n] = total
    return out


@inlined
def _term(gram: np.ndarray, r: int, s: int) -> tuple[Any, Any]:
    """A weight and its component. Past the last, the weight is 0."""
    last = min(s, len(gram) - 1)
    return gram[r, last] * (s == last), np.uintp(last)


@kernel
def descend(
    factors: np.ndarray, pull: np.ndarray, gram: np.ndarray, lower: float, rounds: int
) -> None:
    """Coordinate descent on `xᵀ gram x / 2 - pullᵀ x` over `x >= lower`, for each column `x`."""
    size, count = factors.shape
    rest = np.empty(_STRETCH)
    for first in range(0, count, _STRETCH):
        for step in range(rounds * size):
            r = step % size
            if gram[r, r] <= 1e-20:
                continue
            own, own_pull = factors[r, first : first + _STRETCH], pull[r, first : first + _STRETCH]
            for n in range(len(own)):
                rest[n] = own_pull[n]
            # Four at a time, since writing `rest` costs more than the arithmetic.
            for s in range(0, size, 4):
                (wa, a), (wb, b) = _term(gram, r, s), _term(gram, r, s + 1)
                (wc, c), (wd, d) = _term(gram, r, s + 2), _term(gram, r, s + 3)
                for n in range(len(own)):
                    at = np.uintp(first + n)
                    pair = wa * factors[a, at] + wb * factors[b, at]
                    rest[n] -= pair + wc * factors[c, at] + wd * factors[d, at]
            inverse = 1 / gram[r, r]
            for n in range(len(own)):
                moved = own[n] + rest[n] * inverse
                own[n] = choose(moved > lower, moved, lower)


@summing_kernel
def shrink_variances(
    relative: np.ndarray, weights: np.ndarray, least: float, most: float
) -> tuple[np.ndarray, float]:
    """Precisions relative to a pooled one, and their penalty under its prior.

    `relative` is the squared error of `weights` cells, over the pooled variance. That variance
    counts as some more cells, from `least` to `most`: as many as the evidence supports.
    """
    ratios, strength = np.empty(len(weights)), 10.0
    for _ in range(4):
        deviance = determined = occam = 0.0
        for j in range(len(weights)):
            ratios[j] = (weights[j] + strength) / (relative[j] + strength)
            deviance += ratios[j] - log(ratios[j]) - 1
            determined += weights[j] / (weights[j] + strength)
            occam += log(1 + weights[j] / strength)
        penalty = (strength * deviance + occam) / 2
        strength = min(max(determined / max(deviance, 1e-12), least), most)
    return ratios, penalty
