"""A Parquet file, or a folder of them, streamed in bands."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset
from pyarrow.parquet import ParquetFile

from givdist.errors import InputError
from givdist.parsing.raw import BAND_CELLS, Band, RawTable
from givdist.store.location import reaching

# What pandas and Dask call an index that has no name.
_UNNAMED = re.compile(r"__index_level_\d+__|__null_dask_index__")


def open_parquet(name: str, system: Any, paths: list[str], folder: str | None = None) -> RawTable:
    """In a folder, names such as `year=2024` give further columns, and the files go in order."""
    paths = sorted(paths, key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(20), path))
    with reaching(name, "read"):
        parts = pyarrow.dataset.dataset(
            paths, None, "parquet", system, folder and "hive", partition_base_dir=folder
        )
        fragments = list(parts.get_fragments())
        schemas = [parts.schema, *(fragment.physical_schema for fragment in fragments)]
    try:
        schema = pa.unify_schemas(schemas, promote_options="permissive")
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise InputError(f"The files of {name} differ in a column's type. {error}.") from None
    # pandas stores its index as the last columns, or if it is a range, in the metadata alone.
    stored = (schema.pandas_metadata or {}).get("index_columns", [])
    index = [column for column in stored if column in schema.names]
    span = next((c for c in stored if isinstance(c, dict) and _names_rows(c, len(paths))), None)
    names = index + [column for column in schema.names if column not in index]
    header = ["" if _UNNAMED.fullmatch(column) else column for column in names]
    header = [span["name"] or "", *header] if span else header

    def batches() -> Iterator[pa.Table]:
        height = max(1024, BAND_CELLS // len(header))
        for fragment in fragments:
            keys = pyarrow.dataset.get_partition_keys(fragment.partition_expression)
            with reaching(name, "read"), system.open(fragment.path, "rb") as stream:
                for batch in ParquetFile(stream).iter_batches(height, use_threads=False):
                    yield pa.table({n: _column(batch, schema.field(n), keys) for n in names})

    def read() -> Iterator[Band]:
        first = 0
        for batch in batches():
            frame, rows = batch.to_pandas(), first + np.arange(len(batch))
            if span:
                labels = pd.Series(span["start"] + span["step"] * rows)
                frame = pd.concat([labels, frame], axis=1)
            yield Band.of_frame(frame, rows + 1)
            first += len(frame)

    raw = RawTable(name, header, read, padded=False, index_columns=len(index) + bool(span))
    # As givdist itself writes them.
    for at, column in enumerate(names, bool(span)):
        if unit := (schema.field(column).metadata or {}).get(b"unit"):
            raw.units[at] = unit.decode(errors="replace")
    return raw


def _names_rows(span: dict[str, Any], files: int) -> bool:
    """Whether a stored range does more than count the rows."""
    return files == 1 and (span["name"] is not None or (span["start"], span["step"]) != (0, 1))


def _column(batch: pa.RecordBatch, field: pa.Field, keys: dict[str, Any]) -> pa.Array:
    if field.name in batch.schema.names:
        return batch[field.name].cast(field.type)
    return pa.repeat(pa.scalar(keys.get(field.name)), len(batch)).cast(field.type)
