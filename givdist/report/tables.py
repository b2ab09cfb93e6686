"""A factorisation's two factors as labelled tables."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from givdist.data.matrix import DIMS
from givdist.errors import InputError
from givdist.nmf.estimator import IntervalNMF
from givdist.report.fitted import checked, learned_columns
from givdist.tables.writing import check_table_output, write_frame, write_table

__all__ = ["export_factors", "write_frame", "write_table"]
from givdist.store.location import Location, resolve


def export_factors(
    model: IntervalNMF,
    rows: Location | None = None,
    components: Location | None = None,
    overwrite: bool = False,
) -> None:
    """Write the row factors, the components or both, as `.csv`, `.xlsx`, `.parquet` or `.zarr`.

    `rows` gets a line for each row of the table, and `components` a line for each column, with
    its `offset` and `noise_std`. A fitted cell, or its log on the log scale, is the offset plus
    the products of the two lines' components. Lazy row factors are written a band at a time.
    """
    names = [f"component_{number + 1}" for number in range(checked(model).n_components_)]
    if rows is None and components is None:
        raise InputError("Name a file to write: --rows, --components or both (rows=, components=).")
    if rows is not None and components is not None and resolve(rows) == resolve(components):
        raise InputError(f"The rows and the components need a file each, not both {rows}.")
    tables = []
    if rows is not None:
        tables.append((rows, _labelled(model.row_factors_, "row", model.rows_, names)))
    if components is not None:
        noise = np.broadcast_to(model.precision_, len(model.columns_)) ** -0.5
        values = np.column_stack([model.components_.T, model.offset_, noise])
        values[~learned_columns(model)] = np.nan
        values, names = values.astype(model.components_.dtype), [*names, "offset", "noise_std"]
        tables.append((components, _labelled(values, "column", model.columns_, names)))
    for location, table in tables:
        check_table_output(table, location, overwrite)
    for location, table in tables:
        write_table(table, location, overwrite=overwrite)


def _labelled(values: Any, header: str, labels: pd.Index, names: list[str]) -> xr.Dataset:
    layout = {"labels": [{"header": header, "coord": "row", "after": 0}]}
    coords = {"row": labels.rename(None), "column": names}
    return xr.Dataset({"value": (DIMS, values)}, coords, {"table": layout})
