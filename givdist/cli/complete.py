"""`givdist complete`."""

from functools import partial
from typing import Any

from givdist.cli.filling import Draws, Filling
from givdist.cli.loading import load
from givdist.cli.settings import Level, Ranges, TableOutput
from givdist.cli.table_options import with_table_options
from givdist.cli.work import Detach, Input, ModelPath, Overwrite, Scheduler, Seed, run


@with_table_options
def complete(
    model: ModelPath,
    source: Input,
    output: TableOutput,
    table: dict[str, Any],
    level: Level = 0.9,
    ranges: Ranges = False,
    draws: Draws = None,
    seed: Seed = None,
    overwrite: Overwrite = False,
    scheduler: Scheduler = None,
    detach: Detach = False,
) -> None:
    """Estimate every interval and gap of a table or store, with a fitted model.

    A table is read with the flags that the model's own was, unless you give them anew.

    Examples:

    givdist complete model.zarr soil.zarr -o filled.csv

    givdist complete model.zarr new.xlsx -o draws.csv --sheet 2 --draws 20
    """
    from givdist.runtime.footprint import Footprint
    from givdist.store.location import resolve

    model, source, output = resolve(model), resolve(source), resolve(output)
    footprint = Footprint([model, source, table], [output], overwrite=overwrite)
    filling = Filling(output, level, ranges, draws, seed, overwrite)
    work = partial(_complete, model, source, table, filling)
    run(work, f"complete {source} to {output}", footprint, scheduler, detach)


def _complete(model: str, source: str, table: dict[str, Any], filling: Filling) -> str:
    loaded = load(model, source, table)
    filling.check(loaded.data)
    return loaded.output(filling.write(*loaded))
