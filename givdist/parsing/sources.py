"""From a path, a URL or a DataFrame to its raw table."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import IO, Any
from zipfile import ZipFile

import numpy as np
import pandas as pd
from fsspec.utils import infer_compression

from givdist.data.matrix import label_index
from givdist.errors import InputError, option
from givdist.parsing.delimited import open_delimited
from givdist.parsing.header import UNIT_ROWS, find_units
from givdist.parsing.options import ROW_OPTIONS, TableOptions, as_list
from givdist.parsing.raw import BAND_CELLS, Band, RawTable, as_text
from givdist.store.location import Location, filesystem, is_location, is_remote, reaching, resolve

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET = (".parquet", ".pq")
TABLES = (".csv", ".tsv", ".tab", ".txt", ".gz", ".bz2", ".xz", *WORKBOOKS, *PARQUET)
WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_ZARR_MARKS = ("zarr.json", ".zgroup")


def is_table(location: Location) -> bool:
    """Whether a path or URL is a table's, and not a Zarr store's."""
    url = resolve(location)
    if not is_remote(url) and os.path.exists(url):
        return not os.path.isdir(url) or bool(_parquet_files(url))
    return url.lower().endswith(TABLES)


def open_raw(source: Any, options: TableOptions) -> RawTable:
    raw = _open(source, options)
    find_units(raw, options)
    return raw


def _open(source: Any, options: TableOptions) -> RawTable:
    if isinstance(source, pd.DataFrame):
        _refuse_options("a DataFrame", options, "sheet", "separator", "encoding", "header_row")
        return _open_frame(source, options)
    if not is_location(source):
        raise InputError(f"A table is a path, a URL or a DataFrame, not {type(source).__name__}.")
    url, name = resolve(source), str(source)
    system, path = filesystem(url)
    if files := _parquet_files(url):
        return _open_parquet(name, url, files, options)
    if not is_remote(url) and not os.path.isfile(url):
        problem = (
            "is not a file, or a folder of Parquet files"
            if os.path.exists(url)
            else "does not exist"
        )
        raise InputError(f"{name} {problem}. Check the path of the table.")

    @contextmanager
    def opener() -> Iterator[IO[bytes]]:
        zipped = path.lower().endswith(".zip")
        compression = None if zipped else infer_compression(path)
        with reaching(name, "read"), system.open(path, "rb", compression=compression) as stream:
            yield _only_member(name, stream) if zipped else stream

    # By content, since instruments write text files named .xls.
    with opener() as stream:
        signature = stream.read(4)
    if signature in WORKBOOK_SIGNATURES:
        from givdist.parsing.workbook import MAX_UNPACKED_BYTES, open_workbook

        with opener() as stream:
            parts = islice(iter(lambda: stream.read(2**20), b""), MAX_UNPACKED_BYTES // 2**20 + 1)
            return open_workbook(name, b"".join(parts), options)
    _refuse_options(name, options, "sheet")
    if signature == b"PAR1" and url.lower().endswith(PARQUET):
        return _open_parquet(name, url, [], options)
    if url.lower().endswith(PARQUET):
        raise InputError(f"{name} is not a Parquet file. Give it the suffix of its real format.")
    return open_delimited(name, opener, options)


def _only_member(name: str, stream: IO[bytes]) -> IO[bytes]:
    """The one file in a zip archive, which is how the portal sends an export."""
    archive = ZipFile(stream)
    files = [n for n in archive.namelist() if not n.endswith("/") and not n.startswith("__MACOSX/")]
    if len(files) != 1:
        raise InputError(f"{name} holds {len(files):,} files. Unpack it, and name the table.")
    return archive.open(files[0])


def _open_frame(frame: pd.DataFrame, options: TableOptions) -> RawTable:
    index = label_index(frame.index)
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    keys = [*as_list(options.index), *as_list(options.row), *as_list(options.column)]
    if any(name in named for name in keys):
        frame = frame.reset_index(named)

    def read() -> Iterator[Band]:
        height = max(1024, BAND_CELLS // frame.shape[1])
        for start in range(0, len(frame), height):
            part = frame.iloc[start : start + height]
            yield Band.of_frame(part, start + 1 + np.arange(len(part)))

    # Only a frame with text can have a row of units.
    has_text = any(dtype.kind == "O" for dtype in frame.dtypes)
    first = max(options.last_named_row, 2 * UNIT_ROWS if has_text else 0)
    head = [[as_text(cell) for cell in row] for row in frame.iloc[:first].to_numpy(object)]
    header = label_index(frame.columns).tolist()
    return RawTable("the DataFrame", header, read, padded=False, head=head, frame_index=index)


def _parquet_files(url: str) -> list[str]:
    """The files of a folder whose tables are all Parquet. Names from `_` or `.` do not count."""
    system, path = filesystem(url)
    with reaching(url, "read"):
        if not system.isdir(path) or any(system.exists(f"{path}/{m}") for m in _ZARR_MARKS):
            return []
        found = system.find(path)
    hidden = re.compile(r"/(?:\.|_[^=/]*(?:/|$))")
    tables = [f for f in found if f.lower().endswith(TABLES) and not hidden.search(f[len(path) :])]
    return tables if all(file.lower().endswith(PARQUET) for file in tables) else []


def _open_parquet(name: str, url: str, files: list[str], options: TableOptions) -> RawTable:
    from givdist.parsing.parquet import open_parquet

    _refuse_options(name, options, "sheet", "separator", "encoding", *ROW_OPTIONS)
    system, path = filesystem(url)
    return open_parquet(name, system, files or [path], path if files else None)


def _refuse_options(name: str, options: TableOptions, *unused: str) -> None:
    for keyword in unused:
        if getattr(options, keyword) is not None:
            raise InputError(f"{option(keyword)} does not apply to {name}. Leave it out.")
