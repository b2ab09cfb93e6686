"""One writer at a time for each output, by a lock beside it that a kill does not leave held."""

import itertools
import os
import threading
import time
import uuid
from abc import ABC, abstractmethod
from contextlib import suppress

import filelock

from givdist.errors import StoreError
from givdist.store.location import filesystem, is_remote, reaching

LOCK_SUFFIX = ".givdist-lock"
RENEWAL_SECONDS = 2.0
# A holder may miss several renewals, as on a poor network, before it counts as dead.
LEASE_SECONDS = 6 * RENEWAL_SECONDS


class Lock(ABC):
    """The right to write `url`. Making one acquires it, or raises `StoreError`.

    `take_over` is for a caller who knows that the last holder was given up for lost. Should that
    one still be running, its `check` fails, so it puts nothing in place. `earlier` is a lock that
    the same writer already has.
    """

    # Whether the last holder left its lock behind, and so may have left drafts too.
    inherited = False
    # Set while this holder has drafts to clear. The lock then stays, so the next holder looks.
    has_leftovers = False

    def __init__(self, url: str, take_over: bool, earlier: Lock | None) -> None:
        self.url = url
        # A writer has one id in all its leases, so one wait shows that all of them have lapsed.
        self.writer: bytes = earlier.writer if earlier else uuid.uuid4().hex.encode()
        self.dead_writers: set[bytes] = earlier.dead_writers if earlier else set()
        with reaching(url, "write"):
            self._acquire(take_over)

    def check(self) -> None:
        with reaching(self.url, "write"):
            if not self.held():
                raise self._busy()

    @abstractmethod
    def held(self) -> bool: ...

    @abstractmethod
    def release(self) -> None: ...

    @abstractmethod
    def _acquire(self, take_over: bool) -> None: ...

    def _busy(self) -> StoreError:
        return StoreError(
            f"Another process is writing {self.url}. Wait for it to end, or choose another name."
        )


def acquire(url: str, take_over: bool, earlier: Lock | None) -> Lock:
    return (_Lease if is_remote(url) else _FileLock)(url, take_over, earlier)


class _FileLock(Lock):
    """The operating system's lock, which ends with its process."""

    def _acquire(self, take_over: bool) -> None:
        self._path = self.url + LOCK_SUFFIX
        self.inherited = os.path.exists(self._path)
        if take_over:
            with suppress(FileNotFoundError):
                os.remove(self._path)
        self._lock = filelock.FileLock(self._path, thread_local=False)
        try:
            self._lock.acquire(blocking=False)
        except filelock.Timeout:
            raise self._busy() from None
        self._file = os.stat(self._path)

    def held(self) -> bool:
        return os.path.exists(self._path) and os.path.samestat(self._file, os.stat(self._path))

    def release(self) -> None:
        # Removed while it is held, or it might be the next writer's. On Windows filelock does it.
        with suppress(OSError):
            if self.held() and not self.has_leftovers:
                os.remove(self._path)
        self._lock.release()


class _Lease(Lock):
    """An object that its holder keeps rewriting. One that is empty or stays the same is free.

    Each process times it by its own clock, so the clocks need not agree.
    """

    def _acquire(self, take_over: bool) -> None:
        self._system, self._path = filesystem(self.url + LOCK_SUFFIX)
        self._renewals = itertools.count()
        try:
            self._write(mode="create")
        except PermissionError:
            raise
        except OSError:  # it exists, or this server has no conditional write
            self.inherited = True
            if not take_over:
                self._wait_for_lapse()
            # Of several that take it at once, the last to write has it (Fischer's algorithm).
            self._write()
            time.sleep(RENEWAL_SECONDS)
            self.check()
        self._released = threading.Event()
        self._renewing = threading.Thread(target=self._renew, name="givdist-lease", daemon=True)
        self._renewing.start()

    def held(self) -> bool:
        return self._read().startswith(self.writer)

    def release(self) -> None:
        self._released.set()
        self._renewing.join()
        with suppress(Exception):  # it lapses anyway, and this must not mask a result or an error
            if not self.held():
                return
            if not self.has_leftovers:
                with suppress(PermissionError):  # some may put objects but not delete them
                    self._system.rm_file(self._path)
                    return
            self._system.pipe_file(self._path, b"")

    def _wait_for_lapse(self) -> None:
        seen, lapses = self._read(), time.monotonic() + LEASE_SECONDS
        writer = seen.partition(b" ")[0]
        while writer and writer not in self.dead_writers and time.monotonic() < lapses:
            time.sleep(RENEWAL_SECONDS / 4)
            if self._read() != seen:
                raise self._busy()
        self.dead_writers.add(writer)

    def _renew(self) -> None:
        while not self._released.wait(RENEWAL_SECONDS):
            with suppress(Exception):  # the next may get through, and `check` has the last word
                if not self.held():
                    return
                self._write()

    def _read(self) -> bytes:
        try:
            return self._system.cat_file(self._path)
        except FileNotFoundError:
            return b""

    def _write(self, mode: str = "overwrite") -> None:
        stamp = b"%b %012d" % (self.writer, next(self._renewals))
        self._system.pipe_file(self._path, stamp, mode=mode)
