"""Eq. 5 to 10 of Kohjima, Matsubayashi and Toda, written plainly in float64 NumPy.

It is the peer in the speed benchmarks and the oracle in the tests, so it shares no code with
givdist.
"""

import numpy as np
from scipy.special import log_ndtr


def _log_density(z):
    return -z * z / 2 - np.log(2 * np.pi) / 2


def _log_mass(a, b):
    # Work in the lower tail, where the distribution function does not round to 1.
    flip = a > 0
    upper, lower = log_ndtr(np.where(flip, -a, b)), log_ndtr(np.where(flip, -b, a))
    return upper + np.log1p(-np.exp(lower - upper))


class Transcription:
    def __init__(self, lo, hi, mask):
        self.mask = mask
        self.exact, self.interval = mask & (lo == hi), mask & (lo < hi)
        self.x = np.where(self.exact, lo, 0).astype(np.float64)
        self.lo = np.maximum(lo[self.interval], 0).astype(np.float64)
        self.hi = hi[self.interval].astype(np.float64)

    def moments(self, fitted, tau):
        """Eq. 9 and 10, with the exact values filled in."""
        mean, std = fitted[self.interval], tau**-0.5
        a, b = (self.lo - mean) / std, (self.hi - mean) / std
        log_mass = _log_mass(a, b)
        at_lo, at_hi = np.exp(_log_density(a) - log_mass), np.exp(_log_density(b) - log_mass)
        first, second = self.x.copy(), self.x**2
        first[self.interval] = mean + std * (at_lo - at_hi)
        hi = np.where(np.isinf(self.hi), 0, self.hi)
        second[self.interval] = (
            mean**2 + std**2 + std * ((self.lo + mean) * at_lo - (hi + mean) * at_hi)
        )
        return first, second

    def step(self, a, b, tau):
        fitted = a @ b.T
        first, _ = self.moments(fitted, tau)
        a = a * _ratio(first @ b, (self.mask * fitted) @ b)  # Eq. 6
        fitted = a @ b.T
        first, second = self.moments(fitted, tau)
        tau = self.mask.sum() / (second - 2 * first * fitted + fitted**2)[self.mask].sum()  # Eq. 8
        b = b * _ratio(first.T @ a, (self.mask * fitted).T @ a)  # Eq. 7
        return a, b, tau

    def run(self, a, b, tau, iterations):
        for _ in range(iterations):
            a, b, tau = self.step(a, b, tau)
        return a, b, tau

    def objective(self, a, b, tau):
        """Eq. 5. `tau` may have a value for each column."""
        fitted = np.asarray(a, np.float64) @ np.asarray(b, np.float64).T
        root = np.broadcast_to(np.sqrt(tau), fitted.shape)
        exact = (_log_density((self.x - fitted) * root) + np.log(root))[self.exact]
        mean, root = fitted[self.interval], root[self.interval]
        return -exact.sum() - _log_mass((self.lo - mean) * root, (self.hi - mean) * root).sum()

    def start(self, rank, seed=0):
        """Uniform factors whose product has the data's mean."""
        rng, mean = np.random.default_rng(seed), self.x[self.exact].mean()
        a, b = (rng.random((n, rank)) * 2 * np.sqrt(mean / rank) for n in self.mask.shape)
        return a, b, 1 / self.x[self.exact].var()


def _ratio(above, below):
    return np.divide(above, below, out=np.ones_like(above), where=below > 0)
