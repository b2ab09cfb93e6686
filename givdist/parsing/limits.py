"""Detection limits, for the cells that say only `BDL` or `ND`."""

import os
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from givdist.errors import InputError
from givdist.parsing.cells import read_limits
from givdist.parsing.grammar import Marks, without_unit
from givdist.parsing.grid import Band, Grid, as_text
from givdist.parsing.layout import Layout, Names
from givdist.parsing.options import TableOptions, flag, suggest
from givdist.parsing.sources import is_table, open_grid


class Limits:
    """Each cell's limit. The most particular source wins: cell, analyte, row of limits, number."""

    def __init__(self, grid: Grid, layout: Layout, options: TableOptions, marks: Marks) -> None:
        self._layout, self._marks = layout, marks
        # Where the analytes are not the grid's columns, the key column that names them.
        self._analytes = layout.keys[-1:] if options.is_long or options.transpose else []
        self._by_name: dict[str, float] = {}
        self._by_cell: pd.DataFrame | None = None
        self._by_position = np.full(len(layout.names), np.nan)
        given = options.limit
        if isinstance(given, Mapping | pd.Series):
            self._by_name = {_key(name): _checked(limit) for name, limit in given.items()}
            known = {_key(name) for name in layout.names}
            for name in [] if self._analytes else dict(given):
                if _key(name) not in known:
                    raise InputError(
                        f"{grid.name} has no column {name!r}, which {flag('limit')} names."
                        + suggest(name, layout.names)
                    )
        elif isinstance(given, pd.DataFrame | os.PathLike) or _is_path(given):
            self._read_table(given, options)
        elif given is not None:
            self._by_position[:] = _checked(given)
        if (number := options.row_number("limit_row")) is not None:
            if not 1 <= number <= len(grid.head):
                raise InputError(f"{grid.name} has no row {number}. Check {flag('limit_row')}.")
            written = read_limits(grid.head[number - 1][: len(layout.names)], marks)
            _fill(self._by_position[: len(written)], written)

    def of(self, band: Band, column: int, first_row: int) -> np.ndarray:
        """The limits down one column of a band, NaN where none is known."""
        layout = self._layout
        name = _key(layout.names[column])
        limits = np.full(len(band), self._by_position[column])
        if self._analytes:
            distinct = band.as_typed(self._analytes[0]).dictionary_encode()
            found = [self._by_name.get(_key(n), np.nan) for n in distinct.dictionary.to_pylist()]
            _fill(limits, np.array(found)[distinct.indices.to_numpy()])
        elif name in self._by_name:
            limits[:] = self._by_name[name]
        if self._by_cell is not None and name in self._by_cell:
            if self._by_cell.index.name is None:
                rows: Any = first_row + np.arange(len(band))
            else:
                rows = [_key(label) for label in band.as_typed(layout.keys[0]).to_pylist()]
            _fill(limits, self._by_cell[name].reindex(rows).to_numpy())
        if column in layout.limits:
            distinct = band.as_typed(layout.limits[column]).dictionary_encode()
            marks = self._marks if band.typed is None else Marks(self._marks.with_comma)
            written = read_limits(distinct.dictionary.to_pylist(), marks)
            _fill(limits, written[distinct.indices.to_numpy()])
        return limits

    def _read_table(self, source: Any, options: TableOptions) -> None:
        """Take limits from one row, from a list of names and limits, or from a row per sample."""
        is_frame = isinstance(source, pd.DataFrame)
        if is_frame and not isinstance(source.index, pd.RangeIndex):
            index = self._layout.names[self._layout.keys[0]] if self._layout.keys else None
            source = source.reset_index(names=source.index.name or index, allow_duplicates=True)
        plain = TableOptions(encoding=None if is_frame else options.encoding)
        grid = open_grid(source, plain)
        names, bands = [_key(name) for name in Names(grid).names], list(grid.bands(plain))
        texts = {
            name: [text for band in bands for text in band.as_typed(position).to_pylist()]
            for position, name in enumerate(names)
        }
        marks = Marks(self._marks.with_comma) if is_frame else self._marks
        table = pd.DataFrame({name: read_limits(cells, marks) for name, cells in texts.items()})
        ours = {_key(self._layout.names[position]) for position in self._layout.values}
        key = _key(self._layout.names[self._layout.keys[0]]) if self._layout.keys else None
        if len(names) == 2 and not ours & set(names) and table[names[0]].isna().all():
            self._by_name = dict(zip(map(_key, texts[names[0]]), table[names[1]], strict=True))
        elif len(table) == 1:
            self._by_name = table.iloc[0].dropna().to_dict()
        elif not ours & set(names):
            raise InputError(
                f"{grid.name} is not a table of limits. It needs the data's column names, or two "
                "columns: a name and its limit."
            )
        elif key in texts:
            self._by_cell = table.set_axis(pd.Index(map(_key, texts[key]), name=key))
            if not self._by_cell.index.is_unique:
                raise InputError(f"{grid.name} names a row twice, so its limit is not known.")
        else:
            self._by_cell = table


def _key(name: Any) -> str:
    return as_text(name).strip()


def _fill(limits: np.ndarray, better: np.ndarray) -> None:
    np.copyto(limits, better, where=~np.isnan(better))


def _is_path(given: Any) -> bool:
    if not isinstance(given, str) or not given:
        return False
    return is_table(given) or bool(without_unit(given).strip("<0123456789.,eE+- "))


def _checked(limit: Any) -> float:
    number = float(limit) if isinstance(limit, Real) else read_limits([str(limit)], Marks())[0]
    if not np.isfinite(number):
        raise InputError(f"{flag('limit')} needs a number such as 0.5, not {limit!r}.")
    return number
