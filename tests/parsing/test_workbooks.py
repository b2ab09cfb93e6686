import re
import zipfile
from pathlib import Path

import openpyxl
import pytest

from givdist import InputError, read_table
from givdist.data.units import units_of
from tests.parsing.bounds import above, below, cells
from tests.parsing.test_files import workbook

TABLE = [["id", "x"], ["a", 1], ["b", 2]]


def formatted(path, *cells):
    book = openpyxl.Workbook()
    book.active.append(["id", "x"])
    for row, (number, code) in enumerate(cells, 2):
        book.active.cell(row, 1, row + 5).number_format = "000"
        book.active.cell(row, 2, number).number_format = code
    book.save(path)
    return path


def rewritten(path, change):
    with zipfile.ZipFile(path) as book:
        parts = {name: book.read(name).decode() for name in book.namelist()}
    with zipfile.ZipFile(path, "w") as book:
        for name, xml in parts.items():
            book.writestr(name, change(xml) if "worksheets/" in name else xml)
    return path


SPELLINGS = {
    "usual": lambda xml: xml,
    "prefixed": lambda xml: re.sub(r"<(/?)(?=\w)", r"<\1x:", xml).replace("xmlns=", "xmlns:x="),
    "type first": lambda xml: re.sub(r'<c (r="\w+")([^>]*?) (t="\w+")', r"<c \3 \1\2", xml),
    "no places": lambda xml: re.sub(r' r="\w+"', "", xml),
}


@pytest.mark.parametrize(
    ("number", "code", "meant"),
    [
        (0.54, '"<"0.0', below(0.54)),
        (0.5, r"\<\ General", below(0.5)),
        (0.5, '[Red]0.00" U"', below(0.5)),
        (2400, '">"#,##0_)', above(2400)),
        (-0.5, '0.0;"<"0.0', below(0.5)),
        (0.5, '0.0;"<"0.0', 0.5),
        (-0.5, "0.0;(0.0)", -0.5),
        (-0.5, '0.0" mg/L";-0.0" mg/L"', -0.5),
        (0.2, '[<0.5]"<0.5";0.0', 0.2),
        (1234.5, '"$"#,##0', 1234.5),
        (5551234, "000-0000", 5551234),
        (0.07, "0%", 7),
    ],
)
def test_what_a_number_format_adds(tmp_path, number, code, meant):
    data = read_table(formatted(tmp_path / "a.xlsx", (number, code)), index="id")
    assert (cells(data), data["row"].values.tolist()) == ([[meant]], ["007"])


def test_typed_and_formatted_percentages_agree(tmp_path):
    data = read_table(formatted(tmp_path / "a.xlsx", (0.04, "0.0%"), ("<1%", "@")), index="id")
    assert (cells(data), units_of(data)) == ([[4], [below(1)]], ["%"])


@pytest.mark.parametrize("change", SPELLINGS.values(), ids=SPELLINGS)
def test_the_xml_of_other_programs(tmp_path, change):
    path = rewritten(formatted(tmp_path / "a.xlsx", (0.5, '"<"0.0')), change)
    assert cells(read_table(path, index="id")) == [[below(0.5)]]
    for cell, cause in (("#DIV/0!", "#DIV/0!"), ("=1+1", "no saved result")):
        path = rewritten(workbook(tmp_path / "a.xlsx", lab=[*TABLE, ["c", cell], ["d", 3]]), change)
        with pytest.raises(InputError, match=f"row 4, column 'x'.*{cause}"):
            read_table(path)


def opendocument(path, *cells):
    rows = "".join(f"<table:table-row>{cell}</table:table-row>" for cell in cells)
    spaces = "".join(
        f' xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text")
    )
    with zipfile.ZipFile(path, "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest/>")
        book.writestr(
            "content.xml",
            f'<office:document-content{spaces} xmlns:calcext="urn:calcext"><office:body>'
            f'<office:spreadsheet><table:table table:name="lab">{rows}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )
    return path


def test_opendocument(tmp_path):
    cell = (
        '<table:table-cell office:value-type="{}" {}><text:p>{}</text:p></table:table-cell>'.format
    )
    column = [
        cell("string", "", "x"),
        cell("float", 'office:value="0.54"', "&lt;0.5"),
        cell("float", 'office:value="-1234.5"', "-1,235"),
        cell("percentage", 'office:value="0.04"', "4,0 %"),
    ]
    assert cells(read_table(opendocument(tmp_path / "a.ods", *column))) == [
        [below(0.54)],
        [-1234.5],
        [4],
    ]
    error = cell("string", 'office:string-value="" calcext:value-type="error"', "#DIV/0!")
    with pytest.raises(InputError, match="row 5, column 'x': '#DIV/0!'"):
        read_table(opendocument(tmp_path / "a.ods", *column, error))


def test_an_error_in_the_old_format():
    with pytest.raises(InputError, match="row 3, column 'x': '#DIV/0!'"):
        read_table(Path(__file__).with_name("error.xls"))


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize(
    ("name", "rows"), [("Read me", [["Version", 2]]), ("Methods", [["Sampled in 2024"], ["by us"]])]
)
def test_a_sheet_about_the_table_is_passed_over(tmp_path, name, rows, step):
    sheets = dict([(name, rows), ("lab", TABLE)][::step])
    assert cells(read_table(workbook(tmp_path / "a.xlsx", **sheets))) == [[1], [2]]


def test_sheets_are_listed_with_the_numbers_that_open_them(tmp_path):
    path = workbook(tmp_path / "a.xlsx", empty=[], hidden=TABLE, May=[["x"], [5]], June=TABLE)
    book = openpyxl.load_workbook(path)
    book["hidden"].sheet_state = "hidden"
    book.save(path)
    with pytest.raises(InputError, match=r"sheets: 3 'May', 4 'June'\."):
        read_table(path)
    assert cells(read_table(path, sheet=3)) == [[5]]
