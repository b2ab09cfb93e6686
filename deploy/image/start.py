"""The image's entry point: run a command with the kernels that suit this processor."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

from llvmlite.binding import get_host_cpu_features
from processors import CACHES, best_level, numba_environment


def use_compiled_kernels() -> None:
    level = best_level({name for name, present in get_host_cpu_features().items() if present})
    if level is None or "NUMBA_CPU_NAME" in os.environ:
        return
    try:
        # Numba ignores a cache that it cannot write to.
        cache = Path(tempfile.gettempdir(), "givdist-kernels", level)
        shutil.copytree(CACHES / level, cache, dirs_exist_ok=True)
    except OSError as error:
        print(f"Kernels will be compiled on first use: {error}", file=sys.stderr)
        return
    os.environ.update(numba_environment(level, cache))


if __name__ == "__main__":
    use_compiled_kernels()
    os.execvp(sys.argv[1], sys.argv[1:])
