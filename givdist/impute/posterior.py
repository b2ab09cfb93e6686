"""Joint normal models of a row, with their own uncertainty. They tie a draw's cells together."""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from givdist.impute.cells import RowBounds
from givdist.impute.factors import FactorModel
from givdist.impute.prediction import Normals
from givdist.kernels.conditionals import conditional_draws, conditional_moments, truncated_draws
from givdist.runtime.graph import usable

# A wide row pins its scores down well, so its intervals need few sweeps.
SCORE_SWEEPS = 4


class Joint(Protocol):
    def moments(self, cells: RowBounds) -> Normals:
        """For each cell that is not exact, its normal given the exact cells of its row."""

    def draw(self, cells: RowBounds, seed: int, positions: np.ndarray) -> np.ndarray:
        """The rows, with every gap and interval drawn. A row's draw depends on its position."""


@dataclass(frozen=True)
class NormalSamples:
    """Draws from the posterior of the columns' means and covariance."""

    means: np.ndarray
    covariances: np.ndarray

    def centre(self) -> Joint:
        return _Normal(self.means.mean(0), np.linalg.inv(self.covariances.mean(0)))

    def sample(self, seed: int, draw: int) -> Joint:
        own = np.random.default_rng(seed).permutation(len(self.means))[draw % len(self.means)]
        return _Normal(self.means[own], np.linalg.inv(self.covariances[own]))


@dataclass(frozen=True)
class _Normal:
    mean: np.ndarray
    precision: np.ndarray

    def moments(self, cells: RowBounds) -> Normals:
        return conditional_moments(*map(usable, (self.mean, self.precision, cells.lo, cells.hi)))

    def draw(self, cells: RowBounds, seed: int, positions: np.ndarray) -> np.ndarray:
        mean, precision, lo, hi = map(usable, (self.mean, self.precision, cells.lo, cells.hi))
        return conditional_draws(mean, precision, lo, hi, seed, positions)


@dataclass(frozen=True)
class FactorPosterior:
    """VBPCA's posterior. `counts` are the cells that each column's mean rests on."""

    factors: FactorModel
    counts: np.ndarray

    def centre(self) -> Joint:
        return _Factors(self.factors)

    def sample(self, seed: int, draw: int) -> Joint:
        rng, own = np.random.default_rng([seed, draw]), self.factors
        drawn = replace(
            own,
            mean=rng.normal(own.mean, np.sqrt(own.noise / (self.counts + own.noise))),
            loadings=rng.normal(own.loadings, np.sqrt(own.loading_variance)),
            loading_variance=0 * own.loadings,
            noise=own.noise * (self.counts + 4) / rng.chisquare(self.counts + 4),
        )
        return _Factors(drawn)


@dataclass(frozen=True)
class _Factors:
    factors: FactorModel

    def moments(self, cells: RowBounds) -> Normals:
        rows = cells.exact_rows()
        return self.factors.predict(rows, ~rows.known, withheld=False)

    def draw(self, cells: RowBounds, seed: int, positions: np.ndarray) -> np.ndarray:
        """Gibbs sampling of the scores and the intervals, and then the gaps."""
        own, rng, known, wide = (
            self.factors,
            np.random.default_rng(seed),
            ~cells.gaps,
            cells.intervals,
        )
        (width, rank), weights = own.loadings.shape, known / own.noise
        places = positions[:, None] * width + np.arange(width)
        std = np.broadcast_to(np.sqrt(own.noise), wide.shape)

        def drawn(where: np.ndarray, mean: np.ndarray, std: np.ndarray) -> np.ndarray:
            cell = (places, mean, std, cells.lo, cells.hi)
            return truncated_draws(int(rng.integers(2**62)), *(each[where] for each in cell))

        values = cells.exact_rows().values
        if wide.any():
            mean, variance = self.moments(cells)
            values[wide] = drawn(wide, mean, np.sqrt(variance))
        covariance = own.scores(replace(cells.exact_rows(), known=known))[1]
        root = np.linalg.cholesky(covariance + 1e-14 * np.eye(rank))
        for _ in range(SCORE_SWEEPS if wide.any() else 1):
            pull = (weights * (values - own.mean)) @ own.loadings
            noise = truncated_draws(
                int(rng.integers(2**62)), places[:, :rank], 0, 1, -np.inf, np.inf
            )
            scores = covariance @ pull[:, :, None] + root @ noise[:, :, None]
            fitted = own.mean + scores[:, :, 0] @ own.loadings.T
            values[wide] = drawn(wide, fitted, std)
        values[~known] = drawn(~known, fitted, std)
        return values
