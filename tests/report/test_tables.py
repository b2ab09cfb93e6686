import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from givdist import InputError, IntervalNMF, export_factors
from givdist.tables import writing

READERS = {
    "csv": pd.read_csv,
    "parquet": pd.read_parquet,
    "xlsx": lambda path: pd.read_excel(path, engine="openpyxl"),
}
NAMES = ["component_1", "component_2"]


@pytest.mark.parametrize(
    ("suffix", "scale"), [("csv", "log"), ("parquet", "linear"), ("xlsx", "linear")]
)
def test_the_two_tables_give_back_the_fit(lab, tmp_path, suffix, scale):
    model = IntervalNMF(2, scale=scale).fit(lab)
    paths = tmp_path / f"rows.{suffix}", tmp_path / f"components.{suffix}"
    export_factors(model, *paths)
    rows, columns = map(READERS[suffix], paths)
    assert list(rows["row"]) == list(model.rows_)
    assert list(columns["column"]) == list("abcdefgh")
    fitted = rows[NAMES].to_numpy() @ columns[NAMES].to_numpy().T + columns["offset"].to_numpy()
    expected = model.inverse_transform(model.row_factors_)
    np.testing.assert_allclose(np.exp(fitted) if scale == "log" else fitted, expected)
    np.testing.assert_allclose(columns["noise_std"] ** -2, model.precision_)


def test_a_column_without_data_is_blank(tmp_path):
    model = IntervalNMF(1).fit(pd.DataFrame({"=1+1": [1.0, 2, 3], "empty": np.nan}))
    export_factors(model, components=tmp_path / "components.csv")
    header, first, second = (tmp_path / "components.csv").read_text().splitlines()
    assert (header, first[:6], second) == (
        "column,component_1,offset,noise_std",
        "'=1+1,",
        "empty,,,",
    )


def test_lazy_row_factors_are_written_in_bands(lab, tmp_path, monkeypatch):
    monkeypatch.setattr("givdist.tables.arrangement.COMPUTED_CELLS", 150 * 2)
    with dask.config.set({"givdist.driver-limit": "1kB", "givdist.block-shape": (50, 8)}):
        model = IntervalNMF(2, likelihood="normal").fit(lab)
    assert dask.is_dask_collection(model.row_factors_)
    expected, sizes = np.asarray(model.row_factors_), []

    def counting(graph, keys, **_):
        results = dask.get(graph, keys)
        sizes.append(sum(len(part) for part in dask.core.flatten(results, (list, tuple))))
        return results

    model.row_factors_ = model.row_factors_.rechunk(50)
    with dask.config.set(scheduler=counting):
        export_factors(model, tmp_path / "rows.csv")
    assert sizes == [150, 50]
    np.testing.assert_allclose(pd.read_csv(tmp_path / "rows.csv")[NAMES], expected)
    export_factors(model, tmp_path / "rows.zarr")
    written = xr.open_zarr(tmp_path / "rows.zarr", consolidated=False)
    np.testing.assert_array_equal(written["value"], expected)


def test_one_refusal_stops_both_files(model, tmp_path, monkeypatch):
    rows = tmp_path / "rows.csv"
    with pytest.raises(InputError, match="which format"):
        export_factors(model, rows, tmp_path / "components.txt")
    with pytest.raises(InputError, match="overlap"):
        export_factors(model, rows, rows)
    with pytest.raises(InputError, match="Name a file"):
        export_factors(model)
    monkeypatch.setitem(writing.WORKBOOK_LIMITS, "rows", 100)
    with pytest.raises(InputError, match="200 rows"):
        export_factors(model, tmp_path / "rows.xlsx", tmp_path / "components.csv")
    assert not list(tmp_path.iterdir())
