import numpy as np
import pandas as pd
import pytest

from givdist import InputError, IntervalNMF, read_table

RNG = np.random.default_rng(0)
STARS = pd.DataFrame(
    RNG.gamma(4, 0.25, (60, 2)) @ RNG.gamma(2, 1, (2, 12)) + RNG.normal(0, 0.1, (60, 12)),
    pd.Index(range(100, 160), name="user"),
    pd.Index(RNG.permutation(12) * 7, name="film"),
)
RECORDS = STARS.stack().reset_index(name="stars").sample(frac=0.6, random_state=0)


def fit(records, rank=2, **settings):
    data = read_table(records, row="user", column="film", value="stars")
    return IntervalNMF(rank, **settings).fit(data)


@pytest.fixture(scope="module")
def model():
    return fit(RECORDS)


def test_labels_give_what_their_positions_do(model):
    rows, columns = np.indices(STARS.shape)
    expected = model.predict_cells(rows, columns)
    users, films = model.rows_.to_numpy()[rows], model.columns_.to_numpy()[columns]
    np.testing.assert_array_equal(model.predict_labels(users, films), expected)
    np.testing.assert_array_equal(
        model.predict_labels(str(users[3, 0]), list(films[0])), expected[3]
    )
    assert model.predict_labels(users[3, 0], films[0, 5]) == expected[3, 5]
    assert model.predict_labels([], []).shape == (0,)
    with pytest.raises(InputError, match="differ in shape"):
        model.predict_labels([100, 101], [0, 7, 14])


def test_an_unseen_label_is_a_typical_one(model):
    np.testing.assert_allclose(model.predict_labels("new", STARS.columns), STARS.mean(), 0.05)
    fitted = model.predict_labels(STARS.index.to_numpy()[:, None], STARS.columns)
    np.testing.assert_allclose(model.predict_labels(STARS.index, -1), fitted.mean(axis=1))
    assert model.predict_labels("new", "new") == pytest.approx(STARS.mean(axis=None), 0.03)


def test_top_leaves_out_what_the_data_has(model):
    seen = RECORDS["film"][RECORDS["user"] == 105]
    wide = RECORDS.pivot(index="user", columns="film", values="stars")
    for data in (RECORDS, wide, model.read(RECORDS).chunk(cell=100)):
        best = model.top(105, 2, data)
        pd.testing.assert_series_equal(
            best, STARS.loc[105].drop(seen).nlargest(2), check_names=False, rtol=0.1
        )
    assert list(model.top(105, 2).index) == list(STARS.loc[105].nlargest(2).index)
    assert len(model.top(105, 99, RECORDS)) == 12 - len(seen)


def test_a_new_row_is_placed_by_its_records(model):
    new = RECORDS[RECORDS["user"] == 105].assign(user=7)
    np.testing.assert_allclose(model.top(7, 3, new), model.top(105, 3, RECORDS), 0.02)
    assert list(model.top("nobody", 2).index) == list(STARS.mean().nlargest(2).index)


def test_rarely_seen_columns_do_not_crowd_the_top():
    """Ten films are the best, and 200 others have about three ratings each."""
    rng = np.random.default_rng(0)
    quality = np.r_[np.full(10, 4.0), rng.normal(2.5, 0.8, 230).clip(1, 3.7)]
    user, film = np.nonzero(rng.random((300, 240)) < np.where(np.arange(240) < 40, 0.6, 0.01))
    stars = quality[film] + rng.normal(0, 1, len(film))
    model = fit(pd.DataFrame({"user": user, "film": film, "stars": stars}), 1)
    assert set(model.top(0).index) == set(model.top("new").index) == set(range(10))
    by_value = pd.Series(model.predict_labels(0, model.columns_), model.columns_).nlargest(20)
    assert (model.top(0, 20).index >= 40).sum() < (by_value.index >= 40).sum()
