"""Whether a table's columns share one scale and one noise, or have their own."""

from typing import NamedTuple

import numpy as np

from givdist.data.scaling import Scaling
from givdist.data.survey import Survey
from givdist.nmf.priors import NoisePattern
from givdist.nmf.settings import Settings

# Columns further apart than this factor are taken to be in different units.
SAME_UNITS_WITHIN = 10.0
# With this many cells a column gains nothing from pooling, so it always gets its own scale.
ENOUGH_TO_STAND_ALONE = 200
# A column whose negative values are this large, beside its scale, cannot be fitted from above zero.
MOSTLY_NEGATIVE = 0.25
# A column whose mean is this many standard deviations from zero is no sum of sources.
ALL_LEVEL = 100.0
# A few equal values may be chance.
ENOUGH_TO_BE_CONSTANT = 12


class Units(NamedTuple):
    scaling: Scaling
    # None: one shared noise.
    noise_pattern: NoisePattern | None


def units_for(survey: Survey, settings: Settings) -> Units:
    return _paper_units(survey, settings.log) if settings.paper else _own_units(survey, settings)


def has_mixed_units(survey: Survey, log: bool) -> bool:
    seen = survey.observed > 0
    magnitude = survey.mean if log else np.log(np.where(seen, survey.mean_square, 0) + 1e-300) / 2
    sized = seen & (log | (survey.mean_square > 0))
    distance = abs(magnitude[sized] - np.median(magnitude[sized])) if sized.any() else np.zeros(1)
    # In a large table of one kind, a few columns are tiny by chance.
    return bool(np.quantile(distance, 0.99, method="higher") > np.log(SAME_UNITS_WITHIN))


def is_constant(survey: Survey) -> np.ndarray:
    exact = (survey.exact == survey.observed) & (survey.exact >= ENOUGH_TO_BE_CONSTANT)
    return exact & (survey.variance <= 1e-26 * survey.mean_square)


def _paper_units(survey: Survey, log: bool) -> Units:
    """One scale for all: a power of two, so that the paper's updates are the same to the bit."""
    if log:
        # The paper's model has no intercept, so zero must lie far below the data.
        spread = np.sqrt(survey.pooled(survey.variance)) or 1.0
        return Units(Scaling.of(survey, log, None, survey.mean - 12 * spread, spread), None)
    size = np.sqrt(survey.pooled(survey.mean_square)) or 1.0
    return Units(Scaling.of(survey, log, "auto", 0, 2 ** np.round(np.log2(size))), None)


def _own_units(survey: Survey, settings: Settings) -> Units:
    log, floor, seen = settings.log, settings.floor, survey.observed > 0
    mixed = has_mixed_units(survey, log)
    # Known uncertainties and counts set the columns' noise, whatever their scales.
    shared_noise = settings.noise == "shared" or (settings.shares_noise and not mixed)
    shared_noise &= not (survey.has_sigma_by_column or settings.counts)
    own = not shared_noise and (mixed or np.median(survey.observed[seen]) >= ENOUGH_TO_STAND_ALONE)

    pattern = NoisePattern(np.ones(len(seen)))

    if log:
        centre = survey.pooled(survey.mean)
        offset = np.where(seen & (own or mixed), survey.mean, centre)
        scale = np.sqrt(survey.pooled(survey.variance + (survey.mean - offset) ** 2)) or 1.0
        scaling = Scaling.of(survey, log, floor, offset, scale)
        return Units(scaling, None if shared_noise else pattern)

    def scale_of(squares: np.ndarray) -> np.ndarray:
        pooled = survey.pooled(squares) or 1.0
        return np.sqrt(np.where(own & (squares > 0), squares, pooled))

    negative = np.sqrt(survey.negative_square) > MOSTLY_NEGATIVE * scale_of(survey.mean_square)
    reach = np.where(survey.variance > 0, 4 * np.sqrt(survey.variance), abs(survey.mean))
    offset = np.where(negative, np.minimum(survey.mean - reach, 0), 0)
    # Beside a level that dwarfs it, a column's spread would be lost to the components' sum.
    level = (survey.exact >= ENOUGH_TO_BE_CONSTANT) & (survey.variance > 0)
    level &= abs(survey.mean) > ALL_LEVEL * np.sqrt(survey.variance)
    offset = np.where(level & (2 * survey.exact > survey.observed), survey.mean - reach, offset)
    scale = scale_of(survey.variance + (survey.mean - offset) ** 2)
    # A constant column would claim a whole component, for which it rewards a fit without bound.
    offset = np.where(is_constant(survey), survey.mean, offset)
    if own:
        # Limits hide spread: a column that is all `<1` varies, though its bounds do not.
        unknown = 1 - survey.exact / np.maximum(survey.observed, 1)
        pattern = NoisePattern(
            survey.variance / scale**2 + 1e-9, 0.1 * unknown / (1 + survey.exact)
        )
    return Units(Scaling.of(survey, log, floor, offset, scale), None if shared_noise else pattern)
