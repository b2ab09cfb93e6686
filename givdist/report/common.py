"""The sections that any model's page has: its table, its outliers, and how it was fitted."""

import re
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from givdist.matching import locate
from givdist.report.blocks import Bullets, Paragraph, Picture, Section, SideBySide, Table
from givdist.report.cell_map import cell_map
from givdist.report.drawing import WIDE
from givdist.report.fitted import column_title
from givdist.report.sample import Sample
from givdist.tables.text import counted, listed, short, significant

MOST_OUTLIERS = 10
# The page is for people who do not run the program: a sentence that names a flag, a keyword or a
# variable is left out. So are the settings that say nothing of the result.
_FOR_OPERATORS = re.compile(r"(?<!\S)--[a-z]|\b[a-z_]+=|`")
_NOT_SHOWN = ("checkpoint", "warm_start")
_IN_WORDS = {
    "n_components": "rank",
    "n_init": "starts",
    "max_iter": "most iterations",
    "tol": "tolerance",
    "init": "start",
    "random_state": "seed",
}


def table_section(data: xr.Dataset, sample: Sample) -> Section:
    caption = (
        "An interval is a cell such as <0.5 or 18-29. Where cells share a tile, their colours "
        "blend."
    )
    if sample.is_complete:
        return Section("The table")
    picture = Picture.of("cells", partial(cell_map, data), WIDE, "Kinds of cell", caption)
    return Section("The table", [picture])


def outliers_section(model: Any, data: xr.Dataset) -> Section:
    if not hasattr(model, "outliers") or (found := model.outliers(data)).empty:
        return Section("Outliers")
    worst = found.head(MOST_OUTLIERS)
    distinct = np.flatnonzero(~model.columns_.duplicated())
    columns = distinct[locate(model.columns_[distinct], worst["column"])]
    lines = [
        {
            "Row": short(cell.row, 40),
            "Column": column_title(model, column),
            "Value": f"{cell.value:,.6g}",
            "Expected": significant(cell.expected),
        }
        for cell, column in zip(worst.itertuples(), columns, strict=True)
    ]
    text = (
        f"The fit gave almost no weight to {counted(len(found), 'cell')}, far from what the rest "
        "of the row suggests. Such a cell may be a typing error or a real event, so check it "
        "against the records. A filled table keeps it as it is."
    ) + (f" These are the worst {len(worst)}." if len(worst) < len(found) else "")
    return Section("Outliers", [Paragraph(text), Table("outliers", lines)])


def how_it_was_fitted(model: Any, pictures: list[Picture]) -> Section:
    lines = [short(text, 2000) for line in model.summary().splitlines() if (text := _plain(line))]
    lines += [f"Settings: {settings}."] if (settings := _settings(model)) else []
    blocks = [SideBySide([Bullets(lines), *pictures])] if pictures else [Bullets(lines)]
    return Section("How it was fitted", blocks)


def _plain(line: str) -> str:
    sentences = re.split(r"(?<=\.) ", re.sub(r" \(\w+_\)", "", line))
    # Quoted labels are the user's own, whatever they hold.
    return " ".join(s for s in sentences if not _FOR_OPERATORS.search(re.sub("'.*?'", "", s)))


def _settings(model: Any) -> str:
    """Those that are not the defaults."""
    defaults, shown = type(model)().get_params(), []
    for name, value in model.get_params().items():
        if name in _NOT_SHOWN or repr(value) == repr(defaults[name]):
            continue
        if isinstance(value, dict | list | tuple):
            value = f"for {listed([short(key) for key in value])}"
        elif not isinstance(value, str | int | float | None):
            value = "given"
        words = {None: "none"}.get(value, "yes" if value is True else value)
        shown.append(f"{_IN_WORDS.get(name, name.replace('_', ' '))} {short(words, 200)}")
    return "; ".join(shown)
