import numpy as np
import pandas as pd

from tests.servers import run_givdist


def test_impute_evaluates_and_fills_a_table(tmp_path):
    lead = np.arange(1.0, 81)
    table = pd.DataFrame({"lead": lead.astype(object), "zinc": 10 * lead, "tin": lead**1.5})
    table.loc[2, "lead"], table.loc[40, "zinc"] = "<5", np.nan
    table.to_csv(tmp_path / "in.csv", index=False)
    done = run_givdist("impute", tmp_path / "in.csv", "-o", tmp_path / "out.csv", "--evaluate")
    filled = pd.read_csv(tmp_path / "out.csv")
    assert abs(filled["lead"][2] - 3) < 1
    assert abs(filled["zinc"][40] - 410) < 10
    for method in ("neural", "tsre", "vbpca"):
        assert done.stdout.index(method) < done.stdout.index("column means")


def test_impute_needs_something_to_do():
    assert "--evaluate" in run_givdist("impute", "in.csv", fails=True).stderr
