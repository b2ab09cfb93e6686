"""The `--bounds` flag."""

from typing import Annotated

import typer

from givdist.errors import InputError

BoundsFlag = Annotated[
    list[str] | None,
    typer.Option(
        "--bounds",
        metavar="COLUMN=LEAST:MOST",
        help="Keep a column's estimates inside, as in age=18:100. Either end may be blank.",
    ),
]


def parse_bounds(texts: list[str] | None) -> dict[str, tuple[float | None, float | None]] | None:
    found = {}
    for text in texts or ():
        name, _, span = text.rpartition("=")
        try:
            least, most = (float(end) if end.strip() else None for end in span.split(":"))
        except ValueError:
            name = ""
        if not name:
            raise InputError(
                f"--bounds takes a column and two ends, like age=18:100, not {text!r}."
            )
        found[name.strip()] = (least, most)
    return found or None
