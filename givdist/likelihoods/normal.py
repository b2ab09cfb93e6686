"""Normal noise, of one size in each column, or in proportion to each cell's known uncertainty."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from givdist.data.block import Block
from givdist.data.predictive import Normals, Predictive
from givdist.data.scaling import EXACT, GAP, Scaling, Working
from givdist.data.survey import to_logs
from givdist.data.tiles import Tile
from givdist.kernels import cells as loops
from givdist.kernels.moments import HALF_LOG_TWO_PI, truncated_moments
from givdist.likelihoods import tails
from givdist.likelihoods.base import ColumnStats, LeftOutCells, Likelihood, Ratio, Terms, ZeroLoss

# An uncertainty of this many times both the cell and its column's scale makes the cell a gap.
USELESS_SIGMA = 100.0
# Uncertainties grow with the value, so the plume of a source that one column marks may lie many of
# them out. Under known ones, the tails are therefore heavy only from ten standard deviations.
WITH_SIGMA = 100.0
# In judging a column's noise on left-out cells, all the columns' counts as this many of its own.
POOLED_CELLS = 20.0


class Residuals(NamedTuple):
    """A cell's log-likelihood under normal noise is `rest - squares / 2`."""

    squares: np.ndarray
    information: np.ndarray
    rest: np.ndarray

    def log_likelihood(self, heavy_from: float) -> np.ndarray:
        mass = tails.log_mass(heavy_from)
        return self.rest - tails.loss(self.squares, heavy_from) - mass * self.information

    def best_width(self, heavy_from: float) -> float:
        """How many times the variance would suit those tails best, within a factor of two."""
        times = np.minimum(self.squares, heavy_from).sum() / (self.information.sum() + 1e-9)
        return float(np.clip(times, 0.5, 2))

    def widened(self, times: Any) -> Residuals:
        """With that many times the variance. For an interval it holds only nearby."""
        rest = self.rest - self.information * np.log(times) / 2
        return Residuals(self.squares / times, self.information, rest)


@dataclass(frozen=True)
class Normal(Likelihood):
    name = "normal"
    is_quadratic = True
    cell_arrays = 1

    # By column, the typical uncertainty, if any cell has one. NaN in a column with none.
    sigma: np.ndarray | None = None
    # Whether the uncertainties set the columns apart, as `Survey.has_sigma_by_column` says.
    follows_sigma: bool = False

    @classmethod
    def first_guess(cls, table: ColumnStats, tails: float) -> Self:
        survey, sigma, follows = table.survey, None, table.survey.has_sigma_by_column
        if survey.sigma_roots.any():
            typical = survey.typical_sigma
            sigma = (typical if follows else np.nanmedian(typical)) / table.scaling.scale
        return cls(max(tails, WITH_SIGMA * follows), table.any_spared, sigma, follows)

    def tuned(self, cells: LeftOutCells, most_tails: float) -> tuple[Self, float]:
        found, times = self._calibrated(cells)
        if self.follows_sigma:
            return self, self._score(cells, found, times)
        scores = {
            each: found.widened(found.best_width(each)).log_likelihood(each).mean()
            for each in (most_tails, *tails.CHOICES[::-1])
        }
        best = max(scores, key=scores.__getitem__)
        # The lightest tails cost no time, so they stand unless others are clearly better.
        own = replace(
            self, tails=best if scores[best] > scores[most_tails] + cells.slack else most_tails
        )
        return own, own._score(cells, found, times)

    @property
    def factor_priors(self) -> tuple[str, str]:
        # A large cell has a large uncertainty, so a normal prior would pull an episode down.
        skewed = self.follows_sigma and np.isfinite(self.tails)
        return "student" if skewed else "normal", "normal"

    @property
    def is_plain(self) -> bool:
        return self.is_quadratic and not self.follows_sigma and self.tails > tails.CHOICES[-1]

    def describe(self) -> str:
        return "follows the uncertainties" if self.follows_sigma else "is of one size by column"

    def to_working(self, scaling: Scaling, block: Block) -> Working:
        working = scaling.to_working(block)
        if self.sigma is None or block.sigma is None:
            return working
        columns = block.origin[1] + block.positions()[1]
        sigma = (to_logs(block) if scaling.log else block).sigma / scaling.scale[columns]
        useless = sigma > USELESS_SIGMA * np.maximum(abs(working.points), 1)
        working.kinds[useless], working.points[useless] = GAP, 0
        with np.errstate(divide="ignore", invalid="ignore"):  # anything may lie under a gap
            sharpness = self.sigma[columns] / sigma
        sharpness = np.where((working.kinds != GAP) & (sharpness > 0), sharpness, 1)
        constant = -np.log(sharpness[working.kinds == EXACT]).sum()
        return replace(working, sharpness=sharpness.astype(block.lo.dtype), constant=constant)

    def linearise(
        self, tile: Tile, fitted: np.ndarray, precision: np.ndarray, leverage: np.ndarray
    ) -> Terms:
        residuals, intervals, sharpness, excess = fitted, tile.intervals, tile.sharpness, None
        information = None if tile.uniform else np.empty_like(fitted)
        mean = loops.take(fitted, intervals.cells) if intervals else fitted
        loops.to_residuals(residuals, tile.targets, tile.kinds, information)
        if sharpness is not None:
            residuals *= sharpness
        if intervals:
            root = loops.take(np.sqrt(precision).astype(fitted.dtype), intervals.columns)
            own = root if sharpness is None else root * loops.take(sharpness, intervals.cells)
            moments = intervals.moments(mean, own)  # Eq. 9 and 10
            loops.put_residuals(intervals.cells, root, moments, residuals, information)
            _, _, excess = moments
        if sharpness is None:
            return Terms(residuals, information, residuals, information, excess)
        slope, curvature = residuals * sharpness, sharpness * sharpness * information
        return Terms(residuals, information, slope, curvature, excess)

    def ratio(self, tile: Tile, fitted: np.ndarray, precision: float) -> Ratio:
        targets = np.empty_like(fitted)
        squares = loops.to_targets(fitted, tile.points, tile.kinds, targets)
        misfit = precision * squares / 2
        if intervals := tile.intervals:
            mean = loops.take(fitted, intervals.cells)
            root = fitted.dtype.type(math.sqrt(precision))
            moments = intervals.moments(mean, np.full_like(mean, root))  # Eq. 9 and 10
            expected, log_mass = loops.put_targets(
                intervals.cells, mean, intervals.lo, 1 / root, moments, targets
            )
            squares, misfit = squares + expected / precision, misfit - log_mass
        return Ratio(targets, fitted, squares, misfit)

    def zero_loss(self, scaling: Scaling) -> ZeroLoss | None:
        plain = self.is_quadratic and self.sigma is None and not scaling.offset.any()
        return ZeroLoss(np.zeros(len(scaling.offset)), True) if plain else None

    def constants(self, precision: np.ndarray) -> np.ndarray:
        return HALF_LOG_TWO_PI + tails.log_mass(self.tails) - np.log(precision) / 2

    def usual_noise(self, table: ColumnStats) -> np.ndarray | None:
        if self.sigma is None or not self.follows_sigma or np.isnan(self.sigma).all():
            return None
        spread = np.sqrt(table.survey.variance) / table.scaling.scale + 1e-9
        return np.where(self.sigma > 0, self.sigma, np.nanmedian(self.sigma / spread) * spread) ** 2

    def log_likelihood(self, cells: LeftOutCells) -> np.ndarray:
        return self._standardised(cells).log_likelihood(self.tails)

    def calibrated_score(self, cells: LeftOutCells) -> float:
        return self._score(cells, *self._calibrated(cells))

    def predictive(
        self, fitted: Any, variance: Any, precision: Any, scaling: Scaling, doubt: Any, shift: Any
    ) -> Predictive:
        normals = Normals.of(fitted + shift, np.sqrt(1 / precision + variance), scaling)
        return replace(normals, doubt=doubt, tail_factor=tails.range_factor(self.tails))

    def _score(self, cells: LeftOutCells, found: Residuals, times: np.ndarray) -> float:
        exactly = self._standardised(cells, times * found.best_width(self.tails))
        return float(exactly.log_likelihood(self.tails).mean())

    def _on_scale(self, cells: LeftOutCells) -> tuple[LeftOutCells, Any]:
        """The cells on the scale where their noise is normal, and the log of that scale's slope."""
        return cells, 0.0

    def _standardised(self, cells: LeftOutCells, times: Any = 1.0) -> Residuals:
        cells, log_slope = self._on_scale(cells)
        variance = (cells.noise[cells.columns] / cells.sharpness**2 + cells.variance) * times
        wide, information = np.flatnonzero(cells.lo < cells.hi), np.ones(len(variance))
        squares = (cells.lo - cells.mean) ** 2 / variance
        rest = log_slope - HALF_LOG_TWO_PI - np.log(variance) / 2
        if len(wide):
            mean, variance = cells.mean[wide], variance[wide]
            value, left, mass = truncated_moments(
                mean, variance**0.5, cells.lo[wide], cells.hi[wide]
            )
            squares[wide] = own = (value - mean) ** 2 / variance
            information[wide], rest[wide] = 1 - left / variance, mass + own / 2
        return Residuals(squares, information, rest)

    def _calibrated(self, cells: LeftOutCells) -> tuple[Residuals, np.ndarray]:
        """With each column's variances scaled to fit, so that the noise's shape alone is judged.

        Also returns by how many times, for each cell.
        """
        times = np.ones(len(cells.columns))
        for _ in range(2):
            found, step = self._standardised(cells, times), np.ones(len(times))
            counts = cells.column_sums(found.information)
            for _ in range(2):
                squares = cells.column_sums(np.minimum(found.squares / step, tails.CHOICES[-1]))
                pooled = (squares.sum() + 1) / (counts.sum() + 1)
                step *= ((squares + POOLED_CELLS * pooled) / (counts + POOLED_CELLS))[cells.columns]
            times *= step
            if abs(np.log(step)).mean() < 0.2:
                return found.widened(step), times
        return self._standardised(cells, times), times
