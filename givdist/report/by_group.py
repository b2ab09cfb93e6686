"""The part of the page that draws conclusions: statistics by group, and drawn distributions."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import NullFormatter

from givdist.conclusions.summaries import describe
from givdist.errors import InputError
from givdist.matching import locate
from givdist.report import drawing
from givdist.report.blocks import Heading, Paragraph, Picture, Section, Table
from givdist.report.drawing import EXACT, INK, INTERVAL, WIDE
from givdist.report.fitted import column_title, learned_columns
from givdist.report.sample import some_rows
from givdist.tables.text import digits_for, listed, short, significant

# These keep the page to a few megabytes. `describe` gives every line.
MOST_PICTURED, MOST_COLUMNS, MOST_GROUPS = 60, 100, drawing.MOST_NAMED
HISTOGRAM_DRAWS, FEW_GROUPS = 5, 8
TITLES = {"mean": "Mean", "median": "Median", "p95": "95th percentile"}


@dataclass(frozen=True)
class _Column:
    """A column's lines of `describe`, by statistic: for the whole table, and for each group."""

    name: Any
    position: int
    title: str
    threshold: float | None
    overall: pd.DataFrame
    groups: dict[str, pd.DataFrame]


def conclusions_section(model: Any, data: xr.Dataset, by: Any, over: Any, seed: Any) -> Section:
    overall = describe(model, data, None, over, random_state=seed)
    grouped = None if by is None else describe(model, data, by, over, random_state=seed)
    names, over = data.get_index("column"), dict({} if over is None else over)
    if not names.is_unique:
        raise InputError("Some columns share a name, so a summary cannot tell them apart.")
    thresholds = dict(zip(names[locate(names, list(over))], over.values(), strict=True))
    positions = dict(zip(names, locate(model.columns_, names), strict=True))
    names = sorted(
        names[learned_columns(model)[list(positions.values())]], key=lambda n: n not in thresholds
    )
    columns = [
        _Column(
            name,
            positions[name],
            column_title(model, positions[name]),
            thresholds.get(name),
            overall.loc[name],
            {} if grouped is None else _groups_of(grouped, name),
        )
        for name in names[:MOST_COLUMNS]
    ]
    text = (
        "In brackets are 90% intervals, which allow both for sampling and for the cells that were "
        "not measured. They take the rows as independent. A figure marked * rests almost wholly on "
        "the model."
    )
    if len(names) > MOST_COLUMNS:
        text += f" These are the first {MOST_COLUMNS} columns."
    keys = ""
    if grouped is not None:
        keys = listed(list(map(short, grouped.index.names[:-2])))
        if (count := len(grouped) // len(overall)) > MOST_GROUPS:
            text += f" The {MOST_GROUPS} largest of {count:,} groups are shown."
    lines = [{"Column": column.title} | _line(column.overall) for column in columns]
    blocks = [
        Paragraph(text),
        Table("summary", lines),
        *_by_column(model, data, columns, keys, seed),
    ]
    return Section(f"Summary by {keys}" if keys else "Summary", blocks)


def _by_column(
    model: Any, data: xr.Dataset, columns: list[_Column], keys: str, seed: Any
) -> list[Any]:
    """The columns with a threshold come first, and then the most censored."""
    rows = some_rows(data)
    pictured = [c for c in columns if c.threshold is not None or rows.censored[c.name]]
    pictured.sort(key=lambda column: (column.threshold is None, -rows.censored[column.name]))
    pictured, blocks = pictured[:MOST_PICTURED], list[Any]()
    if pictured:
        drawn = model.draw(rows.data, HISTOGRAM_DRAWS, seed).compute()
        text = (
            "Each histogram shows a column's measured values in blue, and in orange those drawn "
            "for its intervals and gaps."
        )
        beside = " Beside it is each group's figure and interval. A hollow dot rests on the model."
        blocks.append(Paragraph(text + beside if keys else text))
    for column in pictured:
        detail = f"{column.overall['measured'].iloc[0]:.1%} measured"
        if column.threshold is not None:
            detail += f"; over {column.threshold:g} in {_figure(column.overall, 'share_over')}"
        values = drawn.values[..., data.get_index("column").get_loc(column.name)]
        draw = partial(_draw, column, values, rows.exact[column.name].to_numpy())
        picture = Picture.of(f"drawn-{column.position}", draw, (WIDE[0], 2.6), column.title)
        blocks += [Heading(column.title, detail), picture, *_group_table(column, keys)]
    shown = {column.position for column in pictured}
    others = [t for c in columns if c.position not in shown for t in _group_table(c, keys)]
    return blocks + ([Heading("The other columns")] if pictured and others else []) + others


def _group_table(column: _Column, keys: str) -> list[Table]:
    lines = [
        {keys: group, "Rows": f"{own['rows'].iloc[0]:,}"} | _line(own, column.threshold)
        for group, own in column.groups.items()
    ]
    title = f"{column.title} by {keys}"
    table = Table(f"groups-{column.position}", lines, title, is_open=len(lines) <= FEW_GROUPS)
    return [table] if lines else []


def _groups_of(grouped: pd.DataFrame, column: Any) -> dict[str, pd.DataFrame]:
    """Each group's lines for one column, by statistic."""
    lines = grouped.xs(column, level=-2)
    size = len(lines.index.unique(-1))
    largest = np.argsort(-lines["rows"].to_numpy()[::size], kind="stable")[:MOST_GROUPS]
    groups = (lines.iloc[at * size : (at + 1) * size] for at in np.sort(largest))
    return {
        ", ".join(short(key, 80) for key in own.index[0][:-1]): own.set_axis(own.index.unique(-1))
        for own in groups
    }


def _line(lines: pd.DataFrame, threshold: float | None = None) -> dict[str, str]:
    line = {"Measured": f"{lines['measured'].iloc[0]:.1%}"}
    line |= {title: _figure(lines, name) for name, title in TITLES.items()}
    return line | (
        {} if threshold is None else {f"Over {threshold:g}": _figure(lines, "share_over")}
    )


def _figure(lines: pd.DataFrame, statistic: str) -> str:
    line = lines.loc[statistic]
    show = (
        "{:.1%}".format
        if statistic == "share_over"
        else partial(
            significant, digits=digits_for(line["estimate"], line["upper"] - line["lower"])
        )
    )
    interval = (
        f" ({show(line['lower'])} to {show(line['upper'])})" if pd.notna(line["lower"]) else ""
    )
    return show(line["estimate"]) + interval + (" *" if line["rests_on_model"] else "")


def _draw(column: _Column, drawn: np.ndarray, measured: np.ndarray, ax: Axes) -> None:
    if column.groups:
        figure, grid = ax.figure, ax.figure.add_gridspec(1, 2, width_ratios=(1, 2.6))
        ax.remove()
        ax = figure.add_subplot(grid[0])
        _draw_groups(column.groups, column.threshold, figure.add_subplot(grid[1]))
    ax = drawing.styled_axes(ax, WIDE)
    # The few values further out join the end bars.
    low, high = np.quantile(drawn, [0.002, 0.999])
    is_log = 0 < 20 * low < high
    bins = np.geomspace(low, high, 36) if is_log else np.linspace(low, high + (low == high), 36)
    counts = [np.histogram(drawn[:, own].clip(low, high), bins)[0] for own in (measured, ~measured)]
    for shares, colour in ((sum(counts), INTERVAL), (counts[0], EXACT)):
        ax.stairs(shares / drawn.size, bins, fill=True, color=colour)
    if column.threshold is not None:
        ax.axvline(column.threshold, color=INK, linewidth=0.9, linestyle="--")
    if is_log:
        ax.set_xscale("log")
        ax.xaxis.set(major_formatter="{x:g}", minor_formatter=NullFormatter())
    ax.set_xlabel(column.title, **drawing.AS_TEXT)
    ax.set_ylabel("Share of rows")
    drawing.in_percent(ax.yaxis)


def _draw_groups(groups: dict[str, pd.DataFrame], threshold: float | None, ax: Axes) -> None:
    statistic = "mean" if threshold is None else "share_over"
    lines = pd.DataFrame({group: own.loc[statistic] for group, own in groups.items()}).T
    lines = lines.infer_objects().sort_values("estimate", ascending=False, kind="stable")
    ax, places = drawing.styled_axes(ax, WIDE), np.arange(len(lines))
    ax.vlines(places, lines["lower"], lines["upper"], EXACT, linewidth=1)
    fills = ["white" if marked else EXACT for marked in lines["rests_on_model"]]
    ax.scatter(places, lines["estimate"], 16, fills, edgecolors=EXACT, linewidths=0.9, zorder=3)
    ax.set_ylabel("Mean" if threshold is None else f"Share over {threshold:g}")
    if threshold is not None:
        ax.set_ylim(-0.02 * ax.get_ylim()[1])
        drawing.in_percent(ax.yaxis)
    elif (lines["estimate"] > 0).all():
        # A group of two or three rows has an interval that would flatten all the others.
        ax.set_ylim(0, min(ax.get_ylim()[1], 1.6 * lines["estimate"].max()))
    drawing.name_bars(ax, lines.index)
