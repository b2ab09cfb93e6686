"""Cells that cannot be read, gathered into one message."""

import re
from typing import NamedTuple

import numpy as np

from givdist.errors import InputError
from givdist.parsing.grammar import Kind
from givdist.parsing.grid import Band, Grid
from givdist.parsing.layout import Layout
from givdist.parsing.options import flag

MOST_SHOWN = 8
_DATE = re.compile(
    r"\d{1,4}([-/.])\d{1,2}\1\d{1,4}\b.*|(\d+[-. ]+)?"
    r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*(?(2)\.?|[-. ]+\d+)([-. ]+\d+)?",
    re.I,
)
_MEND = "Mend the cell."
_WORDS = (
    f"Say what a text means with {flag('words')}, as in --words '*=0-4', or make it a gap with "
    f"{flag('missing')}. If a column is not data, name it in --index or --labels."
)
# What is wrong with each kind of cell, and what settles it.
_EXPLANATIONS = {
    Kind.NONDETECT: (
        "is below a limit that is not given",
        f"Give the limit with {flag('limit')}, {flag('limit_row')} or {flag('limit_column')}.",
    ),
    Kind.WORD: ("is not a number, an interval or a gap", _WORDS),
    Kind.DECORATED: ("has a unit or a remark beside its number", _WORDS),
    Kind.AMBIGUOUS: (
        "could have a decimal mark or a thousands separator",
        f"Give the decimal mark, '.' or ',', with {flag('decimal')}.",
    ),
    Kind.OTHER_MARK: ("does not have the decimal mark given", f"Check {flag('decimal')}."),
    Kind.REVERSED: ("has its lower bound above its upper one", _MEND),
    Kind.INFINITE: ("is infinite", "Give it a finite bound, or make it a gap."),
    Kind.BAD_SIGN: (
        "is not a sign that fits its value",
        f"Say what a sign means with {flag('words')}, as in --words 'U=<' --words 'J=='.",
    ),
    Kind.NOT_A_BOUND: ("is an interval, in a column of bounds", _MEND),
    Kind.NO_COUNT: ("holds no whole number from 0 up, so it is not a count", _MEND),
    Kind.NOT_A_STEP: (
        "is not a step of a dilution",
        f"Say what it means with {flag('words')} or {flag('missing')}.",
    ),
}
_DATE_EXPLANATION = (
    "is a date",
    "A spreadsheet turns a range such as 1-5 into a date. Mend the cell: type it again as text.",
)


class _BadCell(NamedTuple):
    row: int
    column: int
    kind: Kind
    text: str
    label: str


class Problems:
    """The first few bad cells, and a count of them all."""

    def __init__(self, grid: Grid, layout: Layout) -> None:
        self._grid, self._layout = grid, layout
        self._cells: list[_BadCell] = []
        self.count = 0

    def note(self, band: Band, columns: list[int], kinds: np.ndarray) -> None:
        """Record the bad cells among `kinds`, which is `columns` by the band's rows."""
        bad = kinds >= Kind.NONDETECT
        if not bad.any():
            return
        self.count += int(bad.sum())
        # Some of every kind, so that one run shows every option that is needed.
        for kind in map(Kind, np.unique(kinds[bad])):
            room = MOST_SHOWN - sum(cell.kind == kind for cell in self._cells)
            for row, at in np.argwhere(kind == kinds.T)[:room].tolist():
                text = band.text_at(columns[at], row)
                if (upper := self._layout.uppers.get(columns[at])) and kind == Kind.REVERSED:
                    text = f"{text} to {band.text_at(upper, row)}"
                label = self._label(band, row)
                self._cells.append(_BadCell(int(band.rows[row]), columns[at], kind, text, label))

    def error(self, preface: str = "") -> InputError:
        cells = sorted(self._cells)
        firsts = {cell.kind: cell for cell in reversed(cells)}.values()
        shown = sorted(list(dict.fromkeys([*firsts, *cells]))[:MOST_SHOWN])
        lines, advice = [], []
        for cell in shown:
            is_date = cell.kind == Kind.WORD and _DATE.fullmatch(cell.text.strip()[:40])
            problem, remedy = _DATE_EXPLANATION if is_date else _EXPLANATIONS[cell.kind]
            name = self._layout.names[cell.column]
            lines.append(
                f"row {cell.row}{cell.label}, column {name!r}: {_brief(cell.text)} {problem}."
            )
            advice.append(remedy)
        words = [cell for cell in cells if cell.kind in (Kind.WORD, Kind.DECORATED)]
        rows = [cell.row for cell in words]
        # Further down, a row with words is a sample with gaps, and must not be dropped.
        if rows and rows[0] <= self._grid.header_row + (5 if rows.count(rows[0]) > 2 else 2):
            advice.insert(
                0,
                f"If row {rows[0]} holds units or notes, leave it out with --skip-rows {rows[0]} "
                "(skip_rows= in Python). Use --limit-row for a row of limits, and --header-row "
                "for the header.",
            )
        if self.count == 1:
            found = f"{self._grid.name}, {lines[0]}"
        else:
            more = [f"and {self.count - len(shown):,} more"] if self.count > len(shown) else []
            title = f"{self._grid.name}: {self.count:,} cells cannot be read."
            found = "\n  ".join([title, *lines, *more])
        return InputError("\n".join(filter(None, [preface, found, *dict.fromkeys(advice)])))

    def _label(self, band: Band, row: int) -> str:
        labels = [band.text_at(key, row) for key in self._layout.keys]
        if not labels and self._grid.frame_index is not None:
            return f" (index {_brief(str(self._grid.frame_index[band.rows[row] - 1]))})"
        return f" ({', '.join(map(_brief, labels))})" if any(labels) else ""


def _brief(text: str) -> str:
    return repr(text if len(text) <= 60 else f"{text[:57]}...")
