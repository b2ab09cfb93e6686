"""The matrix products of a sparse tile. A dense tile leaves these to BLAS."""

from typing import Any

import numpy as np

from givdist.kernels.elementary import choose, prefetch
from givdist.kernels.jit import inlined, kernel, summing_kernel

# Positions are unsigned, since Numba would otherwise test each for counting from the end.
_ONE, _LINE = np.uintp(1), np.uintp(64)
# Cells meet their columns in no order, so each column is asked for this many cells early.
_AHEAD = np.uintp(24)


@inlined
def _column(by_column: np.ndarray, columns: np.ndarray, cell: Any) -> Any:
    """A cell's column, or past the end the last cell's. A later one's numbers are fetched."""
    last, size = np.uintp(len(columns) - 1), np.uintp(by_column.strides[0])
    first_byte = columns[min(cell + _AHEAD, last)] * size
    prefetch(by_column, first_byte)
    prefetch(by_column, first_byte + size - _ONE)
    if size > _LINE + _LINE:
        for byte in range(first_byte + _LINE, first_byte + size, _LINE):
            prefetch(by_column, byte)
    return columns[min(cell, last)]


@inlined
def _four(first: Any) -> tuple[Any, Any, Any, Any]:
    """Four cells at a time keep more reads in flight, and share the cost of a short loop."""
    cell = np.uintp(first)
    return cell, cell + _ONE, cell + np.uintp(2), cell + np.uintp(3)


@inlined
def _four_columns(by_column: np.ndarray, columns: np.ndarray, first: int) -> Any:
    a, b, c, d = _four(first)
    return (
        _column(by_column, columns, a),
        _column(by_column, columns, b),
        _column(by_column, columns, c),
        _column(by_column, columns, d),
    )


@summing_kernel
def sampled_product(
    starts: np.ndarray, columns: np.ndarray, left: np.ndarray, right: np.ndarray
) -> np.ndarray:
    """`left @ right.T` at the listed cells."""
    # What is written past a row's end is put right by the next row, or cut off.
    out = np.empty(len(columns) + 3, left.dtype)
    for i in range(len(left)):
        for first in range(starts[i], starts[i + 1], 4):
            a, b, c, d = _four_columns(right, columns, first)
            sum_a = sum_b = sum_c = sum_d = left.dtype.type(0)
            for r in range(left.shape[1]):
                sum_a += left[i, r] * right[a, r]
                sum_b += left[i, r] * right[b, r]
                sum_c += left[i, r] * right[c, r]
                sum_d += left[i, r] * right[d, r]
            at = _four(first)
            out[at[0]], out[at[1]], out[at[2]], out[at[3]] = sum_a, sum_b, sum_c, sum_d
    return out[:-3]


@inlined
def _weight(weights: np.ndarray, cell: Any, stop: Any) -> Any:
    """Past the row's end, 0."""
    return choose(cell < stop, weights[min(cell, stop - _ONE)], 0.0)


@kernel
def gather_rows(
    starts: np.ndarray, columns: np.ndarray, weights: np.ndarray, right: np.ndarray
) -> np.ndarray:
    """`weights @ right`."""
    out = np.zeros((len(starts) - 1, right.shape[1]), right.dtype)
    for i in range(len(out)):
        own, stop = out[i], np.uintp(starts[i + 1])
        for first in range(starts[i], starts[i + 1], 4):
            (a, b, c, d), at = _four_columns(right, columns, first), _four(first)
            wa, wb = weights[at[0]], _weight(weights, at[1], stop)
            wc, wd = _weight(weights, at[2], stop), _weight(weights, at[3], stop)
            for r in range(len(own)):
                own[r] += wa * right[a, r] + wb * right[b, r] + wc * right[c, r] + wd * right[d, r]
    return out


@kernel
def scatter_columns(
    starts: np.ndarray, columns: np.ndarray, weights: np.ndarray, left: np.ndarray, out: np.ndarray
) -> None:
    """`out += weights.T @ left`."""
    for i in range(len(left)):
        for cell in range(np.uintp(starts[i]), np.uintp(starts[i + 1])):
            j, weight = _column(out, columns, cell), weights[cell]
            for r in range(left.shape[1]):
                out[j, r] += weight * left[i, r]
