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

from givdist.data.units import LONGEST_UNIT, read_unit
from givdist.parsing.qualifiers import GAPS, NONDETECT, fold
from givdist.parsing.suffixes import Suffix, read_suffix

# No number or range is longer, and the bound keeps the patterns quick on any text.
LONGEST_READING = 400


class Kind(IntEnum):
    """What a cell holds. From `NONDETECT` on, it cannot be used as it is."""

    VALUE = 0
    BLANK = 1
    GAP = 2
    NONDETECT = 3
    WORD = 4
    DECORATED = 5  # a number with a remark
    AMBIGUOUS = 6
    OTHER_MARK = 7
    REVERSED = 8
    INFINITE = 9
    BAD_SIGN = 10
    NOT_A_BOUND = 11
    NOT_A_STEP = 12
    NO_COUNT = 13
    OTHER_UNIT = 14
    NO_UNIT = 15
    OTHER_LIMIT_UNIT = 16
    NO_LIMIT_UNIT = 17
    BAD_SIGMA = 18
    OTHER_SIGMA_UNIT = 19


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
    """A numeral's bytes in the cell, and its signed multiple. With none, `factor` is the bound."""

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
    sigma: Bound = Bound()
    # Its bytes within the cell, since a unit too may hold digits.
    unit: tuple[int, int] = (0, 0)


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


# A suffix is as short as it can be, and `suffixes.py` then says whether it means anything.
_SUFFIX = rf"(?:[^\W\d]|[%‰°(\[#/]).{{0,{LONGEST_UNIT}}}?"
_FIRST, _LAST = f"(?P<first>{_SUFFIX})??", f"(?P<last>{_SUFFIX})??"
_LO, _HI = f"(?P<lo>{_AMOUNT})", f"(?P<hi>{_AMOUNT})"
_AND = "(?:or|and|&)"
_FORMS = [
    _pattern(form)
    for form in (
        f"(?:= )?(?P<exact>{_AMOUNT})",
        f"(?:{_BELOW}) {_HI} {_LAST}",
        f"(?:{_ABOVE}) {_LO} {_LAST}",
        f"{_LO} {_FIRST} (?:{_TO}) {_HI} {_LAST}",
        rf"{_LO} {_FIRST} (?:\+|{_AND} (?:more|up|over|above|older|higher|greater)) {_LAST}",
        f"{_HI} {_FIRST} {_AND} (?:less|fewer|under|below|younger|lower) {_LAST}",
        f"between {_LO} {_FIRST} and {_HI} {_LAST}",
        # A comma with no space after it separates the ends only if it is the only comma.
        rf"{_OPENING} (?P<lo>{_END}) (?:;|,\s) (?P<hi>{_END}) {_CLOSING} {_LAST}",
        rf"(?=[^,]*,[^,]*$){_OPENING} (?P<lo>{_END}) , (?P<hi>{_END}) {_CLOSING} {_LAST}",
        rf"(?P<word>[^0-9(\[]{{2,30}}?)(?P<open_hi> (?:(?P<round>[(\[])(?: <)?|<|@|\sat)) "
        rf"{_HI} {_LAST} (?(round)[)\]])",
        rf"(?P<round>\()? (?P<exact>{_AMOUNT}) {_FIRST} (?P<inner>\()? (?:±|\+ /? [-−]) "
        rf"(?P<sigma>{_AMOUNT}) (?(round)\))(?(inner)\)) {_LAST}",
        f"(?:= )?(?P<exact>{_AMOUNT}) {_LAST}",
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
        if not word or GAPS.fullmatch(word):
            return Spelling(Kind.GAP if word else Kind.BLANK)
        if _is_nondetect(word):
            return Spelling(Kind.NONDETECT)
    if not _YEAR_AND_MONTH.fullmatch(text):
        for match in filter(None, (form.fullmatch(text) for form in _FORMS)):
            if spelling := _read_match(match, marks):
                return spelling
    return Spelling(Kind.DECORATED if _DECORATED.fullmatch(text) else Kind.WORD)


def _is_nondetect(text: str) -> bool:
    return NONDETECT.fullmatch(fold(text).replace(".", "")) is not None


def _read_match(match: re.Match[str], marks: Marks) -> Spelling | None:
    """None if the words around the numbers make no sense in this form."""
    text, parts = match.string, {name: part for name, part in match.groupdict().items() if part}
    first, last = (_suffix(match, name) for name in ("first", "last"))
    if first is None or last is None or not _is_nondetect(parts.get("word", "ND")):
        return None
    if first.qualified or (last.undetected and parts.keys() & {"lo", "sigma"}):
        return None
    if first.unit and last.unit and read_unit(first.unit) != read_unit(last.unit):
        return None
    # The 5% of 4.2 ± 5% may be the unit of both numbers, or a share of the first.
    if "sigma" in parts and last.unit == "%" and not (first.unit or "round" in parts):
        return None
    multiples = _multiples(parts, first, last)
    if multiples is None:
        return None
    numbers = {"lo": Bound(-math.inf), "hi": Bound(math.inf), "sigma": Bound()}
    kind, clues = Kind.VALUE, 0
    for name, multiple in multiples.items():
        own_kind, own_clues, number = _read_amount(text, *match.span(name), marks)
        numbers[name] = number._replace(factor=number.factor * multiple)
        kind, clues = max(kind, own_kind), clues | own_clues
    unit, holder = (last.unit, "last") if last.unit else (first.unit, "first")
    start = text.index(unit, match.start(holder)) if unit else 0
    span = _bytes_before(text, start), _bytes_before(text, start + len(unit))
    if kind != Kind.VALUE:
        return Spelling(kind, clues, unit=span)
    lo, hi = numbers.get("exact", numbers["lo"]), numbers.get("exact", numbers["hi"])
    left_out = Open.LO * ("open_lo" in parts) + Open.HI * ("open_hi" in parts)
    if last.undetected and "exact" in parts:
        lo, left_out = numbers["lo"], Open.HI
    return Spelling(kind, clues, left_out, lo, hi, numbers["sigma"], span)


def _suffix(match: re.Match[str], name: str) -> Suffix | None:
    if not (written := match.groupdict().get(name)):
        return Suffix()
    spaced = match.string[match.start(name) - 1].isspace()
    money = re.search(_CURRENCY, match.string) is not None
    return read_suffix(written.strip(), spaced, money, "exact" not in match.groupdict())


def _multiples(parts: dict[str, str], first: Suffix, last: Suffix) -> dict[str, float] | None:
    """What each number is multiplied by. None where the cell leaves that open."""
    names = [name for name in ("exact", "lo", "hi", "sigma") if name in parts]
    if len(names) == 1:
        return {names[0]: first.multiple * last.multiple}
    multiple = first.multiple
    if multiple == 1 != last.multiple:
        low, high = (re.findall("[0-9][0-9,]*", parts[name]) or [""] for name in names)
        # $500-$1k starts at 500, and $25-50k at 25,000. $25-$50k could be either.
        if len(low[0]) <= len(high[0]) and low[0] != "0":
            if re.match(_CURRENCY, parts[names[1]]):
                return None
            multiple = last.multiple
    return dict(zip(names, (multiple, last.multiple), strict=True))


def _bytes_before(text: str, position: int) -> int:
    return len(text[:position].encode())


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
    first, last = (_bytes_before(text, position) for position in numeral.span())
    return Kind.VALUE, clues, Bound(sign, first, last, style)
