"""The task that drives a job from a worker. If that worker dies, Dask runs it again on another."""

import gc
import logging
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from distributed import Client, worker_client

from givdist.errors import GivdistError
from givdist.jobs import records
from givdist.runtime.config import Config, configured
from givdist.runtime.footprint import Footprint
from givdist.runtime.progress import Event, listening

SECONDS_BETWEEN_REPORTS = 0.5


class _Cancelled(BaseException):
    """Not an `Exception`, so that nothing on the way out mistakes it for a failure."""


class _Superseded(BaseException):
    """This worker was given up for lost, and another now drives the job."""


def drive(job_id: str, work: Callable[[], str], footprint: Footprint, config: Config) -> None:
    # `worker_client` frees this task's thread, so that one single-threaded worker is enough.
    with worker_client() as client, client.as_current(), configured(config):
        status = records.read_status(client, job_id)
        # Dask also runs a finished task again, if the worker that holds its result is lost.
        if status is None or status.state in records.ENDED:
            return
        status = replace(status, state="running", progress="", attempts=status.attempts + 1)
        records.write_status(client, status)
        try:
            # A driver that was given up for lost may still be running, and holding the locks.
            with listening(_Reporter(client, status)), footprint.claim(status.attempts > 1):
                ending = {"state": "finished", "message": work()}
        except _Superseded:
            return
        except _Cancelled:
            ending = {"state": "cancelled"}
        except GivdistError as error:
            ending = {"state": "failed", "message": str(error)}
        except Exception as error:
            logging.getLogger(__name__).exception("Job %s failed", job_id)
            ending = {"state": "failed", "message": f"{type(error).__name__}: {error}"}
        gc.collect()  # a scratch store goes with the last reference to its arrays
        records.write_status(client, replace(status, **ending))  # type: ignore[arg-type]


class _Reporter:
    """Publishes progress, and stops the work when it is not wanted."""

    def __init__(self, client: Client, status: records.JobStatus) -> None:
        self._client, self._status = client, status
        self._last = 0.0
        self._first_seen: dict[str, float] = {}
        self._cleared = status.attempts == 1

    def __call__(self, event: Event) -> None:
        if time.monotonic() - self._last < SECONDS_BETWEEN_REPORTS:
            return
        client, status, self._last = self._client, self._status, time.monotonic()
        if records.cancel_requested(client, status.id):
            raise _Cancelled
        if (now := records.read_status(client, status.id)) and now.attempts != status.attempts:
            raise _Superseded
        if (
            not self._cleared
            and event.note
            and event.done > self._first_seen.setdefault(event.stage, event.done)
        ):
            client.run_on_scheduler(_clear_suspicion, records.task_key(status.id))
            self._cleared = True
        # Last, so that a job that is seen to advance can already outlive its worker.
        share = f"{event.done / event.total:.0%}" if event.total and not event.note else event.note
        progress = f"{event.stage}, {share}" if share else event.stage
        records.write_status(client, replace(status, progress=progress))


def _clear_suspicion(key: str, dask_scheduler: Any) -> None:
    """Dask gives up on a task that has seen three workers die, even by a planned shutdown.

    A driver that is making progress again was not the cause, and a long job may outlive many.
    """
    dask_scheduler.tasks[key].suspicious = 0
