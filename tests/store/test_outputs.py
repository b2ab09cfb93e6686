"""An output harms nothing else, keeps its rights, has one writer, and survives a kill."""

import os
import shutil
import stat
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import dask
import fsspec
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from fsspec.implementations.local import LocalFileSystem

import givdist
from givdist import InputError, StoreError
from tests.servers import call_givdist, need, running

OLD, NEW = np.ones((4, 3)), np.arange(12.0).reshape(4, 3)
TABLE = "a,b,c\n1,2,3\n2,4,ND\n3,6,9\n4,,12\n"


def completed(values):
    return xr.Dataset({"value": (("row", "column"), values)}, {"column": ["a", "b", "c"]})


def write(values, place, overwrite=False):
    if str(place).endswith(".csv"):
        givdist.write_table(completed(values), place, overwrite=overwrite)
    else:
        givdist.write_store(givdist.from_bounds(values, values), place, overwrite)


def read(place):
    if str(place).endswith(".csv"):
        return pd.read_csv(place)[["a", "b", "c"]].to_numpy()
    return givdist.open_store(place)["lo"].values


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@contextmanager
def half_written(values, place, overwrite=False):
    """Another thread has begun to write, and goes on when the block ends."""
    begun, go_on = threading.Event(), threading.Event()

    def stall(block):
        begun.set()
        go_on.wait(60)
        return block

    lazy = dask.array.from_array(values).map_blocks(stall, meta=values[:0])
    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(write, lazy, place, overwrite)
        try:
            assert begun.wait(60), writer.result()
            yield
        finally:
            go_on.set()
        writer.result()


@pytest.fixture
def lab(tmp_path, monkeypatch):
    """Tables, a model, and stores that hold or resemble other things."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "t.csv").write_text(TABLE)
    (tmp_path / "l.csv").write_text("a,b,c\n1,1,7\n")
    givdist.IntervalNMF(1).fit(pd.DataFrame(NEW, columns=list("abc"))).save("m.zarr")
    for name in ("p.zarr", "x.zarr", "s.zarr"):
        write(NEW, name)
    shutil.copytree("x.zarr", "p.zarr/data.zarr")
    shutil.copy("t.csv", "s.zarr/raw.csv")
    xr.Dataset().to_zarr("plain.zarr", consolidated=False)
    shutil.copytree("x.zarr", "plain.zarr/data.zarr")
    os.symlink("plain.zarr", "link.zarr")
    return tmp_path


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit x.zarr -o q.zarr --checkpoint q.zarr", "overlap"),
        ("fit x.zarr -o q.zarr --checkpoint Q.ZARR", "overlap"),
        ("fit x.zarr -o m.zarr --checkpoint m.zarr/state --overwrite", "overlap"),
        ("fit x.zarr -o q.zarr --checkpoint x.zarr/state", "inside an input"),
        ("fit x.zarr -o x.zarr/q.zarr", "inside an input"),
        ("fit p.zarr/data.zarr -o p.zarr --overwrite", "also holds 'data.zarr'"),
        ("fit plain.zarr/data.zarr -o link.zarr --overwrite", "would replace an input"),
        ("convert s.zarr/raw.csv s.zarr --overwrite", "also holds 'raw.csv'"),
        ("fit x.zarr -o s.zarr --overwrite", "also holds 'raw.csv'"),
        ("impute t.csv --limit l.csv -o l.csv --overwrite", "would replace an input"),
        ("complete m.zarr t.csv --limit l.csv -o l.csv --overwrite", "would replace an input"),
        ("export m.zarr --rows m.zarr/rows.csv", "inside an input"),
        ("report m.zarr -o m.zarr/page.html", "inside an input"),
    ],
)
def test_a_command_that_would_harm_something_is_refused(lab, command, message):
    before = snapshot(lab)
    with pytest.raises(InputError, match=message):
        call_givdist(*command.split())
    assert snapshot(lab) == before


def in_scratch(folder, work):
    with dask.config.set({"givdist.scratch": folder}):
        work()


@pytest.mark.parametrize(
    "work",
    [
        lambda: givdist.IntervalNMF(1, checkpoint="q").fit_and_save("x.zarr", "q"),
        lambda: givdist.IntervalNMF(1, checkpoint="x.zarr/q").fit(givdist.open_store("x.zarr")),
        lambda: givdist.IntervalNMF(1).fit_and_save("x.zarr", "x.zarr", overwrite=True),
        lambda: givdist.PCAImputer(1).fit_and_save("x.zarr", "x.zarr", overwrite=True),
        lambda: givdist.write_store("plain.zarr/data.zarr", "plain.zarr", overwrite=True),
        lambda: givdist.write_table(
            givdist.load_model("m.zarr").complete("x.zarr"), "x.zarr", overwrite=True
        ),
        lambda: givdist.write_table(
            givdist.load_model("m.zarr").complete(givdist.read_table("t.csv", limit="l.csv")),
            "l.csv",
            overwrite=True,
        ),
        lambda: in_scratch("q", lambda: givdist.IntervalNMF(1).fit_and_save("x.zarr", "q")),
    ],
)
def test_python_refuses_the_same(lab, work):
    before = snapshot(lab)
    with pytest.raises(InputError, match=r"an input|overlap|scratch folder"):
        work()
    assert snapshot(lab) == before


def test_names_that_look_temporary_are_the_users(tmp_path):
    names = ["k.zarr.partial", "k.zarr.replaced", "k.zarr.checkpoint.removing"]
    for name in names:
        write(NEW, tmp_path / name)
    before = snapshot(tmp_path)
    command = ("fit", tmp_path / names[0], "-o", tmp_path / "k.zarr", "--rank", 1)
    call_givdist(*command)
    call_givdist(*command, "--overwrite")
    assert before.items() <= snapshot(tmp_path).items()
    assert sorted(os.listdir(tmp_path)) == sorted(["k.zarr", *names])


def test_letter_case_counts_as_the_file_system_counts_it(tmp_path):
    (tmp_path / "t.csv").write_text("a,b\n1,2\n2,4\n3,\n")
    command = ("impute", tmp_path / "t.csv", "-o", tmp_path / "T.csv", "--method", "pca")
    if not (tmp_path / "T.csv").exists():
        call_givdist(*command)
        # Two spellings of one file, as macOS and Windows have.
        os.remove(tmp_path / "T.csv")
        os.link(tmp_path / "t.csv", tmp_path / "T.csv")
    with pytest.raises(InputError, match="would replace an input"):
        call_givdist(*command, "--overwrite")


@pytest.mark.parametrize("name", ["x.csv", "x.zarr"])
@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("where", ["disk", "s3"])
def test_of_two_writers_one_wins_and_the_other_is_told(request, tmp_path, where, name, overwrite):
    folder = tmp_path
    if where == "s3":
        request.getfixturevalue("s3")
        request.getfixturevalue("monkeypatch").setattr("givdist.store.locks.RENEWAL_SECONDS", 0.2)
        folder = f"s3://lab/{tmp_path.name}"
    place = f"{folder}/{name}"
    if overwrite:
        write(OLD, place)
    with (
        half_written(NEW, place, overwrite),
        pytest.raises(StoreError, match="Another process is writing"),
    ):
        write(2 * NEW, place, overwrite)
    np.testing.assert_array_equal(read(place), NEW)
    system, path = fsspec.url_to_fs(str(folder))
    assert [os.path.basename(each) for each in system.ls(path, refresh=True)] == [name]


def test_a_second_fit_is_refused_before_any_work(tmp_path):
    write(NEW, tmp_path / "x.zarr")
    with half_written(NEW, tmp_path / "m.zarr"), pytest.raises(StoreError, match="Another process"):
        call_givdist("fit", tmp_path / "x.zarr", "-o", tmp_path / "m.zarr", "--scale", "log")


@pytest.mark.parametrize("where", ["disk", "s3"])
def test_a_writer_that_was_given_up_for_lost_puts_nothing_in_place(request, tmp_path, where):
    from givdist.runtime.footprint import Footprint

    place = tmp_path / "x.zarr"
    if where == "s3":
        request.getfixturevalue("s3")
        place = f"s3://lab/{tmp_path.name}/x.zarr"
    with (
        pytest.raises(StoreError),
        half_written(OLD, place),
        Footprint(stores=[place]).claim(take_over=True),
    ):
        write(NEW, place)
    np.testing.assert_array_equal(read(place), NEW)


@pytest.mark.parametrize("name", ["x.csv", "x.zarr"])
def test_a_replacement_keeps_the_rights_and_is_private_meanwhile(tmp_path, name):
    place = tmp_path / name
    write(OLD, place)
    (tmp_path / "plain").touch()
    assert (
        os.stat(max([place, *place.glob("*.json")])).st_mode == (tmp_path / "plain").stat().st_mode
    )
    group = 12345 if os.geteuid() == 0 else os.getgroups()[-1]
    for path in [place, *place.rglob("*")]:
        os.chown(path, -1, group)
        path.chmod(0o750 if path.is_dir() else 0o640)
    with half_written(NEW, place, overwrite=True):
        assert not any(path.stat().st_mode & 0o007 for path in tmp_path.iterdir() if path.is_dir())
    for path in [place, *place.rglob("*")]:
        assert stat.S_IMODE(path.stat().st_mode) == (0o750 if path.is_dir() else 0o640)
        assert path.stat().st_gid == group


def test_a_read_only_store_is_replaced_again_and_again(tmp_path):
    place = tmp_path / "x.zarr"
    write(OLD, place)
    for path in [*place.rglob("*"), place]:
        path.chmod(0o555 if path.is_dir() else 0o444)
    script = "import sys, givdist\nfor n in 2, 3: givdist.write_store([[n]], sys.argv[1], True)"
    # Root ignores modes, unless it gives that power up.
    bound = [need("setpriv"), "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    subprocess.run([*bound, sys.executable, "-W", "error", "-c", script, place], check=True)
    assert (read(place), os.listdir(tmp_path)) == (3, ["x.zarr"])
    assert stat.S_IMODE(place.stat().st_mode) == 0o555


@pytest.mark.parametrize("name", ["x.csv", "x.zarr"])
def test_a_replacement_that_is_killed_at_any_step_can_be_run_again(tmp_path, monkeypatch, name):
    folder, wrecks = tmp_path / "live", []
    folder.mkdir()
    write(OLD, folder / name)

    def after_a_copy(step):
        def stepping(*arguments, **options):
            # A copy of the folder is what a kill would leave, with its lock let go.
            if threading.current_thread() is threading.main_thread():
                wrecks.append(shutil.copytree(folder, tmp_path / str(len(wrecks))))
            return step(*arguments, **options)

        return stepping

    with monkeypatch.context() as patch:
        for step in ("rename", "replace", "remove", "rmdir"):
            patch.setattr(os, step, after_a_copy(getattr(os, step)))
        write(NEW, folder / name, overwrite=True)
    assert len(wrecks) >= 2
    for wreck in wrecks:
        # Even a run that fails brings back a whole output.
        failing = dask.array.from_array(NEW).map_blocks(lambda _: 1 / 0, meta=NEW[:0])
        with pytest.raises(ZeroDivisionError):
            write(failing, wreck / name, overwrite=True)
        assert read(wreck / name).tolist() in (OLD.tolist(), NEW.tolist())
        write(2 * NEW, wreck / name, overwrite=True)
        np.testing.assert_array_equal(read(wreck / name), 2 * NEW)
        assert os.listdir(wreck) == [name]


STALLED_WRITES = """
import sys, threading, time, dask.array, givdist, numpy, xarray

def start(place):
    begun = threading.Event()
    stall = lambda block: begun.set() or time.sleep(600)
    lazy = dask.array.ones((4, 3)).map_blocks(stall, meta=numpy.ones((0, 0)), name=place)
    write, data = givdist.write_store, givdist.from_bounds(lazy, lazy)
    if place.endswith(".csv"):
        write, data = givdist.write_table, xarray.Dataset({"value": (("row", "column"), lazy)})
    threading.Thread(target=write, args=(data, place)).start()
    return begun.wait(60)

print(all(map(start, sys.argv[1:])), flush=True)
"""


def test_the_same_write_finishes_after_a_real_kill(tmp_path, s3, monkeypatch):
    places = (tmp_path / "x.csv", tmp_path / "x.zarr", "s3://lab/killed/x.zarr")
    with running(sys.executable, "-c", STALLED_WRITES, *places, stdout=-1) as process:
        assert process.stdout.readline() == b"True\n"
    with pytest.raises(StoreError, match="unfinished"):
        givdist.open_store("s3://lab/killed/x.zarr")
    monkeypatch.setattr("givdist.store.locks.LEASE_SECONDS", 0.5)
    monkeypatch.setattr("givdist.store.locks.RENEWAL_SECONDS", 0.1)
    for place in places:
        write(NEW, place)
        np.testing.assert_array_equal(read(place), NEW)
    assert sorted(os.listdir(tmp_path)) == ["x.csv", "x.zarr"]
    assert s3.ls("lab/killed") == ["lab/killed/x.zarr"]


class RealFolders(LocalFileSystem):
    """Like SFTP or HDFS: reached by URL, and with folders that outlast their files."""

    protocol = "folders"

    def __init__(self, *arguments, **options):
        super().__init__(auto_mkdir=True)

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("folders://"))


@pytest.mark.filterwarnings("ignore:UPath 'folders' filesystem not explicitly implemented")
@pytest.mark.parametrize("scheme", ["local", "folders"])
def test_real_folders_behind_a_url_are_replaced_again_and_again(tmp_path, scheme):
    fsspec.register_implementation("folders", RealFolders, clobber=True)
    for values in (OLD, NEW, 2 * NEW):
        write(values, f"{scheme}://{tmp_path}/x.zarr", overwrite=True)
    np.testing.assert_array_equal(read(tmp_path / "x.zarr"), 2 * NEW)
    assert os.listdir(tmp_path) == ["x.zarr"]
