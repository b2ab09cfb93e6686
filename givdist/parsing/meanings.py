"""What the user says that texts, signs and numbers mean, beyond the grammar."""

from typing import Any

import numpy as np
import pyarrow as pa

from givdist.errors import InputError
from givdist.parsing.cells import Cells, read_cells, text_array
from givdist.parsing.grammar import Kind, Marks, Open, fold, read_spelling
from givdist.parsing.grid import as_text
from givdist.parsing.options import TableOptions, as_list, flag

BELOW_SIGNS = frozenset({"<", "<=", "=<", "≤"})
ABOVE_SIGNS = frozenset({">", ">=", "=>", "≥"})
EXACT_SIGNS = frozenset({"=", "=="})


class Vocabulary:
    """The options `words`, `missing` and `nondetect`, as one mapping from text to a reading."""

    def __init__(self, options: TableOptions) -> None:
        meanings = dict.fromkeys(as_list(options.missing), "NA")
        meanings |= dict.fromkeys(as_list(options.nondetect), "ND")
        meanings |= {word: _spelled(meaning) for word, meaning in (options.words or {}).items()}
        self._signs: dict[str, str] = {}
        self._texts: dict[str, Cells] = {}
        self._numbers: dict[float, Cells] = {}
        for word, meaning in meanings.items():
            text = "" if fold(as_text(word)) == "blank" else fold(as_text(word))
            if fold(meaning) in BELOW_SIGNS | ABOVE_SIGNS | EXACT_SIGNS:
                self._signs[text] = fold(meaning)
                continue
            reading = _read_option(meaning, options.decimal)
            if reading.kind > Kind.NONDETECT:
                raise InputError(
                    f"{flag('words')} gives {meaning!r} for {word!r}, which is not a number, an "
                    "interval or a gap. Write it like 4.2, <5, 0-4 or NA."
                )
            self._texts[text] = reading
            number = _read_option(text, options.decimal)
            if number.lo == number.hi:
                self._numbers[float(number.lo)] = reading

    def apply(self, cells: Cells, texts: pa.Array, is_text: np.ndarray | bool) -> None:
        # All are matched before any is replaced, so that one meaning never feeds another.
        matches = [
            ((cells.lo == number) & (cells.hi == number), reading)
            for number, reading in self._numbers.items()
        ]
        if self._texts:
            rest = cells.lo != cells.hi
            words = {text: code for code, text in enumerate(self._texts)}
            distinct = texts.filter(rest).dictionary_encode()
            found = [words.get(fold(text), -1) for text in distinct.dictionary.to_pylist()]
            codes = np.full(len(rest), -1)
            codes[rest] = np.array(found, int)[distinct.indices.to_numpy()]
            matches += [((codes == words[text]) & is_text, self._texts[text]) for text in words]
        for where, reading in matches:
            cells.put(where, reading.kind, reading.lo, reading.hi)
            cells.clues[where], cells.open[where] = 0, reading.open

    def apply_signs(self, cells: Cells, signs: pa.Array) -> np.ndarray:
        """Join a column to its column of signs. Returns where a sign is not understood."""
        distinct = signs.dictionary_encode()
        sides = np.array([self._side(fold(sign)) for sign in distinct.dictionary.to_pylist()])
        side = sides[distinct.indices.to_numpy()]
        below, above, exact = side == "<", side == ">", cells.lo == cells.hi
        absent = np.isin(cells.kind, (Kind.BLANK, Kind.GAP))
        agrees = np.where(below, cells.lo == -np.inf, cells.hi == np.inf)
        clashes = (below | above) & (cells.kind == Kind.VALUE) & ~exact & ~agrees
        cells.lo[below & exact], cells.hi[above & exact] = -np.inf, np.inf
        spelled = [fold(sign) for sign in distinct.dictionary.to_pylist()]
        closed = np.isin(
            [self._signs.get(s, s) for s in spelled], ["<=", "=<", "≤", ">=", "=>", "≥"]
        )
        strict = exact & ~closed[distinct.indices.to_numpy()]
        cells.open[below & strict], cells.open[above & strict] = Open.HI, Open.LO
        cells.put(below & absent, Kind.NONDETECT)
        cells.put(side == "gap", Kind.GAP)
        return (side == "?") | clashes | (above & absent)

    def _side(self, sign: str) -> str:
        if sign in self._texts and self._texts[sign].kind in (Kind.BLANK, Kind.GAP):
            return "gap"
        sign = self._signs.get(sign, sign)
        kind = read_spelling(sign, Marks()).kind
        if sign in BELOW_SIGNS or kind == Kind.NONDETECT:
            return "<"
        if sign in ABOVE_SIGNS:
            return ">"
        return "=" if sign in EXACT_SIGNS or kind in (Kind.BLANK, Kind.GAP) else "?"


def join_bounds(lower: Cells, upper: Cells) -> None:
    """Make `lower` the interval up to `upper`. A blank on one side is an open end."""
    for side in (lower, upper):
        side.put(side.lo < side.hi, Kind.NOT_A_BOUND)
    has_lo, has_hi = lower.kind == Kind.VALUE, upper.kind == Kind.VALUE
    given = (has_lo | has_hi) & (lower.kind < Kind.NONDETECT)
    lo, hi = np.where(has_lo, lower.lo, -np.inf), np.where(has_hi, upper.hi, np.inf)
    lower.put(given, Kind.VALUE, lo[given], hi[given])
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
