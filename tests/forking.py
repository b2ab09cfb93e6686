"""Real processes that start at once, as forks of one that has already imported the libraries.

Importing those takes seconds, and would be most of the time of any test that starts a process.
givdist itself is imported afresh in each. A fork skips the interpreter's exit, so a test of what
happens there needs `servers.running`.
"""

import gc
import multiprocessing
import os
import runpy
import sys
from contextlib import contextmanager

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(
    [
        *("dask.array", "distributed.cli.dask_scheduler", "distributed.cli.dask_worker"),
        *("matplotlib.figure", "numba.np.linalg", "pyarrow.csv", "s3fs", "sklearn.base"),
        *("typer", "upath", "xarray", "zarr"),
    ]
)


@contextmanager
def forked(*arguments, env=None, cwd=".", stdout=os.devnull, stderr=os.devnull):
    """`python -m MODULE ...` or `python -c SCRIPT ...`, which is ended with the block."""
    words, env = list(map(str, arguments)), os.environ | (env or {})
    process = CONTEXT.Process(target=_run, args=(words, env, cwd, stdout, stderr))
    process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join()


def _run(words, env, cwd, stdout, stderr):
    import dask

    gc.freeze()  # a collection would copy every page that is shared with the parent
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    dask.config.refresh()
    for stream, path in ((sys.stdout, stdout), (sys.stderr, stderr)):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), stream.fileno())
    flag, *sys.argv = words
    if flag == "-m":
        runpy.run_module(sys.argv[0], run_name="__main__")
    else:
        exec(sys.argv[0], {"__name__": "__main__"})
