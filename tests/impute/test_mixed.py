"""Tables with categories, yes/no columns and whole numbers."""

import numpy as np
import pandas as pd
import pytest

import givdist
from benchmarks import imputer, tables
from givdist import InputError, NeuralImputer


@pytest.fixture(scope="module")
def truth():
    rng = np.random.default_rng(0)
    kind, size = rng.integers(3, size=240), rng.normal(size=240)
    return pd.DataFrame(
        {
            "name": [f"n{n}" for n in range(240)],
            "kind": np.array(["cat", "dog", "elk"])[kind],
            "weight": 20 + 10 * kind + size,
            "band": pd.cut(size, [-9, -0.5, 0.5, 9], labels=["low", "mid", "high"]),
            "legs": pd.array(np.rint(50 + 8 * size + rng.normal(size=240)).astype(int)),
            "tame": pd.array((kind < 2) ^ (rng.random(240) < 0.05)),
            "stars": np.rint(3 + 1.5 * size).clip(1, 5),
        },
        np.arange(240) + 1000,
    )


@pytest.fixture(scope="module")
def table(truth):
    return truth.mask(np.random.default_rng(1).random(truth.shape) < 0.12)


@pytest.fixture(scope="module")
def model(table):
    return NeuralImputer().fit(table)


def test_fill_gives_the_table_back_whole_and_in_its_types(model, table, truth):
    filled = model.fill(table)
    pd.testing.assert_frame_equal(filled.mask(table.isna()), table)
    pd.testing.assert_series_equal(filled["name"], table["name"])
    assert filled.drop(columns="name").notna().all(axis=None)
    assert filled["stars"].isin(range(1, 6)).all()
    for name in ("kind", "band", "tame"):
        assert (filled[name] == truth[name])[table[name].isna()].mean() > 0.8
    assert model.transform(table).columns.tolist() == ["weight", "legs", "tame", "stars"]
    assert list(model.categories_) == ["kind", "band"]
    assert model.scores_.loc["kind", "explained"] > 0.7


def test_a_file_is_filled_as_its_frame_is(table, tmp_path):
    frame = table.drop(columns=["tame", "name"]).reset_index(drop=True)
    frame.to_csv(tmp_path / "r.csv", index=False, na_rep="NA")
    found, expected = (NeuralImputer().fit(x).fill(x) for x in (tmp_path / "r.csv", frame))
    pd.testing.assert_frame_equal(found.astype(expected.dtypes), expected, check_column_type=False)


@pytest.mark.parametrize(
    ("name", "levels"),
    [("band", ["low", "mid", "high"]), ("tame", [False, True]), ("stars", [1, 2, 3, 4, 5])],
)
def test_probabilities_are_by_row_and_level(model, table, name, levels):
    found, known = model.probabilities(table, name), table[name].notna()
    assert found.columns.tolist() == levels
    assert found.index.equals(table.index)
    assert (found >= 0).all(axis=None)
    np.testing.assert_allclose(found.sum(axis=1), 1)
    assert (found[known].max(axis=1) == 1).all()
    assert (found[known].idxmax(axis=1) == table[name][known]).all()


@pytest.mark.parametrize("name", ["name", "weight", "nothing"])
def test_only_levels_have_probabilities(model, table, name):
    with pytest.raises(InputError, match=name):
        model.probabilities(table, name)


def test_an_unseen_level_or_a_missing_text_column_is_a_gap(model, table):
    new = table.head(6).assign(weight=np.nan)
    expected = model.transform(new.drop(columns="kind"))
    for kind in ("yak", None, np.nan):
        pd.testing.assert_frame_equal(model.transform(new.assign(kind=kind)), expected)
    assert (model.fill(new.assign(kind="yak"))["kind"] == "yak").all()
    assert model.fill(new.assign(kind=np.nan))["kind"].isin(["cat", "dog", "elk"]).all()


def test_yes_or_no_and_ratings_stay_on_their_scales(model, table):
    done, draws = model.complete(table), model.draw(table, 5, 0)
    for name, (least, most) in {"tame": (0, 1), "stars": (1, 5)}.items():
        assert done["lower"].sel(column=name).min() >= least
        assert done["upper"].sel(column=name).max() <= most
        assert np.isin(draws.sel(column=name), range(least, most + 1)).all()


def test_categories_are_drawn_together_with_the_numbers(model, table):
    blank = table.assign(kind=None, weight=np.nan)
    draws = model.draw(blank, 5, 0)
    weights = pd.Series(draws.sel(column="weight").values.ravel())
    by_kind = weights.groupby(draws["kind"].values.ravel())
    np.testing.assert_allclose(by_kind.mean(), [20, 30, 40], atol=2)
    np.testing.assert_allclose(by_kind.size() / len(weights), 1 / 3, atol=0.08)
    known = table["band"].notna().values
    assert (draws["band"].values[:, known] == table["band"][known].to_numpy()).all()


def test_a_saved_model_keeps_its_categories(model, table, tmp_path):
    model.save(tmp_path / "model.zarr")
    loaded = givdist.load_model(tmp_path / "model.zarr")
    pd.testing.assert_frame_equal(loaded.fill(table), model.fill(table))
    pd.testing.assert_frame_equal(loaded.scores_, model.scores_)
    assert loaded.draw(table, 2, 0).equals(model.draw(table, 2, 0))


def test_ages_on_the_titanic_follow_the_class():
    table = tables.r_table("carData/TitanicSurvival")
    ages = NeuralImputer().fit_transform(table)["age"][table["age"].isna()]
    np.testing.assert_allclose(ages.groupby(table["passengerClass"]).mean(), [39, 30, 25], atol=3)


def test_a_mixed_table_is_filled_better_than_by_forests():
    fills = {"ours": imputer.neural_fill, "forests": lambda x: tables.forests(x, 20, 2)}
    errors = imputer.mixed_errors(tables.mixed_table("AER/CPS1985"), fills)
    assert (errors["ours"] < 0.96 * errors["forests"]).all()


def test_the_steak_survey_is_filled_with_answers_that_it_allows(real_table):
    data = givdist.read_table(real_table("steak-survey.csv"), index="RespondentID", skip_rows=2)
    filled = NeuralImputer().fit(data).fill(data)
    assert filled.notna().all(axis=None)
    for name in data.attrs["table"]["carried"]:
        assert set(filled[name]) == set(data[name].values) - {""}
    assert filled["Age"].between(18, 90).all()
    assert (filled[["Age", "Household Income"]] % 1 == 0).all(axis=None)


def test_a_site_is_known_by_a_value_that_it_alone_has(tmp_path):
    rng = np.random.default_rng(0)
    site, heights = rng.integers(40, size=500), rng.permutation(40) * 7.5
    table = pd.DataFrame({"site": site, "height": heights[site], "rain": rng.normal(size=500)})
    table = table.assign(site="s" + table["site"].astype(str))
    gappy = table.assign(site=table["site"].where(table.index >= 100))
    NeuralImputer().fit(gappy).save(tmp_path / "model.zarr")
    model = givdist.load_model(tmp_path / "model.zarr")
    assert (model.fill(gappy)["site"] == table["site"])[:100].mean() > 0.9
    assert model.scores_.loc["site", "error"] < 0.15
    # A level of under five rows would give those rows away.
    (category,) = model._model.categories.each
    rare = category.shares * 400 < 4.5
    assert rare.any()
    assert not category.classifier.features[0].mean[rare].any()


def test_a_level_of_one_row_does_not_widen_the_ranges():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(300, 3))).add_prefix("c")
    table["kind"] = ["rare", *rng.choice(["a", "b", "c"], 299)]
    model = NeuralImputer().fit(table)
    assert model.scores_["coverage"].iloc[:3].between(0.87, 0.94).all()
    assert (model.complete(table.assign(c0=np.nan))["std"][:, 0] < 1.5).all()


def test_a_few_unusual_rows_do_not_widen_every_range():
    table = tables.r_table("modeldata/credit_data").head(1500)
    held = NeuralImputer(scale="linear").fit(table).scores_["coverage"].dropna()
    assert held.between(0.87, 0.94).all()


def test_an_answer_in_brackets_is_scored_by_its_bracket():
    answers = pd.Series(["<6m", None, ">6m", ">6m"], name="length")
    assert imputer.bracket_of(pd.Series([2.0, 7.0]), answers).tolist() == ["<6m", ">6m"]


def test_a_category_that_nothing_predicts_keeps_its_shares():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(80, 4))).add_prefix("c")
    unrelated = [f"chance{n}" for n in range(5)]
    table[unrelated] = rng.choice(["a", "b", "c"], (80, 5), p=[0.5, 0.3, 0.2])
    table["sign"] = np.where(table["c0"] > 0, "plus", "minus")
    model, new = NeuralImputer().fit(table), table.filter(regex=r"c\d")
    spreads = [model.probabilities(new, name).std().max() for name in unrelated]
    assert np.median(spreads) < 1e-9
    assert (model.probabilities(new, "sign").idxmax(axis=1) == table["sign"]).mean() > 0.9
