"""The default solver's learned priors: a normal for each side's factors, and pooled noise."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from givdist.kernels.solves import triangle, unpacking

# How many cells' worth of weight the pooled noise can have in a column's own.
POOLING_WEIGHT = (2.0, 1e4)
# With no prior a column's noise has no optimum above zero, so it is held above this share.
LEAST_SHARE_OF_POOLED = 0.01
# The most that one pass may multiply or divide a noise variance by.
LARGEST_NOISE_STEP = 30.0


def factor_moments(factors: np.ndarray, covariance: np.ndarray, size: int) -> np.ndarray:
    """`Σ E[x xᵀ]` for `x` = the first `size` factors, then 1. So it holds their count and sum."""
    extended = np.ones((len(factors), size + 1))
    extended[:, :size] = factors[:, :size]
    moments = extended.T @ extended
    if covariance.shape[1]:
        moments[:size, :size] += covariance.sum(0, np.float64)[unpacking(size)]
    return moments


@dataclass(frozen=True)
class Prior:
    """A normal distribution. `table` has the rows of its covariance, and then its mean."""

    table: np.ndarray

    @classmethod
    def learn(cls, moments: np.ndarray, inflation: float = 0.0) -> Self:
        """The best normal for factors with those moments. `inflation` broadens it."""
        table = moments[:, :-1] / max(moments[-1, -1], 1)
        mean, diagonal = table[-1], np.diag_indices(len(table) - 1)
        sizes = table[diagonal]
        table[:-1] -= np.outer(mean, mean)
        table[diagonal] += (1e-9 + inflation) * (sizes + 1e-2 * sizes.mean()) + 1e-30
        return cls(table)

    @property
    def mean(self) -> np.ndarray:
        return self.table[-1]

    @property
    def covariance(self) -> np.ndarray:
        return self.table[:-1]

    @cached_property
    def precision(self) -> np.ndarray:
        return np.linalg.inv(self.covariance)

    @cached_property
    def packed_precision(self) -> np.ndarray:
        return self.precision[triangle(len(self.mean))]

    def divergence(self, moments: np.ndarray, log_det: float) -> float:
        """The summed KL divergence of normals with those moments and that total `log det H`."""
        count, total, mean = moments[-1, -1], moments[-1, :-1], self.mean
        about_mean = moments[:-1, :-1] - np.outer(mean, 2 * total - count * mean)
        each = np.linalg.slogdet(self.covariance)[1] - len(mean)
        return float(np.vdot(self.precision, about_mean) + count * each + log_det) / 2


@dataclass(frozen=True)
class NoisePattern:
    """Noise variances are shrunk toward `relative` times a pooled factor, plus `least`."""

    relative: np.ndarray
    least: np.ndarray | float = 0.0


def update_noise(
    variance: np.ndarray,
    squares: np.ndarray,
    weights: np.ndarray,
    pattern: NoisePattern | None,
    shrink: bool,
) -> tuple[np.ndarray, float]:
    """New noise variances, and their penalty under the pooled prior.

    `squares` is each column's expected squared error, and `weights` its cells' summed curvature.
    Their ratio has the same fixed point as the EM update, and is not slowed by intervals.
    """

    def limited(proposal: np.ndarray) -> np.ndarray:
        return np.clip(proposal, variance / LARGEST_NOISE_STEP, variance * LARGEST_NOISE_STEP)

    if pattern is None:
        return limited(np.full_like(variance, squares.sum() / weights.sum())), 0.0
    pooled = (
        pattern.relative * (squares.sum() / (weights @ pattern.relative)) + pattern.least + 1e-30
    )
    if not shrink:
        own = np.divide(squares, weights, out=pooled.copy(), where=weights >= 1)
        return limited(np.maximum(own, LEAST_SHARE_OF_POOLED * pooled)), 0.0
    # The pooled value counts as `strength` more cells. How many is itself learned, by evidence.
    strength, relative = 10.0, squares / pooled
    for _ in range(4):
        total = weights + strength
        ratio = total / (relative + strength)
        deviance = float((ratio - np.log(ratio)).sum()) - len(ratio)
        used, strength = strength, float((weights / total).sum()) / max(deviance, 1e-12)
        strength = min(max(strength, POOLING_WEIGHT[0]), POOLING_WEIGHT[1])
    return limited(pooled / ratio), (used * deviance + float(np.log1p(weights / used).sum())) / 2
