"""Listing, copying and deleting by literal name, and handing on a replaced file's rights.

fsspec's `rm` and `copy` take `[`, `*` and `?` as patterns, so only its calls on one file are used.
"""

import os
import posixpath
import shutil
import stat
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import fsspec

from givdist.store.location import filesystem, is_remote, reaching

REQUESTS_AT_ONCE = 32


def exists(url: str) -> bool:
    system, path = filesystem(url)
    with reaching(url, "read"):
        return bool(system.exists(path))


def names_in(url: str) -> set[str]:
    """What a folder holds. Anything that is not a folder holds nothing."""
    system, path = filesystem(url)
    with reaching(url, "read"):
        entries = system.ls(path, detail=False) if system.isdir(path) else []
    # Some tools mark a folder in an object store with an empty object of the folder's own name.
    entries = {entry.rstrip("/") for entry in entries} - {path}
    return {posixpath.basename(entry) for entry in entries}


def remove_file(url: str) -> None:
    system, path = filesystem(url)
    with reaching(url, "remove"), suppress(FileNotFoundError):
        system.rm_file(path)


def remove_tree(url: str) -> None:
    """Delete a folder or a file, if it is there. The caller must know that it is ours."""
    system, path = filesystem(url)
    with reaching(url, "remove"):
        if not is_remote(url):
            _remove_local(url)
            return
        found = system.find(path, withdirs=True, detail=True)
        folders = {name for name, about in found.items() if about["type"] == "directory"}
        _each(system, system.rm_file, found.keys() - folders)
        # An object store's folders have gone with their files. Real ones are left.
        if folders and exists(url):
            for folder in sorted(folders, reverse=True):
                system.rmdir(folder)


def copy_files(source: str, target: str, but: str) -> None:
    """Copy a folder's files on the server, leaving out the one named `but`."""
    (system, old), new = filesystem(source), filesystem(target)[1]
    names = {name.removeprefix(f"{old}/") for name in system.find(old)} - {but}
    _each(system, lambda name: system.cp_file(f"{old}/{name}", f"{new}/{name}"), names)


def copy_rights(old: str, new: str) -> None:
    """Give a local file or folder the mode, access list, group and owner of another."""
    wanted = os.stat(old)
    if hasattr(os, "chown"):
        with suppress(OSError):  # only a member may set the group, and only root the owner
            os.chown(new, -1, wanted.st_gid)
            os.chown(new, wanted.st_uid, -1)
    try:
        shutil.copystat(old, new)
        os.utime(new)
    except OSError:
        # Some mounts give everything one mode, and refuse even to set that.
        if os.stat(new).st_mode & ~wanted.st_mode:
            raise
    if os.stat(new).st_gid != wanted.st_gid:
        # What the old group could do must not pass to another. That one counts as anyone else.
        others = wanted.st_mode & stat.S_IRWXO
        os.chmod(new, stat.S_IMODE(wanted.st_mode) & (~stat.S_IRWXG | others << 3))


def _each(
    system: fsspec.AbstractFileSystem, call: Callable[[str], None], on: Iterable[str]
) -> None:
    # Only an asynchronous file system is safe to share among threads.
    with ThreadPoolExecutor(REQUESTS_AT_ONCE if system.async_impl else 1) as pool:
        list(pool.map(call, on))


def _remove_local(path: str) -> None:
    if os.path.islink(path) or not os.path.isdir(path):
        remove_file(path)
        return
    try:
        shutil.rmtree(path)
    except PermissionError:
        # A read-only folder keeps its files, and on Windows a read-only file stays too.
        for folder, _, files in os.walk(path):
            os.chmod(folder, stat.S_IRWXU)
            for name in files if os.name == "nt" else ():
                os.chmod(os.path.join(folder, name), stat.S_IWRITE)
        shutil.rmtree(path)
