import dask
import numpy as np
import pytest

import givdist
from benchmarks.workloads import planted
from givdist.runtime import checkpoint
from givdist.runtime.progress import listening

DATA = planted(120, 30, 3, dtype=np.float64).data


def interrupted(model, after, error=KeyboardInterrupt, data=DATA):
    def stop(event):
        if event.stage == "Fitting" and event.done == after:
            raise error

    with listening(stop), pytest.raises(error):
        model.fit(data)
    return model


@pytest.mark.parametrize(
    "options", [{}, {"n_components": 3, "solver": "mu"}, {"init": "random", "random_state": 3}]
)
@pytest.mark.parametrize("large", [False, True])
def test_an_interrupted_fit_resumes_to_the_undisturbed_answer(
    tmp_path, monkeypatch, options, large
):
    options = {"max_iter": 9, "tol": 0} | options
    expected = givdist.IntervalNMF(**options).fit(DATA)
    model = givdist.IntervalNMF(checkpoint=tmp_path / "state", **options)
    config = {"driver-limit": 1000, "block-shape": (50, 30)} if large else {}
    if large:
        monkeypatch.setattr(checkpoint, "SHARE_OF_TIME", 1e9)
    with dask.config.set(givdist=config):
        interrupted(interrupted(model, 3), 6).fit(DATA.chunk(row=11))
    assert "resumed from a checkpoint at iteration 6" in model.summary()
    np.testing.assert_allclose(model.history_["objective"], expected.history_["objective"])
    np.testing.assert_allclose(np.asarray(model.row_factors_), expected.row_factors_, atol=1e-8)
    assert not (tmp_path / "state").exists()


def test_a_checkpoint_from_other_data_or_settings_is_refused_and_kept(tmp_path):
    model = interrupted(givdist.IntervalNMF(3, checkpoint=tmp_path / "state"), 2)
    changed = DATA.copy(deep=True)
    changed["mask"][7, 7] = ~changed["mask"][7, 7]
    for other in (changed, DATA.isel(row=[1, 0, *range(2, 120)])):
        with pytest.raises(givdist.InputError, match="differs in data"):
            model.fit(other)
    with pytest.raises(givdist.InputError, match="differs in rank, noise"):
        givdist.IntervalNMF(2, noise="shared", checkpoint=tmp_path / "state").fit(DATA)
    assert "resumed" in model.fit(DATA).summary()


def test_a_damaged_checkpoint_is_an_error(tmp_path):
    model = interrupted(givdist.IntervalNMF(3, checkpoint=tmp_path / "state"), 2)
    next(tmp_path.glob("state/*/rows/c/0/0")).unlink()
    with pytest.raises(givdist.StoreError, match="is missing"):
        model.fit(DATA)


def test_a_checkpoint_never_takes_the_place_of_something_else(tmp_path):
    givdist.write_store(DATA, tmp_path / "x.zarr")
    for place in (tmp_path / "x.zarr", tmp_path):
        with pytest.raises(givdist.StoreError, match="is not a"):
            givdist.IntervalNMF(3, checkpoint=place).fit(DATA)
    assert givdist.open_store(tmp_path / "x.zarr").sizes == DATA.sizes
