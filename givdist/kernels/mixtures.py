"""Mixtures of Student t distributions, conditioned on the known cells of each row.

Components lie across the lanes, `LANES` to a group, since they all share the row's gaps. The work
is done on precision matrices, so that only a block as large as the gaps has to be factorised.
"""

from typing import Any

import numpy as np

from givdist.kernels.elementary import choose, decay, log
from givdist.kernels.jit import borrowing_kernel, inlined
from givdist.kernels.lanes import LANES, aligned, any_positive, larger, load, store
from givdist.kernels.solves import factorise, invert, packed_at

# Most components of a fine mixture are far from any one row, and need not count it.
NEGLIGIBLE_SHARE = 1e-6
# Rows meet a group in batches, so that its matrices come into the cache once for them all.
_BATCH = 8


@inlined
def _condition(
    row: np.ndarray,
    gaps: np.ndarray,
    mean: np.ndarray,
    precision: np.ndarray,
    deviation: np.ndarray,
    covariance: np.ndarray,
    work: np.ndarray,
) -> tuple[Any, Any]:
    """For one group: the completed row less the mean, and the covariance of its gaps.

    Returns the known cells' squared distance from the mean, and the root of
    the determinant of `covariance`. `work[0]` must be all ones.
    """
    width, count = len(row), len(gaps)
    ones, root, pull = work[0], work[1], work[2]
    for j in range(width):
        store(deviation, j, row[j] - load(mean, j))
    for j in gaps:
        store(deviation, j, 0.0)
    for a in range(count):
        total = load(precision, packed_at(gaps[a], 0)) * load(deviation, 0)
        for j in range(1, width):
            total += load(precision, packed_at(gaps[a], j)) * load(deviation, j)
        store(pull, a, total)
        for b in range(a + 1):
            store(covariance, packed_at(a, b), load(precision, packed_at(gaps[a], gaps[b])))
    factorise(covariance, ones[:count], 1e-14, root)
    volume = load(ones, 0)
    for a in range(count):
        volume = volume * load(root, packed_at(a, a))
    invert(root, count, covariance)
    for a in range(count):
        total = load(covariance, packed_at(a, 0)) * load(pull, 0)
        for b in range(1, count):
            total += load(covariance, packed_at(a, b)) * load(pull, b)
        store(deviation, gaps[a], 0.0 - total)
    distance = load(ones, 0) * 0.0
    for i in range(width):
        first = packed_at(i, 0)
        total = load(precision, first + i) * load(deviation, i) * 0.5
        for j in range(i):
            total += load(precision, first + j) * load(deviation, j)
        distance += total * load(deviation, i)
    return larger(distance * 2.0, 0.0), volume


@inlined
def _normalise(shares: np.ndarray, edges: np.ndarray) -> None:
    """From log densities to shares that add up to 1 within each mixture."""
    for m in range(len(edges) - 1):
        own, top, total = shares[edges[m] : edges[m + 1]], -np.inf, 0.0
        for c in range(len(own)):
            top = choose(own[c] > top, own[c], top)
        for c in range(len(own)):
            own[c] = decay(top - own[c])
        for c in range(len(own)):
            total += own[c]
        for c in range(len(own)):
            own[c] *= 1 / total


@inlined
def _add_moments(
    mean: np.ndarray,
    deviation: np.ndarray,
    covariance: np.ndarray,
    gaps: np.ndarray,
    share: Any,
    scale: Any,
    out: np.ndarray,
) -> None:
    """For one group: each component's part in the mean of each gap, and in its mean square."""
    for a in range(len(gaps)):
        value = load(mean, gaps[a]) + load(deviation, gaps[a])
        store(out, 2 * a, share * value)
        store(out, 2 * a + 1, share * (value * value + scale * load(covariance, packed_at(a, a))))


@inlined
def _add_statistics(
    deviation: np.ndarray,
    covariance: np.ndarray,
    gaps: np.ndarray,
    spread: np.ndarray,
    share: Any,
    scale: Any,
    out: np.ndarray,
) -> None:
    width, weight = len(spread), share / scale
    store(deviation, width, 1.0)
    for i in range(width + 1):
        first, weighted = packed_at(i, 0), load(deviation, i) * weight
        for j in range(i + 1):
            store(out, first + j, load(out, first + j) + weighted * load(deviation, j))
    for a in range(len(gaps)):
        for b in range(a + 1):
            at = packed_at(gaps[a], gaps[b])
            store(out, at, load(out, at) + share * load(covariance, packed_at(a, b)))
    for j in range(width):
        if spread[j]:
            store(out, packed_at(j, j), load(out, packed_at(j, j)) + share * spread[j])
    store(out, len(out) - 1, load(out, len(out) - 1) + share)


@borrowing_kernel
def _condition_rows(
    rows: Any, mixtures: Any, freedom: float, moments: np.ndarray, sums: np.ndarray, room: Any
) -> None:
    (values, known, spread), (means, precisions, priors, edges) = rows, mixtures
    deviations, covariances, shares, scales, work, parts, places, counts = room
    groups, width = len(means), values.shape[1]
    for j in range(width):
        store(work[0], j, 1.0)
    for first in range(0, len(values), _BATCH):
        size = min(_BATCH, len(values) - first)
        for r in range(size):
            counts[r] = 0
            for j in range(width):
                places[r, counts[r]] = j
                counts[r] += not known[first + r, j]
        for g in range(groups):
            for r in range(size):
                distance, volume = _condition(
                    values[first + r],
                    places[r, : counts[r]],
                    means[g],
                    precisions[g],
                    deviations[r, g],
                    covariances[r, g],
                    work,
                )
                store(scales[r], g, (distance + freedom) / (freedom + width - counts[r]))
                store(shares[r], g, volume)
        for r in range(size):
            own, scale, degrees = shares[r], scales[r], freedom + width - counts[r]
            for c in range(len(own)):
                own[c] = priors[c] + log(own[c]) - degrees / 2 * log(scale[c])
            _normalise(own, edges)
            own[edges[-1] :] = 0
        for r in range(size if moments.size else 0):
            gaps = places[r, : counts[r]]
            for g in range(groups):
                found = (deviations[r, g], covariances[r, g], gaps)
                _add_moments(means[g], *found, load(shares[r], g), load(scales[r], g), parts[g])
            for m in range(len(edges) - 1):
                for a in range(len(gaps)):
                    mean = square = 0.0
                    for c in range(edges[m], edges[m + 1]):
                        g, lane = c // LANES, c % LANES
                        mean += parts[g, 2 * a, lane]
                        square += parts[g, 2 * a + 1, lane]
                    moments[0, m, first + r, gaps[a]] = mean
                    moments[1, m, first + r, gaps[a]] = square
        for g in range(len(sums)):
            for r in range(size):
                share = load(shares[r], g)
                if any_positive(share - NEGLIGIBLE_SHARE):
                    found = (deviations[r, g], covariances[r, g], places[r, : counts[r]])
                    _add_statistics(*found, spread[first + r], share, load(scales[r], g), sums[g])


def condition_mixtures(
    rows: tuple[np.ndarray, ...],
    mixtures: tuple[np.ndarray, ...],
    freedom: float,
    moments: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Either output may be empty.

    `rows` are the values, which are known, and their variances. `mixtures` are the means, the
    precisions, the log weights and the edges: mixture `m` is the components from `edges[m]` on.

    `moments[:, m, n]` receives the mean and the mean square of each gap in row `n`. `sums` gains
    what EM needs: the packed outer product of `(deviation, 1)`, and then the component's share.
    """
    (groups, packed, _), width = mixtures[1].shape, rows[0].shape[1]
    room = (
        aligned(_BATCH, groups, width + 1, LANES),
        aligned(_BATCH, groups, packed, LANES),
        aligned(_BATCH, groups * LANES),
        aligned(_BATCH, groups * LANES),
        aligned(3, packed, LANES),
        aligned(groups, 2 * width, LANES),
        np.empty((_BATCH, width), np.intp),
        np.empty(_BATCH, np.intp),
    )
    _condition_rows(rows, mixtures, freedom, moments, sums, room)
