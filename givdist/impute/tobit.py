"""Normal regression of a column whose cells may be intervals, in Olsen's parameters.

With `τ = 1 / σ` and `η = -mean / σ`, a cell's standard score is `τ x + η`. In those the
log-likelihood is concave, so Newton's method takes a few steps where EM would take thousands.
"""

from typing import NamedTuple

import numpy as np

from givdist.impute.cells import RowBounds
from givdist.kernels.moments import HALF_LOG_TWO_PI, truncated_moments

# In standard deviations. The derivatives for a narrower interval cancel, so it counts as exact.
NARROWEST = 1e-3
MARGINAL_STEPS = 12
# Of the broad prior on a mean, in its column's standard deviations.
MEAN_PRECISION = 0.1


class IntervalTerms(NamedTuple):
    """Each interval's log mass, its slopes, and the negatives of its second derivatives."""

    log_mass: np.ndarray
    eta: np.ndarray
    tau: np.ndarray
    eta_eta: np.ndarray
    eta_tau: np.ndarray
    tau_tau: np.ndarray

    @classmethod
    def of(cls, eta: np.ndarray, tau: np.ndarray, lo: np.ndarray, hi: np.ndarray) -> IntervalTerms:
        a, b = tau * lo + eta, tau * hi + eta
        log_mass = truncated_moments(0.0, 1.0, a, b)[2]
        # So far out, the mass has too few digits left for the density's ratio to it.
        usable = log_mass > -1e4
        at_a, at_b = (
            np.exp(np.where(usable, -z * z / 2 - HALF_LOG_TWO_PI - log_mass, -np.inf))
            for z in (a, b)
        )
        lo, hi = np.where(np.isfinite(lo), lo, 0), np.where(np.isfinite(hi), hi, 0)
        aa, bb = at_a * (at_a - tau * lo - eta), at_b * (at_b + tau * hi + eta)
        ab = -at_a * at_b
        return cls(
            log_mass,
            at_b - at_a,
            at_b * hi - at_a * lo,
            aa + 2 * ab + bb,
            lo * (aa + ab) + hi * (bb + ab),
            lo * lo * aa + 2 * lo * hi * ab + hi * hi * bb,
        )


def exact_and_wide(cells: RowBounds) -> tuple[np.ndarray, np.ndarray]:
    """Which cells count as exact, and which as intervals."""
    exact = cells.hi - cells.lo < NARROWEST
    return exact, ~exact & ~cells.gaps


def fit_marginals(cells: RowBounds) -> tuple[np.ndarray, ...]:
    """Each column's mean, standard deviation and log-likelihood as a normal, and the exact cells.

    The cells should be roughly standardised. That spread counts as one more cell, which settles a
    column whose intervals leave it open.
    """
    (exact, wide), width = exact_and_wide(cells), cells.lo.shape[1]
    values, columns = np.where(exact, cells.lo, 0), np.nonzero(wide)[1]
    count, total, squares = exact.sum(0), values.sum(0), (values**2).sum(0) + 1
    # The mean uses up the extra cell, unless there is no other.
    spare, located = count.clip(1), count + MEAN_PRECISION
    eta, tau = np.zeros(width), np.ones(width)
    for _ in range(MARGINAL_STEPS):
        terms = IntervalTerms.of(eta[columns], tau[columns], cells.lo[wide], cells.hi[wide])
        sums = IntervalTerms(*(np.bincount(columns, each, width) for each in terms))
        by_eta = sums.eta - tau * total - eta * located
        by_tau = sums.tau + spare / tau - tau * squares - eta * total
        ee, et = sums.eta_eta + located, sums.eta_tau + total
        tt = sums.tau_tau + squares + spare / tau**2
        step = np.array([tt * by_eta - et * by_tau, ee * by_tau - et * by_eta]) / (ee * tt - et**2)
        eta, tau = np.array([eta, tau]) + step * step_share(tau, step[1])
    misfit = tau**2 * (squares - 1) + 2 * tau * eta * total + eta**2 * count
    log_likelihood = sums.log_mass + count * (np.log(tau) - HALF_LOG_TWO_PI) - misfit / 2
    return -eta / tau, 1 / tau, log_likelihood, exact


def step_share(tau: np.ndarray, step: np.ndarray) -> np.ndarray:
    """How much of a step leaves `tau` at least a third of itself."""
    return 1 / np.maximum(1, -1.5 * step / tau)
