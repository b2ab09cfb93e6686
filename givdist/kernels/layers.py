"""The parts of a deep network's training that are not matrix products. All are in float32."""

import numpy as np

from givdist.kernels.jit import kernel

_ZERO = np.float32(0)


@kernel
def find_bins(edges: np.ndarray, values: np.ndarray, known: np.ndarray) -> np.ndarray:
    """How many of its column's `edges` a value reaches, or for a gap one more than there are.

    Each column has one edge fewer than a power of two.
    """
    bins, count = np.empty(values.shape, np.intp), edges.shape[1] + 1
    for n in range(len(values)):
        for j in range(values.shape[1]):
            at, step = 0, count // 2
            while step:
                at += step * (edges[j, at + step - 1] <= values[n, j])
                step //= 2
            bins[n, j] = at if known[n, j] else count
    return bins


@kernel
def add_embeddings(table: np.ndarray, entries: np.ndarray, sums: np.ndarray) -> None:
    """Add to each row of `sums` its `entries` in the table."""
    for n in range(len(entries)):
        for entry in entries[n]:
            for h in range(sums.shape[1]):
                sums[n, h] += table[np.uintp(entry), h]


@kernel
def embedding_slopes(slopes: np.ndarray, entries: np.ndarray, table: np.ndarray) -> None:
    """The transpose of `add_embeddings`: add each row of `slopes` to its `entries`."""
    for n in range(len(entries)):
        for entry in entries[n]:
            for h in range(slopes.shape[1]):
                table[np.uintp(entry), h] += slopes[n, h]


@kernel
def rectify(sums: np.ndarray, bias: np.ndarray) -> None:
    for n in range(len(sums)):
        for h in range(len(bias)):
            total = sums[n, h] + bias[h]
            sums[n, h] = total if total > _ZERO else _ZERO


@kernel
def rectified_slopes(slopes: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """Carry `slopes` back through `rectify`. Returns the slopes of the bias."""
    bias = np.zeros(slopes.shape[1], np.float32)
    for n in range(len(slopes)):
        for h in range(len(bias)):
            slopes[n, h] = slopes[n, h] if outputs[n, h] > _ZERO else _ZERO
            bias[h] += slopes[n, h]
    return bias


@kernel
def adam_step(
    weights: np.ndarray,
    slopes: np.ndarray,
    momentum: np.ndarray,
    squares: np.ndarray,
    settings: np.ndarray,
) -> None:
    """AdamW on flat arrays. `settings` are the step, the decay, and the share of a new square."""
    rate, kept, fresh = settings[0], np.float32(1) - settings[1], settings[2]
    # Without it, the averages of an entry that is seldom used decay into slow subnormal numbers.
    tiny = np.float32(1e-6)
    for i in range(len(weights)):
        momentum[i] += np.float32(0.1) * (slopes[i] + tiny * tiny - momentum[i])
        squares[i] += fresh * (slopes[i] * slopes[i] + tiny - squares[i])
        weights[i] = kept * weights[i] - rate * momentum[i] / np.sqrt(squares[i])
