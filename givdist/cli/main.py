"""The `givdist` command."""

import atexit
import gc
import sys

import typer

from givdist.cli import (
    bootstrap,
    complete,
    convert,
    describe,
    export,
    fit,
    impute,
    inspect,
    jobs,
    report,
)
from givdist.errors import GivdistError, command_line
from givdist.version import __version__

app = typer.Typer(
    help="Factorise and complete tables whose cells are numbers, ranges or gaps.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: bool = typer.Option(
        False, "--version", callback=_show_version, is_eager=True, help="Show the version."
    ),
) -> None:
    pass


for command in (
    inspect.inspect,
    convert.convert,
    fit.fit,
    fit.rank,
    complete.complete,
    impute.impute,
    describe.describe,
    bootstrap.bootstrap,
    report.report,
    export.export,
    jobs.status,
    jobs.cancel,
):
    app.command()(command)


def main() -> None:
    # The libraries' objects last as long as the process. Searching them for garbage, many times
    # during the imports and again at the exit, would add over half a second to each command.
    gc.set_threshold(10_000)
    atexit.register(gc.freeze)
    try:
        with command_line():
            app(prog_name="givdist")
    except GivdistError as error:
        sys.exit(f"Error: {error}")
