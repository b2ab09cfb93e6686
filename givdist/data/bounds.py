"""The least and the most that a column can be: as the user says, or as its cells make evident."""

import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from givdist.data.survey import Survey
from givdist.errors import InputError, name_some

# The longest rating scale in common use runs from 0 to 10.
LONGEST_SCALE = 10
# Among fewer cells, the highest seen says little about the highest possible.
LEAST_CELLS = 30
# Counts thin out toward their highest value, which lies further than this many standard
# deviations from their mean. Answers on a scale pile up against its end.
WITHIN_REACH = 3.0


class Bounds(NamedTuple):
    """By column, in the data's units. An open end is infinite."""

    lower: np.ndarray
    upper: np.ndarray


def check_bounds(given: Any) -> dict[Any, tuple[float, float]]:
    """The `bounds` setting, with infinities for its open ends."""
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise InputError(f'bounds maps columns to pairs, like {{"age": (18, 100)}}, not {given!r}.')
    checked = {}
    for name, pair in given.items():
        ends = tuple(pair) if isinstance(pair, tuple | list | np.ndarray) else ()
        if len(ends) != 2 or not all(end is None or isinstance(end, numbers.Real) for end in ends):
            raise InputError(
                f"The bounds of {name!r} must be two numbers, with None for an open end, "
                f"not {pair!r}."
            )
        lower = -np.inf if ends[0] is None else float(ends[0])
        upper = np.inf if ends[1] is None else float(ends[1])
        if not lower < upper:
            raise InputError(f"The lower bound of {name!r} must be under the upper one: {pair!r}.")
        checked[name] = (lower, upper)
    return checked


def column_bounds(given: Any, columns: pd.Index, survey: Survey, evident: bool = True) -> Bounds:
    """The `bounds` setting by position. With `evident`, other columns may get theirs unasked."""
    lower, upper = np.full(len(columns), -np.inf), np.full(len(columns), np.inf)
    if evident:
        lower, upper = _evident(survey)
    for name, pair in check_bounds(given).items():
        where = column_named(name, columns, "bounds")
        lower[where], upper[where] = pair
    return Bounds(lower, upper)


def column_named(name: Any, columns: pd.Index, setting: str) -> np.ndarray:
    """The positions of a label. Text from a command line also finds a number."""
    for found in (columns.get_indexer_for([name]), np.flatnonzero(columns.astype(str) == name)):
        if len(found) and found[0] >= 0:
            return found
    raise InputError(
        f"{setting} names {name!r}, which is not a column. The columns are {name_some(columns)}."
    )


def _evident(survey: Survey) -> Bounds:
    """Yes/no columns and short rating scales, column by column or as one scale for the table."""
    levels, seen = survey.levels, survey.observed > 0
    own = _ends(
        levels.least, levels.most, levels.mean, levels.variance, levels.on_grid, survey.observed
    )
    if not seen.any() or not levels.on_grid[seen].all():
        return own
    mean = survey.pooled(levels.mean)
    variance = survey.pooled(levels.variance + (levels.mean - mean) ** 2)
    shared = _ends(levels.least.min(), levels.most.max(), mean, variance, True, survey.cells)
    if np.isinf(shared).all():
        return own
    # A film that nobody rated under 3 is still on the table's scale.
    yes_or_no = (own.lower == 0) & (own.upper == 1)
    return Bounds(*(np.where(yes_or_no, *ends) for ends in zip(own, shared, strict=True)))


def _ends(least: Any, most: Any, mean: Any, variance: Any, on_grid: Any, cells: Any) -> Bounds:
    reach = WITHIN_REACH * np.sqrt(variance)
    with np.errstate(invalid="ignore"):  # an empty column's ends are infinite
        is_scale = on_grid & (cells >= LEAST_CELLS) & (least < most)
        is_scale &= (least <= 1) & (most >= 1) & (most - least <= LONGEST_SCALE)
        has_lower = is_scale & (2 * least % 1 == 0) & ((least >= 0) | (mean - least <= reach))
        has_upper = is_scale & (2 * most % 1 == 0) & ((most == 1) | (most - mean <= reach))
    return Bounds(np.where(has_lower, least, -np.inf), np.where(has_upper, most, np.inf))
