"""Writing completed tables, and other labelled tables, in the format that a suffix names."""

import os
from itertools import chain

import xarray as xr

from givdist.data.matrix import DIMS
from givdist.errors import InputError
from givdist.store.existing import check_output
from givdist.store.location import Location, name_of, resolve
from givdist.store.overlap import check_overlap
from givdist.store.staging import staged_file
from givdist.tables.arrangement import Arrangement
from givdist.tables.flat_files import write_csv, write_parquet

FILES = (".csv", ".xlsx", ".parquet")
FILES_AND_STORES = (*FILES, ".zarr")
# Excel's own limits, and one on cells past which a workbook is too slow to write or to open.
WORKBOOK_LIMITS = {"rows": 1_048_575, "columns": 16_384, "cells": 10_000_000}
WORKBOOK_TEXT_LENGTH = 32_767
# Parquet's readers load the description of every column of every band before any cell.
PARQUET_LIMITS = {"columns": 20_000}
# A column with its ranges, at most.
_COLUMNS_WITH_RANGES = 5


def check_table_output(
    data: xr.Dataset, location: Location, overwrite: bool, ranges: bool = False, draws: int = 1
) -> None:
    """Refuse, before any work, an output that the completion of `data` cannot be written to."""
    suffix = _suffix(location, FILES_AND_STORES)
    check_output(location, overwrite, group=suffix == ".zarr")
    check_overlap([data], [location])
    if suffix != ".zarr":
        _check_size(Arrangement.of_matrix(data), location, suffix, ranges, draws)


def check_frame_output(location: Location) -> None:
    _suffix(location, FILES)


def write_table(
    completed: xr.Dataset, location: Location, *, overwrite: bool = False, ranges: bool = False
) -> None:
    """Write the result of `complete` as `.csv`, `.xlsx`, `.parquet` or `.zarr`.

    The table has the input's order and label columns. A workbook or a store always holds the
    uncertainty too; `ranges=True` adds it to CSV and Parquet, as further columns. These are best
    estimates: statistics need `draw` and `write_draws`.
    """
    if isinstance(completed, xr.DataArray) and "draw" in completed.dims:
        write_draws(completed, location, overwrite=overwrite)
        return
    if not isinstance(completed, xr.Dataset) or "value" not in completed.data_vars:
        raise InputError("write_table takes the result of an estimator's complete().")
    check_table_output(completed, location, overwrite, ranges)
    if _suffix(location, FILES_AND_STORES) == ".zarr":
        from givdist.runtime.writing import write_completion

        write_completion(completed, location, overwrite)
    else:
        write_file(Arrangement.of_matrix(completed), location, overwrite, ranges)


def write_draws(draws: xr.DataArray, location: Location, *, overwrite: bool = False) -> None:
    """Write the result of `draw` as one long table whose first column is `draw`, or as `.zarr`."""
    if not isinstance(draws, xr.DataArray) or set(draws.dims) != {"draw", *DIMS}:
        raise InputError("write_draws takes the result of an estimator's draw().")
    origin = xr.Dataset(attrs=draws.attrs)
    origin.encoding = draws.encoding
    check_overlap([origin], [location])
    draws = draws.transpose("draw", *DIMS)
    if _suffix(location, FILES_AND_STORES) == ".zarr":
        from givdist.runtime.writing import write_completion

        # A store's coordinates are flat, so drawn labels go in as variables.
        drawn = [name for name, coord in draws.coords.items() if coord.ndim > 1]
        stored = draws.to_dataset(name="value", promote_attrs=True).reset_coords(drawn)
        write_completion(stored, location, overwrite)
    else:
        write_file(Arrangement.of_draws(draws), location, overwrite)


def write_file(
    table: Arrangement, location: Location, overwrite: bool, ranges: bool = False
) -> None:
    suffix = _suffix(location, FILES)
    _check_size(table, location, suffix, ranges)
    with staged_file(location, overwrite) as path:
        if suffix == ".xlsx":
            from givdist.tables.workbook import write_workbook

            write_workbook(table, path)
        else:
            write = write_csv if suffix == ".csv" else write_parquet
            write(table, table.variables if ranges else ["value"], path)


def _suffix(location: Location, allowed: tuple[str, ...]) -> str:
    suffix = os.path.splitext(name_of(resolve(location)))[1].lower()
    if suffix not in allowed:
        raise InputError(
            f"Cannot tell which format to write {location} in. "
            f"End its name with {', '.join(allowed[:-1])} or {allowed[-1]}."
        )
    return suffix


def _check_size(
    table: Arrangement, location: Location, suffix: str, ranges: bool, draws: int = 1
) -> None:
    rows, columns = draws * table.data.sizes["row"], table.data.sizes["column"]
    copies = _COLUMNS_WITH_RANGES if ranges and suffix == ".parquet" else 1
    sizes = {"rows": rows, "columns": columns * copies + len(table.labels), "cells": rows * columns}
    limits = {".xlsx": WORKBOOK_LIMITS, ".parquet": PARQUET_LIMITS}.get(suffix, {})
    if suffix == ".xlsx" and all(sizes[name] <= limit for name, limit in limits.items()):
        texts = chain(table.headers(["value"]), *(label.values.flat for label in table.labels))
        sizes["characters in one label"] = max(len(str(text)) for text in texts)
        limits = {"characters in one label": WORKBOOK_TEXT_LENGTH}
    for name, limit in limits.items():
        if sizes[name] > limit:
            raise InputError(
                f"{location} would have {sizes[name]:,} {name}, and the limit for {suffix} is "
                f"{limit:,}. Write .csv or .zarr instead."
            )
