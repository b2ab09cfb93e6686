import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from givdist import IntervalNMF, StoreError, load_model
from givdist.serial import decode, encode

LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.dates()
VALUES = st.recursive(
    LEAVES,
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(LEAVES, inner),
    max_leaves=8,
)


def through_json(value):
    return decode(json.loads(json.dumps(encode(value), allow_nan=False)))


@given(VALUES)
def test_a_setting_comes_back_with_its_types(value):
    assert repr(through_json(value)) == repr(value)


def test_a_table_comes_back_with_its_labels_and_blanks():
    frame = pd.DataFrame({"Pb": [0, np.nan], 2020: [np.inf, 0.1]}, ["sea salt", "dust"])
    pd.testing.assert_frame_equal(through_json(frame), frame)
    pd.testing.assert_series_equal(through_json(frame["Pb"]), frame["Pb"])
    np.testing.assert_array_equal(through_json(frame.to_numpy()), frame.to_numpy())


def test_a_type_from_a_later_release_is_refused():
    with pytest.raises(StoreError, match="newer givdist"):
        decode({"matrix": []})


def test_a_saved_model_keeps_its_settings(tmp_path):
    table = pd.DataFrame(np.outer(range(1, 9), [1.0, 2, 3]), columns=["Na", "Cl", 2020])
    known = pd.DataFrame({"Na": [np.nan], "Cl": [np.nan], 2020: [0.0]}, ["salt"])
    settings = {"bounds": {2020: (0, np.inf)}, "weak": ("Cl",)}
    IntervalNMF(2, known=known, **settings).fit(table).save(tmp_path / "model.zarr")
    loaded = load_model(tmp_path / "model.zarr").get_params()
    assert {name: loaded[name] for name in settings} == settings
    pd.testing.assert_frame_equal(loaded["known"], known)
