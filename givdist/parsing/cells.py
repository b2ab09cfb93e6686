"""The cell grammar, applied to arrays of text.

A million cells have only a few hundred patterns of digits: `<0.25` and `<0.71` are both `<0.99`.
Each pattern is read once, and Arrow then casts the numerals at the places that it gives.
"""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from givdist.data.units import tidy
from givdist.errors import InputError
from givdist.parsing.grammar import Bound, Kind, Marks, Style, read_spelling, without_unit

TEXT = pa.large_string()
# A limit, with the unit that was written beside it, or "".
LIMIT = np.dtype([("value", float), ("unit", object)])

_ALWAYS = ("lo", "hi", "kind", "clues", "open")
_SUPERSCRIPTS = "⁺⁻⁰¹²³⁴⁵⁶⁷⁸⁹"
_POWER_OF_TEN = re.compile(
    r"((?<=[0-9])\s*[x×*·]\s*|(?<![\w.,]))10"
    rf"(?:\s*\^\s*(\()?([-−+]?[0-9]+)(?(2)\))|([{_SUPERSCRIPTS}]+))(?![.,]?[0-9])",
    re.I,
)


@dataclass
class Cells:
    """Readings, as arrays of one shape. The bounds are NaN unless the kind is `VALUE`.

    `unit` holds texts, and is None if no cell has one. So is `sigma`.
    """

    lo: np.ndarray
    hi: np.ndarray
    kind: np.ndarray
    clues: np.ndarray
    open: np.ndarray
    unit: np.ndarray | None = None
    sigma: np.ndarray | None = None

    @classmethod
    def blank(cls, shape: tuple[int, ...]) -> Self:
        lo, hi = np.full((2, *shape), np.nan)
        clues, left_out = np.zeros((2, *shape), np.uint8)
        return cls(lo, hi, np.full(shape, Kind.BLANK, np.uint8), clues, left_out)

    @classmethod
    def side_by_side(cls, parts: list[Self]) -> Self:
        """Runs of rows as one, without their `sigma`."""
        joined = cls(*(np.hstack([getattr(p, name) for p in parts]) for name in _ALWAYS))
        if any(part.unit is not None for part in parts):
            joined.unit = np.hstack([part.units() for part in parts])
        return joined

    def __getitem__(self, key: Any) -> Self:
        return self._map(lambda array: array[key])

    def reshape(self, *shape: int) -> Self:
        return self._map(lambda array: array.reshape(shape))

    def _map(self, change: Any) -> Self:
        arrays = {name: array for name, array in vars(self).items() if array is not None}
        return type(self)(**{name: change(array) for name, array in arrays.items()})

    def units(self) -> np.ndarray:
        """`unit`, made if need be."""
        if self.unit is None:
            self.unit = np.full(self.lo.shape, "", object)
        return self.unit

    def sigmas(self) -> np.ndarray:
        """`sigma`, made if need be."""
        if self.sigma is None:
            self.sigma = np.full(self.lo.shape, np.nan)
        return self.sigma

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


def each_distinct(texts: pa.Array, read: Callable[[str], Any], dtype: Any = object) -> np.ndarray:
    """`read` of each text, which is called once for each different one."""
    distinct = texts.dictionary_encode()
    readings = np.array([read(text) for text in distinct.dictionary.to_pylist()], dtype)
    return readings[distinct.indices.to_numpy()]


def read_cells(texts: pa.Array, marks: Marks) -> Cells:
    """Read an array of `TEXT` that has no nulls."""
    if not len(texts):
        return Cells.blank((0,))
    offsets, content, patterns, which = _by_pattern(texts)
    powers = pc.match_substring_regex(patterns, rf"99\s*[\^{_SUPERSCRIPTS}]")
    if pc.any(powers).as_py():
        # A pattern cannot tell 10^3 from 20^3, so these are spelled anew.
        chosen = powers.take(which)
        written = [_POWER_OF_TEN.sub(_exponent, text) for text in texts.filter(chosen).to_pylist()]
        texts = pc.replace_with_mask(texts, chosen, text_array(written))
        offsets, content, patterns, which = _by_pattern(texts)
    spellings = [read_spelling(pattern, marks) for pattern in patterns.to_pylist()]
    lo = _numbers([spelling.lo for spelling in spellings], which, offsets[:-1], content)
    hi = lo.copy()
    wide = np.flatnonzero(np.array([s.lo is not s.hi for s in spellings])[which])
    hi[wide] = _numbers([s.hi for s in spellings], which[wide], offsets[wide], content)
    kinds, clues, opens = np.array([(s.kind, s.clues, s.open) for s in spellings], np.uint8).T
    cells = Cells(lo, hi, kinds[which], clues[which], opens[which])
    if any(spelling.sigma.stop for spelling in spellings):
        cells.sigma = _numbers([s.sigma for s in spellings], which, offsets[:-1], content)
    if any(spelling.unit[1] for spelling in spellings):
        firsts, lasts = np.array([spelling.unit for spelling in spellings])[which].T + offsets[:-1]
        cells.unit = each_distinct(_slices(firsts, lasts, content), tidy)
    cells.check()
    return cells


def read_limits(texts: list[str], marks: Marks) -> np.ndarray:
    """An array of `LIMIT`, from texts like `0.5`, `<0.5` or `0,008 mg/L`. NaN if there is none."""
    cells = read_cells(text_array(texts), marks)
    # A remark that is no unit is dropped.
    remarked = np.flatnonzero(cells.kind != Kind.VALUE)
    bare = read_cells(text_array([without_unit(texts[at]) for at in remarked]), marks)
    cells.put(remarked, bare.kind, bare.lo, bare.hi)
    is_limit = ((cells.lo == cells.hi) | (cells.lo == -np.inf)) & np.isfinite(cells.hi)
    limits = no_limits(len(texts))
    limits["value"][is_limit], limits["unit"] = cells.hi[is_limit], cells.units()
    return limits


def no_limits(count: int) -> np.ndarray:
    return np.full(count, np.array((np.nan, ""), LIMIT))


def _by_pattern(texts: pa.Array) -> tuple[np.ndarray, np.ndarray, pa.Array, np.ndarray]:
    """The cells' offsets and bytes, their different patterns, and which of those each has."""
    offsets = np.frombuffer(texts.buffers()[1], np.int64)[texts.offset :][: len(texts) + 1]
    content = np.frombuffer(texts.buffers()[2] or b"", np.uint8)[offsets[0] : offsets[-1]]
    offsets = offsets - offsets[0]
    patterns = _strings(offsets, _digit_patterns(content, offsets)).dictionary_encode()
    return offsets, content, patterns.dictionary, patterns.indices.to_numpy().astype(np.intp)


def _exponent(power: re.Match[str]) -> str:
    digits = unicodedata.normalize("NFKC", power[3] or power[4]).replace("−", "-")
    return f"e{digits}" if power[1] else f"1e{digits}"


def _slices(firsts: np.ndarray, lasts: np.ndarray, content: np.ndarray) -> pa.Array:
    # Taken from a view in which the slices alternate with the bytes between them.
    edges = np.empty(2 * len(firsts), np.int64)
    edges[::2], edges[1::2] = firsts, lasts
    return _strings(edges, content).take(np.arange(0, len(edges), 2))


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
        origins, spelled = starts[chosen], which[chosen]
        numerals = _slices(origins + firsts[spelled], origins + lasts[spelled], content)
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
