"""`givdist status` and `givdist cancel`."""

from typing import Annotated

import typer

from givdist.cli.work import Scheduler, connected
from givdist.errors import InputError, JobError

JOB_HELP = "The id that --detach printed."


def status(
    job: Annotated[str | None, typer.Argument(metavar="[JOB]", help=JOB_HELP)] = None,
    wait: Annotated[bool, typer.Option("--wait", help="Return when the job has ended.")] = False,
    scheduler: Scheduler = None,
) -> None:
    """Show a job's progress, summary or failure; or list all jobs.

    Examples:

    givdist status --scheduler tcp://127.0.0.1:8786

    givdist status 3f9a61c2 --wait --scheduler tcp://127.0.0.1:8786
    """
    with connected(_required(scheduler)):
        from givdist.jobs.job import get_job, list_jobs

        if job is None:
            print("\n".join(map(str, list_jobs())) or "This scheduler has no jobs.")
            return
        found = get_job(job).wait() if wait else get_job(job).status()
    print(found)
    if found.state == "failed":
        raise JobError(found.message)
    if found.message:
        print(found.message)


def cancel(
    job: Annotated[str, typer.Argument(metavar="JOB", help=JOB_HELP)], scheduler: Scheduler = None
) -> None:
    """Stop a job. Its checkpoint stays, so the command that started it can resume it.

    Example:

    givdist cancel 3f9a61c2 --scheduler tcp://127.0.0.1:8786
    """
    with connected(_required(scheduler)):
        from givdist.jobs.job import get_job

        print(get_job(job).cancel())


def _required(scheduler: str | None) -> str:
    if scheduler is None:
        raise InputError(
            "Jobs live on a cluster. Add --scheduler ADDRESS, or set GIVDIST_SCHEDULER."
        )
    return scheduler
