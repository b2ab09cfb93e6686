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
    raised = done.stdout.partition("With limits raised")[2]
    assert raised.index("neural") < raised.index("half the limit")


def test_impute_needs_something_to_do():
    assert "--evaluate" in run_givdist("impute", "in.csv", fails=True).stderr


def test_impute_fills_categories_within_bounds_and_writes_draws(tmp_path):
    age = np.arange(20.0, 80)
    table = pd.DataFrame({"age": age, "job": np.where(age < 60, "work", "retired"), "y": age**0.5})
    table.loc[[2, 57], "job"], table.loc[0, "age"] = None, np.nan
    table.to_csv(tmp_path / "in.csv", index=False)
    command = ("impute", tmp_path / "in.csv", "--bounds", "age=20.9:", "-o")
    run_givdist(*command, tmp_path / "out.csv", "--categories", "auto")
    filled = pd.read_csv(tmp_path / "out.csv")
    assert filled["job"][[2, 57]].tolist() == ["work", "retired"]
    assert 20.9 <= filled["age"][0] < 22
    run_givdist(*command, tmp_path / "draws.csv", "--draws", "3")
    draws = pd.read_csv(tmp_path / "draws.csv")
    assert draws.notna().all(axis=None)
    assert draws["draw"].value_counts().tolist() == [60] * 3
