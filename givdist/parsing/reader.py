"""Reading a grid's cells in two passes.

The first decides what needs the whole table: which columns are data, the decimal mark and each
column's unit. The second gives the bounds, band by band. A table read whole and a streamed one
take the same steps. Units within cells, and limits that are learned from the table, each take one
more pass.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from givdist.data.units import tidy
from givdist.errors import InputError, option
from givdist.parsing.cells import Cells, each_distinct
from givdist.parsing.column_units import ColumnUnits, rescaled
from givdist.parsing.grammar import Kind, Marks, Open
from givdist.parsing.grid import Band
from givdist.parsing.keys import Keys
from givdist.parsing.layout import plan_layout
from givdist.parsing.limits import Limits, asks_for_lowest
from givdist.parsing.lowest import Lowest
from givdist.parsing.meanings import Vocabulary, apply_conventions, close_counts, join_bounds
from givdist.parsing.options import TableOptions, long_form
from givdist.parsing.overlooked import Overlooked
from givdist.parsing.portal import Portal, is_export
from givdist.parsing.problems import Problems
from givdist.parsing.sources import open_grid
from givdist.parsing.survey import Tally
from givdist.parsing.uncertainty import SigmaTable


@dataclass
class Bounds:
    """A band with its data columns read. `lo`, `hi` and `sigma` are columns by rows.

    `columns` broadcasts against them, and says which column of the matrix each cell is in: by its
    place in the grid if the table is wide, and else by its place in the matrix.
    """

    band: Band
    columns: np.ndarray
    lo: np.ndarray
    hi: np.ndarray
    sigma: np.ndarray | None


class TableReader:
    """A table whose first pass is done. With `keep`, the second reuses the first one's work."""

    def __init__(self, source: Any, options: TableOptions, keep: bool = False) -> None:
        self.source, self.given = source, options
        self.grid = open_grid(source, options)
        self.portal = Portal.of(self.grid, options)
        if self.portal is not None:
            self.grid, options = self.portal.grid, self.portal.options
        self.options = options
        self._vocabulary = Vocabulary(options)
        self.layout = plan_layout(self.grid, options)
        self.marks = Marks.given(options.decimal)
        self.columns = self.layout.values
        self.others: list[int] = []
        self.height = 0
        self.has_sigma = options.uncertainty is not None
        self.column_keys = Keys(self.grid, self.layout, self.layout.column_keys)
        wide = not (options.is_long or options.transpose)
        declared, header = (dict(self.grid.units), self.grid.header) if wide else ({}, [])
        self.units = ColumnUnits(declared, header, split=options.is_long)
        self.lowest = Lowest()
        self._kept: list[tuple[Band, Cells | None]] | None = [] if keep and wide else None
        self._survey()
        self.limits = Limits(self.grid, self.layout, options, self.marks)

    def read(self) -> Iterator[Bounds]:
        """The bounds of each band. Bad cells are gathered, and raised together at the end."""
        options, problems = self.options, Problems(self.grid, self.layout)
        second = options.uncertainty is not None and not self.layout.sigmas
        sigmas = SigmaTable(self, TableReader) if second else None
        smallest, substituted = self._learn_limits()
        for band, first_row, cells in self._bands(problems):
            columns = self.units.place(self._analytes(band, first_row, self.columns), cells)
            self._fill_limits(band, first_row, cells, columns, smallest)
            if substituted:
                limits = _by_column(substituted, columns)
                under = (cells.lo == cells.hi) & (cells.hi < limits)
                cells.put(under, Kind.VALUE, -np.inf, np.broadcast_to(limits, under.shape)[under])
            if options.counts:
                close_counts(cells)
            sigma = self._sigma(band, cells, columns, sigmas, problems) if self.has_sigma else None
            problems.note(band, self.columns, cells.kind)
            if not problems.count:
                self.lowest.glance(columns, cells.lo, cells.hi)
                yield Bounds(band, columns, cells.lo, cells.hi, sigma)
        if problems.count:
            raise problems.error()
        if sigmas is not None:
            sigmas.finish()

    def _bands(self, problems: Problems | None = None) -> Iterator[tuple[Band, int, Cells]]:
        """Each band, how many rows came before it, and its joined cells."""
        chosen = np.isin(self.layout.values, self.columns)
        bands: Iterable[tuple[Band, Cells | None]] = self._kept or (
            (band, None) for band in self.grid.bands(self.options)
        )
        first_row = 0
        for band, surveyed in bands:
            cells = self._read(band, self.columns) if surveyed is None else surveyed[chosen]
            self._join(band, cells, problems or Problems(self.grid, self.layout))
            yield band, first_row, cells
            first_row += len(band)

    def _read(self, band: Band, columns: list[int]) -> Cells:
        return self._vocabulary.read(band, columns, self.marks)

    def _analytes(self, band: Band, first_row: int, columns: list[int]) -> np.ndarray:
        """The analyte of each cell, in an array that broadcasts against them."""
        if self.options.is_long:
            return self.column_keys.positions(band)[None]
        if self.options.transpose:
            return first_row + np.arange(len(band))[None]
        return np.array(columns)[:, None]

    def _join(self, band: Band, cells: Cells, problems: Problems) -> None:
        """Add to the cells what their companion columns and the table's conventions say."""
        layout = self.layout
        stated = self.grid.units if self.options.is_long else {}
        if layout.units or stated:
            cells.units()
        for at, column in enumerate(self.columns if any(layout.joined()) or stated else []):
            own = cells[at]
            if (upper := layout.uppers.get(column)) is not None:
                bounds = self._read(band, [upper])
                if bounds.unit is not None:
                    own.unit = cells.units()[at]
                join_bounds(own, bounds[0])
                problems.note(band, [upper], bounds.kind)
            for sign in (signs[column] for signs in layout.signs if column in signs):
                bad = self._vocabulary.apply_signs(own, band.as_typed(sign))
                problems.note(band, [sign], np.where(bad, Kind.BAD_SIGN, Kind.VALUE)[None])
            if column in layout.units:
                _fill_units(own, each_distinct(band.as_typed(layout.units[column]), tidy))
            if column in stated:
                _fill_units(own, stated[column])
            if own.unit is not None and column in layout.limit_units:
                units = each_distinct(band.as_typed(layout.limit_units[column]), tidy)
                _fill_units(own, np.where(own.kind == Kind.NONDETECT, units, ""))
        apply_conventions(cells, self.options)

    def _fill_limits(
        self,
        band: Band,
        first_row: int,
        cells: Cells,
        columns: np.ndarray,
        smallest: dict[int, float],
    ) -> None:
        undetected = cells.kind == Kind.NONDETECT
        for at in np.flatnonzero(undetected.any(axis=1)):
            own, rows = cells[at], np.flatnonzero(undetected[at])
            places = np.broadcast_to(columns, undetected.shape)[at, rows]
            limits = self.limits.of(band, self.columns[at], first_row, own.unit)[rows]
            values = rescaled(limits["value"], self.units.factors(places, limits["unit"], True))
            given = ~np.isnan(limits["value"])
            open_unit = (limits["unit"] == "") & np.isin(places, list(self.units.mixed))
            own.put(rows[given & np.isnan(values)], Kind.OTHER_LIMIT_UNIT)
            values = np.where(given, values, _by_column(smallest, places))
            known = ~np.isnan(values)
            own.put(rows[known], Kind.VALUE, -np.inf, values[known])
            own.put(rows[given & open_unit], Kind.NO_LIMIT_UNIT)
            own.open[rows] = Open.HI

    def _learn_limits(self) -> tuple[dict[int, float], dict[int, float]]:
        """By column, the smallest detected value and the limit that was halved, if asked for."""
        wanted = asks_for_lowest(self.options), self.options.substituted
        if not any(wanted):
            return {}, {}
        lowest = Lowest()
        for band, first_row, cells in self._bands():
            columns = self.units.place(self._analytes(band, first_row, self.columns), cells)
            lowest.add(columns, cells.lo)
        return lowest.smallest() if wanted[0] else {}, lowest.substituted() if wanted[1] else {}

    def _sigma(
        self,
        band: Band,
        cells: Cells,
        columns: np.ndarray,
        table: SigmaTable | None,
        problems: Problems,
    ) -> np.ndarray:
        """Each cell's uncertainty, in its column's unit. One that has no unit is in the cell's."""
        sigma, observed = cells.sigmas(), cells.kind == Kind.VALUE
        cells.put(observed & ((sigma <= 0) | (sigma == np.inf)), Kind.BAD_SIGMA)
        given = table.of(band, observed) if table else self._paired(band, observed, problems)
        apart = np.isnan(sigma) & ~np.isnan(given.hi)
        sigma = np.where(apart, given.hi, sigma)
        if given.unit is not None:
            cells.unit = np.where(apart & (given.unit != ""), given.unit, cells.units())
        if cells.unit is not None:
            factors = self.units.factors(columns, cells.unit)
            cells.put(observed & apart & np.isnan(factors), Kind.OTHER_SIGMA_UNIT)
            sigma = rescaled(sigma, factors)
        return np.where(observed, sigma, np.nan)

    def _paired(self, band: Band, observed: np.ndarray, problems: Problems) -> Cells:
        """The uncertainties in columns of their own."""
        sigmas = Cells.blank(observed.shape)
        for at, column in enumerate(self.columns):
            if (paired := self.layout.sigmas.get(column)) is not None:
                own = self._read(band, [paired])[0]
                own.put((own.lo <= 0) | (own.lo < own.hi), Kind.BAD_SIGMA)
                problems.note(band, [paired], np.where(observed[at], own.kind, Kind.GAP)[None])
                sigmas.hi[at] = own.hi
                if own.unit is not None or paired in self.grid.units:
                    _fill_units(own, self.grid.units.get(paired, ""))
                    sigmas.units()[at] = own.unit
        return sigmas

    def _survey(self) -> None:
        layout, options = self.layout, self.options
        tally, overlooked = Tally(layout), Overlooked(self.grid, layout, options)
        unnamed = [at for at, name in enumerate(self.grid.header) if not str(name).strip()]
        unused = set(unnamed if self.grid.padded else ())
        # With one column of values, its units can be counted in this same pass.
        counted = options.is_long and bool(layout.units)
        numeric = [*layout.uppers.values(), *layout.sigmas.values()]
        clues, first = 0, None
        for band in self.grid.bands(options):
            cells = self._read(band, layout.values)
            tally.add(band, cells)
            analytes = partial(self._analytes, band, self.height, layout.values)
            self.height += len(band)
            if numeric:
                clues |= int(np.bitwise_or.reduce(self._read(band, numeric).clues, axis=None))
            unused = {at for at in unused if not "".join(band.as_typed(at).to_pylist()).strip()}
            first = first or (band, cells.kind.copy())
            if options.is_long:
                self._join(band, cells, Problems(self.grid, layout))
            overlooked.add(band, cells, analytes)
            if counted:
                self.units.add(analytes(), cells)
            if self._kept is not None:
                self._kept.append((band, cells))
        if first is None:
            raise self.portal.nothing_left() if self.portal else _no_rows(self.grid.name)
        is_data = ~np.isin(layout.values, list(unused))
        if not layout.chosen:
            joined = [column for pairs in (layout.uppers, *layout.signs) for column in pairs]
            is_data &= tally.holds_data() | np.isin(layout.values, joined)
        self.columns = np.compress(is_data, layout.values).tolist()
        if not self.columns or (tally.words.any() and not tally.readings[is_data].any()):
            problems = Problems(self.grid, layout)
            problems.note(first[0], layout.values, first[1])
            preface = f"No column of {self.grid.name} holds numbers or intervals."
            raise problems.error(preface) if problems.count else InputError(preface)
        self._refuse_unnamed(sorted(set(unnamed) & set(self.columns)))
        self._refuse_overlooked(overlooked, tally)
        self.others = [at for at in layout.others(self.columns) if at not in unused]
        self.has_sigma |= bool(tally.has_sigma[is_data].any())
        if options.decimal is None:
            shown = Marks.shown_by(int(np.bitwise_or.reduce(tally.clues[is_data])) | clues)
            if self._kept and shown != self.marks:
                self._kept = [(band, None) for band, _ in self._kept]
            self.marks = shown
        if not counted:
            self.layout = replace(layout, units=overlooked.unit_columns() | layout.units)
            stated = options.is_long and self.grid.units
            if self.layout.units or stated or tally.has_units[is_data].any():
                for band, first_row, cells in self._bands():
                    self.units.add(self._analytes(band, first_row, self.columns), cells)
        self.units.settle()

    def _refuse_unnamed(self, columns: list[int]) -> None:
        """Numbers under a blank header mean that a title may have been taken for the header."""
        guessed = self.grid.header_row and self.options.header_row is None
        if columns and guessed and not self.layout.chosen:
            raise InputError(
                f"{self.grid.name}: column {columns[0] + 1} has numbers, but no name in row "
                f"{self.grid.header_row}, which was taken as the header. Give the header's row "
                f"with {option('header_row')}, or choose the data with {option('columns')}."
            )

    def _refuse_overlooked(self, overlooked: Overlooked, tally: Tally) -> None:
        has_numbers = set(np.compress(tally.numbers > 0, self.layout.values).tolist())
        if findings := overlooked.findings(self.columns, has_numbers):
            if is_export(self.grid):
                findings.append(
                    f"This is an export of the Water Quality Portal. Without {long_form()}, it is "
                    "read with its units, conditions and limits."
                )
            raise InputError("\n".join(findings))


def _no_rows(name: str) -> InputError:
    return InputError(f"{name} is empty: it has a header but no rows.")


def _fill_units(cells: Cells, units: Any) -> None:
    """A unit within a cell stands."""
    np.copyto(cells.units(), units, where=cells.units() == "")


def _by_column(numbers: dict[int, float], columns: np.ndarray) -> np.ndarray:
    distinct, which = np.unique(columns, return_inverse=True)
    return np.array([numbers.get(column, np.nan) for column in distinct.tolist()])[which]
