"""Against a real MinIO server. Each process gets its credentials from its own environment."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import givdist
from benchmarks.workloads import planted
from tests.servers import GIVDIST, Cluster, minio, run_givdist, running, wait_until

CASE = planted(300, 20, 3, dtype=np.float64, exact=True)
TABLE = pd.DataFrame(np.where(CASE.test, np.nan, CASE.values.round(3))).add_prefix("c")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("s3")


@pytest.fixture(scope="module")
def env(folder):
    with minio(folder / "server") as env:
        TABLE.to_csv(folder / "table.csv", index=False)
        run_givdist("convert", folder / "table.csv", "s3://lab/x.zarr", env=env)
        yield env


def in_python(env, script):
    with running(
        sys.executable,
        "-c",
        f"import givdist\n{script}",
        env=env,
        stdout=-1,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        output = process.communicate(timeout=200)[0]
    assert process.returncode == 0, output
    return output


def objects(folder):
    return sorted(path.name for path in (folder / "server/lab").iterdir())


def test_a_detached_fit_goes_from_s3_to_s3_with_factors_in_scratch(env, folder):
    with Cluster(env=env) as cluster:
        env = env | {"GIVDIST_SCHEDULER": cluster.address}
        large = {"DASK_GIVDIST__DRIVER_LIMIT": "1000", "DASK_GIVDIST__BLOCK_SHAPE": "[100, 20]"}
        command = (
            "fit",
            "s3://lab/x.zarr",
            "-o",
            "s3://lab/model.zarr",
            "--rank",
            3,
            "--max-iter",
            5,
        )
        job = run_givdist(*command, "--detach", env=env | large).stdout.strip()
        run_givdist("status", job, "--wait", env=env)
        run_givdist(
            "complete",
            "s3://lab/model.zarr",
            "s3://lab/x.zarr",
            "-o",
            "s3://lab/filled.zarr",
            env=env,
        )
        wait_until(lambda: objects(folder) == ["filled.zarr", "model.zarr", "x.zarr"])
    in_python(
        env,
        f"import numpy, xarray; numpy.save('{folder}/v.npy', xarray.open_zarr('s3://lab/filled.zarr')['value'])",
    )
    expected = givdist.IntervalNMF(3, max_iter=5).fit(TABLE).complete(TABLE)["value"]
    np.testing.assert_allclose(np.load(folder / "v.npy"), expected, atol=1e-8)
    saved = b"".join(
        path.read_bytes() for path in (folder / "server/lab").rglob("*") if path.is_file()
    )
    assert env["AWS_SECRET_ACCESS_KEY"].encode() not in saved
    assert env["AWS_ACCESS_KEY_ID"].encode() not in saved


def test_no_credential_enters_a_task_graph(env):
    script = """
import cloudpickle, os, xarray
data = givdist.open_store("s3://lab/x.zarr")
bare = data.compute().drop_vars("column").drop_attrs()
bare.to_zarr("s3://lab/other/plain.zarr", consolidated=False)
model = givdist.IntervalNMF(2, max_iter=2).fit(data)
plain = givdist.open_store("s3://lab/other/plain.zarr")
sent = cloudpickle.dumps([model, model.complete(data), model.complete(plain)])
for name in ("AWS_SECRET_ACCESS_KEY", "AWS_ACCESS_KEY_ID"):
    print(os.environ[name].encode() in sent)
"""
    assert in_python(env, script) == "False\nFalse\n"


def test_overwriting_replaces_the_whole_store_and_a_failure_spares_it(env):
    script = """
import numpy as np
url = "s3://lab/other/y.zarr"
givdist.write_store(np.ones((2**20, 3)), url)
bad = givdist.from_bounds([[1.0]], [[1.0]]).chunk()
for data in (bad.assign(lo=bad.lo + 1), np.zeros((2, 2))):
    try:
        givdist.write_store(data, url, overwrite=True)
    except givdist.InputError:
        pass
    print(float(givdist.open_store(url).lo.values.sum()))
import s3fs
print(len(s3fs.S3FileSystem().glob("lab/other/y.zarr*/**/c/*/*")))
"""
    assert in_python(env, script).split() == ["3145728.0", "0.0", "3"]


def test_a_killed_fit_resumes_from_s3(env, folder):
    command = (
        "fit",
        "s3://lab/x.zarr",
        "-o",
        "s3://lab/other/m.zarr",
        "--rank",
        2,
        "--solver",
        "mu",
        "--tol",
        0,
    )
    with running(*GIVDIST, *command, "--max-iter", 10**7, env=env):
        wait_until(lambda: list(folder.glob("server/lab/other/m.zarr.checkpoint/2")))
    assert "resumed from a checkpoint" in run_givdist(*command, "--max-iter", 1, env=env).stdout
    assert not list(folder.glob("server/lab/other/m.zarr.*"))


@pytest.mark.parametrize("whose", ["client", "worker"])
@pytest.mark.parametrize("name", ["AWS_SECRET_ACCESS_KEY", "AWS_ACCESS_KEY_ID"])
def test_wrong_credentials_are_one_error_that_does_not_quote_them(env, tmp_path, whose, name):
    wrong = env | {name: "wrong-credential"}
    command = ("fit", "s3://lab/x.zarr", "-o", tmp_path / "model.zarr", "--rank", 2)
    if whose == "client":
        error = run_givdist(*command, env=wrong, fails=True).stderr
    else:
        with Cluster(workers=1, env=wrong) as cluster:
            error = run_givdist(
                *command, "--scheduler", cluster.address, env=env, fails=True
            ).stderr
    assert "Check the credentials" in error
    assert "wrong-credential" not in error
    assert not list(tmp_path.iterdir())


def test_a_wrong_key_or_bucket_is_named(env, tmp_path):
    for url in ("s3://lab/typo.zarr", "s3://typo/x.zarr"):
        error = run_givdist("fit", url, "-o", tmp_path / "model.zarr", env=env, fails=True).stderr
        assert error == f"Error: {url} does not exist. Check the path.\n"
