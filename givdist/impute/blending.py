"""From the estimates of each branch to those of the model."""

import numpy as np

from givdist.data.block import Block
from givdist.data.estimates import Estimates
from givdist.impute.limits import UnderLimits

# In logs. Further over the median, `value` would lose more by relative error than it gained.
MOST_SHIFT = 0.2


def blend_estimates(
    found: list[Estimates], block: Block, shares: np.ndarray, under_limits: UnderLimits
) -> Estimates:
    """The weighted average of the branches' quantiles, which keeps every cell inside its interval.

    Under a limit the average is geometric, since there an error counts in proportion.
    """
    first, last, under = found[0], found[-1], cells_where(block, is_under_limit(block))
    share = np.where(under, under_limits.share, shares).astype(block.lo.dtype)
    positive, out = under & (first["lower"] > 0) & (last["lower"] > 0), dict(last)
    for name, one in first.items() if len(found) > 1 else ():
        other = last[name]
        average = (1 - share) * one + share * other
        if name not in ("mean", "std"):
            own = share[positive]
            average[positive] = one[positive] ** (1 - own) * other[positive] ** own
        out[name] = average.clip(np.minimum(one, other), np.maximum(one, other))
    return out


def halfway_in_gaps(found: Estimates, block: Block, logged: np.ndarray) -> Estimates:
    """On the log scale, put `value` halfway from the median to the mean.

    The first is best by relative error and the second by absolute error. This is near the best by
    both.
    """
    own, value = ~cells_where(block, block.mask) & logged, found["value"].copy()
    halfway = np.sqrt(value[own]) * np.sqrt(found["mean"][own])
    most = np.minimum(value[own].astype(float) * np.exp(MOST_SHIFT), found["upper"][own])
    value[own] = halfway.clip(value[own], most)
    return found | {"value": value}


def stretched(found: Estimates, block: Block, floor: np.ndarray, stretch: np.ndarray) -> Estimates:
    """Make the ranges under a limit reach lower: in proportion, if there is a floor."""
    under, lower = cells_where(block, is_under_limit(block)), found["lower"].copy()
    cells = (found["value"], lower, floor, stretch)
    value, end, least, factor = (np.broadcast_to(each, lower.shape)[under] for each in cells)
    moved = np.where(np.isinf(least), value - factor * (value - end), end)
    over = np.isfinite(least) & (end > least)
    height = (value - least)[over]
    moved[over] = least[over] + height * ((end - least)[over] / height) ** factor[over]
    lower[under] = np.minimum(moved, end)
    return found | {"lower": lower}


def is_under_limit(block: Block) -> np.ndarray:
    return block.mask & (block.lo == -np.inf) & (block.hi < np.inf)


def cells_where(block: Block, listed: np.ndarray) -> np.ndarray:
    """Which cells have any of those records."""
    if block.columns is None:
        return listed.reshape(block.shape)
    found = np.zeros(block.shape, bool)
    found[tuple(index[listed] for index in block.positions())] = True
    return found
