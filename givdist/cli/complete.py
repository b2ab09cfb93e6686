"""`givdist complete`."""

from functools import partial
from typing import Any

from givdist.cli.settings import Level, Ranges, TableOutput
from givdist.cli.table_options import with_table_options
from givdist.cli.work import Detach, Input, ModelPath, Overwrite, Scheduler, run


@with_table_options
def complete(
    model: ModelPath,
    source: Input,
    output: TableOutput,
    table: dict[str, Any],
    level: Level = 0.9,
    ranges: Ranges = False,
    overwrite: Overwrite = False,
    scheduler: Scheduler = None,
    detach: Detach = False,
) -> None:
    """Estimate every interval and gap of a table or store, with a fitted model.

    Examples:

    givdist complete model.zarr soil.zarr -o filled.csv

    givdist complete model.zarr new.csv -o filled.xlsx --index site --columns Ag:Zn
    """
    from givdist.runtime.footprint import Footprint
    from givdist.store.location import resolve

    model, source, output = resolve(model), resolve(source), resolve(output)
    footprint = Footprint([model, source, table], [output], overwrite=overwrite)
    work = partial(_complete, model, source, table, output, level, ranges, overwrite)
    run(work, f"complete {source} to {output}", footprint, scheduler, detach)


def _complete(
    model: str,
    source: str,
    table: dict[str, Any],
    output: str,
    level: float,
    ranges: bool,
    overwrite: bool,
) -> str:
    from givdist.data.matrix import naming_cells
    from givdist.inputs import as_matrix
    from givdist.models import load_model
    from givdist.report.tables import check_table_output, write_table

    fitted, data = load_model(model), as_matrix(source, **table)
    check_table_output(data, output, overwrite, ranges)
    with naming_cells(data):
        write_table(fitted.complete(data, level), output, overwrite=overwrite, ranges=ranges)
    return f"Wrote {output}"
