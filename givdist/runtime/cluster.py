"""Running graphs on a `distributed` cluster, and what can go wrong there."""

import math
import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from itertools import cycle
from typing import Any

import dask
import distributed
from dask.optimization import cull
from dask.task_spec import TaskRef

from givdist.errors import ClusterError
from givdist.runtime.config import current_config
from givdist.runtime.connection import check_scheduler, check_workers
from givdist.runtime.graph import Graph
from givdist.runtime.plan import Resources, cut
from givdist.runtime.progress import Listener
from givdist.runtime.threads import Executor
from givdist.store.location import is_remote

# What a worker uses before it holds any data: the interpreter, the libraries and the kernels.
WORKER_BASE_BYTES = 300 * 2**20
# Dask pauses a worker at 80% of its limit.
USABLE_SHARE = 0.75
UNLIMITED_WORKER_BYTES = 4 * 2**30
ATTEMPTS = 20
GATHERED_AT_ONCE = 32
SECONDS_BETWEEN_LOOKS = 0.5

_submitting = threading.Lock()


class _DataLostError(ClusterError):
    pass


def _exists(path: str) -> bool:
    return os.path.exists(path)


@contextmanager
def _large_graphs_allowed() -> Iterator[None]:
    """The factors travel in the graph on purpose. One thread at a time, since all share this."""
    with _submitting, dask.config.set({"distributed.admin.large-graph-warning-threshold": "2GB"}):
        yield


class ClusterExecutor(Executor):
    """Runs graphs on a cluster.

    No graph depends on an earlier iteration's results: small state travels inside the graph, and
    large state is read from a store. So a lost worker costs at most the pass under way.
    """

    remote = True

    def __init__(self, client: distributed.Client, listener: Listener) -> None:
        super().__init__(listener=listener)
        self.client = client
        self._stage: str | None = None
        self._keepers: dict[str, int] = {}
        self._can_retry = False
        # Each worker's threads when they were last looked at, and the workers found fit for use.
        self._crew: dict[str, int] = {}
        self._checked: set[str] = set()
        self._demand: distributed.Future | None = None
        with self._explaining():
            check_scheduler(client)
        self._wait_for_a_worker(current_config().worker_timeout)
        self.threads = sum(self._crew.values())

    def resources(self) -> Resources:
        with self._explaining():
            while not (workers := self.client.scheduler_info(n_workers=-1)["workers"].values()):
                self._wait_for_a_worker()
        threads = [worker["nthreads"] for worker in workers]
        limits = [worker["memory_limit"] or UNLIMITED_WORKER_BYTES for worker in workers]
        room = [max(limit * USABLE_SHARE - WORKER_BASE_BYTES, 0) for limit in limits]
        per_task = min(free / count for free, count in zip(room, threads, strict=True)) / 2
        return Resources(sum(threads), per_task, sum(room) / 2)

    def crew_changed(self) -> bool:
        return self._crew != self._keepers

    def _look_at_crew(self) -> dict[str, int]:
        """A worker that has joined is checked before anything that it computed is used."""
        with self._explaining():
            self._crew = dict(self.client.nthreads())
            if joined := self._crew.keys() - self._checked:
                self._checked |= check_workers(self.client, joined)
        return self._crew

    def _wait_for_a_worker(self, seconds: float = math.inf) -> None:
        deadline = time.monotonic() + seconds
        while not self._look_at_crew():
            if self._demand is None:
                # An adaptive cluster starts a worker only for a task, and keeps it for the result.
                with self._explaining():
                    self._demand = self.client.submit(int, pure=False)
            if time.monotonic() > deadline:
                raise ClusterError(f"The cluster has had no worker for {seconds:g} s. Start one.")
            self.listener(self.last_event)
            time.sleep(SECONDS_BETWEEN_LOOKS / 5)

    def run(self, graph: Graph, wanted: Sequence[TaskRef], serial: bool = False) -> list[Any]:
        return self._gather(self._submit(graph.tasks, [ref.key for ref in wanted]))

    def keep(self, graph: Graph, wanted: Sequence[TaskRef], serial: bool = False) -> list[Any]:
        # Dealt out evenly: each later pass follows these results, and waits for the fullest.
        crew = self._keepers = self._look_at_crew()
        shares = defaultdict(list)
        seats = [w for n in range(max(crew.values(), default=0)) for w in crew if n < crew[w]]
        for ref, worker in zip(wanted, cycle(seats or [None]), strict=False):
            shares[worker].append(ref.key)
        kept: dict[Any, Any] = {}
        for worker, keys in shares.items():
            preference = {"workers": [worker], "allow_other_workers": True} if worker else {}
            futures = self._submit(cull(graph.tasks, keys)[0], keys, **preference)
            kept.update(zip(keys, futures, strict=True))
        # A worker that finished first would otherwise take over a result that is dear to move.
        self._wait(list(kept.values()))
        return [kept[ref.key] for ref in wanted]

    def _submit(self, tasks: dict[Any, Any], keys: list[Any], **options: Any) -> list[Any]:
        with self._explaining(), _large_graphs_allowed():
            return list(self.client.get(tasks, keys, sync=False, **options))

    def send(self, values: list[Any]) -> list[Any]:
        while True:
            self._wait_for_a_worker()
            with self._explaining():
                try:
                    return self.client.scatter(values, hash=False, timeout=SECONDS_BETWEEN_LOOKS)
                except TimeoutError:  # the last worker has just gone, or all are paused
                    self.listener(self.last_event)
                except OSError:
                    if self.client.status != "running":
                        raise
                    self._look_at_crew()  # it was a worker that broke off, if the scheduler answers
                    raise _DataLostError("The cluster keeps losing its workers.") from None

    def recovering(self, work: Callable[[], Any], forget: Callable[[], None]) -> Any:
        for _ in range(ATTEMPTS - 1):
            try:
                self._can_retry = True
                return work()
            except _DataLostError:
                forget()
            finally:
                self._can_retry = False
        return work()

    def check_visible(self, url: str) -> None:
        if is_remote(url):
            return
        with self._explaining():
            seen = self.client.run(_exists, url, on_error="ignore")
        for worker in (worker for worker, exists in seen.items() if not exists):
            raise ClusterError(
                f"The worker at {worker} cannot see {url}. Use a file system that the client and "
                "the workers share, or object storage such as s3://."
            )

    def compute(self, *collections: Any, stage: str | None = None) -> tuple[Any, ...]:
        lazy = [each for each in collections if dask.is_dask_collection(each)]
        with self._explaining(), _large_graphs_allowed():
            futures = self.client.compute(lazy) if lazy else []
        with self._counting(stage):
            values = iter(self._gather(futures) if lazy else ())
        return tuple(next(values) if dask.is_dask_collection(c) else c for c in collections)

    @contextmanager
    def _counting(self, stage: str | None) -> Iterator[None]:
        self._stage = stage
        try:
            yield
        finally:
            self._stage = None

    def _gather(self, futures: list[Any]) -> list[Any]:
        try:
            self._wait(futures)
            # In batches, since each is copied on its way through the scheduler.
            batches = cut(len(futures), max(GATHERED_AT_ONCE, len(futures) // 16))
            with self._explaining():
                return [value for batch in batches for value in self.client.gather(futures[batch])]
        finally:
            for future in futures:
                future.release()

    def _wait(self, futures: list[Any]) -> None:
        """In short waits, so that a failure or a cancellation is noticed within a long pass."""
        with self._explaining():
            while not self._settled(futures):
                self._check_keepers()
                if self._stage:
                    self.report(self._stage, sum(f.done() for f in futures), len(futures))
                else:
                    self.listener(self.last_event)

    def _check_keepers(self) -> None:
        """A task that prefers a dead worker is never given to one that joins an empty cluster."""
        if self._can_retry and self._crew and self._keepers.keys() - self._crew:
            self._keepers = {}
            raise _DataLostError("The cluster keeps losing its workers.")

    def _settled(self, futures: list[Any]) -> bool:
        try:
            distributed.wait(futures, timeout=SECONDS_BETWEEN_LOOKS)
        except TimeoutError:
            self._look_at_crew()
            for failed in (future for future in futures if future.status == "error"):
                failed.result()
            return False
        self._look_at_crew()
        return True

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except distributed.KilledWorker:
            raise ClusterError(
                "Several workers died on the same task, most likely for want of memory. "
                "Give the workers more memory, or fewer threads each."
            ) from None
        except (CancelledError, OSError, RuntimeError) as error:
            if self.client.status != "running" or isinstance(
                error, distributed.comm.CommClosedError
            ):
                raise ClusterError("The connection to the scheduler was lost.") from None
            if isinstance(error, CancelledError):
                raise _DataLostError("The cluster keeps losing the data that it is sent.") from None
            raise
