"""From a table's bands to the interval matrix, with its labels.

`attrs["table"]` records what a writer needs to lay the matrix out as the table was:

- `index`: the header over the row names, or None if the table had none
- `carried`: the names of the columns that were not taken as data
- `labels`: for the index and each carried column, its `header`, its `coord`, and how many data
  columns it comes `after`
- `order`: the data columns in the table's order, if they were asked for in another
- `transposed`: whether the table's rows are the matrix's columns
- `options`: the options that were given, as JSON
- `counts`: true if the intervals are of counts, and include both their bounds
- `source`: the table's path or URL, if some of those options hold for that file alone
- `unused`: in long form, the columns that vary within a row and so cannot be carried
- `records`: for an export of the portal, how many were `read`, and how many `left_out` by reason
- `piled`: the columns in which a share of the limit seems to stand for the non-detects
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from givdist.data.fields import FIELDS
from givdist.data.matrix import DIMS, from_bounds, label_index
from givdist.data.sparse import LAYOUT_COORDS, RECORDS, Records, from_records
from givdist.data.units import UNIT
from givdist.parsing.keys import Keys, RowLabel
from givdist.parsing.limits import names_a_file
from givdist.parsing.lowest import Lowest
from givdist.parsing.options import TableOptions
from givdist.parsing.raw import Band
from givdist.parsing.reader import TableReader
from givdist.store.location import is_location, resolve

# Names that a matrix or its completion uses, which a label column must not take.
_RESERVED = {*DIMS, *FIELDS, *RECORDS, *LAYOUT_COORDS, "cell", "draw", "measured"}
_RESERVED |= {"value", "std", "lower", "upper", "mean"}
_OF_ONE_FILE = {"sheet", "separator", "encoding", "header_row", "skip_rows", "limit_row"}
_OF_ONE_FILE |= {"unit_row", "transpose", "limit", "uncertainty"}


def read_whole(reader: TableReader) -> xr.Dataset:
    return _long_matrix(reader) if reader.options.is_long else _wide_matrix(reader)


def read_numbers(frame: pd.DataFrame, options: TableOptions) -> xr.Dataset:
    """A frame of nothing but numbers, which needs no reading."""
    data, lowest = from_bounds(frame, frame), Lowest()
    values = data["lo"].values.T
    lowest.add_first_rows(np.arange(len(values))[:, None], values, values)
    table: dict[str, Any] = {"index": None, "carried": [], "labels": []}
    return data.assign_attrs(
        table=table | _describe_options(options) | _piled(lowest, frame.columns)
    )


def wide_pieces(reader: TableReader) -> Iterator[xr.Dataset]:
    """The dense matrix of a wide table, one band of rows at a time."""
    coords = _coord_names(reader, reader.others)
    columns: dict[str, Any] = {
        "column": pd.Index([reader.roles.names[at] for at in reader.columns])
    }
    if not reader.options.transpose:
        columns |= _unit_coord(reader, reader.columns)
    first_row, description = 0, None
    for bounds in reader.read():
        band = bounds.band
        dtype = _float_type(band, reader.columns)
        fields = {"lo": bounds.lo, "hi": bounds.hi, "sigma": bounds.sigma}
        cells = {n: (DIMS, a.T.astype(dtype, "C")) for n, a in fields.items() if a is not None}
        cells["mask"] = (DIMS, ~np.isnan(cells["lo"][1]))
        rows = _row_labels(reader, band, first_row)
        first_row += len(band)
        names = rows if reader.options.transpose else reader.roles.names
        description = description or _describe(reader, reader.others, names)
        labels = {name: ("row", band.labels(at).to_numpy()) for at, name in coords.items()}
        yield xr.Dataset(cells, {"row": rows, **columns, **labels}, {"table": description})


def _wide_matrix(reader: TableReader) -> xr.Dataset:
    pieces = list(wide_pieces(reader))
    data = xr.concat(pieces, "row", coords="minimal", compat="override", join="override")
    if reader.options.transpose:
        data = data.rename(row="column", column="row").transpose(*DIMS)
        data = data.copy(data={name: np.ascontiguousarray(data[name]) for name in data.data_vars})
        data = data.assign_coords(_unit_coord(reader, list(range(data.sizes["column"]))))
    return data


class LongTable:
    """A table of records. Only its distinct labels are held."""

    def __init__(self, reader: TableReader) -> None:
        self._reader, roles = reader, reader.roles
        self._rows = Keys(reader.raw, roles, roles.row_keys)
        parts = roles.row_keys if len(roles.row_keys) > 1 else []
        self._carried = {at: RowLabel(at) for at in [*parts, *reader.others]}

    def records(self) -> Iterator[Records]:
        for bounds in self._reader.read():
            band, known = bounds.band, len(self._rows)
            row = self._rows.positions(band)
            self._carried = {a: c for a, c in self._carried.items() if c.add(band, row, known)}
            dtype = _float_type(band, self._reader.columns)
            cells = (
                a[0].astype(dtype) for a in (bounds.lo, bounds.hi, bounds.sigma) if a is not None
            )
            yield (row, bounds.columns[0].astype(np.int32), *cells)

    def labels(self) -> xr.Dataset:
        """The coordinates and attributes, which are known once the records have been read."""
        reader, carried, columns = self._reader, self._carried, self._columns()
        description = _describe(reader, list(carried), columns)
        unused = [at for at in reader.others if at not in carried]
        used = {*reader.roles.units.values(), *reader.roles.limits.values()}
        description["unused"] = [str(reader.roles.names[at]) for at in unused if at not in used]
        coords: dict[str, Any] = {"row": self._rows.index(), "column": columns}
        coords |= _unit_coord(reader, list(range(len(columns))))
        for at, name in _coord_names(reader, list(carried)).items():
            coords[name] = ("row", carried[at].texts(len(self._rows)))
        return xr.Dataset(coords=coords, attrs={"table": description})

    def _columns(self) -> pd.Index:
        """An analyte whose units do not all convert has a column for each, with it in the name."""
        names, units = self._reader.column_keys.index(), self._reader.units
        if units.analytes is None or len(units.analytes) == len(names):
            return names
        copies = Counter(units.analytes)
        return pd.Index(
            f"{names[analyte]} ({units.unit[at] or 'no unit'})"
            if copies[analyte] > 1
            else str(names[analyte])
            for at, analyte in enumerate(units.analytes)
        )


def _long_matrix(reader: TableReader) -> xr.Dataset:
    table = LongTable(reader)
    row, column, lo, hi, *sigma = map(np.concatenate, zip(*table.records(), strict=True))
    labels = table.labels()
    rows, columns = (labels.get_index(dim) for dim in DIMS)
    data = from_records(row, column, lo, hi, rows, columns, *sigma)
    return data.assign_coords(labels.coords).assign_attrs(labels.attrs)


def _row_labels(reader: TableReader, band: Band, first_row: int) -> pd.Index:
    levels = [band.labels(at) for at in reader.roles.row_keys]
    if levels:
        return levels[0] if len(levels) == 1 else label_index(pd.MultiIndex.from_arrays(levels))
    if reader.raw.frame_index is not None:
        return reader.raw.frame_index[band.rows - 1]
    return pd.RangeIndex(first_row, first_row + len(band))


def _unit_coord(reader: TableReader, columns: list[int]) -> dict[str, Any]:
    units = [reader.units.unit.get(at, "") for at in columns]
    return {UNIT: ("column", np.array(units, object))} if any(units) else {}


def _float_type(band: Band, columns: list[int]) -> type[np.floating]:
    single = band.typed is not None and (band.typed.dtypes.iloc[columns] == np.float32).all()
    return np.float32 if single else np.float64


def _coord_names(reader: TableReader, carried: list[int]) -> dict[int, str]:
    coords, taken = {}, _RESERVED | ({UNIT} if any(reader.units.unit.values()) else set())
    for at in carried:
        name = str(reader.roles.names[at])
        # In a transposed table, a column of units that is named so is that coordinate.
        is_units = name == UNIT and reader.options.transpose and at in reader.roles.units.values()
        while name in taken and not is_units:
            name = f"{name} (label)"
        taken.add(name)
        coords[at] = name
    return coords


def _describe(reader: TableReader, carried: list[int], names: Any) -> dict[str, Any]:
    """`names` are those of the columns, as the reader numbers them."""
    header, options, keys = reader.raw.header, reader.options, reader.roles.row_keys
    index = " / ".join(filter(None, (str(header[at]).strip() for at in keys))) if keys else None
    data = [] if options.is_long else sorted(reader.columns)
    coords = _coord_names(reader, carried)
    labels = [(at, str(header[at]).strip(), coord) for at, coord in coords.items()]
    if index is not None:
        labels.insert(0, (keys[0], index, "column" if options.transpose else "row"))
    description = {
        "index": index,
        "carried": [str(reader.roles.names[at]) for at in carried],
        "labels": [
            {"header": text, "coord": coord, "after": bisect_left(data, at)}
            for at, text, coord in (labels if options.is_long else sorted(labels))
        ],
        **_describe_options(reader.given),
        **_piled(reader.lowest, names),
    }
    if not options.is_long and data != reader.columns:
        description["order"] = np.argsort(reader.columns).tolist()
    if reader.portal is not None:
        description["records"] = reader.portal.account()
    _describe_files(reader, description)
    return description


def _piled(lowest: Lowest, names: Any) -> dict[str, list[str]]:
    piled = [str(names[at]) for at in lowest.substituted()]
    return {"piled": piled} if piled else {}


def _describe_options(options: TableOptions) -> dict[str, Any]:
    counts = {"counts": True} if options.counts else {}
    return {"transposed": options.transpose, "options": options.as_json(), **counts}


def _describe_files(reader: TableReader, description: dict[str, Any]) -> None:
    """Spell the options so that they mean the same in another folder, or with no second file."""
    given, options = reader.given, description["options"]
    if by_name := reader.limits.by_name():
        options["limit"] = by_name
    elif names_a_file(given.limit):
        options["limit"] = resolve(given.limit)
    if is_location(given.uncertainty) and not reader.roles.sigmas:
        options["uncertainty"] = resolve(given.uncertainty)
    if is_location(reader.source) and _OF_ONE_FILE & options.keys():
        description["source"] = resolve(reader.source)
