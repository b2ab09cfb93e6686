"""Reading a raw table's cells in two passes.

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
from givdist.parsing.detection import DataDetector
from givdist.parsing.grammar import Kind, Marks, Open
from givdist.parsing.keys import Keys
from givdist.parsing.limits import Limits, asks_for_lowest
from givdist.parsing.lowest import Lowest
from givdist.parsing.meanings import Vocabulary, apply_conventions, close_counts, join_bounds
from givdist.parsing.options import TableOptions, long_form
from givdist.parsing.overlooked import Overlooked
from givdist.parsing.portal import Portal, is_export
from givdist.parsing.problems import Problems
from givdist.parsing.raw import Band
from givdist.parsing.roles import assign_roles
from givdist.parsing.sources import open_raw
from givdist.parsing.uncertainty import SigmaTable


@dataclass
class ParsedBand:
    """A band with its data columns read. `lo`, `hi` and `sigma` are columns by rows.

    `columns` broadcasts against them, and says which column of the matrix each cell is in: by its
    place in the raw table if the table is wide, and else by its place in the matrix.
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
        self.raw = open_raw(source, options)
        self.portal = Portal.of(self.raw, options)
        if self.portal is not None:
            self.raw, options = self.portal.raw, self.portal.options
        self.options = options
        self._vocabulary = Vocabulary(options)
        self.roles = assign_roles(self.raw, options)
        self.marks = Marks.given(options.decimal)
        self.columns = self.roles.values
        self.others: list[int] = []
        self.height = 0
        self.has_sigma = options.uncertainty is not None
        self.column_keys = Keys(self.raw, self.roles, self.roles.column_keys)
        wide = not (options.is_long or options.transpose)
        declared, header = (dict(self.raw.units), self.raw.header) if wide else ({}, [])
        self.units = ColumnUnits(declared, header, split=options.is_long)
        self.lowest = Lowest()
        self._kept: list[tuple[Band, Cells | None]] | None = [] if keep and wide else None
        self._first_pass()
        self.limits = Limits(self.raw, self.roles, options, self.marks)

    def read(self) -> Iterator[ParsedBand]:
        """The bounds of each band. Bad cells are gathered, and raised together at the end."""
        options, problems = self.options, Problems(self.raw, self.roles)
        second = options.uncertainty is not None and not self.roles.sigmas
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
                self.lowest.add_first_rows(columns, cells.lo, cells.hi)
                yield ParsedBand(band, columns, cells.lo, cells.hi, sigma)
        if problems.count:
            raise problems.error()
        if sigmas is not None:
            sigmas.finish()

    def _bands(self, problems: Problems | None = None) -> Iterator[tuple[Band, int, Cells]]:
        """Each band, how many rows came before it, and its joined cells."""
        chosen = np.isin(self.roles.values, self.columns)
        bands: Iterable[tuple[Band, Cells | None]] = self._kept or (
            (band, None) for band in self.raw.bands(self.options)
        )
        first_row = 0
        for band, kept in bands:
            cells = self._read(band, self.columns) if kept is None else kept[chosen]
            self._join(band, cells, problems or Problems(self.raw, self.roles))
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
        roles = self.roles
        stated = self.raw.units if self.options.is_long else {}
        if roles.units or stated:
            cells.units()
        for at, column in enumerate(self.columns if any(roles.joined()) or stated else []):
            own = cells[at]
            if (upper := roles.uppers.get(column)) is not None:
                bounds = self._read(band, [upper])
                if bounds.unit is not None:
                    own.unit = cells.units()[at]
                join_bounds(own, bounds[0])
                problems.note(band, [upper], bounds.kind)
            for sign in (signs[column] for signs in roles.signs if column in signs):
                bad = self._vocabulary.apply_signs(own, band.as_typed(sign))
                problems.note(band, [sign], np.where(bad, Kind.BAD_SIGN, Kind.VALUE)[None])
            if column in roles.units:
                _fill_units(own, each_distinct(band.as_typed(roles.units[column]), tidy))
            if column in stated:
                _fill_units(own, stated[column])
            if own.unit is not None and column in roles.limit_units:
                units = each_distinct(band.as_typed(roles.limit_units[column]), tidy)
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
            if (paired := self.roles.sigmas.get(column)) is not None:
                own = self._read(band, [paired])[0]
                own.put((own.lo <= 0) | (own.lo < own.hi), Kind.BAD_SIGMA)
                problems.note(band, [paired], np.where(observed[at], own.kind, Kind.GAP)[None])
                sigmas.hi[at] = own.hi
                if own.unit is not None or paired in self.raw.units:
                    _fill_units(own, self.raw.units.get(paired, ""))
                    sigmas.units()[at] = own.unit
        return sigmas

    def _first_pass(self) -> None:
        roles, options = self.roles, self.options
        detector, overlooked = DataDetector(roles), Overlooked(self.raw, roles, options)
        unnamed = [at for at, name in enumerate(self.raw.header) if not str(name).strip()]
        unused = set(unnamed if self.raw.padded else ())
        # With one column of values, its units can be counted in this same pass.
        counted = options.is_long and bool(roles.units)
        numeric = [*roles.uppers.values(), *roles.sigmas.values()]
        clues, first = 0, None
        for band in self.raw.bands(options):
            cells = self._read(band, roles.values)
            detector.add(band, cells)
            analytes = partial(self._analytes, band, self.height, roles.values)
            self.height += len(band)
            if numeric:
                clues |= int(np.bitwise_or.reduce(self._read(band, numeric).clues, axis=None))
            unused = {at for at in unused if not "".join(band.as_typed(at).to_pylist()).strip()}
            first = first or (band, cells.kind.copy())
            if options.is_long:
                self._join(band, cells, Problems(self.raw, roles))
            overlooked.add(band, cells, analytes)
            if counted:
                self.units.add(analytes(), cells)
            if self._kept is not None:
                self._kept.append((band, cells))
        if first is None:
            raise self.portal.nothing_left() if self.portal else _no_rows(self.raw.name)
        is_data = ~np.isin(roles.values, list(unused))
        if not roles.chosen:
            joined = [column for pairs in (roles.uppers, *roles.signs) for column in pairs]
            is_data &= detector.holds_data() | np.isin(roles.values, joined)
        self.columns = np.compress(is_data, roles.values).tolist()
        if not self.columns or (detector.words.any() and not detector.readings[is_data].any()):
            problems = Problems(self.raw, roles)
            problems.note(first[0], roles.values, first[1])
            preface = f"No column of {self.raw.name} holds numbers or intervals."
            raise problems.error(preface) if problems.count else InputError(preface)
        self._refuse_unnamed(sorted(set(unnamed) & set(self.columns)))
        self._refuse_overlooked(overlooked, detector)
        self.others = [at for at in roles.others(self.columns) if at not in unused]
        self.has_sigma |= bool(detector.has_sigma[is_data].any())
        if options.decimal is None:
            shown = Marks.shown_by(int(np.bitwise_or.reduce(detector.clues[is_data])) | clues)
            if self._kept and shown != self.marks:
                self._kept = [(band, None) for band, _ in self._kept]
            self.marks = shown
        if not counted:
            self.roles = replace(roles, units=overlooked.unit_columns() | roles.units)
            stated = options.is_long and self.raw.units
            if self.roles.units or stated or detector.has_units[is_data].any():
                for band, first_row, cells in self._bands():
                    self.units.add(self._analytes(band, first_row, self.columns), cells)
        self.units.settle()

    def _refuse_unnamed(self, columns: list[int]) -> None:
        """Numbers under a blank header mean that a title may have been taken for the header."""
        guessed = self.raw.header_row and self.options.header_row is None
        if columns and guessed and not self.roles.chosen:
            raise InputError(
                f"{self.raw.name}: column {columns[0] + 1} has numbers, but no name in row "
                f"{self.raw.header_row}, which was taken as the header. Give the header's row "
                f"with {option('header_row')}, or choose the data with {option('columns')}."
            )

    def _refuse_overlooked(self, overlooked: Overlooked, detector: DataDetector) -> None:
        has_numbers = set(np.compress(detector.numbers > 0, self.roles.values).tolist())
        if findings := overlooked.findings(self.columns, has_numbers):
            if is_export(self.raw):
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
