"""Tables and numbers for people to read."""

import numpy as np
import pandas as pd

from givdist.parsing.raw import as_text


def significant(number: float, digits: int = 3) -> str:
    """A number to a few digits, without an exponent unless it is extreme. NaN is blank."""
    if np.isnan(number):
        return ""
    if number == 0 or not 1e-5 <= abs(number) < 1e12:
        return f"{number:.{digits}g}"
    rounded = float(f"{number:.{digits}g}")
    return f"{number:,.{max(0, digits - 1 - int(np.floor(np.log10(abs(rounded)))))}f}"


def digits_for(estimate: float, width: float) -> int:
    """Three significant digits, or as many as tell the ends of an interval that wide apart."""
    if not 0 < width < abs(estimate) < np.inf:
        return 3
    return int(np.clip(1 + np.floor(np.log10(abs(estimate))) - np.floor(np.log10(width)), 3, 12))


def short(label: object, most: int = 24) -> str:
    """A label on one line. A long one loses its middle, since names often differ at the end."""
    text = as_text(label)
    if len(text) > most:
        text = f"{text[: most // 2]}…{text[-((most - 1) // 2) :]}"
    return "".join(each if each.isprintable() else " " for each in text)


def as_lines(table: pd.DataFrame) -> str:
    """A table for a terminal, to which no label can send a control code."""

    def shown(label: object) -> str:
        return short(label, 60)

    table = table.map(shown).rename(index=shown, columns=shown)
    return table.rename_axis([name and shown(name) for name in table.index.names]).to_string()


def percent(share: float) -> str:
    """Never 100% for a fit that is merely close, and 0% for one that is worse than no model."""
    return f"{max(share, 0):.0%}" if share < 0.995 or share == 1 else "over 99%"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(names: list[str], most: int = 8) -> str:
    """The first few names, as a sentence lists them."""
    names = names if len(names) <= most else [*names[:most], f"{len(names) - most:,} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
