"""Where graphs run: on the current cluster if there is one, and otherwise on local threads."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import dask
import dask.system

from givdist.runtime.progress import Listener, current_listener, ignore
from givdist.runtime.threads import Executor

__all__ = ["Executor", "current_client", "current_executor", "local_executor"]


@contextmanager
def current_executor() -> Iterator[Executor]:
    with current_listener() as listener, _thread_pools().limit(limits=1):
        client = current_client()
        if client is not None:
            from givdist.runtime.cluster import ClusterExecutor

            yield ClusterExecutor(client, listener)
        else:
            yield local_executor(listener)


def local_executor(listener: Listener = ignore) -> Executor:
    serial = dask.config.get("scheduler", None) in ("sync", "synchronous", "single-threaded")
    threads = 1 if serial else dask.config.get("num_workers", None) or dask.system.CPU_COUNT
    return Executor(threads, listener)


def current_client() -> Any:
    # There can be no client before `distributed` is imported, and importing it takes time.
    if "distributed" not in sys.modules:
        return None
    from distributed import Client

    try:
        return Client.current()
    except ValueError:
        return None


@cache
def _thread_pools() -> Any:
    """Dask is the parallelism, so BLAS must not start threads of its own."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
