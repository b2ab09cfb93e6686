"""The options of `read_table`, as flags for any command that takes a table."""

import functools
import inspect
import os
import re
from collections.abc import Callable
from dataclasses import Field, fields
from typing import Annotated, Any

import typer

from givdist.errors import InputError, command_line
from givdist.parsing.options import TableOptions

PANEL = "Reading a table"
# Keeps the flags' parameters apart from the command's own.
_PREFIX = "table_"


def with_table_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Replace a command's parameter `table` with flags. It receives those that were given."""
    signature = inspect.signature(command, eval_str=True)
    own = [parameter for name, parameter in signature.parameters.items() if name != "table"]
    flags = [_parameter(option) for option in fields(TableOptions)]

    @functools.wraps(command)
    def with_flags(*arguments: Any, **named: Any) -> Any:
        values = {flag.name.removeprefix(_PREFIX): named.pop(flag.name, None) for flag in flags}
        table = {name: value for name, value in values.items() if value not in (None, False, [])}
        for name in ("row", "column", "sign"):
            if len(table.get(name, ())) == 1:
                (table[name],) = table[name]
        if "words" in table:
            table["words"] = _pairs(table["words"], "--words", "TEXT=CELL, as in '*=0-4'")
        if "limit" in table:
            table["limit"] = _limit(table["limit"])
        for name in ("limit", "uncertainty"):
            # A detached job reads the file on a worker, whose folder is another.
            if isinstance(table.get(name), str) and os.path.isfile(table[name]):
                table[name] = os.path.abspath(table[name])
        with command_line():
            return command(*arguments, **named, table=table)

    with_flags.__signature__ = signature.replace(parameters=own + flags)  # type: ignore[attr-defined]
    with_flags.__annotations__ = {parameter.name: parameter.annotation for parameter in own + flags}
    return with_flags


def _parameter(option: Field[Any]) -> inspect.Parameter:
    about = option.metadata
    flag = typer.Option(
        f"--{option.name.replace('_', '-')}",
        metavar=about["metavar"],
        help=about["help"] + (" May be repeated." if about["repeats"] else ""),
        rich_help_panel=PANEL,
        show_default=False,
    )
    kind: Any = list[str] | None if about["repeats"] else str | None
    return inspect.Parameter(
        _PREFIX + option.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=option.default,
        annotation=Annotated[bool if option.default is False else kind, flag],
    )


def _pairs(items: list[str], flag: str, form: str) -> dict[str, str]:
    pairs = {}
    for item in items:
        # The first = that is not part of a sign: both '<=LOD=0-1' and 'TNTC=>=300' are pairs.
        match = re.fullmatch(r"(.*?(?<![<>]))=(.*)", item, re.S) or re.fullmatch("(.*)=(.*)", item)
        if match is None:
            raise InputError(f"{flag} takes {form}, not {item!r}.")
        pairs[match[1]] = match[2]
    return pairs


def _limit(items: list[str]) -> Any:
    if len(items) == 1 and "=" not in items[0]:
        return items[0]
    return _pairs(items, "--limit", "one number, one table, or NAME=NUMBER for each column")
