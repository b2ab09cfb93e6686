"""The sections of an imputer's page: what was filled, and how well each column is predicted."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes

from givdist.data.notes import MOSTLY_BEYOND
from givdist.impute.categories import blank_labels
from givdist.report import drawing, findings
from givdist.report.blocks import KeyFigures, Paragraph, Picture, Section, Table
from givdist.report.common import how_it_was_fitted, outliers_section, table_section
from givdist.report.comparison import LEAST_JUDGED, LEVEL
from givdist.report.fitted import column_title, learned_columns
from givdist.report.sample import Sample, draw_sample
from givdist.tables.text import counted, listed, percent, short, significant

MOST_LINES = 200


def imputer_sections(model: Any, data: xr.Dataset | None, conclusions: Section) -> list[Section]:
    sample = None if data is None else draw_sample(model, data)
    columns = _by_column(model, data, sample)
    lead: list[Any] = [Paragraph(_filled(columns), "What was filled.")] if sample else []
    lead.append(Paragraph(_trust(columns), "How far to trust it."))
    figures = {}
    if sample:
        figures["Cells estimated"] = f"{columns['estimated'].sum():,.0f}"
    shares = {
        "Explained in cells left out": columns["explained"].dropna(),
        f"Held by the {LEVEL:.0%} ranges": columns["coverage"].dropna(),
    }
    figures |= {name: percent(share.median()) for name, share in shares.items() if len(share)}
    sections = [
        Section("", lead + ([KeyFigures(figures)] if figures else [])),
        conclusions,
        Section("Column by column", _column_blocks(columns)),
    ]
    if data is not None and sample:
        sections += [outliers_section(model, data), table_section(data, sample)]
    return [*sections, how_it_was_fitted(model, [])]


def _by_column(model: Any, data: xr.Dataset | None, sample: Sample | None) -> pd.DataFrame:
    """A line for each column of numbers and then of categories: its scores, and its cells."""
    width, categories = len(model.columns_), list(getattr(model, "categories_", {}))
    scores = pd.DataFrame(columns=["cells", "explained", "error", "coverage"], dtype=float)
    scores = scores if model.scores_ is None else model.scores_.reset_index(drop=True)
    columns = scores.reindex(range(width + len(categories))).assign(
        name=[column_title(model, at) for at in range(width)] + [short(c, 40) for c in categories],
        is_category=[False] * width + [True] * len(categories),
        learned=[*learned_columns(model), *[True] * len(categories)],
    )
    columns.loc[columns["cells"] < LEAST_JUDGED, ["explained", "error", "coverage"]] = np.nan
    if data is None or sample is None:
        return columns
    exact, observed = np.zeros((2, len(columns)))
    exact[sample.positions], observed[sample.positions] = (
        sample.survey.exact,
        sample.survey.observed,
    )
    for at, name in enumerate(categories, width):
        if name in data.coords:
            exact[at] = observed[at] = sample.height - blank_labels(data, name).sum()
    columns = columns.assign(
        exact=exact, intervals=observed - exact, gaps=np.maximum(sample.height - observed, 0)
    )
    filled = columns["learned"] & ~columns["is_category"]
    return columns.assign(estimated=(columns["intervals"] + columns["gaps"]) * filled)


def _filled(columns: pd.DataFrame) -> str:
    numbers = columns[columns["learned"] & ~columns["is_category"]]
    counts = {"gap": numbers["gaps"].sum(), "interval": numbers["intervals"].sum()}
    kinds = " and ".join(counted(int(count), kind) for kind, count in counts.items() if count)
    share = numbers["estimated"].sum() / max(numbers[["exact", "estimated"]].sum().sum(), 1)
    sentences = [
        f"The model estimates {kinds}, in {(numbers['estimated'] > 0).sum():,} of "
        f"{counted(len(numbers), 'column')} of numbers: {share:.1%} of their cells."
        if kinds
        else "Every number in the table is exact, so none needs an estimate."
    ]
    if blanks := int(columns["gaps"][columns["is_category"]].sum()):
        sentences.append(f"It can also fill {counted(blanks, 'blank')} among the categories.")
    if len(empty := columns["name"][~columns["learned"]]):
        sentences.append(f"With no cell to learn from, these stay blank: {listed(list(empty))}.")
    return " ".join(sentences)


def _trust(columns: pd.DataFrame) -> str:
    judged = columns.dropna(subset="explained")
    if judged.empty:
        return "The model holds no test on cells left out. Treat its estimates as untested."
    typical = judged["explained"].median()
    weak = judged["name"][judged["explained"] < findings.WEAK_COLUMN]
    sentences = [
        findings.verdict(typical),
        f"As a test, {judged['cells'].sum():,.0f} known cells were left out and estimated from the "
        f"rest of their rows. That explained {percent(typical)} of the variation in a typical "
        "column.",
        findings.says_little(weak.to_numpy()) if 0 < len(weak) < len(judged) else "",
    ]
    if "exact" in columns:
        measured = columns["exact"] / (columns["exact"] + columns["estimated"])
        if len(thin := columns["name"][columns["learned"] & (1 - measured >= MOSTLY_BEYOND)]):
            sentences.append(f"A tenth or less was measured in {listed(list(thin))}.")
        if columns["intervals"].any():
            sentences.append(findings.INSIDE_INTERVALS)
    sentences.append("Statistics need several draws of the table, and not its best estimates.")
    return " ".join(filter(None, sentences))


def _column_blocks(columns: pd.DataFrame) -> list[Any]:
    columns, blocks = columns[columns["learned"]], list[Any]()
    if len(judged := columns.dropna(subset="explained")):
        caption = "On cells left out. 0% is no better than the column's average or its shares."
        size, title = (drawing.WIDE[0], 3.5), "How well each column is predicted"
        blocks.append(Picture.of("columns", partial(_draw, judged), size, title, caption))
    if len(columns) > MOST_LINES:
        columns = columns.sort_values("explained", kind="stable").head(MOST_LINES)
        blocks.append(Paragraph(f"These are the {MOST_LINES} columns that are predicted worst."))
    lines = [_line(column) for _, column in columns.iterrows()]
    return [*blocks, Table("by-column", lines)] if len(judged) or "exact" in columns else []


def _line(column: pd.Series) -> dict[str, str]:
    def share(name: str) -> str:
        return "" if pd.isna(column[name]) else percent(column[name])

    counts = {"Measured": "exact", "Intervals": "intervals", "Gaps": "gaps"}
    wrong = share("error") and f"{share('error')} wrong"
    return {
        "Column": column["name"],
        **{title: f"{column[name]:,.0f}" for title, name in counts.items() if name in column},
        "Explained": share("explained"),
        "Typical error": wrong if column["is_category"] else significant(column["error"], 2),
        f"Held by {LEVEL:.0%} ranges": share("coverage"),
    }


def _draw(columns: pd.DataFrame, ax: Axes) -> None:
    ax, explained = drawing.styled_axes(ax, drawing.WIDE), columns["explained"].clip(0)
    if len(columns) > drawing.MOST_NAMED:
        ax.hist(explained, 20, range=(0, 1), color=drawing.EXACT, rwidth=0.9)
        ax.set(xlabel="Variation explained", ylabel="Columns")
        drawing.in_percent(ax.xaxis)
        return
    ax.bar(np.arange(len(columns)), explained, 0.75, color=drawing.EXACT)
    ax.set(ylim=(0, 1), ylabel="Variation explained", axisbelow=True)
    ax.grid(axis="y", color=drawing.MISSING)
    drawing.in_percent(ax.yaxis)
    drawing.name_bars(ax, columns["name"])
