import gc
import tracemalloc

import dask
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import givdist
from benchmarks.workloads import planted, planted_records
from givdist.likelihoods.normal import Normal
from givdist.nmf.spec import Spec
from givdist.runtime.plan import Layout, Resources, plan_blocks
from givdist.store.arrays import chunk_shape


@settings(max_examples=200)
@given(
    st.integers(1, 10**6),
    st.integers(1, 10**5),
    st.integers(1, 32),
    st.integers(1, 64),
    st.booleans(),
    st.booleans(),
)
def test_blocks_cover_the_matrix_in_whole_units(height, width, rank, threads, stored, sparse):
    unit = chunk_shape((height, width)) if stored else (1, 1)
    starts = np.arange(height + 1) * min(width, 30) if sparse else None
    layout = Layout((height, width), 4, unit, starts)
    plan = plan_blocks(
        layout, Spec(rank, False, True, Normal(np.inf)).cost, Resources(threads, 2**28, 0)
    )
    for cuts, size, step, least in zip(
        (plan.bands, plan.strips), (height, width), plan.unit, unit, strict=True
    ):
        assert [part.start for part in cuts] == [0, *(part.stop for part in cuts[:-1])]
        assert cuts[-1].stop == size
        assert all(
            part.start < part.stop and part.start % step == part.start % least == 0 for part in cuts
        )


@given(st.integers(50_000, 10**6), st.integers(2, 4))
def test_threads_get_about_equal_shares_of_a_store(height, threads):
    layout = Layout((height, 1000), 4, chunk_shape((height, 1000)))
    bands = plan_blocks(
        layout, Spec(12, False, True, Normal(np.inf)).cost, Resources(threads, 2**31, 0)
    ).bands
    shares = [sum(band.stop - band.start for band in bands[n::threads]) for n in range(threads)]
    assert max(shares) < 1.1 * height / threads


def test_a_very_wide_matrix_is_split_by_columns():
    layout = Layout((2000, 500_000), 4, chunk_shape((2000, 500_000)))
    plan = plan_blocks(layout, Spec(12, False, True, Normal(np.inf)).cost, Resources(2, 2**28, 0))
    assert len(plan.strips) > 50
    assert plan.bands[0].stop * plan.strips[0].stop < 2**23


def test_a_plan_that_cannot_fit_is_refused_with_its_needs():
    with (
        dask.config.set({"givdist.memory": "40MB"}),
        pytest.raises(givdist.ClusterError, match=r"needs \d+\.\d+ MiB"),
    ):
        givdist.IntervalNMF(64).fit(planted(200, 300, 2).data)


@pytest.mark.parametrize("shape", [(60_000, 200), (300, 40_000)])
def test_a_store_larger_than_memory_is_streamed_within_it(tmp_path, monkeypatch, shape):
    from dataclasses import replace

    from givdist.nmf import fitting
    from givdist.store import arrays

    monkeypatch.setattr(arrays, "CHUNK_CELLS", 2**17)
    monkeypatch.setattr(arrays, "CHUNK_COLUMNS", 512)
    monkeypatch.setattr(fitting, "SAMPLE", replace(fitting.SAMPLE, cells=2**17))
    case = planted(*shape, 3)
    givdist.write_store(case.data, tmp_path / "x.zarr")
    expected = givdist.IntervalNMF(3, max_iter=2).fit(case.data)
    memory = case.data.nbytes // 2
    with dask.config.set({"givdist.memory": memory, "num_workers": 1}):
        tracemalloc.start()
        model = givdist.IntervalNMF(3, max_iter=2).fit(tmp_path / "x.zarr")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < memory
    np.testing.assert_allclose(model.components_, expected.components_, atol=5e-3)


def test_a_sparse_fit_costs_what_its_records_do(tmp_path):
    row, column, values, _ = planted_records(100_000, 20_000, 2, 300_000)
    data = givdist.from_triplets(row, column, values, shape=(100_000, 20_000))
    givdist.write_store(data, tmp_path / "x.zarr")
    assert sum(file.stat().st_size for file in tmp_path.rglob("*")) < 25 * len(values)
    few = givdist.from_triplets(*planted_records(100, 20, 2, 600)[:3])
    givdist.IntervalNMF(2, max_iter=1).fit(few).complete(few).compute()  # compiles
    tracemalloc.start()
    for likelihood in ("auto", "normal"):
        model = givdist.IntervalNMF(2, likelihood=likelihood, max_iter=3).fit(tmp_path / "x.zarr")
        corner = model.complete(data)["value"][:3, :4].values
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 250 * 2**20
    np.testing.assert_allclose(corner, model.predict_cells(*np.indices((3, 4))), rtol=1e-5)


@pytest.mark.parametrize("threads", [1, 2, 3, 16])
@pytest.mark.parametrize("shape", [(30, 30), (2000, 40)])
def test_a_small_matrix_is_one_block_and_so_needs_no_scheduler(shape, threads):
    plan = plan_blocks(
        Layout(shape, 8),
        Spec(6, False, True, Normal(np.inf)).cost,
        Resources(threads, 2**30, 2**30),
    )
    assert (len(plan.bands), len(plan.strips)) == (1, 1)


@pytest.mark.parametrize("options", [{}, {"scale": "log"}, {"solver": "mu"}])
@pytest.mark.parametrize("where", ["threads", "cluster"])
def test_large_factors_stay_in_a_store(request, tmp_path, options, where):
    data = givdist.from_bounds(*[planted(400, 30, 3, dtype=np.float64).values + 1] * 2)
    settings = {"n_components": 3, "max_iter": 6} | options
    expected = givdist.IntervalNMF(**settings).fit(data)
    if where == "cluster":
        request.getfixturevalue("client")
    (tmp_path / "scratch").mkdir()
    config = {"driver-limit": 1000, "block-shape": (150, 20), "scratch": str(tmp_path / "scratch")}
    with dask.config.set(givdist=config):
        model = givdist.IntervalNMF(**settings).fit(data)
        model.save(tmp_path / "model.zarr")
        loaded = givdist.load_model(tmp_path / "model.zarr")
        xr_values = [each.complete(data * 1)["value"] for each in (loaded, expected)]
    np.testing.assert_allclose(*xr_values)
    for each in (model, loaded):
        assert dask.is_dask_collection(each.row_factors_)
        np.testing.assert_allclose(
            each.row_factors_.compute(scheduler="sync"), expected.row_factors_, atol=1e-8
        )
        np.testing.assert_allclose(
            each.predict_cells([399, 3, 3], [1, 2, 3]),
            expected.predict_cells([399, 3, 3], [1, 2, 3]),
        )
    del model, each
    gc.collect()
    assert not list((tmp_path / "scratch").iterdir())
