"""An imputer's answers, as DataFrames like the one that the user gave."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from givdist.data.matrix import label_index
from givdist.data.sparse import is_sparse
from givdist.errors import InputError
from givdist.impute.categories import blank_labels
from givdist.impute.model import ImputerModel

MOST_RATINGS = 101


def as_answers(model: ImputerModel, data: xr.Dataset, values: np.ndarray) -> np.ndarray:
    """The estimates, rounded in the columns of whole numbers. Known cells stay as they are."""
    fitted = np.full((len(values), model.width), np.nan)
    fitted[:, model.positions] = values
    rounded = model.rounded(fitted)[:, model.positions].astype(values.dtype)
    if is_sparse(data):
        return rounded
    lo, hi, mask = (data[name].values for name in ("lo", "hi", "mask"))
    return np.where(mask & ~((lo <= rounded) & (rounded <= hi)), values, rounded)


def filled_frame(
    table: Any, data: xr.Dataset, numbers: np.ndarray, levels: dict[str, np.ndarray]
) -> pd.DataFrame:
    """`levels` are label columns with their blanks filled."""
    layout = data.attrs.get("table", {})
    labels = [own for own in layout.get("labels", []) if own["coord"] not in ("row", "column")]
    if not _is_like(table, data):
        frame = pd.DataFrame(numbers, data.get_index("row"), data.get_index("column"))
        for n, own in enumerate(labels):
            texts = levels.get(own["coord"], data[own["coord"]].values)
            if data[own["coord"]].dims == ("row",):
                frame.insert(min(own["after"] + n, frame.shape[1]), own["coord"], texts)
        return frame.rename_axis(index=layout.get("index") or None, columns=None)
    frame = table.copy()
    for at, own in zip(_places(table, data.get_index("column")), numbers.T, strict=True):
        frame.isetitem(at, _as_type(own, table.iloc[:, at]))
    headers = {own["coord"]: own["header"] for own in labels}
    for name, texts in levels.items():
        (at,) = _places(table, [name if name in table else headers.get(name, name)])
        frame.isetitem(at, _with_levels(table.iloc[:, at], texts, blank_labels(data, name)))
    return frame


def rating_probabilities(model: ImputerModel, at: int, done: xr.Dataset, name: Any) -> pd.DataFrame:
    """For a column of whole numbers between bounds, from its completed cells."""
    column = model.positions[at]
    least, most = model.branches[0].scales.ends[:, column]
    if not (model.whole[column] and most - least < MOST_RATINGS):
        raise InputError(
            f"{name!r} holds numbers, not a few levels. `complete` gives its ranges. If it is a "
            "short scale of whole numbers, give its bounds."
        )
    levels = np.arange(np.ceil(least - 1e-9), most + 1e-9).astype(int)
    value, std = (done[each].values.astype(float)[:, None] for each in ("value", "std"))
    if len(levels) == 2:
        return pd.DataFrame(
            np.hstack([levels[1] - value, value - levels[0]]).clip(0, 1), None, levels
        )
    under = special.ndtr((levels[:-1] + 0.5 - value) / std.clip(1e-12))
    return pd.DataFrame(np.diff(under, prepend=0, append=1), columns=levels)


def labelled_probabilities(
    chances: pd.DataFrame, table: Any, data: xr.Dataset, name: Any
) -> pd.DataFrame:
    """Under the table's own rows and levels: in the order of a Categorical, or else sorted."""
    chances = chances.sort_index(axis=1).set_axis(data.get_index("row").rename(None))
    if _is_like(table, data):
        chances = chances.set_axis(table.index)
        given = table.get(name)
        if given is not None and (given.dtype.kind == "b" or chances.columns.dtype.kind != "i"):
            chances = chances.set_axis(_own_levels(given, chances.columns), axis=1)
        if given is not None and isinstance(given.dtype, pd.CategoricalDtype):
            order = given.cat.categories.append(chances.columns).unique()
            chances = chances.reindex(columns=order, fill_value=0.0)
    return chances.rename_axis(columns=name)


def _is_like(table: Any, data: xr.Dataset) -> bool:
    """Whether the table is a DataFrame with the matrix's rows and columns."""
    return (
        isinstance(table, pd.DataFrame)
        and not is_sparse(data)
        and len(table) == data.sizes["row"]
        and -1 not in _places(table, data.get_index("column"))
    )


def _places(table: pd.DataFrame, names: Any) -> np.ndarray:
    """Where those columns are. The reader drops spaces around a header."""
    if len(names) == table.shape[1] and not table.columns.is_unique:
        return np.arange(len(names))
    places = {str(header).strip(): at for at, header in enumerate(label_index(table.columns))}
    return np.array([places.get(str(name).strip(), -1) for name in names], int)


def _as_type(numbers: np.ndarray, given: pd.Series) -> pd.Series:
    """In the type of the `given` column, if that can hold them."""
    if given.notna().all() and given.dtype.kind in "biu":
        return given
    found = pd.Series(numbers, given.index)
    if isinstance(given.dtype, pd.CategoricalDtype) and given.cat.categories.dtype.kind in "biuf":
        levels = given.cat.categories
        nearest = np.abs(numbers[:, None] - levels.to_numpy(float)).argmin(1)
        return given.fillna(pd.Series(levels[nearest], given.index))
    if given.dtype.kind in "biu" and found.notna().all() and (found % 1 == 0).all():
        return given.fillna(found.astype(given.dtype))
    return found.astype(given.dtype) if given.dtype.kind == "f" else found


def _own_levels(given: pd.Series, texts: Any) -> list[Any]:
    """The column's own objects for those texts, such as True for "True"."""
    is_categorical = isinstance(given.dtype, pd.CategoricalDtype)
    seen = given.cat.categories if is_categorical else given.dropna().unique()
    own = {str(level).strip(): level for level in seen}
    if given.dtype.kind == "b":
        return [bool(text) for text in texts]
    return [own.get(text, text) for text in texts]


def _with_levels(given: pd.Series, texts: np.ndarray, blank: np.ndarray) -> pd.Series:
    levels = _own_levels(given, texts[blank])
    if isinstance(given.dtype, pd.CategoricalDtype):
        given = given.cat.add_categories(pd.Index(levels).difference(given.cat.categories))
    given = given.astype(object) if given.dtype.kind == "f" else given.copy()
    given.iloc[np.flatnonzero(blank)] = levels
    return given
