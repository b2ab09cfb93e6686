"""The families of processors that the image holds compiled kernels for.

Numba compiles for the exact processor that it finds, and another model cannot use that cache.
A level of the architecture suits every model that has its instructions.
"""

import platform
from collections.abc import Set
from pathlib import Path

CACHES = Path(__file__).with_name("kernels")

_V2 = {"cx16", "popcnt", "sahf", "sse3", "sse4.1", "sse4.2", "ssse3"}
_V3 = _V2 | {"avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave"}
_V4 = _V3 | {"avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl"}


def levels(machine: str = platform.machine()) -> dict[str, Set[str]]:
    """The features that each level needs, by LLVM's names, from the lowest level up."""
    if machine == "x86_64":
        return {"x86-64-v2": _V2, "x86-64-v3": _V3, "x86-64-v4": _V4}
    return {"generic": set()}  # on 64-bit Arm, this includes the vector instructions


def best_level(features: Set[str], machine: str = platform.machine()) -> str | None:
    usable = [level for level, needed in levels(machine).items() if needed <= features]
    return usable[-1] if usable else None


def numba_environment(level: str, cache: Path) -> dict[str, str]:
    # Left unset, the features would be those of this processor. Left empty, LLVM would fill only
    # half of each AVX-512 register.
    features = "-prefer-256-bit" if level == "x86-64-v4" else ""
    return {"NUMBA_CPU_NAME": level, "NUMBA_CPU_FEATURES": features, "NUMBA_CACHE_DIR": str(cache)}
