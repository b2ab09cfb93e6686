"""The `givdist` keys of Dask's configuration, as one value that can travel with a job.

Dask's configuration belongs to a whole process, and a worker may drive several users' jobs at once.
So a job's own values are held in a context variable, and never set there.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import dask
from dask.utils import parse_bytes, parse_timedelta

from givdist.store.location import resolve


@dataclass(frozen=True)
class Config:
    """Sizes are in bytes and times in seconds. docs/cluster.md says what each key means."""

    scratch: str | None
    driver_limit: int
    memory: int | None
    block_shape: tuple[int, int] | None
    connect_timeout: float
    worker_timeout: float

    @classmethod
    def from_dask(cls) -> Config:
        scratch, memory, block_shape = (
            dask.config.get(f"givdist.{key}", None) for key in ("scratch", "memory", "block-shape")
        )
        return cls(
            scratch=resolve(scratch) if scratch else None,
            driver_limit=parse_bytes(dask.config.get("givdist.driver-limit", "256MiB")),
            memory=parse_bytes(memory) if memory else None,
            block_shape=(block_shape[0], block_shape[1]) if block_shape else None,
            connect_timeout=parse_timedelta(dask.config.get("givdist.connect-timeout", "10s")),
            worker_timeout=parse_timedelta(dask.config.get("givdist.worker-timeout", "60s")),
        )


_config: ContextVar[Config | None] = ContextVar("givdist_config", default=None)


def current_config() -> Config:
    """That of the job which this thread works for, or else this process's own."""
    return _config.get() or Config.from_dask()


@contextmanager
def configured(config: Config) -> Iterator[None]:
    token = _config.set(config)
    try:
        yield
    finally:
        _config.reset(token)
