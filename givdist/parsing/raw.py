"""A table before its cells are read: a header, and bands of rows, from any kind of file."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, time
from decimal import Decimal
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from givdist.errors import InputError
from givdist.parsing.cells import TEXT, text_array
from givdist.parsing.options import TableOptions

MAX_COLUMNS = 1_000_000
MAX_CELL_LENGTH = 131_072  # also the limit of Python's csv module
BAND_CELLS = 2**18


@dataclass
class Band:
    """Some rows. `texts` runs down each column in turn.

    Where the source has types, `typed` holds the cells as they came, and a cell that is a number
    is in `numbers` (columns by rows) and blank in `texts`.
    """

    rows: np.ndarray
    texts: pa.Array
    numbers: np.ndarray | None = None
    typed: pd.DataFrame | None = None

    @classmethod
    def of_frame(cls, frame: pd.DataFrame, rows: np.ndarray) -> Self:
        numbers = np.full(frame.shape[::-1], np.nan)
        blank = pa.repeat(pa.scalar("", TEXT), len(frame))
        texts = []
        for position, (_, column) in enumerate(frame.items()):
            if column.dtype.kind in "biuf":
                numbers[position] = column.to_numpy(float, na_value=np.nan)
                texts.append(blank)
            elif isinstance(column.dtype, pd.StringDtype):
                texts.append(_flat(pa.array(column.fillna(""), TEXT)))
            else:
                cells = column.to_numpy(object)
                numeric = np.array([_is_number(cell) for cell in cells], bool)
                numbers[position, numeric] = cells[numeric]
                texts.append(text_array([as_text(cell) for cell in np.where(numeric, "", cells)]))
        return cls(rows, pa.concat_arrays(texts), numbers, frame)

    def __len__(self) -> int:
        return len(self.rows)

    def texts_of(self, columns: Sequence[int]) -> pa.Array:
        runs = np.split(columns, np.flatnonzero(np.diff(columns) != 1) + 1)
        parts = [self.texts.slice(run[0] * len(self), len(run) * len(self)) for run in runs]
        return parts[0] if len(parts) == 1 else pa.concat_arrays(parts)

    def as_typed(self, column: int) -> pa.Array:
        """A column as text, numbers included."""
        if self.typed is None or isinstance(self.typed.dtypes.iloc[column], pd.StringDtype):
            return self.texts_of([column])
        cells = self.typed.iloc[:, column]
        if cells.dtype.kind in "iu":
            return _flat(pa.array(cells)).cast(TEXT).fill_null("")
        return text_array([as_text(cell) for cell in cells])

    def labels(self, column: int) -> pd.Index:
        """A column as labels: text, unless the source gives the whole column another type."""
        if self.typed is not None:
            dtype = self.typed.dtypes.iloc[column]
            if isinstance(dtype, np.dtype) and dtype.kind in "biufMm":
                return pd.Index(self.typed.iloc[:, column].to_numpy())
        # Copied, so that the labels do not keep the whole band's text alive.
        return pd.Index(pd.array(pa.concat_arrays([self.as_typed(column)]), dtype="str"))

    def text_at(self, column: int, row: int) -> str:
        if self.typed is not None:
            return as_text(self.typed.iat[row, column])
        return self.texts[column * len(self) + row].as_py()

    def take(self, keep: np.ndarray) -> Self:
        if keep.all():
            return self
        return type(self)(
            self.rows[keep],
            self.texts.filter(np.tile(keep, len(self.texts) // len(self))),
            None if self.numbers is None else self.numbers[:, keep],
            None if self.typed is None else self.typed[keep],
        )

    def filled_rows(self) -> np.ndarray:
        # The first column nearly always answers for the rest.
        for texts in (self.texts_of([0]), self.texts):
            lengths = pc.binary_length(pc.utf8_trim_whitespace(texts)).to_numpy()
            filled = lengths.reshape(-1, len(self)).any(axis=0)
            if filled.all():
                break
        return filled if self.numbers is None else filled | ~np.isnan(self.numbers).all(axis=0)


@dataclass
class RawTable:
    """A source's header and rows. `read` can be called again for another pass."""

    name: str
    header: list[Any]
    read: Callable[[], Iterator[Band]]
    # A spreadsheet pads a table with empty rows and columns. In a DataFrame they are meant.
    padded: bool = True
    header_row: int = 0
    head: list[list[str]] = field(default_factory=list)
    frame_index: pd.Index | None = None
    # How many of the first columns are a stored index.
    index_columns: int = 0
    unit_row: int = 0
    units: dict[int, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_width(self.name, len(self.header))

    def bands(self, options: TableOptions) -> Iterator[Band]:
        """The rows that hold data."""
        spans = [*left_out(options), (self.unit_row, self.unit_row)]
        for band in self.read():
            if not len(band):
                continue
            self._check_lengths(band)
            keep = band.filled_rows() if self.padded else np.ones(len(band), bool)
            for first, last in spans:
                keep &= (band.rows < first) | (band.rows > last)
            if keep.any():
                yield band.take(keep)

    def _check_lengths(self, band: Band) -> None:
        if pc.max(pc.binary_length(band.texts)).as_py() <= MAX_CELL_LENGTH:
            return
        lengths = pc.utf8_length(band.texts).to_numpy()
        if lengths.max() > MAX_CELL_LENGTH:
            raise long_cell(self.name, band.rows[lengths.argmax() % len(band)])


def left_out(options: TableOptions) -> list[tuple[int, int]]:
    limit_row = options.row_number("limit_row")
    return options.skipped_spans() + ([(limit_row, limit_row)] if limit_row else [])


def long_cell(name: str, row: int) -> InputError:
    return InputError(
        f"{name}, row {row}: a cell is longer than the limit of {MAX_CELL_LENGTH:,} characters. "
        "Look for a quote that is never closed, or shorten the cell."
    )


def check_width(name: str, width: int) -> None:
    if width > MAX_COLUMNS:
        raise InputError(
            f"{name} has more columns than the limit of {MAX_COLUMNS:,}. Write it in long form, "
            "or build the matrix with from_bounds."
        )
    if not width:
        raise InputError(f"{name} is empty: it has no columns.")


def as_text(cell: Any) -> str:
    """A typed cell as a spreadsheet shows it."""
    if isinstance(cell, str):
        return cell
    if pd.isna(cell) is True:
        return ""
    if isinstance(cell, float):
        return str(cell).removesuffix(".0")
    if isinstance(cell, datetime) and cell.time() == time() and cell.tzinfo is None:
        return str(cell.date())
    return str(cell)


def _is_number(cell: Any) -> bool:
    if isinstance(cell, int):  # one too large for a float is refused as its text would be
        return not isinstance(cell, bool) and cell.bit_length() < 1024
    return type(cell) is float or isinstance(cell, Real | Decimal)


def _flat(array: pa.Array | pa.ChunkedArray) -> pa.Array:
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
