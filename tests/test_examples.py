import re

import pandas as pd

from examples import demo, nmf_paper


def test_the_demo_beats_half_the_limit_and_replaces_its_outputs(tmp_path, capsys):
    for name in ("lab.csv", "completed.xlsx", "report.html"):
        (tmp_path / name).write_text("from the last run")
    demo.main(tmp_path)
    printed = capsys.readouterr().out
    errors = dict(re.findall(r"^  (half the limit|givdist) +([\d.]+)$", printed, re.M))
    assert float(errors["givdist"]) < 0.5 * float(errors["half the limit"])
    assert 85 <= int(re.search(r"ranges hold (\d+)%", printed)[1]) <= 95
    assert "<0.05" in (tmp_path / "lab.csv").read_text()
    assert "with 4 components" in (tmp_path / "report.html").read_text("utf-8")


def test_the_papers_experiments(tmp_path):
    nmf_paper.main(tmp_path, quick=True)
    rows, widths = (
        pd.read_csv(tmp_path / f"{name}.csv", index_col=[0, 2, 1])["test"].sort_index()
        for name in ("censored-rows", "interval-width")
    )
    for data in ("synth", "ratings"):
        errors = rows[data, 80]
        assert errors["default"] < errors["paper"] < errors["NMF"]
    narrow, wide = (widths["half the cells in brackets", width] for width in (0.25, 4))
    assert narrow.max() < 1.15 * narrow.min()
    assert wide["default"] < 0.5 * wide[["NMF, midpoints", "lower and upper"]].min()
    assert len(list(tmp_path.glob("*.png"))) == 2
