"""Numba's options, set once."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numba.extending

# Serial and without the GIL: Dask is the parallelism. Full `fastmath` would assume away the
# infinities that open intervals are made of, so only fused multiply-adds are allowed.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"contract"},
    "no_cfunc_wrapper": True,
}
# Numba checks only a kernel's own file for changes, so the cache is named for all of them.
_SOURCES = zlib.crc32(b"".join(p.read_bytes() for p in sorted(Path(__file__).parent.glob("*.py"))))


def kernel(function: Callable[..., Any], **options: Any) -> Any:
    """A compiled function, cached on disk."""
    function.__qualname__ += f"_{_SOURCES:08x}"
    try:
        return numba.njit(cache=True, **_OPTIONS | options)(function)
    except RuntimeError:  # neither the install nor the user's cache folder can be written
        return numba.njit(**_OPTIONS | options)(function)


def summing_kernel(function: Callable[..., Any]) -> Any:
    """A kernel whose sums may be taken in any order, which lets them vectorise."""
    return kernel(function, fastmath={"contract", "reassoc", "nsz"})


def borrowing_kernel(function: Callable[..., Any]) -> Any:
    """A kernel that makes no array and keeps none, and so need not count references to views.

    Counting is atomic, and can take half the time of a loop that calls other kernels.
    """
    return kernel(function, _nrt=False)


def inlined(function: Callable[..., Any]) -> Any:
    """A piece of a kernel. A loop vectorises only if everything that it calls is inlined.

    It counts no references, so it must not return an array.
    """
    options: dict[str, Any] = {"forceinline": True, "no_cpython_wrapper": True, "_nrt": False}
    return numba.njit(**_OPTIONS | options)(function)


def intrinsic(function: Callable[..., Any]) -> Any:
    """A piece of a kernel that is written as LLVM instructions. Callers omit `typing`."""
    return numba.extending.intrinsic(function)
