"""Clusters that are busy, empty or mixed."""

import os
import sys
import threading
from contextlib import ExitStack
from dataclasses import replace

import cloudpickle
import dask
import joblib
import numpy as np
import pytest
from distributed import Client, LocalCluster, worker_client
from sklearn.model_selection import GridSearchCV

import givdist
from benchmarks.workloads import planted
from givdist.nmf import candidates, selection
from givdist.runtime.executor import Executor
from givdist.runtime.progress import listening
from tests.servers import Cluster, wait_until, worker

CASE = planted(200, 12, 2, dtype=np.float64, exact=True)
LOOPBACK = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}


def paper(iterations=4):
    return givdist.IntervalNMF(2, solver="mu", max_iter=iterations, tol=0)


def within(seconds, work):
    """So that a hang is a failure."""
    ended = []
    thread = threading.Thread(target=lambda: ended.append(work()), daemon=True)
    thread.start()
    thread.join(seconds)
    assert ended, "it failed, or has not ended"
    return ended[0]


def test_a_grid_search_ends_though_its_fits_fill_every_thread(client):
    search = GridSearchCV(givdist.IntervalNMF(), {"n_components": [1, 2]}, cv=2, n_jobs=-1)

    def fit():
        with joblib.parallel_config(backend="dask"):
            return search.fit(CASE.values)

    assert within(120, fit).best_params_ == {"n_components": 2}


def test_a_task_uses_the_cluster_only_if_it_has_given_up_its_thread(client):
    model, data = paper(), CASE.data

    def seceding():
        with worker_client():
            model.fit(data)

    for task, alone in ((seceding, False), (lambda: model.fit(data) and None, True)):
        before = len(client.get_task_stream())
        client.submit(task, pure=False).result(60)
        assert (len(client.get_task_stream()) - before == 1) == alone


def test_an_adaptive_cluster_starts_a_worker_for_a_fit():
    expected = paper().fit(CASE.data).components_
    with (
        LocalCluster(n_workers=0, threads_per_worker=1, processes=False, **LOOPBACK) as cluster,
        Client(cluster),
    ):
        cluster.adapt(minimum=0, maximum=1, interval="100ms")
        np.testing.assert_allclose(paper().fit(CASE.data).components_, expected)
        wait_until(lambda: not cluster.workers)


def test_data_in_memory_outlasts_the_loss_of_every_worker():
    expected = paper().fit(CASE.data).components_
    with Cluster(workers=1) as cluster, Client(cluster.address, timeout=1) as client:
        # It comes after the time that Dask gives a scatter to find a worker.
        relief = threading.Timer(1, cluster.add_worker)

        def sabotage(event):
            if event.stage == "Fitting" and event.done == 2 and relief.ident is None:
                cluster.workers[0].kill()
                wait_until(lambda: not client.nthreads())
                relief.start()

        with listening(sabotage):
            found = paper().fit(CASE.data).components_
    assert len(cluster.workers) == 2
    np.testing.assert_allclose(found, expected)


def with_other_givdist(folder, source):
    """The environment of a process that first runs `source`."""
    (folder / "sitecustomize.py").write_text(source)
    return {"PYTHONPATH": os.pathsep.join([str(folder), *sys.path])}


NONE = "import sys; sys.modules['givdist'] = None"
OLDER = "import givdist; givdist.__version__ = '0.0.1'"


def test_a_scheduler_without_givdist_is_named(tmp_path):
    with (
        Cluster(workers=0, env=with_other_givdist(tmp_path, NONE)) as cluster,
        Client(cluster.address),
        dask.config.set({"givdist.worker-timeout": "1s"}),
        pytest.raises(givdist.ClusterError, match="The scheduler has no givdist"),
    ):
        paper().fit(CASE.data)


@pytest.mark.parametrize(("source", "has"), [(NONE, "no givdist"), (OLDER, "givdist 0.0.1")])
def test_a_worker_that_joins_a_fit_is_checked_too(client, scheduler, tmp_path, source, has):
    with ExitStack() as stack:

        def join(event):
            if event.stage == "Fitting" and event.done == 2 and len(client.nthreads()) == 2:
                stack.enter_context(worker(scheduler, env=with_other_givdist(tmp_path, source)))
                client.wait_for_workers(3)

        with listening(join), pytest.raises(givdist.ClusterError, match=f"worker at .* has {has}"):
            paper().fit(CASE.data)
    wait_until(lambda: len(client.nthreads()) == 2)


def test_a_candidate_travels_with_its_sample_and_not_the_whole_matrix(client, monkeypatch):
    data, sizes, run = planted(6000, 20, 2).data, [], Executor.map

    def weighing(self, function, items, shared, stage=None):
        sizes.append(len(cloudpickle.dumps(shared)))
        return run(self, function, items, shared, stage)

    monkeypatch.setattr(selection, "SAMPLE", replace(selection.SAMPLE, cells=6000))
    monkeypatch.setattr(Executor, "map", weighing)
    givdist.select_rank(data, [1, 2], likelihood="normal")
    assert 0 < max(sizes) < data.nbytes / 4


def test_workers_that_share_a_candidate_score_it_as_threads_do(scheduler, monkeypatch):
    monkeypatch.setattr(candidates, "ROUND_TRIP_WORK", 0)
    alone = givdist.select_rank(CASE.data, [2])
    with Client(scheduler), dask.config.set({"givdist.block-shape": (50, 12)}):
        monkeypatch.setattr(Executor, "map", None)
        shared = givdist.select_rank(CASE.data, [2])
    np.testing.assert_allclose(shared.scores, alone.scores, atol=1e-8)
