"""Counts: a cell is Poisson about its fitted value, and an interval includes both its bounds.

Real counts often vary more than that. The fit stays Poisson, which is still consistent, and its
estimates and ranges come from a negative binomial with the variance that left-out cells show.
"""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from scipy import special

from givdist.data.block import Block
from givdist.data.predictive import Estimates, Predictive
from givdist.data.scaling import EXACT, GAP, Scaling, Working
from givdist.data.tiles import Tile
from givdist.kernels import cells as loops
from givdist.kernels.counts import count_moments, poisson_terms
from givdist.likelihoods.base import ColumnStats, LeftOutCells, Likelihood, Ratio, Terms, ZeroLoss

LEAST_RATE = 1e-10
# Past this a count is as good as a measurement, and float32 soon cannot hold every one.
MOST_AUTO_COUNT = 2**20
# Adding up a distribution takes steps in proportion to its spread. Past this variance, a gap's is
# taken to be a gamma, which it then all but is.
MOST_SUMMED_VARIANCE = 1e3
# The overdispersions that are tried.
EXCESSES = (0.0, *4.0 ** np.arange(-3, 5))
# A left-out cell is taken to be a typo if it is less likely than this, so that it decides nothing.
LEAST_LOG_MASS = -50.0


@dataclass(frozen=True)
class Poisson(Likelihood):
    """A cell's rate is `offset + unit x̂`, and its variance `rate (1 + excess + growth rate)`."""

    name = "poisson"
    discrete = True
    propagates = False

    unit: np.ndarray = field(kw_only=True)
    offset: np.ndarray = field(kw_only=True)
    mean_rate: np.ndarray = field(kw_only=True)
    excess: float = 0.0
    growth: float = 0.0
    dispersion: float = 1.0

    @classmethod
    def suits(cls, table: ColumnStats) -> bool:
        survey, scaling = table.survey, table.scaling
        levels, seen = survey.levels, survey.observed > 0
        counts = levels.whole & survey.never_negative & (levels.most < MOST_AUTO_COUNT)
        # Answers on a rating scale are whole too.
        rated = np.isfinite(scaling.ceiling[seen]).all()
        return counts.all() and not (scaling.log or survey.with_sigma.any() or rated)

    @classmethod
    def first_guess(cls, table: ColumnStats, tails: float) -> Self:
        scaling, mean = table.scaling, table.survey.mean.clip(LEAST_RATE)
        return cls(tails, unit=scaling.scale, offset=scaling.offset, mean_rate=mean)

    def tuned(self, cells: LeftOutCells, most_tails: float) -> tuple[Self, float]:
        rates = self[cells.columns]._rates(cells.mean)
        # The rate of a typical count, and not of a typical cell.
        typical = float(np.exp(np.average(np.log(rates), weights=rates)))
        best = replace(self, tails=most_tails, excess=0.0, growth=0.0)
        top = best.log_likelihood(cells).mean()
        for name, unit in (("growth", 1 / typical), ("excess", 1.0)):
            for each in EXCESSES[1:]:
                tried = replace(best, **{name: each * unit})  # type: ignore[arg-type]
                if (score := tried.log_likelihood(cells).mean()) <= top:
                    break
                best, top = tried, score
        return replace(best, dispersion=float(1 + best.excess + best.growth * typical)), float(top)

    @property
    def factor_priors(self) -> tuple[str, str]:
        return "gamma", "gamma"

    @property
    def fixed_precision(self) -> float:
        return 1.0

    def describe(self) -> str:
        more = f", with {self.dispersion:.2g} times the Poisson variance" * bool(
            self.dispersion > 1.05
        )
        return f"is that of counts{more}"

    @staticmethod
    def check(block: Block) -> None:
        block.refuse(
            np.where(block.lo == -np.inf, block.hi < 0, block.lo < 0),
            "{cell} is negative, so it is not a count. Mend it, or choose another likelihood.",
        )

    def to_working(self, scaling: Scaling, block: Block) -> Working:
        working = scaling.to_working(block)
        lo, hi = _whole(block.lo, block.hi)
        # An interval that holds one count is that count, and one that holds all is a gap.
        wide = working.kinds > EXACT
        working.kinds[wide & (lo == hi)] = EXACT
        working.kinds[wide & (lo == 0) & (hi == np.inf)] = GAP
        counts = np.where(working.kinds == EXACT, np.where(wide, lo, block.lo.clip(0)), 0)
        some = counts[counts > 0].astype(np.float64)
        constant = (special.gammaln(some + 1) + some - some * np.log(some)).sum()
        return replace(working, targets=counts, lo=lo, hi=hi, constant=constant)

    def linearise(self, tile: Tile, fitted: np.ndarray, precision: Any, leverage: Any) -> Terms:
        unit = tile.by_cell(self.unit)
        rates = np.multiply(fitted, unit, out=fitted)
        if self.offset.any():
            rates += tile.by_cell(self.offset)
        np.maximum(rates, LEAST_RATE, out=rates)
        residuals, information, slope, curvature = poisson_terms(rates, tile.targets, tile.kinds)
        if intervals := tile.intervals:
            rate = loops.take(rates, intervals.cells).astype(np.float64)
            (mean, variance, log_mass), _ = _moments(rate, 0 * rate, intervals.lo, intervals.hi)
            residuals[intervals.cells] = np.sqrt(np.maximum(-2 * log_mass, 0))
            slope[intervals.cells] = mean / rate - 1
            curvature[intervals.cells] = np.maximum(mean - variance, 0) / rate**2
        slope *= unit
        curvature *= np.square(unit, out=unit)
        return Terms(residuals, information, slope, curvature, None)

    def ratio(self, tile: Tile, fitted: np.ndarray, precision: float) -> Ratio:
        """`E[x] / x̂` over 1, in place of `E[x]` over `x̂`."""
        terms = self.linearise(tile, fitted, precision, None)
        below = tile.by_cell(self.unit) * terms.information
        misfit = np.square(terms.residuals, dtype=np.float64).sum() / 2
        return Ratio(terms.slope + below, below, 0.0, misfit)

    def zero_loss(self, scaling: Scaling) -> ZeroLoss | None:
        return None if self.offset.any() else ZeroLoss(self.unit, False)

    def constants(self, precision: np.ndarray) -> np.ndarray:
        return np.zeros_like(precision)

    def reach(self, precision: np.ndarray) -> np.ndarray:
        return super().reach(precision / self.dispersion)

    def typical_noise(self, precision: np.ndarray) -> np.ndarray:
        return self.mean_rate * (1 + self.excess + self.growth * self.mean_rate) / self.unit**2

    def moved(self, fitted: Any, shift: Any, variance: Any) -> tuple[np.ndarray, np.ndarray]:
        # Exact for a gamma posterior that gives up its counts.
        kept = fitted / (fitted - np.minimum(shift, 0) + 1e-300)
        return fitted * kept + np.maximum(shift, 0), variance * kept**2

    def log_likelihood(self, cells: LeftOutCells) -> np.ndarray:
        own = self[cells.columns]
        lo, hi = _whole(*(own.offset + own.unit * end for end in (cells.lo, cells.hi)))
        (_, _, log_mass), _ = _moments(*own._spread(cells.mean, cells.variance), lo, hi)
        return np.maximum(log_mass, LEAST_LOG_MASS)

    def predictive(
        self, fitted: Any, variance: Any, precision: Any, scaling: Scaling, doubt: Any, shift: Any
    ) -> Predictive:
        # A shift keeps the rate above zero, and its mean where it was.
        fitted = fitted * (1 + np.tanh(shift / (fitted + 1e-30)))
        return Counts(*self._spread(fitted, variance), scaling)

    def _rates(self, fitted: np.ndarray) -> np.ndarray:
        return np.maximum(self.offset + self.unit * fitted, LEAST_RATE)

    def _spread(self, fitted: np.ndarray, variance: Any) -> tuple[np.ndarray, np.ndarray]:
        """The mean, and the excess of the variance over it, as a share of it."""
        rates = self._rates(fitted)
        # A rate is no more uncertain than a gamma of a shape that the priors could have.
        unknown = np.minimum(variance * self.unit**2 / rates, 10 * rates)
        return rates, self.excess + self.growth * rates + unknown


@dataclass(frozen=True)
class Counts:
    """Cells that are negative binomial, with the variance `mean (1 + excess)`."""

    mean: np.ndarray
    excess: np.ndarray
    scaling: Scaling

    def take(self, cells: np.ndarray) -> Self:
        own = self.scaling[cells % self.mean.shape[-1]]
        return type(self)(self.mean.take(cells), self.excess.take(cells), own)

    def gaps(self, level: float) -> Estimates:
        shape, own, every = self.mean.shape, self.scaling, np.arange(self.mean.size)
        lower, upper = (
            self.take(every)._anywhere(np.full(len(every), share)).reshape(shape)
            for share in ((1 - level) / 2, (1 + level) / 2)
        )
        value = np.clip(self.mean, own.floor, own.ceiling)
        out = {"value": value, "std": np.sqrt(self.mean * (1 + self.excess))}
        out |= {"lower": np.minimum(lower, value), "upper": np.maximum(upper, value)}
        return {name: np.where(own.observed, values, np.nan) for name, values in out.items()}

    def intervals(self, lo: np.ndarray, hi: np.ndarray, level: float) -> Estimates:
        shares = np.tile([(1 - level) / 2, (1 + level) / 2], (len(lo), 1))
        (value, variance, _), ends = _moments(self.mean, self.excess, *self._ends(lo, hi), shares)
        out = {"value": value, "lower": np.minimum(ends[:, 0], value)}
        out["upper"] = np.maximum(ends[:, 1], value)
        return {name: values.clip(lo, hi) for name, values in out.items()} | {"std": variance**0.5}

    def quantile(self, lo: np.ndarray, hi: np.ndarray, shares: np.ndarray) -> np.ndarray:
        draws = zip(*np.broadcast_arrays(self.mean, self.excess, lo, hi, shares), strict=True)
        return np.array(
            [Counts(mean, more, self.scaling)._quantile(*rest) for mean, more, *rest in draws]
        )

    def _quantile(self, lo: np.ndarray, hi: np.ndarray, shares: np.ndarray) -> np.ndarray:
        found, is_gap = np.empty(len(lo)), np.isinf(lo) & np.isinf(hi)
        gaps, wide = np.flatnonzero(is_gap), np.flatnonzero(~is_gap)
        found[gaps] = self.take(gaps)._anywhere(shares[gaps])
        own = self.take(wide)
        ends = own._ends(lo[wide], hi[wide])
        found[wide] = _moments(own.mean, own.excess, *ends, shares[wide, None])[1][:, 0]
        return np.where(self.scaling.observed | ~is_gap, found.clip(lo, hi), np.nan)

    def _anywhere(self, shares: np.ndarray) -> np.ndarray:
        mean, scale = self.mean, 1 + self.excess
        found, summed = np.empty(len(mean)), mean * scale <= MOST_SUMMED_VARIANCE
        ends = np.zeros(summed.sum()), np.full(summed.sum(), np.inf)
        _, quantiles = _moments(mean[summed], self.excess[summed], *ends, shares[summed, None])
        found[summed] = quantiles[:, 0]
        mean, scale = mean[~summed], scale[~summed]
        found[~summed] = np.round(special.gammaincinv(mean / scale, shares[~summed]) * scale)
        return found.clip(self.scaling.floor, self.scaling.ceiling)

    def _ends(self, lo: np.ndarray, hi: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        floor, ceiling = self.scaling.floor, self.scaling.ceiling
        lo = np.where(floor <= hi, np.maximum(lo, floor), lo)
        return _whole(lo, np.where(ceiling >= lo, np.minimum(hi, ceiling), hi))


def _whole(lo: np.ndarray, hi: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest count in each interval. One that holds none gets the next."""
    least = np.ceil(np.maximum(lo, 0))
    return least, np.maximum(np.floor(hi), least)


def _moments(mean: Any, excess: Any, lo: Any, hi: Any, shares: Any = None) -> tuple[Any, Any]:
    shares = np.empty((len(mean), 0)) if shares is None else shares
    return count_moments(*(np.array(each, np.float64) for each in (mean, excess, lo, hi, shares)))
