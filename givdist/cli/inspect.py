"""`givdist inspect`: how a table or a store reads."""

import json
from typing import Annotated, Any

import typer

from givdist.cli.table_options import with_table_options
from givdist.errors import clipped

MOST_COLUMNS = 200


@with_table_options
def inspect(
    source: Annotated[str, typer.Argument(metavar="INPUT", help="A table or a store.")],
    table: dict[str, Any],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")] = False,
) -> None:
    """Show how each column is read, and point out conventions that need a flag.

    Examples:

    givdist inspect soil.csv --index site

    givdist inspect lab.xlsx --sheet March --limit-row 3 --json
    """
    from givdist.inputs import as_matrix
    from givdist.parsing.inspection import inspect_matrix

    found = inspect_matrix(as_matrix(source, **table))
    print(json.dumps(found, indent=2) if as_json else "\n".join(_lines(found)))


def _lines(found: dict[str, Any]) -> list[str]:
    from givdist.data.notes import table_notes

    height, width = found["shape"]
    lines = [
        f"{height:,} rows by {width:,} columns: {found['exact']:,} exact cells, "
        f"{found['interval']:,} intervals and {found['missing']:,} gaps.",
        "",
        *_column_lines(found["columns"][:MOST_COLUMNS]),
    ]
    if width > MOST_COLUMNS:
        lines.append(f"and {width - MOST_COLUMNS:,} more columns, which --json lists")
    notes = [f"Row names: {found['index']!r}."] if found["index"] else []
    notes += table_notes(found, most=50)
    notes += [f"Check: {hint['message']}" for hint in found["hints"]]
    return [*lines, "", *notes] if notes else lines


def _column_lines(columns: list[dict[str, Any]]) -> list[str]:
    rows = [["column", "exact", "interval", "missing", "min", "max", "intervals"]]
    for column in columns:
        kinds = [_limits("<", column["below_limits"]), _limits(">", column["above_limits"])]
        kinds.append(f"{column['range']:,} ranges" if column["range"] else "")
        counts = [f"{column[kind]:,}" for kind in ("exact", "interval", "missing")]
        extremes = ["" if column[end] is None else f"{column[end]:.5g}" for end in ("min", "max")]
        rows.append([_shown(column["name"]), *counts, *extremes, " ".join(filter(None, kinds))])
    forms = ["{:<{}}", *["{:>{}}"] * 5, "{:<{}}"]
    if any(units := [_shown(column["unit"]) for column in columns]):
        forms.insert(1, "{:<{}}")
        rows = [[row[0], unit, *row[1:]] for row, unit in zip(rows, ["unit", *units], strict=True)]
    widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
    return ["  ".join(map(str.format, forms, row, widths, strict=True)).rstrip() for row in rows]


def _limits(sign: str, limits: list[float]) -> str:
    first = " ".join(f"{sign}{limit:g}" for limit in limits[:3])
    return f"{first} ..." if len(limits) > 3 else first


def _shown(name: str) -> str:
    """Control characters in a name must not reach the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in clipped(name))
