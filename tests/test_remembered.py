"""A model reads a table as its own was read."""

import shutil

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from typer.testing import CliRunner

from givdist import (
    InputError,
    IntervalNMF,
    PCAImputer,
    load_model,
    read_table,
    write_store,
    write_table,
)
from givdist.cli.main import app

LAB = "site,depth,Pb,Zn\n" + "".join(f"s{n},{n % 3},{n},{10 * n}\n" for n in range(1, 12))
LAB += "s12,0,-9999,120\ns13,1,BDL,5\n"
OPTIONS = {"index": "site", "columns": "Pb:Zn", "missing": -9999, "limit": {"Pb": 0.5}}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lab.csv").write_text(LAB)
    return tmp_path


def fitted(source="lab.csv", **options):
    """Saved and loaded, so that each test is of what a file keeps."""
    PCAImputer(1).fit(read_table(source, **options)).save("model.zarr", overwrite=True)
    return load_model("model.zarr")


def last_two(data, column="Pb"):
    return data["hi"].sel(column=column).values[-2:].tolist()


def givdist(*arguments):
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


@pytest.mark.parametrize("through_a_store", [False, True])
def test_complete_uses_the_flags_of_the_fit(through_a_store):
    flags = ("--index", "site", "--columns", "Pb:Zn", "--missing", "-9999", "--limit", "0.5")
    if through_a_store:
        givdist("convert", "lab.csv", "lab.zarr", *flags)
    source = ("lab.zarr",) if through_a_store else ("lab.csv", *flags)
    givdist("fit", *source, "-o", "model.zarr", "--rank", "1")
    assert "--missing -9999" in givdist("complete", "model.zarr", "lab.csv", "-o", "filled.csv")
    assert pd.read_csv("filled.csv", index_col="site").loc["s12", "Pb"] == pytest.approx(12, 0.05)


def test_titres_stay_dilution_steps():
    titres = pd.DataFrame({"a": [8, 16, 32, 64], "b": [16, 32, 64, 128]})
    model = IntervalNMF(1).fit(read_table(titres, dilution="titre"))
    assert model.table_options_ == {"dilution": "titre"}
    for given in (titres, titres.to_numpy()):
        assert (model.complete(given)["value"].values > titres.to_numpy()).all()
    assert model.fit(titres).table_options_ == {}


def test_a_dataframe_gets_the_meanings_and_whatever_layout_it_has(folder):
    (folder / "titled.csv").write_text("Site survey\n" + LAB.replace(",", ";"))
    model = fitted("titled.csv", header_row=2, separator=";", **OPTIONS)
    table = pd.read_csv("lab.csv")
    indexed = table.set_index("site")
    for frame in (table, indexed, indexed[["Zn", "depth", "Pb"]], table[["Zn", "Pb"]]):
        data = model.read(frame)
        assert set(data["column"].values) == {"Pb", "Zn"}
        np.testing.assert_equal(last_two(data), [np.nan, 0.5])
    assert model.read(table)["row"].values[0] == "s1"


def test_given_options_join_the_models(folder):
    model = fitted(**OPTIONS)
    (folder / "new.csv").write_text("id;Pb;Zn\na;-9999;-1\nb;BDL;4\n")
    data = model.read("new.csv", index="id", missing=-1)
    assert data["mask"].values.tolist() == [[False, False], [True, True]]
    assert last_two(model.read("new.csv", missing=None, limit=2)) == [-9999, 2]
    assert last_two(model.read("new.csv", nondetect=-9999)) == [0.5, 0.5]


def test_an_error_names_the_options_that_the_model_supplied(folder):
    (folder / "new.csv").write_text("site,Pb,Zn\na,1,BDL\n")
    with pytest.raises(InputError, match=r"(?s)BDL.*read as the model's was.*missing=-9999"):
        fitted(**OPTIONS).complete("new.csv")


def test_rows_far_from_the_header_are_skipped_only_in_the_fitted_file(folder):
    text = LAB.replace("\n", "\n,0,0,0\n", 1)
    for name in ("lab.csv", "new.csv"):
        (folder / name).write_text(text)
    model = fitted(skip_rows="2,5-6", **OPTIONS)
    assert [model.read(name).sizes["row"] for name in ("lab.csv", "new.csv")] == [11, 13]


def test_records_and_their_wide_form():
    wide = pd.read_csv("lab.csv").drop(columns="depth").iloc[:-1]
    records = wide.melt("site", var_name="analyte")
    model = fitted(records, row="site", column="analyte", value="value", missing=-9999)
    from_wide, from_records = (model.complete(table)["value"] for table in (wide, records))
    assert from_wide.sel(row="s12", column="Pb") == pytest.approx(12, 0.05)
    np.testing.assert_allclose(from_records, from_wide)


@pytest.mark.parametrize("limits", ["limits.csv", pd.DataFrame({"Pb": [0.5], "Zn": [1]})])
def test_limits_by_name_need_no_second_file(folder, limits):
    (folder / "limits.csv").write_text("analyte,limit\nPb,0.5\nZn,1\n")
    model = fitted(**OPTIONS | {"limit": limits})
    (folder / "limits.csv").unlink()
    (folder / "new.csv").write_text("site,Pb,Zn\na,BDL,BDL\n")
    assert model.read("new.csv")["hi"].values.tolist() == [[0.5, 1]]


def test_a_table_of_each_cells_limit_stays_with_its_table(folder):
    (folder / "limits.csv").write_text("Pb,Zn\n" + "9,9\n" * 12 + "0.25,9\n")
    model = fitted(**OPTIONS | {"limit": "limits.csv"})
    assert str(folder) not in (folder / "model.zarr" / "zarr.json").read_text()
    (folder / "moved").mkdir()
    for name in ("lab.csv", "limits.csv"):
        shutil.move(name, "moved")
    assert last_two(model.read("moved/lab.csv"))[1] == 0.25
    (folder / "moved" / "new.csv").write_text("site,Pb,Zn\na,BDL,3\n")
    with pytest.raises(InputError, match="BDL"):
        model.read("moved/new.csv")


def test_new_data_is_converted_to_the_models_units():
    data = read_table("lab.csv", **OPTIONS)
    write_store(data.assign_coords(unit=("column", ["mg/L", ""])), "lab.zarr")
    IntervalNMF(1).fit("lab.zarr").save("model.zarr")
    model = load_model("model.zarr")
    assert model.units_.to_dict() == {"Pb": "mg/L", "Zn": ""}
    factors = xr.DataArray([1000, 1], dims="column")
    other = data.assign(lo=data["lo"] * factors, hi=data["hi"] * factors)
    completed = model.complete(other.assign_coords(unit=("column", ["ug/L", ""])))
    np.testing.assert_allclose(completed["value"], model.complete(data)["value"], rtol=1e-3)
    assert completed["unit"].values.tolist() == ["mg/L", ""]
    with pytest.raises(InputError, match="does not convert"):
        model.complete(other.assign_coords(unit=("column", ["mg/kg", ""])))


def test_a_filled_parquet_file_can_be_given_back_with_its_units(folder):
    (folder / "lab.csv").write_text(LAB.replace("\n", "\n,,ug/L,mg/L\n", 1))
    model = fitted(**OPTIONS)
    completed = model.complete("lab.csv")
    write_table(completed, "filled.parquet")
    again = model.complete("filled.parquet")
    np.testing.assert_array_equal(again["value"], completed["value"])
    assert again["unit"].values.tolist() == ["ug/L", "mg/L"]
