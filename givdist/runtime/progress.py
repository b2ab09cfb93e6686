"""Progress as events: a bar on a terminal, a job's status on a cluster, and otherwise nothing."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass(frozen=True)
class Event:
    stage: str
    done: float = 0
    total: float | None = None
    note: str = ""


# A listener may raise, which stops the work. That is how a job is cancelled.
Listener = Callable[[Event], None]
_listener: ContextVar[Listener | None] = ContextVar("givdist_listener", default=None)


def ignore(event: Event) -> None:
    pass


@contextmanager
def listening(listener: Listener) -> Iterator[Listener]:
    token = _listener.set(listener)
    try:
        yield listener
    finally:
        _listener.reset(token)


@contextmanager
def current_listener() -> Iterator[Listener]:
    """The listener in force, or else a bar if standard error is a terminal."""
    listener = _listener.get()
    if listener or not (sys.stderr and sys.stderr.isatty()):
        yield listener or ignore
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TextColumn("{task.fields[note]}", markup=False),
        progress.TimeElapsedColumn(),
        progress.TimeRemainingColumn(),
    )
    with progress.Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
    ) as bar:

        def show(event: Event) -> None:
            if not bar.tasks or bar.tasks[0].description != event.stage:
                for task in bar.task_ids:
                    bar.remove_task(task)
                bar.add_task(event.stage, total=event.total, note=event.note)
            bar.update(bar.task_ids[0], completed=event.done, total=event.total, note=event.note)

        with listening(show):
            yield show
