import threading
from concurrent.futures import ThreadPoolExecutor

import dask
import numpy as np
import pytest
from dask.task_spec import Task
from hypothesis import given
from hypothesis import strategies as st

import givdist
from benchmarks.workloads import planted
from givdist.runtime import passes
from givdist.runtime.plan import Resources
from givdist.runtime.read_ahead import read_ahead, runs
from givdist.runtime.threads import Executor


@given(st.integers(1, 5000), st.integers(1, 200))
def test_runs_hold_each_block_once_and_give_every_thread_a_like_share(blocks, threads):
    cut = [range(blocks)[run] for run in runs(blocks, threads)]
    assert [block for run in cut for block in run] == list(range(blocks))
    assert len(cut) == blocks or len(cut) % threads == 0
    assert max(1, max(map(len, cut)) - 1) <= min(map(len, cut))


def test_a_steps_reads_run_together_and_just_one_step_ahead():
    begun = [threading.Event() for _ in range(3)]
    together = threading.Barrier(2, timeout=30)

    def read(step):
        together.wait()
        begun[step].set()
        return step

    steps = [[Task(None, max, Task(None, read, n), Task(None, read, n)), "as is"] for n in range(3)]
    with ThreadPoolExecutor(4) as pool:
        values = read_ahead(steps, pool)
        assert next(values) == [0, "as is"]
        assert begun[1].wait(30)
        assert not begun[2].is_set()
        assert list(values) == [[1, "as is"], [2, "as is"]]


@pytest.mark.parametrize("large", [False, True])
def test_a_streamed_fit_gives_the_cached_answer(tmp_path, monkeypatch, large):
    givdist.write_store(planted(400, 20, 3, dtype=np.float64).data, tmp_path / "x.zarr")
    config = {"block-shape": (60, 20)} | ({"driver-limit": 1000} if large else {})
    with dask.config.set(givdist=config):
        expected = givdist.IntervalNMF(3, max_iter=3).fit(tmp_path / "x.zarr")
        monkeypatch.setattr(Executor, "resources", lambda _: Resources(2, 2**30, 0))
        if large:
            monkeypatch.setattr(passes, "FEW_VALUES", 0)
        found = givdist.IntervalNMF(3, max_iter=3).fit(tmp_path / "x.zarr")
    np.testing.assert_allclose(found.components_, expected.components_, atol=1e-9)
    np.testing.assert_allclose(found.row_factors_, expected.row_factors_, atol=1e-9)
