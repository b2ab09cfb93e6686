"""A multivariate normal, conditioned on each row's exact cells: its moments, and draws from it.

A cell is exact where `lo == hi`, and a gap is `(-inf, inf)`. As in the mixtures, the work is done
on the precision matrix, so that only a block as large as the unknown cells is factorised.
"""

import math
from typing import Any

import numpy as np

from givdist.kernels.hashing import uniform
from givdist.kernels.jit import inlined, kernel
from givdist.kernels.moments import quantiles

# The chain starts from a draw of one interval after another, which is already close.
GIBBS_SWEEPS = 8
# Rows take each step of their chains together, since quantiles are quick only in bulk.
_BATCH = 64


def truncated_draws(seed: int, places: Any, mean: Any, std: Any, lo: Any, hi: Any) -> np.ndarray:
    """A draw from each normal on `(lo, hi)`, which depends on `seed` and its integer place."""
    places, a, b = np.broadcast_arrays(places, (lo - mean) / std, (hi - mean) / std)
    scores = quantiles(a.flatten(), b.flatten(), uniform(seed, places).ravel())
    return np.clip(mean + std * scores.reshape(a.shape), lo, hi)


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


def conditional_draws(
    mean: np.ndarray,
    precision: np.ndarray,
    lo: np.ndarray,
    hi: np.ndarray,
    seed: int,
    positions: np.ndarray,
) -> np.ndarray:
    """One joint draw of each row inside its bounds, which depends on `seed` and its position."""
    cells = np.flatnonzero(lo < hi)
    rows, columns = np.divmod(cells, len(mean))
    chained = (np.isfinite(lo.take(cells)) | np.isfinite(hi.take(cells))).any()
    shares = uniform(seed + np.arange(1 + GIBBS_SWEEPS * chained), positions[rows], columns)
    counts = np.bincount(rows, minlength=len(lo))
    return _draw_rows((mean, precision), lo, hi, shares, counts)


@kernel
def _draw_rows(
    normal: Any, lo: np.ndarray, hi: np.ndarray, shares: np.ndarray, counts: np.ndarray
) -> np.ndarray:
    """`shares` are uniform, by sweep and unknown cell. `counts` are those cells in each row."""
    out, width, firsts = lo.copy(), lo.shape[1], np.cumsum(counts) - counts
    most, gaps = counts.max() if len(lo) else 0, np.empty(_BATCH, np.intp)
    unknown, moving = np.empty((_BATCH, most), np.intp), np.empty(_BATCH, np.intp)
    # `marginal` is the intervals' precision, with the gaps integrated out.
    root, marginal = np.empty((_BATCH, most, most)), np.empty((_BATCH, most, most))
    centre, deviation = np.empty((_BATCH, most)), np.empty((_BATCH, width))
    low, high, share, std = np.empty(_BATCH), np.empty(_BATCH), np.empty(_BATCH), np.empty(_BATCH)
    for first in range(0, len(lo), _BATCH):
        own = counts[first : first + _BATCH]
        for r in range(len(own)):
            room = (unknown[r], root[r], centre[r], deviation[r])
            gaps[r] = _condition(normal, lo[first + r], hi[first + r], room)[0]
            _integrate_gaps(root[r], gaps[r], own[r], marginal[r])
        # The intervals one after another, then Gibbs sweeps over them, and last the gaps.
        for sweep in range(len(shares) + 1):
            gibbs, last = 0 < sweep < len(shares), sweep == len(shares)
            for turn in range(1, own.max() + 1):
                size = 0
                for r in range(len(own)):
                    a, n = own[r] - turn, first + r
                    if a < 0 or (a < gaps[r]) != last or (gibbs and own[r] - gaps[r] < 2):
                        continue
                    if gibbs:
                        pull, sharpness = 0.0, math.sqrt(marginal[r, a, a])
                        for b in range(gaps[r], own[r]):
                            pull += marginal[r, a, b] * deviation[r, b]
                        deviation[r, a] -= pull / marginal[r, a, a]
                    else:
                        sharpness = root[r, a, a]
                        deviation[r, a] = -_later(root[r], deviation[r], a, own[r]) / sharpness
                    j, middle = unknown[r, a], centre[r, a] + deviation[r, a]
                    low[size] = (lo[n, j] - middle) * sharpness
                    high[size] = (hi[n, j] - middle) * sharpness
                    share[size] = shares[0 if last else sweep, firsts[n] + a]
                    moving[size], std[size] = r, 1 / sharpness
                    size += 1
                if size:
                    scores = quantiles(low[:size], high[:size], share[:size])
                    for k in range(size):
                        score = min(max(scores[k], low[k]), high[k])
                        deviation[moving[k], own[moving[k]] - turn] += std[k] * score
        for r in range(len(own)):
            for a in range(own[r]):
                out[first + r, unknown[r, a]] = centre[r, a] + deviation[r, a]
    return out


@inlined
def _integrate_gaps(root: np.ndarray, gaps: int, count: int, marginal: np.ndarray) -> None:
    for a in range(gaps, count):
        for b in range(gaps, a + 1):
            total = 0.0
            for c in range(gaps, b + 1):
                total += root[a, c] * root[b, c]
            marginal[a, b] = marginal[b, a] = total
