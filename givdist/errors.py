"""What givdist raises when it refuses something."""

from collections.abc import Iterable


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


def name_some(labels: Iterable[object], most: int = 8) -> str:
    """Labels for a message: the first few, quoted so that control characters stay text."""
    names = [repr(text if len(text) <= 48 else f"{text[:45]}...") for text in map(str, labels)]
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
