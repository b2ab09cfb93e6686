"""The cell grammar, applied to arrays of text.

A million cells have only a few hundred patterns of digits: `<0.25` and `<0.71` are both `<0.99`.
Each pattern is read once, and Arrow then casts the numerals at the places that it gives.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from givdist.errors import InputError
from givdist.parsing.grammar import Bound, Kind, Marks, Style, read_spelling, without_unit

TEXT = pa.large_string()


@dataclass
class Cells:
    """Readings, as arrays of one shape. The bounds are NaN unless the kind is `VALUE`."""

    lo: np.ndarray
    hi: np.ndarray
    kind: np.ndarray
    clues: np.ndarray
    open: np.ndarray

    def __getitem__(self, key: Any) -> Self:
        return type(self)(*(array[key] for array in vars(self).values()))

    def reshape(self, *shape: int) -> Self:
        return type(self)(*(array.reshape(shape) for array in vars(self).values()))

    def put(self, where: Any, kind: Any, lo: Any = np.nan, hi: Any = np.nan) -> None:
        self.lo[where], self.hi[where], self.kind[where] = lo, hi, kind

    def check(self) -> None:
        """Mark the readings that are no interval."""
        self.put((self.lo == np.inf) | (self.hi == -np.inf), Kind.INFINITE)
        self.put(self.lo > self.hi, Kind.REVERSED)


def text_array(texts: list[str]) -> pa.Array:
    try:
        return pa.array(texts, TEXT)
    except UnicodeEncodeError as error:
        raise InputError(f"{error.object[:60]!r} is not valid Unicode. Mend the text.") from None


def read_cells(texts: pa.Array, marks: Marks) -> Cells:
    """Read an array of `TEXT` that has no nulls."""
    if not len(texts):
        return Cells(*np.empty((2, 0)), *np.empty((3, 0), np.uint8))
    offsets = np.frombuffer(texts.buffers()[1], np.int64)[texts.offset :][: len(texts) + 1]
    content = np.frombuffer(texts.buffers()[2] or b"", np.uint8)[offsets[0] : offsets[-1]]
    offsets = offsets - offsets[0]
    patterns = _strings(offsets, _digit_patterns(content, offsets)).dictionary_encode()
    which = patterns.indices.to_numpy().astype(np.intp)
    spellings = [read_spelling(pattern, marks) for pattern in patterns.dictionary.to_pylist()]
    lo = _numbers([spelling.lo for spelling in spellings], which, offsets[:-1], content)
    hi = lo.copy()
    wide = np.flatnonzero(np.array([s.lo is not s.hi for s in spellings])[which])
    hi[wide] = _numbers([s.hi for s in spellings], which[wide], offsets[wide], content)
    kinds, clues, opens = np.array([spelling[:3] for spelling in spellings], np.uint8).T
    cells = Cells(lo, hi, kinds[which], clues[which], opens[which])
    cells.check()
    return cells


def read_limits(texts: Iterable[str], marks: Marks) -> np.ndarray:
    """Limits written like `0.5`, `<0.5` or `0,008 mg/L`. NaN where there is none."""
    cells = read_cells(text_array([without_unit(text) for text in texts]), marks)
    is_limit = ((cells.lo == cells.hi) | (cells.lo == -np.inf)) & np.isfinite(cells.hi)
    return np.where(is_limit, cells.hi, np.nan)


def _strings(offsets: np.ndarray, content: np.ndarray) -> pa.Array:
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(content)]
    return pa.Array.from_buffers(TEXT, len(offsets) - 1, buffers)


def _digit_patterns(content: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Every digit as a 9, but for a leading 0: `0,125` is a fraction and `9,125` may not be."""
    from_zero = content - np.uint8(ord("0"))
    digit = from_zero < 10
    inside = np.zeros(len(content) + 1, bool)
    inside[1:] = digit | (content == ord(".")) | (content == ord(","))
    inside[offsets] = False
    digit &= inside[:-1] | (from_zero != 0)
    return content + digit * (np.uint8(9) - from_zero)


def _numbers(
    bounds: list[Bound], which: np.ndarray, starts: np.ndarray, content: np.ndarray
) -> np.ndarray:
    """One bound of each cell, which begins at `starts` and is spelled like `bounds[which]`."""
    factors, *rest = zip(*bounds, strict=True)
    firsts, lasts, styles = np.array(rest, np.int64)
    values = np.array(factors)[which]
    for style in np.unique(styles[lasts > 0]):
        chosen = np.flatnonzero(((styles == style) & (lasts > 0))[which])
        if not len(chosen):
            continue
        # A view in which the numerals alternate with the bytes between them.
        edges = np.empty(2 * len(chosen), np.int64)
        origins, spelled = starts[chosen], which[chosen]
        edges[::2], edges[1::2] = origins + firsts[spelled], origins + lasts[spelled]
        numerals = _strings(edges, content).take(np.arange(0, len(edges), 2))
        values[chosen] *= _plain(numerals, style).cast(pa.float64()).to_numpy()
    return values


def _plain(numerals: pa.Array, style: int) -> pa.Array:
    if style in (Style.GROUPED_POINT, Style.GROUPED_COMMA):
        mark = "." if style == Style.GROUPED_POINT else ","
        numerals = pc.replace_substring(numerals, "−", "-")
        numerals = pc.replace_substring_regex(numerals, f"[^-0-9eE{mark}]", "")
    if style in (Style.COMMA, Style.GROUPED_COMMA):
        numerals = pc.replace_substring(numerals, ",", ".")
    return numerals
