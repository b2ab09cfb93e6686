"""What the scheduler remembers about each job, for any client to read."""

from dataclasses import asdict, dataclass
from typing import Any

from distributed import Client

_ROOT = "givdist-jobs"
ENDED = ("finished", "failed", "cancelled")


@dataclass(frozen=True)
class JobStatus:
    """`state` is "waiting", "running", "finished", "failed" or "cancelled".

    `progress` says what a running job is doing. `message` is a finished job's summary, or the
    cause of a failure. `attempts` counts its starts: one more for each lost driver.
    """

    id: str
    description: str
    submitted: str
    state: str = "waiting"
    progress: str = ""
    message: str = ""
    attempts: int = 0

    def __str__(self) -> str:
        doing = f" ({self.progress})" if self.state == "running" and self.progress else ""
        return f"{self.id}  {self.state}{doing}  {self.submitted}  {self.description}"


def task_key(job_id: str) -> str:
    return f"givdist-job-{job_id}"


def write_status(client: Client, status: JobStatus) -> None:
    client.set_metadata([_ROOT, status.id, "status"], asdict(status))


def read_status(client: Client, job_id: str) -> JobStatus | None:
    record = client.get_metadata([_ROOT, job_id], None)
    return record and _status(record)


def read_all(client: Client) -> list[JobStatus]:
    return [_status(record) for record in client.get_metadata([_ROOT], {}).values()]


def request_cancel(client: Client, job_id: str) -> None:
    # Apart from the status, which the driver would overwrite.
    client.set_metadata([_ROOT, job_id, "cancel"], True)


def cancel_requested(client: Client, job_id: str) -> bool:
    return bool(client.get_metadata([_ROOT, job_id, "cancel"], False))


def _status(record: dict[str, Any]) -> JobStatus:
    return JobStatus(**record["status"])
