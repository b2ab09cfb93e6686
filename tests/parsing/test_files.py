import csv
import datetime
import gzip
import io
import zipfile
from pathlib import Path

import fsspec
import numpy as np
import openpyxl
import pandas as pd
import polars
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from givdist import InputError, read_table
from givdist.inputs import as_matrix
from givdist.parsing.sources import is_table
from tests.parsing.bounds import GAP, above, below, cells

CLEAN = "site,place,Pb,Zn\n007,Åre,4.2,<0.5\nNA,Ulm,,18-29\n1e3,Pau,>60,-3\n"
MEANT = [[4.2, below(0.5)], [GAP, (18, 29)], [above(60), -3]]
ROWS = [line.split(",") for line in CLEAN.splitlines()]


def assert_clean(data):
    assert cells(data) == MEANT
    assert data["row"].values.tolist() == ["007", "NA", "1e3"]
    assert data["column"].values.tolist() == ["Pb", "Zn"]
    assert data["place"].values.tolist() == ["Åre", "Ulm", "Pau"]
    assert data.attrs["table"]["carried"] == ["place"]


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


SAVED = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "carriage returns": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "empty lines": "\n" + CLEAN.replace("\n", "\n\n"),
    "empty rows": CLEAN.replace("\n", "\n,,,\n  \n"),
    "title": "Soil survey, spring\n\n" + CLEAN,
    "padded title": "Soil survey,,,\nIssued:,2024,,\n,,,\n" + CLEAN,
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators under the header": CLEAN.replace("\n", ",\n").replace(",\n", "\n", 1),
    "margin": "".join(f",{line}\n" for line in CLEAN.splitlines()),
    "quoted": "".join(",".join(f'"{cell}"' for cell in row) + "\n" for row in ROWS),
    "header case and spaces": CLEAN.replace("site", " SITE ").replace("Pb", "Pb "),
}


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_a_file_as_people_save_it(read, text):
    assert_clean(read(text, index="site"))


def test_other_formats_give_the_same_matrix(tmp_path):
    frame = pd.DataFrame(ROWS[1:], columns=ROWS[0])
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    (tmp_path / "text.xls").write_bytes(CLEAN.encode())
    frame.to_parquet(tmp_path / "a.parquet")
    typed = [[{"4.2": 4.2, "-3": -3, "": None}.get(cell, cell) for cell in row] for row in ROWS]
    workbook(tmp_path / "a.xlsx", empty=[], data=[["A title"], [], *typed])
    for path in tmp_path.iterdir():
        assert is_table(path)
        assert_clean(data := read_table(path, index="site"))
        assert data.encoding["source"] == str(path)
    assert_clean(read_table(frame, index="site"))
    assert_clean(read_table(frame.set_index("site")))
    frame.set_index("site").to_parquet(tmp_path / "indexed.parquet")
    assert_clean(read_table(tmp_path / "indexed.parquet"))
    assert not is_table(tmp_path)
    assert not is_table(tmp_path / "new.zarr")


@pytest.mark.parametrize("kind", [polars.DataFrame, polars.LazyFrame, pa.table])
def test_any_librarys_frame(kind):
    columns = {name: list(texts) for name, *texts in zip(*ROWS, strict=True)}
    assert_clean(read_table(kind(columns), index="site"))
    data = as_matrix(kind({"b": [1, None], "a": [0.5, 2.0]}))
    assert (data["column"].values.tolist(), cells(data)) == (["b", "a"], [[1, 0.5], [GAP, 2]])


def test_the_old_excel_format():
    assert_clean(read_table(Path(__file__).with_name("clean.xls"), index="site"))


def test_a_zip_of_one_table(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w") as archive:
        archive.writestr("results.csv", CLEAN)
    assert_clean(read_table(path, index="site"))
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("sites.csv", CLEAN)
    with pytest.raises(InputError, match="holds 2 files"):
        read_table(path)


def test_url():
    with fsspec.open("memory://tables/a.csv", "wb") as file:
        file.write(CLEAN.encode())
    assert_clean(read_table("memory://tables/a.csv", index="site"))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_encoding_is_asked_for(read, encoding):
    with pytest.raises(InputError, match="encoding="):
        read(CLEAN.encode(encoding), index="site")
    assert_clean(read(CLEAN.encode(encoding), index="site", encoding=encoding))


LABELS = st.text(st.sampled_from('ab,;" \n\té'), max_size=6).map("x{}".format)


@given(st.lists(st.tuples(LABELS, st.integers(-99, 99)), min_size=1, max_size=40))
def test_bands_end_between_records(read, small_bands, records):
    text = io.StringIO()
    csv.writer(text).writerows([("name", "x"), *records])
    data = read(text.getvalue(), index="name", separator=",")
    assert data["row"].values.tolist() == [name for name, _ in records]
    assert cells(data) == [[number] for _, number in records]


def test_the_last_band_settles_the_first(read, small_bands):
    data = read("id;x;note\n" + "a;1,234;\n" * 50 + "b;0,5;late\n", index="id")
    assert cells(data) == [[1.234]] * 50 + [[0.5]]
    assert data.attrs["table"]["carried"] == ["note"]


def test_bad_cells_are_listed_by_their_rows_in_the_file(read, small_bands):
    text = "Title\n\nid,x,y\n" + "a,1,2\n\n" * 30 + "b,oops,3\nc,4,BDL\n" + "d,9-1,5\n" * 20
    with pytest.raises(InputError) as refusal:
        read(text, index="id")
    message = str(refusal.value)
    assert "table.csv: 22 cells" in message
    assert "row 64 ('b'), column 'x': 'oops'" in message
    assert "row 65 ('c'), column 'y': 'BDL'" in message
    assert "and 14 more" in message


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("a,b\n", "no rows"),
        ("a,b,c\n1,2,3\n4,5\n", "row 3: it has 2"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "row 3: it has 3"),
        ("x\n1,5\n2,5\n", "header_row="),
        ("s1,2,3\ns2,5,6\n", "header_row="),
        ("1.5,<2,3\n4,5,6\n", "header_row="),
        ('x,note\n1,"open\n2,b\n', "row 2: a quote"),
        ('x,note\n1,"approx\n' + "2,\n" * 4 + '3,6" core\n4,\n', "row 2: a quote"),
        ('x,note,y\n1,"approx,2\n3,6",4\n5,,6', "row 2: a quote"),
        ('x,note,y\r1,,2\r1,"approx,2\r3,b,6"\r5,,6', "row 3"),
        ("a,b\nx,y\n", "No column"),
        ("Project:,Soil,\nid,2020,2021\na,1,2\n", "column 3 has numbers, but no name in row 1"),
        ("a,b\n1," + "x" * 140_000 + "\n", "131,072"),
        ("a,b\n" + "1,2\n" * 500 + "1," + "x" * 140_000 + "\n", "row 502.*131,072"),
        ("," * 1_000_001 + "\n", "1,000,000"),
    ],
    ids=lambda value: value[:20],
)
def test_a_broken_file_is_refused_with_its_cause(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


@pytest.mark.parametrize("name", ["a.csv.gz", "a.xlsx", "a.parquet", "absent.csv"])
def test_a_damaged_or_absent_file(tmp_path, name):
    starts = {"a.csv.gz": gzip.compress(CLEAN.encode())[:30], "a.xlsx": b"PK\3\4"}
    if name != "absent.csv":
        (tmp_path / name).write_bytes(starts.get(name, b"PAR1 and no more"))
    with pytest.raises(InputError, match=name):
        read_table(tmp_path / name)


def test_sheets(tmp_path):
    path = workbook(tmp_path / "a.xlsx", March=[["x"], [1]], June=[["x"], [2]])
    assert cells(read_table(path, sheet="june")) == cells(read_table(path, sheet=2)) == [[2]]
    with pytest.raises(InputError, match=r"1 'March', 2 'June'.*sheet="):
        read_table(path)
    with pytest.raises(InputError, match="Did you mean 'March'"):
        read_table(path, sheet="Marsh")


@pytest.mark.parametrize(
    ("cell", "cause"),
    [(datetime.date(2024, 1, 5), "is a date"), ("#DIV/0!", "#DIV/0!"), ("=1+1", "no saved result")],
)
def test_a_spreadsheets_accidents_are_not_gaps(tmp_path, cell, cause):
    path = workbook(tmp_path / "a.xlsx", lab=[["id", "x"], ["a", 1], ["b", cell], ["c", "#N/A"]])
    with pytest.raises(InputError, match=f"sheet 'lab', row 3, column 'x'.*{cause}"):
        read_table(path)


def test_workbook_limits(tmp_path, monkeypatch):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1048576"] = "x", 1
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(InputError, match="stray cells"):
        read_table(tmp_path / "a.xlsx")
    monkeypatch.setattr("givdist.parsing.workbook.MAX_UNPACKED_BYTES", 10_000)
    with pytest.raises(InputError, match="unpacks to more"):
        read_table(tmp_path / "a.xlsx")


@pytest.mark.parametrize("options", [{}, {"missing": -9999}])
def test_a_numeric_frame_keeps_its_types_and_labels(options):
    values = np.array([[0.1, np.nan], [np.nan, np.nan]], np.float32)
    frame = pd.DataFrame(values, pd.date_range("2024-01-01", periods=2), [10, 5])
    data = read_table(frame, **options)
    assert data["lo"].dtype == np.float32
    np.testing.assert_array_equal(data["hi"], values)
    assert data.get_index("row").equals(frame.index)
    assert data.get_index("column").equals(frame.columns)
    with pytest.raises(InputError, match="infinite"):
        read_table(frame.fillna(np.inf), **options)


def test_a_frame_of_mixed_types():
    frame = pd.DataFrame(
        {
            "mixed": [1.234, "<0,8", None],
            "nullable": pd.array([1, None, 3], "Int64"),
            "bracket": pd.cut([1, 7, np.nan], [0, 5, 10]),
            "value": pd.date_range("2024-01-01", periods=3),
        }
    )
    data = read_table(frame)
    assert cells(data) == [[1.234, 1, (0, 5)], [below(0.8), GAP, (5, 10)], [GAP, 3, GAP]]
    np.testing.assert_array_equal(data["value (label)"], frame["value"])


def test_very_wide_rows(read):
    names, numbers = (",".join(form.format(n) for n in range(3000)) for form in ("c{}", "<{}"))
    assert cells(read(f"{names}\n{numbers}\n{numbers}\n")) == [list(map(below, range(3000)))] * 2


@pytest.mark.parametrize("cell", ["\ud800", 10**350, [1]], ids=["surrogate", "huge", "list"])
def test_odd_objects_in_a_frame_are_refused(cell):
    with pytest.raises(InputError):
        read_table(pd.DataFrame({"x": [1, cell]}, dtype=object))


def test_a_note_may_have_several_lines(read):
    data = read('x,note,y\n1,"cloudy, cold\n2 fish seen",2\n3,6" core,4\n')
    assert cells(data) == [[1, 2], [3, 4]]


SITES = pd.DataFrame({"site": list("aab"), "year": [2020, 2021, 2020], "x": [1.5, 2, 3]})


@pytest.mark.parametrize(
    "frame",
    [
        SITES.set_index(["site", "year"]),
        SITES[["x"]].set_axis(pd.RangeIndex(2020, 2023, name="year")),
        SITES[["x"]].set_axis(pd.RangeIndex(10, 40, 10)),
        SITES[["x"]],
    ],
)
def test_parquet_reads_as_its_frame_does(tmp_path, frame):
    frame.to_parquet(tmp_path / "a.parquet")
    data, meant = read_table(tmp_path / "a.parquet"), read_table(frame)
    assert (cells(data), data.attrs) == (cells(meant), meant.attrs)
    assert data["row"].values.tolist() == meant["row"].values.tolist()


def test_a_folder_of_parquet_files(tmp_path):
    for part in (10, 2, 1):
        (folder := tmp_path / "lake=Erie").mkdir(exist_ok=True)
        columns = {"id": [f"s{part}"], "x": [part / 4 if part > 1 else 7]}
        pd.DataFrame(columns | ({"y": ["<2"]} if part == 10 else {})).to_parquet(
            folder / f"part.{part}.parquet"
        )
    (tmp_path / "_SUCCESS").touch()
    data = as_matrix(tmp_path, index="id")
    assert data["row"].values.tolist() == ["s1", "s2", "s10"]
    assert cells(data) == [[7, GAP], [0.5, GAP], [2.5, below(2)]]
    assert data["lake"].values.tolist() == ["Erie"] * 3
    pd.DataFrame({"id": ["t"], "x": ["<1"]}).to_parquet(folder / "part.11.parquet")
    with pytest.raises(InputError, match=r"differ in a column's type.* x "):
        read_table(tmp_path)
