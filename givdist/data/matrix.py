"""The interval matrix: an `xarray.Dataset` of `lo`, `hi` and `mask` over `row` and `column`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from givdist.data.block import Block, CellError
from givdist.data.fields import BOUNDS as BOUNDS
from givdist.data.fields import DIMS as DIMS
from givdist.errors import InputError


def from_bounds(lo: Any, hi: Any, mask: Any = None, sigma: Any = None) -> xr.Dataset:
    """Make an interval matrix from its lower and upper bounds.

    Each argument is a two-dimensional NumPy, Dask, xarray or pandas object. Lazy input stays
    lazy, and its cells are checked when they are read. Without `mask`, a cell whose bounds are
    both NaN is a gap. `sigma` is one standard deviation of each cell's measurement, in its units,
    and NaN where that is unknown.

    >>> from_bounds([[4.2, -np.inf, np.nan]], [[4.2, 0.5, np.nan]])["mask"].values
    array([[ True,  True, False]])
    """
    optional = {"mask": mask, "sigma": sigma}
    given = {"lo": lo, "hi": hi} | {name: own for name, own in optional.items() if own is not None}
    arrays = {name: _values(name, value) for name, value in given.items()}
    if len({array.shape for array in arrays.values()}) > 1:
        shapes = ", ".join(f"{name} is {array.shape}" for name, array in arrays.items())
        raise InputError(f"The shapes differ: {shapes}. They must be the same.")
    lo, hi = as_floats(arrays["lo"], arrays["hi"])
    check_not_empty(lo.shape)
    mask = ~(np.isnan(lo) & np.isnan(hi)) if mask is None else _as_mask(arrays["mask"])
    labels = {dim: _labels(given, axis, lo.shape[axis]) for axis, dim in enumerate(DIMS)}
    fields = {"lo": lo, "hi": hi, "mask": mask}
    if sigma is not None:
        fields["sigma"] = as_sigma(arrays["sigma"], lo.dtype)
    data = xr.Dataset({name: (DIMS, values) for name, values in fields.items()}, labels)
    if not is_lazy(data):
        with naming_cells(data):
            Block.dense(**fields).check()
    return data


def is_lazy(data: xr.Dataset) -> bool:
    return any(variable.chunks is not None for variable in data.variables.values())


def shape_of(data: xr.Dataset) -> tuple[int, int]:
    return data.sizes["row"], data.sizes["column"]


def check_not_empty(shape: tuple[int, ...]) -> None:
    if 0 in shape:
        # The last sentence is the wording that scikit-learn's tools look for.
        raise InputError(
            f"The matrix is empty: it has {shape[0]} row(s) and {shape[1]} feature(s) "
            f"(shape={shape}) while a minimum of 1 is required."
        )


@contextmanager
def naming_cells(data: xr.Dataset) -> Iterator[None]:
    """Give a bad cell's error the labels and the source of `data`."""
    try:
        yield
    except CellError as error:
        rows, columns = (data.get_index(dim) for dim in DIMS)
        raise error.labelled(rows, columns, data.encoding.get("source")) from None


def as_floats(lo: Any, hi: Any) -> tuple[Any, Any]:
    """Both bounds in the type that work is done in: float32 if both are, else float64."""
    dtype = np.float32 if lo.dtype == hi.dtype == np.float32 else np.float64
    for name, bound in (("lo", lo), ("hi", hi)):
        if bound.dtype.kind == "c":
            raise InputError(f"Complex data not supported: {name} must hold real numbers.")
    try:
        return lo.astype(dtype, copy=False), hi.astype(dtype, copy=False)
    except ValueError as error:
        raise InputError(f"The bounds must be numbers: {error}. read_table reads text.") from None


def as_sigma(sigma: Any, dtype: np.dtype) -> Any:
    try:
        return sigma.astype(dtype, copy=False)
    except ValueError as error:
        raise InputError(f"The uncertainties must be numbers: {error}.") from None


def label_index(labels: Any) -> pd.Index:
    """Labels as a flat index. The levels of a MultiIndex are joined into one text."""
    if isinstance(labels, pd.MultiIndex):
        return pd.Index([" / ".join(map(str, label)) for label in labels])
    return pd.Index(labels).rename(None)


def _values(name: str, given: Any) -> Any:
    if isinstance(given, xr.DataArray):
        given = (given.transpose(*DIMS) if set(given.dims) == set(DIMS) else given).data
    elif isinstance(given, pd.DataFrame):
        plain = all(isinstance(dtype, np.dtype) for dtype in given.dtypes)
        given = given.to_numpy() if plain else given.to_numpy(object, na_value=np.nan)
    elif isinstance(given, np.ma.MaskedArray):
        given = np.where(given.mask, np.nan, given.data)
    if not hasattr(given, "dask"):
        try:
            given = np.asarray(given)
        except ValueError:
            raise InputError(f"The rows of {name} differ in length.") from None
    if given.ndim != 2:
        raise InputError(
            f"{name} must have two dimensions, rows and columns, but its shape is {given.shape}. "
            "Reshape your data."
        )
    if np.isnan(given.shape).any():
        raise InputError(f"The size of {name} is unknown. Call its compute_chunk_sizes() first.")
    return given


def _as_mask(mask: Any) -> Any:
    if mask.dtype != bool and isinstance(mask, np.ndarray) and not np.isin(mask, (0, 1)).all():
        raise InputError("mask must hold only True (observed) and False (a gap).")
    return mask.astype(bool, copy=False)


def _labels(given: dict[str, Any], axis: int, size: int) -> pd.Index:
    found = {}
    for name, value in given.items():
        if isinstance(value, pd.DataFrame):
            found[name] = label_index(value.axes[axis])
        elif isinstance(value, xr.DataArray):
            dim = DIMS[axis] if set(value.dims) == set(DIMS) else value.dims[axis]
            if dim in value.indexes:
                found[name] = label_index(value.indexes[dim])
    first = next(iter(found.values()), pd.RangeIndex(size))
    if not all(labels.equals(first) for labels in found.values()):
        raise InputError(
            f"The {DIMS[axis]} labels of {' and '.join(found)} differ. Align them first."
        )
    return first
