"""A completed matrix laid out as a table: which labels go where, and the rows in bands."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import xarray as xr

from givdist.data.matrix import DIMS, label_index
from givdist.data.units import UNIT, units_of
from givdist.parsing.raw import BAND_CELLS, as_text

# The variables of a completion, in the order that a table shows them.
VARIABLES = ("value", "lower", "upper", "std", "mean")
COMPUTED_CELLS = 2**22
STATISTICS_NEED_DRAWS = "These are best estimates. Their statistics would be biased, and need draws"


def with_unit(name: str, unit: str) -> str:
    """A name with its unit in brackets, unless it shows the unit already."""
    shown = re.search(rf"(?<![^\W_]){re.escape(unit)}(?![^\W_])", name)
    return f"{name} ({unit})" if unit and not shown else name


class Label(NamedTuple):
    """A column of labels, which comes `after` so many columns of data.

    In a table of draws, `values` runs over the draws and the rows, and is read flat.
    """

    header: str
    values: np.ndarray
    after: int
    is_index: bool = False


@dataclass
class Arrangement:
    """`data` with the table's own rows as `row`, and the label columns that go beside it."""

    data: xr.Dataset
    labels: list[Label]
    # For each data column, its unit or "".
    units: list[str] | None = None

    @classmethod
    def of_matrix(cls, data: xr.Dataset) -> Self:
        table = data.attrs.get("table", {})
        transposed = table.get("transposed", False)
        if transposed:
            data = data.rename(row="column", column="row")
        if len(table.get("order", ())) == data.sizes["column"] and "cell" not in data.dims:
            data = data.isel(column=table["order"])
        coords = {
            name: coord.values
            for name, coord in data.coords.items()
            if coord.dims == ("row",) and name != "first_cell"
        }
        labels = []
        for label in table.get("labels", ()):
            name = "row" if transposed and label["coord"] == "column" else label["coord"]
            if name in coords:
                after = min(label["after"], data.sizes["column"])
                labels.append(Label(label["header"], coords.pop(name), after, name == "row"))
        if transposed and any(label.header.strip().lower().startswith(UNIT) for label in labels):
            coords.pop(UNIT, None)  # the table has its own column of units
        # Coordinates that no table described go first. Rows that are only counted need no names.
        if "row" in coords and pd.Index(coords["row"]).equals(pd.RangeIndex(data.sizes["row"])):
            del coords["row"]
        first = [
            Label("" if name == "row" else str(name), values, 0, name == "row")
            for name, values in sorted(coords.items(), key=lambda item: item[0] != "row")
        ]
        return cls(data, first + labels, units_of(data))

    @classmethod
    def of_draws(cls, draws: xr.DataArray) -> Self:
        """One table under another, with a row for each sample even if the input had a column."""
        first = draws.isel(draw=0, drop=True).to_dataset(name="value", promote_attrs=True)
        first = first.rename({"draw (label)": "draw"} if "draw (label)" in first.coords else {})
        described = first.attrs.get("table", {})
        if described.get("transposed"):
            first.attrs, described = {}, {}
        table, (count, height, width) = cls.of_matrix(first), draws.shape
        coords = {label["header"]: label["coord"] for label in described.get("labels", ())}
        header = "draw_number" if "draw" in table.headers(["value"]) else "draw"
        labels = [Label(header, np.broadcast_to(draws["draw"].values[:, None], (count, height)), 0)]
        for label in table.labels:
            name = coords.get(label.header, label.header)
            is_drawn = name in draws.coords and draws[name].ndim == 2
            values = draws[name].values if is_drawn else label.values
            values = np.broadcast_to(values, (count, height))
            labels.append(label._replace(header=label.header or "row", values=values))
        cells = draws.data
        if len(described.get("order", ())) == width:
            cells = cells[..., described["order"]]
        cells = np.concatenate(list(cells)) if draws.chunks else cells.reshape(-1, width)
        return cls(xr.Dataset({"value": (DIMS, cells)}, {"column": table.data["column"]}), labels)

    @classmethod
    def of_frame(cls, frame: pd.DataFrame) -> Self:
        labels = [
            Label(as_text(name), frame.index.get_level_values(level).to_numpy(), 0, True)
            for level, name in enumerate(frame.index.names)
        ]
        numeric = np.array([dtype.kind == "f" for dtype in frame.dtypes], bool)
        for at in np.flatnonzero(~numeric):
            header, after = as_text(frame.columns[at]), int(numeric[:at].sum())
            labels.append(Label(header, frame.iloc[:, at].to_numpy(), after))
        numbers = frame.iloc[:, numeric]
        dtype = np.float32 if (numbers.dtypes == np.float32).all() else np.float64
        values = numbers.to_numpy(dtype, na_value=np.nan)
        data = xr.Dataset({"value": (DIMS, values)}, {"column": label_index(numbers.columns)})
        return cls(data, labels)

    @property
    def variables(self) -> list[str]:
        return [name for name in VARIABLES if name in self.data.data_vars]

    def headers(self, variables: list[str], with_units: bool = True) -> list[str]:
        """The header row, with each data column's `variables` side by side."""
        columns = self.data.get_index("column")
        units = self.units if with_units and self.units else [""] * len(columns)
        names = [
            with_unit(as_text(name) + ("" if variable == "value" else f"_{variable}"), unit)
            for name, unit in zip(columns, units, strict=True)
            for variable in variables
        ]
        names += [label.header for label in self.labels]
        return [names[at] for at in self.order(len(variables))]

    def order(self, copies: int = 1) -> np.ndarray:
        """For each column of the table, its place among the data columns and then the labels."""
        width = self.data.sizes["column"] * copies
        places = [label.after * copies for label in self.labels]
        return np.insert(np.arange(width), np.array(places, int), width + np.arange(len(places)))

    def bands(self, variables: list[str]) -> Iterator[tuple[list[Any], np.ndarray]]:
        """Some rows at a time: their labels, and their cells as rows by columns by `variables`."""
        cells = self.data[variables].transpose(*DIMS)
        cells = cells.drop_vars(list(cells.coords))
        height = max(1, BAND_CELLS // max(1, cells.sizes["column"]))
        chunks = cells["value"].chunksizes.get("row", (cells.sizes["row"],))
        # Several chunks are computed at once, so that they can run side by side.
        together = max(1, COMPUTED_CELLS // max(1, chunks[0] * cells.sizes["column"]))
        for start, stop in pairwise(np.unique([*np.cumsum([0, *chunks])[::together], sum(chunks)])):
            chunk = cells.isel(row=slice(start, stop)).compute()
            for first in range(0, stop - start, height):
                last = min(first + height, stop - start)
                labels = [label.values.flat[start + first : start + last] for label in self.labels]
                yield labels, np.stack([chunk[name].values[first:last] for name in variables], -1)
