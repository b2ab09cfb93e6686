"""The groups of a table's rows, and how much of each was measured."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from givdist.data.block import Block
from givdist.data.matrix import naming_cells
from givdist.data.sparse import LAYOUT_COORDS, is_sparse
from givdist.errors import InputError, option
from givdist.matching import locate
from givdist.parsing.options import suggest
from givdist.runtime.executor import current_executor
from givdist.runtime.graph import Graph, add_up
from givdist.runtime.grid import Grid
from givdist.runtime.plan import cut

BLANK = "(blank)"
# Each group of each column has its own summary of each draw, and its own lines.
MOST_GROUPS_BY_COLUMNS = 200_000


@dataclass(frozen=True)
class Groups:
    """`codes` gives each row's group, and `keys` has a line for each group, in categories."""

    codes: np.ndarray
    keys: pd.DataFrame

    @classmethod
    def of(cls, data: xr.Dataset, by: Any) -> Self:
        """`by` is None, a column's name, a list of names, or a label for each row."""
        height = data.sizes["row"]
        if by is None or (isinstance(by, list | tuple) and not by):
            return cls(np.broadcast_to(np.int32(0), height), pd.DataFrame(index=[0]))
        is_names = isinstance(by, list | tuple) and (len(by) != height or _are_names(data, by))
        if is_names or not pd.api.types.is_list_like(by):
            labels = {name: _column(data, name) for name in (by if is_names else [by])}
        else:
            labels = {getattr(by, "name", None) or "group": _by_row(data, by)}
        levels = {name: _levels(values) for name, values in labels.items()}
        grouped = pd.DataFrame(levels).groupby(list(levels), observed=True)
        if grouped.ngroups * data.sizes["column"] > MOST_GROUPS_BY_COLUMNS:
            raise InputError(
                f"{grouped.ngroups:,} groups by {data.sizes['column']:,} columns is past the limit "
                f"of {MOST_GROUPS_BY_COLUMNS:,}. Choose coarser groups, or fewer columns."
            )
        keys = grouped.size().index.to_frame(index=False)
        return cls(grouped.ngroup().to_numpy(np.int32), keys)

    @property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.codes, minlength=len(self.keys))

    def measured(self, data: xr.Dataset, thresholds: np.ndarray) -> np.ndarray:
        """By group and column, the shares of cells that are exact, and clear of the threshold."""
        with current_executor() as executor, naming_cells(data):
            grid = Grid(data, executor)

            def build(graph: Graph) -> list[Any]:
                shared = graph.constant((len(self.keys), thresholds))
                codes = [self.codes[band] for band in grid.plan.bands]
                counts = [
                    graph.add(_count_measured, shared, grid.block(i, j), codes[i])
                    for i, j in grid.places
                ]
                return [graph.reduce(add_up, counts)]

            return grid.run(build, "Counting cells")[0] / self.sizes[:, None]


def _count_measured(shared: tuple[int, np.ndarray], block: Block, codes: np.ndarray) -> np.ndarray:
    groups, thresholds = shared
    width, counts = len(thresholds), np.zeros((2, groups * len(thresholds)), np.int64)
    # In bands, since a cell's position takes more memory than the cell.
    for rows in cut(block.shape[0], max(1, 2**18 * block.shape[0] // max(len(block.lo), 1))):
        band = block.band(rows)
        row, column = band.positions()
        column = column + block.origin[1]
        is_clear = (band.hi <= thresholds[column]) | (band.lo > thresholds[column])
        for own, cells in zip(counts, (band.lo == band.hi, is_clear), strict=True):
            places = (row * width + column)[cells & band.mask]
            if band.columns is not None:  # a repeated cell counts once
                places = np.unique(places)
            own += np.bincount(
                codes[rows][places // width] * width + places % width, None, len(own)
            )
    return counts.reshape(2, groups, width)


def _label_columns(data: xr.Dataset) -> dict[str, Any]:
    """The coordinate of each column of labels, by the header that the table gave it."""
    coords = [n for n, c in data.coords.items() if c.dims == ("row",) and n not in LAYOUT_COORDS]
    described = data.attrs.get("table", {}).get("labels", ())
    headers = {label["coord"]: label["header"] for label in described if label["header"]}
    return {headers.get(name, str(name)): name for name in coords}


def _are_names(data: xr.Dataset, by: Any) -> bool:
    return all(name in _label_columns(data) for name in by)


def _column(data: xr.Dataset, name: Any) -> Any:
    labels, columns = _label_columns(data), data.get_index("column")
    if str(name) in labels:
        return data[labels[str(name)]].to_index()
    (at,) = locate(columns, [name])
    if at < 0:
        raise InputError(
            f"The table has no column {name!r}, which {option('by')} names."
            + suggest(name, [*labels, *columns])
        )
    if not is_sparse(data):
        cells = data[["lo", "hi", "mask"]].isel(column=at).compute()
        if not (cells["mask"] & (cells["lo"] != cells["hi"])).any():
            values = cells["lo"].where(cells["mask"]).to_series()
            return values.convert_dtypes()  # so that zone 3 is not 3.0
    raise InputError(f"The column {name!r} holds intervals, so it cannot name groups of rows.")


def _by_row(data: xr.Dataset, labels: Any) -> Any:
    rows = data.get_index("row")
    if isinstance(labels, pd.Series) and not labels.index.equals(rows):
        if (at := locate(labels.index, rows)).min() >= 0:
            return labels.iloc[at]
        if not any(isinstance(each, pd.RangeIndex) for each in (rows, labels.index)):
            raise InputError(f"{option('by')} has no label for the row {rows[at.argmin()]!r}.")
    if np.shape(labels) != rows.shape:
        raise InputError(f"{option('by')} has {len(labels):,} labels for {len(rows):,} rows.")
    return labels


def _levels(labels: Any) -> pd.Categorical:
    """Rows with no label make a group of their own, which comes last."""
    labels = pd.Series(labels).reset_index(drop=True)
    if pd.api.types.is_string_dtype(labels):
        labels = labels.str.strip()
        labels = labels.mask(labels == "")
    levels = pd.Categorical(labels)
    if not levels.isna().any():
        return levels
    return levels.add_categories({BLANK} - set(levels.categories)).fillna(BLANK)
