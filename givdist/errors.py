"""What givdist raises when it refuses something, and how its messages name things."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from shlex import quote

_on_command_line = ContextVar("givdist_on_command_line", default=False)


class GivdistError(Exception):
    """Anything that givdist refuses. The message names the cause and what to do."""


class InputError(GivdistError, ValueError):
    """Data, a path or a setting that cannot be used."""


class StoreError(InputError):
    """A store, model or checkpoint that cannot be read or written."""


class ClusterError(GivdistError):
    """A cluster that cannot be reached, or cannot do the work."""


class JobError(GivdistError):
    """A job on a cluster that failed, was cancelled, or has not ended in time."""


def clipped(text: str, most: int = 48) -> str:
    return text if len(text) <= most else f"{text[: most - 3]}..."


def name_some(labels: Iterable[object], most: int = 8) -> str:
    """Labels for a message: the first few, quoted so that control characters stay text."""
    names = [repr(clipped(str(label))) for label in labels]
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


@contextmanager
def command_line() -> Iterator[None]:
    """Within this, messages name flags and not keywords."""
    token = _on_command_line.set(True)
    try:
        yield
    finally:
        _on_command_line.reset(token)


def option(name: str, value: object = ..., *, flag: str | None = None) -> str:
    """An option as the user would type it. `flag` is for one that is not spelled like its keyword.

    >>> option("skip_rows"), option("limit", "lowest"), option("floor", None, flag="--no-floor")
    ('skip_rows=', 'limit="lowest"', 'floor=None')
    >>> with command_line():
    ...     option("skip_rows"), option("limit", "lowest"), option("overwrite", True)
    ('--skip-rows', '--limit lowest', '--overwrite')
    """
    if not _on_command_line.get():
        written = "" if value is ... else repr(value)
        return f"{name}={written}" if '"' in written else f"{name}={written}".replace("'", '"')
    if flag is not None:
        return flag
    flag = f"--{name.replace('_', '-')}"
    if value is ... or value is True:
        return flag
    if isinstance(value, dict):
        value = [f"{key}={item}" for key, item in value.items()]
    items = value if isinstance(value, list) else [value]
    # Quoted for the shell, with any control character in a column's name shown as text.
    return " ".join(f"{flag} {quote(repr(str(item))[1:-1])}" for item in items)
