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
- `unused`: in long form, the columns that vary within a row and so cannot be carried
"""

from bisect import bisect_left
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import xarray as xr

from givdist.data.matrix import DIMS
from givdist.data.sparse import LAYOUT_COORDS, RECORDS, Records, from_records
from givdist.errors import InputError
from givdist.parsing.grid import Band
from givdist.parsing.options import TableOptions
from givdist.parsing.reader import TableReader

# Names that a matrix or its completion uses, which a label column must not take.
_RESERVED = {*DIMS, *RECORDS, *LAYOUT_COORDS, "cell"}
_RESERVED |= {"value", "std", "lower", "upper", "mean"}


def wide_pieces(reader: TableReader) -> Iterator[xr.Dataset]:
    """The dense matrix of a wide table, one band of rows at a time."""
    description = _describe(reader, reader.others)
    coords = _coord_names(reader, reader.others)
    columns = pd.Index([reader.layout.names[at] for at in reader.columns])
    first_row = 0
    for bounds in reader.read():
        band = bounds.band
        dtype = _float_type(band, reader.columns)
        lo, hi = bounds.lo.T.astype(dtype, "C"), bounds.hi.T.astype(dtype, "C")
        if reader.layout.keys:
            rows = band.labels(reader.layout.keys[0])
        elif reader.grid.frame_index is not None:
            rows = reader.grid.frame_index[band.rows - 1]
        else:
            rows = pd.RangeIndex(first_row, first_row + len(band))
        first_row += len(band)
        labels = {name: ("row", band.labels(at).to_numpy()) for at, name in coords.items()}
        yield xr.Dataset(
            {"lo": (DIMS, lo), "hi": (DIMS, hi), "mask": (DIMS, ~np.isnan(lo))},
            {"row": rows, "column": columns, **labels},
            {"table": description},
        )


def wide_matrix(reader: TableReader) -> xr.Dataset:
    pieces = list(wide_pieces(reader))
    data = xr.concat(pieces, "row", coords="minimal", compat="override", join="override")
    if reader.options.transpose:
        data = data.rename(row="column", column="row").transpose(*DIMS)
        data = data.copy(data={name: np.ascontiguousarray(data[name]) for name in data.data_vars})
    return data


class LongTable:
    """A table of records. Only its distinct labels are held."""

    def __init__(self, reader: TableReader) -> None:
        self._reader = reader
        self._rows, self._columns = (_Keys(reader, key) for key in reader.layout.keys)
        # A column is carried if it has one value for each row, as a sample's date or place has.
        self._carried = {at: pa.array([], pa.large_string()) for at in reader.others}

    def records(self) -> Iterator[Records]:
        reader, carried = self._reader, self._carried
        for bounds in reader.read():
            band, known = bounds.band, len(self._rows.labels)
            row = self._rows.positions(band)
            positions, firsts = np.unique(row, return_index=True)
            for at in list(carried):
                texts = band.as_typed(at)
                carried[at] = pa.concat_arrays(
                    [carried[at], texts.take(firsts[positions >= known])]
                )
                if not carried[at].take(row).equals(texts):
                    del carried[at]
            dtype = _float_type(band, reader.columns)
            yield (
                row,
                self._columns.positions(band),
                bounds.lo[0].astype(dtype),
                bounds.hi[0].astype(dtype),
            )

    def labels(self) -> xr.Dataset:
        """The coordinates and attributes, which are known once the records have been read."""
        reader, carried = self._reader, self._carried
        description = _describe(reader, list(carried))
        description["unused"] = [
            str(reader.layout.names[a]) for a in reader.others if a not in carried
        ]
        coords: dict[str, Any] = {"row": self._rows.index(), "column": self._columns.index()}
        for at, name in _coord_names(reader, list(carried)).items():
            coords[name] = ("row", carried[at].to_numpy(zero_copy_only=False))
        return xr.Dataset(coords=coords, attrs={"table": description})


def long_matrix(reader: TableReader) -> xr.Dataset:
    table = LongTable(reader)
    row, column, lo, hi = (np.concatenate(same) for same in zip(*table.records(), strict=True))
    labels = table.labels()
    data = from_records(row, column, lo, hi, labels.get_index("row"), labels.get_index("column"))
    return data.assign_coords(labels.coords).assign_attrs(labels.attrs)


class _Keys:
    """The distinct labels of one key column, in order of first appearance."""

    def __init__(self, reader: TableReader, column: int) -> None:
        self._source, self._name = reader.grid.name, reader.layout.names[column]
        self._column = column
        self.labels: dict[Any, int] = {}

    def positions(self, band: Band) -> np.ndarray:
        keys = pa.array(band.labels(self._column), from_pandas=True)
        keys = keys.combine_chunks() if isinstance(keys, pa.ChunkedArray) else keys
        if pa.types.is_large_string(keys.type):
            # A stray space would otherwise split one sample into two.
            keys = pc.utf8_trim_whitespace(keys)
            keys = pc.if_else(pc.equal(keys, ""), None, keys)
        if keys.null_count:
            raise InputError(
                f"{self._source}, row {band.rows[pc.index(keys.is_null(), True).as_py()]}, column "
                f"{self._name!r}: the record has no label. Fill it in, or use --skip-rows."
            )
        distinct, labels = keys.dictionary_encode(), self.labels
        found = [labels.setdefault(key, len(labels)) for key in distinct.dictionary.to_pylist()]
        return np.array(found, np.int32)[distinct.indices.to_numpy()]

    def index(self) -> pd.Index:
        return pd.Index(list(self.labels))


def _float_type(band: Band, columns: list[int]) -> type[np.floating]:
    single = band.typed is not None and (band.typed.dtypes.iloc[columns] == np.float32).all()
    return np.float32 if single else np.float64


def _coord_names(reader: TableReader, carried: list[int]) -> dict[int, str]:
    coords, taken = {}, set(_RESERVED)
    for at in carried:
        name = str(reader.layout.names[at])
        while name in taken:
            name = f"{name} (label)"
        taken.add(name)
        coords[at] = name
    return coords


def _describe(reader: TableReader, carried: list[int]) -> dict[str, Any]:
    header, options = reader.grid.header, reader.options
    index = reader.layout.keys[:1]
    coords = dict.fromkeys(index, "column" if options.transpose else "row")
    coords |= _coord_names(reader, carried)
    data = [] if options.is_long else sorted(reader.columns)
    labels = [
        {"header": str(header[at]).strip(), "coord": coords[at], "after": bisect_left(data, at)}
        for at in (coords if options.is_long else sorted(coords))
    ]
    reordered = not options.is_long and data != reader.columns
    return {
        **({"order": np.argsort(reader.columns).tolist()} if reordered else {}),
        "index": str(header[index[0]]).strip() if index else None,
        "carried": [str(reader.layout.names[at]) for at in carried],
        "labels": labels,
        **describe_options(options),
    }


def describe_options(options: TableOptions) -> dict[str, Any]:
    counts = {"counts": True} if options.counts else {}
    return {"transposed": options.transpose, "options": options.as_json(), **counts}
