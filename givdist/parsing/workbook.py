"""One sheet of an Excel or OpenDocument workbook."""

import io
import re
import zipfile
from collections.abc import Iterator
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pandas as pd
from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from givdist.errors import InputError, name_some
from givdist.parsing.grid import BAND_CELLS, Band, Grid, as_text
from givdist.parsing.header import find_header, head_size
from givdist.parsing.options import TableOptions, flag, suggest

MAX_UNPACKED_BYTES = 2**30
# A sheet is held as one rectangle, out to its farthest cell.
MAX_SHEET_CELLS = 50_000_000
# The sheets of a completed table, whose first is the table itself.
OWN_SHEETS = ["value", "lower", "upper", "std"]

_FILLED_CELL = re.compile(rb'<(?:\w+:)?c\s[^>]*?\br="([A-Z]+)([0-9]+)"[^>]*(?<!/)>')
_FAILED_CELL = re.compile(
    rb'<c r="([A-Z]+)([0-9]+)"[^>]*(?<!/)>'
    rb"(?:(?:<f[^>]*/>|<f[^>]*>[^<]*</f>)?<v>(#[^<]*)</v>|<f[^>]*>[^<]*</f>(?:<v ?/>|<v></v>)?</c>)"
)


def open_workbook(name: str, content: bytes, options: TableOptions) -> Grid:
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
        failed = _inspect_sheet(name, archive, sheet)
        rows: list[list[Any]] = book.get_sheet_by_name(sheet, load_merged_cells=False).to_python(
            skip_empty_area=False
        )
    for (row, column), text in failed.items():
        if row < len(rows) and column < len(rows[row]):
            rows[row][column] = text
    head = [[as_text(cell) for cell in row] for row in rows[: head_size(options)]]
    header_row, header = find_header(name, head, options)

    def read() -> Iterator[Band]:
        height = max(1, BAND_CELLS // len(header))
        for start in range(header_row, len(rows), height):
            frame = pd.DataFrame(rows[start : start + height], dtype=object)
            yield Band.of_frame(frame, start + 1 + np.arange(len(frame)))

    return Grid(name, header, read, header_row=header_row, head=head)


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
        shown = [sheet for sheet in shown if _has_cells(book, archive, sheet)]
        if len(shown) > 1:
            raise InputError(
                f"{name} has several sheets: {name_some(shown, 20)}. "
                f"Choose one, by name or by number from 1, with {flag('sheet')}."
            )
    return (shown or names)[0]


def _has_cells(book: CalamineWorkbook, archive: zipfile.ZipFile | None, sheet: str) -> bool:
    if archive is None or "xl/workbook.xml" not in archive.namelist():
        return book.get_sheet_by_name(sheet, load_merged_cells=False).end is not None
    return any(re.search(rb"</(\w+:)?c>", part) for part in _sheet_xml(archive, sheet))


def _inspect_sheet(
    name: str, archive: zipfile.ZipFile | None, sheet: str
) -> dict[tuple[int, int], str]:
    """Refuse a sheet that is too large, and find the formulas that have no number.

    Calamine reads those as blanks, which would turn `#DIV/0!` into a gap.
    """
    failed: dict[tuple[int, int], str] = {}
    if archive is None or "xl/workbook.xml" not in archive.namelist():
        return failed
    height = width = 0
    for part in _sheet_xml(archive, sheet):
        if cells := _FILLED_CELL.findall(part):
            height = max(height, int(cells[-1][1]))
            width = max(width, *map(_column_number, {letters for letters, _ in cells}))
        if height * width > MAX_SHEET_CELLS:
            raise InputError(
                f"{name} reaches row {height:,} and column {width:,}, which is past the limit of "
                f"{MAX_SHEET_CELLS:,} cells. Delete any stray cells, or save the sheet as CSV."
            )
        if b"<f" in part or b"<v>#" in part:
            for cell in _FAILED_CELL.finditer(part):
                if cell[3] or b't="str"' not in cell[0]:
                    text = cell[3].decode() if cell[3] else "(a formula with no saved result)"
                    failed[int(cell[2]) - 1, _column_number(cell[1]) - 1] = text
    return failed


def _sheet_xml(archive: zipfile.ZipFile, sheet: str) -> Iterator[bytes]:
    """A sheet's XML, in parts that end between rows."""
    listed = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
    entry = next(entry for entry in listed if entry.get("name") == sheet)
    link = next(value for key, value in entry.items() if key.endswith("}id"))
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    target = next(entry.attrib["Target"] for entry in links if entry.get("Id") == link)
    with archive.open(target[1:] if target.startswith("/") else f"xl/{target}") as xml:
        rest = b""
        while part := xml.read(2**22):
            whole, end, tail = part.rpartition(b"row>")
            yield rest + whole + end
            rest = tail
        yield rest


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters)))
