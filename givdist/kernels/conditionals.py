"""A multivariate normal, conditioned on each row's exact cells: its moments, and draws from it.

A cell is exact where `lo == hi`, and a gap is `(-inf, inf)`. As in the mixtures, the work is done
on the precision matrix, so that only a block as large as the unknown cells is factorised.
"""

import math
from typing import Any

import numpy as np

from givdist.kernels.hashing import scramble
from givdist.kernels.jit import inlined, kernel

# The chain starts from a draw of one interval after another, which is already close.
GIBBS_SWEEPS = 8
_STEP = np.uint64(0x9E3779B97F4A7C15)


@inlined
def _start(stream: np.ndarray, seed: int, position: int) -> None:
    stream[0] = scramble(scramble(np.uint64(seed) + _STEP) + np.uint64(position) * _STEP)


@inlined
def _uniform(stream: np.ndarray) -> float:
    stream[0] += _STEP
    return (np.int64(scramble(stream[0]) >> np.uint64(12)) + 0.5) * 2.0**-52


@inlined
def _normal(stream: np.ndarray) -> float:
    while True:
        x, y = 2 * _uniform(stream) - 1, 2 * _uniform(stream) - 1
        square = x * x + y * y
        if square < 1:
            return x * math.sqrt(-2 * math.log(square) / square)


@inlined
def _truncated(stream: np.ndarray, a: float, b: float) -> float:
    """A standard normal on `(a, b)`, by rejection from whichever proposal suits the interval."""
    if not a < b:
        return a
    sign = 1.0
    if b < -a:
        a, b, sign = -b, -a, -1.0
    nearest = max(a, 0.0)
    while True:
        if (b - nearest) * (b + nearest) <= 2:
            z = a + (b - a) * _uniform(stream)
            accepted = -2 * math.log(_uniform(stream)) >= (z - nearest) * (z + nearest)
        elif a < 0:
            z = _normal(stream)
            accepted = a < z < b
        else:
            rate = (a + math.hypot(a, 2)) / 2
            z = a - math.log(_uniform(stream)) / rate
            accepted = z <= b and -2 * math.log(_uniform(stream)) >= (z - rate) ** 2
        if accepted:
            return sign * z


@kernel
def _truncated_draws(seed: int, places: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    out, stream = np.empty(len(a)), np.empty(1, np.uint64)
    for n in range(len(a)):
        _start(stream, seed, places[n])
        out[n] = _truncated(stream, a[n], b[n])
    return out


def truncated_draws(seed: int, places: Any, mean: Any, std: Any, lo: Any, hi: Any) -> np.ndarray:
    """A draw from each normal on `(lo, hi)`, which depends on `seed` and its integer place."""
    places, a, b = np.broadcast_arrays(places, (lo - mean) / std, (hi - mean) / std)
    flat = (np.array(places, np.int64).ravel(), np.array(a).ravel(), np.array(b).ravel())
    return np.clip(mean + std * _truncated_draws(int(seed), *flat).reshape(a.shape), lo, hi)


@inlined
def _condition(normal: Any, lo: np.ndarray, hi: np.ndarray, room: Any) -> tuple[int, int]:
    """List the gaps and then the intervals, with their means and the root of their precision.

    Returns how many gaps there are, and how many of both.
    """
    (mean, precision), (unknown, root, centre, deviation) = normal, room
    count = 0
    for j in range(len(lo)):
        deviation[j] = lo[j] - mean[j] if lo[j] == hi[j] else 0.0
        if lo[j] == -np.inf and hi[j] == np.inf:
            unknown[count] = j
            count += 1
    gaps = count
    for j in range(len(lo)):
        if lo[j] < hi[j] and (lo[j] > -np.inf or hi[j] < np.inf):
            unknown[count] = j
            count += 1
    for a in range(count):
        own, pull = precision[unknown[a]], 0.0
        for b in range(a + 1):
            total = own[unknown[b]]
            for c in range(b):
                total -= root[a, c] * root[b, c]
            root[a, b] = total / root[b, b] if b < a else math.sqrt(max(total, 1e-12))
        for j in range(len(lo)):
            pull -= own[j] * deviation[j]
        for b in range(a):
            pull -= root[a, b] * centre[b]
        centre[a] = pull / root[a, a]
    for a in range(count - 1, -1, -1):
        centre[a] = (centre[a] - _later(root, centre, a, count)) / root[a, a]
    for a in range(count):
        centre[a] += mean[unknown[a]]
    return gaps, count


@inlined
def _later(root: np.ndarray, values: np.ndarray, a: int, count: int) -> float:
    total = 0.0
    for b in range(a + 1, count):
        total += root[b, a] * values[b]
    return total


@kernel
def conditional_moments(
    mean: np.ndarray, precision: np.ndarray, lo: np.ndarray, hi: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's mean and variance, given its row's exact cells. Intervals count as gaps."""
    width = len(mean)
    room = (np.empty(width, np.intp), np.empty((width, width)), np.empty(width), np.empty(width))
    unknown, root, centre, column = room
    means, variances = lo.copy(), np.zeros(lo.shape)
    for n in range(len(lo)):
        count = _condition((mean, precision), lo[n], hi[n], room)[1]
        for a in range(count):
            means[n, unknown[a]] = centre[a]
            # Column `a` of the root's inverse.
            for b in range(a, count):
                total = 1.0 if b == a else 0.0
                for c in range(a, b):
                    total -= root[b, c] * column[c]
                column[b] = total / root[b, b]
                variances[n, unknown[a]] += column[b] ** 2
    return means, variances


@kernel
def conditional_draws(
    mean: np.ndarray,
    precision: np.ndarray,
    lo: np.ndarray,
    hi: np.ndarray,
    seed: int,
    positions: np.ndarray,
) -> np.ndarray:
    """One joint draw of each row inside its bounds, which depends on `seed` and its position."""
    width, out, stream = len(mean), lo.copy(), np.empty(1, np.uint64)
    room = (np.empty(width, np.intp), np.empty((width, width)), np.empty(width), np.empty(width))
    unknown, root, centre, deviation = room
    # The intervals' precision, with the gaps integrated out.
    marginal = np.empty((width, width))
    for n in range(len(lo)):
        gaps, count = _condition((mean, precision), lo[n], hi[n], room)
        _start(stream, seed, positions[n])
        for a in range(gaps, count):
            for b in range(gaps, a + 1):
                total = 0.0
                for c in range(gaps, b + 1):
                    total += root[a, c] * root[b, c]
                marginal[a, b] = marginal[b, a] = total
        for sweep in range(1 + GIBBS_SWEEPS * (count - gaps > 1)):
            for a in range(count - 1, gaps - 1, -1):
                if sweep == 0:
                    sharpness = root[a, a]
                    shift = -_later(root, deviation, a, count) / sharpness
                else:
                    sharpness, shift = math.sqrt(marginal[a, a]), deviation[a]
                    for b in range(gaps, count):
                        shift -= marginal[a, b] * deviation[b] / marginal[a, a]
                j, middle = unknown[a], centre[a] + shift
                low, high = (lo[n, j] - middle) * sharpness, (hi[n, j] - middle) * sharpness
                deviation[a] = shift + _truncated(stream, low, high) / sharpness
        for a in range(gaps - 1, -1, -1):
            deviation[a] = (_normal(stream) - _later(root, deviation, a, count)) / root[a, a]
        for a in range(count):
            out[n, unknown[a]] = centre[a] + deviation[a]
    return out
