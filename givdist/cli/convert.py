"""`givdist convert`: a table to a store."""

from functools import partial
from typing import Annotated, Any

import typer

from givdist.cli.table_options import with_table_options
from givdist.cli.work import Detach, Overwrite, Scheduler, run
from givdist.errors import InputError


@with_table_options
def convert(
    source: Annotated[
        str, typer.Argument(metavar="TABLE", help="A CSV, TSV, Excel or Parquet file.")
    ],
    store: Annotated[str, typer.Argument(metavar="STORE", help="The path or URL to write to.")],
    table: dict[str, Any],
    overwrite: Overwrite = False,
    scheduler: Scheduler = None,
    detach: Detach = False,
) -> None:
    """Convert a table to a Zarr store. It is streamed, so it may exceed memory.

    The table is read on this machine, or with --detach on a worker.

    Examples:

    givdist convert soil.csv soil.zarr --index site --columns Ag:Zn

    givdist convert portal-export.csv water.zarr

    givdist convert titres.tsv titres.zarr --row virus --column serum --value titre

    givdist convert lab.xlsx lab.zarr --sheet March --limit-row 3
    """
    from givdist.parsing.sources import is_table
    from givdist.runtime.footprint import Footprint
    from givdist.store.location import resolve

    if is_table(store):
        raise InputError(f"{store} is the name of a file, not of a store. End it with .zarr.")
    if detach:
        source, store = resolve(source), resolve(store)
    footprint = Footprint([source, table], stores=[store], overwrite=overwrite)
    work = partial(_convert, source, store, table, overwrite)
    run(work, f"convert {source} to {store}", footprint, scheduler, detach)


def _convert(source: str, store: str, table: dict[str, Any], overwrite: bool) -> str:
    from givdist.data.notes import piled_note, table_notes
    from givdist.parsing.conversion import convert_table
    from givdist.runtime.progress import Event, current_listener

    with current_listener() as listener:

        def report(stage: str, done: int, total: int | None) -> None:
            listener(Event(stage, done, total))

        written = convert_table(source, store, overwrite, table, _write_whole, report)
    wrote = (
        f"Wrote {store}: {written.rows:,} rows by {written.columns:,} columns, with "
        f"{written.exact:,} exact cells, {written.intervals:,} intervals and {written.gaps:,} gaps."
    )
    return "\n".join([wrote, *table_notes(written.table), *piled_note(written.table)])


def _write_whole(data: Any, store: Any, overwrite: bool) -> None:
    from givdist.runtime.writing import write_store  # Dask, which a streamed table does without

    write_store(data, store, overwrite=overwrite)
