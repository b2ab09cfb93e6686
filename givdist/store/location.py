"""Paths and URLs: their one spelling, how they nest, and what goes wrong in reaching them."""

import os
import re
import unicodedata
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote, urlsplit

import fsspec
from upath import UPath

from givdist.errors import GivdistError, InputError, StoreError

Location = str | os.PathLike[str] | UPath

# In these URLs the part before an @ is a login or a container. In any other it may be a token.
_NAME_BEFORE_HOST = {"abfs", "abfss", "az", "ftp", "hdfs", "sftp", "smb", "ssh", "webhdfs"}


def is_location(value: Any) -> bool:
    return isinstance(value, str | os.PathLike | UPath)


def is_remote(url: str) -> bool:
    return "://" in url


def resolve(location: Location) -> str:
    """The location as any worker must be told it: a URL or an absolute path."""
    url = os.fspath(location) if isinstance(location, os.PathLike) else str(location)
    if not is_location(location) or not url:
        raise InputError(f"Expected a path or URL, not {location!r}.")
    scheme, _, rest = url.partition("://")
    if is_remote(url) and scheme.lower() == "file":
        from urllib.request import url2pathname  # slow to import, and seldom needed

        # All that follows the host is the path. Unescaped, a `#` or `?` would cut it short.
        path = quote(re.sub("^localhost(?=/)", "", rest), safe="/:%")
        url = url2pathname("//" * path.startswith("/") + path)
    elif is_remote(url) and scheme == "local":
        url = rest
    if not is_remote(url):
        return os.path.realpath(os.path.expanduser(url))
    _refuse_secrets(url)
    return url.rstrip("/")


def _refuse_secrets(url: str) -> None:
    """A URL is copied into task graphs, logs and messages."""
    logins = set(re.findall(r"(\w+)://[^/]*@", url.lower()))
    password = re.search(r"://[^/]*:[^@]*@", url)
    if password or logins - _NAME_BEFORE_HOST or urlsplit(url).query:
        raise InputError(
            f"The {urlsplit(url).scheme}:// URL holds a token, a password or a query. Give the "
            "plain URL, and put the credentials in the environment of the client and each worker."
        )


def name_of(url: str) -> str:
    return _path(url).name


def folder_of(url: str) -> str:
    # Cut from the URL itself, since UPath leaves the host out when it writes one.
    return url.removesuffix(f"/{name_of(url)}") if is_remote(url) else str(_path(url).parent)


def contains(outer: str, inner: str) -> bool:
    """Whether `inner` is `outer` or lies within it, however the two are spelled."""
    within = _path(inner)
    return _identity(_path(outer)) in map(_identity, [within, *within.parents])


def _path(url: str) -> UPath:
    with _opening(url):
        return UPath(url)


def _identity(path: UPath) -> Hashable:
    if is_remote(str(path)):
        return type(path), path.parts
    # macOS and Windows ignore case and the form of accents. The file system settles that for what
    # exists, and what does not exist yet is compared as they would.
    name = unicodedata.normalize("NFC", path.name).casefold()
    try:
        found = os.stat(str(path))
    except OSError:
        return (name, _identity(path.parent)) if name else path.anchor.casefold()
    return name, found.st_dev, found.st_ino


def filesystem(url: str) -> tuple[fsspec.AbstractFileSystem, str]:
    if not is_remote(url):
        return fsspec.filesystem("file"), url
    with _opening(url):
        system, path = fsspec.url_to_fs(url)
    system.invalidate_cache()  # other processes write here too
    return system, path


@contextmanager
def _opening(url: str) -> Iterator[None]:
    try:
        yield
    except (ImportError, ValueError) as error:
        hint = "Install givdist with its s3 extra." if url.startswith("s3") else f"{error}."
        raise StoreError(f"Cannot open {url}. {hint}") from None


@contextmanager
def reaching(url: str, action: str, only: type[Exception] = Exception) -> Iterator[None]:
    """Turn a failure of the disk, the network or a chunk's checksum into one plain error."""
    try:
        yield
    except GivdistError, MemoryError:
        raise
    except only as error:  # each file system and codec has its own family of exceptions
        cause = str(getattr(error, "strerror", None) or error).rstrip(".") or type(error).__name__
        if is_remote(url) and isinstance(error, PermissionError):
            cause = "access was refused. Check the credentials of the client and of each worker"
        # Not chained: a server's reply can quote the access key.
        raise StoreError(f"Cannot {action} {url}: {cause}.") from None
