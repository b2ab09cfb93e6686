"""What a sheet's XML says that its values do not: its size, its formats and unsaved formulas."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any
from xml.etree import ElementTree
from zipfile import ZipFile

from givdist.errors import InputError
from givdist.parsing.grammar import Kind, Marks, read_spelling
from givdist.parsing.raw import as_text

# A sheet is held as one rectangle, out to its farthest cell.
MAX_SHEET_CELLS = 50_000_000
UNSAVED = "(a formula with no saved result)"
_PERCENT_FORMATS = {"9": "0%", "10": "0.00%"}

_FILLED_CELL = re.compile(rb'<(?:\w+:)?c\s[^>]*?\br="([A-Z]+)([0-9]+)"[^>]*(?<!/)>')
_NO_RESULT = re.compile(rb"f(?:>|\s[^<>]*/>)\s*<(?:/(?:\w+:)?c>|(?:\w+:)?v ?(?:/>|></))")
_TOKEN = re.compile(
    r'"([^"]*)"|\\(.)|\[[^\]]*\]|[_*].|(general|[0#?][0#?,.]*(?:e[-+]0+)?)|(.)', re.I
)
_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"

Place = tuple[int, int]


def is_xlsx(archive: ZipFile | None) -> bool:
    return archive is not None and "xl/workbook.xml" in archive.namelist()


def check_size(name: str, archive: ZipFile, sheet: str) -> bool:
    """Refuse a sheet that is too large. Returns whether a formula may lack its result."""
    height = width = 0
    unsaved = False
    for part in _parts(archive, sheet):
        if cells := _FILLED_CELL.findall(part):
            height = max(height, int(cells[-1][1]))
            width = max(width, *(_column_number(c.decode()) for c in {c for c, _ in cells}))
        if height * width > MAX_SHEET_CELLS:
            raise InputError(
                f"{name} reaches row {height:,} and column {width:,}, which is past the limit of "
                f"{MAX_SHEET_CELLS:,} cells. Delete any stray cells, or save the sheet as CSV."
            )
        unsaved = unsaved or _NO_RESULT.search(part) is not None
    return unsaved


def xlsx_texts(archive: ZipFile, sheet: str, unsaved: bool) -> Iterator[tuple[Place, str]]:
    """The cells that must not be taken for their stored value, and what to take them for."""
    formats = _telling_formats(archive)
    if not formats and not unsaved:
        return
    row = 0
    with archive.open(_path(archive, sheet)) as xml:
        for _, element in ElementTree.iterparse(xml):
            if not element.tag.endswith("}row"):
                continue
            row, column = int(element.get("r", row + 1)), 0
            for cell in element.iterfind("{*}c"):
                letters = cell.get("r", "").rstrip("0123456789")
                column = _column_number(letters) if letters else column + 1
                code, kind = formats.get(cell.get("s", "0")), cell.get("t", "n")
                value = cell.findtext("{*}v") if code or unsaved else None
                if code and value and kind == "n" and (text := shown(float(value), code)):
                    yield (row - 1, column - 1), text
                elif unsaved and not value and kind == "n" and cell.find("{*}f") is not None:
                    yield (row - 1, column - 1), UNSAVED
            element.clear()


def ods_texts(archive: ZipFile, sheet: str) -> Iterator[tuple[Place, str]]:
    """The same for OpenDocument, which stores what each cell shows."""
    inside, row = False, 0
    with archive.open("content.xml") as xml:
        for event, element in ElementTree.iterparse(xml, ("start", "end")):
            if element.tag == f"{_TABLE}table":
                inside = event == "start" and element.get(f"{_TABLE}name") == sheet
            if event == "start" or element.tag != f"{_TABLE}table-row":
                continue
            rows, column = int(element.get(f"{_TABLE}number-rows-repeated", 1)), 0
            for cell in element if inside else ():
                columns = int(cell.get(f"{_TABLE}number-columns-repeated", 1))
                if text := _ods_text(cell):
                    for down in range(row, row + rows):
                        yield from (((down, at), text) for at in range(column, column + columns))
                column += columns
            row += rows * inside
            element.clear()


def _ods_text(cell: ElementTree.Element) -> str | None:
    said = {(key.rpartition("}")[2], value) for key, value in cell.items()}
    text = "".join(part for line in cell.iterfind("{*}p") for part in line.itertext())
    if ("value-type", "error") in said or ("formula" in dict(said) and text[:1] == "#"):
        return text
    numeral = re.search("[0-9][0-9.,]*(?:E[-+][0-9]+)?", text)
    if numeral is None or not said & {("value-type", "float"), ("value-type", "percentage")}:
        return None
    before, after = text[: numeral.start()].replace("-", ""), text[numeral.end() :]
    percent = "%" * (("value-type", "percentage") in said)
    digits = numeral[0] if re.fullmatch("0[0-9]+", numeral[0]) else "0"
    code = f'"{before}"{"0" * len(digits)}{percent}"{after.replace(percent, "")}"'
    return shown(float(dict(said)["value"]), code)


def shown(number: float, code: str) -> str | None:
    """A number with all its digits, and the sign, unit or leading zeros that its format adds.

    None if the format adds nothing to what it means.
    """
    sections = _sections(code)
    at = 1 if number < 0 and len(sections) > 1 else 2 if number == 0 and len(sections) > 2 else 0
    if (section := sections[at]) is None:
        return None
    before, after, width, percent = section
    if width:
        return f"{int(number):0{width}}" if number.is_integer() and number >= 0 else None
    # The second section is for negative numbers, and shows them without their sign.
    signless = at == 1 and "<" in before
    number = float(f"{number * 100:.15g}") if percent else number
    return f"{before}{as_text(abs(number) if signless else number)}{after}"


@lru_cache(maxsize=1024)
def _sections(code: str) -> list[tuple[str, str, int, bool] | None]:
    """For each: the text before and after the number, its width in zeros, and if it is in %."""
    sections: list[list[Any]] = [[]]
    for token in _TOKEN.finditer(code):
        if token[4] == ";":
            sections.append([])
        else:
            sections[-1].append(token)
    # With a condition such as [<0.5], the format hides a number that is known.
    return [None if re.search(r"\[[<>=]", code) else _section(tokens) for tokens in sections]


def _section(tokens: list[re.Match[str]]) -> tuple[str, str, int, bool] | None:
    numerals = [at for at, token in enumerate(tokens) if token[3]]
    if len(numerals) != 1 or any((token[4] or "").lower() in set("dhmsy@") for token in tokens):
        return None
    (at,) = numerals
    before, after = (
        "".join(token[1] or token[2] or token[4] or "" for token in side)
        for side in (tokens[:at], tokens[at + 1 :])
    )
    before = before.replace("-", "").strip()
    if re.fullmatch("00+", tokens[at][3]) and not before + after.strip():
        return "", "", len(tokens[at][3]), False
    sample = read_spelling(f"{before}9.9{after}", Marks())
    says_more = sample.lo is not sample.hi or sample.unit[1]
    # Commas after the digits show thousands as ones.
    if sample.kind != Kind.VALUE or not says_more or tokens[at][3].endswith(","):
        return None
    return before, after, 0, any(token[4] == "%" for token in tokens)


def _telling_formats(archive: ZipFile) -> dict[str, str]:
    """The formats that add to a number's meaning, by the style's number."""
    if "xl/styles.xml" not in archive.namelist():
        return {}
    styles = ElementTree.fromstring(archive.read("xl/styles.xml"))
    codes = _PERCENT_FORMATS | {
        entry.get("numFmtId", ""): entry.get("formatCode", "")
        for entry in styles.iterfind("{*}numFmts/{*}numFmt")
    }
    used = (codes.get(style.get("numFmtId", "")) for style in styles.iterfind("{*}cellXfs/{*}xf"))
    return {str(at): code for at, code in enumerate(used) if code and any(_sections(code))}


def _path(archive: ZipFile, sheet: str) -> str:
    listed = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
    entry = next(entry for entry in listed if entry.get("name") == sheet)
    link = next(value for key, value in entry.items() if key.endswith("}id"))
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    target = next(entry.attrib["Target"] for entry in links if entry.get("Id") == link)
    return target[1:] if target.startswith("/") else f"xl/{target}"


def _parts(archive: ZipFile, sheet: str) -> Iterator[bytes]:
    """A sheet's XML, in parts that end between rows."""
    with archive.open(_path(archive, sheet)) as xml:
        rest = b""
        while part := xml.read(2**22):
            whole, end, tail = part.rpartition(b"row>")
            yield rest + whole + end
            rest = tail
        yield rest


def _column_number(letters: str) -> int:
    return sum((ord(letter) - 64) * 26**place for place, letter in enumerate(reversed(letters)))
