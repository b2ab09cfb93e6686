import csv

import numpy as np
import openpyxl
import pandas as pd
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
    assert cells(data) == [
        list(map(meant, row[5:80], rows[2][5:80], strict=True)) for row in filled
    ]


def test_survey(real_table):
    data = read_table(real_table("steak-survey.csv"), index="RespondentID", skip_rows=2)
    assert data["column"].values.tolist() == ["Age", "Household Income"]
    assert cells(data)[:3] == [[GAP, GAP], [above(60), (50000, 99999)], [above(60), above(150000)]]


@pytest.mark.parametrize(
    ("name", "separator"), [("stlouis-{}.csv", ","), ("baltimore-{}.txt", "\t")]
)
def test_air_samples_with_their_uncertainties(real_table, name, separator):
    paths = [real_table(name.format(kind)) for kind in ("con", "unc")]
    data = read_table(paths[0], index="Date", uncertainty=paths[1])
    for variable, path in zip(("hi", "sigma"), paths, strict=True):
        meant = pd.read_csv(path, sep=separator, index_col="Date").dropna(how="all")
        np.testing.assert_allclose(data[variable], meant, rtol=1e-14)


def test_half_limits_in_air_samples(real_table):
    path = real_table("baltimore-con.txt")
    assert {"Arsenic", "Barium", "Aluminum"} < set(read_table(path).attrs["table"]["piled"])
    data = read_table(path, index="Date", substituted=True)
    for name, half in (("Arsenic", 0.0019), ("Barium", 0.0445), ("Aluminum", 0.0125)):
        column = data.sel(column=name)
        limits = column["hi"].values[np.isinf(column["lo"].values)]
        assert len(limits) > 500
        np.testing.assert_allclose(limits, 2 * half, rtol=0.05)
    assert np.isfinite(data["lo"].sel(column=["PM2.5", "Sulfate", "Iron", "OM"])).all()


def test_portal_extract(real_table):
    path = real_table("portal-results.csv.gz")
    data, export = read_table(path), pd.read_csv(path, dtype=str, keep_default_na=False)
    names = "org sample type medium date site condition species name fraction value unit qualifier"
    export.columns = [*names.split(), "status", "limit_type", "limit", "limit_unit"]
    blank = export["type"].str.contains("Blank")
    absent = ~blank & (export["condition"] == "Not Reported")
    account = data.attrs["table"]["records"]
    assert (account["read"], list(account["left_out"].values())) == (
        18_645,
        [blank.sum(), absent.sum()],
    )
    used = export[~blank & ~absent]
    censored = used["value"].str.match("<|$") | used["qualifier"].isin(["BQL", "KK", "LT;MDL"])
    assert (data.sizes["cell"], np.isinf(data["lo"]).sum()) == (len(used), censored.sum())
    for fraction in ("Dissolved", "Total"):
        iron = used.query("name == 'Iron' and medium == 'Water' and fraction == @fraction")
        written = iron["value"].str.lstrip("<").where(iron["value"] != "", iron["limit"])
        unit = iron["unit"].where(iron["value"] != "", iron["limit_unit"]).str.lower()
        meant = written.astype(float) * unit.map({"mg/l": 1, "ug/l": 0.001})
        at = data.get_index("column").get_loc(f"Iron, {fraction.lower()}")
        assert data["unit"].values[at] == "mg/L"
        np.testing.assert_allclose(np.sort(data["hi"][data["cell_column"] == at]), np.sort(meant))
    assert data["unit"].sel(column="Iron, bed sediment, in sediment") == "mg/kg"
