import dask
import numpy as np
import pytest
import xarray as xr
from distributed import Client, Event

import givdist
from benchmarks.workloads import planted
from examples import laptop_to_cluster
from tests.servers import Cluster, call_givdist, run_givdist, wait_until

DATA = planted(200, 30, 3, dtype=np.float64).data


@pytest.fixture
def store(tmp_path):
    givdist.write_store(DATA, tmp_path / "x.zarr")
    return tmp_path / "x.zarr"


@pytest.fixture(scope="module")
def lone_worker():
    with Cluster(workers=1) as cluster:
        yield cluster.address


def paper(iterations):
    return givdist.IntervalNMF(3, solver="mu", max_iter=iterations, tol=0)


def iteration(job):
    progress = job.status().progress
    return int(progress.split()[-1]) if progress.startswith("Fitting") else 0


def test_a_job_outlives_its_client_on_one_single_threaded_worker(lone_worker, store, tmp_path):
    with Client(lone_worker):
        before = [each.id for each in givdist.list_jobs()]
        job_id = givdist.submit(givdist.IntervalNMF(), store, tmp_path / "model.zarr").id
    with Client(lone_worker):
        status = givdist.get_job(job_id).wait(120)
        assert [each.id for each in givdist.list_jobs()] == [*before, job_id]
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


def test_jobs_that_share_a_worker_keep_their_own_settings(lone_worker, store, tmp_path):
    class AfterBothHaveBegun(givdist.IntervalNMF):
        def fit_and_save(self, X, path, overwrite=False):
            Event(path).set()
            for name in ("one", "two"):
                Event(str(tmp_path / f"{name}.zarr")).wait(60)
            return super().fit_and_save(X, path, overwrite)

    jobs = []
    with Client(lone_worker):
        for name in ("one", "two"):
            config = {"scratch": tmp_path / name, "driver-limit": 1000}
            with dask.config.set(givdist=config):
                model = AfterBothHaveBegun(3, max_iter=1)
                jobs.append(givdist.submit(model, store, tmp_path / f"{name}.zarr"))
        for job in jobs:
            job.wait(120)
    # Each folder is made by the first scratch store in it, and is left empty.
    assert [list((tmp_path / name).iterdir()) for name in ("one", "two")] == [[], []]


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
        (paper(5), store, store / "model.zarr", "inside an input"),
        (paper(5).set_params(checkpoint=tmp_path / "m"), store, tmp_path / "m", "overlap"),
    ]:
        with pytest.raises(givdist.InputError, match=message):
            givdist.submit(estimator, source, output)
    with pytest.raises(givdist.InputError, match="no job 'typo'"):
        givdist.get_job("typo")


def test_jobs_need_a_cluster(store, tmp_path):
    with pytest.raises(givdist.ClusterError, match="Jobs run on a cluster"):
        givdist.submit(paper(5), store, tmp_path / "model.zarr")


def test_detach_status_and_cancel_from_the_command_line(
    scheduler, store, tmp_path, monkeypatch, capsys
):
    def printed(*arguments):
        call_givdist(*arguments)
        return capsys.readouterr().out.strip()

    monkeypatch.setenv("GIVDIST_SCHEDULER", scheduler)
    monkeypatch.chdir(tmp_path)
    command = ("fit", "x.zarr", "-o", "model.zarr", "--rank", 3, "--solver", "mu", "--tol", 0)
    job_id = printed(*command, "--max-iter", 10**6, "--detach")
    wait_until(lambda: list(tmp_path.glob("model.zarr.checkpoint/[0-9]")))
    wait_until(lambda: f"{job_id}  running (Fitting, iteration" in printed("status"))
    with pytest.raises(givdist.JobError, match="Another process is writing"):
        printed("status", printed(*command, "--detach"), "--wait")
    assert printed("cancel", job_id).startswith(f"{job_id}  cancelled")
    assert not (tmp_path / "model.zarr").exists()

    job_id = printed(*command, "--max-iter", 1, "--detach")
    assert "resumed from a checkpoint" in run_givdist("status", job_id, "--wait").stdout
    assert givdist.load_model(tmp_path / "model.zarr").n_iter_ > 1


def test_the_example_goes_from_laptop_to_cluster(client, scheduler, tmp_path, capsys):
    laptop_to_cluster.main(tmp_path, scheduler)
    assert "Rank 4, chosen by held-out cells" in capsys.readouterr().out
    filled, cells = xr.open_zarr(tmp_path / "filled.zarr"), xr.open_zarr(tmp_path / "cells.zarr")
    assert ((filled["value"] >= 0) & (filled["value"] <= cells["hi"])).all()
