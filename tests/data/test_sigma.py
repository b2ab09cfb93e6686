import numpy as np
import pytest
import xarray as xr

import givdist

VALUES = np.array([[1.0, 2.0, np.nan], [4.0, 5.0, 6.0]])
SIGMA = np.array([[0.1, np.nan, np.nan], [0.4, 0.5, 0.6]])


@pytest.mark.parametrize("layout", ["dense", "lazy", "sparse"])
def test_a_store_keeps_the_uncertainties(tmp_path, layout):
    data = givdist.from_bounds(VALUES, VALUES, sigma=SIGMA)
    if layout == "sparse":
        data = givdist.from_triplets([1, 0], [0, 1], [4.0, 2.0], sigma=[0.4, 0.2])
        assert list(data["sigma"].values) == [0.2, 0.4]
    givdist.write_store(data.chunk(row=1) if layout == "lazy" else data, tmp_path / "x.zarr")
    xr.testing.assert_equal(givdist.open_store(tmp_path / "x.zarr").compute(), data)


@pytest.mark.parametrize("bad", [0, -0.5])
def test_an_uncertainty_that_is_not_positive_is_refused(bad):
    sigma = np.where(VALUES == 5, bad, SIGMA)
    with pytest.raises(givdist.InputError, match="row 1, column 1: the uncertainty of 5 is zero"):
        givdist.from_bounds(VALUES, VALUES, sigma=sigma)
