"""Paths and URLs, and what goes wrong in reaching them."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

import fsspec

from givdist.errors import GivdistError, InputError, StoreError

Location = str | os.PathLike[str]


def is_remote(url: str) -> bool:
    return "://" in url


def resolve(location: Location) -> str:
    """The location as any worker must be told it: a URL or an absolute path."""
    if not isinstance(location, str | os.PathLike) or not os.fspath(location):
        raise InputError(f"Expected a path or URL, not {location!r}.")
    url = os.fspath(location).removeprefix("file://")
    if not is_remote(url):
        return os.path.realpath(os.path.expanduser(url))
    parts = urlsplit(url)
    # A URL is copied into task graphs, logs and messages, so it must hold no secret.
    if parts.query or re.search(r"://[^/]*:[^@]*@", url):
        raise InputError(
            f"The {parts.scheme}:// URL holds a password or a query. Give the plain URL, and put "
            "the credentials in the environment of the client and of each worker."
        )
    return url.rstrip("/")


def filesystem(url: str) -> tuple[fsspec.AbstractFileSystem, str]:
    if not is_remote(url):
        return fsspec.filesystem("file"), url
    try:
        system, path = fsspec.url_to_fs(url)
    except (ImportError, ValueError) as error:
        hint = "Install givdist with its s3 extra." if url.startswith("s3") else f"{error}."
        raise StoreError(f"Cannot open {url}. {hint}") from None
    system.invalidate_cache()  # other processes write here too
    return system, path


@contextmanager
def reaching(url: str, action: str, only: type[Exception] = Exception) -> Iterator[None]:
    """Turn a failure of the disk, the network or a chunk's checksum into one plain error."""
    try:
        yield
    except (GivdistError, MemoryError):
        raise
    except only as error:  # each file system and codec has its own family of exceptions
        cause = str(getattr(error, "strerror", None) or error).rstrip(".")
        if is_remote(url) and isinstance(error, PermissionError):
            cause = "access was refused. Check the credentials of the client and of each worker"
        # Not chained: a server's reply can quote the access key.
        raise StoreError(f"Cannot {action} {url}: {cause}.") from None
