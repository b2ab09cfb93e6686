"""Columns that no option names, but that plainly hold the data's units or qualifiers.

Left aside, they would turn limits into measurements, and mix milligrams with micrograms.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from givdist.data.units import factor_between, read_unit, tidy
from givdist.errors import name_some, option
from givdist.parsing.cells import Cells
from givdist.parsing.detection import CONCENTRATION, words_of
from givdist.parsing.grammar import Kind
from givdist.parsing.header import UNIT_HEADER
from givdist.parsing.options import TableOptions, as_list, long_form
from givdist.parsing.qualifiers import ABOVE, BELOW, LETTERS, SIGNS, Flag, fold, read_flag
from givdist.parsing.raw import Band, RawTable
from givdist.parsing.roles import Names, Roles

# A column with more different texts than this, in one band, holds names or notes.
MOST_CODES = 200
_QUALIFIER = re.compile(
    r"\b(?:[lv]?q|qual(?:ifiers?)?|flags?|remarks?|rmk|cen(?:sor(?:ed)?)?|detection condition)\b"
)
_DETECTED = re.compile(r"(non ?)?detect(?:ed|ion)?(?: flag)?")
_YES, _NO = {"y", "yes", "true", "t"}, {"n", "no", "false", "f"}
_RESULT_WORDS = {"result", "value", "measure", "report", "reported", "code", "of"}


@dataclass
class _Column:
    """What one such column has shown so far."""

    # The data columns that it may speak of, and the option's value that would join them.
    owners: list[int]
    template: str
    # The words of its header, apart from its owner's name.
    words: str
    texts: set[str] = field(default_factory=set)
    is_free_text: bool = False
    # The first flag that says more than its value does: its row and text.
    flagged: tuple[int, str] | None = None
    first_units: dict[int, str] = field(default_factory=dict)
    clash: tuple[int, str, str] | None = None

    @property
    def names_units(self) -> bool:
        return any(map(UNIT_HEADER.fullmatch, self.words.split()))


class Overlooked:
    def __init__(self, raw: RawTable, roles: Roles, options: TableOptions) -> None:
        self._raw, self._roles, self._options = raw, roles, options
        self._spare = set(roles.others([])) - {*roles.labels, *roles.limits.values()}
        self._places = {column: at for at, column in enumerate(roles.values)}
        self._aside = sorted(self._spare - self._places.keys())
        self._columns: dict[int, _Column] = {}
        self._names: Names | None = None

    def add(self, band: Band, cells: Cells, analytes: Callable[[], np.ndarray]) -> None:
        """`cells` are those of `roles.values`, and `analytes()` gives the analyte of each."""
        worded = cells.kind.max(axis=1) >= Kind.NONDETECT
        worded[worded] = ~(cells.kind[worded] == Kind.VALUE).any(axis=1)
        inside = self._spare.intersection(np.compress(worded, self._roles.values).tolist())
        for position in [*self._aside, *sorted(inside)]:
            if position not in self._columns:
                self._columns[position] = self._describe(position)
            column = self._columns[position]
            if column.is_free_text or not column.owners:
                continue
            distinct = band.texts_of([position]).dictionary_encode()
            if len(distinct.dictionary) > MOST_CODES:
                column.is_free_text = True
                continue
            texts = [text.strip() for text in distinct.dictionary.to_pylist()]
            which = distinct.indices.to_numpy()
            if len(column.texts) < MOST_CODES:
                column.texts.update(texts)
            owners = [self._places[owner] for owner in column.owners]
            self._add_flags(column, band, texts, which, lambda: cells[owners])  # noqa: B023
            units = np.array([self._as_unit(column, text) for text in texts], object)
            if units.any() and not column.clash:
                own = cells[owners]
                bare = (own.kind == Kind.VALUE) | (own.kind == Kind.AMBIGUOUS)
                bare &= own.units() == ""
                groups = analytes()[0] if self._by_row else np.zeros(len(band), int)
                self._add_units(column, band, units[which], groups, bare.any(axis=0))

    @property
    def _by_row(self) -> bool:
        return self._options.is_long or self._options.transpose

    def _describe(self, position: int) -> _Column:
        roles, name = self._roles, str(self._roles.names[position])
        names = self._names = self._names or Names(self._raw)
        everything = [column for column in roles.values if column != position]
        written = str(self._raw.header[position]).strip()
        if written and len(names.repeats(written)) > 1 and not self._options.is_long:
            return _Column(
                [position - 1] * (position - 1 in self._places), written, words_of(written)
            )
        for stem, template in [] if self._by_row else _stems(name):
            if (owner := names.get(stem)) is not None and owner != position:
                owners = [owner] * (owner in self._places)
                return _Column(owners, template, words_of(template))
        return _Column(everything, name, words_of(name))

    def _add_flags(
        self,
        column: _Column,
        band: Band,
        texts: list[str],
        which: np.ndarray,
        own: Callable[[], Cells],
    ) -> None:
        flags = np.array([_flag(column, text) for text in texts])
        rejects = _QUALIFIER.search(column.words) and Flag.REJECTED in flags
        if column.flagged or not (rejects or np.isin(flags, BELOW + ABOVE).any()):
            return
        cells, flags = own(), flags[which]
        is_below = ((cells.lo == -np.inf) | (cells.kind == Kind.NONDETECT)).any(axis=0)
        says_more = np.isin(flags, BELOW) & ~is_below
        says_more |= np.isin(flags, ABOVE) & ~(cells.hi == np.inf).any(axis=0)
        if rejects:
            says_more |= (flags == Flag.REJECTED) & (cells.kind == Kind.VALUE).any(axis=0)
        if says_more.any():
            at = says_more.argmax()
            column.flagged = int(band.rows[at]), texts[which[at]]

    def _as_unit(self, column: _Column, text: str) -> str:
        if "limit" in column.words and not self._roles.limits:
            return ""
        plain = CONCENTRATION.search(text) and not text[0].isdigit() and read_unit(text).terms
        return tidy(text) if column.names_units or plain else ""

    def _add_units(
        self, column: _Column, band: Band, units: np.ndarray, groups: np.ndarray, bare: np.ndarray
    ) -> None:
        found = pd.DataFrame({"group": groups, "unit": units}, band.rows)[bare & (units != "")]
        for row, group, unit in found.drop_duplicates().itertuples():
            first = column.first_units.setdefault(group, unit)
            known = read_unit(first).known or read_unit(unit).known
            if known and factor_between(unit, first) != 1:
                column.clash = row, first, unit
                return

    def findings(self, data: list[int], has_numbers: set[int]) -> list[str]:
        """A sentence for each column that must not be left aside, with the option that joins it."""
        found, signs = [], []
        for position, column in sorted(self._columns.items()):
            if column.is_free_text or position in has_numbers or not set(column.owners) & set(data):
                continue
            if column.flagged and self._holds_flags(column, position in data):
                row, text = column.flagged
                if column.template not in signs:
                    signs.append(column.template)
                    found.append(
                        f"{self._place(row, position)} {text!r} is a qualifier apart from its "
                        f"number. Join them with {self._sign_option(column)}."
                    )
            elif column.clash and (keyword := self._unit_keyword(column)):
                row, *units = column.clash
                found.append(
                    f"{self._place(row, position)} one analyte is in the units "
                    f"{name_some(units)}. Convert them with {option(keyword, column.template)}."
                )
        if found:
            found.append(
                f"If such a column says nothing of the data, name it in {option('labels')}."
            )
            clashes = (column for column in self._columns.values() if column.clash)
            if not self._by_row and any("{}" not in column.template for column in clashes):
                found.append(
                    f"If each row is one record, give {long_form()}. If it is one analyte, give "
                    f"{option('transpose', True)}."
                )
        return found

    def unit_columns(self) -> dict[int, int]:
        """The columns that are headed as the data's units, and give each analyte just one."""
        adopted: dict[int, int] = {}
        value = set(words_of(self._options.value or "").split())
        for position, column in self._columns.items():
            rest = [w for w in column.words.split() if w not in _RESULT_WORDS | value]
            if (
                len(rest) == 1
                and column.names_units
                and (self._by_row or "{}" in column.template or len(column.owners) == 1)
                and not column.clash
                and any(read_unit(unit).known for unit in column.texts)
            ):
                adopted = dict.fromkeys(column.owners, position) | adopted
        return adopted

    def _place(self, row: int, position: int) -> str:
        return f"{self._raw.name}, row {row}, column {self._roles.names[position]!r}:"

    def _holds_flags(self, column: _Column, is_data: bool) -> bool:
        """Whether its U and ND are qualifiers, and not a sex, a state or a test's outcome."""
        if _QUALIFIER.search(column.words) or _DETECTED.fullmatch(column.words):
            return True
        codes = {fold(text) for text in column.texts}
        if is_data or any(read_flag(text) == Flag.UNKNOWN for text in column.texts):
            return bool(codes & SIGNS.keys() - {"=", "=="})
        if codes & SIGNS.keys() or "{}" in column.template:
            return True
        if self._options.is_long and any(len(code) > 2 for code in codes):
            return True
        lettered = any(map(LETTERS.fullmatch, codes))
        return ("" in codes and (lettered or self._options.is_long)) or {"u", "j"} <= codes

    def _sign_option(self, column: _Column) -> str:
        given = as_list(self._options.sign)
        sign = option("sign", [*given, column.template] if given else column.template)
        meanings = {Flag.UNDETECTED: "<", Flag.EXACT: "="}
        answers = [text for text in sorted(column.texts) if fold(text) in _YES | _NO]
        if not answers or not _DETECTED.fullmatch(column.words):
            return sign
        return f"{sign} and {option('words', {t: meanings[_flag(column, t)] for t in answers})}"

    def _unit_keyword(self, column: _Column) -> str | None:
        """None if the user has said which column gives these units."""
        keyword = "limit_unit" if "limit" in column.words else "unit"
        return keyword if getattr(self._options, keyword) is None else None


def _flag(column: _Column, text: str) -> Flag:
    if fold(text) in _YES | _NO and (header := _DETECTED.fullmatch(column.words)):
        return Flag.UNDETECTED if (fold(text) in _YES) == bool(header[1]) else Flag.EXACT
    return read_flag(text[:80])


def _stems(name: str) -> Iterator[tuple[str, str]]:
    """The ways to see another column's name in this one, the longest first, with their patterns."""
    cuts = [match.span() for match in re.finditer(r"[\W_]+|(?<=[a-z0-9])(?=[A-Z])", name[:200])]
    for start, _ in reversed(cuts):
        yield name[:start], "{}" + name[start:]
    for _, stop in cuts:
        yield name[stop:], name[:stop] + "{}"
