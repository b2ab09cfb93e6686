import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from givdist import InputError, read_table
from givdist.parsing.cells import read_cells, text_array
from givdist.parsing.grammar import Kind, Marks
from tests.parsing.bounds import GAP, above, below, cells

READINGS = [
    (below(1), ["<1", "< 1", "≤1", "=<1", "1 or less", "up to 1"]),
    (below(0.25), ["<=.25", "<=    0.25", "< = 0.25"]),
    (below(0.001), ["<1e-3"]),
    (8, [" =  8", "+8", "8.", "008"]),
    (above(16), [">16", ">=16", "≥ 16", "16+", "over 16", "16 or more", "[16, inf)"]),
    (below(18), ["under 18", "less than 18", "(-inf, 18]"]),
    ((18, 29), ["18-29", "18 - 29", "18–29", "18 to 29", "[18, 29]", "(18, 29]", "[18,29]"]),
    ((0, 24999), ["$0 - $24,999", "£0-£24,999", "0 € to 24 999 €"]),
    (above(150000), ["$150,000+", "$150,000 and up", "₹1,50,000+"]),
    (-3, ["-3", "−3", "-$3", "$-3"]),
    (0.001, ["1e-3", "1e−3", "0,001", "1,0e-3"]),
    ((-5, -2), ["-5--2", "-5 to -2", "−5 – −2"]),
    ((0.001, 0.02), ["1e-3-2e-2"]),
    (below(0.8), ["<0,8"]),
    ((0.5, 1.5), ["[0,5; 1,5]", "[0,5, 1,5]", "0,5-1,5", "[0.5,1.5]"]),
    (1234567.5, ["1,234,567.5", "1.234.567,5", "1 234 567,5", "1'234'567.5"]),
    (below(0.5), ["0.5 U", "0.5UJ", "0.5 (U)", "ND(0.5)", "ND<0.5", "ND (< 0.5)", "0.5 ND"]),
    (below(0.5), ["<0.5 mg/L", "0.5 mg/L U", "0.5 U mg/L", "<0.5 U", "BDL (0.5 mg/L)", "ND @ 0.5"]),
    (0.7, ["0.7 J", "0.7J", "0.7 JB", "0.7 J+", "0.7 (J)", "0.7 U/L"]),
    (2400, ["2.4x10^3", "2.4 × 10³", "2.4*10^3", "2,4·10^(3)", "2.4x10^3 CFU/mL"]),
    (below(0.001), ["<10^-3", "<1 x 10⁻³"]),
    ((1000, 20000), ["10^3-2x10^4"]),
    (4, ["4%", "4 %", "4 percent", "4 MPN/100 mL", "4 ng/m³"]),
    (below(1), ["<1%", "under 1 %"]),
    ((25000, 50000), ["$25k-$50k", "$25-50k", "25k to 50k", "25k€ - 50k€"]),
    ((500, 1_500_000), ["$500 - $1.5M"]),
    (below(25000), ["Under $25K", "$25k or less"]),
    (above(100000), ["$100k+", "100k+", "$100 thousand and up"]),
    ((18, 24), ["18-24 years", "18 to 24 years old", "18 yrs - 24 years", "18-24yrs"]),
    (above(65), ["65 years and over", "65+ years", "65 years old or older", "over 65 years"]),
    (GAP, ["Not reported", "Not analyzed", "Not analysed", "Not sampled"]),
    (GAP, ["", " ", "NA", "N/A", "NaN", "null", "#N/A", "N.S."]),
]


def read_column(*texts, **options):
    frame = pd.DataFrame({"x": texts})
    return [cell for (cell,) in cells(read_table(frame, columns=["x"], **options))]


@pytest.mark.parametrize(("text", "meant"), [(t, m) for m, texts in READINGS for t in texts])
def test_spelling_in_any_case_and_spacing(text, meant):
    forms = [text, text.upper(), text.lower(), text.replace(" ", "\u00a0"), f"\t {text}\u202f"]
    assert read_column(*forms) == [meant] * len(forms)


@pytest.mark.parametrize("text", ["BDL", "<LOQ", "< lod", "<LQ", "ND", "n.d.", "Not Detected"])
def test_nondetect_needs_its_limit(text):
    assert read_column("2", text, limit=0.5) == [2, below(0.5)]
    with pytest.raises(InputError, match=r"(?s)row 2.*column 'x'.*limit="):
        read_column("2", text)


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("*", "words="),
        ("Undetermined", "words="),
        ("-", "missing="),
        ("inf", "words="),
        ("5.5 approx", "remark"),
        ("4.2 ± 5%", "unit"),
        ("$25-$50k", "words="),
        ("6 months to 2 years", "words="),
        ("120/80 mmHg", "words="),
        ("1/2 in", "words="),
        ("<0.5 K", "remark"),
        ("2nd", "words="),
        ("2x20^3", "words="),
        ("1:40", 'dilution="titre"'),
        ("1,234", "decimal="),
        ("29-18", "lower bound above"),
        ("1e999", "infinite"),
        ("5-Jan", "is a date"),
        ("2024-01-05", "is a date"),
        ("1.2.3", "Mend"),
        ("1 2", "words="),
        ("0x10", "words="),
        ("1_000", "words="),
        ("[1,000,2,000]", "words="),
    ],
)
def test_what_cannot_be_known_is_refused(text, advice):
    with pytest.raises(InputError) as refusal:
        read_column("2", text)
    assert repr(text) in str(refusal.value)
    assert advice in str(refusal.value)


@pytest.mark.parametrize(
    ("texts", "options", "meant"),
    [
        (["1,234", "0.5"], {}, [1234, 0.5]),
        (["1,234", "0,5"], {}, [1.234, 0.5]),
        (["1,234", "1,000,000"], {}, [1234, 1e6]),
        (["1.234", "7"], {}, [1.234, 7]),
        (["1.234", "1.000,5"], {}, [1234, 1000.5]),
        (["1.234", "0.5", "<0,8"], {}, [1.234, 0.5, below(0.8)]),
        (["€1,234", "0,5"], {}, [1.234, 0.5]),
        (["1,234", "1.234"], {"decimal": ","}, [1.234, 1234]),
        (["1,234", "1.234"], {"decimal": "."}, [1234, 1.234]),
    ],
)
def test_the_table_shows_its_decimal_mark(texts, options, meant):
    assert read_column(*texts, **options) == meant


@pytest.mark.parametrize(
    ("texts", "options"),
    [
        (["1,234", "1.234"], {}),
        (["1,234", "0.5", "0,5"], {}),
        (["1.234", "0,5"], {}),
        (["€1.500"], {}),
        (["0,5"], {"decimal": "."}),
    ],
)
def test_an_open_or_contradicted_decimal_mark_is_refused(texts, options):
    with pytest.raises(InputError, match="decimal="):
        read_column(*texts, **options)


FINITE = st.floats(allow_nan=False, allow_infinity=False)


@st.composite
def written_intervals(draw):
    lo, hi = sorted([draw(FINITE), draw(FINITE)])
    pair = lo if lo == hi else (lo, hi)
    forms = {f"{lo}": lo, f"<{hi}": below(hi), f">= {lo}": above(lo), f"{lo}+": above(lo)}
    forms |= dict.fromkeys([f"{lo}-{hi}", f"{lo} to {hi}", f"[{lo}, {hi})"], pair)
    return draw(st.sampled_from(list(forms.items())))


@given(st.lists(written_intervals(), min_size=1, max_size=30), st.sampled_from(".,"))
def test_an_interval_reads_back_from_its_text(written, mark):
    texts = [text.replace(".", mark) for text, _ in written]
    assert read_column(*texts, decimal=mark) == [meant for _, meant in written]


PIECES = [*"0159.,-−+<>=eE $€[](;'\u00a0\n\0", "to", "inf", "000", "ND", "or more", "é", "٣"]
PIECES += ["U", "J", "mg/L", "%", "±", "x10^", "³", "k", "µ", ")"]
NOISE = st.text(max_size=12) | st.lists(st.sampled_from(PIECES), max_size=9).map("".join)


@settings(max_examples=150)
@given(st.lists(NOISE, min_size=1, max_size=20), st.sampled_from([None, ".", ","]))
def test_any_text_is_an_interval_or_is_marked_and_neighbours_do_not_matter(texts, mark):
    together = read_cells(text_array(texts), Marks.given(mark))
    for at, text in enumerate(texts):
        alone, cell = read_cells(text_array([text]), Marks.given(mark))[0], together[at]
        assert cell.kind == alone.kind
        assert (cell.kind == Kind.VALUE) == (cell.lo <= cell.hi)
        if cell.kind == Kind.VALUE:
            assert (cell.lo, cell.hi) == (alone.lo, alone.hi)


@given(NOISE)
def test_any_text_gives_a_reading_or_an_input_error(text):
    try:
        assert read_column("1", text)[0] == 1
    except InputError as error:
        assert "row 2" in str(error)


@pytest.mark.parametrize("unit", ["1", "1,", "1 ", " ", "1-", "[", "1 000", "$"])
@pytest.mark.parametrize("length", [390, 100_000])
def test_long_repetitive_text_is_refused(unit, length):
    with pytest.raises(InputError, match="row 2"):
        read_column("1", unit * (length // len(unit)) + "!")


@pytest.mark.parametrize(
    ("dilution", "written", "plain"),
    [
        (
            "titre",
            ["1:40", "1 : 80", "1/160", "<1:10", "≥ 1:2560"],
            ["40", "80", "160", "<10", "≥2560"],
        ),
        ("mic", ["<=0.5/9.5", "2/38", "> 4 / 76", "8/4 mg/L"], ["<=0.5", "2", ">4", "8"]),
    ],
)
def test_dilutions_as_ratios(dilution, written, plain):
    assert read_column(*written, dilution=dilution) == read_column(*plain, dilution=dilution)
    with pytest.raises(InputError, match="row 2"):
        read_column("8", "2:40", dilution=dilution)


def test_a_given_meaning_wins_over_the_grammar():
    assert read_column("0.7 J", "0.7", "5%", words={"0.7 J": "<1", "5%": None}) == [
        below(1),
        0.7,
        GAP,
    ]


COUNTS = [
    ((0, 4), ["<5", "under 5", "Fewer than 5", "≤4", "<= 4", "4 or less", "[0, 5)", "<4.5", "ND"]),
    (above(4), [">3", "more than 3", "≥4", ">=4", "4+", "at least 4", "(3, inf)", "many"]),
    ((2, 4), ["2-4", "2 to under 5", "2-<5", "(1, 4]", "]1; 5["]),
    (0, ["<1", "0"]),
]


@pytest.mark.parametrize(("meant", "texts"), COUNTS)
def test_counts_leave_out_an_open_end(meant, texts):
    assert read_column(*texts, counts=True, limit=5, words={"many": ">3"}) == [meant] * len(texts)


def test_counts_with_their_signs_apart():
    frame = pd.DataFrame({"x": [5, 5, 3, 3], "sign": ["<", "<=", ">", "≥"]})
    data = read_table(frame, sign="sign", counts=True)
    assert cells(data) == [[(0, 4)], [(0, 5)], [above(4)], [above(3)]]
    assert data.attrs["table"]["counts"]
    assert data.attrs["table"]["options"] == {"sign": "sign", "counts": True}
    with pytest.raises(InputError, match="not a count"):
        read_column("<0", counts=True)
