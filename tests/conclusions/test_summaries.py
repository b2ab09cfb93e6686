import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats.proportion import proportion_confint

from givdist import InputError, correlate, describe, from_bounds, pool, read_table
from givdist.conclusions import accumulators, summaries
from givdist.conclusions.accumulators import CentralMoments, Digest
from tests.conclusions.sampler import LogNormal


def complete_table(rows=400):
    rng = np.random.default_rng(0)
    values = np.exp(rng.multivariate_normal(np.zeros(3), (np.eye(3) + 1) / 2, rows))
    return pd.DataFrame(values, columns=["As", "Pb", "Ag"]).assign(
        state=rng.choice(["TX", "AL", "ME"], rows)
    )


def censored(table, **limits):
    for name, limit in limits.items():
        cells = table[name].astype(object).mask(table[name] < limit, f"<{limit}")
        table = table.assign(**{name: cells})
    return read_table(table)


@pytest.mark.parametrize("chunks", [-1, (70, 2)])
def test_a_complete_table_gets_the_ordinary_statistics(chunks):
    table = complete_table()
    found = describe(LogNormal(chunks).fit(table), table, by="state", over={"As": 2}, n=2)
    assert found.index.names == ["state", "column", "statistic"] and len(found) == 3 * 19
    assert (found["measured"] == 1).all() and not found["rests_on_model"].any()
    assert not found["missing_information"].any()
    for state, own in table.groupby("state")["As"]:
        lines, over = found.xs((state, "As")), (own > 2).sum()
        ordinary = [own.mean(), stats.gmean(own), own.std(), *own.quantile([0.05, 0.5, 0.95])]
        np.testing.assert_allclose(lines["estimate"], [*ordinary, over / len(own)], rtol=1e-12)
        expected = {
            "mean": stats.ttest_1samp(own, 0).confidence_interval(0.9),
            "geometric_mean": np.exp(stats.ttest_1samp(np.log(own), 0).confidence_interval(0.9)),
            "share_over": proportion_confint(over, len(own), 0.1, "wilson"),
        }
        for name, ends in expected.items():
            np.testing.assert_allclose(lines.loc[name, ["lower", "upper"]], ends, rtol=1e-10)
        # SciPy's ends are whole order statistics, and so lie just outside.
        low, high = stats.quantile_test(own).confidence_interval(0.9)
        assert 0.9 * lines["lower"]["median"] < low <= lines["lower"]["median"]
        assert lines["upper"]["median"] <= high < 1.1 * lines["upper"]["median"]


def test_the_mean_is_the_pooled_mean_of_the_draws():
    data = censored(complete_table(), Pb=1)
    model = LogNormal((150, 2)).fit(data)
    draws = model.draw(data, 20, random_state=0)
    expected = pool(draws.mean("row"), draws.var("row", ddof=1) / 400, df=399)
    found = describe(model, data).xs("mean", level="statistic")
    names = ["estimate", "lower", "upper", "missing_information"]
    np.testing.assert_allclose(found[names], expected[names], atol=1e-12)


def test_a_drawn_means_interval_is_negative_only_if_the_column_can_be():
    table = pd.DataFrame({"Ag": ["<1", "<1", "9", "2"], "Eh": ["<1", "<1", "9", "-2"]})
    found = describe(LogNormal().fit(table), table, by=list("aaab"))
    assert found["lower"]["a", "Ag", "mean"] == 0 > found["lower"]["a", "Eh", "mean"]


@pytest.mark.parametrize("rows", [12, 150])
def test_intervals_hold_the_truth_nine_times_in_ten(rows):
    """Each column is a sample of its own, with a third under the limit."""
    values = np.exp(np.random.default_rng(0).normal(size=(rows, 1000)))
    data = from_bounds(np.where(values < 0.65, -np.inf, values), np.maximum(values, 0.65))
    found = describe(LogNormal().fit(data), data, over=dict.fromkeys(range(1000), 2), n=10)
    truth = dict(zip(summaries.QUANTILES, stats.lognorm(1).ppf([0.05, 0.5, 0.95]), strict=True))
    truth |= {"geometric_mean": 1, "share_over": stats.lognorm(1).sf(2)}
    for name, value in truth.items():
        lines = found.xs(name, level="statistic")
        held = ((lines["lower"] <= value) & (value <= lines["upper"])).mean()
        # The sampler knows the true distribution, which leaves nothing to miss under the limit.
        assert 0.87 < held <= (1 if name == "p05" else 0.97), name


def test_a_figure_that_rests_on_the_model_is_marked():
    data = censored(complete_table(), Ag=8, Pb=0.5)
    found = describe(LogNormal().fit(data), data, over={"Ag": 10, "Pb": 0.2})
    silver = found.xs("Ag")
    assert silver["measured"]["mean"] == (complete_table()["Ag"] >= 8).mean() < 0.05
    # Every <8 is known to be under 10.
    assert silver["rests_on_model"].to_dict() == dict.fromkeys(silver.index, True) | {
        "share_over": False
    }
    assert silver["measured"]["share_over"] == 1
    assert not found.drop(index="Ag")["rests_on_model"].any()


def test_groups_by_names_labels_or_a_numeric_column():
    table = complete_table(30).assign(zone=[10, 9, np.nan] * 10)
    table.loc[:3, "state"] = ["", " TX", None, "TX "]
    model = LogNormal().fit(table)

    def sizes(by):
        return describe(model, table, by, n=2).xs(("As", "mean"), level=(-2, -1))["rows"]

    assert list(sizes("zone").items()) == [(9, 10), (10, 10), ("(blank)", 10)]
    assert list(sizes("state").index) == ["AL", "ME", "TX", "(blank)"]
    assert sizes(["zone", "state"]).sum() == 30
    assert sizes(np.arange(30) < 1).to_dict() == {False: 29, True: 1}
    pd.testing.assert_frame_equal(
        describe(model, table, table["state"][::-1], n=2), describe(model, table, "state", n=2)
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "State"}, "no column 'State'.*Did you mean 'state'"),
        ({"by": "Pb"}, "holds intervals"),
        ({"by": np.arange(3)}, "3 labels for 400 rows"),
        ({"over": {"as": 1}}, "no data column 'as'.*Did you mean 'As'"),
        ({"over": {"As": "ten"}}, "must be a number"),
        ({"over": 10}, "maps columns to thresholds"),
        ({"n": 1}, "two draws or more"),
        ({"level": 90}, "level must be"),
    ],
)
def test_bad_options_are_refused(options, message):
    data = censored(complete_table(), Pb=1)
    with pytest.raises(InputError, match=message):
        describe(LogNormal().fit(data), data, **options)


@pytest.mark.parametrize("ordered", [False, True], ids=["shuffled", "sorted"])
def test_a_large_tables_quantiles_are_well_within_their_intervals(monkeypatch, ordered):
    values = np.exp(np.random.default_rng(0).normal(size=(200_000, 2)))
    values[:, 1] = values[:, 1].round()
    values = np.sort(values, axis=0) if ordered else values
    exact = describe(LogNormal().fit(values), values, n=2)
    monkeypatch.setattr(summaries, "EXACT_CELLS", 0)
    monkeypatch.setattr(summaries, "POINTS", 0)  # the coarsest digest
    monkeypatch.setattr(accumulators, "MERGED_AT_ONCE", 1000)
    digested = describe(LogNormal((5000, 2)).fit(values), values, n=2)
    reach = (exact["upper"] - exact["lower"]) / 2
    for name in ("estimate", "lower", "upper"):
        error = (digested[name] - exact[name]).abs()
        assert (error[0] <= reach[0] / 3).all()
        # Among ties there is an error only beside a step from one value to the next.
        assert error[1]["median"] == 0 and error[1]["p95"] < 0.1


@given(st.lists(st.lists(st.integers(-50, 50), min_size=1, max_size=9), min_size=1, max_size=5))
def test_merged_summaries_are_those_of_all_the_values(parts):
    series = [np.array([part], float) + 1e6 for part in parts]
    whole = np.hstack(series)
    merged = CentralMoments.merged(list(map(CentralMoments.of, series)))
    np.testing.assert_allclose(merged.mean, whole.mean())
    departures = np.hstack(parts) - np.hstack(parts).mean()
    for name, power in (("squares", 2), ("cubes", 3), ("fourths", 4)):
        np.testing.assert_allclose(getattr(merged, name), np.sum(departures**power), atol=0.1)
    digest = Digest.merged([Digest.of(each, 4) for each in series], 4)
    assert digest.points[0] @ digest.weights == pytest.approx(whole.sum(), rel=1e-12)


@pytest.mark.parametrize("log", [False, True])
def test_a_complete_table_gets_the_ordinary_correlations(log):
    table = complete_table().drop(columns="state").assign(same=0.1)
    model, scaled = LogNormal((70, 2)).fit(table), np.log(table) if log else table
    np.testing.assert_allclose(correlate(model, table, log, n=2), scaled.corr(), rtol=1e-12)
    line = correlate(model, table, log, intervals=True, n=2).loc["As", "Pb"]
    expected = stats.pearsonr(scaled["As"], scaled["Pb"]).confidence_interval(0.9)
    np.testing.assert_allclose([line["lower"], line["upper"]], expected, rtol=1e-10)


def test_a_correlation_that_rests_on_the_model_is_marked():
    data = censored(complete_table(), Ag=8)
    marked = correlate(LogNormal().fit(data), data, intervals=True)["rests_on_model"]
    assert marked.to_dict() == {("As", "Pb"): False, ("As", "Ag"): True, ("Pb", "Ag"): True}
