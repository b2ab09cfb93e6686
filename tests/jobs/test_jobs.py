import numpy as np
import pytest
import xarray as xr
from distributed import Client

import givdist
from benchmarks.workloads import planted
from examples import laptop_to_cluster
from tests.servers import Cluster, run_givdist, wait_until

DATA = planted(200, 30, 3, dtype=np.float64).data


@pytest.fixture
def store(tmp_path):
    givdist.write_store(DATA, tmp_path / "x.zarr")
    return tmp_path / "x.zarr"


def paper(iterations):
    return givdist.IntervalNMF(3, solver="mu", max_iter=iterations, tol=0)


def iteration(job):
    progress = job.status().progress
    return int(progress.split()[-1]) if progress.startswith("Fitting") else 0


def test_a_job_outlives_its_client_on_one_single_threaded_worker(store, tmp_path):
    with Cluster(workers=1) as cluster:
        with Client(cluster.address):
            job_id = givdist.submit(givdist.IntervalNMF(), store, tmp_path / "model.zarr").id
        with Client(cluster.address):
            status = givdist.get_job(job_id).wait(120)
            assert [each.id for each in givdist.list_jobs()] == [job_id]
    assert (status.state, status.attempts) == ("finished", 1)
    expected = givdist.IntervalNMF().fit(DATA)
    assert status.message == expected.summary()
    np.testing.assert_allclose(
        givdist.load_model(tmp_path / "model.zarr").components_, expected.components_, atol=1e-8
    )


def test_a_job_survives_the_loss_of_more_drivers_than_dask_allows(store, tmp_path):
    env = {"DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES": "1"}
    with Cluster(workers=1, env=env) as cluster, Client(cluster.address):
        job = givdist.submit(paper(300), store, tmp_path / "model.zarr")
        wait_until(lambda: list(tmp_path.glob("model.zarr.checkpoint/[0-9]")))
        for attempt in (2, 3):
            cluster.workers[-1].terminate()
            cluster.add_worker()
            wait_until(lambda n=attempt: job.status().attempts == n)
            first = wait_until(lambda: iteration(job))
            wait_until(lambda first=first: iteration(job) > first + 5)
        status = job.wait(200)
    assert "resumed from a checkpoint" in status.message
    assert (status.attempts, status.progress) == (3, "")  # no lost driver's progress lingers
    found = givdist.load_model(tmp_path / "model.zarr")
    np.testing.assert_allclose(found.components_, paper(300).fit(DATA).components_, rtol=1e-8)


def test_a_failure_is_recorded_with_its_cause(client, store, tmp_path):
    job = givdist.submit(givdist.IntervalNMF(scale="log"), store, tmp_path / "model.zarr")
    with pytest.raises(givdist.JobError, match="has no logarithm"):
        job.wait(60)
    assert job.status().state == "failed"
    assert list(tmp_path.iterdir()) == [store]


def test_what_can_be_refused_at_once_is(client, store, tmp_path):
    for estimator, source, output, message in [
        (paper(0), store, tmp_path / "model.zarr", "max_iter"),
        (paper(5), tmp_path / "typo.zarr", tmp_path / "model.zarr", "does not exist"),
        (paper(5), store, store, "already exists"),
    ]:
        with pytest.raises(givdist.InputError, match=message):
            givdist.submit(estimator, source, output)
    with pytest.raises(givdist.InputError, match="no job 'typo'"):
        givdist.get_job("typo")


def test_jobs_need_a_cluster(store, tmp_path):
    with pytest.raises(givdist.ClusterError, match="Jobs run on a cluster"):
        givdist.submit(paper(5), store, tmp_path / "model.zarr")


def test_detach_status_and_cancel_from_the_command_line(client, scheduler, store, tmp_path):
    env = {"GIVDIST_SCHEDULER": scheduler}
    command = (
        "fit",
        "x.zarr",
        "-o",
        "model.zarr",
        "--rank",
        3,
        "--solver",
        "mu",
        "--tol",
        0,
        "--detach",
    )
    job_id = run_givdist(*command, "--max-iter", 10**6, env=env, cwd=tmp_path).stdout.strip()
    wait_until(lambda: list(tmp_path.glob("model.zarr.checkpoint/[0-9]")))
    assert f"{job_id}  running (Fitting, iteration" in run_givdist("status", env=env).stdout
    assert run_givdist("cancel", job_id, env=env).stdout.startswith(f"{job_id}  cancelled")
    assert not (tmp_path / "model.zarr").exists()

    job_id = run_givdist(*command, "--max-iter", 1, env=env, cwd=tmp_path).stdout.strip()
    assert "resumed from a checkpoint" in run_givdist("status", job_id, "--wait", env=env).stdout
    assert givdist.load_model(tmp_path / "model.zarr").n_iter_ > 1


def test_the_example_goes_from_laptop_to_cluster(client, scheduler, tmp_path, capsys):
    laptop_to_cluster.main(tmp_path, scheduler)
    assert "Rank 4, chosen by held-out cells" in capsys.readouterr().out
    filled, cells = xr.open_zarr(tmp_path / "filled.zarr"), xr.open_zarr(tmp_path / "cells.zarr")
    assert ((filled["value"] >= 0) & (filled["value"] <= cells["hi"])).all()
