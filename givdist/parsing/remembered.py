"""How a model's table was read, and which of that holds for another table."""

import posixpath
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any, Self

import pandas as pd

from givdist.parsing.options import ROW_OPTIONS, TableOptions, as_list
from givdist.parsing.raw import as_text
from givdist.parsing.roles import Names
from givdist.parsing.sources import PARQUET, WORKBOOKS, open_raw
from givdist.store.location import is_remote, resolve
from givdist.store.overlap import FILE_OPTIONS

_OF_THE_FILE = ("sheet", "separator", "encoding", "skip_rows", *ROW_OPTIONS)
_NAMING_A_COLUMN = ("index", "sign", "limit_column", "unit", "limit_unit", "uncertainty")
_LONG, _WIDE = ("row", "column", "value"), ("index", "columns", "limit_row", "transpose")
_LIMITS = ("limit", "limit_row", "limit_column", "limit_unit")
# These give meanings to texts, so a model's and a user's add up.
_VOCABULARY = ("missing", "nondetect", "words")
# What says how to read a cell, and so holds for a bare array too.
MEANINGS = (*_VOCABULARY, "negative_below", "dilution", "counts", "substituted", "limit")


@dataclass(frozen=True)
class Reading:
    """The options that a table was read with, and its file's name if some hold for it alone.

    A companion file is kept by its path from the table's folder, so that the two can be moved
    together and the model tells nothing of the machine.
    """

    options: dict[str, Any] = field(default_factory=dict)
    file_name: str | None = None
    companions: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, description: dict[str, Any]) -> Self:
        """From a matrix's `attrs["table"]`, in which paths are absolute."""
        options, source = dict(description.get("options", {})), description.get("source")
        (table_root, table), companions = _split(source or ""), {}
        for name in _companions(options):
            root, path = _split(options.pop(name))
            if source and root == table_root:
                companions[name] = posixpath.relpath(path, posixpath.dirname(table))
        return cls(options, source and posixpath.basename(table), companions)

    def for_table(self, source: Any, columns: pd.Index, given: dict[str, Any]) -> dict[str, Any]:
        """The options to read `source` with, for a model of those `columns`. `given` ones win."""
        options = self._for_file(None if isinstance(source, pd.DataFrame) else resolve(source))
        for asked, replaced in ((_LONG, _WIDE), (_WIDE, _LONG), (_LIMITS, _LIMITS)):
            if any(given.get(name) is not None for name in asked):
                options = _without(options, *replaced)
        of_file = {name: value for name, value in (options | given).items() if name in _OF_THE_FILE}
        frame = source.reset_index(allow_duplicates=True) if _has_named_index(source) else source
        options = _for_header(options, Names(open_raw(frame, TableOptions(**of_file))), columns)
        return options | given | _joined_vocabulary(options, given)

    def _for_file(self, url: str | None) -> dict[str, Any]:
        """Without what only another kind of file has, or only the fitted file. None is a frame."""
        options, (root, path) = dict(self.options), _split(url or "")
        if posixpath.basename(path) == self.file_name:
            for name, relative in self.companions.items():
                beside = posixpath.join("/", posixpath.dirname(path), relative)
                options[name] = root + posixpath.normpath(beside)
            return options
        options = _without(options, "uncertainty_sheet")
        if "skip_rows" in options:
            options["skip_rows"] = _rows_around_the_header(options, self.file_name is not None)
        if options.get("transpose"):  # these name its samples
            options = _without(options, "columns")
        if url is None and self.file_name is None:
            return options
        if url is None or self.file_name is None or url.lower().endswith(PARQUET):
            return _without(options, *_OF_THE_FILE)
        if url.lower().endswith(WORKBOOKS):
            return _without(options, "separator", "encoding")
        return _without(options, "sheet")


def _for_header(options: dict[str, Any], header: Names, columns: pd.Index) -> dict[str, Any]:
    """Without the options that name a column which the table lacks."""

    def has(name: Any) -> bool:
        if "{}" not in str(name):
            return header.get(name) is not None
        return bool(header.like(name))

    def lacks(*names: str) -> bool:
        return not any(has(each) for name in names for each in as_list(options.get(name)))

    options, companions = dict(options), _companions(options)
    if "column" in options and lacks("column"):  # the wide form of the same records
        options = _without(options, *_LONG) | {"index": options["row"]}
    for names in (*((name,) for name in _NAMING_A_COLUMN), ("lower", "upper")):
        if lacks(*names) and names[0] not in companions:
            options = _without(options, *names)
    if "limit_column" not in options:
        options = _without(options, "limit_unit")
    if "labels" in options:
        named = [part for item in as_list(options["labels"]) for part in _parts(item, has)]
        options["labels"] = [name for name in named if has(name) or ":" in str(name)]
    places = [header.get(name) for name in columns]
    if None not in places:
        options = _without(options, "transpose")
        if "columns" in options:  # a span would take other columns where the order differs
            options["columns"] = [header.names[at] for at in sorted(at or 0 for at in places)]
    if isinstance(options.get("limit"), dict) and not {"column", "transpose"} & set(options):
        options["limit"] = {name: limit for name, limit in options["limit"].items() if has(name)}
    return {name: value for name, value in options.items() if value not in ([], {})}


def _joined_vocabulary(options: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """The model's texts and the given ones. A text that is given anew loses its old sense."""
    anew = {as_text(text) for name in _VOCABULARY for text in as_list(given.get(name))}
    joined: dict[str, Any] = {}
    for name in _VOCABULARY:
        if name not in options or not anew or given.get(name, ...) is None:
            continue
        kept = [text for text in as_list(options[name]) if as_text(text) not in anew]
        if name == "words":
            joined[name] = {text: options[name][text] for text in kept} | dict(given.get(name, {}))
        else:
            joined[name] = kept + as_list(given.get(name))
    return joined


def _rows_around_the_header(options: dict[str, Any], has_header: bool) -> list[str]:
    """Titles and a row of units recur in the next export. Row 80 is another sample there."""
    spans = sorted(TableOptions(skip_rows=options["skip_rows"]).skipped_spans())
    others = {int(options[name]) for name in ROW_OPTIONS if name in options}
    kept, row, header_to_come = [], 1, has_header and "header_row" not in options
    row += max(int(options.get("header_row", 0)) - 1, 0)
    for first, last in spans:
        while row < first and (row in others or header_to_come):
            header_to_come &= row in others
            row += 1
        if first > row:
            break
        kept.append(f"{first}-{last}")
        row = max(row, last + 1)
    return kept


def _companions(options: dict[str, Any]) -> list[str]:
    texts = {name: options[name] for name in FILE_OPTIONS if isinstance(options.get(name), str)}
    return [name for name, text in texts.items() if is_remote(text) or PurePath(text).is_absolute()]


def _split(url: str) -> tuple[str, str]:
    """A URL's scheme and host, or a path's drive; and the rest, with forward slashes."""
    if is_remote(url):
        scheme, _, rest = url.partition("://")
        host, slash, path = rest.partition("/")
        return f"{scheme}://{host}", slash + path
    local = PurePath(url)
    return local.drive, local.as_posix()[len(local.drive) :]


def _parts(item: Any, has: Any) -> list[Any]:
    return [item] if has(item) or not isinstance(item, str) else item.split(",")


def _has_named_index(source: Any) -> bool:
    return isinstance(source, pd.DataFrame) and any(name is not None for name in source.index.names)


def _without(options: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name not in names}
