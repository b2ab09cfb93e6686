"""Reading a task's next block while it computes on this one."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from dask.task_spec import Task

from givdist.runtime.plan import even_cuts

# Enough for every array of a block, its factors and the last block's write, all at once.
IO_THREADS = 8


def runs(blocks: int, threads: int) -> list[slice]:
    """Consecutive blocks for each task, in equal shares for the threads.

    Nothing hides the first read of a run, and at the end of a pass a thread may idle for part of
    one. The sum of those two losses is least when the runs grow as the root of a thread's share.
    """
    return even_cuts(blocks, min(blocks, threads * math.ceil(math.sqrt(blocks / threads) / 2)))


def read_ahead(steps: Sequence[Sequence[Any]], pool: ThreadPoolExecutor) -> Iterator[list[Any]]:
    """The values of each step's task arguments. The next step's are read in the meantime."""
    coming = [_begin(argument, pool) for argument in steps[0]]
    for step in [*steps[1:], ()]:
        values = [finish() for finish in coming]
        coming = [_begin(argument, pool) for argument in step]
        yield values


def _begin(argument: Any, pool: ThreadPoolExecutor) -> Callable[[], Any]:
    """Start all the reads behind an argument, since each mostly waits for its server."""
    if not isinstance(argument, Task):
        return lambda: argument
    if not any(isinstance(inner, Task) for inner in argument.args):
        return pool.submit(argument).result
    parts = [_begin(inner, pool) for inner in argument.args]
    return lambda: argument.func(*(finish() for finish in parts))
