"""`givdist describe`."""

from functools import partial
from typing import Annotated, Any

import typer

from givdist.cli.loading import plan_analysis
from givdist.cli.table_options import with_table_options
from givdist.cli.work import Detach, Input, ModelPath, Overwrite, Scheduler, Seed, run
from givdist.errors import InputError, name_some

By = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME", help="A column that puts the rows in groups. May be repeated."),
]
Over = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=X", help="Add that column's share over X. May be repeated."),
]
MOST_PRINTED = 2000


@with_table_options
def describe(
    model: ModelPath,
    source: Input,
    table: dict[str, Any],
    output: Annotated[
        str | None,
        typer.Option(
            "--output", "-o", metavar="OUTPUT", help="A .csv, .xlsx or .parquet. Default: print."
        ),
    ] = None,
    by: By = None,
    over: Over = None,
    level: Annotated[
        float, typer.Option(metavar="SHARE", help="The confidence of the intervals.")
    ] = 0.9,
    draws: Annotated[int, typer.Option(min=2, metavar="N", help="How many tables to draw.")] = 20,
    seed: Seed = None,
    overwrite: Overwrite = False,
    scheduler: Scheduler = None,
    detach: Detach = False,
) -> None:
    """Give each column's mean, spread and quantiles, with intervals that allow for limits and gaps.

    Examples:

    givdist describe model.zarr soil.zarr --by state --over As=10 -o summary.xlsx

    givdist describe model.zarr lab.csv
    """
    settings = {"by": by, "over": thresholds(over), "level": level}
    settings |= {"n": draws, "random_state": seed or 0}
    analysis = partial(_describe, settings, output is None)
    work, footprint = plan_analysis(analysis, model, source, table, output, overwrite)
    run(work, f"describe {footprint.inputs[1]}", footprint, scheduler, detach)


def thresholds(over: list[str] | None) -> dict[str, float]:
    found: dict[str, float] = {}
    for item in over or ():
        name, _, number = item.rpartition("=")
        try:
            threshold = float(number if name else "")
        except ValueError:
            raise InputError(f"--over takes NAME=NUMBER, as in As=10, not {item!r}.") from None
        if found.setdefault(name, threshold) is not threshold:
            raise InputError(f"--over names {name!r} twice. Give one threshold for each column.")
    return found


def _describe(
    settings: dict[str, Any], prints: bool, model: Any, data: Any
) -> tuple[Any, list[str]]:
    from givdist.conclusions.summaries import describe

    summary = describe(model, data, **settings)
    marked = summary[summary["rests_on_model"]].index.unique("column")
    caution = (
        f"Figures for {name_some(marked)} rest almost wholly on the model, where "
        f"{'they are marked *' if prints else 'rests_on_model is True'}."
    )
    return summary, [_printed(summary) if prints else "", caution if len(marked) else ""]


def _printed(summary: Any) -> str:
    from givdist.tables.text import as_lines, digits_for, significant

    shown = summary.iloc[:MOST_PRINTED].drop(columns="missing_information")
    digits = list(map(digits_for, shown["estimate"], shown["upper"] - shown["lower"], strict=True))
    shown = shown.assign(
        **{
            end: list(map(significant, shown[end], digits, strict=True))
            for end in ("estimate", "lower", "upper")
        },
        measured=shown["measured"].map("{:.1%}".format),
        rests_on_model=shown["rests_on_model"].map({True: "*", False: ""}),
    )
    rest = len(summary) - len(shown)
    more = f"\n{rest:,} more lines are left out. Write them all with -o." if rest else ""
    return as_lines(shown.rename(columns={"rests_on_model": ""})) + more
