"""The default solver's learned priors: a normal for each side's factors, and pooled noise."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.linalg import lapack

from givdist.kernels.factors import factor_moments, shrink_variances
from givdist.kernels.solves import triangle

# How many cells' worth of weight the pooled noise can have in a column's own.
POOLING_WEIGHT = (2.0, 1e4)
# With no prior a column's noise has no optimum above zero, so it is held above this share.
LEAST_SHARE_OF_POOLED = 0.01
# The most that one pass may multiply or divide a noise variance by.
LARGEST_NOISE_STEP = 30.0
# A prior's step is lengthened by at most the inverse of this.
LEAST_SHARE_OF_DATA = 0.1


@dataclass(frozen=True)
class Prior:
    """A normal distribution. `table` has the rows of its covariance, and then its mean."""

    table: np.ndarray

    @classmethod
    def learn(cls, moments: np.ndarray, inflation: float = 0.0) -> Self:
        """The best normal for factors with those moments. `inflation` broadens it."""
        table = moments[0, :, :-1] / max(moments[0, -1, -1], 1)
        mean, diagonal = table[-1], table[:-1].reshape(-1)[:: len(table)]
        margin = (1e-9 + inflation) * (diagonal + diagonal.sum() * (1e-2 / len(mean))) + 1e-30
        table[:-1] -= mean[:, None] * mean
        diagonal += margin
        return cls(table)

    @classmethod
    def around(cls, factors: np.ndarray, inflation: float) -> Self:
        """`learn`, for factors that have no covariances."""
        factors = np.require(factors, requirements=["C", "A", "W"])
        return cls.learn(factor_moments(factors, factors[:, :0], factors.shape[1]), inflation)

    def hastened(self, moments: np.ndarray) -> Self:
        """`learn`, with a longer step in the directions that the data hardly informs.

        There a factor's covariance is nearly all prior, so `learn` hardly moves. Dividing its
        step by the data's share leaves the fixed point in place (MacKay's update).
        """
        table = self.learn(moments).table
        uncertainty = moments[1, :-1, :-1] / max(moments[0, -1, -1], 1)
        from_prior, basis, failed = lapack.dsygv(uncertainty, self.covariance)
        if not failed:
            gain = (1 - (1 - LEAST_SHARE_OF_DATA) * np.minimum(from_prior, 1)) ** -0.5
            stretch = self.covariance @ (basis * gain) @ basis.T
            longer = self.covariance + stretch @ (table[:-1] - self.covariance) @ stretch.T
            if not lapack.dpotrf(longer)[1]:
                table[:-1] = (longer + longer.T) / 2
        return type(self)(table)

    @property
    def mean(self) -> np.ndarray:
        return self.table[-1]

    @property
    def covariance(self) -> np.ndarray:
        return self.table[:-1]

    @cached_property
    def _inverse(self) -> tuple[np.ndarray, float]:
        """The precision matrix, and the log of the covariance's determinant."""
        # LAPACK directly: for a small fit, NumPy's checks would cost more than the work.
        factored, _, precision, _ = lapack.dgesv(self.covariance, np.eye(len(self.mean)))
        return precision, float(np.log(abs(factored.diagonal())).sum())

    @cached_property
    def packed_precision(self) -> np.ndarray:
        return self._inverse[0][triangle(len(self.mean))]

    def divergence(self, moments: np.ndarray, log_det: float) -> float:
        """The summed KL divergence of normals with those moments and that total `log det H`."""
        count, total, mean = moments[0, -1, -1], moments[0, -1, :-1], self.mean
        about_mean = moments[0, :-1, :-1] - mean[:, None] * (2 * total - count * mean)
        precision, each = self._inverse[0], self._inverse[1] - len(mean)
        return float(np.vdot(precision, about_mean) + count * each + log_det) / 2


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
        return proposal.clip(variance / LARGEST_NOISE_STEP, variance * LARGEST_NOISE_STEP)

    if pattern is None:
        return limited(np.full_like(variance, squares.sum() / weights.sum())), 0.0
    pooled = (
        pattern.relative * (squares.sum() / (weights @ pattern.relative)) + pattern.least + 1e-30
    )
    if not shrink:
        own = np.divide(squares, weights, out=pooled.copy(), where=weights >= 1)
        return limited(np.maximum(own, LEAST_SHARE_OF_POOLED * pooled)), 0.0
    ratios, penalty = shrink_variances(squares / pooled, weights, *POOLING_WEIGHT)
    return limited(pooled / ratios), penalty
