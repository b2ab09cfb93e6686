import dask
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import givdist
from benchmarks.transcription import Transcription
from benchmarks.workloads import planted

CASE = planted(90, 40, 3, dtype=np.float64)
PAPER = Transcription(*CASE.bounds)
START = PAPER.start(4)
EXPECTED = PAPER.run(*START, 25)


def fit_from_start(data, start=START, iterations=25):
    a, b, tau = start
    model = givdist.IntervalNMF(a.shape[1], solver="mu", init="custom", max_iter=iterations, tol=0)
    return model.fit(data, W=a, H=b.T, precision=tau)


def assert_is_the_papers(model, tolerance=1e-8):
    np.testing.assert_allclose(model.row_factors_, EXPECTED[0], rtol=tolerance)
    np.testing.assert_allclose(model.components_, EXPECTED[1].T, rtol=tolerance)
    assert model.precision_ == pytest.approx(EXPECTED[2], rel=tolerance)
    assert model.history_["objective"].iloc[-1] == pytest.approx(
        PAPER.objective(*EXPECTED), rel=tolerance
    )
    assert model.n_iter_ == 25


@given(st.integers(20, 90), st.integers(10, 40), st.sampled_from(["memory", "dask"]))
def test_any_blocks_give_the_papers_answer(rows, columns, home):
    data = CASE.data.chunk(row=columns, column=rows) if home == "dask" else CASE.data
    with dask.config.set({"givdist.block-shape": (rows, columns)}):
        assert_is_the_papers(fit_from_start(data))


@pytest.mark.parametrize("blocks", [None, (32, 40), (50, 17)])
@pytest.mark.parametrize("home", ["memory", "dask", "store"])
def test_a_cluster_gives_the_papers_answer(client, tmp_path, blocks, home):
    data = {
        "memory": CASE.data,
        "dask": CASE.data.chunk(row=13, column=7),
        "store": tmp_path / "x.zarr",
    }
    givdist.write_store(CASE.data, data["store"])
    with dask.config.set({"givdist.block-shape": blocks}):
        assert_is_the_papers(fit_from_start(data[home]))


@pytest.mark.parametrize("blocks", [None, (50, 17)])
def test_the_sparse_layout_gives_the_papers_answer(blocks):
    lo, hi, mask = CASE.bounds
    order = np.random.default_rng(0).permutation(mask.sum())
    records = (array[order] for array in (*np.nonzero(mask), lo[mask], hi[mask]))
    with dask.config.set({"givdist.block-shape": blocks}):
        assert_is_the_papers(fit_from_start(givdist.from_triplets(*records, shape=mask.shape)))


@pytest.mark.parametrize("where", ["threads", "cluster"])
def test_sums_added_in_a_tree_give_the_papers_answer(request, monkeypatch, where):
    monkeypatch.setattr("givdist.runtime.passes.FEW_VALUES", 0)
    if where == "cluster":
        request.getfixturevalue("client")
    with dask.config.set({"givdist.block-shape": (15, 40)}):
        assert_is_the_papers(fit_from_start(CASE.data))


def test_float32_data_is_fitted_in_float32():
    lo, hi, mask = CASE.bounds
    model = fit_from_start(givdist.from_bounds(lo.astype("f4"), hi.astype("f4"), mask))
    assert model.components_.dtype == model.row_factors_.dtype == np.float32
    assert_is_the_papers(model, 1e-4)


def test_below_a_limit_means_from_zero():
    lo, hi, mask = CASE.bounds
    assert_is_the_papers(
        fit_from_start(givdist.from_bounds(np.where((lo == 0) & (hi > 0), -np.inf, lo), hi, mask))
    )


def test_complete_and_score_are_the_papers_equations():
    model, (a, b, tau) = fit_from_start(CASE.data), EXPECTED
    mask = CASE.bounds[2]
    expected = np.where(mask, PAPER.moments(a @ b.T, tau)[0], a @ b.T)
    np.testing.assert_allclose(model.complete(CASE.data)["value"], expected, rtol=1e-8)
    assert model.score(CASE.data) == pytest.approx(-PAPER.objective(a, b, tau) / mask.sum())


@given(
    st.integers(0, 10**6),
    st.integers(2, 30),
    st.integers(2, 30),
    st.integers(1, 5),
    st.integers(-9, 9),
)
def test_the_objective_never_rises(seed, rows, columns, rank, power):
    lo, hi, mask = planted(rows, columns, 2, seed, dtype=np.float64).bounds
    mask[0, 0] = True
    data = givdist.from_bounds(lo * 10.0**power, hi * 10.0**power, mask)
    model = givdist.IntervalNMF(rank, solver="mu", max_iter=40, tol=0, random_state=seed).fit(data)
    objective = model.history_["objective"].to_numpy()
    # Where the fit becomes exact, a residual's rounding is magnified by the precision.
    assert (np.diff(objective) <= 1e-9 * abs(objective[1:]) + 1e-6).all()


def test_a_negative_cell_points_to_the_default_solver():
    with pytest.raises(
        givdist.InputError, match=r"row 1, column 0: -2 is negative.*default solver"
    ):
        givdist.IntervalNMF(1, solver="mu").fit([[1.0, 2.0], [-2.0, 3.0]])
