"""Telling columns of data from columns of labels, by what their cells show in the first pass."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from givdist.parsing.cells import Cells
from givdist.parsing.grammar import Kind
from givdist.parsing.raw import Band
from givdist.parsing.roles import Roles

# A column with some numbers is still one of names if it has this many different words, and this
# many words for each number. Short of that, its words are errors.
LABEL_VARIETY = 4
# Among numbers such as 001, these are codes: 136A, B12 or a letter alone. An O or an I beside
# digits is more likely a mistyped digit.
_CODE = r"^\s*([A-Z]|[0-9][0-9.]*[A-HJ-NP-Za-hjkmnp-z]|[A-HJ-NP-Z][0-9][0-9.]*)\s*$"
_PADDED = r"^\s*0[0-9]"
# The years 1950 to 2099: as a spreadsheet's count of days, and as in 20240301.
DATE_NUMBERS = ((18_264, 73_051), (19_500_101, 20_991_232))
CONCENTRATION = re.compile("/|%|pp[mbt]", re.I)
_DATE_HEADER = re.compile(
    r"(?:.* )?(?:sample|sampling|coll|collection|start|end|visit|birth)?(?:date|datum|fecha|dob)"
    r"(?:time)?(?: .*)?|timestamp|(?:sampled|collected|analy[sz]ed|received|taken)(?: on| at)?"
)


def words_of(name: object) -> str:
    """A header's words in lower case, with one space between: `SampleDate` is `sample date`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name))
    return " ".join(re.findall(r"[^\W_]+", spaced)).casefold()


def names_dates(name: object) -> bool:
    return isinstance(name, str) and _DATE_HEADER.fullmatch(words_of(name)) is not None


class DataDetector:
    """What the cells of each of `roles.values` have shown so far."""

    def __init__(self, roles: Roles) -> None:
        self._roles, width = roles, len(roles.values)
        self.numbers, self.words, self.readings, self.doses = np.zeros((4, width), np.int64)
        self.clues = np.zeros(width, np.uint8)
        self.has_units, self.has_sigma = np.zeros((2, width), bool)
        self._distinct: dict[int, set[str]] = {}
        self._could_be_codes = np.ones(width, bool)
        self._padded = np.zeros(width, bool)
        self._first: Band | None = None
        names = [] if roles.chosen else [roles.names[column] for column in roles.values]
        self._dates = [at for at, name in enumerate(names) if names_dates(name)]

    def add(self, band: Band, cells: Cells) -> None:
        numbers = ((cells.kind == Kind.VALUE) | (cells.kind > Kind.WORD)).sum(axis=1)
        self.numbers += numbers
        self.words += (cells.kind == Kind.WORD).sum(axis=1)
        self.readings += numbers + (cells.kind == Kind.NONDETECT).sum(axis=1)
        self.clues |= np.bitwise_or.reduce(cells.clues, axis=1)
        if cells.unit is not None:
            self.has_units |= (cells.unit != "").any(axis=1)
            simple = [u for u in pd.unique(cells.unit.ravel()) if u and not CONCENTRATION.search(u)]
            whole = (cells.lo == cells.hi) & (cells.clues == 0)
            self.doses += (whole & np.isin(cells.unit, simple)).sum(axis=1)
        if cells.sigma is not None:
            self.has_sigma |= ~np.isnan(cells.sigma).all(axis=1)
        self._dates = [at for at in self._dates if _could_be_dates(cells[at])]
        if not self._roles.chosen:
            self._add_words(band, cells)

    def _add_words(self, band: Band, cells: Cells) -> None:
        words = cells.kind == Kind.WORD
        if self._first is None:
            self._first = band
        self._could_be_codes &= ~((cells.lo < cells.hi) | (cells.kind == Kind.NONDETECT)).any(1)
        for at in np.flatnonzero(words.any(axis=1)).tolist():
            seen = self._distinct.setdefault(at, set())
            if self._could_be_codes[at]:
                column = [self._roles.values[at]]
                texts = band.texts_of(column)
                codes = pc.match_substring_regex(texts.filter(words[at]), _CODE)
                self._could_be_codes[at] = pc.all(codes).as_py()
                # The low numbers, which have the zeros, may be far above the first word.
                self._padded[at] |= _is_padded(texts) or _is_padded(self._first.texts_of(column))
            if len(seen) < LABEL_VARIETY:
                distinct = band.texts_of([self._roles.values[at]]).filter(words[at]).unique()
                seen.update(distinct[:LABEL_VARIETY].to_pylist())

    def holds_data(self) -> np.ndarray:
        varied, dates = np.zeros((2, len(self.words)), bool)
        varied[[at for at, seen in self._distinct.items() if len(seen) >= LABEL_VARIETY]] = True
        dates[self._dates] = self.numbers[self._dates] > 0
        names = varied & (self.words >= LABEL_VARIETY * self.numbers)
        # 10 mg, 20 mg and placebo are the names of groups.
        names |= (self.words > 0) & (self.doses == self.numbers)
        # One letter among padded numbers, such as M for missing, may be a remark on a reading.
        coded = varied.copy()
        for at, seen in self._distinct.items():
            coded[at] |= re.search("[0-9]", "".join(seen)) is not None
        coded &= self._could_be_codes & self._padded
        # ND is a state as well as a non-detect, so a few of those do not make a column data.
        mostly_read = self.readings - self.doses >= self.words
        return (mostly_read | ((self.numbers > 0) & ~names)) & ~dates & ~coded


def _is_padded(texts: pa.Array) -> bool:
    """Whether there are too many different numbers with leading zeros for slips of the hand."""
    return len(texts.filter(pc.match_substring_regex(texts, _PADDED)).unique()) >= LABEL_VARIETY


def _could_be_dates(cells: Cells) -> bool:
    values = cells[cells.kind == Kind.VALUE]
    return any(((values.lo >= first) & (values.hi < last)).all() for first, last in DATE_NUMBERS)
