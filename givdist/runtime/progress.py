"""Progress as events: a bar on a terminal, a line in a notebook, or a job's status."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

# A notebook shows nothing for work that is quicker than this, and is updated no more often.
NOTEBOOK_SECONDS = 1.0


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
    """The listener in force, or else one that shows the progress to whoever is there to see it."""
    if listener := _listener.get():
        yield listener
    elif _in_notebook():
        with _notebook_line() as listener, listening(listener):
            yield listener
    elif sys.stderr and sys.stderr.isatty():
        with _terminal_bar() as listener, listening(listener):
            yield listener
    else:
        yield ignore


def _in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


@contextmanager
def _notebook_line() -> Iterator[Listener]:
    """Plain text that is updated in place, since Rich's bar needs the widgets to be installed."""
    from IPython.display import DisplayHandle

    handle: Any = None
    start = shown = time.monotonic()

    def show(event: Event) -> None:
        nonlocal handle, shown
        if (now := time.monotonic()) - shown < NOTEBOOK_SECONDS:
            return
        share = f"{event.done / event.total:.0%}" if event.total else ""
        parts = [event.stage, share, event.note, f"{now - start:.0f} s"]
        line, shown = {"text/plain": ", ".join(filter(None, parts))}, now
        if handle is None:
            handle = DisplayHandle()
            handle.display(line, raw=True)
        else:
            handle.update(line, raw=True)

    try:
        yield show
    finally:
        if handle is not None:
            handle.update({"text/plain": ""}, raw=True)


@contextmanager
def _terminal_bar() -> Iterator[Listener]:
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

        yield show
