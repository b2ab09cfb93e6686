"""The labels of a table in long form. Only the different ones are held."""

import unicodedata
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from givdist.errors import InputError, option
from givdist.parsing.cells import TEXT, each_distinct
from givdist.parsing.raw import Band, RawTable
from givdist.parsing.roles import Roles

# Stands between the parts of a label until it is shown, so that no two pairs run together.
_BETWEEN = "\x1f"


class Keys:
    """The labels that one or more columns give, in order of first appearance."""

    def __init__(self, raw: RawTable, roles: Roles, columns: list[int]) -> None:
        self._source, self._names, self._columns = raw.name, roles.names, columns
        self._positions: dict[Any, int] = {}

    def __len__(self) -> int:
        return len(self._positions)

    def positions(self, band: Band) -> np.ndarray:
        if len(self._columns) > 1:
            keys = joined_texts(band, self._columns)
        else:
            keys = pa.array(band.labels(self._columns[0]), from_pandas=True)
            keys = keys.combine_chunks() if isinstance(keys, pa.ChunkedArray) else keys
        if pa.types.is_large_string(keys.type):
            # A stray space would otherwise split one sample into two.
            keys = pc.utf8_trim_whitespace(keys) if len(self._columns) == 1 else keys
            keys = pc.if_else(pc.equal(keys, ""), None, keys)
        if keys.null_count:
            raise InputError(
                f"{self._source}, row {band.rows[pc.index(keys.is_null(), True).as_py()]}, column "
                f"{self._names[self._columns[0]]!r}: the record has no label. Fill it in, or use "
                f"{option('skip_rows')}."
            )
        return each_distinct(keys, self._position, np.int32)

    def _position(self, key: Any) -> int:
        # An é has two spellings, and a Mac may use the other.
        key = unicodedata.normalize("NFC", key) if isinstance(key, str) else key
        return self._positions.setdefault(key, len(self._positions))

    def index(self) -> pd.Index:
        if len(self._columns) > 1:
            return pd.Index([shown(key) for key in self._positions])
        return pd.Index(list(self._positions))


class RowLabel:
    """A further column, for as long as it has one text for each row, as a date or a place has."""

    def __init__(self, column: int) -> None:
        self._column = column
        self._texts: dict[str, int] = {}
        self._by_row = np.empty(0, np.int32)

    def add(self, band: Band, rows: np.ndarray, known: int) -> bool:
        """Returns whether each row still has one text. The rows from `known` on are new."""
        texts, seen = band.as_typed(self._column), self._texts
        codes = each_distinct(texts, lambda text: seen.setdefault(text, len(seen)), np.int32)
        if rows.max() >= len(self._by_row):
            self._by_row = np.resize(self._by_row, 2 * int(rows.max()) + 1)
        self._by_row[rows[rows >= known]] = codes[rows >= known]
        return bool((self._by_row[rows] == codes).all())

    def texts(self, height: int) -> np.ndarray:
        return np.array(list(self._texts), object)[self._by_row[:height]]


def joined_texts(band: Band, columns: list[int]) -> pa.Array:
    """One text for each row, from several columns. It is "" if they are all blank."""
    parts = [pc.utf8_trim_whitespace(band.as_typed(column)) for column in columns]
    return pc.utf8_rtrim(pc.binary_join_element_wise(*parts, pa.scalar(_BETWEEN, TEXT)), _BETWEEN)


def parts_of(joined: str) -> list[str]:
    return joined.split(_BETWEEN)


def shown(joined: str) -> str:
    return " / ".join(parts_of(joined))
