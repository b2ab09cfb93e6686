"""What may follow a number in a cell: a multiplier, a unit or a laboratory's qualifier."""

import re
from typing import NamedTuple

from givdist.data.units import read_unit
from givdist.parsing.qualifiers import LETTERS, NONDETECT, fold

_MULTIPLES = {"k": 1e3, "thousand": 1e3, "million": 1e6, "billion": 1e9}
_MONEY_MULTIPLES = _MULTIPLES | {"m": 1e6, "mn": 1e6, "b": 1e9, "bn": 1e9}
# Other single letters are more often part of a name, as in 4A or 1990s.
_LETTER_UNITS = "gmdhylL%‰°"


class Suffix(NamedTuple):
    multiple: float = 1.0
    unit: str = ""
    qualified: bool = False
    undetected: bool = False


def read_suffix(text: str, spaced: bool, money: bool, interval: bool) -> Suffix | None:
    """None if the text is none of those. `spaced` is whether it stands apart from its number."""
    if not text:
        return Suffix()
    word = fold(text).rstrip("€£$")
    # With no currency, 5K may be a race, and 5 K a temperature or a qualifier.
    unclear = not money and word == "k" and (spaced or (text == "K" and not interval))
    if word in (_MONEY_MULTIPLES if money else _MULTIPLES) and not unclear:
        return Suffix(_MONEY_MULTIPLES[word])
    words = text.split()
    for qualifier, rest in (
        (words[-1], text.removesuffix(words[-1])),
        (words[0], text[len(words[0]) :]),
    ):
        code, unit = fold(qualifier).strip("()[]"), rest.strip()
        # The nd of 2nd is no qualifier.
        apart = spaced or qualifier != text or qualifier[0] in "(["
        undetected = apart and NONDETECT.fullmatch(code) is not None
        if (undetected or LETTERS.fullmatch(code)) and (not unit or _is_unit(unit, True)):
            return Suffix(1.0, unit, True, undetected or "u" in code)
    return Suffix(unit=text) if _is_unit(text, spaced or interval) else None


def _is_unit(text: str, apart: bool) -> bool:
    if len(text) == 1 and not (text in _LETTER_UNITS and (apart or not text.isalpha())):
        return False
    # 1/2 in and 120/80 mmHg are not so many per 2 in or per 80 mmHg.
    return read_unit(text).known and not re.match(r"/?\s*[0-9]", text)
