"""Running graphs on local threads. A cluster's executor overrides what differs."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import dask
import dask.system
import dask.threaded
from dask.task_spec import TaskRef

from givdist.runtime.config import Config, configured, current_config
from givdist.runtime.graph import Graph
from givdist.runtime.plan import Resources
from givdist.runtime.progress import Event, Listener, ignore


class Executor:
    """Runs graphs on Dask's local threads."""

    remote = False

    def __init__(
        self, threads: int = 1, listener: Listener = ignore, memory: int | None = None
    ) -> None:
        self.threads, self._memory = threads, memory
        self.listener = listener
        self.last_event = Event("Starting")

    def report(
        self, stage: str, done: float = 0, total: float | None = None, note: str = ""
    ) -> None:
        self.last_event = Event(stage, done, total, note)
        self.listener(self.last_event)

    def resources(self) -> Resources:
        memory = current_config().memory or self._memory or _local_memory()
        return Resources(self.threads, memory / 4 / self.threads, memory / 2)

    def run(self, graph: Graph, wanted: Sequence[TaskRef], serial: bool = False) -> list[Any]:
        """The wanted results. `serial` says that the graph has nothing to run side by side."""
        keys = [ref.key for ref in wanted]
        if serial:
            # Tasks were added in the order of their needs, and a small job needs no scheduler.
            done: dict[Any, Any] = {}
            for key, task in graph.tasks.items():
                done[key] = task(done)
            return [done[key] for key in keys]
        if self.threads == 1:
            return list(dask.local.get_sync(graph.tasks, keys))
        return list(dask.threaded.get(graph.tasks, keys, num_workers=self.threads))

    def keep(self, graph: Graph, wanted: Sequence[TaskRef], serial: bool = False) -> list[Any]:
        """Like `run`, but the results stay with the workers, for use as tasks' arguments."""
        return self.run(graph, wanted, serial)

    def crew_changed(self) -> bool:
        """Whether workers have come or gone since the last `keep`."""
        return False

    def send(self, values: list[Any]) -> list[Any]:
        """Give large values to the workers, for use as tasks' arguments."""
        return values

    def recovering(self, work: Callable[[], Any], forget: Callable[[], None]) -> Any:
        """`work()`. If what `send` gave out is lost with a worker, `forget()` and try again."""
        return work()

    def check_visible(self, url: str) -> None:
        """Refuse a path that the client can see but the workers cannot."""

    def compute(self, *collections: Any, stage: str | None = None) -> tuple[Any, ...]:
        """The values of Dask collections. Anything else is passed through."""
        if not any(dask.is_dask_collection(each) for each in collections):
            return collections
        with self._counting(stage):
            return dask.compute(*collections, scheduler="threads", num_workers=self.threads)

    def map(
        self,
        function: Callable[..., Any],
        items: Iterable[Any],
        shared: Any,
        stage: str | None = None,
    ) -> list[Any]:
        """`function(shared, item)` for each item, as independent tasks with the caller's config."""
        graph = Graph()
        config, common = current_config(), graph.constant(shared)
        # Named for the function, as the dashboard shows it.
        name = f"{getattr(function, '__name__', 'map').strip('_')}-{graph.token}"
        # A scheduler places a task only where an input lies, so each has an input of its own.
        tasks = [
            graph.add(_configured_call, config, function, common, item, key=(name, number))
            for number, item in enumerate(map(graph.constant, items))
        ]
        return self.run_stage(graph, tasks, stage, serial=len(tasks) < 2)

    def run_stage(
        self, graph: Graph, wanted: Sequence[TaskRef], stage: str | None, serial: bool = False
    ) -> list[Any]:
        """`run`, reporting the share of tasks done under the name `stage`."""
        with self._counting(stage):
            return self.run(graph, wanted, serial)

    @contextmanager
    def _counting(self, stage: str | None) -> Iterator[None]:
        if stage is None or self.listener is ignore:
            yield
            return
        from dask.callbacks import Callback

        def count(key: Any, result: Any, graph: Any, state: dict[str, Any], worker: Any) -> None:
            done = len(state["finished"])
            left = sum(len(state[name]) for name in ("ready", "waiting", "running"))
            self.report(stage, done, done + left)

        self.report(stage)
        with Callback(posttask=count):
            yield


def _configured_call(config: Config, function: Callable[..., Any], shared: Any, item: Any) -> Any:
    with configured(config):
        return function(shared, item)


@cache
def _local_memory() -> int:
    from distributed.system import MEMORY_LIMIT

    return int(MEMORY_LIMIT * 0.8)
