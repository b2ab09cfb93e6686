import os
import pty
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import givdist
from tests.servers import GIVDIST, run_givdist, running

TABLE = "site,a,b,c\n" + "".join(
    f"s{n},{'<2' if n < 2 else n},{2 * n + 0.6},{'' if n == 5 else 3 * n + 1 + n % 2 / 10}\n"
    for n in range(20)
)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "t.csv").write_text(TABLE)
    return tmp_path


@pytest.mark.parametrize("where", ["threads", "cluster"])
def test_soil_from_table_to_filled_table(request, real_table, tmp_path, where):
    table = real_table("usgs-soil.csv")
    cluster = ("--scheduler", request.getfixturevalue("scheduler")) if where == "cluster" else ()
    layout = ("--index", "siteid", "--columns", "top5_ag:top5_zn")
    run_givdist("convert", table, "soil.zarr", *layout, *cluster, cwd=tmp_path)
    fit = run_givdist("fit", "soil.zarr", "-o", "model.zarr", "--rank", 6, *cluster, cwd=tmp_path)
    run_givdist("complete", "model.zarr", "soil.zarr", "-o", "filled.csv", *cluster, cwd=tmp_path)
    assert "193,298 exact cells, 19,706 intervals and 15,275 gaps" in fit.stdout
    assert "converged after" in fit.stdout
    assert fit.stderr == ""

    text = pd.read_csv(table, dtype=str, index_col="siteid").loc[:, "top5_ag":]
    filled = pd.read_csv(tmp_path / "filled.csv", index_col="siteid")
    filled = filled.loc[:, "top5_ag":].to_numpy()
    exact = text.map(lambda cell: np.nan if str(cell)[0] in "<N" else float(cell)).to_numpy()
    limit = text.map(lambda cell: float(cell[1:]) if str(cell)[0] == "<" else np.nan).to_numpy()
    np.testing.assert_array_equal(filled[exact >= 0], exact[exact >= 0])
    assert ((filled > 0) & (filled < limit)).sum() == 19_706
    assert list(text.columns[np.isnan(filled).any(0)]) == [
        "top5_c_tot",
        "top5_c_inorg",
        "top5_c_org",
    ]
    assert np.isnan(filled).sum() == 3 * len(text)


def test_titres_fit_on_the_log_scale_with_every_record(real_table, tmp_path):
    layout = ("--row", "virusStrain", "--column", "serumIsolate", "--value", "titer")
    run_givdist("convert", real_table("h3n2-titres.tsv"), "t.zarr", *layout, cwd=tmp_path)
    fit = run_givdist("fit", "t.zarr", "-o", "model.zarr", "--scale", "log", cwd=tmp_path)
    assert "402 rows by 519 columns: 10,059 records" in fit.stdout
    assert "converged after" in fit.stdout


def test_the_commands_give_pythons_answers(folder):
    flags = ("--index", "site", "--scale", "LOG", "--seed", 4)
    run_givdist("fit", "t.csv", "-o", "m.zarr", "--rank", 1, "--tol", 1e-3, *flags, cwd=folder)
    run_givdist(
        "complete", "m.zarr", "t.csv", "-o", "f.zarr", "--index", "site", "--level", 0.5, cwd=folder
    )
    ranked = run_givdist("rank", "t.csv", "--ranks", "1-2", *flags, cwd=folder)
    data = givdist.read_table(folder / "t.csv", index="site")
    model = givdist.IntervalNMF(1, scale="log", tol=1e-3, random_state=4).fit(data)
    found, expected = xr.open_zarr(folder / "f.zarr"), model.complete(data, 0.5)
    for name in ("value", "std", "lower", "upper", "mean"):
        np.testing.assert_array_equal(found[name], expected[name])
    selection = givdist.select_rank(data, [1, 2], scale="log", random_state=4)
    assert f"{selection.scores['score'][2]:.4f}" in ranked.stdout
    assert ranked.stdout.endswith(f"Best rank: {selection.best}\n")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fit t.csv -o m.zarr --rank 0", "--rank takes a whole number of 1 or more"),
        ("fit typo.zarr -o m.zarr", "typo.zarr does not exist"),
        ("fit t.csv -o m.zarr --index sight", "site"),
        ("fit t.csv -o t.csv", "already exists"),
        ("fit t.csv -o . --overwrite", "will not be replaced"),
        ("fit t.csv -o m.zarr --detach", "--detach needs a cluster"),
        ("complete m.zarr t.csv -o t.csv --overwrite", "would replace an input"),
        ("status", "Add --scheduler"),
    ],
)
def test_a_mistake_is_one_line_and_changes_nothing(folder, arguments, message):
    done = run_givdist(*arguments.split(), cwd=folder, fails=True)
    assert (done.stdout, done.stderr.count("\n")) == ("", 1)
    assert message in done.stderr
    assert [(path.name, path.read_text()) for path in folder.iterdir()] == [("t.csv", TABLE)]


def test_a_terminal_gets_a_progress_bar(folder):
    reader, terminal = pty.openpty()
    command = (*GIVDIST, "fit", "t.csv", "-o", "m.zarr", "--rank", 1, "--tol", 0, "--max-iter", 300)
    shown = b""
    with running(*command, cwd=folder, stderr=terminal, env={"TERM": "xterm"}):
        os.close(terminal)
        while b"iteration" not in shown:
            shown += os.read(reader, 4096)
    assert b"Fitting" in shown


def test_help_imports_nothing_heavy():
    script = "import sys, givdist.cli.main; print({'numpy', 'pandas', 'dask'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_a_local_fit_opens_no_network_socket(folder):
    script = """
import socket, sys
def refuse(event, arguments):
    assert event != "socket.__new__" or arguments[1] == socket.AF_UNIX, arguments
sys.addaudithook(refuse)
import givdist
givdist.write_store(givdist.read_table("t.csv", index="site"), "t.zarr")
print(givdist.IntervalNMF(1).fit("t.zarr").complete("t.zarr")["value"].values[5, 2])
"""
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=folder)
    assert float(printed) == pytest.approx(16, abs=0.5)


@pytest.mark.parametrize("home_is_writable", [True, False])
def test_kernels_run_from_an_install_that_cannot_be_written(tmp_path, home_is_writable):
    package = tmp_path / "givdist"
    shutil.copytree(
        Path(givdist.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__")
    )
    # A file where the folder should be stops even root, which ignores permissions.
    (package / "kernels/__pycache__").touch()
    home = tmp_path / "home"
    home.mkdir() if home_is_writable else home.touch()
    script = (
        "from givdist.kernels.moments import *; print(truncated_moments(0, 1, 0, 9)[0].round(4))"
    )
    env = {
        name: value for name, value in os.environ.items() if not name.startswith(("NUMBA", "XDG"))
    }
    printed = subprocess.check_output(
        [sys.executable, "-c", script], cwd=tmp_path, env=env | {"HOME": str(home)}
    )
    assert printed == b"0.7979\n"
    assert bool(list(tmp_path.glob("home/**/*.nbc"))) == home_is_writable
