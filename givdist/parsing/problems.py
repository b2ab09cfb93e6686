"""Cells that cannot be read, gathered into one message."""

import re
from typing import NamedTuple

import numpy as np

from givdist.errors import InputError, clipped, option
from givdist.parsing.grammar import Kind
from givdist.parsing.raw import Band, RawTable
from givdist.parsing.roles import Roles

MOST_SHOWN = 8
_DATE = re.compile(
    r"\d{1,4}([-/.])\d{1,2}\1\d{1,4}\b.*|(\d+[-. ]+)?"
    r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*(?(2)\.?|[-. ]+\d+)([-. ]+\d+)?",
    re.I,
)
_RATIO = re.compile(r"[<>=≤≥\s]*[0-9.]+\s*[:/]\s*[0-9.]+\s*")


def _explain(kind: Kind, text: str) -> tuple[str, str]:
    """What is wrong with a cell, and what settles it."""
    mend = "Mend the cell."
    words = (
        f"Say what a text means with {option('words', {'*': '0-4'})}, or make it a gap with "
        f"{option('missing')}. If a column is not data, name it in {option('index')} or "
        f"{option('labels')}."
    )
    one_unit = "Give the column in units that differ only by a factor."
    if kind == Kind.WORD and _DATE.fullmatch(text.strip()[:40]):
        return (
            "is a date",
            "A spreadsheet turns a range such as 1-5 into a date. Mend the cell: type it again as "
            "text.",
        )
    if kind in (Kind.WORD, Kind.DECORATED) and _RATIO.fullmatch(text[:40]):
        return (
            "is a ratio",
            f"For titres give {option('dilution', 'titre')}, and for the MICs of two drugs "
            f"{option('dilution', 'mic')}. {words}",
        )
    return {
        Kind.NONDETECT: (
            "is below a limit that is not given",
            f"Give the limit with {option('limit')}, {option('limit_row')} or "
            f"{option('limit_column')}. If it is not known, {option('limit', 'lowest')} takes the "
            "column's smallest detected value.",
        ),
        Kind.WORD: ("is not a number, an interval or a gap", words),
        Kind.DECORATED: ("has a remark beside its number, or a unit that is not clear", words),
        Kind.AMBIGUOUS: (
            "could have a decimal mark or a thousands separator",
            f"Give the decimal mark, '.' or ',', with {option('decimal')}.",
        ),
        Kind.OTHER_MARK: ("does not have the decimal mark given", f"Check {option('decimal')}."),
        Kind.REVERSED: ("has its lower bound above its upper one", mend),
        Kind.INFINITE: ("is infinite", "Give it a finite bound, or make it a gap."),
        Kind.BAD_SIGN: (
            "is not a sign that fits its value",
            f"Say what a qualifier means with {option('words', {'K': '<', 'A': '='})}.",
        ),
        Kind.NOT_A_BOUND: ("is an interval, in a column of bounds", mend),
        Kind.NO_COUNT: ("holds no whole number from 0 up, so it is not a count", mend),
        Kind.NOT_A_STEP: (
            "is not a step of a dilution",
            f"Say what it means with {option('words')} or {option('missing')}.",
        ),
        Kind.OTHER_UNIT: ("is in a unit that does not convert to its column's", one_unit),
        Kind.NO_UNIT: ("has no unit, in a column that has several", "Write the cell's unit."),
        Kind.OTHER_LIMIT_UNIT: (
            "has a limit in a unit that does not convert to its column's",
            "Give the limit in the unit of the results.",
        ),
        Kind.NO_LIMIT_UNIT: (
            "has a limit with no unit, in a column that has several",
            f"Write the limit's unit, as in {option('limit', {'Pb': '0.5 mg/L'})}.",
        ),
        Kind.BAD_SIGMA: (
            "does not give an uncertainty above 0",
            "An uncertainty is one standard deviation. Leave it blank where it is not known.",
        ),
        Kind.OTHER_SIGMA_UNIT: (
            "has an uncertainty in a unit that does not convert to its column's",
            "Give the uncertainty in the unit of its value.",
        ),
    }[kind]


class _BadCell(NamedTuple):
    row: int
    column: int
    kind: Kind
    text: str
    label: str


class Problems:
    """The first few bad cells, and a count of them all."""

    def __init__(self, raw: RawTable, roles: Roles) -> None:
        self._raw, self._roles = raw, roles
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
                if (upper := self._roles.uppers.get(columns[at])) and kind == Kind.REVERSED:
                    text = f"{text} to {band.text_at(upper, row)}"
                label = self._label(band, row)
                self._cells.append(_BadCell(int(band.rows[row]), columns[at], kind, text, label))

    def error(self, preface: str = "") -> InputError:
        cells = sorted(self._cells)
        firsts = {cell.kind: cell for cell in reversed(cells)}.values()
        shown = sorted(list(dict.fromkeys([*firsts, *cells]))[:MOST_SHOWN])
        lines, advice = [], []
        for cell in shown:
            problem, remedy = _explain(cell.kind, cell.text)
            name = self._roles.names[cell.column]
            lines.append(
                f"row {cell.row}{cell.label}, column {name!r}: {_brief(cell.text)} {problem}."
            )
            advice.append(remedy)
        words = [cell for cell in cells if cell.kind in (Kind.WORD, Kind.DECORATED)]
        rows = [cell.row for cell in words]
        # Further down, a row with words is a sample with gaps, and must not be dropped.
        if rows and rows[0] <= self._raw.header_row + (5 if rows.count(rows[0]) > 2 else 2):
            advice.insert(
                0,
                f"If row {rows[0]} holds notes, leave it out with {option('skip_rows', rows[0])}. "
                f"Use {option('unit_row')} for a row of units, {option('limit_row')} for one of "
                f"limits, and {option('header_row')} for the header.",
            )
        if self.count == 1:
            found = f"{self._raw.name}, {lines[0]}"
        else:
            more = [f"and {self.count - len(shown):,} more"] if self.count > len(shown) else []
            title = f"{self._raw.name}: {self.count:,} cells cannot be read."
            found = "\n  ".join([title, *lines, *more])
        return InputError("\n".join(filter(None, [preface, found, *dict.fromkeys(advice)])))

    def _label(self, band: Band, row: int) -> str:
        labels = [band.text_at(key, row) for key in self._roles.keys]
        if not labels and self._raw.frame_index is not None:
            return f" (index {_brief(str(self._raw.frame_index[band.rows[row] - 1]))})"
        return f" ({', '.join(map(_brief, labels))})" if any(labels) else ""


def _brief(text: str) -> str:
    return repr(clipped(text, 60))
