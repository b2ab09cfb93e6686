import subprocess
import sys

import pytest
import xarray as xr
from typer.testing import CliRunner

from givdist import InputError, open_store, read_table
from givdist.cli.main import app
from tests.parsing.bounds import GAP, above, below, cells


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run_on(text, *flags):
        (tmp_path / "in.csv").write_text(text)
        arguments = ["convert", "in.csv", "out.zarr", *flags]
        return CliRunner().invoke(app, arguments, catch_exceptions=False)

    return run_on


def test_a_streamed_table_equals_one_read_whole(run, monkeypatch):
    text = "id;x;y;note\n" + "".join(f"s{n};1,{n:03};<{n};\n" for n in range(60)) + "t;0,5;;late\n"
    with monkeypatch.context() as patch:
        patch.setattr("givdist.parsing.delimited.BAND_CHARACTERS", 64)
        result = run(text, "--index", "id")
    xr.testing.assert_identical(open_store("out.zarr").compute(), read_table("in.csv", index="id"))
    assert "61 rows by 2 columns, with 61 exact cells, 60 intervals and 1 gaps" in result.stdout
    assert "'note'" in result.stdout


def test_long_form(run):
    run("r,c,v\na,x,1\na,x,<2\n", "--row", "r", "--column", "c", "--value", "v")
    assert cells(open_store("out.zarr")) == [1, below(2)]


def test_flags_reach_the_reader(run):
    flags = "--words *=0-4 --words TNTC=>=300 --missing -9999 --limit d=0.5 --negative-below"
    run("a,b,c,d,e\nu,u,u,u,u\n*,TNTC,-9999,ND,-2\n", "--skip-rows", "2", *flags.split())
    assert cells(open_store("out.zarr")) == [[(0, 4), above(300), GAP, below(0.5), below(2)]]


def test_a_refusal_creates_and_replaces_nothing(run, tmp_path):
    with pytest.raises(InputError, match="'oops'"):
        run("x\n1\noops\n")
    assert [path.name for path in tmp_path.iterdir()] == ["in.csv"]
    run("x\n1\n")
    with pytest.raises(InputError, match="--overwrite"):
        run("x\n2\n")
    with pytest.raises(InputError, match="'oops'"):
        run("x\n2\noops\n", "--overwrite")
    assert cells(open_store("out.zarr")) == [[1]]


def test_the_commands_import_nothing_heavy():
    code = "import sys, givdist.cli.convert, givdist.cli.inspect; sys.exit('numpy' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
