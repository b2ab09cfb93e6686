"""Detection limits, for the cells that say only `BDL` or `ND`."""

import os
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from givdist.data.units import tidy
from givdist.errors import InputError, option
from givdist.parsing.cells import LIMIT, each_distinct, no_limits, read_limits
from givdist.parsing.frames import as_pandas
from givdist.parsing.grammar import Marks, without_unit
from givdist.parsing.header import UNIT_HEADER
from givdist.parsing.keys import joined_texts, shown
from givdist.parsing.options import TableOptions, suggest
from givdist.parsing.raw import Band, RawTable, as_text
from givdist.parsing.roles import Names, Roles
from givdist.parsing.sources import is_table, open_raw

_NONE = (np.nan, "")


def asks_for_lowest(options: TableOptions) -> bool:
    return isinstance(options.limit, str) and options.limit.strip().casefold() == "lowest"


def names_a_file(limit: Any) -> bool:
    if not isinstance(limit, str) or limit.strip().casefold() in ("", "lowest"):
        return isinstance(limit, os.PathLike)
    return is_table(limit) or bool(without_unit(limit).strip("<0123456789.,eE+- "))


class Limits:
    """Each cell's limit. The most particular source wins: cell, analyte, row of limits, number."""

    def __init__(self, raw: RawTable, roles: Roles, options: TableOptions, marks: Marks) -> None:
        self._roles, self._marks = roles, marks
        # Where the analytes are not the raw table's columns, the key columns that name them.
        self._analytes = roles.column_keys or roles.row_keys * options.transpose
        self._by_name: dict[str, tuple[float, str]] = {}
        # Each column's limits by row, and after them one that is not known.
        self._by_cell: dict[str, np.ndarray] = {}
        self._rows: pd.Index | None = None
        self._by_position = no_limits(len(roles.names))
        given = as_pandas(options.limit)
        if isinstance(given, Mapping | pd.Series):
            self._by_name = {_key(name): _checked(limit) for name, limit in given.items()}
            known = {_key(name) for name in roles.names}
            for name in [] if self._analytes else dict(given):
                if _key(name) not in known:
                    raise InputError(
                        f"{raw.name} has no column {name!r}, which {option('limit')} names."
                        + suggest(name, roles.names)
                    )
        elif isinstance(given, pd.DataFrame) or names_a_file(given):
            self._read_table(given, options)
        elif given is not None and not asks_for_lowest(options):
            self._by_position[:] = _checked(given)
        if (number := options.row_number("limit_row")) is not None:
            if not 1 <= number <= len(raw.head):
                raise InputError(f"{raw.name} has no row {number}. Check {option('limit_row')}.")
            written = read_limits(raw.head[number - 1][: len(roles.names)], marks)
            _fill(self._by_position[: len(written)], written)

    def by_name(self) -> dict[str, Any]:
        """The limits that were given by name, in a form that `limit` takes."""
        named = {name: limit for name, limit in self._by_name.items() if not np.isnan(limit[0])}
        # An exponent keeps the number clear of the decimal mark.
        return {n: f"{v:.15e} {unit}" if unit else float(v) for n, (v, unit) in named.items()}

    def of(self, band: Band, column: int, first_row: int, units: np.ndarray | None) -> np.ndarray:
        """The `LIMIT` down one column of a band, whose cells have those `units`."""
        roles = self._roles
        name = _key(roles.names[column])
        limits = np.repeat(self._by_position[[column]], len(band))
        if self._analytes and self._by_name:
            names = joined_texts(band, self._analytes)
            _fill(limits, each_distinct(names, lambda n: self._by_name.get(shown(n), _NONE), LIMIT))
        elif name in self._by_name:
            limits[:] = self._by_name[name]
        if name in self._by_cell:
            written = self._by_cell[name]
            rows = np.minimum(first_row + np.arange(len(band)), len(written) - 1)
            if self._rows is not None:
                rows = self._rows.get_indexer(joined_texts(band, roles.keys[:1]).to_pylist())
            _fill(limits, _in_units(written[rows], units))
        if column in roles.limits:
            distinct = band.as_typed(roles.limits[column]).dictionary_encode()
            marks = self._marks if band.typed is None else Marks(self._marks.with_comma)
            written = read_limits(distinct.dictionary.to_pylist(), marks)[
                distinct.indices.to_numpy()
            ]
            if column in roles.limit_units:
                _in_units(written, each_distinct(band.as_typed(roles.limit_units[column]), tidy))
            _fill(limits, _in_units(written, units))
        return limits

    def _read_table(self, source: Any, options: TableOptions) -> None:
        """Take limits from one row, from a list of names and limits, or from a row per sample."""
        roles, is_frame = self._roles, isinstance(source, pd.DataFrame)
        index = roles.names[roles.keys[0]] if roles.keys else None
        if is_frame and not isinstance(source.index, pd.RangeIndex):
            source = source.reset_index(names=source.index.name or index, allow_duplicates=True)
        plain = TableOptions(encoding=None if is_frame else options.encoding)
        raw = open_raw(source, plain)
        names, bands = [_key(name) for name in Names(raw).names], list(raw.bands(plain))
        texts = {
            name: [text for band in bands for text in band.as_typed(position).to_pylist()]
            for position, name in enumerate(names)
        }
        marks = Marks(self._marks.with_comma) if is_frame else self._marks
        unit = next(filter(UNIT_HEADER.fullmatch, names), None)
        listed = [tidy(text) for text in texts[unit]] if unit else ""
        table = {
            name: _in_units(read_limits(texts[name], marks), raw.units.get(at) or listed)
            for at, name in enumerate(names)
            if name != unit
        }
        ours = {_key(roles.names[position]) for position in roles.values}
        first, *rest = table
        if len(rest) == 1 and not ours & set(table) and np.isnan(table[first]["value"]).all():
            self._by_name = dict(zip(map(_key, texts[first]), table[rest[0]].tolist(), strict=True))
        elif len(table[first]) == 1:
            self._by_name = {
                n: row.item() for n, row in table.items() if not np.isnan(row["value"][0])
            }
        elif not ours & set(table):
            raise InputError(
                f"{raw.name} is not a table of limits. It needs the data's column names, or two "
                "columns: a name and its limit."
            )
        else:
            self._by_cell = {name: np.append(cells, no_limits(1)) for name, cells in table.items()}
            if index is not None and _key(index) in texts:
                self._rows = pd.Index(map(_key, texts[_key(index)]))
                if not self._rows.is_unique:
                    raise InputError(f"{raw.name} names a row twice, so its limit is not known.")


def _key(name: Any) -> str:
    return as_text(name).strip()


def _fill(limits: np.ndarray, better: np.ndarray) -> None:
    known = ~np.isnan(better["value"])
    limits[known] = better[known]


def _in_units(limits: np.ndarray, units: Any) -> np.ndarray:
    """The limits, where those that have no unit of their own take these."""
    if units is not None:
        limits["unit"] = np.where(limits["unit"] == "", np.array(units, object), limits["unit"])
    return limits


def _checked(limit: Any) -> tuple[float, str]:
    number, unit = (
        (float(limit), "") if isinstance(limit, Real) else read_limits([str(limit)], Marks()).item()
    )
    if not np.isfinite(number):
        raise InputError(f"{option('limit')} needs a number such as 0.5, not {limit!r}.")
    return number, unit
