import ntpath
import os
from pathlib import PureWindowsPath
from types import SimpleNamespace

import pytest
from upath import UPath

import givdist
from givdist.store import location


def test_a_file_url_is_decoded_and_a_path_is_not(tmp_path):
    for name, value in (("a b.csv", 1), ("a%20b.csv", 2)):
        (tmp_path / name).write_text(f"x\n{value}\n")
    for place, value in [
        (f"file://{tmp_path}/a%20b.csv", 1),
        (f"file://localhost{tmp_path}/a%20b.csv", 1),
        ((tmp_path / "a%20b.csv").as_uri(), 2),
        (tmp_path / "a%20b.csv", 2),
    ]:
        assert givdist.read_table(place)["lo"].item() == value


def test_a_upath_is_a_location(s3):
    place = UPath("s3://lab/upath/x.zarr")
    givdist.write_store([[1.0]], place)
    assert givdist.open_store(place)["lo"].values == 1


@pytest.mark.parametrize("url", ["sftp://ann@127.0.0.1:22/lab/x", "abfs://lab@127.0.0.1/in/x"])
def test_a_login_is_not_a_secret(url):
    assert location.resolve(url) == url


@pytest.fixture
def windows(monkeypatch):
    """Python's own rules for Windows paths, on a machine where none of them exists."""

    def missing(path):
        raise FileNotFoundError(path)

    rules = SimpleNamespace(path=ntpath, stat=missing, fspath=os.fspath, PathLike=os.PathLike)
    monkeypatch.setattr(location, "os", rules)
    monkeypatch.setattr(location, "UPath", PureWindowsPath)
    monkeypatch.setattr("urllib.request.os", SimpleNamespace(name="nt"))


@pytest.mark.parametrize("name", ["run#1.zarr", "why?.zarr", "a\tb", "Zürich 2"])
@pytest.mark.parametrize("host", ["", "localhost", "/"])
def test_a_file_url_keeps_its_whole_path(tmp_path, host, name):
    assert location.resolve(f"file://{host}{tmp_path}/{name}") == str(tmp_path / name)


@pytest.mark.usefixtures("windows")
def test_drive_letters_and_backslashes():
    for spelling in ("file:///C:/my%20lab/x.zarr", "C:/my lab/x.zarr", r"C:\my lab\a\..\x.zarr"):
        assert location.resolve(spelling) == r"C:\my lab\x.zarr"
    assert location.folder_of(r"C:\x.zarr") == "C:\\"
    assert location.name_of(r"C:\lab\state.scratch-") == "state.scratch-"
    assert location.contains(r"C:\lab\state/1", r"c:\LAB\state\1/rows")
    assert not location.contains(r"C:\lab\state/1", r"C:\lab\state\12/rows")
    assert not location.contains(r"C:\lab", r"D:\lab")


@pytest.mark.parametrize(
    "url",
    [
        "http://hunter2@{server}/x.zarr",
        "simplecache::http://hunter2@{server}/x.zarr",
        "http://{server}/x.zarr?sig=hunter2",
        "s3://key:hunter2@lab/x.zarr",
    ],
)
def test_a_url_with_a_secret_is_refused_without_being_repeated(s3, url):
    server = os.environ["AWS_ENDPOINT_URL"].removeprefix("http://")
    with pytest.raises(givdist.InputError, match="password or a query") as caught:
        givdist.open_store(url.format(server=server))
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("scheme", ["s4", "zip::typo"])
def test_an_unknown_kind_of_url_is_named(tmp_path, scheme):
    with pytest.raises(givdist.StoreError, match=f"Cannot open {scheme}://lab/x.zarr"):
        givdist.IntervalNMF().fit_and_save(f"{scheme}://lab/x.zarr", tmp_path / "model.zarr")


def test_a_failure_with_no_message_is_named_by_its_type():
    with (
        pytest.raises(givdist.StoreError, match=r"^Cannot remove s3://lab/x: TimeoutError\.$"),
        location.reaching("s3://lab/x", "remove"),
    ):
        raise TimeoutError
