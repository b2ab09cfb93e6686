"""What is already in an output's place, and whether it may be replaced."""

import json
import os
import re
import uuid
from contextlib import suppress
from typing import Any

from givdist.errors import StoreError, name_some, option
from givdist.store.files import (
    exists,
    names_in,
)
from givdist.store.location import (
    Location,
    filesystem,
    folder_of,
    is_remote,
    name_of,
    reaching,
    resolve,
)

ROOT_METADATA = "zarr.json"
# xarray copies a group's attributes into whatever is derived from it, except those named `_nc*`.
# So this one tells our own groups from plain ones that have inherited our attributes.
OWN_MARK = "_nc_written_by_givdist"
# Zarr's drafts of the metadata, and what a file manager leaves in a folder that it has shown.
_LITTER = re.compile(r"zarr\..*\.partial|\.DS_Store|\._.*|Thumbs\.db|desktop\.ini")


def check_output(location: Location, overwrite: bool, *, group: bool) -> str:
    """Refuse, before any work, an output that cannot be written. Returns its URL."""
    url = resolve(location)
    if not _is_taken(url):
        return url
    header = header_of(url)
    if not overwrite and not (group and is_unfinished(header)):
        raise StoreError(
            f"{url} already exists. Choose another name, or replace it with "
            f"{option('overwrite', True)}."
        )
    _check_kind(url, group)
    if OWN_MARK in header and header.get("contents"):
        others = entries_of(url) - header["contents"]["arrays"].keys()
        if others:
            raise StoreError(
                f"{url} also holds {name_some(sorted(others))}, so it will not be replaced. "
                "Move that out of it, or choose another name."
            )
    if group:
        _check_removable(url)
    return url


def check_checkpoint(url: str) -> None:
    """Refuse a place that holds anything but a checkpoint."""
    if _is_taken(url):
        _check_kind(url, group=True)
        header = header_of(url)
        begun = header == {"finished": False} or not (header or entries_of(url))
        if header.get("format") != "givdist-checkpoint" and not begun:
            raise StoreError(f"{url} exists and is not a checkpoint. Choose another place.")
    _check_removable(url)


def entries_of(url: str) -> set[str]:
    """The names in a group's folder, apart from its metadata and any litter."""
    return {name for name in names_in(url) if not _LITTER.fullmatch(name)} - {ROOT_METADATA}


def _is_taken(url: str) -> bool:
    if not name_of(url):
        raise StoreError(f"Cannot write {url}: it is a whole bucket or disk. Add a name within it.")
    if not is_remote(url) and not os.path.isdir(folder_of(url)):
        raise StoreError(f"Cannot write {url}: its folder does not exist. Create it first.")
    return exists(url)


def header_of(url: str) -> dict[str, Any]:
    """The attributes of a Zarr v3 group. Anything else, and a damaged group, has none."""
    system, path = filesystem(url)
    with reaching(url, "read"), suppress(FileNotFoundError, NotADirectoryError, ValueError):
        return dict(json.loads(system.cat_file(f"{path}/{ROOT_METADATA}")).get("attributes", {}))
    return {}


def is_unfinished(header: dict[str, Any]) -> bool:
    return header.get("finished") is False and (OWN_MARK in header or len(header) == 1)


def _check_kind(url: str, group: bool) -> None:
    system, path = filesystem(url)
    with reaching(url, "write"):
        if group:
            marked = names_in(url) & {ROOT_METADATA, ".zgroup"}
            right = system.isdir(path) and (marked or not entries_of(url))
        else:
            right = system.isfile(path)
    if not right:
        kind = "Zarr store" if group else "file"
        raise StoreError(f"{url} exists and is not a {kind}, so it will not be replaced.")


def _check_removable(url: str) -> None:
    """An object store checks the right to delete even for an object that is not there."""
    if not is_remote(url):
        return
    system, path = filesystem(url)
    with reaching(url, "write"):
        try:
            system.rm_file(f"{path}/{uuid.uuid4().hex}")
        except FileNotFoundError:
            pass
        except PermissionError:
            raise StoreError(
                f"Cannot write {url}: that needs the right to delete objects there, which was "
                "refused. Check the credentials, or choose another place."
            ) from None
