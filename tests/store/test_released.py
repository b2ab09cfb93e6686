"""Groups that a release wrote must open, whole, in every later one.

`released/N.tar.gz` holds format version N. Running this module writes the current one.
"""

import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import givdist
from givdist.runtime.progress import listening

RELEASED = Path(__file__).with_name("released")
TABLE = pd.DataFrame(
    {
        "site": [f"s{n:02}" for n in range(12)],
        "place": ["Ulm", "Pau"] * 6,
        "lead": ["<2", "<2", 3.1, 3.9, 5.2, None, 7.1, 7.8, 9.3, "9-11", 11.2, ">11"],
        "zinc": [11, 19, 32, 41, 48, 61, None, 79, 92, 99, 108, 121],
        "iron": [2.2, 3.9, 6.1, 8.3, 9.8, 12.1, 14.2, 15.7, None, 20.3, 21.8, 24.1],
    }
)
DENSE = givdist.read_table(TABLE, index="site")
SPARSE = givdist.from_triplets(["a", "b", "a"], ["x", "y", "x"], [1, -np.inf, 3], [1, 2, 4])
MODELS = {
    "linear": givdist.IntervalNMF(),
    "log": givdist.IntervalNMF(1, scale="log"),
    "mu": givdist.IntervalNMF(1, solver="mu"),
    "neural": givdist.NeuralImputer(),
    "paper": givdist.NeuralImputer("paper", hidden_units=1),
    "tsr": givdist.TSRImputer(),
    "vbpca": givdist.VBPCAImputer(),
}
# What version 2 added: each model with the matrix that it is fitted on.
_AMOUNTS = np.random.default_rng(0).gamma(2, size=(60, 2)) @ [[3, 0, 1, 2, 1], [0, 4, 1, 1, 3]]
_READINGS = _AMOUNTS * np.random.default_rng(1).lognormal(0, 0.2, _AMOUNTS.shape)
_READINGS[::7, 2] = np.nan
_COUNTS = np.random.default_rng(2).poisson(_AMOUNTS).astype(float)
_COUNTS[::7, 2] = np.nan
_KNOWN = pd.DataFrame([[np.nan, 0]], ["dust"])
SINCE_2 = {
    "relative": (givdist.IntervalNMF(2), givdist.from_bounds(_READINGS, _READINGS)),
    "poisson": (
        givdist.IntervalNMF(2, likelihood="poisson"),
        givdist.from_bounds(_COUNTS, _COUNTS),
    ),
    "sources": (
        givdist.IntervalNMF(2, known=_KNOWN, weak=[4]),
        givdist.from_bounds(_READINGS, _READINGS, sigma=0.2 * _AMOUNTS),
    ),
}


def resumable(folder, solver):
    return givdist.IntervalNMF(1, solver=solver, checkpoint=folder / f"{solver}.checkpoint")


@pytest.fixture(
    scope="module", params=sorted(RELEASED.glob("*.tar.gz")), ids=lambda path: path.name
)
def folder(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(request.param) as archive:
        archive.extractall(folder)
    return folder


def test_matrices_open(folder):
    xr.testing.assert_equal(givdist.open_store(folder / "dense.zarr").compute(), DENSE)
    xr.testing.assert_identical(givdist.open_store(folder / "sparse.zarr").compute(), SPARSE)


@pytest.mark.parametrize("name", MODELS)
def test_models_give_the_answers_that_they_gave(folder, name):
    found = givdist.load_model(folder / f"{name}.zarr").complete(DENSE)
    then = xr.open_zarr(folder / f"{name}-filled.zarr")
    # The paper's scheme trains a network for each answer, which magnifies rounding.
    for variable in ("value", "std", "lower", "upper"):
        np.testing.assert_allclose(
            found[variable], then[variable], rtol=1e-2 if name == "paper" else 1e-6
        )


@pytest.mark.parametrize("folder", [RELEASED / "2.tar.gz"], indirect=True, ids=["2"])
@pytest.mark.parametrize("name", SINCE_2)
def test_models_of_other_noise_give_the_answers_that_they_gave(folder, name):
    data = givdist.open_store(folder / f"{name}-data.zarr")
    found = givdist.load_model(folder / f"{name}.zarr").complete(data)
    then = xr.open_zarr(folder / f"{name}-filled.zarr")
    for variable in ("value", "std", "lower", "upper"):
        np.testing.assert_allclose(found[variable], then[variable], rtol=1e-6)


@pytest.mark.parametrize("solver", ["auto", "mu"])
def test_checkpoints_resume(folder, solver):
    model = resumable(folder, solver).fit(DENSE)
    assert "resumed from a checkpoint at iteration 3" in model.summary()
    assert model.predict_cells([5], [0]) == pytest.approx(6, abs=0.3)


def write(folder):
    def interrupt(event):
        if event.stage == "Fitting" and event.done == 3:
            raise KeyboardInterrupt

    givdist.write_store(DENSE, folder / "dense.zarr")
    givdist.write_store(SPARSE, folder / "sparse.zarr")
    for name, model in MODELS.items():
        model.fit(DENSE).save(folder / f"{name}.zarr")
        givdist.write_table(model.complete(DENSE), folder / f"{name}-filled.zarr")
    for name, (model, data) in SINCE_2.items():
        givdist.write_store(data, folder / f"{name}-data.zarr")
        model.fit(data).save(folder / f"{name}.zarr")
        givdist.write_table(model.complete(data), folder / f"{name}-filled.zarr")
    for solver in ("auto", "mu"):
        with listening(interrupt), suppress(KeyboardInterrupt):
            resumable(folder, solver).fit(DENSE)


if __name__ == "__main__":
    version = max(givdist.store.group.VERSIONS.values())
    with (
        tempfile.TemporaryDirectory() as work,
        tarfile.open(RELEASED / f"{version}.tar.gz", "x:gz") as out,
    ):
        write(Path(work))
        out.add(work, ".")
