import base64
import html
import os
import re
import subprocess

import dask
import numpy as np
import pytest

import givdist
from benchmarks.workloads import planted, planted_records
from givdist import InputError, IntervalNMF, from_bounds, write_report
from givdist.report import sample
from givdist.report.comparison import leave_cells_out
from tests.report.cases import AWKWARD, as_records, figures, plots, table
from tests.servers import need

MODEL_PLOTS = {"profile-1", "profile-2", "ranks"}
DATA_PLOTS = {"cells", "observed", "hidden", "columns"}


def test_a_good_fit_is_called_good(lab, model, report):
    page = report(model, lab)
    assert plots(page) == MODEL_PLOTS | DATA_PLOTS
    assert "200 rows and 8 columns with 2 components" in page
    assert "much better than" in page
    assert figures(page)["Explained in cells left out"] >= 98
    assert 84 <= figures(page)["Held by the 90% ranges"] <= 96


def test_a_fit_to_noise_is_exposed(report):
    noise = np.random.default_rng(0).normal(10, 1, (60, 12))
    page = report(IntervalNMF(8, solver="mu", max_iter=300).fit(noise), noise)
    assert figures(page)["Explained in-sample"] > 60
    assert figures(page)["Explained in cells left out"] == 0
    for warning in ("hardly better", "too narrow", "stopped before it converged"):
        assert warning in page


def test_a_column_that_the_others_do_not_explain_is_named(lab, report):
    table = lab["hi"].to_pandas().assign(noise=np.random.default_rng(1).normal(10, 1, 200))
    assert "say little about noise:" in report(IntervalNMF(2, scale="log").fit(table), table)


def test_the_repeats_of_a_cell_are_left_out_together():
    noise = np.random.default_rng(0).normal(10, 1, 600)
    row, column = np.divmod(np.arange(600), 6)
    data = givdist.from_triplets(*(np.tile(each, 5) for each in (row, column, noise)))
    model = IntervalNMF(5).fit(data)
    assert leave_cells_out(model, sample.draw_sample(model, data)).comparison.overall < 0.1


def test_without_the_table_it_claims_nothing(model, report):
    page = report(model)
    assert plots(page) == MODEL_PLOTS
    assert "cannot say how well" in page
    assert "explained" not in page.lower()


def test_nothing_is_fitted_again(lab, model, report, monkeypatch):
    monkeypatch.delattr(IntervalNMF, "fit")
    assert figures(report(model, lab.isel(row=slice(100))))["Explained in cells left out"] >= 98


def test_the_worst_outlier_is_named_with_its_unit(lab, report):
    # Two earlier columns share a name, which must not shift the one that is shown.
    data = lab.copy(deep=True).assign_coords(column=list("aacdefgh"), unit=("column", ["mg/L"] * 8))
    data["lo"][30, 5] = data["hi"][30, 5] = 4321
    page = report(IntervalNMF(2).fit(data), data)
    assert table(page, "outliers")[0][:3] == ["s30", "f (mg/L)", "4,321"]


def test_the_summary_by_group_is_that_of_describe(lab, model, report):
    data = lab.assign_coords(state=("row", np.resize(["ME", "TX"], 200)))
    page = report(model, data, by="state", over={"c": 2})
    assert {"drawn-0", "drawn-2"} == {name for name in plots(page) if name.startswith("drawn")}
    expected = givdist.describe(model, data, "state").loc["TX", "a", "mean"]
    (group, rows, _, mean, *_) = table(page, "groups-0")[1]
    assert (group, rows) == ("TX", "100")
    assert mean == "{estimate:#.3g} ({lower:#.3g} to {upper:#.3g})".format(**expected)


def test_an_imputers_page_counts_what_is_filled_and_judges_each_column(lab, report):
    data = lab.assign_coords(state=("row", np.resize(["ME", "TX", "ME", ""], 200)))
    imputer = givdist.NeuralImputer().fit(data)
    page, below = report(imputer, data, by="state"), int((lab["lo"] < lab["hi"]).sum())
    assert f"estimates 20 gaps and {below} intervals, in 2 of 8 columns" in page
    assert plots(page) == {"columns", "cells", "drawn-0"}
    assert table(page, "by-column")[1][:4] == ["b", "180", "0", "20"]
    assert figures(page)["Explained in cells left out"] >= 95
    assert "Measured" not in report(imputer)
    with pytest.raises(InputError, match="NeuralImputer, which has no components"):
        report(imputer, data, total="a")


def test_the_layout_does_not_change_the_figures(lab, model, report):
    assert figures(report(model, as_records(lab))) == figures(report(model, lab.chunk(row=64)))


@pytest.mark.parametrize("scale", ["linear", "log"])
@pytest.mark.parametrize(
    "data",
    [
        np.array([[3.0]]),
        np.array([[2.0, np.nan]] * 300),
        from_bounds(np.full((40, 8), -np.inf), np.ones((40, 8))),
    ],
    ids=["one cell", "constant", "all under a limit"],
)
def test_a_table_that_says_nothing_is_called_untested(report, data, scale):
    assert "untested" in report(IntervalNMF(scale=scale).fit(data), data)


def tall():
    return planted(40_000, 30, 3).data.chunk(row=10_000)


def wide():
    return planted(300, 5000, 3).data


def scattered():
    row, column, values, _ = planted_records(30_000, 3000, 2, 700_000)
    return givdist.from_triplets(row, column, values)


@pytest.mark.parametrize("make", [tall, wide, scattered])
def test_a_large_matrix_gives_a_small_page_from_a_sample(report, make):
    data = make()
    with dask.config.set({"givdist.driver-limit": "200kB"}):
        model = IntervalNMF(3, max_iter=15).fit(data)
        assert make is wide or dask.is_dask_collection(model.row_factors_)
        page = report(model, data)
    sampled = int(re.search(r"sample of ([\d,]+) cells", page)[1].replace(",", ""))
    assert sampled < 1.05 * sample.SAMPLE.cells
    assert len(page) < 1_200_000
    assert ("Most of the table is gaps" in page) == (make is scattered)
    assert figures(page)["Explained in cells left out"] > 75


def test_refusals_leave_the_folder_as_it_was(lab, model, tmp_path):
    path = tmp_path / "report.html"
    path.write_text("old")
    with pytest.raises(InputError, match="already exists"):
        write_report(model, path)
    with pytest.raises(InputError, match="lacks the columns 'h'"):
        write_report(model, path, lab.isel(column=slice(7)), overwrite=True)
    with pytest.raises(InputError, match="no observed cell"):
        write_report(model, path, lab.assign(mask=lab["mask"] & False), overwrite=True)
    with pytest.raises(InputError, match=r"\.html"):
        write_report(model, tmp_path / "report.pdf")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


PROBE = """<body><iframe src="report.html" width="400" onload="
  const page = this.contentDocument;
  document.body.textContent = [
    [...page.images].filter(image => image.naturalWidth > 0).length,
    page.scripts.length,
    page.documentElement.scrollWidth <= 400,
    page.body.innerText,
  ].join('|')"></iframe>"""


def test_chromium_shows_every_plot_and_labels_stay_text(awkward, report, tmp_path):
    data, model = awkward
    data = data.assign_coords({"$group$": ("row", np.resize(AWKWARD, 200))})
    page = report(model, data, total="<script>", by="$group$", over={"$x$": 1})
    sources = re.findall(r'(?:src|href)="([^"]*)"', page)
    for source in sources:
        kind, picture = source.split(",")
        assert kind == "data:image/svg+xml;base64"
        assert not re.search(r'href="(?!#|data:)|<script', base64.b64decode(picture).decode())

    (tmp_path / "probe.html").write_text(PROBE)
    flags = [
        *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
        *("--disable-background-networking", "--disable-component-update"),
        f"--user-data-dir={tmp_path / 'profile'}",
        "--allow-file-access-from-files",
        *["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0),
    ]
    command = [need("chromium"), *flags, "--dump-dom", (tmp_path / "probe.html").as_uri()]
    shown = subprocess.run(command, capture_output=True, check=True, timeout=120).stdout.decode()
    pictures, scripts, fits, text = html.unescape(shown.split("<body>")[1]).split("|", 3)
    assert (int(pictures), int(scripts), fits) == (len(sources), 0, "true")
    for label in ("$x$", "=1+1", "<script>", "</td>&amp;", "鉛"):
        assert label in text
