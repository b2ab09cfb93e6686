"""The matrix products of a sparse tile. A dense tile leaves these to BLAS."""

from typing import Any

import numpy as np

from givdist.kernels.elementary import choose, prefetch
from givdist.kernels.jit import inlined, kernel, summing_kernel

# Cells meet their columns in no order, so each column is asked for this many cells early.
_AHEAD = 24
_CACHE_LINE = 64


@inlined
def _fetch_ahead(by_column: np.ndarray, columns: np.ndarray, cell: int) -> None:
    size = by_column.strides[0]
    byte = np.intp(columns[np.uintp(min(cell + _AHEAD, len(columns) - 1))]) * size
    last = byte + size - 1
    while byte < last:
        prefetch(by_column, byte)
        byte += _CACHE_LINE
    prefetch(by_column, last)


@summing_kernel
def sampled_product(
    starts: np.ndarray, columns: np.ndarray, left: np.ndarray, right: np.ndarray
) -> np.ndarray:
    """`left @ right.T` at the listed cells."""
    out = np.empty(len(columns), left.dtype)
    for i in range(len(left)):
        for cell in range(starts[i], starts[i + 1]):
            _fetch_ahead(right, columns, cell)
            j = columns[cell]
            total = left.dtype.type(0)
            for r in range(left.shape[1]):
                total += left[i, r] * right[j, r]
            out[cell] = total
    return out


@inlined
def _term(columns: np.ndarray, weights: np.ndarray, cell: int, stop: int) -> tuple[Any, Any]:
    """A cell's weight and column. Past the row's end, the weight is 0."""
    last = min(cell, stop - 1)
    return choose(cell < stop, weights[last], 0.0), columns[last]


@kernel
def gather_rows(
    starts: np.ndarray, columns: np.ndarray, weights: np.ndarray, right: np.ndarray
) -> np.ndarray:
    """`weights @ right`."""
    out = np.zeros((len(starts) - 1, right.shape[1]), right.dtype)
    for i in range(len(out)):
        own, stop = out[i], starts[i + 1]
        # Four cells at a time keep more reads in flight, and write the sums a quarter as often.
        for cell in range(starts[i], stop, 4):
            for each in range(4):
                _fetch_ahead(right, columns, cell + each)
            wa, a = _term(columns, weights, cell, stop)
            wb, b = _term(columns, weights, cell + 1, stop)
            wc, c = _term(columns, weights, cell + 2, stop)
            wd, d = _term(columns, weights, cell + 3, stop)
            for r in range(len(own)):
                own[r] += wa * right[a, r] + wb * right[b, r] + wc * right[c, r] + wd * right[d, r]
    return out


@kernel
def scatter_columns(
    starts: np.ndarray, columns: np.ndarray, weights: np.ndarray, left: np.ndarray, out: np.ndarray
) -> None:
    """`out += weights.T @ left`."""
    for i in range(len(left)):
        for cell in range(starts[i], starts[i + 1]):
            _fetch_ahead(out, columns, cell)
            j, weight = columns[cell], weights[cell]
            for r in range(left.shape[1]):
                out[j, r] += weight * left[i, r]
