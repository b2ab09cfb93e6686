"""Several mixtures of Student t distributions, coarse to fine, fitted side by side by EM.

A mixture gives the expectation of any gaps from any known cells, so one fit serves every pattern.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from givdist.impute.cells import LEAST_ROWS, RowValues
from givdist.impute.prediction import Normals
from givdist.kernels.lanes import LANES, aligned
from givdist.kernels.mixtures import condition_mixtures
from givdist.kernels.solves import packed_size, triangle, unpacking
from givdist.runtime.graph import usable

FREEDOM = 20.0
# Within these numbers of sweeps, a shorter table gets more.
SWEEPS, ROW_VISITS = (14, 24), 24_000
# A component's covariance is drawn toward its mixture's pooled one, as if by this many rows.
POOLED_ROWS = 2.0
# Components start at rows, with half the table's covariance made this much rounder.
ROUNDING = 0.3
# One group of lanes.
COARSE = (1, 3, 12)
# Components, times rows, times the square of the width: about a second for each member.
MOST_WORK = 5e8


@dataclass(frozen=True)
class Mixtures:
    """Mixture `m` is the components `edges[m]:edges[m + 1]`. Arrays are by group of lanes."""

    means: np.ndarray
    precisions: np.ndarray
    log_weights: np.ndarray
    edges: np.ndarray

    @classmethod
    def of(
        cls, means: np.ndarray, covariances: np.ndarray, counts: np.ndarray, edges: np.ndarray
    ) -> Self:
        roots = np.linalg.cholesky(covariances)
        log_weights = np.log(counts) - np.log(np.einsum("cii->ci", roots)).sum(1)
        packed = np.linalg.inv(covariances)[:, *triangle(means.shape[1])]
        return cls(_by_lanes(means), _by_lanes(packed), _by_lanes(log_weights), edges)

    @classmethod
    def joined(cls, sets: Sequence[Self]) -> Self:
        arrays = zip(*((s.means, s.precisions, s.log_weights) for s in sets), strict=True)
        means, precisions, log_weights = map(np.concatenate, arrays)
        edges = np.cumsum(np.concatenate([[0], *(np.diff(s.edges) for s in sets)]))
        return cls(means, precisions, log_weights, edges)

    def opinions(self, rows: RowValues) -> Normals:
        """Each mixture's mean and variance for every cell that is not known."""
        moments = np.zeros((2, len(self.edges) - 1, *rows.values.shape))
        self._condition(rows, moments, np.zeros((0, 0, LANES)))
        return moments[0], moments[1] - moments[0] ** 2

    def statistics(self, rows: RowValues) -> tuple[np.ndarray, np.ndarray]:
        """For each component: its share of the rows, and its sum of `(x - mean, 1)` squared."""
        groups, width, _ = self.means.shape
        sums = aligned(groups, packed_size(width + 1) + 1, LANES)
        self._condition(rows, np.zeros((2, 0, 0, 0)), sums)
        sums = sums.transpose(0, 2, 1).reshape(groups * LANES, -1)[: self.edges[-1]]
        return sums[:, -1], sums[:, unpacking(width + 1)]

    def _condition(self, rows: RowValues, moments: np.ndarray, sums: np.ndarray) -> None:
        cells = tuple(map(usable, (rows.values, rows.known, rows.variance)))
        own = (self.means, self.precisions, self.log_weights.ravel(), self.edges)
        condition_mixtures(cells, tuple(map(usable, own)), FREEDOM, moments, sums)


def mixture_sizes(height: int, width: int) -> list[tuple[int, ...]]:
    """The components of each mixture, in sets of whole groups of lanes, to be fitted apart.

    Fine mixtures need many rows. A short table gains from more coarse ones instead.
    """
    first = (1, 3, 12, 48 if height >= 8 * width + 200 else 16)
    second = (128,) if height >= 40 * width + 300 else (6, 26)
    affordable = MOST_WORK / (height * width**2)
    if sum(first + second) <= affordable:
        return [first, second]
    return [first if sum(first) <= affordable else COARSE]


def fit_mixtures(
    rows: RowValues, sizes: tuple[int, ...], normal: Normals, rng: np.random.Generator
) -> Mixtures:
    """They start from the rows as they are filled by `normal`, a mean and a covariance."""
    height, width = rows.values.shape
    state = (normal[0][None], normal[1][None], np.ones(1))
    edges = np.arange(2)
    filled = np.where(rows.known, rows.values, Mixtures.of(*state, edges).opinions(rows)[0][0])
    edges = np.cumsum([0, *sizes])
    means = np.vstack([filled[rng.choice(height, n, replace=n > height)] for n in sizes])
    covariances = np.tile(
        ((1 - ROUNDING) * state[1] + ROUNDING * np.eye(width)) / 2, (edges[-1], 1, 1)
    )
    if sizes[0] == 1:
        means[0], covariances[0] = state[0][0], state[1][0]
    state = (means, covariances, np.ones(edges[-1]))
    sweeps = np.clip(ROW_VISITS // height, *SWEEPS)
    # Small components are dropped by degrees, so that their rows can save their neighbours.
    for least_rows in np.linspace(0, 1.25 * LEAST_ROWS, sweeps).clip(1, LEAST_ROWS):
        state = _improve(rows, state, edges, least_rows)
    means, covariances, counts = state
    return Mixtures.of(means, covariances, counts, edges)


def _improve(
    rows: RowValues,
    state: tuple[np.ndarray, np.ndarray, np.ndarray],
    edges: np.ndarray,
    least_rows: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One sweep of EM, on the means, covariances and counts."""
    means, covariances, counts = state
    counts, sums = Mixtures.of(means, covariances, counts, edges).statistics(rows)
    identity, weight = np.eye(means.shape[1]), sums[:, -1, -1:] + 1e-9
    step = sums[:, -1, :-1] / weight
    scatter = sums[:, :-1, :-1] - (weight * step)[:, :, None] * step[:, None, :]
    pooled = np.add.reduceat(scatter, edges[:-1]) / len(rows)
    pooled += identity * (pooled / len(rows) + 1e-6 + len(rows) ** -3.0)
    scatter += POOLED_ROWS * pooled.repeat(np.diff(edges), axis=0)
    largest = np.maximum.reduceat(counts, edges[:-1]).repeat(np.diff(edges))
    dropped = counts < np.minimum(least_rows, largest)
    return (
        np.where(dropped[:, None], 0, means + step),
        np.where(dropped[:, None, None], identity, scatter / (counts + POOLED_ROWS)[:, None, None]),
        np.where(dropped, 1e-100, counts + 1),
    )


def _by_lanes(by_component: np.ndarray) -> np.ndarray:
    """Components last, in groups. The last group is made up with repeats, which nothing reads."""
    groups = -(-len(by_component) // LANES)
    padded = np.resize(by_component, (groups, LANES, *by_component.shape[1:]))
    out = aligned(groups, *by_component.shape[1:], LANES)
    out[:] = np.moveaxis(padded, 1, -1)
    return out
