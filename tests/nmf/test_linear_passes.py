"""At a high rank most passes are linear. A fit by Newton passes alone is the oracle."""

import dask
import numpy as np
import pytest

import givdist
from benchmarks.workloads import planted
from givdist.nmf.solvers import newton
from givdist.runtime.progress import listening

RANK = 6
CASE = planted(400, 150, RANK, dtype=np.float64)


@pytest.fixture
def linear_passes(monkeypatch):
    """They begin at this small rank, and are listed as they are made."""
    made, make = [], newton.LinearSweep.of
    monkeypatch.setattr(newton, "LINEAR_FROM", RANK)
    monkeypatch.setattr(newton.LinearSweep, "of", lambda *given: made.append(1) or make(*given))
    return made


def table(kind):
    lo, hi, mask = (each.copy() for each in CASE.bounds)
    if kind == "panels":
        mask[:200, :60] = mask[200:, 90:] = False
    if kind == "thin rows and columns":
        mask[:20, 3:] = mask[3:, :5] = mask[7] = mask[:, 9] = False
    if kind == "typo":
        lo[5, 5], hi[5, 5], mask[5, 5] = 5000, 5000, True
    if kind == "log":
        lo, hi = np.exp(lo / 4), np.exp(hi / 4)
    return givdist.from_bounds(lo, hi, mask)


@pytest.mark.parametrize("kind", ["plain", "panels", "thin rows and columns", "typo", "log"])
def test_they_lead_to_the_fit_that_newton_passes_find(kind, request):
    def error():
        model = givdist.IntervalNMF(RANK, scale="log" if kind == "log" else "linear").fit(data)
        fitted = model.row_factors_ @ model.components_ + model.offset_
        assert model.converged_
        return np.median(abs(fitted * (4 if kind == "log" else 1) - CASE.noiseless)[CASE.test])

    data = table(kind)
    by_newton, made = error(), request.getfixturevalue("linear_passes")
    assert error() < 1.02 * by_newton and len(made) >= 4


def test_blocks_and_a_checkpoint_leave_them_as_they_are(linear_passes, tmp_path):
    def stop(event):
        if event.stage == "Fitting" and event.done == 3:
            raise KeyboardInterrupt

    model = givdist.IntervalNMF(RANK, likelihood="normal", checkpoint=tmp_path / "state")
    whole, count = model.fit(CASE.data).components_, len(linear_passes)
    with dask.config.set({"givdist.block-shape": (150, 150)}):
        with listening(stop), pytest.raises(KeyboardInterrupt):
            model.fit(CASE.data)
        np.testing.assert_allclose(model.fit(CASE.data).components_, whole, atol=1e-6)
    assert len(linear_passes) == 2 * count
