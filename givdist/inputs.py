"""Whatever a user passes as data, as an interval matrix."""

import os
from typing import Any

import pandas as pd
import xarray as xr
from scipy import sparse

from givdist.data.fields import FIELDS, fields_of
from givdist.data.matrix import DIMS, check_not_empty, from_bounds, shape_of
from givdist.data.sparse import is_sparse
from givdist.errors import InputError, option
from givdist.parsing.frames import as_pandas
from givdist.store.location import is_location


def as_matrix(source: Any, **table_options: Any) -> xr.Dataset:
    """A Dataset, a store or table by path or URL, any DataFrame, or an array with NaN gaps."""
    source = as_pandas(source)
    if is_location(source) or isinstance(source, pd.DataFrame):
        return _read(source, table_options)
    if isinstance(source, xr.Dataset):
        return _conformed(source)
    if sparse.issparse(source):
        raise InputError(
            "A SciPy sparse matrix does not say what its absent cells mean. Pass it through "
            'givdist.from_sparse(matrix, absent="zero") for counts, or "missing" for ratings.'
        )
    return from_bounds(source, source)


def matrix_to_fit(source: Any, likelihood: str, **table_options: Any) -> xr.Dataset:
    """`as_matrix`, but under the Poisson likelihood a table's `<5` is 0 to 4."""
    from givdist.parsing.sources import is_table

    source = as_pandas(source)
    is_file = isinstance(source, str | os.PathLike) and is_table(source)
    if likelihood == "poisson" and (is_file or isinstance(source, pd.DataFrame)):
        table_options["counts"] = True
    return as_matrix(source, **table_options)


def _read(source: Any, table_options: dict[str, Any]) -> xr.Dataset:
    from givdist.parsing.sources import is_table
    from givdist.parsing.table import read_table

    if isinstance(source, pd.DataFrame) or is_table(source):
        return read_table(source, **table_options)
    from givdist.store.matrix import open_store

    data = open_store(source)
    if table_options:
        raise InputError(
            f"{source} is a store, so the options for reading a table do not apply: "
            f"{', '.join(map(option, table_options))}. Give them to `givdist convert` instead."
        )
    return data


def _conformed(data: xr.Dataset) -> xr.Dataset:
    if is_sparse(data):
        return data
    if any(name not in data or set(data[name].dims) != set(DIMS) for name in ("lo", "hi")):
        raise InputError(
            "A Dataset must have the variables lo, hi and mask over the dimensions row and "
            "column. givdist.from_bounds makes one."
        )
    check_not_empty(shape_of(data))
    if all(name in data and data[name].dims == DIMS for name in fields_of(data)):
        types = {data[name].dtype.name for name in fields_of(data) if name != "mask"}
        if data["mask"].dtype == bool and types in ({"float32"}, {"float64"}):
            return data
    plain = from_bounds(**{name: data.get(name) for name in FIELDS})
    return plain.assign_coords(data.coords).assign_attrs(data.attrs)
