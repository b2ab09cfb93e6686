import html
import re

import numpy as np
import pandas as pd
import pytest
from matplotlib import dates
from typer.testing import CliRunner

import givdist
from givdist import InputError, IntervalNMF, plots
from givdist.cli.main import app
from givdist.report.timeline import Timeline, as_times
from tests.report import cases

RNG = np.random.default_rng(0)
PROFILES = pd.DataFrame(
    [[0.6, 0.2, 0, 0, 0, 0, 1], [0, 0, 0.3, 0.002, 0, 0, 1], [0, 0, 0, 0, 0.2, 0.05, 1]],
    columns=["SO4", "NH4", "EC", "Cu", "Si", "Ca", "Mass"],
)
DAYS = pd.date_range("2024-01-01", periods=150)
AMOUNTS = pd.DataFrame(RNG.gamma(1, [6, 3, 1], (150, 3)), DAYS.strftime("%d/%m/%Y"))
EXACT = AMOUNTS @ PROFILES
SIGMA = 0.05 * EXACT + 0.02 * EXACT.mean()
AIR = EXACT + RNG.normal(0, SIGMA)
TRUE_SHARES = (AMOUNTS.sum() / AMOUNTS.sum(axis=None)).to_numpy()


@pytest.fixture(scope="module")
def air():
    data = givdist.from_bounds(AIR, AIR, sigma=SIGMA)
    return data.assign_coords(unit=("column", ["µg/m³"] * 7))


@pytest.fixture(scope="module")
def sources(air):
    return IntervalNMF(3).fit(air)


@pytest.fixture(scope="module")
def refits(sources, air):
    return givdist.bootstrap(sources, air, 10, random_state=0)


def by_marker(model):
    """The numbers of the components that hold SO4, EC and Si."""
    return model.shares().loc[["SO4", "EC", "Si"]].to_numpy().argmax(1)


def test_the_page_leads_with_the_sources(sources, air, refits, report):
    page = report(sources, air, total="Mass", bootstrap=refits)
    assert re.findall("<h[12]>(.*)</h[12]>", page)[:4] == [
        *("Sources of Mass", "The sources", "How stable they are", "The fit")
    ]
    each = {f"{kind}-{number}" for kind in ("profile", "series") for number in (1, 2, 3)}
    assert cases.plots(page) == each | {"shares", "residuals", "total", "observed", "columns"}
    lines = cases.table(page, "sources")
    for number, marker, share in zip(
        by_marker(sources), ("SO4", "EC", "Si"), TRUE_SHARES, strict=True
    ):
        assert marker in lines[number][1] and "Mass" not in lines[number][1]
        found, lower, upper = map(float, re.findall(r"[\d.]+", lines[number][2]))
        assert found == pytest.approx(100 * share, abs=2) and lower < found < upper
    assert "Mean Mass (µg/m³)" in page and "Every source came back in all of 10 refits" in page
    assert f"is {sources.q_:,.0f}, against an expected {sources.q_expected_:,.0f}" in page
    text = html.unescape(re.sub("<[^>]*>", " ", page.partition("<main>")[2]))
    assert not re.search(r"--\w|\w=|\w_\b|IntervalNMF|`|None", text)


def test_a_total_that_the_sources_do_not_give_is_flagged(sources, air, report):
    assert "rough guide" not in report(sources, air, total="Mass")
    heavier = AIR.assign(Mass=2 * AIR["Mass"])
    data = givdist.from_bounds(heavier, heavier, sigma=SIGMA.assign(Mass=1e3))
    assert "which is 50% of the measured Mass" in report(sources, data, total="Mass")


def test_components_of_noise_are_called_unstable(report):
    noise = np.random.default_rng(0).normal(10, 1, (200, 24))
    page = report(IntervalNMF(6, prior=None).fit(noise), noise, bootstrap=10)
    assert "unstable" in page.partition("<h2>")[0]
    assert "series-1" not in cases.plots(page)


def test_every_component_is_shown(report):
    values = np.random.default_rng(0).random((40, 14))
    page = report(IntervalNMF(13, max_iter=2).fit(values))
    assert {f"profile-{number}" for number in range(1, 14)} <= cases.plots(page)


def test_what_cannot_be_shown_is_refused(sources, air, refits, model, report):
    with pytest.raises(InputError, match=r"no column 'mass'\. Did you mean 'Mass'"):
        report(sources, air, total="mass")
    with pytest.raises(InputError, match="needs the table"):
        report(sources, bootstrap=10)
    with pytest.raises(InputError, match="another model"):
        report(model, bootstrap=refits)
    with pytest.raises(InputError, match="log scale"):
        report(IntervalNMF(1, scale="log").fit(EXACT), total="Mass")


def test_a_profile_has_amounts_shares_and_ranges(sources, refits, ax):
    number = by_marker(sources)[1]
    plots.source_profile(sources, number + 1, refits, ax=ax)
    amounts = np.array([bar.get_height() for bar in ax.containers[0]])
    np.testing.assert_allclose(amounts[2:4], EXACT.mean()[["EC", "Cu"]], rtol=0.05)
    assert ax.get_ylabel() == "Mean amount (µg/m³)"
    beside = ax.figure.axes[1]
    np.testing.assert_allclose(beside.lines[0].get_ydata(), sources.shares().iloc[:, number])
    ranges = np.array(beside.collections[0].get_segments())[..., 1]
    np.testing.assert_allclose(ranges[:, 1], refits.upper.iloc[:, number])
    with pytest.raises(InputError, match="from 1 to 3"):
        plots.source_profile(sources, 0, ax=ax)


def test_a_series_is_in_the_totals_units(sources, model, ax):
    name = sources.component_names_[by_marker(sources)[0]]
    plots.source_series(sources, name, "Mass", ax=ax)
    np.testing.assert_allclose(ax.lines[0].get_xdata(), dates.date2num(DAYS))
    np.testing.assert_allclose(ax.lines[0].get_ydata(), sources.contributions("Mass")[name])
    with pytest.raises(InputError, match="not named by dates"):
        plots.source_series(model, 1, ax=ax)


@pytest.mark.parametrize("form", ["%d/%m/%Y", "%m/%d/%Y %H:%M", "%Y-%m-%d", "%d.%m.%Y", "%d %b %Y"])
@pytest.mark.parametrize("count", [10, 150])
def test_dates_are_read_as_they_were_meant(form, count):
    assert list(as_times(DAYS[:count].strftime(form))) == list(DAYS[:count])


@pytest.mark.parametrize(
    "labels", [["2020", "2021"], [1, 2], ["1/2/2020", "blank"], ["S-1", "S-2"]]
)
def test_other_labels_are_not_dates(labels):
    assert as_times(pd.Index(labels)) is None


def test_long_pauses_are_cut_short():
    hours = pd.date_range("2001-06-22", periods=100, freq="h")
    timeline = Timeline.of(hours.append(hours + pd.Timedelta(days=200))[::-1])
    assert list(timeline.starts) == [0, 100] and np.ptp(timeline.places) < 9


def test_from_two_files_to_tables_and_ranges(tmp_path, monkeypatch):
    def run(*arguments):
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.output

    monkeypatch.chdir(tmp_path)
    for name, table in (("con.csv", AIR), ("unc.csv", SIGMA)):
        table.to_csv(name, index_label="Date")
    run("fit", "con.csv", "--index=Date", "--uncertainty=unc.csv", "--rank=3", "-o", "m.zarr")
    model = givdist.load_model("m.zarr")
    run("export", "m.zarr", "--shares=s.csv", "--contributions=c.parquet", "--total=Mass")
    np.testing.assert_allclose(pd.read_csv("s.csv", index_col=0), model.shares())
    daily = pd.read_parquet("c.parquet").set_index("row")
    np.testing.assert_allclose(daily, model.contributions("Mass"))
    assert list(daily.index) == list(AIR.index)
    with pytest.raises(InputError, match="Give both or neither"):
        run("export", "m.zarr", "--contributions=d.csv")

    printed = run("bootstrap", "m.zarr", "con.csv", "-n", "5", "-o", "b.csv")
    assert "--uncertainty" in printed and "Every source came back" in printed
    expected = givdist.bootstrap(model, "con.csv", 5, random_state=0)
    ranges = pd.read_csv("b.csv", index_col=["component", "column"])
    assert ranges["upper"]["component_2", "Mass"] == pytest.approx(
        expected.upper["component_2"]["Mass"]
    )
    with pytest.raises(InputError, match="would replace an input"):
        run("bootstrap", "m.zarr", "con.csv", "-o", "unc.csv", "--overwrite")
