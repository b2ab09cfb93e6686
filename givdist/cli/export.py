"""`givdist export`."""

from typing import Annotated

import typer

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
    overwrite: Overwrite = False,
) -> None:
    """Write a model's row factors and components as .csv, .xlsx, .parquet or .zarr tables.

    Examples:

    givdist export model.zarr --rows scores.csv --components components.csv

    givdist export model.zarr --components components.xlsx
    """
    from givdist.models import load_model
    from givdist.report.tables import export_factors
    from givdist.runtime.footprint import Footprint

    footprint = Footprint([model], [rows, components], overwrite=overwrite)
    with footprint.claim():
        export_factors(load_model(model), rows, components, overwrite)
    for output in footprint.outputs:
        print(f"Wrote {output}")
