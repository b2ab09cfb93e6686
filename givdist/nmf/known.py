"""What the user knows beforehand: some components, and which columns to trust less."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from givdist.data.bounds import column_named
from givdist.data.scaling import Scaling
from givdist.errors import InputError, name_some, option
from givdist.nmf.spec import Spec
from givdist.nmf.state import Factors

# As in PMF, a weak column's uncertainties count three times as large.
WEAK = 1 / 9
# The root mean square of a known profile in working units, which is about that of a free one.
PROFILE_SIZE = 0.5


def checked_known(known: Any) -> pd.DataFrame | None:
    """The `known` setting as a table of numbers, with components down and columns across."""
    if known is None:
        return None
    if not isinstance(known, pd.DataFrame) or known.empty:
        raise InputError(
            f"{option('known')} takes a table with a row for each component, and its entries "
            "under the data's column names."
        )
    if not known.index.is_unique or not known.columns.is_unique:
        raise InputError("The known components repeat a name. Give each row and column its own.")
    numbers = known.apply(pd.to_numeric, errors="coerce").astype(float)
    bad = known.notna().to_numpy() & ~(np.isfinite(numbers) & (numbers >= 0)).to_numpy()
    for row, column in np.argwhere(bad)[:1]:
        raise InputError(
            f"The known component {name_some([known.index[row]])} has "
            f"{name_some([known.iloc[row, column]])} under {name_some([known.columns[column]])}. "
            "An entry must be a number of 0 or more, or blank."
        )
    return numbers


def pinned_of(known: pd.DataFrame | None, columns: pd.Index, scaling: Scaling) -> np.ndarray | None:
    """By column and known component, in working units. A column that is not listed is blank."""
    if known is None:
        return None
    pinned = np.full((len(columns), len(known)), np.nan)
    for name, entries in known.items():
        pinned[column_named(name, columns, option("known"))] = entries.to_numpy()
    for name, own in zip(known.index, pinned.T, strict=True):
        blank = np.isnan(own) & scaling.observed
        if blank.any() and (own > 0).any():
            raise InputError(
                f"The known component {name!r} has numbers above 0, but no entry for "
                f"{name_some(columns[blank])}. Give its whole profile, or only its zeros."
            )
        if not blank.any():
            if not (own > 0).any():
                raise InputError(f"The known component {name!r} is all zeros. Leave some blank.")
            own[:] = np.nan_to_num(own) / scaling.scale
            own *= PROFILE_SIZE / np.sqrt(np.mean(own**2))
    return pinned


def importance_of(weak: tuple[Any, ...], columns: pd.Index) -> np.ndarray | None:
    if not weak:
        return None
    importance = np.ones(len(columns))
    for name in weak:
        importance[column_named(name, columns, option("weak"))] = WEAK
    return importance


def with_known(start: Factors, spec: Spec) -> Factors:
    """The start, with its likeliest components moved to the known ones' places and pinned."""
    if spec.pinned is None:
        return start
    from scipy.optimize import linear_sum_assignment

    assert start.row_prior is not None
    free, columns = np.isnan(spec.pinned), np.array(start.columns[:, : spec.width])
    own = columns[:, : spec.rank].astype(np.float64)
    unit, profiles = own / (np.linalg.norm(own, axis=0) + 1e-300), np.nan_to_num(spec.pinned)
    sizes = np.linalg.norm(profiles, axis=0)
    # The cosine with a whole profile, or with the component itself once its zeros are put in.
    alike = np.where(sizes[:, None] > 0, profiles.T @ unit / (sizes[:, None] + 1e-300), 0)
    order = linear_sum_assignment(alike + np.sqrt(free.T @ unit**2), maximize=True)[1]
    times = np.where(sizes > 0, (profiles * own[:, order]).sum(0) / (sizes**2 + 1e-300), 1)
    columns[:, : spec.rank], rows, prior = own[:, order], start.rows, start.row_prior
    if isinstance(rows, np.ndarray):
        rows = rows.copy()
        rows[:, : spec.rank] = rows[:, order] * times.clip(1e-3)
        prior = prior.around(rows[:, : spec.rank], 10.0)
    return replace(start, rows=rows, columns=spec.pin(columns), row_prior=prior)
