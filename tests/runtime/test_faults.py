"""Real processes, killed at bad moments."""

import shutil
import signal
import subprocess
import sys

import dask
import numpy as np
import pytest
import xarray as xr
from distributed import Client

import givdist
from benchmarks import imputation
from benchmarks.workloads import planted
from givdist.runtime.progress import listening
from tests.forking import forked
from tests.servers import (
    GIVDIST,
    Cluster,
    call_givdist,
    free_port,
    run_givdist,
    running,
    wait_until,
)

DATA = planted(600, 50, 3, dtype=np.float64).data
SAVING_OFTEN = """
import givdist.cli.main, givdist.runtime.checkpoint
givdist.runtime.checkpoint.SHARE_OF_TIME = 1
givdist.cli.main.main()
"""


@pytest.fixture
def store(tmp_path):
    givdist.write_store(DATA, tmp_path / "x.zarr")
    return tmp_path / "x.zarr"


def undisturbed(iterations):
    return givdist.IntervalNMF(3, solver="mu", max_iter=iterations, tol=0).fit(DATA)


def fit_command(store, iterations):
    output = store.with_name("model.zarr")
    return (
        "fit",
        store,
        "-o",
        output,
        "--rank",
        3,
        "--solver",
        "mu",
        "--max-iter",
        iterations,
        "--tol",
        0,
    )


def finished_states(store):
    return [path for path in store.parent.glob("model.zarr.checkpoint/*") if path.name.isdigit()]


def assert_resumes(store, capsys, *flags):
    """The command goes a few iterations past its checkpoint, to the undisturbed answer."""
    copy = shutil.copytree(store.with_name("model.zarr.checkpoint"), store.with_name("copy"))
    saved = givdist.IntervalNMF(3, solver="mu", max_iter=1, checkpoint=copy).fit(store).n_iter_
    call_givdist(*fit_command(store, saved + 5), *flags)
    assert f"resumed from a checkpoint at iteration {saved}" in capsys.readouterr().out.replace(
        ",", ""
    )
    model = givdist.load_model(store.with_name("model.zarr"))
    np.testing.assert_allclose(
        model.components_, undisturbed(saved + 5).components_, rtol=1e-7, atol=1e-12
    )
    assert sorted(path.name for path in store.parent.iterdir()) == ["model.zarr", "x.zarr"]


@pytest.mark.parametrize("home", ["memory", "store and scratch", "joined blocks"])
def test_workers_may_die_and_join_and_no_iteration_is_replayed(store, tmp_path, home, monkeypatch):
    if home != "joined blocks":
        monkeypatch.setattr("givdist.runtime.passes.MOST_JOINED", 1)
    config = {"block-shape": (200, 50)}
    if home != "memory":
        config |= {"driver-limit": 1000, "scratch": str(tmp_path)}
    with Cluster() as cluster, Client(cluster.address) as client, dask.config.set(givdist=config):
        client.wait_for_workers(2)

        def sabotage(event):
            if event.stage == "Fitting" and event.done in plan:
                plan.remove(event.done)
                cluster.add_worker()
                cluster.workers.pop(0).kill()

        plan = [8, 14]
        with listening(sabotage):
            model = givdist.IntervalNMF(3, solver="mu", max_iter=20, tol=0)
            model.fit(DATA if home == "memory" else store)
        groups = client.run_on_scheduler(
            lambda dask_scheduler: dask_scheduler.task_prefixes["whole_rows"].state_counts[
                "processing"
            ]
        )
    assert not plan
    # Three blocks in each of 21 passes, and at most a pass again for each death.
    # Joined, they make a task for each worker that there is.
    assert 21 <= groups < 63 if home == "joined blocks" else 63 <= groups <= 69
    np.testing.assert_allclose(
        np.asarray(model.row_factors_), undisturbed(20).row_factors_, rtol=1e-9
    )


@pytest.mark.parametrize("moment", ["between saves", "during a save", "ctrl-c"])
def test_a_stopped_command_resumes(store, capsys, moment):
    command = fit_command(store, 10**7)
    eager = (sys.executable, "-c", SAVING_OFTEN)
    with running(*eager, *command, stderr=subprocess.PIPE, text=True) as process:
        wait_until(lambda: finished_states(store))
        if moment == "during a save":
            wait_until(lambda: list(store.parent.glob("model.zarr.checkpoint/*.partial")), pause=0)
        process.send_signal(signal.SIGINT if moment == "ctrl-c" else signal.SIGKILL)
        assert "Traceback" not in process.communicate(timeout=20)[1]
        assert process.returncode
    assert not store.with_name("model.zarr").exists()
    assert_resumes(store, capsys)


def test_a_fit_resumes_on_a_new_cluster_when_its_scheduler_dies(store, scheduler, capsys):
    command = fit_command(store, 10**7)
    with (
        Cluster(workers=1) as cluster,
        running(
            *GIVDIST, *command, "--scheduler", cluster.address, stderr=subprocess.PIPE, text=True
        ) as process,
    ):
        wait_until(lambda: finished_states(store))
        cluster.scheduler.kill()
        error = process.communicate(timeout=60)[1]
    assert error == "Error: The connection to the scheduler was lost.\n"
    assert_resumes(store, capsys, "--scheduler", scheduler)


@pytest.mark.parametrize("replacing", [False, True])
def test_a_killed_write_is_plainly_unfinished_and_spares_the_old_store(store, replacing):
    if not replacing:
        shutil.rmtree(store)
    script = (
        "import sys, dask.array as da, givdist; x = da.ones((10**7, 100), chunks=(10**4, 100));"
        "givdist.write_store(givdist.from_bounds(x, x), sys.argv[1], overwrite=True)"
    )
    with forked("-c", script, store):
        wait_until(lambda: list(store.parent.glob("*.partial/mask/c/*")))
    if replacing:
        np.testing.assert_array_equal(givdist.open_store(store)["mask"], DATA["mask"])
    else:
        with pytest.raises(givdist.StoreError, match="unfinished"):
            givdist.open_store(store)
    givdist.write_store(DATA, store, overwrite=replacing)
    assert list(store.parent.iterdir()) == [store]


def test_an_unreachable_scheduler_is_one_error(store):
    address = f"tcp://127.0.0.1:{free_port()}"
    env = {"DASK_GIVDIST__CONNECT_TIMEOUT": "1s"}
    done = run_givdist(*fit_command(store, 5), "--scheduler", address, fails=True, env=env)
    assert done.stderr.startswith(f"Error: Cannot reach a scheduler at {address}")


def test_a_damaged_chunk_met_by_a_worker_is_one_error(store, scheduler):
    (store / "hi/c/0/0").write_bytes(b"rubbish")
    done = run_givdist(*fit_command(store, 5), "--scheduler", scheduler, fails=True)
    assert (
        done.stderr == f"Error: {store}/hi is damaged: a chunk fails its checksum. "
        "Restore the store or write it again.\n"
    )


def test_workers_that_cannot_do_the_work_are_named_at_once(store):
    with Cluster(workers=0) as cluster, Client(cluster.address) as client:
        with (
            dask.config.set({"givdist.worker-timeout": "0.2s"}),
            pytest.raises(givdist.ClusterError, match="no worker"),
        ):
            givdist.IntervalNMF(1).fit(store)
        cluster.add_worker()
        client.wait_for_workers(1)

        def hide(path):
            import os

            exists = os.path.exists
            os.path.exists = lambda other: exists(other) and other != path

        client.run(hide, str(store / "lo"))
        with pytest.raises(givdist.ClusterError, match=r"cannot see .*x\.zarr"):
            givdist.IntervalNMF(1).fit(store)
        client.run(lambda: setattr(__import__("givdist"), "__version__", "0.0.1"))
        with pytest.raises(givdist.ClusterError, match=r"has givdist 0\.0\.1, but this client has"):
            givdist.IntervalNMF(1).fit(DATA)


def test_a_detached_imputation_survives_the_loss_of_a_worker(tmp_path):
    gappy = imputation.with_gaps(imputation.curved(1500, 6), 0.1)
    givdist.write_store(gappy, tmp_path / "x.zarr")
    with Cluster() as cluster, Client(cluster.address) as client:
        client.wait_for_workers(2)
        command = ("impute", "x.zarr", "-o", "filled.zarr", "--scheduler", cluster.address)
        job = givdist.get_job(run_givdist(*command, "--detach", cwd=tmp_path).stdout.strip())
        # The driver, and a task of its own on each worker.
        wait_until(lambda: sum(map(len, client.processing().values())) > 2)
        cluster.workers[0].kill()
        job.wait(120)
    expected = givdist.NeuralImputer().fit_transform(gappy)
    np.testing.assert_allclose(xr.open_zarr(tmp_path / "filled.zarr")["value"], expected, atol=1e-6)
