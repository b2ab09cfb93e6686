"""`givdist report`."""

from functools import partial
from typing import Annotated, Any

import typer

from givdist.cli.bootstrap import Total
from givdist.cli.describe import By, Over, thresholds
from givdist.cli.loading import load
from givdist.cli.table_options import with_table_options
from givdist.cli.work import Detach, ModelPath, Overwrite, Scheduler, Seed, run
from givdist.errors import InputError


@with_table_options
def report(
    model: ModelPath,
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="PAGE", help="The .html file to write.")
    ],
    table: dict[str, Any],
    source: Annotated[
        str | None,
        typer.Argument(metavar="INPUT", help="The table or store, to judge the model by."),
    ] = None,
    total: Total = None,
    bootstrap: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Test the components on N refits. 100 is usual."),
    ] = None,
    by: By = None,
    over: Over = None,
    seed: Seed = None,
    overwrite: Overwrite = False,
    scheduler: Scheduler = None,
    detach: Detach = False,
) -> None:
    """Write one web page on what a model found, and how far to trust it.

    A model holds none of the table's cells, so the plots of the data need INPUT.

    Examples:

    givdist report model.zarr soil.zarr -o report.html --by state --over As=10

    givdist report model.zarr air.csv -o report.html --total PM2.5 --bootstrap 100
    """
    if table and source is None:
        raise InputError("The flags for reading a table need a table. Give INPUT after MODEL.")
    from givdist.report.page import check_report_name
    from givdist.runtime.footprint import Footprint
    from givdist.store.location import resolve

    check_report_name(output)
    model, output, source = resolve(model), resolve(output), source and resolve(source)
    parts = {"total": total, "bootstrap": bootstrap, "by": by, "over": thresholds(over)}
    parts |= {"random_state": seed or 0}
    work = partial(_report, model, source, table, parts, output, overwrite)
    footprint = Footprint([model, source, table], [output], overwrite=overwrite)
    run(work, f"report {model} to {output}", footprint, scheduler, detach)


def _report(
    model: str,
    source: str | None,
    table: dict[str, Any],
    parts: dict[str, Any],
    output: str,
    overwrite: bool,
) -> str:
    from givdist.report.page import write_report

    loaded = load(model, source, table)
    write_report(loaded.model, output, loaded.data, overwrite, **parts)
    return loaded.output(f"Wrote {output}")
