"""Keeping a worker from returning each tile's memory to the system, only to ask for it again."""

import ctypes
import os
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
_SET_BY_DASK = "65536"


def reuse_freed_memory() -> None:
    """Give glibc the thresholds that it would reach by itself, had Dask's nanny not fixed them.

    With the nanny's, every temporary array is mapped and faulted in anew, and a pass takes two to
    three times as long. With these, a worker keeps at most 64 MiB of free memory for each thread.
    """
    if (
        os.environ.get("MALLOC_TRIM_THRESHOLD_") == _SET_BY_DASK
        and platform.libc_ver()[0] == "glibc"
    ):
        libc = ctypes.CDLL(None)
        libc.mallopt(_MMAP_THRESHOLD, 32 * 2**20)
        libc.mallopt(_TRIM_THRESHOLD, 64 * 2**20)
