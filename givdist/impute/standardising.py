"""Each column's centre and spread, and whether its logarithm suits it better.

The sample gives them. Unlike the survey's sums, it is the same to the last bit however the table
is chunked, and training would magnify a difference.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from givdist.data.bounds import LEAST_CELLS, Bounds
from givdist.data.scaling import Scaling
from givdist.impute.cells import RowBounds
from givdist.impute.sample import TrainingSample
from givdist.impute.scales import Scales
from givdist.impute.screen import beyond_fences
from givdist.impute.tobit import fit_marginals

# After this many equal values, the next differs less than one time in ten (Laplace's rule).
CONSTANT_AFTER = 9
# In log-likelihood, the least that counts as evidence for one scale over the other.
EVIDENCE = 2.0
# A long table has one branch, which takes logs where they gain this much a cell. That is the gain
# of a log-normal whose middle 90% spans a factor of seven.
STRONG_SKEW = 0.25
# If this share of the columns have logs, all do. An element that is not skewed itself is still in
# proportion to those that are, and its lowest values tell what lies under their limits.
MOSTLY_LOGS = 0.75
# A column may have logs with up to this share of zeros, which are then taken as low readings.
MOST_ZEROS = 0.05
# Columns are alike if this share have a mean and a spread within that factor of the typical spread.
MOST_ALIKE, ALIKE_WITHIN = 0.9, 4.0
MANY_COLUMNS, FEW_CELLS = 32, 50


@dataclass(frozen=True)
class Standardised:
    """Scales, the columns that vary on them, and each column's log-likelihood as a normal."""

    scales: Scales
    varies: np.ndarray
    log_likelihood: np.ndarray
    alike: bool = False


def plain_scales(
    sample: TrainingSample, log: bool, floor: str | None, bounds: Bounds
) -> Standardised:
    """By the mean and variance of every cell, with an interval at its middle or its one bound."""
    scales = Scales.of(Scaling.of(sample.survey, log, floor, 0.0, 1.0).within(bounds))
    found = _by_points(sample, scales, _cells(sample, scales))
    return replace(found, scales=_with_sigma(sample, found.scales))


def default_scales(
    sample: TrainingSample,
    scale: str,
    floor: str | None,
    bounds: Bounds,
    long: bool,
    one_scale: bool = False,
) -> list[Standardised]:
    """The scales of each branch of the default method. No wild cell has a say in them.

    With `one_scale`, a branch has logs in all its columns or in none.
    """
    raw = raw_cells(sample)
    wild = beyond_fences(raw.points)
    tame = raw.without(wild)
    negative = ((tame.points < 0) | (tame.hi <= 0) & tame.intervals).any(0)

    in_brackets = (tame.intervals.sum(0) >= LEAST_CELLS) & ~(tame.lo == tame.hi).any(0)
    if floor == "auto":
        bounds = _within_brackets(tame, in_brackets, bounds)

    def on(log: bool, ignored: np.ndarray, alike: bool = False) -> Standardised:
        lowest = np.where(~negative & (floor == "auto" and not log), 0, -np.inf)
        scales = Scales.of(
            replace(Scaling.of(sample.survey, log, None, 0.0, 1.0), floor=lowest).within(bounds)
        )
        cells = _cells(sample, scales).without(ignored)
        # That a survey asks nobody under 18 is no reason to think that ages are skewed.
        first = in_brackets & (cells.lo <= scales.floor) & (cells.hi < np.inf)
        cells = replace(cells, lo=np.where(first, -np.inf, cells.lo))
        found = _by_likelihood(sample, scales, cells, alike)
        return replace(found, scales=_with_sigma(sample, found.scales))

    if scale != "auto" or floor is None:
        return [on(scale == "log", wild)]
    linear, zeros = on(False, wild), tame.hi <= 0
    positive = zeros.sum(0) <= MOST_ZEROS * (~tame.gaps).sum(0)
    # A column with a ceiling, such as a rating, is not of the kind that multiplies.
    positive &= (linear.scales.floor >= 0) & (linear.scales.ceiling == np.inf)
    if not (positive & linear.varies).any():
        return [linear]
    logs, cells = on(True, wild | zeros), (~tame.gaps).sum(0)
    rival = on(False, wild | zeros) if zeros.any() else linear
    gain = np.where(
        positive & cells.astype(bool), logs.log_likelihood - rival.log_likelihood, -np.inf
    )
    if logs.alike and (positive | (cells == 0)).all():
        gain[cells > 0] = gain[cells > 0].sum()
        # Columns that measure one thing do so on either scale, however skew scatters their spreads.
        linear = linear if linear.alike else on(False, wild, alike=True)
    open_ended = (np.isinf(tame.lo) != np.isinf(tame.hi)).any(0)
    alone = long and not open_ended.any()
    logged = gain > (STRONG_SKEW * cells if alone else np.where(in_brackets, EVIDENCE, -EVIDENCE))
    measured = positive & logs.varies & ~in_brackets
    if not alone and logged[measured].sum() >= MOSTLY_LOGS * measured.sum():
        logged |= measured
    if one_scale:
        logged[:] = sample.survey.has_logs and logged[linear.varies].mean() >= MOSTLY_LOGS
    varies = np.where(logged, logs.varies, linear.varies)
    both = replace(linear, scales=logs.scales.where(logged, linear.scales), varies=varies)
    if alone:
        return [both]
    return [linear, both] if (logged & ((gain > EVIDENCE) | open_ended)).any() else [linear]


def _within_brackets(cells: RowBounds, in_brackets: np.ndarray, bounds: Bounds) -> Bounds:
    """A question that is answered in brackets allows nothing beyond the first and the last."""
    seen = cells.intervals
    hull = cells.lo.min(0, where=seen, initial=np.inf), cells.hi.max(0, where=seen, initial=-np.inf)
    pairs = zip(bounds, hull, strict=True)
    return Bounds(*(np.where(in_brackets & np.isinf(given), own, given) for given, own in pairs))


def raw_cells(sample: TrainingSample) -> RowBounds:
    """In the data's own units."""
    return _cells(sample, Scales.of(Scaling.of(sample.survey, False, None, 0.0, 1.0)))


def _cells(sample: TrainingSample, scales: Scales) -> RowBounds:
    return RowBounds(*scales.to_working(sample.block), sample.positions)


def _by_points(sample: TrainingSample, scales: Scales, cells: RowBounds) -> Standardised:
    points, seen, survey = cells.points, ~cells.gaps, sample.survey
    counts, exact = seen.sum(0), (cells.lo == cells.hi).sum(0)
    least, most = np.fmin.reduce(points, initial=np.inf), np.fmax.reduce(points, initial=-np.inf)
    varies = most > least
    mean = np.nansum(points / counts.clip(1), 0)
    mean = np.where(varies, mean, np.where(counts > 0, least, survey.mean))
    span = np.where(varies, most - least, 1)
    std = span * np.sqrt(np.nansum(((points - mean) / span) ** 2, 0) / counts.clip(1))
    # A few numbers, or open intervals alone, leave a spread of the order of their own size.
    size = np.where((mean == 0) | scales.logged, 1, np.abs(mean))
    unsure = np.where(
        varies, np.isinf(cells.lo - cells.hi).any(0, where=seen), exact < CONSTANT_AFTER
    )
    unsure |= ~varies & (exact < counts)
    std = np.hypot(std, size * np.where(unsure, 1 / (exact + 1), np.where(varies, 0, 1e-12)))
    # Where the sample shows no spread, the whole column may.
    unseen = ~varies & ~scales.logged & np.isfinite(survey.variance) & (not sample.is_whole)
    std = np.where(unseen, np.maximum(std, np.sqrt(survey.variance)), std)
    return Standardised(replace(scales, offset=mean, scale=std), varies, np.zeros(len(std)))


def _by_likelihood(
    sample: TrainingSample, scales: Scales, cells: RowBounds, alike: bool
) -> Standardised:
    """As a normal that is censored. The points of a column of `<1` say little of its spread."""
    rough = _by_points(sample, scales, cells)
    offset, scale, varies = rough.scales.offset, rough.scales.scale, rough.varies
    working = RowBounds((cells.lo - offset) / scale, (cells.hi - offset) / scale, cells.keys)
    mean, std, log_likelihood, exact = fit_marginals(working)
    jacobian = exact.sum(0) * np.log(scale) + scales.logged * np.sum(cells.lo, 0, where=exact)
    # A column that is all `<1` lies under 1, though nothing says how far.
    mean = np.where(varies, mean, mean.clip(-1, 1) * ~exact.any(0))
    offset, scale = offset + scale * mean, scale * np.where(varies, std, 1)
    log_likelihood = np.where(varies, log_likelihood - jacobian, 0)
    counts = (~cells.gaps).sum(0)
    if alike := alike or _are_alike(offset[varies], scale[varies], counts[varies]):
        # By medians, since one column that is nearly all censored may have any spread.
        centre, within = np.median(offset[varies]), np.median(scale[varies])
        spread = np.hypot(within, 1.5 * np.median(np.abs(offset[varies] - centre)))
        offset, scale, varies = 0 * offset + centre, 0 * scale + spread, scales.observed
    return Standardised(replace(scales, offset=offset, scale=scale), varies, log_likelihood, alike)


def _are_alike(mean: np.ndarray, std: np.ndarray, counts: np.ndarray) -> bool:
    """Whether many short columns measure one thing, as titres and ratings do.

    They then share a centre and a spread, which their own few cells could not tell.
    """
    if len(counts) < MANY_COLUMNS or np.median(counts) > FEW_CELLS:
        return False
    typical, ample = np.median(std), counts >= np.median(counts)
    near = np.abs(np.log(std / typical)) < np.log(ALIKE_WITHIN)
    near &= np.abs(mean - np.median(mean)) < ALIKE_WITHIN * typical
    return bool(near[ample].mean() > MOST_ALIKE)


def _with_sigma(sample: TrainingSample, scales: Scales) -> Scales:
    block = sample.block
    if block.sigma is None:
        return replace(scales, sigma=np.zeros(block.shape[1]))
    exact = block.mask & (block.lo == block.hi)
    medians = (
        pd.Series(scales.working_sigma(block)[exact]).groupby(block.positions()[1][exact]).median()
    )
    return replace(scales, sigma=medians.reindex(range(block.shape[1]), fill_value=0.0).to_numpy())
