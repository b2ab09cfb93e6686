"""Many small bounded Newton steps, with their covariances.

Symmetric matrices are packed: entry `(i, j)`, `j <= i`, is at `i (i + 1) / 2 + j`. So a leading
square of a matrix is a prefix of its packing.
"""

from functools import cache
from typing import Any

import numpy as np

from givdist.kernels.elementary import log
from givdist.kernels.jit import borrowing_kernel, inlined, kernel, summing_kernel
from givdist.kernels.lanes import LANES, any_positive, larger, less, load, sqrt, store

# Exchanging every wrong bound at once nearly always ends in a few rounds, but can cycle.
# Exchanging only the first cannot (Murty's rule).
_FULL_EXCHANGES = 6


def packed_size(size: int) -> int:
    return size * (size + 1) // 2


@cache
def triangle(size: int) -> tuple[np.ndarray, np.ndarray]:
    """The row and the column of each packed entry."""
    rows, columns = np.tril_indices(size)
    return rows, columns


@cache
def unpacking(size: int) -> np.ndarray:
    """`packed[..., unpacking(size)]` is the full matrix."""
    rows, columns = triangle(size)
    where = np.empty((size, size), np.intp)
    where[rows, columns] = where[columns, rows] = np.arange(len(rows))
    return where


@cache
def multiplicity(size: int) -> np.ndarray:
    """How often each packed entry occurs in its matrix: `tr(P Q) = (p * q) @ multiplicity`."""
    rows, columns = triangle(size)
    return np.where(rows == columns, 1.0, 2.0)


@kernel
def second_moments(factors: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """For each row `y` of `factors`, with its packed covariance `C` if any: packed `y yᵀ + C`."""
    count, size = factors.shape
    out = np.empty((count, size * (size + 1) // 2), factors.dtype)
    for n in range(count):
        y, own, moments = factors[n], covariance[n], out[n]
        at = np.uintp(0)
        for i in range(size):
            for j in range(i + 1):
                moments[at] = y[i] * y[j]
                at += np.uintp(1)
        for entry in range(len(own)):
            moments[entry] += own[entry]
    return out


def outer_products(factors: np.ndarray) -> np.ndarray:
    return second_moments(factors, factors[:, :0].copy())


@summing_kernel
def packed_times(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Each packed matrix times its row of `vectors`."""
    out = np.empty_like(vectors)
    for n in range(len(vectors)):
        matrix, x, own = matrices[n], vectors[n], out[n]
        at = np.uintp(0)
        for i in range(len(x)):
            total, along = vectors.dtype.type(0), x[i]
            for j in range(i):
                total += matrix[at] * x[j]
                own[j] += matrix[at] * along
                at += np.uintp(1)
            own[i] = total + matrix[at] * along
            at += np.uintp(1)
    return out


@inlined
def packed_at(i: int, j: int) -> int:
    return (i * (i + 1) >> 1) + j if j <= i else (j * (j + 1) >> 1) + i


@inlined
def _to_lanes(source: np.ndarray, first: int, lanes: np.ndarray) -> None:
    for lane in range(LANES):
        row = source[min(first + lane, len(source) - 1)]
        for entry in range(len(lanes)):
            lanes[entry, lane] = row[entry]


@inlined
def _from_lanes(lanes: np.ndarray, first: int, target: np.ndarray) -> None:
    for lane in range(min(LANES, len(target) - first)):
        row = target[first + lane]
        for entry in range(len(lanes)):
            row[entry] = lanes[entry, lane]


@borrowing_kernel
def factorise(hessian: np.ndarray, free: np.ndarray, jitter: float, root: np.ndarray) -> None:
    """The Cholesky factor among the `free` variables, with its diagonal inverted."""
    for i in range(len(free)):
        row, is_free = packed_at(i, 0), load(free, i)
        diagonal = load(hessian, row + i)
        pivot = diagonal
        for j in range(i):
            other = packed_at(j, 0)
            entry = load(hessian, row + j)
            for m in range(j):
                entry -= load(root, row + m) * load(root, other + m)
            entry = entry * load(root, other + j) * is_free
            store(root, row + j, entry)
            pivot -= entry * entry
        store(root, row + i, is_free / sqrt(larger(pivot, diagonal * jitter)))


@borrowing_kernel
def invert(root: np.ndarray, size: int, out: np.ndarray) -> None:
    """The inverse of a matrix from its Cholesky factor, which is used up."""
    for i in range(size):
        row = packed_at(i, 0)
        for j in range(i):
            total = load(root, row + j) * load(root, packed_at(j, j))
            for m in range(j + 1, i):
                total += load(root, row + m) * load(root, packed_at(m, 0) + j)
            store(root, row + j, 0.0 - total * load(root, row + i))
    for i in range(size):
        for j in range(i + 1):
            total = load(root, packed_at(i, i)) * load(root, packed_at(i, 0) + j)
            for m in range(i + 1, size):
                total += load(root, packed_at(m, 0) + i) * load(root, packed_at(m, 0) + j)
            store(out, packed_at(i, 0) + j, total)


@kernel
def inverses(matrices: np.ndarray) -> np.ndarray:
    """The inverse of each of many positive definite matrices, which are not packed."""
    count, size, _ = matrices.shape
    out, packed = np.empty((count, size, size)), size * (size + 1) // 2
    lanes, root, ones = np.empty((packed, LANES)), np.empty((packed, LANES)), np.ones((size, LANES))
    for first in range(0, count, LANES):
        for lane in range(LANES):
            n = min(first + lane, count - 1)
            for i in range(size):
                for j in range(i + 1):
                    lanes[packed_at(i, j), lane] = matrices[n, i, j]
        factorise(lanes, ones, 1e-15, root)
        invert(root, size, lanes)
        for lane in range(min(LANES, count - first)):
            for i in range(size):
                for j in range(size):
                    out[first + lane, i, j] = lanes[packed_at(i, j), lane]
    return out


@inlined
def _row_times(matrix: np.ndarray, i: int, vector: np.ndarray) -> Any:
    total = load(matrix, packed_at(i, 0)) * load(vector, 0)
    for j in range(1, len(vector)):
        total += load(matrix, packed_at(i, j)) * load(vector, j)
    return total


@borrowing_kernel
def _bounded_step(
    hessian: np.ndarray,
    slope: np.ndarray,
    room: np.ndarray,
    jitter: float,
    root: np.ndarray,
    work: np.ndarray,
) -> None:
    """Set `work[0]` to the `d >= room` that minimises `dᵀ H d / 2 - slopeᵀ d`.

    Block principal pivoting: it is exact, so no problem's answer depends on its neighbours'.
    """
    size = len(slope)
    step, free, solved = work[0], work[1], work[2]
    for i in range(size):
        store(free, i, larger(less(load(room, i), 0.0), less(0.0, load(slope, i))))
    for exchange in range(_FULL_EXCHANGES + 8 * size):
        factorise(hessian, free, jitter, root)
        for i in range(size):
            store(step, i, load(room, i) * (1.0 - load(free, i)))
        for i in range(size):
            total = load(slope, i) - _row_times(hessian, i, step)
            for j in range(i):
                total -= load(root, packed_at(i, 0) + j) * load(solved, j)
            store(solved, i, total * load(root, packed_at(i, i)))
        for i in range(size - 1, -1, -1):
            total = load(solved, i)
            for j in range(i + 1, size):
                total -= load(root, packed_at(j, 0) + i) * load(solved, j)
            store(solved, i, total * load(root, packed_at(i, i)))
            store(step, i, load(step, i) + load(solved, i))
        exchanged = less(0.0, 0.0)
        for i in range(size):
            is_free, pull = load(free, i), load(slope, i) - _row_times(hessian, i, step)
            # A pull within rounding of zero must not free a bound, or it would flap for ever.
            pulled = less(1e-12 * larger(load(slope, i), 0.0 - load(slope, i)), pull)
            wrong = is_free * less(load(step, i), load(room, i)) + (1.0 - is_free) * pulled
            if exchange >= _FULL_EXCHANGES:
                wrong = wrong * less(exchanged, 0.5)
            exchanged += wrong
            store(free, i, is_free + wrong * (1.0 - 2.0 * is_free))
        if not any_positive(exchanged):
            break


@kernel
def newton_steps(
    curvature: np.ndarray,
    gradient: np.ndarray,
    factors: np.ndarray,
    lower: np.ndarray,
    prior_mean: np.ndarray,
    prior_precision: np.ndarray,
    prior_weight: np.ndarray,
    stiffness: np.ndarray,
    jitter: float,
    covariance: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """One Newton step for each row `x` of `factors`. Returns the new rows and `log det H`.

    `curvature` is `G`, the weighted sum of the other side's `second_moments`. With `P` the packed
    prior precision times the row's weight, `H = G + P + diag(stiffness)`, and the slope is
    `gradient - P (x - m)`. Only as many variables move as `lower` has
    columns. `covariance` receives `H⁻¹`, if it has columns. One row of `curvature`, `lower`,
    `prior_weight` or `stiffness` serves for all.
    """
    count, size = len(factors), lower.shape[1]
    packed = size * (size + 1) // 2
    moved, log_det = factors.copy(), np.zeros(count)
    sums, hessian = np.empty((packed, LANES)), np.empty((packed, LANES))
    alike = len(curvature) == len(stiffness) == len(prior_weight) == 1
    root, x, work = np.empty((packed, LANES)), np.empty((size, LANES)), np.empty((7, size, LANES))
    slope, room, least, diagonals = work[3], work[4], work[5], work[6]
    weights = np.empty((1, LANES))
    for first in range(0, count, LANES):
        if first < len(curvature):
            _to_lanes(curvature, first, sums)
        _to_lanes(gradient, first, slope)
        _to_lanes(factors, first, x)
        if first < len(lower):
            _to_lanes(lower, first, least)
        if first < len(stiffness):
            _to_lanes(stiffness, first, diagonals)
        _to_lanes(prior_weight, first, weights)
        weight, ridge = load(weights, 0), less(0.0, 0.0) + 1e-100
        for entry in range(packed):
            store(hessian, entry, load(sums, entry) + weight * prior_precision[entry])
        for i in range(size):
            ridge += load(sums, packed_at(i, i)) * (1e-3 / size)
        for i in range(size):
            total = load(slope, i)
            for j in range(size):
                total -= weight * prior_precision[packed_at(i, j)] * (load(x, j) - prior_mean[j])
            store(slope, i, total)
            store(room, i, larger(load(least, i) - load(x, i), -1e100))
            # Rounding in the sums must not make H indefinite. This leaves the optimum in place.
            extra = jitter * (load(sums, packed_at(i, i)) + ridge) + load(diagonals, i)
            store(hessian, packed_at(i, i), load(hessian, packed_at(i, i)) + extra)
        _bounded_step(hessian, slope, room, jitter, root, work)
        for i in range(size):
            store(slope, i, larger(load(x, i) + load(work[0], i), load(least, i)))
            store(room, i, 1.0)
        _from_lanes(slope, first, moved)
        if covariance.shape[1] and alike and first:
            for n in range(first, min(first + LANES, count)):
                log_det[n] = log_det[0]
                for entry in range(packed):
                    covariance[n, entry] = covariance[0, entry]
        elif covariance.shape[1]:
            factorise(hessian, room, jitter, root)
            own = log_det[first : first + LANES]
            for i in range(size):
                pivots = root[packed_at(i, i)]
                for lane in range(len(own)):
                    own[lane] -= 2 * log(pivots[lane])
            invert(root, size, hessian)
            _from_lanes(hessian, first, covariance)
    return moved, log_det
