"""`givdist bootstrap`."""

from functools import partial
from typing import Annotated, Any

import typer

from givdist.cli.loading import plan_analysis
from givdist.cli.settings import count_or_auto
from givdist.cli.table_options import with_table_options
from givdist.cli.work import Detach, Input, ModelPath, Overwrite, Scheduler, Seed, run

Total = Annotated[
    str | None, typer.Option(metavar="NAME", help="The column to apportion, such as the mass.")
]
MOST_PRINTED = 200


@with_table_options
def bootstrap(
    model: ModelPath,
    source: Input,
    table: dict[str, Any],
    output: Annotated[
        str | None,
        typer.Option("--output", "-o", metavar="OUTPUT", help="Also a .csv, .xlsx or .parquet."),
    ] = None,
    refits: Annotated[
        int, typer.Option("--refits", "-n", min=1, metavar="N", help="How many times to refit.")
    ] = 100,
    level: Annotated[
        float, typer.Option(metavar="SHARE", help="The share of refits that a range holds.")
    ] = 0.9,
    block: Annotated[
        str, typer.Option(metavar="N|auto", help="How many consecutive rows are drawn together.")
    ] = "auto",
    seed: Seed = None,
    overwrite: Overwrite = False,
    scheduler: Scheduler = None,
    detach: Detach = False,
) -> None:
    """Refit on resampled rows: how often each component comes back, and its shares' ranges.

    Examples:

    givdist bootstrap model.zarr air.csv

    givdist bootstrap model.zarr air.csv --refits 500 -o ranges.xlsx
    """
    settings = {"n": refits, "level": level, "block": count_or_auto("--block", block)}
    settings |= {"random_state": seed or 0}
    analysis = partial(_bootstrap, settings)
    work, footprint = plan_analysis(analysis, model, source, table, output, overwrite)
    run(work, f"bootstrap {footprint.inputs[0]}", footprint, scheduler, detach)


def _bootstrap(settings: dict[str, Any], model: Any, data: Any) -> tuple[Any, list[str]]:
    import pandas as pd

    from givdist.nmf.bootstrap import bootstrap
    from givdist.report.sources import Apportionment
    from givdist.tables.text import as_lines

    result = bootstrap(model, data, **settings)
    sources, shares = Apportionment(model, None, result), model.shares()
    shown = [
        (100 * each[:MOST_PRINTED]).map("{:.0f}".format)
        for each in (shares, result.lower, result.upper)
    ]
    ranges = (shown[0] + " (" + shown[1] + "-" + shown[2] + ")").set_axis(sources.names, axis=1)
    matched = pd.DataFrame(
        {"matched": result.matched.map("{:.0%}".format).to_numpy()}, sources.names
    )
    rest = len(shares) - len(ranges)
    lines = [
        f"Each {sources.noun}'s share of each column in %, with its {result.level:.0%} range:",
        as_lines(ranges.rename_axis(index=None, columns=None)),
        f"{rest:,} more columns are left out." if rest else "",
        f"\n{as_lines(matched)}\n\n{sources.stability()}",
    ]
    parts = {"share": shares, "lower": result.lower, "upper": result.upper}
    index = pd.MultiIndex.from_product(
        [shares.columns, shares.index], names=["component", "column"]
    )
    long = pd.DataFrame({name: part.to_numpy().T.ravel() for name, part in parts.items()}, index)
    return long.assign(matched=result.matched.to_numpy().repeat(len(shares))), lines
