"""Heavy tails, as weights on the cells of any likelihood.

A cell whose standardised residual `z` has `z² <= k` counts in full. Beyond that its loss grows as
`log z` and not as `z²`, so its weight is `k / z²`. The noise then has a normal core, and tails that
fall as `|z|^-k`. A large `k` is normal noise that a typo cannot steer, at next to no cost.
"""

import math
from functools import cache

import numpy as np
from scipy import special

from givdist.data.tiles import Tile
from givdist.kernels import noise
from givdist.likelihoods.base import Terms

# The tails that are tried. With `k` of 3 or less the noise would have no variance.
CHOICES = (3.0, 4.0, 6.0, 9.0, 14.0)
HEAVY = 4.0
# A cell with less weight than this is an outlier.
SET_ASIDE = 0.1


def lightest(cells: int) -> float:
    """The `k` that so many normal cells pass about one time in fifty."""
    return max(2 * math.log(10 * cells + 1), CHOICES[-1] + 1)


def tempered(
    terms: Terms, tile: Tile, reach: np.ndarray, is_rare: bool
) -> tuple[Terms, np.ndarray | None]:
    """The terms under heavy tails, and minus the log of each cell's weight, or None if all are 1.

    A cell's loss is then what the terms give, plus that log times `τ reach² / 2`. If a residual
    beyond its column's `reach` `is_rare`, it pays to look for one first.
    """
    residuals, information, slope, curvature, excess = terms
    reach = reach.astype(residuals.dtype)
    if is_rare and not noise.count_beyond(residuals, tile.starts, tile.columns, reach):
        return terms, None
    information = np.ones_like(residuals) if information is None else information
    slope = slope.copy() if slope is residuals else slope
    curvature = information.copy() if curvature is None or curvature is information else curvature
    logs = tile.by_cell(1 / reach)
    noise.temper(residuals, information, slope, curvature, logs)
    return Terms(residuals, information, slope, curvature, excess), logs


def loss(squares: np.ndarray, tails: float) -> np.ndarray:
    """Of squared standardised residuals."""
    if math.isinf(tails):
        return squares / 2
    return (np.minimum(squares, tails) + tails * np.log(np.maximum(squares / tails, 1))) / 2


@cache
def log_mass(tails: float) -> float:
    """The log of the area under `exp(-loss)`, over a normal's."""
    return math.log(math.erf(math.sqrt(tails / 2)) + 2 * _tail_mass(tails))


def range_factor(tails: float) -> float:
    """How many times as wide the noise's 90% range is as its normal core's."""
    if math.isinf(tails):
        return 1.0
    outside, tail = 0.05 * math.exp(log_mass(tails)), _tail_mass(tails)
    if tail > outside:
        end = math.sqrt(tails) * (tail / outside) ** (1 / (tails - 1))
    else:
        end = -special.ndtri(outside - tail + special.ndtr(-math.sqrt(tails)))
    return float(end / special.ndtri(0.95))


def _tail_mass(tails: float) -> float:
    if math.isinf(tails):
        return 0.0
    return math.sqrt(tails / (2 * math.pi)) * math.exp(-tails / 2) / (tails - 1)
