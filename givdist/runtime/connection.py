"""Reaching a scheduler, and checking that it and its workers can run our tasks."""

import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakSet

import distributed

from givdist.errors import ClusterError
from givdist.runtime.config import current_config
from givdist.version import __version__

_with_checked_scheduler: WeakSet[distributed.Client] = WeakSet()


@contextmanager
def connect(address: str) -> Iterator[distributed.Client]:
    """A client for a scheduler. TLS settings and time-outs come from Dask's configuration."""
    timeout = current_config().connect_timeout
    try:
        client = distributed.Client(address, timeout=timeout)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        cause = error.__cause__ or error
        raise ClusterError(
            f"Cannot reach a scheduler at {address}: {str(cause).rstrip('.')}. Check the address, "
            "and the certificates if it uses TLS."
        ) from None
    with client:
        yield client


def check_scheduler(client: distributed.Client) -> None:
    """Refuse a scheduler that lacks this version of givdist: it unpacks each graph."""
    if client in _with_checked_scheduler:
        return
    reported: Any = client.get_versions()
    _check_python("The scheduler", reported["scheduler"])
    _check_givdist("The scheduler", client.run_on_scheduler(_version_probe()))
    _with_checked_scheduler.add(client)


def check_workers(client: distributed.Client, workers: Collection[str]) -> set[str]:
    """Refuse any of them that lacks this version of givdist. Returns those that answered."""
    reported: Any = client.get_versions()
    present = [worker for worker in workers if worker in reported["workers"]]
    for worker in present:
        _check_python(f"The worker at {worker}", reported["workers"][worker])
    found = client.run(_version_probe(), workers=present, on_error="ignore") if present else {}
    for worker, version in found.items():
        _check_givdist(f"The worker at {worker}", version)
    return set(found)


def _check_python(who: str, versions: dict[str, Any]) -> None:
    """Before any code is sent, because another version of Python crashes on running it."""
    ours = "{}.{}".format(*sys.version_info)
    theirs = ".".join(versions["host"]["python"].split(".")[:2])
    if theirs != ours:
        raise ClusterError(
            f"{who} has Python {theirs}, but this client has Python {ours}. "
            "Use the same version on both."
        )


def _check_givdist(who: str, found: str) -> None:
    if found != f"givdist {__version__}":
        raise ClusterError(
            f"{who} has {found}, but this client has givdist {__version__}. "
            "Install the same version on both."
        )


def _version_probe() -> Callable[[], str]:
    # Nested, so that it is sent as code and runs where givdist is missing.
    def installed_version() -> str:
        try:
            return f"givdist {__import__('givdist').__version__}"
        except ImportError:
            return "no givdist"

    return installed_version
