import json
import os

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from hypothesis import given
from hypothesis import strategies as st
from zarr.core import codec_pipeline

import givdist
from benchmarks.workloads import planted
from givdist import InputError, StoreError
from givdist.store import arrays
from givdist.store.records import write_records
from tests.servers import GIVDIST, need, running

LO, HI, MASK = planted(50, 12, 2).bounds
DENSE = givdist.from_bounds(np.where(MASK, LO, np.nan), np.where(MASK, HI, np.nan)).assign_coords(
    row=[f"{n:03}" for n in range(50)], column=[f"µ {n}" for n in range(12)]
)
SPARSE = givdist.from_triplets(*np.nonzero(MASK), LO[MASK], HI[MASK], shape=(55, 13))


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(arrays, "CHUNK_CELLS", 160)
    monkeypatch.setattr(arrays, "CHUNK_COLUMNS", 8)


@pytest.fixture
def store(tmp_path):
    givdist.write_store(DENSE, tmp_path / "x.zarr")
    return tmp_path / "x.zarr"


def edit_attributes(path, **changes):
    root = json.loads((path / "zarr.json").read_text())
    root["attributes"] |= changes
    (path / "zarr.json").write_text(json.dumps(root))


@pytest.mark.parametrize(
    "data",
    [
        DENSE,
        DENSE.chunk(row=7, column=5),
        DENSE.assign_coords(
            {"a/b ..": ("row", DENSE["row"].values), "lo ": ("row", np.arange(50.0))}
        ),
        DENSE.assign_coords(row=pd.date_range("2020-01-01", periods=50)),
        DENSE.assign(mask=DENSE["mask"] & False, lo=DENSE["lo"] * np.nan, hi=DENSE["hi"] * np.nan),
        SPARSE,
    ],
)
def test_a_store_gives_back_what_was_written(tmp_path, data):
    givdist.write_store(data, tmp_path / "x.zarr")
    opened = givdist.open_store(tmp_path / "x.zarr")
    assert dask.is_dask_collection(opened["lo"])
    xr.testing.assert_equal(opened.compute(), data.compute())
    assert opened["lo"].dtype == np.float32


def test_plain_xarray_opens_a_store_and_its_copy_opens_here(store, tmp_path):
    plain = xr.open_zarr(store)
    np.testing.assert_array_equal(plain["hi"], DENSE["hi"])
    assert (plain.attrs["format"], plain.attrs["version"]) == ("givdist-matrix", 2)
    assert list(plain["row"].values) == list(DENSE["row"].values)
    part = plain.isel(row=slice(20)).drop_vars(["mask", "row", "column"]).drop_encoding()
    part.to_zarr(tmp_path / "copy.zarr", consolidated=False)
    np.testing.assert_array_equal(givdist.open_store(tmp_path / "copy.zarr")["mask"], MASK[:20])


def test_a_changed_dataset_is_not_mistaken_for_its_store(store):
    opened = givdist.open_store(store)
    for change in (lambda d: d.isel(row=slice(9, None)), lambda d: d.assign(hi=d["hi"] * 2)):
        found, expected = (givdist.IntervalNMF(2).fit(change(d)) for d in (opened, DENSE))
        np.testing.assert_allclose(found.components_, expected.components_, rtol=1e-2, atol=1e-3)


def test_values_under_a_false_mask_are_not_written(tmp_path):
    givdist.write_store(givdist.from_bounds(LO, HI, MASK), tmp_path / "x.zarr")
    assert np.isnan(givdist.open_store(tmp_path / "x.zarr")["lo"].values[~MASK]).all()


def flip_a_bit(chunk):
    raw = bytearray(chunk.read_bytes())
    raw[len(raw) // 2] ^= 1
    chunk.write_bytes(raw)


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda chunk: chunk.unlink(), "is missing"),
        (lambda chunk: os.truncate(chunk, chunk.stat().st_size // 2), "damaged"),
        (lambda chunk: os.truncate(chunk, 0), "damaged"),
        (flip_a_bit, "damaged"),
    ],
)
@pytest.mark.parametrize("kind", ["dense", "sparse", "model"])
def test_harm_to_any_array_is_an_error(tmp_path, kind, harm, message):
    path = tmp_path / "x.zarr"
    if kind == "model":
        givdist.IntervalNMF(2).fit(DENSE).save(path)
    else:
        givdist.write_store(DENSE if kind == "dense" else SPARSE, path)
    use = givdist.load_model if kind == "model" else givdist.IntervalNMF(2).fit
    for array in sorted(path.glob("*/c")):
        chunk = max(file for file in array.rglob("*") if file.is_file())
        whole = chunk.read_bytes()
        harm(chunk)
        with pytest.raises(StoreError, match=f"{array.parent.name}.*{message}"):
            # A fit finds each record's row from `first_cell`, so it never reads `cell_row`.
            givdist.open_store(path).compute() if array.parent.name == "cell_row" else use(path)
        chunk.write_bytes(whole)


@pytest.mark.parametrize(
    "pipeline", [name for name in dir(codec_pipeline) if "CodecPipeline" in name[1:]]
)
def test_a_missing_chunk_is_an_error_in_each_of_zarrs_pipelines(store, pipeline):
    (store / "hi/c/0/0").unlink()
    with (
        zarr.config.set({"codec_pipeline.path": f"{codec_pipeline.__name__}.{pipeline}"}),
        pytest.raises(StoreError, match="is missing"),
    ):
        givdist.open_store(store).compute()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"finished": False}, "unfinished"),
        ({"version": 3}, "version 3, which is newer"),
        ({"format": "givdist-model"}, "is a givdist model, not a givdist matrix"),
        ({"contents": {"arrays": {}}}, "attributes fail their checksum"),
    ],
)
def test_a_store_that_cannot_be_trusted_is_refused(store, changes, message):
    edit_attributes(store, **changes)
    with pytest.raises(StoreError, match=message):
        givdist.open_store(store)


def test_a_wrong_path_creates_nothing(tmp_path):
    for use in (givdist.open_store, givdist.load_model, givdist.IntervalNMF().fit):
        with pytest.raises(InputError, match="does not exist"):
            use(tmp_path / "typo.zarr")
    with pytest.raises(InputError, match="folder does not exist"):
        givdist.write_store(DENSE, tmp_path / "typo" / "x.zarr")
    assert not list(tmp_path.iterdir())


def test_only_a_store_is_replaced_and_only_when_asked(store, tmp_path):
    with pytest.raises(StoreError, match="already exists"):
        givdist.write_store(SPARSE, store)
    with pytest.raises(StoreError, match="not a Zarr store, so it will not be replaced"):
        givdist.write_store(SPARSE, tmp_path, overwrite=True)
    stale = givdist.open_store(store)
    givdist.write_store(stale.isel(row=slice(30)), store, overwrite=True)
    xr.testing.assert_equal(givdist.open_store(store).compute(), DENSE.isel(row=slice(30)))
    assert list(tmp_path.iterdir()) == [store]
    with pytest.raises(StoreError, match="replaced after it was opened"):
        stale.compute()


def test_a_failed_overwrite_leaves_the_old_store_whole(store, tmp_path):
    with pytest.raises(InputError, match="lower bound"):
        givdist.write_store(DENSE.assign(lo=DENSE["lo"] + 1).chunk(), store, overwrite=True)
    xr.testing.assert_equal(givdist.open_store(store).compute(), DENSE)
    assert list(tmp_path.iterdir()) == [store]


def test_a_write_that_cannot_go_on_is_one_error_and_leaves_the_old_store(store, tmp_path):
    pd.DataFrame(np.ones((5000, 20))).add_prefix("c").to_csv(tmp_path / "big.csv", index=False)
    # A limit on file size fails a write as a full disk does, and needs no privileges.
    command = (need("prlimit"), "--fsize=50000", *GIVDIST, "convert", tmp_path / "big.csv", store)
    with running(*command, "--overwrite", stderr=-1, text=True) as process:
        error = process.communicate(timeout=60)[1]
    assert process.returncode == 1
    assert error.startswith("Error: Cannot write")
    assert error.endswith("File too large.\n")
    xr.testing.assert_equal(givdist.open_store(store).compute(), DENSE)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["big.csv", "x.zarr"]


@given(st.integers(0, 999), st.integers(1, 700), st.integers(1, 60))
def test_records_sorted_on_disk_are_those_sorted_in_memory(tmp_path, seed, count, height):
    rng = np.random.default_rng(seed)
    row = pd.factorize(rng.integers(0, height, count))[0].astype(np.int32)
    lo = np.where(rng.random(count) < 0.1, np.nan, rng.random(count))
    records = (row, rng.integers(0, 5, count, np.int32), lo, lo + rng.integers(0, 2, count))
    expected = givdist.from_triplets(*records, shape=(row.max() + 1, 5))
    batches = ([array[at : at + 90] for array in records] for at in range(0, count, 90))
    labels = xr.Dataset(coords={dim: expected[dim].values for dim in ("row", "column")})
    write_records(batches, lambda: labels, tmp_path / "x.zarr", overwrite=True)
    xr.testing.assert_identical(givdist.open_store(tmp_path / "x.zarr").compute(), expected)
    assert not list(tmp_path.glob("x.zarr/tmp*"))
