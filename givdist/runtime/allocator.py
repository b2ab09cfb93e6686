"""When freed memory goes back to the system: too readily on a worker, too late on a client."""

import ctypes
import gc
import os
import platform

import numpy as np

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8
_SET_BY_DASK = "65536"
_LARGEST_POOLED = 32 * 2**20
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def reuse_freed_memory() -> None:
    """Keep glibc from mapping every temporary array anew, which can double a pass's time.

    It raises its thresholds by itself once a large array has been freed, unless Dask's nanny has
    fixed them. Either way a pool then keeps at most 64 MiB of free memory. On a worker, the many
    threads that read chunks share two pools.
    """
    if _GLIBC and os.environ.get("MALLOC_TRIM_THRESHOLD_") == _SET_BY_DASK:
        _GLIBC.mallopt(_MMAP_THRESHOLD, _LARGEST_POOLED)
        _GLIBC.mallopt(_TRIM_THRESHOLD, 2 * _LARGEST_POOLED)
        _GLIBC.mallopt(_ARENA_MAX, 2)
    np.empty(_LARGEST_POOLED - 2**16, np.uint8)


def return_freed_memory() -> None:
    """Hundreds of small results, once joined and dropped, leave holes that no large array fits."""
    gc.collect()
    if _GLIBC:
        _GLIBC.malloc_trim(0)
