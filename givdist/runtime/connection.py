"""Reaching a scheduler, and checking that its workers can run our tasks."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import distributed

from givdist.errors import ClusterError
from givdist.runtime.config import current_config
from givdist.version import __version__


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


def check_workers(client: distributed.Client) -> None:
    """Wait for a first worker, and refuse any that lacks this version of givdist."""
    wait = current_config().worker_timeout
    try:
        client.wait_for_workers(1, timeout=wait)
    except TimeoutError:
        raise ClusterError(f"The cluster has had no worker for {wait:g} s. Start one.") from None

    # First, because code sent from another version of Python crashes the worker that runs it.
    ours = "{}.{}".format(*sys.version_info)
    reported: Any = client.get_versions()
    for worker, versions in reported["workers"].items():
        theirs = ".".join(versions["host"]["python"].split(".")[:2])
        if theirs != ours:
            raise ClusterError(
                f"The worker at {worker} has Python {theirs}, but this client has Python {ours}. "
                "Use the same version on both."
            )

    # Nested, so that it is sent as code and runs where givdist is missing.
    def installed_version() -> str:
        try:
            return f"givdist {__import__('givdist').__version__}"
        except ImportError:
            return "no givdist"

    for worker, found in client.run(installed_version, on_error="ignore").items():
        if found != f"givdist {__version__}":
            raise ClusterError(
                f"The worker at {worker} has {found}, but this client has givdist {__version__}. "
                "Install the same version on both."
            )
