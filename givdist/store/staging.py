"""Outputs appear whole or not at all, and an old one stays until the new one is complete.

Beside an output `NAME` there may be its lock, a draft `NAME.givdist-ID.partial` and, for a moment,
the old store as `NAME.givdist-ID.replaced`. Whoever next gets the lock clears what a kill has left.
"""

import os
import re
import stat
import uuid
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from tempfile import TemporaryDirectory

from givdist.errors import StoreError
from givdist.store.existing import ROOT_METADATA, check_output, header_of, is_unfinished
from givdist.store.files import (
    copy_files,
    copy_rights,
    exists,
    names_in,
    remove_file,
    remove_tree,
)
from givdist.store.location import (
    Location,
    contains,
    filesystem,
    folder_of,
    is_remote,
    name_of,
    reaching,
    resolve,
)
from givdist.store.locks import Lock, acquire

DRAFT_SUFFIX = r"\.givdist-[0-9a-f]{12}\.(?:partial|replaced)"
_UNFINISHED = b'{"zarr_format": 3, "node_type": "group", "attributes": {"finished": false}}'

_held: ContextVar[tuple[Lock, ...]] = ContextVar("givdist_locks", default=())


@contextmanager
def locked(url: str, take_over: bool = False) -> Iterator[Lock]:
    """Be the only writer of `url` and of all within it. Such blocks may nest."""
    if lock := _lock_on(url):
        lock.check()
        yield lock
        return
    lock = acquire(url, take_over, next(iter(_held.get()), None))
    token = _held.set((*_held.get(), lock))
    try:
        if lock.inherited:
            _recover(lock)
        yield lock
    finally:
        _held.reset(token)
        lock.release()


@contextmanager
def staged_file(location: Location, overwrite: bool) -> Iterator[str]:
    """Yield a local path to write to. It becomes `location` if the block ends without error."""
    url = resolve(location)
    with _claimed(url, overwrite, group=False) as lock, _private_folder(url, lock) as folder:
        draft = os.path.join(folder, name_of(url))
        with reaching(url, "write", only=OSError):
            yield draft
        lock.check()
        with reaching(url, "write"):
            if is_remote(url):
                system, path = filesystem(url)
                system.put_file(draft, path)
                return
            if os.path.exists(url):
                copy_rights(url, draft)
            os.replace(draft, url)


@contextmanager
def staged_group(location: Location, overwrite: bool) -> Iterator[str]:
    """Yield the URL to write a group to. It becomes `location` if the block ends without error."""
    url = resolve(location)
    with _claimed(url, overwrite, group=True) as lock:
        if is_remote(url) and (not exists(url) or is_unfinished(header_of(url))):
            # Object stores cannot rename, so a new store is written in place, marked as unfinished.
            _remove_in_place(url)
            try:
                yield url
                lock.check()
            except BaseException:
                with suppress(StoreError):
                    lock.check()
                    _remove_in_place(url)
                raise
            return
        draft = _draft_for(url)
        try:
            if not is_remote(url) and os.path.exists(url):
                _make_folder_like(url, draft)
            yield draft
            lock.check()
        except BaseException:
            _clear(draft, lock)
            raise
        has_leftovers, lock.has_leftovers = lock.has_leftovers, True
        with reaching(url, "write"):
            spare = (_copy_over if is_remote(url) else _rename_over)(draft, url)
        lock.has_leftovers = has_leftovers
        _clear(spare, lock)


def _lock_on(url: str) -> Lock | None:
    return next((lock for lock in _held.get() if contains(lock.url, url)), None)


@contextmanager
def _claimed(url: str, overwrite: bool, group: bool) -> Iterator[Lock]:
    if not _lock_on(url):
        check_output(url, overwrite, group=group)  # before any wait, and before making anything
    with locked(url) as lock:
        check_output(url, overwrite, group=group)  # another writer may have just finished
        yield lock


def _draft_for(url: str) -> str:
    return f"{url}.givdist-{uuid.uuid4().hex[:12]}.partial"


@contextmanager
def _private_folder(url: str, lock: Lock) -> Iterator[str]:
    if is_remote(url):
        with TemporaryDirectory(prefix="givdist-") as folder:
            yield folder
        return
    folder = _draft_for(url)
    try:
        with reaching(url, "write"):
            # Not made with a mode: on Windows the file would keep the folder's owner-only rights.
            os.mkdir(folder)
        with suppress(OSError):  # some mounts have no modes
            os.chmod(folder, stat.S_IMODE(os.stat(folder).st_mode) & ~0o077)
        yield folder
    finally:
        _clear(folder, lock)


def _make_folder_like(old: str, draft: str) -> None:
    """So that a private store's replacement is private while it is written, too."""
    with reaching(old, "write"):
        os.mkdir(draft)
        copy_rights(old, draft)
        if not os.access(draft, os.W_OK):
            os.chmod(draft, stat.S_IMODE(os.stat(draft).st_mode) | stat.S_IRWXU)


def _clear(leftover: str, lock: Lock) -> None:
    try:
        remove_tree(leftover)
    except StoreError as error:
        lock.has_leftovers = True
        warnings.warn(f"{error} It is not needed, so delete it.", stacklevel=1)


def _recover(lock: Lock) -> None:
    """Bring an interrupted replacement to one of its ends, and remove the drafts."""
    url, lock.has_leftovers = lock.url, True
    ours = re.compile(f"{re.escape(name_of(url))}({DRAFT_SUFFIX})")
    found = [url + match[1] for match in map(ours.fullmatch, names_in(folder_of(url))) if match]
    with reaching(url, "write"):
        for leftover in found:
            if not is_remote(url):
                if leftover.endswith(".replaced") and not os.path.exists(url):
                    os.rename(leftover, url)
            elif header_of(leftover).get("finished") and not header_of(url).get("finished"):
                _copy_over(leftover, url)
    lock.has_leftovers = False
    for leftover in found:
        _clear(leftover, lock)


def _rename_over(draft: str, url: str) -> str:
    """Returns where the old store is."""
    old = draft.removesuffix("partial") + "replaced"
    if os.path.exists(url):
        metadata = os.path.join(url, ROOT_METADATA)
        for folder, _, files in os.walk(draft, topdown=False):
            # What workers wrote as other users stays as it is, behind the rights of the root.
            with suppress(OSError):
                for name in files if os.path.exists(metadata) else ():
                    copy_rights(metadata, os.path.join(folder, name))
                copy_rights(url, folder)
        copy_rights(url, draft)
        os.rename(url, old)
    os.rename(draft, url)
    return old


def _copy_over(draft: str, url: str) -> str:
    """Returns the draft, which is whole until `url` is."""
    system, target = filesystem(url)
    _empty(url)
    copy_files(draft, url, but=ROOT_METADATA)
    system.cp_file(f"{filesystem(draft)[1]}/{ROOT_METADATA}", f"{target}/{ROOT_METADATA}")
    # First, so that a draft that is half removed is never taken for a whole one.
    remove_file(f"{draft}/{ROOT_METADATA}")
    return draft


def _empty(url: str) -> None:
    """Leave only a mark that the store is unfinished, so that it is still known as ours."""
    system, path = filesystem(url)
    with reaching(url, "write"):
        system.pipe_file(f"{path}/{ROOT_METADATA}", _UNFINISHED)
    for name in names_in(url) - {ROOT_METADATA}:
        remove_tree(f"{url}/{name}")


def _remove_in_place(url: str) -> None:
    if exists(url):
        _empty(url)
        remove_tree(url)
