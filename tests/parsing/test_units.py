import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from givdist import InputError, read_table
from givdist.data.units import units_of
from tests.parsing.bounds import GAP, below, cells

LONG = {"row": "s", "column": "a", "value": "v"}


def test_a_column_takes_its_commonest_unit(read, small_bands):
    data = read("x,y,z\n0.0049 mg/L,4%,1\n" + "<5 µg/L,<1%,2\n2 ug/l,3,3\n1 µg/L,,4\n" * 9)
    assert units_of(data) == ["µg/L", "%", ""]
    assert cells(data)[:3] == [[4.9, 4, 1], [below(5), below(1), 2], [2, 3, 3]]
    assert units_of(read("x\n1\n")) is None


@pytest.mark.parametrize(
    ("column", "cause"),
    [
        ("1 mg/L|2 mg/L|3 mg/kg", "row 4.*'3 mg/kg' is in a unit that does not convert"),
        ("1 mg/L|2 ug/L|3", "row 4.*'3' has no unit"),
        ("20 °C|21 °C|70 °F", "row 4.*does not convert"),
    ],
)
def test_units_that_cannot_be_joined(read, column, cause):
    with pytest.raises(InputError, match=cause):
        read("x\n" + column.replace("|", "\n"))


@pytest.mark.parametrize("options", [{}, {"skip_rows": 2}, {"unit_row": 2}])
@pytest.mark.parametrize("row", [",µg/L,-", "Units,(UG/L),", "id,[ug / l],n/a"])
def test_a_row_of_units_converts_cells_and_limits(read, row, options):
    text = f'id,P,pH\n{row}\nLOD,"0,008 mg/L",\ns,<LOQ,7\nt,0.02 mg/L,8\nu,9,6\n'
    data = read(text, index="id", limit_row=3, **options)
    assert cells(data) == [[below(8), 7], [20, 8], [9, 6]]
    assert [unit.lower()[1:].replace(" ", "") for unit in units_of(data)] == ["g/l", ""]
    with pytest.raises(InputError, match="limit in a unit that does not convert"):
        read(text.replace("8 mg/L", "8 mg/kg"), index="id", limit_row=3, **options)


def test_a_frame_may_have_a_row_of_units():
    data = read_table(pd.DataFrame({"x": ["mg/L", "1", "<2"], "y": ["ppm", "3", "4"]}))
    assert (cells(data), units_of(data)) == ([[1, 3], [below(2), 4]], ["mg/L", "ppm"])


def test_parquet_may_give_a_fields_unit(tmp_path):
    schema = pa.schema([pa.field("x", pa.float64(), metadata={"unit": "mg/L"}), ("y", pa.int8())])
    pyarrow.parquet.write_table(pa.table([[1.0], [2]], schema=schema), tmp_path / "a.parquet")
    assert units_of(read_table(tmp_path / "a.parquet")) == ["mg/L", ""]


def test_a_first_sample_is_not_taken_for_units(read):
    assert cells(read("sex,x\nm,\nf,1\n")) == [[GAP], [1]]
    assert cells(read("x,y\n5 mg/L,100 mL\n6,7\n")) == [[5, 100], [6, 7]]


def test_a_unit_in_the_header_is_the_columns(read):
    data = read("Pb (µg/L)\nND\n5\n0.002 mg/L\n", limit="0.001 mg/L")
    assert (cells(data), units_of(data)) == ([[below(1)], [5], [2]], ["µg/L"])


@pytest.mark.parametrize("header", ["unit", "Units", "UOM", "measured in"])
def test_a_column_of_mixed_units_must_be_named(read, header):
    text = f"s,a,v,{header}\n1,Pb,0.004,mg/L\n2,Pb,5,ug/L\n"
    with pytest.raises(InputError, match=f'row 3.*unit="{header}"'):
        read(text, **LONG)
    data = read(text, **LONG, unit=header)
    assert (cells(data), units_of(data)) == ([0.004, 0.005], ["mg/L"])
    assert cells(read(text, **LONG, labels=header)) == [0.004, 5]


def test_a_column_of_units_that_needs_no_converting(read):
    data = read("s,a,v,unit\n1,Pb,4,ug/L\n1,Ca,5,mg/L\n2,Pb,6,µg/l\n2,pH,7,\n2,Ca,8,\n", **LONG)
    assert (units_of(data), data.attrs["table"]["unused"]) == (["ug/L", "mg/L", ""], [])
    repeated = read("s,a,v,unit\n1,Pb,4 mg/L,mg/L\n2,Pb,5 ug/L,ug/L\n", **LONG)
    assert cells(repeated) == [4, 0.005]
    wards = read("s,a,v,unit\n1,Pb,4,ICU\n2,Pb,5,ER\n", **LONG)
    assert (units_of(wards), wards["unit"].values.tolist()) == (None, ["ICU", "ER"])


def test_units_beside_each_column(read):
    text = "Pb,Pb unit,Zn,Zn unit\n1,mg/L,2,ppm\n3000,ug/L,4,ppm\n"
    with pytest.raises(InputError, match=r'unit="{} unit"'):
        read(text)
    data = read(text, unit="{} unit")
    assert (cells(data), units_of(data)) == ([[1, 2], [3, 4]], ["mg/L", "ppm"])


def test_units_that_do_not_convert_make_separate_columns(read):
    text = "s,a,v,u\n1,Fe,1,mg/L\n1,Zn,2,mg/L\n2,Fe,3,mg/kg\n3,Fe,4000,ug/L\n4,Fe,5,\n5,Fe,,\n"
    data = read(text, **LONG, unit="u")
    assert data["column"].values.tolist() == ["Fe (mg/L)", "Fe (mg/kg)", "Fe (no unit)", "Zn"]
    assert cells(data) == [1, 2, 3, 4, 5, GAP]
    assert data["cell_column"].values.tolist() == [0, 3, 1, 0, 2, 0]


def test_limits_are_converted_with_their_records(read):
    text = "s,a,v,u,lod,lu\n1,Pb,1,mg/L,,\n2,Pb,2,mg/L,,\n3,Pb,ND,ug/L,5,\n4,Pb,ND,mg/L,6,ug/L\n"
    data = read(text + "5,Pb,ND,,0.1,mg/L\n", **LONG, unit="u", limit_column="lod", limit_unit="lu")
    assert cells(data) == [1, 2, below(0.005), below(0.006), below(0.1)]
    with pytest.raises(InputError, match="limit with no unit"):
        read(text, **LONG, unit="u", limit={"Pb": 5})
    listed = pd.DataFrame({"analyte": ["Pb"], "LOD": [5], "Unit": ["ug/L"]})
    data = read(text, **LONG, unit="u", limit=listed)
    assert cells(data)[2:] == [below(0.005)] * 2
    assert cells(read(text, **data.attrs["table"]["options"])) == cells(data)


def test_limits_in_several_units_need_the_results_unit(read):
    with pytest.raises(InputError, match=r"row 3.*limit in a unit"):
        read("x,lod\nND,1 mg/L\nND,5 ug/L\n", limit_column="lod")


def test_analytes_as_rows_have_their_units(read):
    text = "analyte,Units,LOD,s1,s2\nPb,ug/L,0.001 mg/L,ND,5\nZn,ppm,2,7,ND\n"
    with pytest.raises(InputError, match="transpose=True"):
        read(text, limit_column="LOD")
    data = read(text, transpose=True, limit_column="LOD")
    assert (cells(data), units_of(data)) == ([[below(1), 7], [5, below(2)]], ["ug/L", "ppm"])


SIZES = {"g/L": 1e6, "mg/l": 1e3, "µg/L": 1.0, "ng/mL": 1.0, "mg/dL": 1e4}


@given(st.lists(st.tuples(st.integers(1, 9999), st.sampled_from(list(SIZES))), min_size=1))
def test_a_quantity_is_the_same_in_any_unit(records):
    frame = pd.DataFrame([(at, "Pb", *r) for at, r in enumerate(records)], columns=[*"savu"])
    data = read_table(frame, **LONG, unit="u")
    (unit,) = units_of(data)
    assert data["hi"].values * SIZES[unit] == pytest.approx([v * SIZES[u] for v, u in records])
