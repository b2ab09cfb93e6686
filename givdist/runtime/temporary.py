"""Folders that are deleted with the object that uses them, or at the latest when Python exits."""

import atexit
import logging
import os
import subprocess
import sys
import weakref
from contextlib import suppress
from typing import Any

from givdist.errors import StoreError
from givdist.store.files import remove_tree
from givdist.store.location import is_remote

_REMOVER = "import sys; from givdist.store.files import remove_tree; remove_tree(sys.argv[1])"
# Each folder that is still there, with the process that made it: a fork does not own it.
_left: dict[str, int] = {}


def remove_with(user: Any, url: str, within: Any = None) -> None:
    """`within` is the user of the folder around this one, which is kept alive until then."""
    if within is None:
        _left[url] = os.getpid()
    weakref.finalize(user, _remove, url, os.getpid(), within).atexit = False


def _remove(url: str, maker: int, within: Any) -> None:
    # The collector may run in any thread, even fsspec's own, where this fails. Exit tries again.
    with suppress(StoreError):
        if maker == os.getpid():
            remove_tree(url)
            _left.pop(url, None)


@atexit.register
def _remove_the_rest() -> None:
    for url in [url for url, maker in _left.copy().items() if maker == os.getpid()]:
        if not _removed_at_exit(url):
            logging.getLogger(__name__).warning("Could not remove the scratch store %s.", url)
        _left.pop(url, None)


def _removed_at_exit(url: str) -> bool:
    if not is_remote(url):
        _remove(url, os.getpid(), None)
        return url not in _left
    # s3fs needs new threads, which a Python that is exiting refuses to start.
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", _REMOVER, url]
    return subprocess.run(command, env=env, capture_output=True).returncode == 0
