"""Users' tables, as interval matrices."""

from typing import Any

import pandas as pd
import xarray as xr

from givdist.data.sparse import is_sparse
from givdist.parsing.assemble import read_numbers, read_whole
from givdist.parsing.detection import names_dates
from givdist.parsing.frames import as_pandas
from givdist.parsing.options import TableOptions
from givdist.parsing.reader import TableReader
from givdist.store.location import resolve
from givdist.store.overlap import urls_read


def read_table(
    source: Any,
    *,
    index: Any = None,
    columns: Any = None,
    row: Any = None,
    column: Any = None,
    value: Any = None,
    **options: Any,
) -> xr.Dataset:
    """Read a table of numbers, intervals and gaps as an interval matrix.

    `source` is a DataFrame of any library, or the path or URL of a CSV, TSV, Excel or Parquet file.
    `index` names the column of row labels. `columns` is a list of names or a span `"FIRST:LAST"`;
    without it, every column of numbers or intervals is data. Other columns are carried as
    coordinates, and the columns' units are the coordinate `unit`.

    A table in long form takes `row`, `column` and `value`, and gives the sparse layout. An export
    of the Water Quality Portal needs none of them.

    The further options, which docs/tables.md describes, are:

    - layout: `labels`, `transpose`, `sheet`, `header_row`, `skip_rows`, `sign`, `lower`, `upper`
    - text: `separator`, `encoding`, `decimal`
    - meanings: `missing`, `words`, `nondetect`, `negative_below`, `dilution`, `counts`,
      `substituted`
    - units: `unit`, `unit_row`, `limit_unit`
    - uncertainties: `uncertainty`, `uncertainty_sheet`
    - detection limits: `limit`, `limit_row`, `limit_column`

    >>> read_table(pd.DataFrame({"lead": ["4.2", "<0.5", "18-29"]}))["hi"].values.ravel()
    array([ 4.2,  0.5, 29. ])
    """
    named = {"index": index, "columns": columns, "row": row, "column": column, "value": value}
    settings = TableOptions.checked(named | options)
    source = as_pandas(source)
    is_frame = isinstance(source, pd.DataFrame)
    if is_frame and settings.given().keys() <= {"counts"} and _holds_only_numbers(source):
        data = read_numbers(source, settings)
    else:
        data = read_whole(TableReader(source, settings, keep=True))
    if not is_frame:
        data.encoding["source"] = resolve(source)
    elif not is_sparse(data) and index is None:
        _describe_frame_index(data.attrs["table"], source.index)
    # So that no output replaces them. A table of limits by name leaves no path in the options.
    if companions := urls_read(settings.given()):
        data.encoding["companions"] = companions
    return data


def _holds_only_numbers(frame: pd.DataFrame) -> bool:
    numeric = all(dtype.kind in "biufc" for dtype in frame.dtypes)
    return numeric and not any(map(names_dates, frame.columns))


def _describe_frame_index(description: dict[str, Any], index: pd.Index) -> None:
    """Have a DataFrame's own index written out, unless it only counts the rows."""
    if index.name is None and index.equals(pd.RangeIndex(len(index))):
        return
    header = " / ".join(str(name) for name in index.names if name is not None)
    coord = "column" if description["transposed"] else "row"
    description["index"] = header
    description["labels"].insert(0, {"header": header, "coord": coord, "after": 0})
