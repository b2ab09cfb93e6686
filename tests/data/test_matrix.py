import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import sparse

import givdist
from givdist import InputError

ONES = np.ones((2, 3))


def with_cell(value):
    out = ONES.copy()
    out[1, 2] = value
    return out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            (with_cell(2), ONES),
            r"row 1, column 2: the lower bound is above the upper one: \[2, 1\]",
        ),
        ((with_cell(np.nan), with_cell(np.nan), ONES > 0), "row 1, column 2: .*NaN"),
        ((with_cell(np.nan), ONES), "row 1, column 2: .*NaN"),
        ((with_cell(np.inf), with_cell(np.inf)), "row 1, column 2: an exact value is infinite"),
        ((with_cell(-np.inf), with_cell(-np.inf)), "an exact value is infinite"),
        ((ONES, ONES.T), r"shapes differ: lo is \(2, 3\), hi is \(3, 2\)"),
        ((ONES[:0], ONES[:0]), "empty"),
        ((ONES[0], ONES[0]), "two dimensions"),
        ((ONES, ONES, ONES / 2), "mask must hold"),
        (([["a"]], [["a"]]), "must be numbers"),
        ((pd.DataFrame(ONES), pd.DataFrame(ONES)[::-1]), "row labels of lo and hi differ"),
    ],
)
def test_bad_bounds_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        givdist.from_bounds(*arguments)


def test_lazy_bounds_stay_lazy_and_are_checked_when_read(tmp_path):
    data = givdist.from_bounds(da.from_array(with_cell(2), 1), ONES).assign_coords(row=["a", "b"])
    assert isinstance(data["lo"].data, da.Array)
    for use in (
        givdist.IntervalNMF(1).fit,
        lambda data: givdist.write_store(data, tmp_path / "x.zarr"),
    ):
        with pytest.raises(InputError, match="row 'b', column 2: the lower bound is above"):
            use(data)
    assert not list(tmp_path.iterdir())


def test_what_lies_under_a_false_mask_is_ignored():
    mask = with_cell(0) > 0
    found, expected = (
        givdist.IntervalNMF(1).fit(data).complete(data)
        for data in (
            givdist.from_bounds(with_cell(9e9), with_cell(-np.inf), mask),
            with_cell(np.nan),
        )
    )
    xr.testing.assert_identical(found, expected)


@pytest.mark.parametrize(
    ("given", "used"), [("float32", "float32"), ("float16", "float64"), ("int8", "float64")]
)
def test_work_is_in_float32_only_for_float32(given, used):
    assert givdist.from_bounds(ONES.astype(given), ONES.astype(given))["lo"].dtype == used


def test_labels_come_from_pandas_and_xarray():
    frame = pd.DataFrame([[1, None]], ["a"], ["x", "y"], dtype="Int64")
    array = xr.DataArray([[1], [np.nan]], {"column": ["x", "y"], "row": ["a"]})
    for given in (frame, array):
        data = givdist.from_bounds(given, given)
        assert data["mask"].to_pandas().to_dict("index") == {"a": {"x": True, "y": False}}


def test_triplets_take_labels_and_keep_repeats():
    data = givdist.from_triplets(["b", "a", "b"], ["y", "x", "y"], [1, -np.inf, 3], [1, 2, 3])
    assert (list(data["row"].values), list(data["column"].values)) == (["b", "a"], ["y", "x"])
    assert data["lo"].values.tolist() == [1, 3, -np.inf]
    assert data["cell_row"].values.tolist() == data["cell_column"].values.tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0, -1], [0, 0], [1, 1]), "Record 1 has row -1"),
        (([0, 5], [0, 0], [1, 1], None, (5, 1)), "not a position from 0 to 4"),
        (([0, 1], [0], [1, 1]), "of one length"),
        (([0, 10**12], [0, 0], [1, 1]), "pass them as text"),
        ((["a", None], [0, 0], [1, 1]), "Record 1 has no row"),
        ((["a", "b"], [0, 0], [1, 3], [1, 2]), "row 'b', column 0: the lower bound"),
        (([], [], []), "empty"),
    ],
)
def test_bad_triplets_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        givdist.from_triplets(*arguments)


@pytest.mark.parametrize("change", [{"row": [1, 0, 2]}, {"column": [0, 1]}, {"column": [2, 1, 0]}])
def test_a_sparse_matrix_that_xarray_has_rearranged_is_refused(change):
    data = givdist.from_sparse(sparse.eye_array(3), "missing").isel(change)
    with pytest.raises(InputError, match="sliced or reordered"):
        givdist.IntervalNMF(1).fit(data)
