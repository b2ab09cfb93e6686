import pytest

from givdist import InputError
from givdist.errors import command_line
from tests.parsing.bounds import GAP, above, below, cells

LONG = {"row": "s", "column": "a", "value": "v"}


@pytest.mark.parametrize("header", ["Pb_Q", "Pb Qualifier", "pb.flag", "Q_Pb", "PbQual"])
@pytest.mark.parametrize("flag", ["U", "uj", " ND ", "<", "Not Detected"])
def test_a_qualifier_beside_its_column(read, header, flag):
    text = f"s,Pb,{header},Zn\nA,0.5,{flag},1\nB,5,,2\nC,0.7,J,3\n"
    pattern = header.replace("Pb", "{}").replace("pb", "{}")
    with pytest.raises(InputError, match=f'row 2.*sign="{pattern}"'):
        read(text)
    assert cells(read(text, sign=pattern)) == [[below(0.5), 1], [5, 2], [0.7, 3]]
    assert cells(read(text, columns="Zn")) == [[1], [2], [3]]


def test_the_command_line_is_told_its_flag(read):
    with command_line(), pytest.raises(InputError, match=r"--sign '{}_Q'") as refusal:
        read("Pb,Pb_Q\n0.5,ND\n5,\n", limit=1)
    assert "=" not in str(refusal.value)


def test_a_qualifier_after_each_column(read):
    text = "Pb,Q,Zn,Q\n1,U,2,\n3,,4,U\n"
    with pytest.raises(InputError, match='sign="Q"'):
        read(text)
    assert cells(read(text, sign="Q")) == [[below(1), 2], [3, below(4)]]


@pytest.mark.parametrize(
    ("value", "flag", "meant"),
    [
        (2, "U", below(2)),
        (2, "J; U", below(2)),
        (2, "B U", below(2)),
        (0, "U", below(9)),
        ("", "Not Detected", below(9)),
        ("", "Present Below Quantification Limit", below(9)),
        ("", "Between Inst Detect and Quant Limit", below(9)),
        (2, "Between Inst Detect and Quant Limit", 2),
        (2, "Present Above Quantification Limit", above(2)),
        (2, "JB", 2),
        (2, "R", GAP),
        ("", "Not Reported", GAP),
    ],
)
def test_a_qualifier_in_long_form(read, value, flag, meant):
    text = f"s,a,v,Qualifier\n1,Pb,{value},{flag}\n2,Pb,5,\n"
    assert cells(read(text, **LONG, sign="Qualifier", limit=9)) == [meant, 5]
    if isinstance(meant, tuple) and "Between" not in flag:
        with pytest.raises(InputError, match='sign="Qualifier"'):
            read(text, **LONG)


def test_the_last_band_may_hold_the_only_qualifier(read, small_bands):
    with pytest.raises(InputError, match=r"row 42.*sign="):
        read("s,a,v,code\n" + "1,Pb,5,\n" * 40 + "2,Pb,1,U\n", **LONG)


def test_yes_and_no_for_a_detection(read):
    text = "s,a,v,detect_flag\n1,Pb,1,N\n2,Pb,5,Y\n"
    with pytest.raises(InputError, match=r'words={"N": "<", "Y": "="}'):
        read(text, **LONG)
    assert cells(read(text, **LONG, sign="detect_flag", words={"N": "<", "Y": "="})) == [
        below(1),
        5,
    ]


def test_a_column_that_repeats_the_values_is_left_aside(read):
    assert cells(read("s,a,v,op\n1,x,<=8,<=\n2,x,4,=\n3,x,>16,>\n", **LONG)) == [
        below(8),
        4,
        above(16),
    ]
    assert cells(read("Pb,Pb_Q\n<1,U\n2,J\n")) == [[below(1)], [2]]


@pytest.mark.parametrize(
    "column", ["M F U", "U R U", "ND ND ND", "ND MN OH", "Detected Not-Detected Detected"]
)
def test_labels_that_look_like_qualifiers(read, column):
    rows = "".join(f"{text},1,2\n" for text in column.split())
    assert cells(read(f"kind,x,y\n{rows}", columns="x:y")) == [[1, 2]] * 3
