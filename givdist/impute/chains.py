"""A normal model of all the columns, with its uncertainty, by chained equations.

Each column in turn is regressed on the others as they stand, and its gaps and intervals are drawn
afresh (van Buuren's fully conditional specification). A regression uses only the rows that say
something about its column, so a rare or heavily censored column settles as fast as any other.
Each fold has a chain that never sees its rows, and the chains run along the first axis.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from givdist.impute.cells import FARTHEST, RowBounds, RowValues
from givdist.impute.posterior import NormalSamples
from givdist.impute.tobit import MEAN_PRECISION, IntervalTerms, exact_and_wide, step_share
from givdist.kernels.conditionals import truncated_draws
from givdist.kernels.moments import truncated_moments

# Sweeps that are thrown away, and as many again that are kept. Intervals take longer to settle.
SWEEPS_WITH_GAPS, SWEEPS_WITH_INTERVALS = 6, 12
SAMPLES_PER_CHAIN = 6


class Chained(NamedTuple):
    """The rows with each interval at its estimate, and each chain's mean and covariance."""

    rows: RowValues
    means: np.ndarray
    covariances: np.ndarray
    posterior: NormalSamples


@dataclass
class _Regression:
    """Column `j` on the others, in each chain. `theta @ row` is its standard score."""

    j: int
    # The rows in which it is not exact: the intervals, and then the gaps.
    unknown: np.ndarray
    lo: np.ndarray
    hi: np.ndarray
    theta: np.ndarray
    penalty: np.ndarray

    def improve(self, rows: np.ndarray, exact_products: np.ndarray) -> np.ndarray:
        """A Newton step, and MacKay's update of the penalty. Returns the posterior's covariance.

        `rows` are those of the intervals, with 0 in column `j`, and 1 in the last if they count.
        """
        j, theta, tau = self.j, self.theta, self.theta[:, self.j]
        count = exact_products[:, -1, -1] + 1
        prior = np.repeat(self.penalty[:, None], theta.shape[1], axis=1)
        prior[:, -1], prior[:, j] = self.penalty.clip(max=MEAN_PRECISION), 1 / count
        curvature = exact_products + prior[:, :, None] * np.eye(theta.shape[1])
        slope = -np.einsum("cij,cj->ci", curvature, theta)
        slope[:, j] += count / tau
        curvature[:, j, j] += count / tau**2
        if len(self.lo):
            eta, counted = (rows @ theta[:, :, None])[:, :, 0], rows[:, :, -1]
            terms, across = IntervalTerms.of(eta, tau[:, None], self.lo, self.hi), rows.mT
            slope += (across @ terms.eta[:, :, None])[:, :, 0]
            slope[:, j] += (counted * terms.tau).sum(1)
            curvature += across @ (rows * terms.eta_eta[:, :, None])
            mixed = (across @ terms.eta_tau[:, :, None])[:, :, 0]
            curvature[:, j] += mixed
            curvature[:, :, j] += mixed
            curvature[:, j, j] += (counted * terms.tau_tau).sum(1)
        # Scaled to a unit diagonal, where a slight ridge keeps rounding from making it indefinite.
        size = np.sqrt(np.einsum("cii->ci", curvature))
        scaled = curvature / (size[:, :, None] * size[:, None]) + 1e-10 * np.eye(theta.shape[1])
        covariance = np.linalg.inv(scaled) / (size[:, :, None] * size[:, None])
        self.theta = self.moved(np.einsum("cij,cj->ci", covariance, slope))
        weights = ~np.isin(np.arange(theta.shape[1]), [j, theta.shape[1] - 1])
        determined = (1 - prior * np.einsum("cii->ci", covariance))[:, weights].sum(1)
        self.penalty = (determined.clip(0) + 1) / ((self.theta[:, weights] ** 2).sum(1) + 0.1)
        return covariance

    def moved(self, step: np.ndarray) -> np.ndarray:
        return self.theta + step * step_share(self.theta[:, self.j], step[:, self.j])[:, None]


def run_chains(cells: RowBounds, training: np.ndarray, seed: int) -> Chained:
    """`training` says, for each chain, which rows it sees."""
    (chains, height), width = training.shape, cells.lo.shape[1]
    rng, (exact, wide) = np.random.default_rng([seed, chains]), exact_and_wide(cells)
    start = np.clip(0, cells.lo, cells.hi).clip(-FARTHEST, FARTHEST)
    start[wide] = truncated_draws(seed, np.arange(wide.sum()), 0, 1, cells.lo[wide], cells.hi[wide])
    # A row that a chain does not see is all zeros there, so that it adds to no sum.
    table = np.column_stack([start, np.ones(height)]) * training[:, :, None]
    regressions = [
        _Regression(
            j,
            np.concatenate([np.flatnonzero(wide[:, j]), np.flatnonzero(cells.gaps[:, j])]),
            cells.lo[wide[:, j], j],
            cells.hi[wide[:, j], j],
            np.tile(np.eye(width + 1)[j], (chains, 1)),
            np.ones(chains),
        )
        for j in np.argsort(-exact.sum(0), kind="stable")
        if not exact[:, j].all()
    ]
    sweeps = SWEEPS_WITH_INTERVALS if wide.any() else SWEEPS_WITH_GAPS
    products, kept, samples = table.mT @ table, [], []
    first, second = np.zeros((2, height, width))
    for sweep in range(-sweeps, sweeps):
        for regression in regressions:
            steps = 3 if sweep < 2 - sweeps else 1
            mean, std = _redraw(regression, table, products, steps, rng)
            if sweep >= 0 and (count := len(regression.lo)):
                own, j = regression.unknown[:count], regression.j
                found = truncated_moments(mean[:, :count], std, regression.lo, regression.hi)
                first[own, j] += (training[:, own] * found[0]).sum(0)
                second[own, j] += (training[:, own] * (found[0] ** 2 + found[1])).sum(0)
        if sweep >= 0:
            kept.append(products.copy())
        if sweep >= 0 and (sweep + 1) % (sweeps // SAMPLES_PER_CHAIN) == 0:
            # Rubin's Bayesian bootstrap adds the uncertainty that a complete table would leave.
            samples.append(table.mT @ (table * rng.exponential(size=(chains, height, 1))))
    visits = sweeps * training.sum(0)[:, None]
    values = np.where(wide, first / visits, start).clip(-FARTHEST, FARTHEST)
    variance = np.where(wide, second / visits - (first / visits) ** 2, 0).clip(0)
    rows = replace(cells.exact_rows(), values=values, known=~cells.gaps, variance=variance)
    return Chained(rows, *_moments(np.mean(kept, 0)), _posterior(np.vstack(samples), chains))


def _redraw(
    regression: _Regression,
    table: np.ndarray,
    products: np.ndarray,
    steps: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Draw a column's regression and then its cells. Returns the normals that they came from."""
    j, count = regression.j, len(regression.lo)
    rows = table.take(regression.unknown, axis=1)
    exact_products = products - rows.mT @ rows
    old, rows[:, :, j] = rows[:, :, j].copy(), 0
    for _ in range(steps):
        covariance = regression.improve(rows[:, :count], exact_products)
    noise = rng.normal(size=(*regression.theta.shape, 1))
    theta = regression.moved((_root(covariance) @ noise)[:, :, 0])
    std = 1 / theta[:, [j]]
    mean = -(rows @ theta[:, :, None])[:, :, 0] * std
    new = mean + std * rng.normal(size=mean.shape)
    places, ends = np.arange(len(new) * count).reshape(len(new), count), regression
    seed = int(rng.integers(2**62))
    new[:, :count] = truncated_draws(seed, places, mean[:, :count], std, ends.lo, ends.hi)
    new = new.clip(-FARTHEST, FARTHEST) * rows[:, :, -1]
    table[:, regression.unknown, j] = new
    change = ((new - old)[:, None] @ rows)[:, 0]
    products[:, j] += change
    products[:, :, j] += change
    products[:, j, j] += (new**2 - old**2).sum(1)
    return mean, std


def _root(covariance: np.ndarray) -> np.ndarray:
    try:
        return np.linalg.cholesky(covariance)
    except np.linalg.LinAlgError:  # columns that repeat each other leave it all but singular
        variances, axes = np.linalg.eigh(covariance)
        return axes * np.sqrt(variances.clip(0))[:, None] @ axes.mT


def _moments(products: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Means and covariances, from sums of `(row, 1)` squared."""
    count = products[:, -1:, -1:]
    means = products[:, -1, :-1] / count[:, 0]
    covariances = products[:, :-1, :-1] / count - means[:, :, None] * means[:, None]
    ridge = 1 / (count + 1) ** 2 + 1e-9 * np.einsum("cii->ci", covariances)[:, None]
    return means, covariances + np.eye(means.shape[1]) * ridge


def _posterior(products: np.ndarray, chains: int) -> NormalSamples:
    # A chain sees (k - 1) / k of the rows, which widens its own posterior by 1 / (k - 1), and
    # scatters the chains by as much again.
    share = np.sqrt((chains - 1) / (chains + 1))
    return NormalSamples(*(x.mean(0) + share * (x - x.mean(0)) for x in _moments(products)))
