"""Flags for the estimators' settings."""

from enum import StrEnum
from typing import Annotated

import typer

from givdist.errors import InputError


class Scale(StrEnum):
    linear = "linear"
    log = "log"


ScaleFlag = Annotated[
    Scale, typer.Option(case_sensitive=False, help="The log scale suits concentrations and titres.")
]
NoFloor = Annotated[
    bool, typer.Option("--no-floor", help="Allow negative estimates, as for data already in logs.")
]
Level = Annotated[
    float, typer.Option(metavar="SHARE", help="The share of values that a range holds.")
]
Ranges = Annotated[
    bool, typer.Option("--ranges", help="In a CSV, add each column's std, lower and upper.")
]
TableOutput = Annotated[
    str, typer.Option("--output", "-o", metavar="OUTPUT", help="A .csv, .xlsx, .parquet or .zarr.")
]


def count_or_auto(flag: str, text: str) -> int | str:
    if text.lower() == "auto":
        return "auto"
    if not text.isdecimal() or int(text) < 1:
        raise InputError(f"{flag} takes a whole number of 1 or more, or auto, not {text!r}.")
    return int(text)
