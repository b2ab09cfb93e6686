"""A second table that gives each cell's uncertainty, read in step with the first.

Rows are matched by their labels, so their order may differ. Only the rows that still wait for
their match are held, which is one band if the order is the same.
"""

import os
from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from givdist.errors import InputError, name_some, option
from givdist.parsing.cells import Cells
from givdist.parsing.frames import as_pandas
from givdist.parsing.keys import joined_texts, shown
from givdist.parsing.options import TableOptions, as_list, suggest
from givdist.parsing.raw import Band, as_text
from givdist.parsing.roles import Names, loosely
from givdist.parsing.sources import open_raw
from givdist.store.location import is_location, is_remote

if TYPE_CHECKING:
    from givdist.parsing.reader import ParsedBand, TableReader

_MATCH = "The table of uncertainties needs the same rows and columns as the data."


class SigmaTable:
    def __init__(self, data: TableReader, read: Callable[[Any, TableOptions], TableReader]) -> None:
        self._data = data
        self._reader = read(*_source_and_options(data))
        self._name = self._reader.raw.name
        self._places = self._match_columns()
        self._own_keys, self._keys = self._match_keys()
        self._bounds = self._reader.read()
        self._waiting = pd.DataFrame({"key": [], "row": []})
        self._sigma = Cells.blank((len(self._places), 0))

    def of(self, band: Band, observed: np.ndarray) -> Cells:
        """The uncertainties of a band of the data. `hi` holds them."""
        keys, bands = _keys(self._data, band, self._keys), 1
        while ((found := _find(keys, self._waiting["key"])) < 0).any():
            more = list(islice(self._bounds, bands))
            if not more:
                at = int((found < 0).argmax())
                raise InputError(
                    f"{self._name} has nothing for row {band.rows[at]}{_label(keys[at])} of "
                    f"{self._data.raw.name}. {_MATCH}"
                )
            self._hold(more)
            bands *= 2
        sigma = self._sigma[:, found]
        if (bad := observed & ((sigma.lo <= 0) | (sigma.lo < sigma.hi))).any():
            at, column = np.argwhere(bad.T)[0]
            reader = self._reader
            raise InputError(
                f"{self._name}, row {self._waiting['row'].iloc[found[at]]}{_label(keys[at])}, "
                f"column {reader.roles.names[reader.columns[self._places[column]]]!r}: an "
                "uncertainty must be one number above 0. Leave it blank where it is not known."
            )
        rest = np.setdiff1d(np.arange(len(self._waiting)), found)
        self._waiting, self._sigma = self._waiting.iloc[rest], self._sigma[:, rest]
        return sigma

    def finish(self) -> None:
        if self._waiting.empty:
            self._hold(list(islice(self._bounds, 1)))
        if not self._waiting.empty:
            key, row = self._waiting.iloc[0]
            raise InputError(
                f"{self._name}, row {row}{_label(key)}: {self._data.raw.name} has no such row. "
                f"{_MATCH}"
            )

    def _hold(self, more: list[ParsedBand]) -> None:
        reader, parts, rows = (
            self._reader,
            [self._sigma],
            [self._waiting] * (len(self._waiting) > 0),
        )
        for bounds in more:
            cells = Cells.blank(bounds.lo.shape)
            cells.lo, cells.hi = bounds.lo, bounds.hi
            if any(reader.units.unit.values()):
                unit_of = np.frompyfunc(lambda column: reader.units.unit.get(column, ""), 1, 1)
                cells.units()[:] = unit_of(bounds.columns)
            parts.append(cells[self._places])
            keys = _keys(reader, bounds.band, self._own_keys)
            rows.append(pd.DataFrame({"key": keys, "row": bounds.band.rows}))
        self._waiting, self._sigma = pd.concat(rows or [self._waiting]), Cells.side_by_side(parts)

    def _match_columns(self) -> list[int]:
        """Where each data column is among the second table's."""
        data, reader = self._data, self._reader
        if data.options.is_long:
            if len(reader.columns) > 1:
                raise InputError(f"{self._name} must have one column of uncertainties.")
            return [0]
        places = {loosely(reader.roles.names[at]): n for n, at in enumerate(reader.columns)}
        exact = {reader.roles.names[at]: n for n, at in enumerate(reader.columns)}
        wanted = [data.roles.names[at] for at in data.columns]
        found = [exact.get(name, places.get(loosely(name), -1)) for name in wanted]
        if lacking := [name for name, at in zip(wanted, found, strict=True) if at < 0]:
            raise InputError(
                f"{self._name} has no column of numbers for {name_some(lacking)}."
                f"{suggest(lacking[0], reader.roles.names)} {_MATCH}"
            )
        used = set(found)
        if extra := [name for name, at in exact.items() if at not in used]:
            raise InputError(f"{data.raw.name} has no column {name_some(extra)}. {_MATCH}")
        return found

    def _match_keys(self) -> tuple[list[int] | None, list[int] | None]:
        """The columns that name each table's rows. [] is a frame's index, and None the order."""
        data, reader = self._data, self._reader
        if all(map(_has_row_names, (data, reader))):
            return reader.roles.keys, data.roles.keys
        shared = {loosely(reader.roles.names[at]): at for at in reader.others}
        for at in data.others:
            if (own := shared.get(loosely(data.roles.names[at]))) is not None:
                return [own], [at]
        frames = all(
            each.raw.frame_index is not None and not each.roles.keys for each in (data, reader)
        )
        return ([], []) if frames else (None, None)


def _source_and_options(data: TableReader) -> tuple[Any, TableOptions]:
    """The second table is read as the first was, as far as it has the same columns."""
    given, roles = data.options, data.roles
    source = as_pandas(given.uncertainty)
    options = TableOptions(decimal=given.decimal, missing=given.missing, transpose=given.transpose)
    if is_location(source):
        if not is_remote(str(source)) and not os.path.exists(os.path.expanduser(str(source))):
            raise InputError(
                f"{option('uncertainty')} names {str(source)!r}, which is neither a file nor a "
                f"column of {data.raw.name}."
            )
        options = replace(options, sheet=given.uncertainty_sheet)
        if is_location(data.source) and _suffix(source) == _suffix(data.source):
            alike = ("separator", "encoding", "header_row", "skip_rows")
            options = replace(options, **{name: getattr(given, name) for name in alike})
    elif not isinstance(source, pd.DataFrame):
        raise InputError(
            f"{option('uncertainty')} takes a table or the name of a column, not "
            f"{type(source).__name__}. For an array, use from_bounds(lo, hi, sigma=...)."
        )
    elif any(name in roles.names for name in source.index.names):
        source = source.reset_index(allow_duplicates=True)
    names = Names(open_raw(source, options))
    keys = [roles.names[at] for at in roles.row_keys]
    if not keys and isinstance(data.source, pd.DataFrame):
        keys = [name for name in data.source.index.names if name is not None]
    if given.is_long:
        columns = [roles.names[at] for at in roles.column_keys]
        return source, _long_options(data, names, options, keys, columns)
    index = keys if keys and all(names.get(name) is not None for name in keys) else None
    spare = set(range(len(roles.names))) - {*data.columns, *roles.keys}
    labels = [roles.names[at] for at in sorted(spare) if names.get(roles.names[at]) is not None]
    return source, replace(options, index=index, labels=labels)


def _long_options(
    data: TableReader, names: Names, options: TableOptions, rows: list[Any], columns: list[Any]
) -> TableOptions:
    """The uncertainties are headed as the values are, or are the one column that is new."""
    if lacking := [name for name in [*rows, *columns] if names.get(name) is None]:
        raise InputError(f"{names.source} has no column {name_some(lacking)}. {_MATCH}")
    known = {loosely(name) for name in data.roles.names}
    new = [name for name in names.names if loosely(name) not in known]
    value = data.roles.names[data.columns[0]]
    if len(new) != 1 and names.get(value) is None:
        raise InputError(f"{names.source} needs its uncertainties in a column named {value!r}.")
    value = value if names.get(value) is not None else new[0]
    unit = next((n for n in as_list(data.options.unit) if names.get(n) is not None), None)
    labels = [name for name in names.names if name != value]
    return replace(options, row=rows, column=columns, value=value, unit=unit, labels=labels)


def _suffix(location: Any) -> str:
    return os.path.splitext(str(location))[1].lower()


def _has_row_names(reader: TableReader) -> bool:
    index = reader.raw.frame_index
    return bool(reader.roles.keys) or not (index is None or isinstance(index, pd.RangeIndex))


def _keys(reader: TableReader, band: Band, columns: list[int] | None) -> np.ndarray:
    index = reader.raw.frame_index
    if columns:
        return joined_texts(band, columns).to_numpy(zero_copy_only=False)
    if columns is None or index is None:
        return np.full(len(band), "", object)
    return np.array([as_text(label).strip() for label in index[band.rows - 1]], object)


def _find(keys: np.ndarray, among: pd.Series) -> np.ndarray:
    """Where each key is, or -1. A key that repeats takes its matches in their order."""
    if np.array_equal(keys, among.iloc[: len(keys)].to_numpy(object)):
        return np.arange(len(keys))
    codes = pd.Series(pd.factorize(np.concatenate([keys, among.to_numpy(object)]))[0])
    wanted, held = (
        part + len(codes) * part.groupby(part).cumcount()
        for part in (codes.iloc[: len(keys)], codes.iloc[len(keys) :])
    )
    return pd.Index(held).get_indexer(wanted)


def _label(key: str) -> str:
    return f" ({name_some([shown(key)])})" if key else ""
