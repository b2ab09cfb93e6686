"""From a path, a URL or a DataFrame to its grid of cells."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import IO, Any

import numpy as np
import pandas as pd
from fsspec.utils import infer_compression

from givdist.data.matrix import label_index
from givdist.errors import InputError
from givdist.parsing.delimited import open_delimited
from givdist.parsing.grid import BAND_CELLS, Band, Grid, as_text
from givdist.parsing.options import TableOptions, flag
from givdist.store.location import Location, filesystem, is_remote, reaching, resolve

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET = (".parquet", ".pq")
TABLES = (".csv", ".tsv", ".tab", ".txt", ".gz", ".bz2", ".xz", *WORKBOOKS, *PARQUET)
WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def is_table(location: Location) -> bool:
    """Whether a path or URL is a table's, and not a Zarr store's."""
    url = resolve(location)
    if not is_remote(url) and os.path.exists(url):
        return not os.path.isdir(url)
    return url.lower().endswith(TABLES)


def open_grid(source: Any, options: TableOptions) -> Grid:
    if isinstance(source, pd.DataFrame):
        _refuse_options("a DataFrame", options, "sheet", "separator", "encoding", "header_row")
        return _open_frame(source, options)
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"A table is a path, a URL or a DataFrame, not {type(source).__name__}.")
    url, name = resolve(source), os.fspath(source)
    system, path = filesystem(url)
    if not is_remote(url) and not os.path.isfile(url):
        problem = "is not a file" if os.path.exists(url) else "does not exist"
        raise InputError(f"{name} {problem}. Check the path of the table.")

    @contextmanager
    def opener() -> Iterator[IO[bytes]]:
        compression = infer_compression(path) if not path.endswith(".zip") else None
        with reaching(name, "read"), system.open(path, "rb", compression=compression) as stream:
            yield stream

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
        _refuse_options(name, options, "separator", "encoding", "header_row", "limit_row")
        return _open_parquet(name, opener)
    if url.lower().endswith(PARQUET):
        raise InputError(f"{name} is not a Parquet file. Give it the suffix of its real format.")
    return open_delimited(name, opener, options)


def _open_frame(frame: pd.DataFrame, options: TableOptions) -> Grid:
    index = label_index(frame.index)
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    if any(name in named for name in (options.index, options.row, options.column)):
        frame = frame.reset_index(named)

    def read() -> Iterator[Band]:
        height = max(1024, BAND_CELLS // frame.shape[1])
        for start in range(0, len(frame), height):
            part = frame.iloc[start : start + height]
            yield Band.of_frame(part, start + 1 + np.arange(len(part)))

    limit_row = options.row_number("limit_row") or 0
    head = [[as_text(cell) for cell in row] for row in frame.iloc[:limit_row].to_numpy(object)]
    header = label_index(frame.columns).tolist()
    return Grid("the DataFrame", header, read, padded=False, head=head, frame_index=index)


def _open_parquet(name: str, opener: Any) -> Grid:
    from pyarrow.parquet import ParquetFile

    with opener() as stream:
        schema = ParquetFile(stream).schema_arrow
    # pandas stores its index as the last columns, and one without a name under a made-up name.
    stored = (schema.pandas_metadata or {}).get("index_columns", [])
    index = [column for column in stored if column in schema.names]
    order = sorted(range(len(schema)), key=lambda position: schema.names[position] not in index)
    names = [schema.names[position] for position in order]
    header = ["" if column.startswith("__index_level_") else column for column in names]

    def read() -> Iterator[Band]:
        with opener() as stream:
            first, height = 1, max(1024, BAND_CELLS // len(header))
            for batch in ParquetFile(stream).iter_batches(height, use_threads=False):
                frame = batch.select(order).to_pandas(ignore_metadata=True)
                yield Band.of_frame(frame, first + np.arange(len(frame)))
                first += len(frame)

    return Grid(name, header, read, padded=False, index_column=0 if index else None)


def _refuse_options(name: str, options: TableOptions, *unused: str) -> None:
    for option in unused:
        if getattr(options, option) is not None:
            raise InputError(f"{flag(option)} does not apply to {name}. Leave it out.")
