"""A worker's preload: on SIGTERM, hand over to the other workers before leaving.

Dask by itself just leaves. The worker's results are then lost, and each of its running tasks is
suspected of having killed it.
"""

import asyncio
import logging
import os
import signal
from typing import Any

logger = logging.getLogger("distributed.worker")


def dask_setup(worker: Any) -> None:
    async def retire() -> None:
        try:
            if worker.address in await worker.scheduler.retire_workers(workers=[worker.address]):
                logger.info("Retired: the other workers have this one's results and tasks")
        finally:
            # Not an orderly close, which would wait for tasks that now run elsewhere.
            os._exit(0)

    loop = asyncio.get_running_loop()
    signal.signal(signal.SIGTERM, lambda *_: asyncio.run_coroutine_threadsafe(retire(), loop))
