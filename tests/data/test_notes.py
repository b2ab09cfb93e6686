import numpy as np
import pandas as pd
import pytest

from givdist import IntervalNMF, read_table
from givdist.errors import command_line
from tests.parsing.test_portal import OLDER, RECORDS


def summary(data):
    return IntervalNMF(1, max_iter=500).fit(data).summary()


@pytest.mark.parametrize(
    ("cell", "applies"), [("<1", True), ("1", False), ("1-2", False), (">1", False), ("", False)]
)
def test_the_note_on_limits_needs_a_limit(cell, applies):
    table = pd.DataFrame({"a": ["2", "3", "5", cell], "b": [4, 7, 9, 1]})
    assert ("<d" in summary(table)) == applies


def test_half_limits_are_pointed_out_with_one_form_of_the_option():
    values = np.random.default_rng(0).lognormal(size=(200, 2))
    data = read_table(
        pd.DataFrame({"As": np.where(values[:, 0] < 1, 0.5, values[:, 0]), "b": values[:, 1]})
    )
    said = summary(data)
    assert "recurs in 'As'," in said
    assert "substituted=True" in said
    assert "--" not in said
    with command_line():
        said = summary(data)
    assert "--substituted" in said
    assert "=" not in said


def test_an_exports_records_are_accounted_for(tmp_path):
    (path := tmp_path / "export.csv").write_text(OLDER + RECORDS)
    assert "Used 11 of the export's 19 records. Left out: 2 blanks" in summary(path)
