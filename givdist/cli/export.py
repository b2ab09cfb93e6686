"""`givdist export`."""

from typing import Annotated

import typer

from givdist.cli.bootstrap import Total
from givdist.cli.work import ModelPath, Overwrite


def export(
    model: ModelPath,
    rows: Annotated[
        str | None, typer.Option(metavar="OUTPUT", help="Where to write each row's scores.")
    ] = None,
    components: Annotated[
        str | None,
        typer.Option(metavar="OUTPUT", help="Where to write each column's weights and noise."),
    ] = None,
    shares: Annotated[
        str | None,
        typer.Option(
            metavar="OUTPUT", help="Where to write each component's share of each column."
        ),
    ] = None,
    contributions: Annotated[
        str | None,
        typer.Option(metavar="OUTPUT", help="Where to write what each adds to --total, by row."),
    ] = None,
    total: Total = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a model's factors, shares or contributions as .csv, .xlsx, .parquet or .zarr tables.

    Examples:

    givdist export model.zarr --rows scores.csv --components components.csv

    givdist export model.zarr --shares shares.xlsx --contributions daily.xlsx --total PM2.5
    """
    from givdist.models import load_model
    from givdist.report.tables import export_factors
    from givdist.runtime.footprint import Footprint

    footprint = Footprint([model], [rows, components, shares, contributions], overwrite=overwrite)
    with footprint.claim():
        export_factors(
            load_model(model),
            rows,
            components,
            overwrite,
            shares=shares,
            contributions=contributions,
            total=total,
        )
    for output in footprint.outputs:
        print(f"Wrote {output}")
