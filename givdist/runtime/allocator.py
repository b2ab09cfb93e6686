"""When freed memory goes back to the system: too readily on a worker, too late on a client."""

import ctypes
import gc
import os
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8
_SET_BY_DASK = "65536"
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def reuse_freed_memory() -> None:
    """Give glibc the thresholds that it would reach by itself, had Dask's nanny not fixed them.

    With the nanny's, every temporary array is mapped and faulted in anew, and a pass takes two to
    three times as long. With these, a pool keeps at most 64 MiB of free memory, and the many
    threads that read chunks share two pools.
    """
    if _GLIBC and os.environ.get("MALLOC_TRIM_THRESHOLD_") == _SET_BY_DASK:
        _GLIBC.mallopt(_MMAP_THRESHOLD, 32 * 2**20)
        _GLIBC.mallopt(_TRIM_THRESHOLD, 64 * 2**20)
        _GLIBC.mallopt(_ARENA_MAX, 2)


def return_freed_memory() -> None:
    """Hundreds of small results, once joined and dropped, leave holes that no large array fits."""
    gc.collect()
    if _GLIBC:
        _GLIBC.malloc_trim(0)
