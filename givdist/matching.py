"""Finding a table's labels among a model's: the one rule for every input and every estimator."""

import difflib
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from givdist.data.sparse import is_sparse, with_used_columns
from givdist.errors import InputError, name_some
from givdist.parsing.raw import as_text


def locate(known: pd.Index, wanted: Any) -> np.ndarray:
    """The position of each wanted label among the known ones, or -1.

    A label matches its equal, or else one that is written the same: a CSV file gives "2020"
    where a DataFrame gives 2020.
    """
    codes, wanted = pd.Index(wanted, tupleize_cols=False).factorize(use_na_sentinel=False)
    positions = _equal(known, wanted)
    same_kind = known.inferred_type == wanted.inferred_type in ("string", "integer")
    if (lost := positions < 0).any() and not same_kind:
        positions[lost] = _equal(_texts(known), _texts(wanted[lost]))
    return positions[codes]


def column_positions(fitted: pd.Index, data: xr.Dataset, estimator: str) -> np.ndarray:
    """Where each column of `data` is among the `fitted` ones.

    It goes by label. Only where one side has none does it go by order.
    """
    given = data.get_index("column")
    if given.equals(fitted):
        return np.arange(len(fitted))
    unnamed = _only_counts(fitted) or _only_counts(given)
    if not unnamed and not (fitted.is_unique and given.is_unique):
        raise InputError("Some columns share a name, so all must be in their order at fit.")
    positions = np.full(len(given), -1)
    if fitted.is_unique and not _is_array(data):
        positions = locate(fitted, given)
    unknown, missing = given[positions < 0], fitted.delete(positions[positions >= 0])
    lacking = len(missing) > 0 and not _lists_records(data)
    if unnamed and (len(unknown) or lacking):
        if len(given) == len(fitted):
            return np.arange(len(fitted))
        # This is the wording that scikit-learn's tools look for.
        raise InputError(
            f"X has {len(given)} features, but {estimator} is expecting "
            f"{len(fitted)} features as input."
        )
    if len(unknown):
        close = difflib.get_close_matches(str(unknown[0]), list(map(str, missing[:20_000])), 1)
        hint = f"Did you mean {close[0]!r}?" if close else "Choose the columns as for the fit."
        raise InputError(f"The model was not fitted on the columns {name_some(unknown)}. {hint}")
    if (twice := pd.Index(positions).duplicated(keep=False)).any():
        raise InputError(f"The columns {name_some(given[twice])} are one column of the model.")
    if lacking:
        raise InputError(
            f"The data lacks the columns {name_some(missing)}. Add them, blank if need be."
        )
    return positions


def with_ids_as_labels(fitted: pd.Index, data: xr.Dataset) -> xr.Dataset:
    """Records whose columns are whole numbers, for a model whose labels are too.

    `from_triplets` takes 1210 for a position, and so makes 1,211 columns. To such a model the
    number is an id, and only the columns that have a record are meant.
    """
    given = data.get_index("column")
    if not _lists_records(data) or not _only_counts(given) or _only_counts(fitted):
        return data
    if not fitted.is_unique or not _texts(fitted).str.isdecimal().any():
        return data
    used = with_used_columns(data)
    are_positions = len(given) == len(fitted) and (locate(fitted, used["column"].values) < 0).all()
    return data if are_positions else used


def _equal(known: pd.Index, wanted: pd.Index) -> np.ndarray:
    if known.is_unique:
        return known.get_indexer(wanted)
    repeated = known.duplicated(keep=False)
    if (unclear := wanted.isin(known[repeated])).any():
        raise InputError(f"The model has more than one {name_some(wanted[unclear], 1)}.")
    return np.append(np.flatnonzero(~repeated), -1)[known[~repeated].get_indexer(wanted)]


def _texts(labels: pd.Index) -> pd.Index:
    return pd.Index([as_text(label).strip() for label in labels], dtype=object)


def _only_counts(labels: pd.Index) -> bool:
    return labels.equals(pd.RangeIndex(len(labels)))


def _is_array(data: xr.Dataset) -> bool:
    """Whether the columns' numbers only count those of a NumPy or SciPy array."""
    return bool(data.attrs.get("from_array")) and _only_counts(data.get_index("column"))


def _lists_records(data: xr.Dataset) -> bool:
    """Records need not mention every column, unless a cell that they leave out is a zero."""
    return is_sparse(data) and data.attrs["absent"] == "missing" and not _is_array(data)
