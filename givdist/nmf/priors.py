"""The default solver's learned priors: one for each side's factors, and pooled noise."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import special
from scipy.linalg import lapack

from givdist.kernels.factors import factor_moments, shrink_variances, squared_distances
from givdist.kernels.solves import multiplicity, triangle

# How many cells' worth of weight the pooled noise can have in a column's own.
POOLING_WEIGHT = (2.0, 1e4)
# With no prior a column's noise has no optimum above zero, so it is held above this share.
LEAST_SHARE_OF_POOLED = 0.01
# The most that one pass may multiply or divide a noise variance by.
LARGEST_NOISE_STEP = 30.0
# A prior's step is lengthened by at most the inverse of this.
LEAST_SHARE_OF_DATA = 0.1
# The degrees of freedom of a Student prior: the fewest whole ones with a finite fourth moment.
STUDENT_FREEDOM = 5.0
LEAST_STUDENT_SPREAD = 1e-4
# A gamma prior's shape stays in this range. At 1 it is exponential.
GAMMA_SHAPE = (0.1, 1.0)
# A factor that must stay above zero keeps at least this share of itself in one step.
LEAST_KEPT = 0.25


class FactorMoments(NamedTuple):
    """Weighted sums over one side's factors."""

    weight: float
    total: np.ndarray
    # Of `E[x xᵀ]`, and of the covariances alone.
    outer: np.ndarray
    covariance: np.ndarray

    @classmethod
    def of(cls, packed: np.ndarray) -> Self:
        """From `factor_moments`, whose results add up across blocks."""
        whole, covariance = packed
        return cls(whole[-1, -1], whole[-1, :-1], whole[:-1, :-1], covariance[:-1, :-1])


class Pull(NamedTuple):
    """A prior near some factors, as `newton_steps` takes it. One row may serve for all."""

    precision: np.ndarray
    # Each factor's weight under the prior, which multiplies `precision`.
    weight: np.ndarray
    slope: Any
    stiffness: np.ndarray
    lower: np.ndarray


@dataclass(frozen=True)
class Prior:
    """A normal distribution. `table` has the rows of its covariance, and then its mean."""

    table: np.ndarray

    @classmethod
    def learn(cls, packed: np.ndarray, inflation: float = 0.0) -> Self:
        """The best prior for factors with those moments. `inflation` broadens it."""
        moments = FactorMoments.of(packed)
        table = np.concatenate([moments.outer, moments.total[None]]) / max(moments.weight, 1)
        learned = cls(table)
        mean, diagonal = learned.mean, table.reshape(-1)[: -len(table) + 1 : len(table)]
        margin = (1e-9 + inflation) * (diagonal + diagonal.sum() * (1e-2 / len(mean))) + 1e-30
        learned.covariance[:] -= mean[:, None] * mean
        diagonal += margin
        return learned

    @classmethod
    def around(cls, factors: np.ndarray, inflation: float) -> Self:
        """`learn`, for factors that have no covariances."""
        factors, weights = np.require(factors, requirements=["C", "A", "W"]), np.ones(len(factors))
        moments = factor_moments(factors, factors[:, :0].copy(), weights, factors.shape[1])
        return cls.learn(moments, inflation)

    def following(self, packed: np.ndarray, hasten: bool) -> Self:
        """The next pass's prior, once a fit is under way."""
        return self.mackay_update(packed) if hasten else self.learn(packed)

    def mackay_update(self, packed: np.ndarray) -> Self:
        """`learn`, with a longer step in the directions that the data hardly informs.

        There a factor's covariance is nearly all prior, so `learn` hardly moves. Dividing its
        step by the data's share leaves the fixed point in place.
        """
        learned, moments = self.learn(packed), FactorMoments.of(packed)
        uncertainty = moments.covariance / max(moments.weight, 1)
        from_prior, basis, failed = lapack.dsygv(uncertainty, self.covariance)
        if not failed:
            gain = (1 - (1 - LEAST_SHARE_OF_DATA) * np.minimum(from_prior, 1)) ** -0.5
            stretch = self.covariance @ (basis * gain) @ basis.T
            longer = self.covariance + stretch @ (learned.covariance - self.covariance) @ stretch.T
            if not lapack.dpotrf(longer)[1]:
                learned.covariance[:] = (longer + longer.T) / 2
        return learned

    @property
    def mean(self) -> np.ndarray:
        return self.table[-1]

    @property
    def covariance(self) -> np.ndarray:
        return self.table[:-1]

    def lower(self, factors: np.ndarray, bounds: np.ndarray) -> np.ndarray:
        """The least that each factor may become in one step."""
        return bounds[None]

    def pull(self, factors: np.ndarray, gradient: Any, bounds: np.ndarray, active: bool) -> Pull:
        """`gradient` is the data's. A prior that is not `active` only keeps the bounds."""
        precision, size = self._inverse[0] * active, len(bounds)
        return Pull(precision, np.ones(1), None, np.zeros((1, size)), self.lower(factors, bounds))

    def divergence(self, factors: Any, covariance: Any, log_det: Any, weight: Any) -> np.ndarray:
        """Each factor's KL divergence from the prior, given its `log det H` and its weight."""
        distances = weight * self._distances(factors, covariance)
        return (distances + log_det + (self._inverse[1] - len(self.mean))) / 2

    def _distances(self, factors: np.ndarray, covariance: np.ndarray) -> np.ndarray:
        doubled = self._inverse[0] * multiplicity(len(self.mean))
        return squared_distances(factors, covariance, self.mean.copy(), doubled)

    @cached_property
    def _inverse(self) -> tuple[np.ndarray, float]:
        """The packed precision matrix, and the log of the covariance's determinant."""
        # LAPACK directly: for a small fit, NumPy's checks would cost more than the work.
        factored, _, precision, _ = lapack.dgesv(self.covariance, np.eye(len(self.mean)))
        return precision[triangle(len(self.mean))], float(np.log(abs(factored.diagonal())).sum())


@dataclass(frozen=True)
class StudentPrior(Prior):
    """A normal whose precision each row scales by its own weight, so an episode stays whole."""

    @classmethod
    def learn(cls, packed: np.ndarray, inflation: float = 0.0) -> Self:
        # Rows that stray in one direction lose their say in it, so unchecked it would close up.
        return super().learn(packed, inflation + LEAST_STUDENT_SPREAD)

    def following(self, packed: np.ndarray, hasten: bool) -> Self:
        return self.learn(packed)

    def pull(self, factors: np.ndarray, gradient: Any, bounds: np.ndarray, active: bool) -> Pull:
        distances = self._distances(factors, factors[:, :0].copy())
        weight = (STUDENT_FREEDOM + len(bounds)) / (STUDENT_FREEDOM + distances)
        return super().pull(factors, gradient, bounds, active)._replace(weight=weight)

    def divergence(self, factors: Any, covariance: Any, log_det: Any, weight: Any) -> np.ndarray:
        freedom, size, logs = STUDENT_FREEDOM, len(self.mean), np.log(weight)
        half, whole = freedom / 2, (freedom + size) / 2
        constant = special.gammaln(half) - special.gammaln(whole) + size / 2 * np.log(half)
        scaling = half * (weight - 1) - whole * logs + whole * np.log(whole / half) - size / 2
        return super().divergence(factors, covariance, log_det, weight) + scaling + constant


@dataclass(frozen=True)
class GammaPrior(Prior):
    """Independent gammas with the table's means and variances.

    A factor goes to its mode in the logs, which is its posterior mean if the posterior is a gamma.
    So no rate is ever 0.
    """

    def following(self, packed: np.ndarray, hasten: bool) -> Self:
        """The shapes stay, since matching moments would not lower the objective."""
        mean = self.learn(packed).mean
        return type(self)(np.vstack([np.diag(mean**2 / self._parameters[0] + 1e-30), mean]))

    def lower(self, factors: np.ndarray, bounds: np.ndarray) -> np.ndarray:
        return np.maximum(LEAST_KEPT * factors.astype(np.float64), 1e-12)

    def pull(self, factors: np.ndarray, gradient: Any, bounds: np.ndarray, active: bool) -> Pull:
        shape, rate = (each * active for each in self._parameters)
        factors, lower = factors.astype(np.float64).clip(1e-12), self.lower(factors, bounds)
        # Exact for one factor alone, where the barrier's own curvature would only double it.
        resistance = np.maximum(rate - gradient, np.minimum(shape / factors, rate) / 10) * active
        none = np.zeros(len(triangle(len(bounds))[0]))
        return Pull(none, np.ones(1), shape / factors - rate, resistance / factors, lower)

    def divergence(self, factors: Any, covariance: Any, log_det: Any, weight: Any) -> np.ndarray:
        shape, rate = self._parameters
        scaled = factors.clip(1e-12) * rate
        return scaled.sum(1) - np.log(scaled) @ shape + special.gammaln(shape).sum()

    @cached_property
    def _parameters(self) -> tuple[np.ndarray, np.ndarray]:
        mean = self.mean.clip(1e-10)
        shape = np.clip(mean**2 / self.covariance.diagonal(), *GAMMA_SHAPE)
        return shape, shape / mean


PRIORS: dict[str, type[Prior]] = {"normal": Prior, "student": StudentPrior, "gamma": GammaPrior}


@dataclass(frozen=True)
class NoisePattern:
    """Noise variances are shrunk toward `relative` times a pooled factor, plus `least`."""

    relative: np.ndarray
    least: np.ndarray | float = 0.0
    # By column: whether it is held to that, in which case the others are hardly shrunk.
    held: np.ndarray | None = None

    def __getitem__(self, columns: np.ndarray) -> Self:
        least = np.broadcast_to(self.least, self.relative.shape)[columns]
        return type(self)(
            self.relative[columns], least, None if self.held is None else self.held[columns]
        )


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
    if (held := pattern.held) is not None:
        pooled = pattern.relative * (held @ (squares / pattern.relative) / (held @ weights + 1e-9))
        own = (squares + POOLING_WEIGHT[0] * pooled) / (weights + POOLING_WEIGHT[0])
        return limited(np.where(held, pooled, own)), 0.0
    pooled = (
        pattern.relative * (squares.sum() / (weights @ pattern.relative)) + pattern.least + 1e-30
    )
    if not shrink:
        own = np.divide(squares, weights, out=pooled.copy(), where=weights >= 1)
        return limited(np.maximum(own, LEAST_SHARE_OF_POOLED * pooled)), 0.0
    ratios, penalty = shrink_variances(squares / pooled, weights, *POOLING_WEIGHT)
    return limited(pooled / ratios), penalty
