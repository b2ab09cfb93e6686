import json

import pytest
from typer.testing import CliRunner

from givdist import read_table, write_store
from givdist.cli.main import app

TABLE = "id,place,Pb,age\na,Ulm,4.2,18-29\nb,Pau,<0.5,60+\nc,Gap,<1,\n"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run_on(text, *flags, name="in.csv"):
        (tmp_path / "in.csv").write_text(text)
        output = CliRunner().invoke(app, ["inspect", name, *flags], catch_exceptions=False).stdout
        return json.loads(output) if "--json" in flags else output

    return run_on


def test_counts_and_limits(run):
    found = run(TABLE, "--index", "id", "--json")
    assert [found[key] for key in ("shape", "exact", "interval", "missing")] == [[3, 2], 1, 4, 1]
    assert (found["index"], found["carried"], found["hints"]) == ("id", ["place"], [])
    lead, age = found["columns"]
    assert (lead["below_limits"], lead["min"]) == ([0.5, 1], 4.2)
    assert (age["above_limits"], age["range"], age["missing"], age["min"]) == ([60], 1, 1, None)
    write_store(read_table("in.csv", index="id"), "a.zarr")
    assert run(TABLE, "--json", name="a.zarr") | {"source": found["source"]} == found


def test_text(run):
    lines = [line.split() for line in run(TABLE).splitlines()]
    assert ["Pb", "1", "2", "0", "4.2", "4.2", "<0.5", "<1"] in lines
    assert lines[-1][-2:] == ["'id',", "'place'."]


def test_a_repeated_pair_fills_one_cell(run):
    flags = ["--row", "r", "--column", "c", "--value", "v", "--json"]
    found = run("r,c,v\na,x,1\na,x,<2\nb,y,3\n", *flags)
    assert [found[key] for key in ("exact", "interval", "missing")] == [2, 1, 2]


@pytest.mark.parametrize(
    ("column", "flag"),
    [
        ("1.5,-9999,2.5", "--missing=-9999"),
        ("1.5,-0.5,2.5,-0.5", "--negative-below"),
        ("1.5,0,2.5,0", "--nondetect 0"),
        ("1.5,,2.5,", "--nondetect blank"),
        ("40,80,<10,640,80", "--dilution"),
        ("96,208,288,656,700", "--index"),
        ("1.5,-0.3,2.5,-0.1,999,1200", None),
    ],
)
def test_conventions_are_pointed_out(run, column, flag):
    text = "x,name\n" + "".join(f"{cell},a\n" for cell in column.split(","))
    hints = run(text, "--json")["hints"]
    assert [hint["flag"][: len(flag)] for hint in hints] == ([flag] if flag else [])


def test_names_cannot_drive_the_terminal(run):
    output = run("\x1b[2J,[red]x[/red],\x1b[1m\n1,2,a\n")
    assert "\x1b" not in output
    assert "[red]x[/red]" in output


def test_records_suggest_long_form(run):
    text = "site,analyte,result\n" + "".join(f"s{n // 6},a{n % 6},{n}.5\n" for n in range(60))
    assert "give --row NAME --column NAME --value NAME" in run(text)
    assert not run(text, "--row", "site", "--column", "analyte", "--value", "result", "--json")[
        "hints"
    ]
