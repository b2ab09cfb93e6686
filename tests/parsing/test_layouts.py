import numpy as np
import pandas as pd
import pytest

from givdist import InputError, read_table
from tests.parsing.bounds import GAP, above, below, cells

LONG = {"row": "id", "column": "what", "value": "v"}


@pytest.mark.parametrize(
    ("columns", "meant"),
    [
        ("a:c", "a|b|c"),
        ("c:", "c|d:e|f, g"),
        (["c", "a"], "c|a"),
        ("A,c", "a|c"),
        ("d:e", "d:e"),
        ("f, g", "f, g"),
        ("c:f, g", "c|d:e|f, g"),
    ],
)
def test_choosing_columns(read, columns, meant):
    data = read('a,b,c,d:e,"f, g"\n1,2,3,4,5\n', columns=columns)
    assert "|".join(data["column"].values) == meant


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"index": "sight"}, "Did you mean 'site'"),
        ({"columns": "lead:zink"}, "Did you mean 'zinc'"),
        ({"columns": "zinc:lead"}, "Swap"),
        ({"colums": "lead"}, "Did you mean 'columns'"),
        ({"row": "site"}, "needs row=, column= and value="),
        ({"lower": "lead"}, "go together"),
        ({"decimal": ";"}, "decimal="),
        ({"skip_rows": "two"}, "skip_rows="),
        ({"sheet": 1}, "does not apply"),
        ({"words": {"*": "few"}}, "'few'"),
        ({"limit": {"led": 1}}, "Did you mean 'lead'"),
        ({"encoding": "martian"}, "no encoding"),
    ],
)
def test_a_wrong_option(read, options, cause):
    with pytest.raises(InputError, match=cause):
        read("site,lead,zinc\na,1,2\n", **options)


def test_which_columns_are_data(read):
    rows = [
        f"{name},{state},,{n}"
        for n, (name, state) in enumerate(zip("abcd7", ["AL", "ND", "MN", "OH", "TX"], strict=True))
    ]
    data = read("name,state,empty,x\n" + "\n".join(rows))
    assert data["column"].values.tolist() == ["empty", "x"]
    assert data["state"].values.tolist() == ["AL", "ND", "MN", "OH", "TX"]


@pytest.mark.parametrize("column", ["1 2 3 x", "x x x x x 1", "BDL BDL BDK", "5.5? 6.5? 7.5?"])
def test_a_data_column_with_bad_cells_is_never_dropped(read, column):
    with pytest.raises(InputError, match="column 'b'"):
        read("a,b\n" + "".join(f"1,{cell}\n" for cell in column.split()), limit=1)


def test_headers(read):
    assert read(",x\nr1,1\n")["row"].values.tolist() == ["r1"]
    assert read("x,x\n1,2\n")["column"].values.tolist() == ["x", "x (2)"]
    assert cells(read("A title\nsite,Na\na,1\n")) == [[1]]
    assert cells(read("id,x,\na,,a note\nb,1,\n")) == [[GAP], [1]]
    assert cells(read("id,400.5,401\nname,1,2\n")) == [[1, 2]]
    assert cells(read("5,2\n3,4\n", header_row=0)) == [[5, 2], [3, 4]]
    assert cells(read("5,2\n3,4\n", header_row=1)) == [[3, 4]]


def test_units_and_limits_under_the_header(read):
    text = 'id,a,b\n,mg/L,ppb\nLOD,"0,008 mg/L",1e-2ppb\ns,<LOQ,ND\nt,1,2\nChecked by AB\n'
    data = read(text, index="id", skip_rows="2,6", limit_row=3)
    assert cells(data) == [[below(0.008), below(0.01)], [1, 2]]
    assert cells(read(text, index="id", skip_rows=6, limit_row=3)) == cells(data)
    with pytest.raises(InputError, match="skip_rows=2"):
        read(text.replace("mg/L,ppb", "ICP,AAS"), index="id", skip_rows=6, limit_row=3)


@pytest.mark.parametrize(
    ("limits", "meant"),
    [
        ("a,b\n1,2\n", [[1, 2], [1, 2]]),
        ("analyte,limit\nb,2 ppb\na,1\n", [[1, 2], [1, 2]]),
        ("id,a,b\nt,3,4\ns,1,2\n", [[1, 2], [3, 4]]),
        ("a,b\n1,2\n3,4\n", [[1, 2], [3, 4]]),
    ],
)
def test_limits_from_a_second_table(read, tmp_path, limits, meant):
    (path := tmp_path / "limits.csv").write_text(limits)
    for limit in (path, str(path), pd.read_csv(path)):
        data = read("id,a,b\ns,ND,ND\nt,ND,ND\n", index="id", limit=limit)
        assert cells(data) == [list(map(below, row)) for row in meant]


def test_limits_by_name_and_by_column(read):
    assert cells(read("a\nND\n", limit="0,5 mg/L")) == [[below(0.5)]]
    assert cells(read("a,b\nND,ND\n", limit={"a": 1, "b": 2})) == [[below(1), below(2)]]
    data = read("a,a_lod,b\nND,1,ND\nND,,3\n", limit_column="{}_lod", limit=9)
    assert cells(data) == [[below(1), below(9)], [below(9), 3]]
    with pytest.raises(InputError, match="column 'b'"):
        read("a,b\nND,ND\n", limit={"a": 1})


@pytest.mark.parametrize(
    ("options", "meant"),
    [
        ({}, [-9999, -0.5, 0, GAP, 8]),
        ({"missing": -9999}, [GAP, -0.5, 0, GAP, 8]),
        ({"missing": "-9999", "negative_below": True}, [GAP, below(0.5), 0, GAP, 8]),
        ({"nondetect": [0, "blank"], "limit": 2}, [-9999, -0.5, below(2), below(2), 8]),
        ({"words": {0: 8, 8: (1, 2)}}, [-9999, -0.5, 8, GAP, (1, 2)]),
        ({"missing": [-9999, -0.5, 0], "dilution": "titre"}, [GAP] * 4 + [(8, 16)]),
        ({"missing": [-9999, -0.5, 0], "dilution": "mic"}, [GAP] * 4 + [(4, 8)]),
    ],
)
def test_conventions_apply_only_when_asked_for(read, options, meant):
    text = read("id,x\na,-9999.0\nb,-0.5\nc,0\nd,\ne,8\n", **options)
    typed = read_table(pd.DataFrame({"x": [-9999, -0.5, 0, None, 8]}), **options)
    assert cells(text) == cells(typed) == [[cell] for cell in meant]


def test_words(read):
    words = {"*": "0-4", "Undetermined": ">40", "lost": None, "trace": 1.234, "ND": "NA"}
    data = read("a,b,c,d,e\n*,UNDETERMINED , lost,Trace,ND\n", words=words)
    assert cells(data) == [[(0, 4), above(40), GAP, 1.234, GAP]]


def test_a_column_of_signs(read):
    text = "Pb_flag,Pb,Zn\n<,1,2\n,3,4\n>=,5,6\nK,7,8\nND,,9\n"
    data = read(text, sign="{}_flag", words={"K": "<"}, limit=0.5)
    assert cells(data) == [[below(1), 2], [3, 4], [above(5), 6], [below(7), 8], [below(0.5), 9]]
    with pytest.raises(InputError, match="row 5, column 'Pb_flag': 'K'"):
        read(text, sign="{}_flag", limit=0.5)
    with pytest.raises(InputError, match="sign="):
        read(text)


def test_paired_bounds(read):
    paired = {"lower": "{}_min", "upper": "{}_max"}
    data = read("x_min,x_max,y\n1,2,0\n3,3,0\n,4,0\n5,,0\n,,0\n", **paired)
    assert data["column"].values.tolist() == ["x", "y"]
    assert [x for x, _ in cells(data)] == [(1, 2), 3, below(4), above(5), GAP]
    with pytest.raises(InputError, match="'2 to 1' has its lower bound above"):
        read("x_min,x_max\n2,1\n", **paired)
    with pytest.raises(InputError, match="column 'x_max': 'two'"):
        read("x_min,x_max\n1,two\n", **paired)


@pytest.mark.parametrize(
    "limits", [{"limit_column": "LOD"}, {"limit": {"Pb": 1, "Zn": 2}, "labels": "LOD"}]
)
def test_analytes_as_rows(read, limits):
    text = "analyte,unit,LOD,s1,s2,s3\nPb,ppb,1,ND,5,6\nZn,ppm,2,7,ND,8\n"
    data = read(text, transpose=True, **limits)
    assert cells(data) == [[below(1), 7], [5, below(2)], [6, 8]]
    assert data["row"].values.tolist() == ["s1", "s2", "s3"]
    assert data["unit"].sel(column="Zn") == "ppm"


def test_long_form_keeps_repeats(read, small_bands):
    records = "007,Pb,1,Ulm,a\n2,Zn,<2,Pau,b\n007 ,Pb,ND,Ulm,c\n" * 5
    data = read("id,what,v,place,run\n" + records, **LONG, limit={"Pb": 0.5})
    assert cells(data) == [1, below(0.5)] * 5 + [below(2)] * 5
    assert data["cell_row"].values.tolist() == [0] * 10 + [1] * 5
    assert data["cell_column"].values.tolist() == [0] * 10 + [1] * 5
    assert data["row"].values.tolist() == ["007", "2"]
    assert data["place"].values.tolist() == ["Ulm", "Pau"]
    assert data.attrs["table"]["unused"] == ["run"]


def test_long_form_with_companions(read):
    text = "id,what,q,v,top\na,Pb,<,1,2\na,Zn,,3,3\n"
    assert cells(read(text, **LONG, sign="q")) == [below(1), 3]
    paired = read(text, row="id", column="what", lower="v", upper="top", labels="q")
    assert cells(paired) == [(1, 2), 3]
    with pytest.raises(InputError, match="sign="):
        read(text, **LONG)
    with pytest.raises(InputError, match="row 3, column 'what'"):
        read("id,what,v\na,Pb,1\nb,,2\n", **LONG)


def test_long_form_from_a_frame():
    data = read_table(pd.DataFrame({"id": [30, 10], "what": ["a", "b"], "v": [1.0, 2]}), **LONG)
    assert data["row"].values.tolist() == [30, 10]
    assert cells(data) == [1, 2]


def test_several_columns_name_a_row_or_a_column(read, small_bands):
    text = "site,date,what,part,v\n" + "a,May,Fe,total,1\na,June,Fe,,2\nb,May,Fe,total,3\n" * 2
    data = read(text, row=["site", "date"], column="what,part", value="v")
    assert data["row"].values.tolist() == ["a / May", "a / June", "b / May"]
    assert data["column"].values.tolist() == ["Fe / total", "Fe"]
    assert data["date"].values.tolist() == ["May", "June", "May"]
    assert cells(data) == [1, 1, 2, 2, 3, 3]


@pytest.mark.parametrize(
    "name", ["sampled", "Sample Date", "COLLECTED_ON", "colldate", "startDate"]
)
@pytest.mark.parametrize("day", [45352, 45352.25, 20240301])
def test_dates_saved_as_numbers_are_labels(read, name, day):
    columns = {name: [day, day + 1], "molybdate": [45352, 45353], "date count": [3, 4]}
    frame = pd.DataFrame(columns)
    for data in (read(frame.to_csv(index=False)), read_table(frame)):
        assert data["column"].values.tolist() == ["molybdate", "date count"]
        assert data.attrs["table"]["carried"] == [name]


def test_the_lowest_detected_value_as_a_limit(read, small_bands):
    text = "a,b\nBDL,<LQ\n" + "7,3\n" * 30 + "0,<0.1\n2,5\n"
    assert cells(read(text, limit="lowest"))[0] == [below(2), below(3)]
    with pytest.raises(InputError, match='limit="lowest"'):
        read(text)
    with pytest.raises(InputError, match="column 'b'"):
        read("a,b\n1,ND\n", limit="lowest")
    records = read("id,what,v\n1,a,ND\n1,b,ND\n2,a,4\n2,b,9\n", **LONG, limit="lowest")
    assert cells(records) == [below(4), below(9), 4, 9]


@pytest.mark.parametrize("share", [0.5, 0.5**0.5])
def test_a_share_of_the_limit_that_was_put_in(read, share):
    random = np.random.default_rng(0)
    true = random.lognormal(size=400).round(3)
    columns = {
        "put in": np.where(true < 1, round(share, 3), true),
        "measured": true,
        "rounded": true.round(1),
        "ratings": random.choice([1, 1, 1, 1, 1, 1, 1, 2, 3, 4, 5], 400),
        "counts": random.geometric(0.8, 400),
    }
    text = pd.DataFrame(columns).to_csv(index=False)
    assert read(text).attrs["table"]["piled"] == ["put in"]
    data = read(text, substituted=True)
    assert "piled" not in data.attrs["table"]
    np.testing.assert_array_equal(np.isinf(data["lo"]), np.outer(true < 1, [1, 0, 0, 0, 0]))
    np.testing.assert_allclose(data["hi"][:, 0], np.maximum(true, 1), rtol=1e-3)


def test_names_may_hold_units(read):
    data = read("dose,95%,2.5%,10 cm\n10 mg,1,2,3\n20 mg,4,5,6\nplacebo,7,8,9\n")
    assert data["column"].values.tolist() == ["95%", "2.5%", "10 cm"]
    assert data.attrs["table"]["carried"] == ["dose"]
    for column in ("5 mg/L|oops", "4.2 kg|oops", "18-24 years|rather not say"):
        with pytest.raises(InputError, match="row 3, column 'b'"):
            read("a,b\n" + "".join(f"1,{cell}\n" for cell in column.split("|")))


def test_both_spellings_of_an_accent_are_one_label(read):
    assert read("id,what,v\n\u00e9,a,1\ne\u0301,b,2\n", **LONG)["row"].values.tolist() == ["\u00e9"]
