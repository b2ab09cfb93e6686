"""What the signs, qualifiers and conditions beside a result say about it."""

import re
from enum import IntEnum
from functools import lru_cache


class Flag(IntEnum):
    """Of several flags on one result, the highest holds."""

    NONE = 0
    EXACT = 1
    ESTIMATE = 2  # exact if there is a number, and otherwise below the limit
    AT_MOST = 3
    BELOW = 4
    UNQUANTIFIED = 5  # seen, but below the limit; any number with it may be a guess
    UNDETECTED = 6
    AT_LEAST = 7
    ABOVE = 8
    ABSENT = 9  # no result was got
    REJECTED = 10
    UNKNOWN = 11


BELOW = (Flag.AT_MOST, Flag.BELOW, Flag.UNQUANTIFIED, Flag.UNDETECTED)
ABOVE = (Flag.AT_LEAST, Flag.ABOVE)
SIGNS = {
    sign: flag
    for flag, signs in (
        (Flag.EXACT, "= =="),
        (Flag.BELOW, "<"),
        (Flag.AT_MOST, "<= =< ≤"),
        (Flag.ABOVE, ">"),
        (Flag.AT_LEAST, ">= => ≥"),
    )
    for sign in signs.split()
}
NO_RESULT = r"not(?:reported|analy[sz]ed|sampled|measured|tested)|nosample"
GAPS = re.compile(rf"na|n/a|n\.a\.|nan|null|#n/a|n\.s\.|<na>|{NO_RESULT}")
NONDETECT = re.compile(
    r"(?:<=?|≤|below|lessthan)(?:lo[dqr]|lloq|l[dq]|m?dl|[mp]ql|m?rl"
    r"|(?:method)?detection(?:limit)?|(?:reporting|quanti(?:fic|t)ation)limit)"
    r"|b[dqr]l|bl[dq]|blo[dq]|nd|no[nt]-?detect(?:ed)?"
)
# The letters of the US EPA's contract laboratories: U is undetected and J is an estimate. The rest
# tell of blanks, dilutions, calibration and holding times, and leave the number as it is.
_REMARKS = "[bdehpq*]"
LETTERS = re.compile(rf"{_REMARKS}{{0,2}}(?:uj?|ju?|nj){_REMARKS}{{0,2}}[+-]?")
# The conditions are those of the Water Quality Exchange's list, and of older STORET exports.
_PHRASES = [
    (flag, re.compile(pattern))
    for flag, pattern in (
        (Flag.ABSENT, rf"{NO_RESULT}|unabletomeasure"),
        (Flag.NONE, rf"{GAPS.pattern}|none|-|"),
        (Flag.ESTIMATE, r"betweeninstdetectandquantlimit|ltgte"),
        (
            Flag.UNQUANTIFIED,
            r"(?:present)?belowquanti(?:fic|t)ationlimit|detectednotquantified|\*?present<ql|trace"
            r"|bql|dnq",
        ),
        (
            Flag.UNDETECTED,
            rf"\*?(?:{NONDETECT.pattern})|notdetectedat\w+limit|below[\w-]+limit|notpresent"
            r"|undetected",
        ),
        (Flag.BELOW, "lt|lessthan"),
        (
            Flag.ABOVE,
            r"gt|greaterthan|(?:present)?abovequanti(?:fic|t)ationlimit|aboveoperatingrange"
            r"|\*?present>ql",
        ),
        (Flag.REJECTED, "u?r|rejected"),
        (Flag.EXACT, rf"{_REMARKS}{{1,3}}|est|estimated?|detect(?:ed)?|valuedecensored"),
    )
]
_SPACES = re.compile(r"[\s\u200b\ufeff]")


def fold(text: str) -> str:
    """The text without spaces or letter case, which never change its meaning."""
    return _SPACES.sub("", text).casefold()


def codes_in(text: str) -> list[str]:
    """The flags of a cell that may list several, as `J;H` does."""
    return [fold(code) for code in re.split("[;,|]", text)]


@lru_cache(maxsize=4096)
def read_flag(text: str) -> Flag:
    flag = max(map(read_code, codes_in(text)))
    if flag == Flag.UNKNOWN and len(words := text.split()) > 1:
        return max(read_code(fold(word).strip(";,")) for word in words)
    return flag


def read_code(code: str) -> Flag:
    if code in SIGNS:
        return SIGNS[code]
    if LETTERS.fullmatch(code):
        return Flag.UNDETECTED if "u" in code else Flag.EXACT
    code = code.replace(".", "") if not GAPS.fullmatch(code) else code
    return next((flag for flag, form in _PHRASES if form.fullmatch(code)), Flag.UNKNOWN)
