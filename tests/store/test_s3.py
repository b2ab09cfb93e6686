"""Against a real MinIO server. Each process gets its credentials from its own environment."""

import json
import re
import sys
import traceback

import botocore.session
import cloudpickle
import dask
import numpy as np
import pandas as pd
import pytest
import s3fs
import xarray as xr

import givdist
from benchmarks.workloads import planted
from tests.forking import forked
from tests.servers import Cluster, call_givdist, run_givdist, running, wait_until

CASE = planted(300, 20, 3, dtype=np.float64, exact=True)
TABLE = pd.DataFrame(np.where(CASE.test, np.nan, CASE.values.round(3))).add_prefix("c")


@pytest.fixture
def folder(s3, tmp_path):
    """The URL of a folder that holds only `x.zarr`."""
    TABLE.to_csv(tmp_path / "table.csv", index=False)
    call_givdist("convert", tmp_path / "table.csv", f"s3://lab/{tmp_path.name}/x.zarr")
    (tmp_path / "table.csv").unlink()
    return f"s3://lab/{tmp_path.name}"


def names(s3, folder):
    return sorted(path.rpartition("/")[2] for path in s3.ls(folder))


def total(url):
    return givdist.open_store(url)["lo"].values.sum()


def test_a_detached_fit_goes_from_s3_to_s3_with_factors_in_scratch(s3, s3_server, folder, capsys):
    data, model = f"{folder}/x.zarr", f"{folder}/model.zarr"
    with Cluster() as cluster:
        there = ("--scheduler", cluster.address)
        capsys.readouterr()
        with dask.config.set(givdist={"driver-limit": 1000, "block-shape": (100, 20)}):
            call_givdist("fit", data, "-o", model, "--rank", 3, "--max-iter", 5, "--detach", *there)
        call_givdist("status", capsys.readouterr().out.strip(), "--wait", *there)
        call_givdist("complete", model, data, "-o", f"{folder}/filled.zarr", *there)
        assert names(s3, folder) == ["filled.zarr", "model.zarr", "x.zarr"]
    expected = givdist.IntervalNMF(3, max_iter=5).fit(TABLE).complete(TABLE)["value"]
    np.testing.assert_allclose(xr.open_zarr(f"{folder}/filled.zarr")["value"], expected, atol=1e-8)
    bucket, env = s3_server
    saved = b"".join(path.read_bytes() for path in bucket.rglob("*") if path.is_file())
    assert env["AWS_SECRET_ACCESS_KEY"].encode() not in saved
    assert env["AWS_ACCESS_KEY_ID"].encode() not in saved


def test_no_credential_enters_a_task_graph(s3_server, folder):
    data = givdist.open_store(f"{folder}/x.zarr")
    bare = data.compute().drop_vars("column").drop_attrs()
    bare.to_zarr(f"{folder}/plain.zarr", consolidated=False)
    model = givdist.IntervalNMF(2, max_iter=2).fit(data)
    plain = givdist.open_store(f"{folder}/plain.zarr")
    sent = cloudpickle.dumps([model, model.complete(data), model.complete(plain)])
    for name in ("AWS_SECRET_ACCESS_KEY", "AWS_ACCESS_KEY_ID"):
        assert s3_server[1][name].encode() not in sent


def test_a_chunk_takes_one_request_and_the_check_of_its_array_another(folder, caplog):
    cells = givdist.open_store(f"{folder}/x.zarr")["lo"]
    with caplog.at_level("DEBUG", "s3fs"):
        cells.load()
    assert re.findall(r"CALL: (\w+)", caplog.text) == ["get_object"] * 2


def test_overwriting_replaces_the_whole_store_and_a_failure_spares_it(s3):
    url = "s3://lab/whole/y.zarr"
    givdist.write_store(np.ones((2**19, 3), np.float32), url)
    bad = givdist.from_bounds([[1.0]], [[1.0]]).chunk()
    with pytest.raises(givdist.InputError, match="lower bound"):
        givdist.write_store(bad.assign(lo=bad.lo + 1), url, overwrite=True)
    assert (total(url), len(s3.glob("lab/whole/**/c/*/*"))) == (3 * 2**19, 6)
    givdist.write_store(np.zeros((2, 2)), url, overwrite=True)
    assert (total(url), len(s3.glob("lab/whole/**/c/*/*"))) == (0, 3)


@pytest.mark.parametrize("name", ["run[1].zarr", "run*.zarr"])
def test_a_name_is_never_a_pattern(s3, tmp_path, name):
    folder = f"s3://lab/{tmp_path.name}"
    givdist.write_store([[1.0]], f"{folder}/run1.zarr")
    givdist.write_store([[2.0]], f"{folder}/{name}")
    givdist.write_store([[3.0]], f"{folder}/{name}", overwrite=True)
    assert (total(f"{folder}/run1.zarr"), total(f"{folder}/{name}")) == (1, 3)
    assert names(s3, folder) == sorted(["run1.zarr", name])


def test_without_the_right_to_delete_a_store_is_written_but_never_spoiled(s3, monkeypatch):
    actions = ["s3:GetObject", "s3:PutObject", "s3:ListBucket"]
    statement = {"Effect": "Allow", "Action": actions, "Resource": ["arn:aws:s3:::lab*"]}
    keys = (
        botocore.session.get_session()
        .create_client("sts")
        .assume_role(
            RoleArn="arn:aws:iam::0:role/writer",
            RoleSessionName="writer",
            Policy=json.dumps({"Version": "2012-10-17", "Statement": [statement]}),
        )["Credentials"]
    )
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", keys["AccessKeyId"])
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", keys["SecretAccessKey"])
    monkeypatch.setenv("AWS_SESSION_TOKEN", keys["SessionToken"])
    s3fs.S3FileSystem.clear_instance_cache()
    url = "s3://lab/append-only/x.zarr"
    givdist.write_store([[1.0]], url)
    with pytest.raises(givdist.StoreError) as refusal:
        givdist.write_store([[2.0]], url, overwrite=True)
    assert total(url) == 1
    assert "the right to delete" in str(refusal.value)


def test_a_replacement_that_breaks_off_in_its_copy_is_finished_by_the_next_writer(s3, monkeypatch):
    url = "s3://lab/broken/x.zarr"
    givdist.write_store([[1.0]], url)
    with monkeypatch.context() as patch:
        patch.setattr("givdist.store.staging.copy_files", lambda *_, but: 1 / 0)
        with pytest.raises(givdist.StoreError, match="Cannot write"):
            givdist.write_store([[2.0]], url, overwrite=True)
    with pytest.raises(givdist.StoreError, match="unfinished"):
        total(url)
    monkeypatch.setattr("givdist.store.locks.RENEWAL_SECONDS", 0.1)
    with pytest.raises(givdist.StoreError, match="already exists"):
        givdist.write_store([[3.0]], url)
    assert (total(url), names(s3, "lab/broken")) == (2, ["x.zarr"])


def test_a_script_that_ends_holding_a_model_leaves_no_scratch(s3, folder):
    script = """
import givdist, numpy
model = givdist.IntervalNMF(2, max_iter=1).fit(numpy.random.default_rng(0).random((300, 20)))
print(type(model.row_factors_).__module__)
"""
    env = {"DASK_GIVDIST__SCRATCH": f"{folder}/scratch", "DASK_GIVDIST__DRIVER_LIMIT": "1000"}
    with running(sys.executable, "-c", script, env=env, stdout=-1, stderr=-1, text=True) as process:
        printed, errors = process.communicate(timeout=200)
    assert (printed.startswith("dask"), errors) == (True, "")
    assert names(s3, folder) == ["x.zarr"]


def test_a_killed_fit_resumes_from_s3(s3, folder, capsys, monkeypatch):
    command = ("fit", f"{folder}/x.zarr", "-o", f"{folder}/m.zarr", "--rank", 2, "--solver", "mu")
    with forked("-m", "givdist", *command, "--tol", 0, "--max-iter", 10**7):
        state = f"{folder}/m.zarr.checkpoint/1/zarr.json"
        wait_until(lambda: s3.exists(state) and b"checksum" in s3.cat_file(state), pause=0.1)
    monkeypatch.setattr("givdist.store.locks.LEASE_SECONDS", 0.5)
    monkeypatch.setattr("givdist.store.locks.RENEWAL_SECONDS", 0.1)
    call_givdist(*command, "--max-iter", 1)
    assert "resumed from a checkpoint" in capsys.readouterr().out
    assert names(s3, folder) == ["m.zarr", "x.zarr"]


@pytest.mark.parametrize("whose", ["client", "worker"])
@pytest.mark.parametrize("name", ["AWS_SECRET_ACCESS_KEY", "AWS_ACCESS_KEY_ID"])
def test_wrong_credentials_are_one_error_that_does_not_quote_them(folder, tmp_path, whose, name):
    wrong = {name: "wrong-credential"}
    command = ("fit", f"{folder}/x.zarr", "-o", tmp_path / "model.zarr", "--rank", 2)
    if whose == "client":
        error = run_givdist(*command, env=wrong, fails=True).stderr
    else:
        with Cluster(workers=1, env=wrong) as cluster, pytest.raises(givdist.StoreError) as refusal:
            call_givdist(*command, "--scheduler", cluster.address)
        error = "".join(traceback.format_exception(refusal.value))
    assert "Check the credentials" in error
    assert "wrong-credential" not in error
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("url", ["s3://lab/typo.zarr", "s3://typo/x.zarr"])
def test_a_wrong_key_or_bucket_is_named(s3, tmp_path, url):
    with pytest.raises(givdist.StoreError) as refusal:
        call_givdist("fit", url, "-o", tmp_path / "model.zarr")
    assert str(refusal.value) == f"{url} does not exist. Check the path."


def test_a_store_that_a_file_manager_uploaded_is_replaced(s3):
    url = "s3://lab/uploaded/x.zarr"
    givdist.write_store([[1.0]], url)
    for folder in ("", "lo/", "lo/c/", "lo/c/7/"):
        # Such programs mark each folder with an empty object.
        s3.call_s3("put_object", Bucket="lab", Key=f"uploaded/x.zarr/{folder}", Body=b"")
    givdist.write_store([[2.0]], url, overwrite=True)
    assert (total(url), names(s3, "lab/uploaded")) == (2, ["x.zarr"])


def test_a_whole_bucket_is_no_place_for_an_output(s3):
    with pytest.raises(givdist.StoreError, match="a whole bucket"):
        givdist.IntervalNMF(1, checkpoint="s3://lab/").fit(TABLE)
