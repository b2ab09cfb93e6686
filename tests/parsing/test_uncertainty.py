import io

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from typer.testing import CliRunner

from givdist import InputError, open_store, read_table
from givdist.cli.main import app
from tests.parsing.bounds import below, cells

LONG = {"row": "s", "column": "a", "value": "v"}
VALUES = "id,site,Pb,Zn\na,x,1,<2\nb,y,3,\nc,z,5,6\n"
SIGMA = [[0.1, 0.2], [0.3, np.nan], [np.nan, 0.6]]
SECOND = {
    "alike": "id,site,Pb,Zn\na,x,0.1,0.2\nb,y,0.3,0\nc,z,,0.6\n",
    "in another order": "zn;ID;Pb\n0,6;c;NA\n0,2;a;0,1\n;b;0,3\n",
    "with no row names": "Pb,Zn\n0.1,0.2\n0.3,\n,0.6\n",
}


def assert_sigma(data, meant):
    np.testing.assert_array_equal(data["sigma"], meant)


@pytest.mark.parametrize("index", ["id", None])
@pytest.mark.parametrize("text", SECOND.values(), ids=SECOND)
def test_a_second_table(read, tmp_path, text, index):
    (path := tmp_path / "unc.csv").write_text(text)
    data = read(VALUES, index=index, uncertainty=path)
    assert_sigma(data, SIGMA)
    assert cells(data) == cells(read(VALUES))
    assert "sigma" not in read(VALUES)


def test_frames_of_uncertainties(read):
    values, sigma = (pd.read_csv(io.StringIO(text)) for text in (VALUES, SECOND["alike"]))
    for second in (sigma, sigma[::-1], sigma.set_index("id")[::-1]):
        assert_sigma(read(VALUES, index="id", uncertainty=second), SIGMA)
        assert_sigma(read_table(values, uncertainty=second), SIGMA)
        assert_sigma(read_table(values.set_index("id"), uncertainty=second), SIGMA)
    data = read_table(
        values.set_index("id")[["Pb"]].T,
        transpose=True,
        uncertainty=sigma.set_index("id")[["Pb"]].T,
    )
    assert_sigma(data, np.array(SIGMA)[:, :1])


def test_two_sheets_of_a_workbook(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "a.xlsx") as book:
        for sheet, text in (("con", VALUES), ("unc", SECOND["alike"])):
            pd.read_csv(io.StringIO(text)).to_excel(book, sheet_name=sheet, index=False)
    assert_sigma(read_table(path, sheet="con", uncertainty=path, uncertainty_sheet="unc"), SIGMA)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("id,Pb,Zn\na,1,1\nb,0,1\nc,1,1\n", r"unc.csv, row 3 \('b'\), column 'Pb'.*above 0"),
        ("id,Pb,Zn\nc,1,-1\nb,1,1\na,1,1\n", r"unc.csv, row 2 \('c'\), column 'Zn'.*above 0"),
        ("id,Pb,Zn\na,1,<1\nb,1,1\nc,1,1\n", r"row 2 \('a'\), column 'Zn'"),
        ("id,Pb,Zn\na,1,1\nb,x,1\nc,1,1\n", r"unc.csv, row 3 \('b'\), column 'Pb': 'x'"),
        ("id,Pb,Zn\na,1,1\nc,1,1\n", r"nothing for row 3 \('b'\) of .*table.csv"),
        ("Pb,Zn\n1,1\n1,1\n", "nothing for row 4"),
        ("id,Pb,Zn\na,1,1\nb,1,1\nc,1,1\nd,1,1\n", r"row 5 \('d'\).*no such row"),
        ("id,Pb,Zinc\na,1,1\nb,1,1\nc,1,1\n", "no column of numbers for 'Zn'.*'Zinc'"),
        ("id,Pb,Zn,Cu\na,1,1,1\nb,1,1,1\nc,1,1,1\n", "table.csv has no column 'Cu'"),
        ("id,Pb,Zn\na,5%,1\nb,1,1\nc,1,1\n", "uncertainty in a unit that does not convert"),
    ],
)
def test_a_second_table_that_is_wrong(read, tmp_path, text, cause):
    (path := tmp_path / "unc.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        read(VALUES, index="id", uncertainty=path)


def test_paired_columns(read):
    text = "Pb,Pb_unc,Zn\n,ug/L,\n1 mg/L,2,3\n4000 ug/L,0.5 mg/L,6\n"
    data = read(text.replace(",ug/L,", "mg/L,ug/L,"), uncertainty="{}_unc")
    assert cells(data) == [[1, 3], [4, 6]]
    assert_sigma(data, [[0.002, np.nan], [0.5, np.nan]])
    with pytest.raises(InputError, match="row 3, column 'x_unc': '0'"):
        read("x,x_unc\n1,1\n2,0\n", uncertainty="{}_unc")
    with pytest.raises(InputError, match=r"no column like '{}_sd'"):
        read("x,x_unc\n1,1\n", uncertainty="{}_sd")
    with pytest.raises(InputError, match="neither a file nor a column"):
        read("x,x_unc\n1,1\n", uncertainty="sd")


@pytest.mark.parametrize(
    "cell", ["4.2 ± 0.3", "4.2±0.3", "4.2 +/- 0.3", "4,2 +- 0,3", "4.2 (±0.3)", "(4.2 ± 0.3) %"]
)
def test_an_uncertainty_within_its_cell(read, small_bands, cell):
    data = read("x;y\n" + "1;<2\n" * 30 + f"{cell};3\n")
    assert cells(data)[-2:] == [[1, below(2)], [4.2, 3]]
    assert_sigma(data[{"row": [0, -1]}], [[np.nan, np.nan], [0.3, np.nan]])


@pytest.mark.parametrize("cell", ["4 ± 0", "4 ± -1"])
def test_an_uncertainty_of_nothing(read, cell):
    with pytest.raises(InputError, match=r"row 3, column 'x'.*above 0"):
        read(f"x\n1\n{cell}\n")


def test_long_form_converts_uncertainties_with_their_values(read):
    text = "s,a,v,u,sd\n1,Pb,1,mg/L,0.1\n1,Pb,2,mg/L,0.2\n2,Pb,3000,ug/L,300\n"
    within = "s,a,v\n1,Pb,1 ± 0.1 mg/L\n1,Pb,2 mg/L ± 0.2\n2,Pb,3000 ± 300 ug/L\n"
    second = pd.DataFrame({"s": [2, 1, 1], "a": "Pb", "error": [300, 0.1, 0.2]})
    for data in (
        read(text, **LONG, unit="u", uncertainty="sd"),
        read(text, **LONG, unit="u", uncertainty=second),
        read(within, **LONG),
    ):
        assert cells(data) == [1, 2, 3]
        assert_sigma(data, [0.1, 0.2, 0.3])


@pytest.mark.parametrize("options", [{"index": "s", "columns": "v"}, LONG])
def test_streamed_beside_a_shuffled_table(tmp_path, monkeypatch, small_bands, options):
    monkeypatch.chdir(tmp_path)
    values = pd.DataFrame({"s": [f"s{n}" for n in range(80)], "a": "Pb", "v": np.arange(1.0, 81)})
    values.to_csv("con.csv", index=False)
    values.assign(v=values["v"] / 8).sample(frac=1, random_state=0).to_csv("unc.csv", index=False)
    options = options | {"uncertainty": "unc.csv"}
    flags = [f"--{name}={value}" for name, value in options.items()]
    CliRunner().invoke(app, ["convert", "con.csv", "a.zarr", *flags], catch_exceptions=False)
    stored = open_store("a.zarr").compute()
    assert_sigma(stored, stored["hi"] / 8)
    xr.testing.assert_equal(stored, read_table("con.csv", **options))
