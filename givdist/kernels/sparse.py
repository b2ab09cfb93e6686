"""The matrix products of a sparse tile. A dense tile leaves these to BLAS."""

import numpy as np

from givdist.kernels.jit import kernel, summing_kernel


@summing_kernel
def sampled_product(
    starts: np.ndarray, columns: np.ndarray, left: np.ndarray, right: np.ndarray
) -> np.ndarray:
    """`left @ right.T` at the listed cells."""
    out = np.empty(len(columns), left.dtype)
    for i in range(len(left)):
        for cell in range(starts[i], starts[i + 1]):
            j = columns[cell]
            total = left.dtype.type(0)
            for r in range(left.shape[1]):
                total += left[i, r] * right[j, r]
            out[cell] = total
    return out


@kernel
def gather_rows(
    starts: np.ndarray, columns: np.ndarray, weights: np.ndarray, right: np.ndarray
) -> np.ndarray:
    """`weights @ right`."""
    out = np.zeros((len(starts) - 1, right.shape[1]), right.dtype)
    for i in range(len(out)):
        for cell in range(starts[i], starts[i + 1]):
            j, weight = columns[cell], weights[cell]
            for r in range(right.shape[1]):
                out[i, r] += weight * right[j, r]
    return out


@kernel
def scatter_columns(
    starts: np.ndarray, columns: np.ndarray, weights: np.ndarray, left: np.ndarray, out: np.ndarray
) -> None:
    """`out += weights.T @ left`."""
    for i in range(len(left)):
        for cell in range(starts[i], starts[i + 1]):
            j, weight = columns[cell], weights[cell]
            for r in range(left.shape[1]):
                out[j, r] += weight * left[i, r]
