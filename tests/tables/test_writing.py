import csv
import io

import dask.array as da
import numpy as np
import openpyxl
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from givdist import InputError, PCAImputer, from_bounds, open_store, read_table, write_store
from givdist.report.tables import write_frame
from givdist.tables.writing import check_table_output, write_table

TABLE = "lab,site,Pb,value,Zn,empty\nA,007,0.30000000000000004,-87.5,<2,\nB,NA,-3,dry,4,\n"
FILLED = "lab,site,Pb,value,Zn,empty\nA,007,0.30000000000000004,-87.5,1,\nB,NA,-3,dry,4,\n"


def completed(data):
    """A completion in which each `<d` is d / 2."""
    exact = data["lo"] == data["hi"]
    value = data["hi"].where(exact, data["hi"] / 2)
    std = xr.zeros_like(value).where(exact, value / 4)
    variables = {"value": value, "std": std, "lower": value - std, "upper": value + std}
    return xr.Dataset(variables, attrs=data.attrs)


@pytest.fixture
def complete_text(tmp_path):
    def complete(text, **options):
        (tmp_path / "in.csv").write_text(text)
        return completed(read_table(tmp_path / "in.csv", **options))

    return complete


@pytest.fixture
def result(complete_text):
    return complete_text(TABLE, index="site", labels="value")


def written(result, path, **options):
    write_table(result, path, **options)
    return path.read_text()


def test_csv_has_the_inputs_order_and_labels(result, tmp_path):
    assert written(result, tmp_path / "out.csv") == FILLED


def test_order_survives_a_store_and_a_list_of_columns(tmp_path):
    (tmp_path / "in.csv").write_text(TABLE)
    data = read_table(tmp_path / "in.csv", index="site", columns=["Zn", "empty", "Pb"])
    write_store(data, tmp_path / "a.zarr")
    assert written(completed(open_store(tmp_path / "a.zarr")), tmp_path / "out.csv") == FILLED


def test_a_transposed_table_is_written_as_it_came(complete_text, tmp_path):
    result = complete_text("what,unit,s,t,u\nPb,ppb,<2,3,4\nZn,ppm,5,6,7\n", transpose=True)
    assert written(result, tmp_path / "o.csv") == "what,unit,s,t,u\nPb,ppb,1,3,4\nZn,ppm,5,6,7\n"


def test_csv_with_ranges(complete_text, tmp_path):
    assert written(complete_text("x,id\n<8,a\n"), tmp_path / "out.csv", ranges=True) == (
        "x,x_lower,x_upper,x_std,id\n4,3,5,1,a\n"
    )


def test_workbook(result, tmp_path):
    write_table(result, tmp_path / "out.xlsx")
    book = openpyxl.load_workbook(tmp_path / "out.xlsx")
    assert book.sheetnames == ["value", "lower", "upper", "std", "notes"]
    assert list(book["value"].values) == [
        ("lab", "site", "Pb", "value", "Zn", "empty"),
        ("A", "007", 0.1 + 0.2, -87.5, 1, None),
        ("B", "NA", -3, "dry", 4, None),
    ]
    assert [c.coordinate for row in book["value"] for c in row if c.font.italic] == ["E2"]
    assert [book[name]["E2"].value for name in ("lower", "upper", "std")] == [0.75, 1.25, 0.25]


def test_parquet_and_zarr(result, tmp_path):
    write_table(result, tmp_path / "out.parquet")
    labels = dict.fromkeys(["site", "value"], str)
    meant = pd.read_csv(
        io.StringIO(FILLED),
        dtype=labels | {"Zn": float},
        keep_default_na=False,
        na_values=[""],
    )
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "out.parquet"), meant)
    write_table(result, tmp_path / "out.zarr")
    np.testing.assert_array_equal(xr.open_zarr(tmp_path / "out.zarr")["std"], result["std"])


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
@given(st.sampled_from([np.float32, np.float64]), st.data())
def test_exact_cells_read_back_the_same(tmp_path, suffix, dtype, draw):
    finite = {"allow_nan": False, "allow_infinity": False}
    values = draw.draw(arrays(dtype, (3, 2), elements=finite))
    path = tmp_path / f"out.{suffix}"
    write_table(completed(from_bounds(values, values)), path, overwrite=True)
    np.testing.assert_array_equal(read_table(path)["lo"].values.astype(dtype), values)


def test_labels_stay_text(tmp_path):
    risky = ["=1+1", "+A1", "-1+1", "@SUM(A1)", " =1"]
    harmless = ["-5", "<script>", "<r>x</r>", 'a,"b"\nc', "a;=1", "http://example.org"]
    frame = pd.DataFrame(-1.0, risky + harmless, ["=2+2"])
    write_frame(frame, tmp_path / "out.csv")
    with open(tmp_path / "out.csv", newline="") as file:
        rows = list(csv.reader(file))
    assert rows[0] == ["", "'=2+2"]
    assert rows[1:] == [[label, "-1"] for label in [f"'{text}" for text in risky] + harmless]
    write_frame(frame, tmp_path / "out.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "out.xlsx").active
    assert list(sheet.values) == [(None, "=2+2"), *((label, -1) for label in risky + harmless)]
    assert not any(cell.data_type == "f" for row in sheet for cell in row)


def test_a_frame_keeps_its_order_and_types(tmp_path):
    frame = pd.DataFrame({"a": [0.5], "name": ["x"], "n": [3], "b": [2.5]}, pd.Index([7], name="k"))
    write_frame(frame, tmp_path / "out.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "out.parquet"), frame.reset_index())


def lazy_result(compute_block):
    values = (
        da.arange(12.0, chunks=4).reshape(6, 2).map_blocks(compute_block, meta=np.empty((0, 0)))
    )
    return xr.Dataset({"value": (("row", "column"), values)}, {"column": ["a", "b"]})


def test_a_lazy_result_is_computed_once_and_written_in_order(tmp_path):
    seen = []
    result = lazy_result(lambda block: seen.append(block[0, 0]) or block)
    assert written(result, tmp_path / "out.csv") == "a,b\n0,1\n2,3\n4,5\n6,7\n8,9\n10,11\n"
    assert sorted(seen) == [0, 4, 8]


@pytest.mark.parametrize("name", ["out.csv", "out.xlsx", "out.parquet"])
def test_a_failed_write_leaves_the_old_file(tmp_path, name):
    (tmp_path / name).write_text("old")
    result = lazy_result(lambda block: block if block[0, 0] < 8 else {}["late"])
    with pytest.raises(KeyError):
        write_table(result, tmp_path / name, overwrite=True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("shape", "name", "cause"),
    [
        ((2, 2), "out.json", "End its name with"),
        ((2, 2), "old.csv", "overwrite=True"),
        ((2, 2), "absent/out.csv", "folder does not exist"),
        ((1_048_576, 1), "out.xlsx", "1,048,576 rows"),
        ((1, 16_385), "out.xlsx", "16,385 columns"),
        ((100_000, 200), "out.xlsx", "20,000,000 cells"),
        ((1, 30_000), "out.parquet", "30,000 columns"),
    ],
)
def test_refused_before_any_work(tmp_path, shape, name, cause):
    (tmp_path / "old.csv").write_text("old")
    with pytest.raises(InputError, match=cause):
        check_table_output(from_bounds(da.zeros(shape), da.zeros(shape)), tmp_path / name, False)


def test_a_workbook_marks_no_measured_cell_that_has_an_uncertainty(tmp_path):
    values = np.arange(1.0, 9)[:, None] * [1, 10]
    values[1, 1] = np.nan
    data = from_bounds(values, values, sigma=np.full(values.shape, 0.1))
    write_table(PCAImputer(1).fit(data).complete(data), tmp_path / "filled.xlsx")
    rows = list(openpyxl.load_workbook(tmp_path / "filled.xlsx")["value"])[1:]
    assert [[cell.font.i for cell in row] for row in rows] == np.isnan(values).tolist()
