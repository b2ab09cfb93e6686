"""The deep network, a row at a time: its predictions, and the slopes of its loss. All in float32.

Only the units that are active take part, which is a minority of them.
"""

import math
from typing import NamedTuple

import numpy as np

from givdist.kernels.jit import borrowing_kernel, inlined, kernel, summing_kernel
from givdist.kernels.strips import aligned_copy, gather, scatter

# The network changes the log of a standard deviation by no more than this.
MOST_RESCALING = 5.0
# A shift is measured in this many of the linear estimate's standard deviations, up to the column's.
# So where the linear estimate is all but exact, the network cannot spoil it.
SHIFT_REACH = 4.0
# In standard deviations. A larger miss pulls no harder.
LARGEST_PULL = 30.0
_ZERO = np.float32(0)


class Encoded(NamedTuple):
    """Rows as the network sees them, and the linear normal for each unknown cell."""

    inputs: np.ndarray
    entries: np.ndarray
    mean: np.ndarray
    std: np.ndarray


class Layers(NamedTuple):
    """Weights, or something for each weight. Every matrix has a column for each hidden unit.

    `last` has a row for each column's shift, and then one for each column's rescaling.
    """

    embeddings: np.ndarray
    first: np.ndarray
    second: np.ndarray
    last: np.ndarray
    first_bias: np.ndarray
    second_bias: np.ndarray
    last_bias: np.ndarray


class _Signal(NamedTuple):
    """A layer's `sums`, and its `active` units with their `values`, at the front of each."""

    sums: np.ndarray
    active: np.ndarray
    values: np.ndarray


class _Room(NamedTuple):
    first: _Signal
    second: _Signal
    back: _Signal
    every_input: np.ndarray
    ones: np.ndarray

    @classmethod
    def of(cls, weights: Layers) -> _Room:
        (inputs, units), size = weights.first.shape, max(weights.first.shape)
        first, second, back = (
            _Signal(aligned_copy(np.zeros(units)), np.zeros(size, np.intp), np.zeros(size, "f4"))
            for _ in range(3)
        )
        return cls(first, second, back, np.arange(inputs), np.ones(inputs, np.float32))


@kernel
def find_bins(edges: np.ndarray, values: np.ndarray, known: np.ndarray) -> np.ndarray:
    """How many of its column's `edges` a value reaches, or for a gap one more than there are.

    Each column has one edge fewer than a power of two.
    """
    bins, count = np.zeros(values.shape, np.intp), edges.shape[1] + 1
    for j in range(values.shape[1]):
        # All the rows take each step together, so that none waits for its last one.
        step = count // 2
        while step:
            for n in range(len(values)):
                bins[n, j] += step * (edges[j, np.uintp(bins[n, j] + step - 1)] <= values[n, j])
            step //= 2
    return np.where(known, bins, count)


@inlined
def _rectify(signal: _Signal) -> int:
    """Returns how many units are active."""
    sums, count = signal.sums, 0
    for h in range(len(sums)):
        sums[h] = sums[h] if sums[h] > _ZERO else _ZERO
    for h in range(len(sums)):
        signal.active[np.uintp(count)], signal.values[np.uintp(count)] = h, sums[h]
        count += sums[h] > _ZERO
    return count


@inlined
def _forward(weights: Layers, rows: Encoded, n: int, room: _Room) -> tuple[int, int]:
    """Fill in both hidden layers for row `n`. Returns how many units of each are active."""
    for h in range(len(weights.first_bias)):
        room.first.sums[h] = weights.first_bias[h]
    for h in range(len(weights.second_bias)):
        room.second.sums[h] = weights.second_bias[h]
    gather(room.first.sums, weights.embeddings, rows.entries[n], room.ones)
    gather(room.first.sums, weights.first, room.every_input, rows.inputs[n])
    count = _rectify(room.first)
    gather(room.second.sums, weights.second, room.first.active[:count], room.first.values)
    return count, _rectify(room.second)


@inlined
def _normal(
    weights: Layers, rows: Encoded, n: int, j: int, active: np.ndarray, values: np.ndarray
) -> tuple[float, float, float]:
    """A cell's mean and standard deviation, and the unit of its shift."""
    other = j + rows.mean.shape[1]
    shift, rescaling = weights.last_bias[j], weights.last_bias[other]
    for k in range(len(active)):
        shift += values[k] * weights.last[j, np.uintp(active[k])]
        rescaling += values[k] * weights.last[other, np.uintp(active[k])]
    unit = min(rows.std[n, j] * SHIFT_REACH, 1.0)
    factor = math.exp(min(max(rescaling, -MOST_RESCALING), MOST_RESCALING))
    return rows.mean[n, j] + unit * shift, rows.std[n, j] * factor, unit


@borrowing_kernel
def _predict(
    weights: Layers, rows: Encoded, wanted: np.ndarray, room: _Room, out: np.ndarray
) -> None:
    for n in range(len(wanted)):
        active = room.second.active[: _forward(weights, rows, n, room)[1]]
        for j in range(wanted.shape[1]):
            if wanted[n, j]:
                mean, std, _ = _normal(weights, rows, n, j, active, room.second.values)
                out[0, n, j], out[1, n, j] = mean, std


def predict(weights: Layers, rows: Encoded, wanted: np.ndarray) -> np.ndarray:
    """The means of the `wanted` cells, and their standard deviations."""
    out = np.zeros((2, *wanted.shape))
    _predict(weights, rows, wanted, _Room.of(weights), out)
    return out


@inlined
def _through_rectifier(slopes: np.ndarray, outputs: np.ndarray, bias: np.ndarray) -> None:
    for h in range(len(slopes)):
        slopes[h] = slopes[h] if outputs[h] > _ZERO else _ZERO
    for h in range(len(slopes)):
        bias[h] += slopes[h]


@borrowing_kernel
def _add_slopes(
    weights: Layers,
    transposed: np.ndarray,
    rows: Encoded,
    targets: np.ndarray,
    room: _Room,
    out: Layers,
) -> None:
    width, (slopes, outputs, pulls) = targets.shape[1], room.back
    for n in range(len(targets)):
        counts, count = _forward(weights, rows, n, room), 0
        first, second = room.first.active[: counts[0]], room.second.active[: counts[1]]
        for j in range(width):
            if not math.isnan(targets[n, j]):
                mean, std, unit = _normal(weights, rows, n, j, second, room.second.values)
                miss = min(max((mean - targets[n, j]) / std, -LARGEST_PULL), LARGEST_PULL)
                # The normal likelihood would neglect the uncertain cells, where most of the error
                # lies, and the squared error the precise ones. This lies between the two.
                outputs[count], pulls[count] = j, miss * unit * math.sqrt(std + 0.05)
                outputs[count + 1], pulls[count + 1] = j + width, 0.1 * max(1 - miss**2, -8.0)
                count += 2
        for k in range(count):
            out.last_bias[outputs[k]] += pulls[k]
        scatter(room.second.sums, out.last, outputs[:count], pulls)
        slopes[:] = 0
        gather(slopes, weights.last, outputs[:count], pulls)
        _through_rectifier(slopes, room.second.sums, out.second_bias)
        scatter(slopes, out.second, first, room.first.values)
        for k in range(len(second)):
            pulls[k] = slopes[np.uintp(second[k])]
        slopes[:] = 0
        gather(slopes, transposed, second, pulls)
        _through_rectifier(slopes, room.first.sums, out.first_bias)
        scatter(slopes, out.first, room.every_input, rows.inputs[n])
        scatter(slopes, out.embeddings, rows.entries[n], room.ones)


def add_slopes(weights: Layers, rows: Encoded, targets: np.ndarray, out: Layers) -> None:
    """Add to `out` the slopes of the loss on the `targets` that are not NaN."""
    _add_slopes(weights, aligned_copy(weights.second.T), rows, targets, _Room.of(weights), out)


@kernel
def adam_step(
    weights: np.ndarray,
    slopes: np.ndarray,
    momentum: np.ndarray,
    squares: np.ndarray,
    rate: np.float32,
    fresh: np.float32,
) -> None:
    """Adam on flat arrays. `fresh` is the share of a new square in their average."""
    # Without it, the averages of an entry that is seldom used decay into slow subnormal numbers.
    tiny = np.float32(1e-6)
    for i in range(len(weights)):
        momentum[i] += np.float32(0.1) * (slopes[i] + tiny * tiny - momentum[i])
        squares[i] += fresh * (slopes[i] * slopes[i] + tiny - squares[i])
        weights[i] -= rate * momentum[i] / np.sqrt(squares[i])


@summing_kernel
def shrink_rows(table: np.ndarray, step: float, knee: float) -> None:
    """Take `step` off each row's root mean square, down to zero; less where that is over `knee`.

    It is the group lasso's step, with a logarithmic penalty.
    """
    for n in range(len(table)):
        total = _ZERO
        for h in range(table.shape[1]):
            total += table[n, h] * table[n, h]
        size = math.sqrt(total / table.shape[1]) + 1e-12
        kept = np.float32(max(1 - step / (size * (1 + size / knee)), 0))
        for h in range(table.shape[1]):
            table[n, h] *= kept
