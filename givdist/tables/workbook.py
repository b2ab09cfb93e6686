"""Tables as Excel workbooks: the values first, with estimates marked, then a sheet per range."""

import math
import os
import re
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import xlsxwriter
from xlsxwriter.exceptions import FileCreateError

from givdist.parsing.raw import as_text
from givdist.tables.arrangement import STATISTICS_NEED_DRAWS, Arrangement

# Text that is a number written the one way a spreadsheet would show it again: not 007 or 1e3.
_PLAIN_NUMBER = re.compile(r"(?=.{1,15}\Z)(?!-0\Z)-?(0|[1-9][0-9]*)(\.[0-9]*[1-9])?")
_NOTES = {
    "value": "The completed table. Shaded cells in italics are estimates; the rest are as given.",
    "lower": "The lower end of each estimate's range.",
    "upper": "The upper end of each estimate's range.",
    "std": "The standard deviation of each estimate. A measured cell has 0, or its uncertainty.",
    "mean": "Use these for sums and averages: on the log scale, the values run low in them.",
}


class _Exact(float):
    """XlsxWriter formats 16 digits, and some floats need 17 to read back the same."""

    def __format__(self, _: str) -> str:
        return float.__repr__(self)


def write_workbook(table: Arrangement, path: str) -> None:
    options = {"constant_memory": True, "use_zip64": True, "tmpdir": os.path.dirname(path)}
    try:
        with xlsxwriter.Workbook(path, options) as book:
            _fill(book, table)
    except FileCreateError as error:
        raise error.args[0] from None  # the OSError, which the caller explains


def _fill(book: xlsxwriter.Workbook, table: Arrangement) -> None:
    variables, headers = table.variables, table.headers(["value"])
    heading = book.add_format({"bold": True, "bottom": 1})
    estimate = book.add_format({"italic": True, "bg_color": "#FFF2CC"})
    places = np.argsort(table.order()).tolist()
    label_places = places[table.data.sizes["column"] :]
    sheets = [book.add_worksheet(name) for name in variables]
    for sheet in sheets:
        sheet.freeze_panes(1, int(0 in label_places))
        for place, header in enumerate(headers):
            sheet.set_column(place, place, min(30, max(11, len(header) + 2)))
            _write_text(sheet, 0, place, header, heading)
    row = 0
    marks = ["measured"] if "measured" in table.data.data_vars else []
    for labels, cells in table.bands(variables + marks):
        estimated = np.zeros(cells.shape[:2], bool)
        if marks:
            estimated, cells = cells[..., -1] == 0, cells[..., :-1]
        elif "std" in variables:
            estimated = cells[..., variables.index("std")] > 0
        columns = [
            _label_cells(values, label.is_index)
            for values, label in zip(labels, table.labels, strict=True)
        ]
        for at, by_sheet in enumerate(_as_shown(cells).transpose(0, 2, 1)):
            row += 1
            styles = [estimate if marked else None for marked in estimated[at]]
            for sheet, numbers in zip(sheets, by_sheet.tolist(), strict=True):
                for place, column in zip(label_places, columns, strict=True):
                    _write_cell(sheet, row, place, column[at])
                for place, number, style in zip(places, numbers, styles, strict=False):
                    _write_cell(sheet, row, place, number, style)
    if len(variables) > 1:
        notes = book.add_worksheet("notes")
        for row, name in enumerate(variables):
            notes.write_row(row, 0, [name, _NOTES[name]])
        notes.write_string(len(variables) + 1, 0, f"{STATISTICS_NEED_DRAWS}.")


def _write_cell(sheet: Any, row: int, column: int, cell: float | str, style: Any = None) -> None:
    if isinstance(cell, str) or math.isinf(cell):
        _write_text(sheet, row, column, str(cell), style)
    elif not math.isnan(cell):
        sheet.write_number(row, column, _Exact(cell), style)


def _write_text(sheet: Any, row: int, column: int, text: str, style: Any) -> None:
    if text.startswith("<r>") and text.endswith("</r>"):
        # XlsxWriter would take this for its own markup, unless it comes in pieces.
        sheet.write_rich_string(row, column, "<", "r", text[2:])
    elif text:
        sheet.write_string(row, column, text, style)


def _label_cells(labels: np.ndarray, is_index: bool) -> list[float | str]:
    texts = [as_text(label) for label in pd.Index(labels, tupleize_cols=False)]
    if labels.dtype.kind == "f":
        return _as_shown(labels).tolist()
    if is_index and labels.dtype.kind not in "iu":
        return list(texts)
    return [float(text) if _PLAIN_NUMBER.fullmatch(text) else text for text in texts]


def _as_shown(numbers: np.ndarray) -> np.ndarray:
    """A float32 4.2 as 4.2, and not as 4.199999809."""
    if numbers.dtype != np.float32:
        return numbers
    shown = pa.array(numbers.ravel()).cast(pa.string()).cast(pa.float64())
    return shown.to_numpy().reshape(numbers.shape)
