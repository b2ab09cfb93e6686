"""Noise that grows with the level: `g(x)` is normal about `g(x̂)`, with `g(x) = c asinh(x / s)`.

Well under the knee `s` the noise is constant, and well above it log-normal, so zeros and negative
readings need nothing special. The gain `c` gives `g` a slope of 1 at the column's typical level.
"""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from scipy import special

from givdist.data.block import Block
from givdist.data.predictive import Normals, Predictive
from givdist.data.scaling import EXACT, Scaling, Working
from givdist.data.tiles import Tile
from givdist.kernels import noise
from givdist.likelihoods import tails
from givdist.likelihoods.base import ColumnStats, LeftOutCells, Terms
from givdist.likelihoods.normal import Normal, Residuals

# The knees that are tried, over the typical level: from all but log-normal to all but constant.
KNEES = 3.0 ** np.arange(-3, 4)
FIRST_KNEE = 1 / 9
# The square of the geometric mean of a standard normal's upper half.
HALF_NORMAL = np.exp(-np.euler_gamma) / 2


@dataclass(frozen=True)
class Relative(Normal):
    name = "relative"
    is_skewed = True
    is_quadratic = False
    cell_arrays = 2

    knee: np.ndarray = field(kw_only=True)
    typical: np.ndarray = field(kw_only=True)

    @classmethod
    def suits(cls, table: ColumnStats) -> bool:
        # Known uncertainties already say how the noise grows.
        if table.scaling.log or (survey := table.survey).has_sigma_by_column:
            return False
        # Whole numbers that are nearly all 0 have no level for it to grow with.
        return not (survey.levels.whole.all() and survey.logless.sum() > 0.9 * survey.cells)

    @classmethod
    def first_guess(cls, table: ColumnStats, tails: float) -> Self:
        plain = Normal.first_guess(table, tails)
        return cls(
            tails, plain.spared, plain.sigma, knee=FIRST_KNEE * table.typical, typical=table.typical
        )

    def tuned(self, cells: LeftOutCells, most_tails: float) -> tuple[Self, float]:
        """Each column's knee is its posterior mean, under a prior that the columns share."""
        if not self._grows(cells):
            return self, -np.inf
        tried = (replace(self, knee=share * self.typical)._calibrated(cells)[0] for share in KNEES)
        heavy_from = min(self.tails, tails.CHOICES[-1])
        evidence = np.array([cells.column_sums(each.log_likelihood(heavy_from)) for each in tried])
        prior = np.full((len(KNEES), 1), 1 / len(KNEES))
        for _ in range(4):
            posterior = special.softmax(evidence + np.log(prior), 0)
            prior = (posterior.sum(1, keepdims=True) + 0.5) / (len(self.knee) + len(KNEES) / 2)
        bent = replace(self, knee=np.exp(np.log(KNEES) @ posterior) * self.typical)
        return Normal.tuned(bent, cells, most_tails)

    @property
    def factor_priors(self) -> tuple[str, str]:
        return "student", "normal"

    @property
    def gain(self) -> np.ndarray:
        return np.hypot(self.knee, self.typical)

    def describe(self) -> str:
        return "grows with the level"

    def to_working(self, scaling: Scaling, block: Block) -> Working:
        working, columns = super().to_working(scaling, block), block.positions()[1]
        own = self[block.origin[1] : block.origin[1] + block.shape[1]]
        inverse, gain = (each.astype(block.lo.dtype)[columns] for each in (1 / own.knee, own.gain))
        targets, lo, hi = (
            gain * noise.arcsinh(each * inverse)
            for each in (working.points, working.lo, working.hi)
        )
        exact = working.kinds == EXACT
        hi = np.where(exact, hi, np.maximum(hi, np.nextafter(lo, np.inf)))
        level = (working.points * inverse)[exact].astype(np.float64)
        squared_slopes = np.square((gain * inverse)[exact], dtype=np.float64) / (1 + level**2)
        constant = working.constant - np.log(squared_slopes).sum() / 2
        return replace(working, targets=targets, lo=lo, hi=hi, constant=constant)

    def linearise(
        self, tile: Tile, fitted: np.ndarray, precision: np.ndarray, leverage: np.ndarray
    ) -> Terms:
        bend = tile.by_cell(1 / self.knee), tile.by_cell(self.gain)
        terms = super().linearise(tile, noise.bend(fitted, *bend), precision, leverage)
        curvature = np.ones_like(fitted) if terms.curvature is None else terms.curvature
        # The factors' uncertainty costs less at a higher level, which pulls the fitted value up.
        pull = tile.by_cell(leverage / precision)
        slope, curvature = noise.through_bend(
            fitted, terms.residuals, terms.slope, curvature, *bend, pull
        )
        return terms._replace(slope=slope, curvature=curvature)

    def usual_noise(self, table: ColumnStats) -> np.ndarray | None:
        variance = table.survey.variance / table.scaling.scale**2
        return _bent(self.typical, variance, self.knee, self.gain) + 1e-9

    def moved(self, fitted: Any, shift: Any, variance: Any) -> tuple[np.ndarray, np.ndarray]:
        level = np.hypot(self.knee, fitted)
        # Down in proportion, which stays above zero; and up by no more than the step.
        down = self.knee * np.sinh(np.arcsinh(fitted / self.knee) + (shift / level).clip(-30, 0))
        mean = np.where(shift < 0, down, fitted + shift)
        return mean, variance * np.minimum(np.hypot(self.knee, mean) / level, 1) ** 2

    def predictive(
        self, fitted: Any, variance: Any, precision: Any, scaling: Scaling, doubt: Any, shift: Any
    ) -> Predictive:
        fitted = _above_zero(fitted, variance + shift**2)
        std = np.sqrt(1 / precision + _bent(fitted, variance, self.knee, self.gain)) / self.gain
        mean = np.arcsinh(fitted / self.knee)
        if np.ndim(shift):
            mean = mean + np.arcsinh(shift / np.hypot(self.knee, fitted))
        knee = self.knee * scaling.scale
        return Normals(mean, std, scaling, knee, doubt, tails.range_factor(self.tails))

    def _on_scale(self, cells: LeftOutCells) -> tuple[LeftOutCells, Any]:
        knee, gain = self.knee[cells.columns], self.gain[cells.columns]
        level = _above_zero(cells.mean, cells.variance)
        lo, hi, mean = (gain * noise.arcsinh(x / knee) for x in (cells.lo, cells.hi, level))
        hi = np.where(cells.lo < cells.hi, np.maximum(hi, np.nextafter(lo, np.inf)), hi)
        variance = _bent(level, cells.variance, knee, gain)
        slope = gain / np.sqrt(knee**2 + np.where(cells.lo < cells.hi, 0, cells.lo) ** 2)
        return replace(cells, lo=lo, hi=hi, mean=mean, variance=variance), np.log(slope)

    def _grows(self, cells: LeftOutCells) -> bool:
        """A score test, much quicker than the search: do larger residuals go with higher levels?"""
        found = Normal(self.tails)._standardised(cells)
        # A cell shows the noise only if that, and not the factors, is most of what is unknown.
        shows = cells.variance < cells.noise[cells.columns] / cells.sharpness**2
        found = Residuals(*(each * shows for each in found))
        # Or do far more cells lie far above their fitted values than under them?
        far, above = found.squares > 9, cells.lo > cells.mean
        lopsided = np.count_nonzero(far & above) - np.count_nonzero(far & ~above)
        if lopsided > max(3 * np.sqrt(far.sum()), len(far) / 100):
            return True
        # Close to zero any noise is smaller, if the readings cannot go under it.
        clear = cells.mean > 2 * np.sqrt(cells.noise[cells.columns]) / cells.sharpness
        found = Residuals(*(each * clear for each in found))
        counts = cells.column_sums(found.information)[cells.columns] + 1e-9

        def centred(values: np.ndarray) -> np.ndarray:
            return values - found.information * cells.column_sums(values)[cells.columns] / counts

        typical = self.typical[cells.columns]
        level = centred(found.information * np.arcsinh(cells.mean / typical))
        together = level * centred(np.log1p(found.squares))
        scores = cells.column_sums(together) / np.sqrt(cells.column_sums(together**2) + 1e-30)
        # In the table as a whole, or clearly in one column.
        chance = np.sqrt(2 * np.log(len(scores))) + 2
        return bool(together.sum() > 2 * np.sqrt(together @ together) or scores.max() > chance)


def _bent(fitted: Any, variance: Any, knee: np.ndarray, gain: np.ndarray) -> np.ndarray:
    """The variance of `g` of a positive number with that mean and variance."""
    return gain**2 * np.log1p(variance / (knee**2 + fitted**2))


def _above_zero(fitted: Any, variance: Any) -> np.ndarray:
    """A fitted value's typical size, given that it cannot be negative, though its mode may be 0."""
    return np.sqrt(fitted**2 + HALF_NORMAL * variance)
