"""Submitting jobs, and finding them again from any client."""

import time
import uuid
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import Any

from distributed import Client
from sklearn.base import clone

from givdist.errors import ClusterError, InputError, JobError
from givdist.estimator import Estimator
from givdist.jobs import records
from givdist.jobs.driver import drive
from givdist.jobs.records import JobStatus
from givdist.runtime.cluster import ClusterExecutor
from givdist.runtime.config import current_config
from givdist.runtime.executor import current_client
from givdist.runtime.footprint import Footprint
from givdist.runtime.progress import ignore
from givdist.store.location import Location, folder_of, resolve
from givdist.store.matrix import open_store

SECONDS_BETWEEN_POLLS = 0.25


class Job:
    """Work on a cluster. It goes on when its client leaves, and `get_job(job.id)` finds it."""

    def __init__(self, client: Client, job_id: str) -> None:
        self._client, self.id = client, job_id

    def __repr__(self) -> str:
        return f"Job({self.id!r})"

    def status(self) -> JobStatus:
        """Its `state`, its `progress`, and its summary or the cause of its failure."""
        if self._client.status != "running":
            raise ClusterError(
                f"The scheduler is not connected. Connect again, and call get_job({self.id!r})."
            )
        status = records.read_status(self._client, self.id)
        if status is None:
            raise InputError(
                f"This scheduler has no job {self.id!r}. `givdist status` lists its jobs."
            )
        if status.state not in records.ENDED:
            key = records.task_key(self.id)
            if failure := self._client.run_on_scheduler(_failure_of, key):
                status = replace(status, state="failed", message=failure)
                records.write_status(self._client, status)
        return status

    def wait(self, timeout: float | None = None) -> JobStatus:
        """Wait for the end. A failure or a cancellation raises `JobError`, with the cause."""
        status = self._wait_for_end(timeout)
        if status.state == "failed":
            raise JobError(f"Job {self.id} failed. {status.message}")
        if status.state == "cancelled":
            raise JobError(f"Job {self.id} was cancelled.")
        return status

    def cancel(self, timeout: float | None = 60) -> JobStatus:
        """Stop the job, and wait until it has. Its checkpoint stays, so it can be resumed."""
        records.request_cancel(self._client, self.status().id)
        status = self.status()
        if status.state == "waiting":
            records.write_status(self._client, replace(status, state="cancelled"))
        return self._wait_for_end(timeout)

    def _wait_for_end(self, timeout: float | None) -> JobStatus:
        started = time.monotonic()
        while (status := self.status()).state not in records.ENDED:
            if timeout is not None and time.monotonic() - started > timeout:
                raise JobTimeoutError(f"Job {self.id} is still {status.state} after {timeout:g} s.")
            time.sleep(SECONDS_BETWEEN_POLLS)
        return status


class JobTimeoutError(JobError, TimeoutError):
    pass


def submit(
    estimator: Estimator, store_url: Location, output_url: Location, overwrite: bool = False
) -> Job:
    """Fit `estimator` to a store and save the model, all on the current client's cluster.

    Unless the estimator names a checkpoint, it keeps one beside the output.
    """
    if not isinstance(estimator, Estimator):
        raise InputError(f"submit takes a givdist estimator, not {type(estimator).__name__}.")
    store, output = resolve(store_url), resolve(output_url)
    estimator = clone(estimator)
    estimator.check_settings()
    checkpoint = None
    if "checkpoint" in estimator.get_params():
        checkpoint = resolve(estimator.checkpoint or f"{output}.checkpoint")
        estimator.set_params(checkpoint=checkpoint)
    footprint = Footprint([store], stores=[output], checkpoint=checkpoint, overwrite=overwrite)
    open_store(store)
    work = partial(_fit, estimator, store, output, overwrite)
    return submit_work(work, f"fit {store} to {output}", footprint)


def submit_work(work: Callable[[], str], description: str, footprint: Footprint) -> Job:
    """Run `work`, which returns its summary, as a job with that footprint."""
    client = _client()
    executor = ClusterExecutor(client, ignore)
    for url in [*footprint.inputs, *map(folder_of, footprint.written)]:
        executor.check_visible(url)
    job_id = uuid.uuid4().hex[:8]
    submitted = datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC")
    records.write_status(client, JobStatus(job_id, description, submitted))
    key = records.task_key(job_id)
    # A published future is what keeps the task alive once this client has gone.
    future = client.submit(partial(drive, job_id, work, footprint, current_config()), key=key)
    client.publish_dataset(future, name=key)
    return Job(client, job_id)


def get_job(job_id: str) -> Job:
    """The job with that id on the current client's cluster."""
    job = Job(_client(), job_id)
    job.status()
    return job


def list_jobs() -> list[JobStatus]:
    """The status of every job that the current client's scheduler has seen, oldest first."""
    client = _client()
    return [Job(client, status.id).status() for status in records.read_all(client)]


def _client() -> Client:
    client = current_client()
    if client is None:
        raise ClusterError("Jobs run on a cluster. Connect with distributed.Client(address) first.")
    return client


def _fit(estimator: Estimator, store: str, output: str, overwrite: bool) -> str:
    # A copy, because the job holds `estimator`, and a fitted one would hold its scratch store.
    return clone(estimator).fit_and_save(store, output, overwrite).summary()


def _failure_of(key: str, dask_scheduler: Any) -> str | None:
    """A failure that the driver could not record itself."""
    task = dask_scheduler.tasks.get(key)
    if task is None or task.state != "erred":
        return None
    cause = task.exception_text or "Each worker that drove it died, most likely for want of memory."
    return f"The cluster gave up on it: {cause}"
