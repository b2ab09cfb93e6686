"""A table's columns are matched to a model's by label, whatever holds them."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import givdist
from givdist import InputError, IntervalNMF, PCAImputer, from_sparse, from_triplets, load_model

RNG = np.random.default_rng(0)
VALUES = RNG.gamma(2, 1, (60, 2)) @ RNG.gamma(2, 1, (2, 5)) * [1, 3, 9, 27, 81]
GAPPY = np.where(RNG.random(VALUES.shape) < 0.1, np.nan, VALUES)
NAMES = list("abcde")


@pytest.fixture(params=[IntervalNMF, PCAImputer])
def estimator(request):
    return request.param(2, random_state=0)


def values(model, data):
    return model.complete(data)["value"].compute().to_pandas()


@pytest.mark.parametrize("library", [pl.from_pandas, pa.table])
def test_the_columns_of_any_dataframe_are_matched_by_name(estimator, library):
    table = pd.DataFrame(GAPPY, columns=NAMES)
    model = estimator.fit(library(table))
    straight, turned = (model.transform(library(table[names])) for names in (NAMES, NAMES[::-1]))
    np.testing.assert_allclose(np.asarray(turned), np.asarray(straight), rtol=1e-3, atol=1e-4)
    with pytest.raises(InputError, match="lacks the columns 'a'"):
        model.transform(library(table[NAMES[1:]]))


@pytest.mark.parametrize("absent", ["zero", "missing"])
def test_a_scipy_matrix_needs_every_column(estimator, absent):
    counts = sparse.csr_array(VALUES.round())
    model = estimator.fit(from_sparse(counts, absent))
    with pytest.raises(InputError, match="X has 4 features"):
        model.transform(from_sparse(counts[:, 1:], absent))


def test_an_array_goes_by_order_and_a_dataframe_by_label(estimator):
    table = pd.DataFrame(GAPPY)[[2, 0, 4, 1, 3]]
    model = estimator.fit(table)
    expected = values(model, table)
    np.testing.assert_allclose(values(model, table.to_numpy()), expected)
    np.testing.assert_allclose(values(model, pd.DataFrame(GAPPY))[table.columns], expected, 1e-3)


@pytest.mark.parametrize("ids", [[3, 0, 4, 1, 2], [4, 2, 3, 1, 5], [1210, 3, 50, 1, 2]])
@pytest.mark.parametrize("kind", [int, str])
def test_whole_number_ids_are_labels_and_not_positions(estimator, ids, kind, tmp_path):
    wide = pd.DataFrame(VALUES, columns=list(map(kind, ids)))
    records = wide.rename_axis(index="user", columns="film").stack().reset_index(name="stars")
    model = estimator.fit(givdist.read_table(records, row="user", column="film", value="stars"))
    films = [3, 1, 2]
    stars = wide.loc[0, list(map(kind, films))].to_numpy()
    expected = model.transform(from_triplets(["ada"] * 3, list(map(str, films)), stars))
    if isinstance(model, IntervalNMF):
        np.testing.assert_allclose(model.inverse_transform(expected), VALUES[:1], 0.05)
    givdist.write_store(from_triplets(["ada"] * 3, films, stars), tmp_path / "ada.zarr")
    shaped = from_triplets(["ada"] * 3, films, stars, shape=(1, 5))
    for new in (from_triplets(["ada"] * 3, films, stars), shaped, tmp_path / "ada.zarr"):
        np.testing.assert_allclose(model.transform(new), expected, 1e-6)
    with pytest.raises(InputError, match="not fitted on the columns '77'"):
        model.transform(from_triplets(["ada"] * 2, [3, 77], [4.0, 5.0]))


def test_numbers_are_positions_for_a_model_that_has_no_such_label():
    model = IntervalNMF(2).fit(pd.DataFrame(VALUES, columns=range(2020, 2025)))
    by_position = from_triplets([0, 0], [1, 4], VALUES[0, [1, 4]], shape=(1, 5))
    by_label = from_triplets([0, 0], [2021, 2024], VALUES[0, [1, 4]])
    np.testing.assert_allclose(model.transform(by_position), model.transform(by_label))


def test_a_number_matches_its_text_and_only_once():
    table = pd.DataFrame(GAPPY, columns=["total", 2020, 2021, 2022, 2023])
    model = IntervalNMF(2).fit(table)
    as_text = table.rename(columns=str).iloc[:, ::-1]
    np.testing.assert_allclose(model.transform(as_text), model.transform(table), 1e-3, 1e-4)
    with pytest.raises(InputError, match="are one column of the model"):
        model.transform(table.assign(**{"2020": 1.0}))


@pytest.mark.parametrize(
    "labels",
    [
        pd.Index(["total", 2020, 0.5, True, datetime.date(2020, 1, 31)]),
        pd.date_range("2020-03-28", periods=5, tz="Europe/Paris"),
        pd.period_range("2020-01", periods=5, freq="M"),
        pd.interval_range(0, 5),
    ],
    ids=["mixed", "zoned", "periods", "intervals"],
)
def test_a_saved_model_keeps_the_types_of_its_labels(estimator, labels, tmp_path):
    table = pd.DataFrame(GAPPY[:10], labels.append(labels), labels)
    estimator.fit(table).save(tmp_path / "model.zarr")
    loaded = load_model(tmp_path / "model.zarr")
    for name in {"columns_", "rows_"} & set(vars(estimator)):
        before, after = (list(getattr(model, name)) for model in (estimator, loaded))
        assert [(type(each), str(each)) for each in after] == [(type(e), str(e)) for e in before]
    np.testing.assert_allclose(loaded.transform(table), estimator.transform(table))


@given(st.lists(st.integers(0, 30) | st.text("ab", min_size=1), unique=True), st.randoms())
def test_labels_are_found_in_any_order_and_as_text(labels, random):
    from givdist.matching import locate

    order = random.sample(range(len(labels)), len(labels))
    wanted = [random.choice([labels[at], str(labels[at])]) for at in order]
    assert locate(pd.Index(labels), [*wanted, "other", 31]).tolist() == [*order, -1, -1]
