"""The cell grammar: what one spelling means.

The grammar finds where a cell's numbers are and never looks at their values, so one reading
serves every cell with the same pattern of digits. `cells.py` applies it to whole arrays.
"""

import math
import re
from dataclasses import dataclass
from enum import IntEnum, IntFlag
from functools import lru_cache
from typing import NamedTuple, Self

# No number or range is longer, and the bound keeps the patterns quick on any text.
LONGEST_READING = 400


class Kind(IntEnum):
    """What a cell holds. From `NONDETECT` on, it cannot be used as it is."""

    VALUE = 0
    BLANK = 1
    GAP = 2
    NONDETECT = 3
    WORD = 4
    DECORATED = 5  # a number with a unit or a remark
    AMBIGUOUS = 6
    OTHER_MARK = 7
    REVERSED = 8
    INFINITE = 9
    BAD_SIGN = 10
    NOT_A_BOUND = 11
    NOT_A_STEP = 12
    NO_COUNT = 13


class Clue(IntFlag):
    """What a cell shows about its table's decimal mark."""

    POINT = 1
    COMMA = 2
    POINT_GROUPS = 4  # 1.234,5
    OPEN_COMMA = 8  # 1,234
    OPEN_POINT = 16  # 1.234
    MONEY_COMMA = 32  # $1,234
    MONEY_POINT = 64  # €1.234


@dataclass(frozen=True)
class Marks:
    """The decimal mark to assume in `1,234` and in `1.234`; None where it cannot be known."""

    with_comma: str | None = None
    with_point: str | None = "."
    required: str | None = None

    @classmethod
    def given(cls, decimal: str | None) -> Self:
        return cls() if decimal is None else cls(decimal, decimal, decimal)

    @classmethod
    def shown_by(cls, clues: int) -> Self:
        comma = bool(clues & Clue.COMMA)
        point = bool(clues & Clue.POINT or (clues & Clue.MONEY_COMMA and not comma))
        with_comma, with_point = cls.with_comma, cls.with_point
        if clues & Clue.OPEN_COMMA and point != comma:
            with_comma = "." if point else ","
        if clues & Clue.OPEN_POINT and clues & Clue.POINT_GROUPS:
            with_point = None if point else ","
        elif clues & Clue.OPEN_POINT and not point and (comma or clues & Clue.MONEY_POINT):
            with_point = None
        return cls(with_comma, with_point)


class Open(IntFlag):
    """The ends that an interval leaves out, which matters only for counts."""

    LO = 1
    HI = 2


class Style(IntEnum):
    """What must be done to a numeral before it is cast."""

    PLAIN = 0
    COMMA = 1
    GROUPED_POINT = 2
    GROUPED_COMMA = 3


class Bound(NamedTuple):
    """A numeral's bytes within the cell, and its sign. With no bytes, `factor` is the bound."""

    factor: float = math.nan
    start: int = 0
    stop: int = 0
    style: int = Style.PLAIN


class Spelling(NamedTuple):
    kind: Kind
    clues: int = 0
    open: int = 0
    lo: Bound = Bound()
    hi: Bound = Bound()


GAPS = frozenset({"na", "n/a", "n.a.", "nan", "null", "#n/a", "n.s.", "<na>"})
_NONDETECT = re.compile(
    r"(?:<=?|≤|below|lessthan)(?:lo[dqr]|lloq|l[dq]|m?dl|[mp]ql|m?rl|detection(?:limit)?)"
    r"|b[dq]l|bl[dq]|blo[dq]|nd|no[nt]-?detect(?:ed)?"
)
_SPACES = re.compile(r"[\s\u200b\ufeff]")
_MINUS = "-−–‐‑﹣－"
_CURRENCY = "[$¢-¥֏؋৲৳૱௹฿៛\u20a0-\u20c0﷼﹩＄￠￡￥￦]"
_DIGITS = r"[1-9][0-9]{0,2}(?:[\s'’][0-9]{3})+(?:[.,][0-9]+)?|[0-9][0-9.,]*|[.,][0-9]+"
_NUMERAL = re.compile(rf"({_DIGITS})(e[-+−]?[0-9]+)?", re.I)
_SIGN = f"[{_MINUS}+]"
_AMOUNT = (
    rf"(?:{_SIGN} (?:{_CURRENCY} )?|{_CURRENCY} (?:{_SIGN} )?)?"
    rf"(?:{_DIGITS})(?:e[-+−]?[0-9]+)?(?: {_CURRENCY})?"
)
_END = rf"{_AMOUNT}|{_SIGN}?(?:inf(?:inity)?|∞)"
_BELOW = "[<＜] =|= <|[≤≦⩽]|up to|at most|(?P<open_hi>[<＜]|under|below|(?:less|fewer) than)"
_ABOVE = "[>＞] =|= >|[≥≧⩾]|at least|(?P<open_lo>[>＞]|over|above|(?:more|greater) than)"
_TO = rf"(?:[{_MINUS}—~]|to)(?P<open_hi> (?:<|under|less than))?"
_OPENING, _CLOSING = r"(?:\[|(?P<open_lo>[(\]]))", r"(?:\]|(?P<open_hi>[)\[]))"


def _pattern(form: str) -> re.Pattern[str]:
    """In a form, a space stands for any run of spaces, or for none."""
    return re.compile(f" {form} ".replace(" ", r"[\s\u200b\ufeff]*+"), re.I)


_FORMS = [
    _pattern(form)
    for form in (
        f"(?:= )?(?P<exact>{_AMOUNT})",
        f"(?:{_BELOW}) (?P<hi>{_AMOUNT})",
        f"(?:{_ABOVE}) (?P<lo>{_AMOUNT})",
        f"(?P<lo>{_AMOUNT}) (?:{_TO}) (?P<hi>{_AMOUNT})",
        rf"(?P<lo>{_AMOUNT}) (?:\+|(?:or|and|&) (?:more|up|over|above|older|higher|greater))",
        f"(?P<hi>{_AMOUNT}) (?:or|and|&) (?:less|fewer|under|below|younger|lower)",
        f"between (?P<lo>{_AMOUNT}) and (?P<hi>{_AMOUNT})",
        # A comma with no space after it separates the ends only if it is the only comma.
        rf"{_OPENING} (?P<lo>{_END}) (?:;|,\s) (?P<hi>{_END}) {_CLOSING}",
        rf"(?=[^,]*,[^,]*$){_OPENING} (?P<lo>{_END}) , (?P<hi>{_END}) {_CLOSING}",
    )
]
_DECORATED = _pattern(
    rf"(?:(?:[<>≤≥]=?|{_CURRENCY}) {_SIGN}?\.?[0-9].*"
    rf"|{_AMOUNT} (?:%|pp[mbt]|[^\W\d]+/[^\W\d]+)|{_SIGN}?[0-9]*[.,][0-9]+ (?:[^\s\d.,]+|±.*))"
)
_YEAR_AND_MONTH = _pattern("[0-9]{4}-[0-9]{2}")
_UNIT = re.compile(r"(?<=[0-9])\s*(?![eE][-+]?[0-9])\(?(?:[^\W\d]|[%°]).*", re.S)
# The first pattern that fits a numeral's digits gives its decimal mark.
_NUMERALS = [
    (re.compile(pattern), clue)
    for pattern, clue in (
        (r"[0-9]+", 0),
        (r"[1-9][0-9]{0,2},[0-9]{3}", Clue.OPEN_COMMA),
        (r"[1-9][0-9]{0,2}\.[0-9]{3}", Clue.OPEN_POINT),
        (r"[0-9]*\.[0-9]*(?:e.*)?", Clue.POINT),
        (r"[0-9]*,[0-9]+(?:e.*)?", Clue.COMMA),
        (r"[0-9]+e.*", 0),
        (r"[1-9][0-9]{0,2}(?:(?:,[0-9]{3})*|(?:,[0-9]{2})*),[0-9]{3}(?:\.[0-9]*)?", Clue.POINT),
        (r"[1-9][0-9]{0,2}(?:\.[0-9]{3})+(?:,[0-9]+)?", Clue.COMMA | Clue.POINT_GROUPS),
    )
]


def fold(text: str) -> str:
    """The text without spaces or letter case, which never change its meaning."""
    return _SPACES.sub("", text).casefold()


def without_unit(text: str) -> str:
    return _UNIT.sub("", text)


def read_spelling(text: str, marks: Marks) -> Spelling:
    if len(text) > LONGEST_READING:
        return Spelling(Kind.WORD if fold(text) else Kind.BLANK)
    return _read_spelling(text, marks)


@lru_cache(maxsize=4096)
def _read_spelling(text: str, marks: Marks) -> Spelling:
    if not _NUMERAL.search(text):
        word = fold(text)
        if not word or word in GAPS:
            return Spelling(Kind.GAP if word else Kind.BLANK)
        if _NONDETECT.fullmatch(word.replace(".", "")):
            return Spelling(Kind.NONDETECT)
    match = next(filter(None, (form.fullmatch(text) for form in _FORMS)), None)
    if match is None or _YEAR_AND_MONTH.fullmatch(text):
        return Spelling(Kind.DECORATED if _DECORATED.fullmatch(text) else Kind.WORD)
    ends = {"lo": Bound(-math.inf), "hi": Bound(math.inf)}
    kind, clues = Kind.VALUE, 0
    parts = match.groupdict()
    for name in parts.keys() & {"exact", "lo", "hi"}:
        end_kind, end_clues, ends[name] = _read_amount(text, *match.span(name), marks)
        kind, clues = max(kind, end_kind), clues | end_clues
    if kind != Kind.VALUE:
        return Spelling(kind, clues)
    left_out = Open.LO * bool(parts.get("open_lo")) + Open.HI * bool(parts.get("open_hi"))
    return Spelling(kind, clues, left_out, *(ends.get("exact", ends[end]) for end in ("lo", "hi")))


def _read_amount(text: str, start: int, stop: int, marks: Marks) -> tuple[Kind, int, Bound]:
    numeral = _NUMERAL.search(text, start, stop)
    lead = text[start : numeral.start() if numeral else stop]
    sign = -1.0 if any(minus in lead for minus in _MINUS) else 1.0
    if numeral is None:
        return Kind.VALUE, 0, Bound(sign * math.inf)
    written = numeral[0].lower()
    # Spaces or apostrophes group the digits, so any other mark is the decimal one.
    digits = re.sub(r"^.*[\s'’]", "0", written, flags=re.S)
    clues = next((int(clue) for form, clue in _NUMERALS if form.fullmatch(digits)), None)
    if clues is None:
        return Kind.WORD, 0, Bound()
    mark: str | None = "," if clues & Clue.COMMA else "."
    money = re.search(_CURRENCY, text) is not None
    if clues & Clue.OPEN_COMMA:
        mark, clues = marks.with_comma, clues | (Clue.MONEY_COMMA if money else 0)
    elif clues & Clue.OPEN_POINT:
        mark, clues = marks.with_point, clues | (Clue.MONEY_POINT if money else 0)
    if mark is None:
        return Kind.AMBIGUOUS, clues, Bound()
    if clues and marks.required not in (None, mark):
        return Kind.OTHER_MARK, clues, Bound()
    if set(written) <= set(f"0123456789e+-{mark}"):
        style = Style.PLAIN if mark == "." else Style.COMMA
    else:
        style = Style.GROUPED_POINT if mark == "." else Style.GROUPED_COMMA
    first, last = (len(text[:position].encode()) for position in numeral.span())
    return Kind.VALUE, clues, Bound(sign, first, last, style)
