import numpy as np
import pandas as pd

from givdist import IntervalNMF
from tests.servers import run_givdist


def test_export(tmp_path):
    table = pd.DataFrame({"Pb": [1.0, 2, 3], "Zn": [10.0, 20, 30]}, ["007", "b", "c"])
    IntervalNMF(1).fit(table).save(tmp_path / "model.zarr")
    command = ("export", "model.zarr", "--rows", "rows.csv", "--components", "components.csv")
    assert run_givdist(*command, cwd=tmp_path).stdout.count("Wrote") == 2
    rows = pd.read_csv(tmp_path / "rows.csv", dtype={"row": str})
    assert list(rows["row"]) == ["007", "b", "c"]
    np.testing.assert_allclose(rows["component_1"], [0.5, 1, 1.5], rtol=0.02)
    components = pd.read_csv(tmp_path / "components.csv")
    np.testing.assert_allclose(components["component_1"], [2, 20], rtol=0.02)

    command = ("export", "model.zarr", "--rows", "model.zarr", "--overwrite")
    assert "would replace an input" in run_givdist(*command, cwd=tmp_path, fails=True).stderr
