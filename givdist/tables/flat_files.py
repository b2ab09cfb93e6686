"""Tables as CSV and Parquet."""

import re
from collections.abc import Iterable
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from givdist.parsing.cells import TEXT, text_array
from givdist.parsing.raw import as_text
from givdist.runtime.executor import local_executor
from givdist.tables.arrangement import Arrangement

# A spreadsheet runs a cell that starts like this, unless it is a number or a lone sign.
_FORMULA = re.compile(
    r"(?!\s*[-+](?:(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][-+]?\d+)?)?\s*$)\s*[-+=@]|[\t\r]"
)
# Also the separators of other regions, where a spreadsheet would split the cell.
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')


def write_csv(table: Arrangement, variables: list[str], path: str) -> None:
    order, bands, local = table.order(len(variables)), table.bands(variables), local_executor()
    with open(path, "wb") as file:
        file.write(",".join(_fields(table.headers(variables))).encode() + b"\n")
        while some := list(islice(bands, 2 * local.threads)):
            file.writelines(local.map(_lines, some, order))


def _lines(order: np.ndarray, band: tuple[list[Any], np.ndarray]) -> bytes:
    labels, cells = band
    height = len(cells)
    # Arrow writes the shortest text that reads back as the same float.
    numbers = pa.array(cells.reshape(height, -1).T.ravel(), from_pandas=True).cast(TEXT)
    fields = [numbers.fill_null(""), *(text_array(_fields(part)) for part in labels)]
    by_row = pa.concat_arrays(fields).take((order * height + np.arange(height)[:, None]).ravel())
    rows = pa.LargeListArray.from_arrays(np.arange(height + 1) * len(order), by_row)
    return "\n".join(pc.binary_join(rows, pa.scalar(",", TEXT)).to_pylist()).encode() + b"\n"


def write_parquet(table: Arrangement, variables: list[str], path: str) -> None:
    from pyarrow.parquet import ParquetWriter

    order = table.order(len(variables))
    number = pa.from_numpy_dtype(np.result_type(*(table.data[name].dtype for name in variables)))
    types = [number] * (len(order) - len(table.labels))
    types += [_typed(label.values.flat[:0]).type for label in table.labels]
    names = _distinct(name or "row" for name in table.headers(variables, with_units=False))
    # Programs read Parquet, so a unit goes in its field's metadata and not in the name.
    units = [unit for unit in table.units or () for _ in variables]
    notes = {at: {"unit": unit} for at, unit in enumerate(units) if unit}
    schema = pa.schema(
        pa.field(name, types[at], metadata=notes.get(at))
        for name, at in zip(names, order, strict=True)
    )
    with ParquetWriter(path, schema) as writer:
        for labels, cells in table.bands(variables):
            columns = [pa.array(c, from_pandas=True) for c in cells.reshape(len(cells), -1).T]
            columns += map(_typed, labels)
            writer.write_table(pa.table([columns[at] for at in order], schema=schema))


def _fields(labels: Iterable[Any]) -> list[str]:
    fields = []
    for text in map(as_text, pd.Index(labels, tupleize_cols=False)):
        if _FORMULA.match(text):
            text = f"'{text}"
        fields.append(
            '"{}"'.format(text.replace('"', '""')) if _NEEDS_QUOTES.search(text) else text
        )
    return fields


def _typed(labels: np.ndarray) -> pa.Array:
    if labels.dtype.kind in "biufMm":
        return pa.array(labels, from_pandas=True)
    return text_array([as_text(label) for label in labels])


def _distinct(names: Iterable[str]) -> list[str]:
    """Parquet's readers refuse a repeated name."""
    taken: dict[str, None] = {}
    for name in names:
        while name in taken:
            name += "_"
        taken[name] = None
    return list(taken)
