"""Where graphs run: on the current cluster if there is one, and otherwise on local threads."""

import asyncio
import sys
import threading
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
        if client is not None and not _holds_a_workers_thread():
            from givdist.runtime.cluster import ClusterExecutor

            yield ClusterExecutor(client, listener)
        else:
            yield local_executor(listener)


def local_executor(listener: Listener = ignore) -> Executor:
    if worker := _current_worker():
        # One of the worker's threads is ours, with its share of the memory.
        limit = worker.memory_manager.memory_limit
        return Executor(1, listener, limit and limit // worker.state.nthreads)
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


def _current_worker() -> Any:
    if "distributed" not in sys.modules:
        return None
    from distributed import get_worker

    try:
        return get_worker()
    except ValueError:
        return None


def _holds_a_workers_thread() -> bool:
    """Whether this is a Dask task that has not seceded, as `worker_client` would make it.

    Such a task must do its own work: if every thread waited for further tasks, none would run.
    """
    worker = _current_worker()
    key = worker and worker.active_threads.get(threading.get_ident())
    if key is None:
        return False

    async def seceded() -> bool:
        return worker.state.tasks[key] in worker.state.long_running

    # On the worker's loop, so that it comes after any news that the task has seceded.
    return not asyncio.run_coroutine_threadsafe(seceded(), worker.loop.asyncio_loop).result()


@cache
def _thread_pools() -> Any:
    """Dask is the parallelism, so BLAS must not start threads of its own."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
