"""The sparse layout: one record for each observation, sorted by row.

`lo`, `hi`, `mask`, `cell_row` and `cell_column` run over the dimension `cell`. The coordinate
`first_cell` gives each row's first record, so that a band of rows is a slice of the records.
"""

from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from givdist.data.block import Block
from givdist.data.fields import fields_of
from givdist.data.matrix import (
    as_floats,
    as_sigma,
    check_not_empty,
    label_index,
    naming_cells,
    shape_of,
)
from givdist.errors import InputError

RECORDS = ("lo", "hi", "mask", "cell_row", "cell_column")
LAYOUT_COORDS = ("first_cell", "column_position")
LAYOUT_ATTRS = ("absent", "extent", "from_array")
MAX_SIDE = 2**31 - 1

# Rows, columns, lo and hi; and then sigma, if the matrix has it.
Records = tuple[np.ndarray, ...]


def from_triplets(
    row: Any,
    column: Any,
    lo: Any,
    hi: Any = None,
    shape: tuple[int, int] | None = None,
    sigma: Any = None,
) -> xr.Dataset:
    """Make a sparse interval matrix from one record for each observation.

    `row` and `column` hold integer positions, or labels of any other type. Cells that are not
    listed are unobserved, and a repeated pair is a further observation of its cell. Without
    `hi` the values are exact. A model whose columns are labelled with whole numbers takes the
    numbers in `column` for those labels. `sigma` is each record's uncertainty.

    >>> dict(from_triplets([0, 0, 2], [1, 1, 0], [4.0, 5.0, 3.0]).sizes)
    {'cell': 3, 'row': 3, 'column': 2}
    """
    given = {"row": row, "column": column, "lo": lo, "hi": lo if hi is None else hi}
    arrays = {name: np.asarray(value) for name, value in given.items()}
    if sigma is not None:
        arrays["sigma"] = np.asarray(sigma)
    if arrays["lo"].ndim != 1 or len({array.shape for array in arrays.values()}) > 1:
        shapes = ", ".join(f"{name} is {array.shape}" for name, array in arrays.items())
        raise InputError(f"The records must be flat and of one length, but {shapes}.")
    if shape is not None and len(shape) != 2:
        raise InputError(f"shape must be (rows, columns), not {shape}.")
    height, width = shape or (None, None)
    row, rows = _positions("row", arrays["row"], height)
    column, columns = _positions("column", arrays["column"], width)
    return from_records(row, column, arrays["lo"], arrays["hi"], rows, columns, arrays.get("sigma"))


def from_sparse(matrix: Any, absent: Literal["zero", "missing"]) -> xr.Dataset:
    """Make an interval matrix from a SciPy sparse matrix.

    `absent` says what a cell that is not stored means: `"zero"` for counts, `"missing"` for
    ratings.
    """
    from scipy import sparse

    if absent not in ("zero", "missing"):
        raise InputError(f'absent must be "zero" or "missing", not {absent!r}.')
    if not sparse.issparse(matrix) or matrix.ndim != 2:
        raise InputError("from_sparse takes a two-dimensional SciPy sparse matrix.")
    cells = sparse.coo_array(matrix, copy=True)
    cells.sum_duplicates()  # SciPy's meaning of a repeated entry
    data = from_triplets(cells.row, cells.col, cells.data, shape=cells.shape)
    return data.assign_attrs(absent=absent, from_array=True)


def from_records(
    row: np.ndarray,
    column: np.ndarray,
    lo: np.ndarray,
    hi: np.ndarray,
    rows: pd.Index,
    columns: pd.Index,
    sigma: np.ndarray | None = None,
) -> xr.Dataset:
    """The sparse matrix of records at valid positions among the labels `rows` and `columns`."""
    shape = (len(rows), len(columns))
    check_not_empty(shape)
    lo, hi = as_floats(lo, hi)
    fields = {"lo": lo, "hi": hi, "mask": ~(np.isnan(lo) & np.isnan(hi))}
    if sigma is not None:
        fields["sigma"] = as_sigma(sigma, lo.dtype)
    if (row[1:] < row[:-1]).any():
        order = np.argsort(row, kind="stable")
        row, column = row[order], column[order]
        fields = {name: values[order] for name, values in fields.items()}
    row, column = row.astype(np.int32), column.astype(np.int32)
    starts = np.searchsorted(row, np.arange(shape[0] + 1, dtype=np.int32))
    records = fields | {"cell_row": row, "cell_column": column}
    data = xr.Dataset(
        {name: ("cell", values) for name, values in records.items()},
        {"row": label_index(rows), "column": label_index(columns)},
    )
    data = with_layout(data, starts)
    with naming_cells(data):
        Block(shape, (0, 0), starts=starts, columns=column, **fields).check()
    return data


def with_layout(data: xr.Dataset, starts: np.ndarray) -> xr.Dataset:
    """`data`, with the coordinates and attributes that tie sorted records to its labels."""
    positions = np.arange(data.sizes["column"])
    data = data.assign_coords(
        first_cell=("row", starts[:-1]), column_position=("column", positions)
    )
    return data.assign_attrs(absent="missing", extent=[*shape_of(data), int(starts[-1])])


def with_used_columns(data: xr.Dataset) -> xr.Dataset:
    """`data` without the columns that have no record. Lazy records stay lazy."""
    starts, column = row_starts(data), data["cell_column"].variable
    used = np.asarray(np.unique(column.data))
    places = xr.apply_ufunc(
        partial(_places, used), column, dask="parallelized", output_dtypes=[np.int32]
    )
    return with_layout(data.isel(column=used).assign(cell_column=places), starts)


def _places(used: np.ndarray, column: np.ndarray) -> np.ndarray:
    return np.searchsorted(used, column).astype(np.int32)


def is_sparse(data: xr.Dataset) -> bool:
    return "cell_row" in data


def has_zeros(data: xr.Dataset) -> bool:
    """Whether it is sparse, and a cell with no record is an exact zero."""
    return is_sparse(data) and data.attrs["absent"] == "zero"


def as_block(data: xr.Dataset, keep_sparse: bool = False) -> Block:
    """A matrix in memory as one block. With `keep_sparse`, its zeros stay unlisted."""
    fields: dict[str, Any] = {
        name: np.ascontiguousarray(data.variables[name].values) for name in fields_of(data)
    }
    if not is_sparse(data):
        return Block.dense(origin=(0, 0), **fields)
    columns = data.variables["cell_column"].values
    block = Block(shape_of(data), (0, 0), starts=row_starts(data), columns=columns, **fields)
    if not has_zeros(data):
        return block
    return replace(block, zeros=True) if keep_sparse else block.with_zeros()


def cell_count(data: xr.Dataset) -> int:
    """The cells that a pass visits: the records, unless the other cells stand for zeros."""
    height, width = shape_of(data)
    listed = is_sparse(data) and data.attrs["absent"] != "zero"
    return data.sizes["cell"] if listed else height * width


def row_starts(data: xr.Dataset) -> np.ndarray:
    """Where each row's records start, and where the last ends."""
    starts = np.append(data["first_cell"].values, data.sizes["cell"])
    # xarray's indexing moves the labels but not the records, which would then be misread.
    if (
        list(data.attrs.get("extent", ())) != [*shape_of(data), data.sizes["cell"]]
        or (np.diff(starts) < 0).any()
        or (np.diff(data["column_position"].values) != 1).any()
    ):
        raise InputError(
            "This sparse matrix was sliced or reordered after it was made, so its records do not "
            "match its labels. Select the records first, and pass them to from_triplets."
        )
    return starts


def _positions(name: str, keys: np.ndarray, size: int | None) -> tuple[np.ndarray, pd.Index]:
    if pd.isna(keys).any():
        raise InputError(f"Record {pd.isna(keys).argmax()} has no {name}. Drop or mend it.")
    if keys.dtype.kind not in "iu" and (size is None or keys.dtype.kind != "f"):
        positions, labels = pd.factorize(keys)
        if size is not None and size != len(labels):
            raise InputError(f"shape has {size} {name}s, but there are {len(labels)} labels.")
        return positions, pd.Index(labels)
    size = int(keys.max()) + 1 if size is None else size
    bad = (keys < 0) | (keys >= size)
    if keys.dtype.kind == "f":
        bad |= keys % 1 != 0
    if bad.any():
        raise InputError(
            f"Record {bad.argmax()} has {name} {keys[bad.argmax()]}, "
            f"which is not a position from 0 to {size - 1}."
        )
    if size > MAX_SIDE:
        raise InputError(
            f"{size:,} {name}s is past the limit of {MAX_SIDE:,}. "
            "If the numbers are identifiers and not positions, pass them as text."
        )
    return keys, pd.RangeIndex(size)
