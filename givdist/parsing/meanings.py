"""What the user says that texts, signs and numbers mean, beyond the grammar."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from givdist.data.units import factor_between
from givdist.errors import InputError, option
from givdist.parsing.cells import Cells, each_distinct, read_cells, text_array
from givdist.parsing.grammar import Kind, Marks, Open, without_unit
from givdist.parsing.options import TableOptions, as_list
from givdist.parsing.qualifiers import ABOVE, BELOW, SIGNS, Flag, fold, read_flag
from givdist.parsing.raw import Band, as_text

# A titre of 1:40 is 40. A combination's MIC of 2/38 goes by its first drug.
_DILUTIONS = {
    "titre": (r"(^|[^0-9.,:/])1\s*[:/]\s*([0-9])", r"\1\2"),
    "mic": (r"^([^/]*[0-9])\s*/\s*[0-9.,]+([^/0-9.,]|\s*[^\s/0-9.,]+/\pL+)?$", r"\1\2"),
}


class Vocabulary:
    """The options `words`, `missing` and `nondetect`, as one mapping from text to a reading."""

    def __init__(self, options: TableOptions) -> None:
        meanings = dict.fromkeys(as_list(options.missing), "NA")
        meanings |= dict.fromkeys(as_list(options.nondetect), "ND")
        meanings |= {word: _spelled(meaning) for word, meaning in (options.words or {}).items()}
        self._dilution = _DILUTIONS.get(
            "titre" if options.dilution == "titer" else options.dilution
        )
        self._has_numerals = False
        self._signs: dict[str, Flag] = {}
        self._texts: dict[str, Cells] = {}
        self._numbers: dict[float, Cells] = {}
        for word, meaning in meanings.items():
            text = "" if fold(as_text(word)) == "blank" else fold(as_text(word))
            if fold(meaning) in SIGNS:
                self._signs[text] = SIGNS[fold(meaning)]
                continue
            reading = _read_option(meaning, options.decimal)
            if reading.kind > Kind.NONDETECT:
                raise InputError(
                    f"{option('words')} gives {meaning!r} for {word!r}, which is not a number, an "
                    "interval or a gap. Write it like 4.2, <5, 0-4 or NA."
                )
            self._texts[text] = reading
            number = _read_option(text, options.decimal)
            if number.lo == number.hi and text == without_unit(text):
                self._numbers[float(number.lo)] = reading
            else:
                self._has_numerals |= any(map(str.isdigit, text))

    def read(self, band: Band, columns: list[int], marks: Marks) -> Cells:
        """The cells of some columns, as columns by rows."""
        texts = band.texts_of(columns)
        plain = pc.replace_substring_regex(texts, *self._dilution) if self._dilution else texts
        cells = read_cells(plain, marks)
        is_text: np.ndarray | bool = True
        if band.numbers is not None:
            numbers = band.numbers[columns].ravel()
            typed = ~np.isnan(numbers)
            cells.put(typed, Kind.VALUE, numbers[typed], numbers[typed])
            is_text = ~typed
        self._apply(cells, texts, is_text)
        if band.numbers is not None:
            cells.check()
        return cells.reshape(len(columns), len(band))

    def _apply(self, cells: Cells, texts: pa.Array, is_text: np.ndarray | bool) -> None:
        # All are matched before any is replaced, so that one meaning never feeds another.
        matches = [
            ((cells.lo == number) & (cells.hi == number), reading)
            for number, reading in self._numbers.items()
        ]
        if self._texts:
            # 0.7 J is a number, and may still be given a meaning of its own.
            rest = (cells.lo != cells.hi) | self._has_numerals
            words = {text: code for code, text in enumerate(self._texts)}
            codes = np.full(len(rest), -1)
            codes[rest] = each_distinct(texts.filter(rest), lambda t: words.get(fold(t), -1), int)
            matches += [((codes == words[text]) & is_text, self._texts[text]) for text in words]
        for where, reading in matches:
            cells.put(where, reading.kind, reading.lo, reading.hi)
            cells.clues[where], cells.open[where] = 0, reading.open
            if (reading.unit or cells.unit is not None) and where.any():
                cells.units()[where] = reading.unit or ""

    def apply_signs(self, cells: Cells, signs: pa.Array) -> np.ndarray:
        """Join a column to its column of qualifiers. Returns where one is not understood."""
        flags = each_distinct(signs, self.flag, np.uint8)
        below, above, exact = np.isin(flags, BELOW), np.isin(flags, ABOVE), cells.lo == cells.hi
        absent = np.isin(cells.kind, (Kind.BLANK, Kind.GAP))
        agrees = np.where(below, cells.lo == -np.inf, cells.hi == np.inf)
        clashes = (below | above) & (cells.kind == Kind.VALUE) & ~exact & ~agrees
        # Laboratories write 0 for a result that they did not detect. That is no limit.
        zero = np.isin(flags, (Flag.UNDETECTED, Flag.UNQUANTIFIED)) & exact & (cells.hi == 0)
        cells.lo[below & exact], cells.hi[above & exact] = -np.inf, np.inf
        cells.open[below & exact & (flags != Flag.AT_MOST)] = Open.HI
        cells.open[exact & (flags == Flag.ABOVE)] = Open.LO
        cells.put(zero | (absent & (below | (flags == Flag.ESTIMATE))), Kind.NONDETECT)
        cells.put(np.isin(flags, (Flag.ABSENT, Flag.REJECTED)), Kind.GAP)
        return (flags == Flag.UNKNOWN) | clashes | (above & absent)

    def flag(self, text: str) -> Flag:
        word = fold(text)
        kind = self._texts[word].kind if word in self._texts else None
        if kind in (Kind.BLANK, Kind.GAP):
            return Flag.ABSENT
        if word and kind == Kind.NONDETECT:
            return Flag.UNDETECTED
        return self._signs[word] if word in self._signs else read_flag(text)


def join_bounds(lower: Cells, upper: Cells) -> None:
    """Make `lower` the interval up to `upper`. A blank on one side is an open end."""
    for side in (lower, upper):
        side.put(side.lo < side.hi, Kind.NOT_A_BOUND)
    has_lo, has_hi = lower.kind == Kind.VALUE, upper.kind == Kind.VALUE
    given = (has_lo | has_hi) & (lower.kind < Kind.NONDETECT)
    lo, hi = np.where(has_lo, lower.lo, -np.inf), np.where(has_hi, upper.hi, np.inf)
    lower.put(given, Kind.VALUE, lo[given], hi[given])
    if lower.unit is not None and upper.unit is not None:
        lower.unit[lower.unit == ""] = upper.unit[lower.unit == ""]
        for at in np.flatnonzero((upper.unit != "") & (upper.unit != lower.unit)):
            if factor_between(upper.unit[at], lower.unit[at]) != 1:
                lower.put(at, Kind.OTHER_UNIT)
    lower.check()


def apply_conventions(cells: Cells, options: TableOptions) -> None:
    if options.negative_below:
        negative = (cells.lo == cells.hi) & (cells.hi < 0)
        cells.put(negative, Kind.VALUE, -np.inf, -cells.hi[negative])
        cells.open[negative] = Open.HI
    if options.dilution is not None:
        cells.put((cells.lo == cells.hi) & (cells.hi <= 0), Kind.NOT_A_STEP)
        exact = cells.lo == cells.hi
        if options.dilution == "mic":
            cells.lo[exact] /= 2
        else:
            cells.hi[exact] *= 2


def close_counts(cells: Cells) -> None:
    """Narrow each interval to the first and last count that it holds."""
    wide = cells.lo < cells.hi
    lo, hi, left_out = cells.lo[wide], cells.hi[wide], cells.open[wide]
    lo = np.maximum(np.where(left_out & Open.LO, np.floor(lo) + 1, np.ceil(lo)), 0)
    hi = np.where(left_out & Open.HI, np.ceil(hi) - 1, np.floor(hi))
    cells.put(wide, Kind.VALUE, lo, hi)
    cells.put(cells.lo > cells.hi, Kind.NO_COUNT)


def _spelled(meaning: Any) -> str:
    """A meaning as cell text. Exponents keep Python's numbers clear of the decimal mark."""
    if isinstance(meaning, tuple | list) and len(meaning) == 2:
        return "[{}; {}]".format(*map(_spelled, meaning))
    if isinstance(meaning, float | np.floating) and np.isfinite(meaning):
        return f"{meaning:.17e}"
    return as_text(meaning)


def _read_option(text: str, decimal: str | None) -> Cells:
    return read_cells(text_array([text]), Marks(decimal, decimal or "."))[0]
