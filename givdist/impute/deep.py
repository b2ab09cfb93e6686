"""One network for every column and every pattern of gaps, for tables with rows enough to train it.

It is a leave-one-out network at scale: known cells are hidden at random, and it learns to correct
the linear estimate of each from the rest of its row.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from givdist.impute.cells import LEAST_ROWS, RowValues
from givdist.impute.prediction import Normals
from givdist.kernels.conditionals import conditional_moments
from givdist.kernels.layers import add_embeddings, find_bins, rectify
from givdist.runtime.graph import usable

# Each cell is looked up among coarse bins, which rows share, and fine ones, which tell apart values
# such as two departure times.
COARSE_BINS, MOST_BINS, ROWS_PER_BIN = 16, 512, 100
# The bins of all the columns together. More would make each step of training slow.
MOST_ENTRIES = 8192
# The covariance is that of a Student t with this many degrees of freedom.
FREEDOM, REWEIGHINGS = 8, 5
# The network changes the log of a standard deviation by no more than this.
MOST_RESCALING = 5.0
LEAST_VARIANCE = 1e-8
# A shift is measured in this many of the linear estimate's standard deviations, up to the column's.
SHIFT_REACH = 4.0


class Encoded(NamedTuple):
    """Rows as the network sees them, and the linear normal for each unknown cell."""

    inputs: np.ndarray
    entries: np.ndarray
    mean: np.ndarray
    std: np.ndarray


@dataclass(frozen=True)
class Encoder:
    """`entries[j, bin]` are the rows of the embeddings for column `j`: a coarse and a fine one."""

    mean: np.ndarray
    precision: np.ndarray
    whitening: np.ndarray
    edges: np.ndarray
    entries: np.ndarray

    @classmethod
    def of(cls, table: np.ndarray, height: int) -> Self:
        """From a sample of complete rows, out of `height`."""
        (count, width), weights = table.shape, np.ones(len(table))
        for _ in range(REWEIGHINGS):
            mean = np.average(table, 0, weights)
            covariance = (table - mean).T * weights @ (table - mean) / count
            variances, axes = np.linalg.eigh(covariance + 1e-6 * np.eye(width))
            whitening = axes / np.sqrt(variances) @ axes.T
            weights = (FREEDOM + width) / (FREEDOM + (((table - mean) @ whitening) ** 2).sum(1))
        most = min(MOST_BINS, height / ROWS_PER_BIN, count / LEAST_ROWS)
        bins = 2 ** int(np.log2(max(most, 2)))
        ordered = np.sort(table, axis=0)
        while True:
            around = np.arange(1, bins)[:, None] * count // bins + np.arange(LEAST_ROWS) - 2
            # Just under the average, so that rounding cannot put equal values on both sides.
            edges = ordered[around.clip(0, count - 1)].mean(1).T - 1e-5
            entries = _entries(edges)
            if entries.max() < MOST_ENTRIES or bins <= COARSE_BINS:
                return cls(mean, whitening @ whitening, whitening, edges, entries)
            bins //= 2

    def encode(self, values: np.ndarray, known: np.ndarray) -> Encoded:
        lo, hi = (np.where(known, values, end).astype(float) for end in (-np.inf, np.inf))
        filled, variance = conditional_moments(usable(self.mean), usable(self.precision), lo, hi)
        # Columns that nearly repeat each other tell most by their differences.
        white = (filled - self.mean) @ self.whitening
        std, width = np.sqrt(variance, dtype=np.float32), len(self.mean)
        inputs = np.hstack([filled, white, std + 0.5 * ~known], dtype=np.float32)
        np.arcsinh(inputs, out=inputs)
        bins = (
            find_bins(usable(self.edges), lo, usable(known))
            + np.arange(width) * self.entries.shape[1]
        )
        entries = self.entries.reshape(-1, 2).take(bins, axis=0).reshape(len(bins), 2 * width)
        return Encoded(inputs, entries, filled, std)


def _entries(edges: np.ndarray) -> np.ndarray:
    """Bins between equal edges hold nothing, and get no entry. A gap has the last of its column."""
    width, bins = len(edges), edges.shape[1] + 1
    starts = np.ones((2, width, bins + 1), bool)
    starts[1, :, 2:-1] = np.diff(edges) > 0
    starts[0] = np.arange(bins + 1) % max(bins // COARSE_BINS, 1) == 0
    return np.moveaxis(starts.cumsum().reshape(starts.shape) - 1, 0, -1).astype(np.int32, "C")


@dataclass(frozen=True)
class Weights:
    """Two hidden layers of rectified units. The outputs are a shift and a rescaling by column."""

    embeddings: np.ndarray
    layers: tuple[np.ndarray, ...]
    biases: tuple[np.ndarray, ...]

    @classmethod
    def start(cls, encoder: Encoder, units: int, rng: np.random.Generator) -> Self:
        """The last layer is zero, so that training starts from the linear estimates."""
        sizes = [3 * len(encoder.mean), units, units, 2 * len(encoder.mean)]
        layers = [rng.normal(0, a**-0.5, (a, b)).astype(np.float32) for a, b in pairwise(sizes)]
        layers[-1][:] = 0
        embeddings = np.zeros((encoder.entries.max() + 1, units), np.float32)
        return cls(embeddings, tuple(layers), tuple(np.zeros(n, np.float32) for n in sizes[1:]))

    def forward(self, encoded: Encoded) -> list[np.ndarray]:
        """The inputs of each layer, and then the outputs."""
        signals = [encoded.inputs]
        for layer, bias in zip(self.layers[:-1], self.biases, strict=False):
            sums = signals[-1] @ layer
            if len(signals) == 1:
                add_embeddings(usable(self.embeddings), encoded.entries, sums)
            rectify(sums, usable(bias))
            signals.append(sums)
        return [*signals, signals[-1] @ self.layers[-1] + self.biases[-1]]

    def in_float64(self) -> Self:
        """Sums in float32 would differ visibly with the number of rows in a batch."""
        return type(self)(self.embeddings, tuple(x.astype(float) for x in self.layers), self.biases)


@dataclass(frozen=True)
class DeepNetwork:
    encoder: Encoder
    weights: Weights

    def predict(self, rows: RowValues, wanted: np.ndarray, withheld: bool) -> Normals:
        encoded = self.encoder.encode(rows.values, rows.known)
        shift, rescaling = np.hsplit(self.weights.in_float64().forward(encoded)[-1], 2)
        variance = np.exp(2 * rescaling.clip(-MOST_RESCALING, MOST_RESCALING)) * encoded.std**2
        return encoded.mean + shift * shift_size(encoded.std), variance + LEAST_VARIANCE


def shift_size(std: np.ndarray) -> np.ndarray:
    """Where the linear estimate is all but exact, the network must not spoil it."""
    return np.minimum(std * SHIFT_REACH, 1)


@dataclass(frozen=True)
class Blend:
    """Two predictors. `shares` is the second's part, by column."""

    first: Any
    second: Any
    shares: np.ndarray

    def predict(self, rows: RowValues, wanted: np.ndarray, withheld: bool) -> Normals:
        found = (each.predict(rows, wanted, withheld) for each in (self.first, self.second))
        return self.blended(*found)

    def blended(self, first: Normals, second: Normals) -> Normals:
        mean, variance = (a + self.shares * (b - a) for a, b in zip(first, second, strict=True))
        return mean, variance
