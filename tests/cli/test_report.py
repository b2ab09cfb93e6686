import re

import pytest
from typer.testing import CliRunner

from givdist import InputError, PCAImputer, get_job, read_table
from givdist.cli.main import app
from tests.servers import run_givdist

TABLE = "site,Pb,Zn\n" + "".join(f"s{n},{n if n > 3 else '<3'},{10 * n}\n" for n in range(1, 30))
REAL = {
    "usgs-soil.csv": (["--index", "siteid", "--columns", "top5_ag:top5_zn"], "log", "better than"),
    "h3n2-titres.tsv": (
        ["--row=virusStrain", "--column=serumIsolate", "--value=titer", "--dilution=titre"],
        "log",
        "better than",
    ),
    "kwale-groundwater.xlsx": (
        [
            *("--sheet=1", "--skip-rows=2", "--limit-row=3", "--index=Localization"),
            *("--columns=Cond.:d2H", "--missing=-", "--missing=no data"),
        ],
        "linear",
        "better than",
    ),
    "steak-survey.csv": (["--index=RespondentID", "--skip-rows=2"], "linear", "hardly better"),
}


def givdist(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output


@pytest.fixture(autouse=True)
def fitted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lab.csv").write_text(TABLE)
    givdist("fit", "lab.csv", "-o", "model.zarr", "--index", "site", "--rank", 1)


def test_the_command_writes_the_page_and_says_only_that(tmp_path):
    done = run_givdist("report", "model.zarr", "lab.csv", "-o", "a.html", "--index", "site")
    assert done.stdout == f"Wrote {tmp_path / 'a.html'}\n"
    page = (tmp_path / "a.html").read_text("utf-8")
    assert "<h1>Factorisation of lab.csv</h1>" in page
    assert str(tmp_path) not in page


def test_the_table_is_optional_and_nothing_is_replaced_unasked(tmp_path):
    (tmp_path / "a.html").write_text("old")
    with pytest.raises(InputError, match="already exists"):
        givdist("report", "model.zarr", "-o", "a.html")
    with pytest.raises(InputError, match="need a table"):
        givdist("report", "model.zarr", "-o", "a.html", "--overwrite", "--index", "site")
    assert (tmp_path / "a.html").read_text() == "old"
    givdist("report", "model.zarr", "-o", "a.html", "--overwrite")
    assert "made without the table" in (tmp_path / "a.html").read_text("utf-8")


def test_an_imputer_has_a_page_too(tmp_path):
    PCAImputer().fit(read_table("lab.csv", index="site")).save("imputer.zarr")
    with pytest.raises(InputError, match="This is a PCAImputer, which has no components"):
        givdist("report", "imputer.zarr", "lab.csv", "-o", "a.html", "--bootstrap", 5)
    assert not (tmp_path / "a.html").exists()
    givdist("report", "imputer.zarr", "lab.csv", "-o", "a.html")
    assert "estimates 3 intervals, in 1 of 2 columns" in (tmp_path / "a.html").read_text("utf-8")


def test_a_detached_report(tmp_path, scheduler, client):
    flags = ("-o", "a.html", "--index", "site", "--scheduler", scheduler, "--detach")
    get_job(run_givdist("report", "model.zarr", "lab.csv", *flags).stdout.strip()).wait()
    assert 'id="cells"' in (tmp_path / "a.html").read_text("utf-8")


@pytest.mark.parametrize("name", REAL)
def test_a_real_file_becomes_a_table_and_a_report(real_table, tmp_path, name):
    path, (flags, scale, verdict) = real_table(name), REAL[name]
    givdist("fit", path, "-o", "real.zarr", "--rank", 4, "--scale", scale, *flags)
    givdist("complete", "real.zarr", path, "-o", "filled.csv")
    givdist("report", "real.zarr", path, "-o", "real.html")
    page = (tmp_path / "real.html").read_text("utf-8")
    assert page.count('<figure id="profile-') == 4
    assert re.search(r"Estimates for gaps are [^.]*", page)[0].count(verdict)
