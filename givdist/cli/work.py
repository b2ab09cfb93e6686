"""The flags that say where work runs and what it may replace, and running it there."""

import logging
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import typer

from givdist.errors import InputError, command_line

if TYPE_CHECKING:
    from givdist.runtime.footprint import Footprint

PANEL = "Where it runs"

Input = Annotated[str, typer.Argument(metavar="INPUT", help="A table, or a Zarr store.")]
ModelPath = Annotated[
    str, typer.Argument(metavar="MODEL", help="A model that `givdist fit` wrote.")
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace the output if it exists.")]
Seed = Annotated[int | None, typer.Option(min=0, metavar="N", help="The seed for anything random.")]
Scheduler = Annotated[
    str | None,
    typer.Option(
        metavar="ADDRESS",
        envvar="GIVDIST_SCHEDULER",
        help="Run on this Dask scheduler, such as tcp://127.0.0.1:8786.",
        rich_help_panel=PANEL,
    ),
]
Detach = Annotated[
    bool,
    typer.Option(
        "--detach",
        help="Leave the work to the cluster, and print its job's id.",
        rich_help_panel=PANEL,
    ),
]


def connected(scheduler: str | None) -> AbstractContextManager[Any]:
    if scheduler is None:
        return nullcontext()
    from givdist.runtime.connection import connect

    # A lost scheduler gets one message from us, in place of Dask's tracebacks.
    logging.disable(logging.ERROR)
    return connect(scheduler)


def run(
    work: Callable[[], str],
    description: str,
    footprint: Footprint,
    scheduler: str | None,
    detach: bool,
) -> None:
    """Do `work` and print its summary; or, to detach, make it a job and print the job's id.

    A job may run anywhere, so `work` must pickle and must use absolute paths.
    """
    if detach and scheduler is None:
        raise InputError("--detach needs a cluster. Add --scheduler ADDRESS.")
    with connected(scheduler):
        if not detach:
            with footprint.claim():
                summary = work()
            print(summary)
            return
        from givdist.jobs.job import submit_work

        job = submit_work(partial(_as_command, work), description, footprint)
    print(job.id)
    print(f"Follow it with: givdist status {job.id} --scheduler {scheduler}", file=sys.stderr)


def _as_command(work: Callable[[], str]) -> str:
    with command_line():
        return work()
