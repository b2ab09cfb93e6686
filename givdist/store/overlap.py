"""What a piece of work reads, and the rule that nothing it writes may touch that."""

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import combinations, product
from typing import Any

from givdist.errors import InputError
from givdist.store.location import contains, is_location, is_remote, resolve
from givdist.store.locks import LOCK_SUFFIX
from givdist.store.staging import DRAFT_SUFFIX

# The options of `read_table` that may name a further table.
FILE_OPTIONS = ("limit", "uncertainty")
_ELSEWHERE = "Choose another name."
_TEMPORARY = re.compile(f"{DRAFT_SUFFIX}|{re.escape(LOCK_SUFFIX)}")


def urls_read(source: Any) -> list[str]:
    """The files behind a path, the options for reading a table, or a Dataset that was opened.

    Anything else, such as an array or None, has none.
    """
    if is_location(source):
        return [resolve(source)]
    if type(source) is dict:  # not a subclass, such as one of SciPy's sparse arrays
        named = [resolve(v) for name in FILE_OPTIONS if is_location(v := source.get(name)) and v]
        return [url for url in named if is_remote(url) or os.path.isfile(url)]
    # By its attributes, so that the command line need not import xarray to refuse a mistake.
    if isinstance(source, Mapping) and hasattr(source, "encoding"):
        found = list(source.encoding.get("companions", ()))
        with suppress(InputError):  # another library may have opened what `resolve` refuses
            found += urls_read(source.encoding.get("source"))
        return found
    return []


def check_overlap(
    inputs: Iterable[Any],
    outputs: Iterable[Any],
    checkpoint: str | None = None,
    scratch: str | None = None,
) -> None:
    """Refuse to write over, around or inside an input, or two things to one place."""
    read = [("input", url) for source in inputs for url in urls_read(source)]
    written = [("output", resolve(output)) for output in outputs]
    written += [("checkpoint", checkpoint)] if checkpoint else []
    for (role, url), (_, source) in product(written, read):
        if _covers(url, source):
            raise InputError(f"The {role} would replace an input, {source}. {_ELSEWHERE}")
        if contains(source, url):
            raise InputError(f"The {role} {url} is inside an input, {source}. {_ELSEWHERE}")
    for (role, url), (other_role, other) in combinations(written, 2):
        if _covers(url, other) or _covers(other, url):
            raise InputError(
                f"The {role} {url} and the {other_role} {other} overlap. Give each its own name."
            )
    # Scratch stores get fresh names in their folder, which may hold anything else as well.
    for role, url in [*read, *written] if scratch else []:
        if _covers(url, str(scratch)):
            raise InputError(f"The scratch folder {scratch} is in the {role} {url}. {_ELSEWHERE}")


def _covers(output: str, other: str) -> bool:
    """Whether `other` is within the output, or within its lock or one of its drafts."""
    return any(contains(output, url) for url in {other, _TEMPORARY.sub("", other)})
