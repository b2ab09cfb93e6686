from functools import partial

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import xarray as xr

from givdist import from_bounds, read_table, write_draws, write_table
from tests.conclusions.sampler import LogNormal

TABLE = pd.DataFrame(
    {"site": list("abc"), "Pb": ["<1", "2", ""], "kind": ["x", "", "y"], "Zn": [0.1, 5, 6]}
)
READERS = {
    ".csv": pd.read_csv,
    ".parquet": pd.read_parquet,
    ".xlsx": partial(pd.read_excel, engine="openpyxl"),
}


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("suffix", READERS)
def test_draws_are_one_long_table(tmp_path, suffix, lazy):
    data = read_table(TABLE, index="site", columns=["Zn", "Pb"])
    draws = LogNormal((2, 1)).fit(data).draw(data, 2, lazy=lazy)
    draws = draws.assign_coords(kind=(("draw", "row"), [list("xxy"), list("xyy")]))
    write_draws(draws, tmp_path / f"draws{suffix}")
    long = READERS[suffix](tmp_path / f"draws{suffix}")
    assert list(long) == ["draw", "site", "Pb", "kind", "Zn"]
    assert list(long["draw"]) == [1, 1, 1, 2, 2, 2]
    assert "".join(long["site"]) == "abcabc" and "".join(long["kind"]) == "xxyxyy"
    np.testing.assert_allclose(long[["Zn", "Pb"]], draws.values.reshape(6, 2), rtol=1e-12)


def test_a_store_of_draws_opens_in_xarray(tmp_path):
    draws = LogNormal().fit(TABLE).draw(TABLE, 2)
    draws = draws.assign_coords(kind=(("draw", "row"), np.array([list("xxy")] * 2, object)))
    write_table(draws, tmp_path / "draws.zarr")
    opened = xr.open_zarr(tmp_path / "draws.zarr")
    np.testing.assert_array_equal(opened["value"].sel(draw=2), draws.sel(draw=2))
    assert opened["kind"].values.tolist() == [list("xxy")] * 2


def test_a_column_named_draw_is_kept(tmp_path):
    table = TABLE.rename(columns={"site": "draw"})
    write_draws(LogNormal().fit(table).draw(table, 2), tmp_path / "draws.csv")
    long = pd.read_csv(tmp_path / "draws.csv")
    assert list(long["draw_number"]) == [1, 1, 1, 2, 2, 2] and "".join(long["draw"]) == "abcabc"


def test_units_are_in_the_headers_or_in_parquets_metadata(tmp_path):
    names, units = ["Magnesium", "Zn (mg/L)", "pH"], ["g", "mg/L", ""]
    data = from_bounds(*np.ones((2, 1, 3))).assign_coords(column=names, unit=("column", units))
    for suffix in READERS:
        write_table(data.rename(lo="value"), tmp_path / f"filled{suffix}")
    for suffix in (".csv", ".xlsx"):
        headers = list(READERS[suffix](tmp_path / f"filled{suffix}"))
        assert headers == ["Magnesium (g)", "Zn (mg/L)", "pH"]
    schema = pq.read_schema(tmp_path / "filled.parquet")
    assert schema.names == names and schema.field(0).metadata == {b"unit": b"g"}
