"""Mixtures of Student t distributions, conditioned on the known cells of each row.

Components lie across the lanes, `LANES` to a group, since they all share the row's gaps. The work
is done on precision matrices, so that only a block as large as the gaps has to be factorised.
"""

import numpy as np

from givdist.kernels.elementary import decay, log
from givdist.kernels.jit import inlined, kernel
from givdist.kernels.lanes import LANES, any_positive, load, store
from givdist.kernels.solves import factorise, invert, packed_at

# Most components of a fine mixture are far from any one row, and need not count it.
NEGLIGIBLE_SHARE = 1e-6


@kernel
def _condition(
    row: np.ndarray,
    gaps: np.ndarray,
    mean: np.ndarray,
    precision: np.ndarray,
    deviation: np.ndarray,
    covariance: np.ndarray,
    measures: np.ndarray,
    work: np.ndarray,
) -> None:
    """For one group: the completed row less the mean, and the covariance of its gaps.

    `measures` receives the known cells' squared distance from the mean, and the log of the root
    of the determinant of `covariance`. `work[0]` must be all ones.
    """
    width, count = len(row), len(gaps)
    ones, root, pull = work[0], work[1], work[2]
    for j in range(width):
        store(deviation, j, row[j] - load(mean, j))
    for j in gaps:
        store(deviation, j, 0.0)
    store(measures, 1, 0.0)
    for a in range(count):
        total = load(precision, packed_at(gaps[a], 0)) * load(deviation, 0)
        for j in range(1, width):
            total += load(precision, packed_at(gaps[a], j)) * load(deviation, j)
        store(pull, a, total)
        for b in range(a + 1):
            store(covariance, packed_at(a, b), load(precision, packed_at(gaps[a], gaps[b])))
    factorise(covariance, ones[:count], 1e-14, root)
    for a in range(count):
        for lane in range(LANES):
            measures[1, lane] += log(root[packed_at(a, a), lane])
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
    store(measures, 0, distance * 2.0)


@inlined
def _normalise(shares: np.ndarray, edges: np.ndarray) -> None:
    """From log densities to shares that add up to 1 within each mixture."""
    for m in range(len(edges) - 1):
        top, total = -np.inf, 0.0
        for c in range(edges[m], edges[m + 1]):
            top = max(top, shares[c])
        for c in range(edges[m], edges[m + 1]):
            shares[c] = decay(top - shares[c])
            total += shares[c]
        for c in range(edges[m], edges[m + 1]):
            shares[c] /= total


@kernel
def condition_mixtures(
    values: np.ndarray,
    known: np.ndarray,
    means: np.ndarray,
    precisions: np.ndarray,
    log_weights: np.ndarray,
    edges: np.ndarray,
    freedom: float,
    moments: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Mixture `m` is the components `edges[m]:edges[m + 1]`. Either output may be empty.

    `moments[:, m, n]` receives the mean and the mean square of each gap in row `n`. `sums` gains
    what EM needs: the packed outer product of `(deviation, 1)`, and then the component's share.
    """
    groups, width, packed = len(means), values.shape[1], precisions.shape[1]
    deviations, covariances = np.empty((groups, width + 1, LANES)), np.empty(precisions.shape)
    measures, work = np.empty((2, LANES)), np.empty((3, packed, LANES))
    shares, scales = np.empty((groups, LANES)), np.empty((groups, LANES))
    flat, places = shares.reshape(groups * LANES), np.empty(width, np.intp)
    for j in range(width):
        store(work[0], j, 1.0)
    for n in range(len(values)):
        count = 0
        for j in range(width):
            places[count] = j
            count += not known[n, j]
        gaps, degrees = places[:count], freedom + width - count
        for g in range(groups):
            _condition(
                values[n],
                gaps,
                means[g],
                precisions[g],
                deviations[g],
                covariances[g],
                measures,
                work,
            )
            for lane in range(LANES):
                spread = freedom + abs(measures[0, lane])
                scales[g, lane] = spread / degrees
                peak = log_weights[g, lane] + measures[1, lane]
                shares[g, lane] = peak - degrees / 2 * log(spread)
        _normalise(flat, edges)
        flat[edges[-1] :] = 0
        for m in range(moments.shape[1]):
            for c in range(edges[m], edges[m + 1]):
                g, lane = c // LANES, c % LANES
                for a in range(count):
                    value = means[g, gaps[a], lane] + deviations[g, gaps[a], lane]
                    variance = scales[g, lane] * covariances[g, packed_at(a, a), lane]
                    moments[0, m, n, gaps[a]] += flat[c] * value
                    moments[1, m, n, gaps[a]] += flat[c] * (value * value + variance)
        for g in range(len(sums)):
            own, deviation, share = sums[g], deviations[g], load(shares, g)
            if not any_positive(share - NEGLIGIBLE_SHARE):
                continue
            store(deviation, width, 1.0)
            for i in range(width + 1):
                first, weighted = packed_at(i, 0), load(deviation, i) * share / load(scales, g)
                for j in range(i + 1):
                    store(own, first + j, load(own, first + j) + weighted * load(deviation, j))
            for a in range(count):
                for b in range(a + 1):
                    at = packed_at(gaps[a], gaps[b])
                    store(own, at, load(own, at) + share * load(covariances[g], packed_at(a, b)))
            store(own, len(own) - 1, load(own, len(own) - 1) + share)
