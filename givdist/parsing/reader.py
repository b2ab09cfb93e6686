"""Reading a grid's cells in two passes.

The first decides what needs the whole table: which columns are data, and the decimal mark. The
second gives the bounds, band by band. A table read whole and a streamed one take the same steps.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow.compute as pc

from givdist.errors import InputError
from givdist.parsing.cells import Cells, read_cells, text_array
from givdist.parsing.grammar import Kind, Marks, Open
from givdist.parsing.grid import Band
from givdist.parsing.layout import plan_layout
from givdist.parsing.limits import Limits
from givdist.parsing.meanings import (
    ABOVE_SIGNS,
    BELOW_SIGNS,
    Vocabulary,
    apply_conventions,
    close_counts,
    join_bounds,
)
from givdist.parsing.options import TableOptions, flag
from givdist.parsing.problems import Problems
from givdist.parsing.sources import open_grid

# A column with some numbers is still one of names if it has this many different words, and this
# many words for each number. Short of that, its words are errors.
LABEL_VARIETY = 4
_SIGNS = text_array(sorted(BELOW_SIGNS | ABOVE_SIGNS))


@dataclass
class Bounds:
    """A band with its data columns read. `lo` and `hi` are columns by rows."""

    band: Band
    lo: np.ndarray
    hi: np.ndarray


class TableReader:
    """A table whose first pass is done. With `keep`, the second reuses the first one's work."""

    def __init__(self, source: Any, options: TableOptions, keep: bool = False) -> None:
        self.options = options
        self._vocabulary = Vocabulary(options)
        self.grid = open_grid(source, options)
        self.layout = plan_layout(self.grid, options)
        self.marks = Marks.given(options.decimal)
        self.columns = self.layout.values
        self.others: list[int] = []
        self.height = 0
        self._kept: list[tuple[Band, Cells | None]] | None = [] if keep else None
        self._survey()
        self._limits = Limits(self.grid, self.layout, options, self.marks)

    def read(self) -> Iterator[Bounds]:
        """The bounds of each band. Bad cells are gathered, and raised together at the end."""
        problems = Problems(self.grid, self.layout)
        chosen = np.isin(self.layout.values, self.columns)
        bands: Iterable[tuple[Band, Cells | None]] = self._kept or (
            (band, None) for band in self.grid.bands(self.options)
        )
        first_row = 0
        for band, surveyed in bands:
            cells = self._read(band, self.columns) if surveyed is None else surveyed[chosen]
            self._refuse_loose_signs(band)
            self._join_companions(band, cells, problems)
            apply_conventions(cells, self.options)
            undetected = cells.kind == Kind.NONDETECT
            for at in np.flatnonzero(undetected.any(axis=1)):
                limits = self._limits.of(band, self.columns[at], first_row)
                known = undetected[at] & ~np.isnan(limits)
                cells[at].put(known, Kind.VALUE, -np.inf, limits[known])
            if self.options.counts:
                cells.open[undetected] = Open.HI
                close_counts(cells)
            problems.note(band, self.columns, cells.kind)
            first_row += len(band)
            if not problems.count:
                yield Bounds(band, cells.lo, cells.hi)
        if problems.count:
            raise problems.error()

    def _read(self, band: Band, columns: list[int]) -> Cells:
        texts = band.texts_of(columns)
        cells = read_cells(texts, self.marks)
        is_text: np.ndarray | bool = True
        if band.numbers is not None:
            numbers = band.numbers[columns].ravel()
            typed = ~np.isnan(numbers)
            cells.put(typed, Kind.VALUE, numbers[typed], numbers[typed])
            is_text = ~typed
        self._vocabulary.apply(cells, texts, is_text)
        if band.numbers is not None:
            cells.check()
        return cells.reshape(len(columns), len(band))

    def _join_companions(self, band: Band, cells: Cells, problems: Problems) -> None:
        if not self.layout.uppers and not self.layout.signs:
            return
        for at, column in enumerate(self.columns):
            if (upper := self.layout.uppers.get(column)) is not None:
                bounds = self._read(band, [upper])
                join_bounds(cells[at], bounds[0])
                problems.note(band, [upper], bounds.kind)
            if (sign := self.layout.signs.get(column)) is not None:
                bad = self._vocabulary.apply_signs(cells[at], band.as_typed(sign))
                problems.note(band, [sign], np.where(bad, Kind.BAD_SIGN, Kind.VALUE)[None])

    def _survey(self) -> None:
        layout = self.layout
        tally = _Tally(len(layout.values))
        unnamed = [at for at, name in enumerate(self.grid.header) if not str(name).strip()]
        unused = set(unnamed if self.grid.padded else ())
        upper_clues, first = 0, None
        for band in self.grid.bands(self.options):
            cells = self._read(band, layout.values)
            tally.add(cells)
            self.height += len(band)
            if not layout.chosen:
                tally.add_words(band, layout.values, cells)
            if layout.uppers:
                clues = self._read(band, list(layout.uppers.values())).clues
                upper_clues |= int(np.bitwise_or.reduce(clues, axis=None))
            unused = {at for at in unused if not "".join(band.as_typed(at).to_pylist()).strip()}
            first = first or (band, cells)
            if self._kept is not None:
                self._kept.append((band, cells))
        if first is None:
            raise InputError(f"{self.grid.name} is empty: it has a header but no rows.")
        is_data = ~np.isin(layout.values, list(unused))
        if not layout.chosen:
            is_data &= tally.holds_data() | np.isin(layout.values, [*layout.uppers, *layout.signs])
        self.columns = np.compress(is_data, layout.values).tolist()
        if not self.columns or (tally.words.any() and not tally.readings[is_data].any()):
            problems = Problems(self.grid, layout)
            problems.note(first[0], layout.values, first[1].kind)
            preface = f"No column of {self.grid.name} holds numbers or intervals."
            raise problems.error(preface) if problems.count else InputError(preface)
        self._refuse_unnamed(sorted(set(unnamed) & set(self.columns)))
        self.others = [at for at in layout.others(self.columns) if at not in unused]
        if self.options.decimal is None:
            shown = Marks.shown_by(int(np.bitwise_or.reduce(tally.clues[is_data])) | upper_clues)
            if self._kept and shown != self.marks:
                self._kept = [(band, None) for band, _ in self._kept]
            self.marks = shown

    def _refuse_unnamed(self, columns: list[int]) -> None:
        """Numbers under a blank header mean that a title may have been taken for the header."""
        guessed = self.grid.header_row and self.options.header_row is None
        if columns and guessed and not self.layout.chosen:
            raise InputError(
                f"{self.grid.name}: column {columns[0] + 1} has numbers, but no name in row "
                f"{self.grid.header_row}, which was taken as the header. Give the header's row "
                f"with {flag('header_row')}, or choose the data with {flag('columns')}."
            )

    def _refuse_loose_signs(self, band: Band) -> None:
        """A column of `<` that is left aside would turn limits into measurements."""
        for column in self.others:
            if column in self.layout.labels:
                continue
            texts = pc.ascii_trim_whitespace(band.texts_of([column]))
            at = pc.index(pc.is_in(texts, _SIGNS), True).as_py()
            if at >= 0:
                raise InputError(
                    f"{self.grid.name}, row {band.rows[at]}, column {self.layout.names[column]!r}: "
                    f"{texts[at].as_py()!r} is a sign apart from its number. Join them with "
                    f"{flag('sign')}, as in --sign '{{}}_flag', or name the column in "
                    f"{flag('labels')}."
                )


class _Tally:
    """What the cells of each column that may be data have shown so far."""

    def __init__(self, width: int) -> None:
        self.numbers, self.words, self.readings = np.zeros((3, width), np.int64)
        self.clues = np.zeros(width, np.uint8)
        self._distinct: dict[int, set[str]] = {}

    def add(self, cells: Cells) -> None:
        numbers = ((cells.kind == Kind.VALUE) | (cells.kind > Kind.WORD)).sum(axis=1)
        self.numbers += numbers
        self.words += (cells.kind == Kind.WORD).sum(axis=1)
        self.readings += numbers + (cells.kind == Kind.NONDETECT).sum(axis=1)
        self.clues |= np.bitwise_or.reduce(cells.clues, axis=1)

    def add_words(self, band: Band, columns: list[int], cells: Cells) -> None:
        words = cells.kind == Kind.WORD
        for at in np.flatnonzero(words.any(axis=1)).tolist():
            seen = self._distinct.setdefault(at, set())
            if len(seen) < LABEL_VARIETY:
                distinct = band.texts_of([columns[at]]).filter(words[at]).unique()
                seen.update(distinct[:LABEL_VARIETY].to_pylist())

    def holds_data(self) -> np.ndarray:
        varied = np.zeros(len(self.words), bool)
        varied[[at for at, seen in self._distinct.items() if len(seen) >= LABEL_VARIETY]] = True
        names = varied & (self.words >= LABEL_VARIETY * self.numbers)
        # ND is a state as well as a non-detect, so a few of those do not make a column data.
        return (self.readings >= self.words) | ((self.numbers > 0) & ~names)
