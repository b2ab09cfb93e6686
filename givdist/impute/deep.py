"""One network for every column and every pattern of gaps, for tables with rows enough to train it.

It is a leave-one-out network at scale: known cells are hidden at random, and it learns to correct
the linear estimate of each from the rest of its row.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from givdist.impute.cells import LEAST_ROWS, RowValues
from givdist.impute.prediction import Normals
from givdist.kernels.conditionals import conditional_moments
from givdist.kernels.layers import Encoded, Layers, find_bins, predict
from givdist.kernels.noise import arcsinh
from givdist.kernels.strips import aligned_copy
from givdist.runtime.graph import usable

# Each cell is looked up among coarse bins, which rows share, and fine ones, which tell apart values
# such as two departure times. A second set of coarse bins straddles the first's edges.
COARSE_BINS, MOST_BINS, ROWS_PER_BIN = 16, 512, 100
# The bins of all the columns together. More would make each step of training slow.
MOST_ENTRIES = 4096
# The covariance is that of a Student t with this many degrees of freedom.
FREEDOM, REWEIGHINGS = 8, 5
LEAST_VARIANCE = 1e-8


@dataclass(frozen=True)
class Encoder:
    """`entries[j, bin]` are the rows of the embeddings for column `j`, one for each set of bins."""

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
        inputs = arcsinh(inputs.ravel()).reshape(inputs.shape)
        bins = (
            find_bins(usable(self.edges), lo, usable(known))
            + np.arange(width) * self.entries.shape[1]
        )
        entries = np.concatenate(self.entries, dtype=np.intp).take(bins, axis=0)
        entries = entries.reshape(len(bins), self.entries[:, 0].size)
        return Encoded(usable(inputs), entries, filled, std)


def _entries(edges: np.ndarray) -> np.ndarray:
    """Bins between equal edges hold nothing, and get no entry. A gap has the last of its column."""
    width, bins = len(edges), edges.shape[1] + 1
    starts, span = np.ones((3, width, bins + 1), bool), max(bins // COARSE_BINS, 1)
    starts[0, :, 1:-1] = np.arange(1, bins) % span == 0
    starts[1, :, 1:-1] = np.arange(1, bins) % span == span // 2
    starts[2, :, 2:-1] = np.diff(edges) > 0
    return np.moveaxis(starts.cumsum().reshape(starts.shape) - 1, 0, -1).astype(np.int32, "C")


@dataclass(frozen=True)
class Weights:
    """Two hidden layers of rectified units. The outputs are a shift and a rescaling by column."""

    embeddings: np.ndarray
    layers: tuple[np.ndarray, ...]
    biases: tuple[np.ndarray, ...]

    @classmethod
    def of(cls, own: Layers) -> Self:
        biases = (own.first_bias, own.second_bias, own.last_bias)
        return cls(own.embeddings, (own.first, own.second, own.last.T), biases)

    def for_kernels(self) -> Layers:
        first, second, last = self.layers
        return Layers(*map(aligned_copy, (self.embeddings, first, second, last.T, *self.biases)))


@dataclass(frozen=True)
class DeepNetwork:
    encoder: Encoder
    weights: Weights

    def predict(self, rows: RowValues, wanted: np.ndarray, withheld: bool) -> Normals:
        encoded = self.encoder.encode(rows.values, rows.known)
        mean, std = predict(self.weights.for_kernels(), encoded, usable(wanted))
        return mean, std**2 + LEAST_VARIANCE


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
