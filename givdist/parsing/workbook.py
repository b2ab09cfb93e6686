"""One sheet of an Excel or OpenDocument workbook."""

import io
import re
import zipfile
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from python_calamine import CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from givdist.errors import InputError, name_some, option
from givdist.parsing.cells import read_cells, text_array
from givdist.parsing.grammar import Kind, Marks
from givdist.parsing.header import HEAD_ROWS, find_header, head_size
from givdist.parsing.options import TableOptions, suggest
from givdist.parsing.raw import BAND_CELLS, Band, RawTable, as_text
from givdist.parsing.sheet_xml import check_size, is_xlsx, ods_texts, xlsx_texts

MAX_UNPACKED_BYTES = 2**30
# The sheets of a completed table, whose first is the table itself.
OWN_SHEETS = ["value", "lower", "upper", "std"]
_ABOUT_THE_TABLE = re.compile(
    r"\W*(?:read\W?_?me|notes?|about|info(?:rmation)?|instructions|meta\W?data|legend|cover"
    r"|contents|(?:data )?dictionary|code\W?book|glossary|definitions)(?: first| page| sheet)?\W*",
    re.I,
)


def open_workbook(name: str, content: bytes, options: TableOptions) -> RawTable:
    archive = zipfile.ZipFile(io.BytesIO(content)) if content.startswith(b"PK") else None
    unpacked = sum(entry.file_size for entry in archive.infolist()) if archive else len(content)
    if unpacked > MAX_UNPACKED_BYTES:
        raise InputError(
            f"{name} unpacks to more than the limit of {MAX_UNPACKED_BYTES // 2**20:,} MiB. "
            "Save the sheet as CSV."
        )
    with CalamineWorkbook.from_filelike(io.BytesIO(content)) as book:
        sheet = _choose_sheet(name, book, archive, options.sheet)
        name = f"{name}, sheet {sheet!r}"
        rows = _rows(name, book, archive, sheet)
    head = [[as_text(cell) for cell in row] for row in rows[: head_size(options)]]
    header_row, header = find_header(name, head, options)

    def read() -> Iterator[Band]:
        height = max(1, BAND_CELLS // len(header))
        for start in range(header_row, len(rows), height):
            frame = pd.DataFrame(rows[start : start + height], dtype=object)
            yield Band.of_frame(frame, start + 1 + np.arange(len(frame)))

    return RawTable(name, header, read, header_row=header_row, head=head)


def _choose_sheet(
    name: str, book: CalamineWorkbook, archive: zipfile.ZipFile | None, wanted: Any
) -> str:
    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    names = [sheet.name for sheet in sheets]
    if wanted is not None:
        found = [n for n in names if n.strip().casefold() == str(wanted).strip().casefold()]
        numbered = str(wanted).isdecimal() and 1 <= int(wanted) <= len(names)
        if numbered and not (found and isinstance(wanted, str)):
            return names[int(wanted) - 1]
        if not found:
            raise InputError(f"{name} has no sheet {wanted!r}.{suggest(wanted, names)}")
        return found[0]
    shown = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    if len(shown) > 1 and shown[: len(OWN_SHEETS)] != OWN_SHEETS:
        kinds = {sheet: _first_cells(book, archive, sheet) for sheet in shown}
        filled = [sheet for sheet in shown if (kinds[sheet] != Kind.BLANK).any()]
        numeric = [sheet for sheet in filled if (kinds[sheet] == Kind.VALUE).any()]
        tables = [sheet for sheet in numeric if not _ABOUT_THE_TABLE.fullmatch(sheet)]
        shown = tables or numeric or filled
        if len(shown) > 1:
            listed = ", ".join(f"{names.index(n) + 1} {name_some([n])}" for n in shown[:50])
            raise InputError(
                f"{name} has several sheets: {listed}. "
                f"Choose one, by its name or its number, with {option('sheet')}."
            )
    return (shown or names)[0]


def _first_cells(book: CalamineWorkbook, archive: zipfile.ZipFile | None, sheet: str) -> np.ndarray:
    """The kinds of a sheet's first cells."""
    if archive is not None and is_xlsx(archive):
        try:
            check_size(sheet, archive, sheet)
        except InputError:  # it is refused if it is chosen
            return np.array([Kind.VALUE])
    rows = book.get_sheet_by_name(sheet, load_merged_cells=False).to_python(nrows=HEAD_ROWS)
    texts = [as_text(cell) for row in rows for cell in row[:1000]]
    return read_cells(text_array(texts), Marks(".")).kind


def _rows(
    name: str, book: CalamineWorkbook, archive: zipfile.ZipFile | None, sheet: str
) -> list[list[Any]]:
    """The sheet's cells. An error such as `#DIV/0!` is its text, so that it is not a gap."""
    texts: Iterable[tuple[tuple[int, int], str]] = ()
    if archive is not None and is_xlsx(archive):
        texts = xlsx_texts(archive, sheet, unsaved=check_size(name, archive, sheet))
    elif archive is not None and "content.xml" in archive.namelist():
        texts = ods_texts(archive, sheet)
    stored = book.get_sheet_by_name(sheet, load_merged_cells=False)
    rows: list[list[Any]] = stored.to_python(skip_empty_area=False, preserve_errors=True)
    for at, cells in enumerate(rows):
        if CellError in map(type, cells):
            rows[at] = [cell.value if isinstance(cell, CellError) else cell for cell in cells]
    for (row, column), text in texts:
        if row < len(rows) and column < len(rows[row]):
            rows[row][column] = text
    return rows
