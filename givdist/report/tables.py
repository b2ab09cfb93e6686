"""Results as labelled tables: any DataFrame of them, and a factorisation's own."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from givdist.data.matrix import DIMS
from givdist.data.units import UNIT
from givdist.errors import InputError, option
from givdist.nmf.estimator import IntervalNMF
from givdist.report.fitted import check_factorisation, find_column, learned_columns
from givdist.runtime.footprint import Footprint
from givdist.store.location import Location
from givdist.tables.arrangement import Arrangement
from givdist.tables.writing import check_table_output, write_file, write_table


def write_frame(frame: pd.DataFrame, location: Location, overwrite: bool = False) -> None:
    """Write a DataFrame, with its index, as `.csv`, `.xlsx` or `.parquet`."""
    write_file(Arrangement.of_frame(frame), location, overwrite)


def export_factors(
    model: IntervalNMF,
    rows: Location | None = None,
    components: Location | None = None,
    overwrite: bool = False,
    *,
    shares: Location | None = None,
    contributions: Location | None = None,
    total: Any = None,
) -> None:
    """Write any of a model's tables, as `.csv`, `.xlsx`, `.parquet` or `.zarr`.

    `rows` gets a line for each row of the table, and `components` a line for each column, with
    its `offset` and `noise_std`. A fitted cell, or its log on the log scale, is the offset plus
    the products of the two lines' components. `shares` gets `model.shares()`, and `contributions`
    gets `model.contributions(total)`. Lazy row factors are written a band at a time.
    """
    check_factorisation(model)
    makers = {
        "rows": (rows, _rows),
        "components": (components, _components),
        "shares": (shares, _shares),
        "contributions": (contributions, lambda model: _contributions(model, total)),
    }
    wanted = [(location, make) for location, make in makers.values() if location is not None]
    if not wanted:
        raise InputError(f"Name a file to write, with any of {', '.join(map(option, makers))}.")
    if (contributions is None) != (total is None):
        raise InputError(
            f"{option('contributions')} needs {option('total')}, the column in whose units they "
            "are. Give both or neither."
        )
    with Footprint([], [location for location, _ in wanted], overwrite=overwrite).claim():
        tables = [(location, make(model)) for location, make in wanted]
        for location, table in tables:
            check_table_output(table, location, overwrite)
        for location, table in tables:
            write_table(table, location, overwrite=overwrite)


def _rows(model: IntervalNMF) -> xr.Dataset:
    return _labelled(model.row_factors_, "row", model.rows_, model.component_names_)


def _components(model: IntervalNMF) -> xr.Dataset:
    noise = np.broadcast_to(model.precision_, len(model.columns_)) ** -0.5
    values = np.column_stack([model.components_.T, model.offset_, noise])
    values[~learned_columns(model)] = np.nan
    names = [*model.component_names_, "offset", "noise_std"]
    table = _labelled(values.astype(model.components_.dtype), "column", model.columns_, names)
    if model.units_ is None:
        return table
    table.attrs["table"]["labels"].append({"header": UNIT, "coord": UNIT, "after": 0})
    return table.assign_coords({UNIT: ("row", model.units_.to_numpy(object))})


def _shares(model: IntervalNMF) -> xr.Dataset:
    return _labelled(model.shares().to_numpy(), "column", model.columns_, model.component_names_)


def _contributions(model: IntervalNMF, total: Any) -> xr.Dataset:
    at = find_column(model, total)
    model.shares()  # refuses the log scale, on which components do not add up
    # Not the model's own DataFrame, which would gather row factors that lie in a store.
    values = model.row_factors_ * model.components_[:, at]
    table = _labelled(values, "row", model.rows_, model.component_names_)
    if model.units_ is None:
        return table
    return table.assign_coords({UNIT: ("column", [model.units_.iloc[at]] * model.n_components_)})


def _labelled(values: Any, header: str, labels: pd.Index, names: Any) -> xr.Dataset:
    layout = {"labels": [{"header": header, "coord": "row", "after": 0}]}
    coords = {"row": labels.rename(None), "column": list(names)}
    return xr.Dataset({"value": (DIMS, values)}, coords, {"table": layout})
