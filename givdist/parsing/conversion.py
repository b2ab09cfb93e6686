"""A table written to a store, a band at a time where its layout allows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray as xr

from givdist.data.sparse import Records
from givdist.parsing.assemble import LongTable, wide_pieces
from givdist.parsing.options import TableOptions
from givdist.parsing.reader import TableReader
from givdist.parsing.table import read_table
from givdist.store.existing import check_output
from givdist.store.location import Location
from givdist.store.matrix import write_pieces
from givdist.store.records import write_records


@dataclass
class Converted:
    """What was written. In long form, the counts are of records."""

    rows: int = 0
    columns: int = 0
    exact: int = 0
    intervals: int = 0
    gaps: int = 0
    table: dict[str, Any] = field(default_factory=dict)

    def count(self, lo: np.ndarray, hi: np.ndarray) -> None:
        exact, gaps = int((lo == hi).sum()), int(np.isnan(lo).sum())
        self.exact += exact
        self.intervals += lo.size - exact - gaps
        self.gaps += gaps

    def note(self, piece: xr.Dataset) -> xr.Dataset:
        """Add a band of rows, with its cells if it has any."""
        if "lo" in piece:
            self.count(piece["lo"].values, piece["hi"].values)
        self.rows += piece.sizes["row"]
        self.columns, self.table = piece.sizes["column"], piece.attrs["table"]
        return piece


def convert_table(
    source: Location,
    store: Location,
    overwrite: bool,
    options: dict[str, Any],
    write_whole: Callable[[xr.Dataset, Location, bool], Any],
    report: Callable[[str, int, int | None], None],
) -> Converted:
    """Write a table to a store, and `report` each stage with its rows done and its rows in all.

    `write_whole` stores a transposed table, whose rows are known only at its end.
    """
    settings, converted = TableOptions.checked(options), Converted()
    check_output(store, overwrite, group=True)
    report("Reading", 0, None)
    if settings.transpose and not settings.is_long:
        write_whole(converted.note(read_table(source, **options)), store, overwrite)
        return converted
    reader = TableReader(source, settings)

    def pieces() -> Iterator[xr.Dataset]:
        for piece in wide_pieces(reader):
            yield converted.note(piece)
            report("Writing", converted.rows, reader.height)

    def records(table: LongTable) -> Iterator[Records]:
        for batch in table.records():
            converted.count(*batch[2:4])
            yield batch
            report("Writing", converted.exact + converted.intervals + converted.gaps, reader.height)

    if reader.options.is_long:
        table = LongTable(reader)
        write_records(records(table), lambda: converted.note(table.labels()), store, overwrite)
    else:
        write_pieces(pieces(), store, overwrite)
    return converted
