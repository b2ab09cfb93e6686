import csv

import openpyxl
import pytest

from givdist import read_table
from tests.parsing.bounds import GAP, above, below, cells


def plainly(text):
    """The few spellings that these files use."""
    if text in (None, "", "N.S.", "-", "no data"):
        return GAP
    if isinstance(text, str) and text[0] in "<>":
        return (below if text[0] == "<" else above)(float(text[1:].replace(",", ".")))
    if isinstance(text, str) and "-" in text[1:]:
        return tuple(map(float, text.split("-")))
    return float(text)


def test_soil(real_table):
    path = real_table("usgs-soil.csv")
    data = read_table(path, index="siteid", columns="top5_ag:top5_zn")
    with open(path, encoding="utf-8-sig", newline="") as file:
        assert cells(data) == [list(map(plainly, row[-47:])) for row in list(csv.reader(file))[1:]]
    assert (data["lo"] == data["hi"]).sum() == 193_298
    assert (~data["mask"]).sum() == 15_275


def test_titres(real_table):
    path = real_table("h3n2-titres.tsv")
    data = read_table(path, row="virusStrain", column="serumIsolate", value="titer")
    assert dict(data.sizes) == {"cell": 10_059, "row": 402, "column": 519}
    assert (data["lo"] < data["hi"]).sum() == 1278


@pytest.mark.parametrize("sheet", [1, 2])
def test_groundwater(real_table, sheet):
    path = real_table("kwale-groundwater.xlsx")
    layout = {"sheet": sheet, "skip_rows": 2, "limit_row": 3, "columns": "Cond.:d2H"}
    data = read_table(path, index="Localization", missing=["-", "no data"], **layout)
    rows = list(openpyxl.load_workbook(path, data_only=True).worksheets[sheet - 1].values)

    def meant(cell, limit):
        return plainly("<" + limit.removesuffix("mg/L") if cell == "<LOQ" else cell)

    filled = [row for row in rows[3:] if any(cell is not None for cell in row)]
    assert cells(data) == [list(map(meant, row[5:80], rows[2][5:80])) for row in filled]


def test_survey(real_table):
    data = read_table(real_table("steak-survey.csv"), index="RespondentID", skip_rows=2)
    assert data["column"].values.tolist() == ["Age", "Household Income"]
    assert cells(data)[:3] == [[GAP, GAP], [above(60), (50000, 99999)], [above(60), above(150000)]]
