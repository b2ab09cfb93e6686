"""The options of `read_table`. The command line makes its flags from this one list."""

# ruff: noqa: RUF009 (_option returns a dataclass field)

import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from difflib import get_close_matches
from numbers import Integral, Real
from typing import Any, Self

from givdist.errors import InputError, name_some, option

# The options that give one row's number.
ROW_OPTIONS = ("header_row", "limit_row", "unit_row")


def _option(metavar: str, description: str, *, repeats: bool = False) -> Any:
    return field(
        default=None, metadata={"metavar": metavar, "help": description, "repeats": repeats}
    )


def _switch(description: str) -> Any:
    return field(default=False, metadata={"metavar": None, "help": description, "repeats": False})


@dataclass(frozen=True)
class TableOptions:
    """How to read a table. Rows are numbered from 1, as a spreadsheet shows them."""

    index: Any = _option("NAME", "The column that names the rows.")
    columns: Any = _option(
        "FIRST:LAST", "The data columns: names and spans, with commas between.", repeats=True
    )
    labels: Any = _option("NAMES", "Columns to carry through, and not fit.", repeats=True)
    row: Any = _option("NAME", "Long form: the column that names each record's row.", repeats=True)
    column: Any = _option(
        "NAME", "Long form: the column that names each record's column.", repeats=True
    )
    value: Any = _option("NAME", "Long form: the column of values.")
    transpose: bool = _switch("The analytes are rows and the samples are columns.")
    sheet: Any = _option("NAME", "The workbook's sheet, by name or by number from 1.")
    header_row: Any = _option("N", "The row of column names; 0 if there is none.")
    skip_rows: Any = _option("N,N-M", "Rows to leave out, such as notes or totals.", repeats=True)
    separator: Any = _option("CHAR", "What separates cells, if not , ; | or tab.")
    encoding: Any = _option("NAME", "The text encoding if not UTF-8, such as cp1252 or utf-16.")
    decimal: Any = _option("MARK", "The decimal mark, '.' or ',', where the table leaves it open.")
    missing: Any = _option("TEXT", "A text or number that means a gap: -9999.", repeats=True)
    words: Any = _option("TEXT=CELL", "What a text means: '*=0-4', 'TNTC=>300'.", repeats=True)
    nondetect: Any = _option(
        "TEXT", "A text or number that means below the limit: 0, blank.", repeats=True
    )
    limit: Any = _option(
        "LIMIT", "The limit for BDL or ND: a number, NAME=NUMBER, a table or lowest.", repeats=True
    )
    limit_row: Any = _option("N", "The row that holds each column's limit.")
    limit_column: Any = _option("NAME", "The column of limits. '{}_lod' is one for each column.")
    limit_unit: Any = _option("NAME", "The column of the limits' units.")
    unit: Any = _option("NAME", "The column of units. '{}_unit' is one for each column.")
    unit_row: Any = _option("N", "The row of units, if it is not found; 0 if there is none.")
    sign: Any = _option(
        "NAME", "The column of qualifiers such as < or U. '{}_flag' is one for each.", repeats=True
    )
    uncertainty: Any = _option(
        "TABLE", "Each cell's standard deviation: a second table, or columns such as '{}_unc'."
    )
    uncertainty_sheet: Any = _option("NAME", "The workbook's sheet of uncertainties.")
    lower: Any = _option("NAME", "The columns of lower bounds, such as '{}_min'.")
    upper: Any = _option("NAME", "The columns of upper bounds, such as '{}_max'.")
    negative_below: bool = _switch("Read -0.5 as <0.5.")
    substituted: bool = _switch("Read a column's pile of half-limits as below the limit.")
    dilution: Any = _option("titre|mic", "Twofold steps: a titre of 8 is 8-16, an MIC of 8 is 4-8.")
    counts: bool = _switch("The cells are counts: <5 is 0 to 4, and >3 is 4 and up.")

    @classmethod
    def checked(cls, given: Mapping[str, Any]) -> Self:
        known = [each.name for each in fields(cls)]
        for name in given:
            if name not in known:
                raise InputError(f"read_table has no option {name!r}.{suggest(name, known)}")
        return cls(**given)

    def __post_init__(self) -> None:
        for name, allowed in (("decimal", (".", ",")), ("dilution", ("titre", "titer", "mic"))):
            if getattr(self, name) not in (None, *allowed):
                raise InputError(
                    f"{option(name)} must be one of {name_some(allowed)}, "
                    f"not {getattr(self, name)!r}."
                )
        if (self.lower is None) != (self.upper is None):
            raise InputError(f"{option('lower')} and {option('upper')} go together. Give both.")
        if self.limit_unit is not None and self.limit_column is None:
            raise InputError(f"{option('limit_unit')} needs {option('limit_column')}. Give both.")
        if self.words is not None and not isinstance(self.words, Mapping):
            raise InputError("words must be a mapping, such as {'*': '0-4'}.")
        if not self.is_long:
            return
        if self.row is None or self.column is None or (self.value is None) == (self.lower is None):
            raise InputError(
                f"A table in long form needs {long_form()}, or {option('lower')} and "
                f"{option('upper')} in place of the last. To choose the columns of a wide table, "
                f"use {option('columns')}."
            )
        for name in ("index", "columns", "limit_row", "transpose"):
            if getattr(self, name) is not None and getattr(self, name) is not False:
                raise InputError(f"{option(name)} is for wide tables only. Leave it out.")

    @property
    def is_long(self) -> bool:
        return any(name is not None for name in (self.row, self.column, self.value))

    def given(self) -> dict[str, Any]:
        return {name: v for name, v in vars(self).items() if v is not None and v is not False}

    def as_json(self) -> dict[str, Any]:
        """The options given, as JSON. A DataFrame is left out."""
        return {name: _json(v) for name, v in self.given().items() if not hasattr(v, "columns")}

    def row_number(self, name: str) -> int | None:
        given = getattr(self, name)
        if given is not None and not str(given).isdecimal():
            raise InputError(f"{option(name)} takes a row number, not {given!r}.")
        return None if given is None else int(given)

    @property
    def last_named_row(self) -> int:
        return max(self.row_number(name) or 0 for name in ROW_OPTIONS)

    def skipped_spans(self) -> list[tuple[int, int]]:
        """The first and last number of each run of rows to leave out."""
        spans = []
        for part in ",".join(map(str, as_list(self.skip_rows))).split(","):
            ends = [end.strip() for end in part.split("-", 1)]
            if all(end.isdecimal() for end in ends) and 0 < int(ends[0]) <= int(ends[-1]):
                spans.append((int(ends[0]), int(ends[-1])))
            elif part:
                raise InputError(
                    f"{option('skip_rows')} takes row numbers from 1, like 2,80-82, not {part!r}."
                )
        return spans


def _json(given: Any) -> Any:
    if given is None or isinstance(given, str | bool):
        return given
    if isinstance(given, os.PathLike):
        return os.fspath(given)
    if isinstance(given, Integral):
        return int(given)
    if isinstance(given, Real):
        return float(given) if math.isfinite(given) else str(given)
    if hasattr(given, "items"):
        return {str(key): _json(value) for key, value in given.items()}
    return [_json(item) for item in given] if isinstance(given, Iterable) else str(given)


def as_list(given: Any) -> list[Any]:
    if isinstance(given, Iterable) and not isinstance(given, str):
        return list(given)
    return [] if given is None else [given]


def long_form() -> str:
    return f"{option('row')}, {option('column')} and {option('value')}"


def suggest(mistyped: object, names: Iterable[object]) -> str:
    by_folded = {str(name).casefold(): str(name) for name in names}
    close = get_close_matches(str(mistyped).casefold(), list(by_folded)[:20_000], n=3)
    if close:
        return f" Did you mean {' or '.join(repr(by_folded[name]) for name in close)}?"
    return f" The choices are {name_some(by_folded.values(), 12)}."
