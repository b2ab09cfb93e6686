"""Units as laboratories write them, and the factors between them.

Pint does the arithmetic. Its own parser is not used on users' text: it would take `MG/L` for
megagauss, `ppt` for picopints and the `rd` of `3rd` for a rod.
"""

import re
import unicodedata
from collections.abc import Hashable, Mapping
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from givdist.errors import InputError

UNIT = "unit"
LONGEST_UNIT = 48

_PREFIXES = {"f": "femto", "p": "pico", "n": "nano", "u": "micro", "mc": "micro", "m": "milli"}
_PREFIXES |= {"c": "centi", "d": "deci", "h": "hecto", "k": "kilo"}
# Each symbol with the prefixes that it is seen with, and Pint's name for it.
_PREFIXED = {
    "g": ("f p n u mc m k", "gram"),
    "l": ("f n u m c d", "liter"),
    "m": ("n u m c d k", "meter"),
    "mol": ("f p n u m c", "mole"),
    "eq": ("u m", "equivalent"),
    "s": ("u m d", "siemens"),
    "mho": ("u m", "siemens"),
    "bq": ("m k", "becquerel"),
    "ci": ("p n u", "curie"),
    "v": ("m", "volt"),
    "pa": ("h k", "pascal"),
    "bar": ("m", "bar"),
    "iu": ("u m k", "international_unit"),
    "u": ("m k", "enzyme_unit"),
}
_WORDS = {
    "year": "year yr y jahre ans años anos anni",
    "month": "month",
    "week": "week wk",
    "day": "day d",
    "hour": "hour hr h",
    "minute": "minute min",
    "second": "second sec",
    "gram": "gram",
    "kilogram": "kilogram",
    "pound": "pound lb",
    "ounce": "ounce oz",
    "liter": "liter litre",
    "gallon": "gallon gal",
    "meter": "meter metre",
    "inch": "inch inches in",
    "foot": "foot feet ft",
    "mile": "mile",
    "hectare": "hectare ha",
    "acre": "acre",
    "mmHg": "mmhg",
    "colony": "cfu",
    "probable_number": "mpn",
    "item": "# count cell copy copies",
}
_SYMBOLS = {
    prefix + symbol: _PREFIXES.get(prefix, "") + name
    for symbol, (prefixes, name) in _PREFIXED.items()
    for prefix in ["", *prefixes.split()]
} | {
    word + plural: name
    for name, words in _WORDS.items()
    for word in words.split()
    for plural in ("", "s")[: 1 + (len(word) > 1)]
}
_SYMBOLS |= {"mhos": "siemens", "umhos": "microsiemens", "mmhos": "millisiemens"}
_OWN_DIMENSIONS = ("equivalent", "international_unit", "colony", "probable_number", "item")
# Parts are by mass, so that they convert to mg/kg, and not to mmol/mol or mg/L.
_ALIASES = {"%": "g/100g", "percent": "g/100g", "wt%": "g/100g", "‰": "g/kg", "ppm": "mg/kg"}
_ALIASES |= {"ppb": "ug/kg", "cfs": "ft3/s"}
# Units that convert to no other.
_ALONE = re.compile(r"(?:°|deg(?:rees?)?)[cf]?|[nfj]tu|fnu|psu|pp[mb]v|ppt|mph|bpm|kcal")
_NONE = {"", "-", "--", "none", "na", "n/a", "nan", "unitless", "stdunits", "su", "s.u.", "phunits"}
_MOLAR = re.compile("[pnuμm]M")
_TERM = re.compile(r"(?:(10\^[0-9]{1,2}|[0-9]{1,4}) ?)?([^\W\d]+|#)\^?(-?[0-9])?")
# What the amount is an amount of. Units convert only if this is the same.
_BASIS = re.compile(
    r"(?<=\S)(?: as ?(\w+)| ?\(?\b(dry|wet|dw|ww|fw|sat)(?:uration|\.? ?w(?:eigh)?t\.?)?\)?)$"
)
_REMARK = re.compile(r" ?(?:@|at) ?[0-9]{2} ?(?:°|deg)? ?c$| old$| of age$")


class Unit(NamedTuple):
    """Terms of a multiple, Pint's name and a power. An unknown unit is all in its `basis`."""

    terms: tuple[tuple[float, str, int], ...] = ()
    basis: str = ""
    known: bool = False


def units_of(data: xr.Dataset) -> list[str] | None:
    """Each column's unit, which is "" if it has none. None if no column has one."""
    if UNIT not in data.coords or data[UNIT].dims != ("column",):
        return None
    return [str(unit) for unit in data[UNIT].values]


def in_units(data: xr.Dataset, wanted: Mapping[Any, str]) -> xr.Dataset:
    """`data` in the units `wanted`, by column. A column with no unit on either side is kept."""
    if (units := units_of(data)) is None:
        return data
    factors = np.ones(len(units))
    for at, name in enumerate(data.get_index("column")):
        if units[at] and (target := wanted.get(name)):
            if (factor := factor_between(units[at], target)) is None:
                raise InputError(
                    f"The column {name!r} is in {units[at]!r}, which does not convert to "
                    f"{target!r}. Give it in that unit."
                )
            factors[at], units[at] = factor, target
    if (factors != 1).any():
        factors = factors.astype(data["lo"].dtype)
        scale = xr.Variable("column", factors)
        if "cell_column" in data:
            columns = data["cell_column"].variable
            scale = xr.apply_ufunc(
                factors.take, columns, dask="parallelized", output_dtypes=[factors.dtype]
            )
        data = data.assign({n: data[n] * scale for n in ("lo", "hi", "sigma") if n in data})
    return data.assign_coords({UNIT: ("column", np.array(units, object))})


def tidy(text: str) -> str:
    """A unit as it is shown: without brackets around it, and "" if it says that there is none."""
    text = " ".join(text.split())
    if text[:1] + text[-1:] in ("()", "[]"):
        text = text[1:-1].strip()
    return "" if text.replace(" ", "").casefold() in _NONE else text


@lru_cache(maxsize=4096)
def read_unit(text: str) -> Unit:
    written = unicodedata.normalize("NFKC", tidy(text).replace("º", "°"))
    if _MOLAR.fullmatch(written):  # only its letter case tells mM from mm
        written = f"{written[0]}mol/l"
    elif written.startswith(("Mg/ha", "Mg ha")):
        written = f"1000k{written[1:]}"
    folded = _REMARK.sub("", written.casefold().replace("μ", "u").replace("−", "-"))
    basis = ""
    if len(folded) <= LONGEST_UNIT and (found := _BASIS.search(folded)):
        basis = found[1] or {"dw": "dry", "ww": "wet", "fw": "wet"}.get(found[2], found[2])
        folded = folded[: found.start()]
    joined = folded.replace(" ", "")
    if len(folded) > LONGEST_UNIT or not folded:
        return Unit(basis=joined)
    if _ALONE.fullmatch(joined):
        return Unit(basis=re.sub("^deg(rees?)?", "°", joined) + basis, known=True)
    parts = re.split(r" ?/ ?| per ", _ALIASES.get(joined, re.sub("^(?:1 ?)?/|^per ", "#/", folded)))
    terms = [_terms(part, -1 if at else 1) for at, part in enumerate(parts)]
    if not all(terms) or terms[0][0][2] < 0:
        # Such as mg N/L, or fibres/L.
        known = any(terms) and len(parts) > 1 and all(map(_is_wordlike, parts))
        return Unit(basis=joined + basis, known=known)
    first, *rest = (term for part in terms for term in part)
    # An s is a siemens only in a conductivity, as in mS/cm.
    conductivity = "mho" in folded or (len(rest) == 1 and rest[0][1].endswith("meter"))
    timed = [
        (size, name.replace("siemens", "second"), power) for size, name, power in [first, *rest]
    ]
    return Unit((first, *rest) if conductivity else tuple(timed), basis, True)


def _is_wordlike(part: str) -> bool:
    word = re.fullmatch(r"(?:[0-9]{1,4} ?)?([^\W\d]{1,12}|#)[0-9]?( [^\W\d]\w{0,9})?", part)
    return word is not None and (word[1] in _SYMBOLS or (len(word[1]) > 1 and not word[2]))


def _terms(text: str, sign: int) -> list[tuple[float, str, int]]:
    """The terms of a product such as `mg L-1`. None of them, if any is unknown."""
    terms: list[tuple[float, str, int]] = []
    for word in re.split(r"(?<![0-9])[ .·*]|(?<=[a-z-][0-9])[ .·*]", text):
        term = _TERM.fullmatch(word)
        if term is None or term[2] not in _SYMBOLS or (terms and not term[3]):
            return []
        multiple = term[1] or "1"
        size = 10.0 ** int(multiple[3:]) if "^" in multiple else float(multiple)
        terms.append((size, _SYMBOLS[term[2]], sign * int(term[3] or 1)))
    return terms if all(size for size, _, _ in terms) else []


def factor_between(source: str, target: str, *, implied: bool = False) -> float | None:
    """What a number in `source` is multiplied by, to be in `target`. None if nothing will do.

    With `implied`, a plain `mg/L` takes the basis of a target such as `µg/L as N`.
    """
    given, wanted = read_unit(source), read_unit(target)
    if implied and given.terms and wanted.terms and not given.basis:
        given = given._replace(basis=wanted.basis)
    if given == wanted:
        return 1.0
    (quantity, size), (other, target_size) = _measure(given), _measure(wanted)
    # Rounded, so that a power of ten is exactly one.
    return float(f"{size / target_size:.14g}") if quantity == other else None


@lru_cache(maxsize=4096)
def _measure(unit: Unit) -> tuple[Hashable, float]:
    """The dimensions above and below the line are kept apart, since g/g is not mol/mol."""
    if not unit.terms:
        return unit.basis, 1.0
    registry = _registry()
    above, below = registry.Quantity(1.0), registry.Quantity(1.0)
    for multiple, name, power in unit.terms:
        term = registry.Quantity(multiple, name).to_base_units() ** abs(power)
        above, below = (above * term, below) if power > 0 else (above, below * term)
    return (above.units, below.units, unit.basis), above.magnitude / below.magnitude


@cache
def _registry() -> Any:
    import pint

    registry: Any = pint.UnitRegistry()
    for name in _OWN_DIMENSIONS:
        registry.define(f"{name} = [{name}]")
    return registry
