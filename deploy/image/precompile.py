"""Fill a Numba cache for each level of processor, while the image is built.

The builder may lack the instructions of the higher levels. So only the lowest is run, to learn
which argument types occur, and the others are compiled for those types without being run.
"""

import os
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from multiprocessing import get_context
from typing import Any

from processors import CACHES, levels, numba_environment

# A kernel's module and name, and one set of argument types.
Use = tuple[str, str, tuple[Any, ...]]


def observe_uses() -> list[Use]:
    from numba.extending import is_jitted
    from workload import exercise

    exercise()
    return [
        (module, name, types)
        for module in list(sys.modules)
        if module.startswith("givdist.")
        for name, kernel in vars(sys.modules[module]).items()
        if is_jitted(kernel) and kernel.stats.cache_path and kernel.__module__ == module
        for types in kernel.signatures
    ]


def compile_uses(uses: list[Use]) -> None:
    for module, name, types in uses:
        getattr(import_module(module), name).compile(types)


def at_level(level: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """Call `function` in a new process, since Numba settles its target once."""
    print(f"Compiling the kernels for {level}", flush=True)
    os.environ.update(numba_environment(level, CACHES / level))
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


if __name__ == "__main__":
    lowest, *higher = levels()
    uses = at_level(lowest, observe_uses)
    for level in higher:
        at_level(level, compile_uses, uses)
