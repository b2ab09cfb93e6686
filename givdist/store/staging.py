"""Outputs appear whole or not at all, and an old one stays until the new one is complete."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from givdist.errors import StoreError
from givdist.store.location import Location, filesystem, is_remote, reaching, resolve

ROOT_METADATA = "zarr.json"
_UNFINISHED = b'{"zarr_format": 3, "node_type": "group", "attributes": {"finished": false}}'


def check_output(location: Location, overwrite: bool, *, group: bool) -> str:
    """Refuse, before any work, an output that cannot be written. Returns its URL."""
    url = resolve(location)
    system, path = filesystem(url)
    if not is_remote(url) and not os.path.isdir(os.path.dirname(url)):
        raise StoreError(f"Cannot write {url}: its folder does not exist. Create it first.")
    with reaching(url, "write"):
        if not system.exists(path):
            return url
        if not overwrite:
            raise StoreError(
                f"{url} already exists. Choose another name, or replace it with --overwrite "
                "(overwrite=True in Python)."
            )
        if not (_is_group(url) if group else system.isfile(path)):
            kind = "Zarr store" if group else "file"
            raise StoreError(f"{url} exists and is not a {kind}, so it will not be replaced.")
    return url


@contextmanager
def staged_file(location: Location, overwrite: bool) -> Iterator[str]:
    """Yield a local path to write to. It becomes `location` if the block ends without error."""
    from tempfile import TemporaryDirectory

    url = check_output(location, overwrite, group=False)
    folder = None if is_remote(url) else os.path.dirname(url)
    with reaching(url, "write"):
        staging = TemporaryDirectory(prefix=".givdist-", dir=folder)
    with staging:
        draft = os.path.join(staging.name, os.path.basename(url))
        with reaching(url, "write", only=OSError):
            yield draft
        with reaching(url, "write"):
            if is_remote(url):
                system, path = filesystem(url)
                system.put_file(draft, path)
            else:
                os.replace(draft, url)


@contextmanager
def staged_group(location: Location, overwrite: bool) -> Iterator[str]:
    """Yield the URL to write a group to. It becomes `location` if the block ends without error."""
    url = check_output(location, overwrite, group=True)
    system, path = filesystem(url)
    with reaching(url, "write"):
        # Object stores cannot rename, so a new store is written in place, marked as unfinished.
        draft = url if is_remote(url) and not system.exists(path) else f"{url}.partial"
    remove_group(draft)
    try:
        yield draft
    except BaseException:
        with suppress(StoreError):
            remove_group(draft)
        raise
    if draft != url:
        with reaching(url, "write"):
            (_copy_over if is_remote(url) else _rename_over)(draft, url)


def remove_group(url: str) -> None:
    """Delete the Zarr group at `url`, if there is one. Anything else there is an error."""
    system, path = filesystem(url)
    with reaching(url, "remove"):
        if not system.exists(path):
            return
        if not _is_group(url):
            raise StoreError(f"{url} is in the way, and is not a Zarr store. Move it.")
        if is_remote(url):
            _remove_objects(url)
        else:
            # Moved aside first, so that a kill leaves nothing half removed under this name.
            doomed = f"{url}.removing"
            shutil.rmtree(doomed, ignore_errors=True)
            os.rename(url, doomed)
            shutil.rmtree(doomed)


def _is_group(url: str) -> bool:
    system, path = filesystem(url)
    if not system.isdir(path):
        return False
    names = {os.path.basename(entry.rstrip("/")) for entry in system.ls(path, detail=False)}
    # A write killed at its very start leaves nothing, or only Zarr's draft of the metadata.
    return bool(names & {ROOT_METADATA, ".zgroup"}) or all(
        name.startswith("zarr.") and name.endswith(".partial") for name in names
    )


def _remove_objects(url: str) -> None:
    system, path = filesystem(url)
    root = f"{path}/{ROOT_METADATA}"
    # The metadata goes last, so that a store that is half removed is still known as one.
    system.pipe_file(root, _UNFINISHED)
    rest = [name for name in system.find(path) if name != root]
    if rest:
        system.rm(rest)
    system.rm_file(root)


def _rename_over(draft: str, url: str) -> None:
    old = f"{url}.replaced"
    remove_group(old)
    if os.path.exists(url):
        os.rename(url, old)
    os.rename(draft, url)
    remove_group(old)


def _copy_over(draft: str, url: str) -> None:
    system, target = filesystem(url)
    source = filesystem(draft)[1]
    names = [name.removeprefix(source) for name in system.find(source)]
    names.remove(f"/{ROOT_METADATA}")
    remove_group(url)
    system.pipe_file(f"{target}/{ROOT_METADATA}", _UNFINISHED)
    system.copy([source + name for name in names], [target + name for name in names])
    system.cp_file(f"{source}/{ROOT_METADATA}", f"{target}/{ROOT_METADATA}")
    remove_group(draft)
