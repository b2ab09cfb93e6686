"""Draws and conclusions with the real models."""

from functools import partial

import dask
import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import givdist
from benchmarks import conclusions
from givdist import InputError, IntervalNMF, NeuralImputer, PCAImputer, describe
from givdist.cli.main import app

DATA = conclusions.log_normal(0, 50, rows=120, columns=4)[0]


@pytest.fixture(scope="module", params=[IntervalNMF, NeuralImputer])
def model(request):
    return request.param().fit(DATA)


def test_draws_keep_exact_cells_and_stay_inside_intervals(model):
    draws = model.draw(DATA, 3, random_state=1)
    assert draws.dims == ("draw", "row", "column") and list(draws["draw"]) == [1, 2, 3]
    inside = (DATA["lo"] <= draws) & (draws <= DATA["hi"])
    assert (inside | ~DATA["mask"]).all() and (draws > 0).all()
    exact = DATA["mask"] & (DATA["lo"] == DATA["hi"])
    assert ((draws[0] == draws[1]) == exact).all()


def test_a_seed_gives_the_same_conclusions_on_any_chunks_and_workers(model, request, tmp_path):
    expected = describe(model, DATA, np.arange(120) % 3, n=3)
    givdist.write_store(DATA, tmp_path / "data.zarr")
    request.getfixturevalue("client")
    with dask.config.set({"givdist.block-shape": (50, 4)}):
        assert model.draw(tmp_path / "data.zarr", 3).chunks is not None
        found = describe(model, tmp_path / "data.zarr", np.arange(120) % 3, n=3)
    pd.testing.assert_frame_equal(found, expected, rtol=1e-6)


def test_more_draws_begin_with_the_same_ones(model):
    few, more = (model.draw(DATA, count, random_state=1) for count in (2, 12))
    np.testing.assert_allclose(more[:2], few, 1e-9)
    assert len(np.unique(more.sum(["row", "column"]))) == 12


@pytest.mark.parametrize("scale", ["linear", "log"])
def test_intervals_hold_on_planted_tables(scale):
    make = partial(IntervalNMF, scale=scale, n_init=1 if scale == "linear" else "auto")
    held = pd.concat(conclusions.intervals_hold(make, seed, 50, rows=150) for seed in range(40))
    # Each share is of 160 intervals, four from a table, and so is 90% give or take 3 points.
    assert held.mean().between(0.83, 0.97).all() and 0.85 <= held.mean(axis=None) <= 0.96


def test_the_default_model_draws_no_zero_among_positive_numbers():
    data = conclusions.log_normal(0, 50, columns=16)[0]
    assert givdist.correlate(IntervalNMF(3).fit(data), data, log=True).notna().all(axis=None)


def test_kaplan_meier_with_one_limit_puts_that_limit_in():
    values, below = np.array([2.0, 2, 3, 5, 8]), np.array([True, True, False, False, False])
    assert conclusions.kaplan_meier_mean(values, below) == pytest.approx(4)


def test_what_cannot_draw_says_so():
    with pytest.raises(InputError, match="no draws"):
        describe(PCAImputer(1).fit(DATA), DATA)
    with pytest.raises(InputError, match="Expected a fitted model"):
        describe("model.zarr", DATA)


def test_the_commands(tmp_path, monkeypatch):
    def run(*arguments):
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.output

    monkeypatch.chdir(tmp_path)
    lines = (f"{'AB'[n % 2]},{n},{n + n % 3},{'<38' if n < 38 else n}\n" for n in range(1, 41))
    (tmp_path / "lab.csv").write_text("state,As,Pb,Ag\n" + "".join(lines))
    run("fit", "lab.csv", "-o", "m.zarr", "--rank", "1")
    assert "--draws" in run("complete", "m.zarr", "lab.csv", "-o", "filled.csv")
    run("complete", "m.zarr", "lab.csv", "-o", "draws.csv", "--draws", "20")
    draws = pd.read_csv("draws.csv")
    assert list(draws) == ["draw", "state", "As", "Pb", "Ag"] and len(draws) == 800

    flags = ("m.zarr", "lab.csv", "--by", "state", "--over", "As=10")
    assert "Figures for 'Ag' rest almost wholly" in run("describe", *flags, "-o", "summary.csv")
    summary = pd.read_csv("summary.csv", index_col=["state", "column", "statistic"]).sort_index()
    assert summary["estimate"]["A", "As", "share_over"] == 0.75
    assert summary["estimate"]["B", "Ag", "mean"] == pytest.approx(draws["Ag"][::2].mean())
    assert summary["rests_on_model"]["B", "Ag", "mean"]
    printed = run("describe", *flags).splitlines()
    assert [line.endswith("*") for line in printed if " mean" in line] == [False, False, True] * 2
    for bad, message in (("As", "NAME=NUMBER"), ("As=ten", "NAME=NUMBER"), ("As=5", "twice")):
        with pytest.raises(InputError, match=message):
            run("describe", *flags, "--over", bad)
