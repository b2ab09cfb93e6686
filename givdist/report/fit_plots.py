"""The plots that set the model beside the data."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter

from givdist.errors import InputError
from givdist.nmf.estimator import IntervalNMF
from givdist.report import drawing
from givdist.report.comparison import Comparison, LeaveOneOut, compare, leave_cells_out
from givdist.report.drawing import EXACT, INK, INTERVAL, styled_axes
from givdist.report.fitted import check_factorisation, column_title, find_column
from givdist.report.model_plots import scatter
from givdist.report.sample import draw_sample, spaced_sample

MOST_POINTS, MOST_SEGMENTS = 3000, 600
# A column's share explained means little on fewer cells than this.
LEAST_CELLS = 5


def fitted_against_observed(
    model: IntervalNMF, data: Any, column: Any = None, *, ax: Axes | None = None
) -> Axes:
    """Fitted values against a sample of the cells, or of the cells of the named `column`.

    An exact cell is a dot. An interval is a line, which crosses the diagonal if the fitted value
    is inside it, and runs to the edge if it is open. Columns in mixed units are standardised.
    """
    at = None if column is None else find_column(check_factorisation(model), column)
    comparison = compare(model, draw_sample(check_factorisation(model), model.read(data)))
    return (
        draw_against_observed(comparison, ax)
        if at is None
        else draw_column(model, comparison, at, ax)
    )


def draw_column(model: IntervalNMF, comparison: Comparison, column: int, ax: Axes | None) -> Axes:
    wanted, title = comparison.cells.column == column, column_title(model, column)
    if not wanted.any():
        raise InputError(f"The column {title!r} has no observed cell among those sampled.")
    ax = draw_against_observed(comparison, ax, wanted)
    ax.set_xlabel(f"Observed {title}", **drawing.AS_TEXT)
    return ax


def draw_against_observed(
    comparison: Comparison, ax: Axes | None, wanted: np.ndarray | None = None
) -> Axes:
    cells, ax = comparison.cells, styled_axes(ax, drawing.HALF)
    known = comparison.known
    standardise = wanted is None and known.mixed_units
    # Lines hide dots, so there are few unless they are most of the picture.
    segments = int(MOST_SEGMENTS * max(0.25, 1 - cells.exact.mean()))
    dots, lines = (
        np.flatnonzero(kind if wanted is None else kind & wanted)
        for kind in (cells.exact, ~cells.exact)
    )
    dots = dots[spaced_sample(len(dots), MOST_POINTS)]
    lines = _without_far_hits(comparison, lines[spaced_sample(len(lines), segments)], standardise)
    shown = np.concatenate([dots, lines])
    table = np.array([each[shown] for each in (cells.lo, cells.hi, comparison.values)])
    if standardise:
        table = known.standardised(table, cells.column[shown])
    else:
        table = cells.on_fitted_scale(table, shown)
    finite = table[np.isfinite(table)]
    margin = 0.06 * (np.ptp(finite) or abs(finite[0]) or 1)
    ends = np.array([finite.min() - margin, finite.max() + margin])
    table = table.clip(*ends)
    if cells.log and not standardise:
        table, ends = np.exp(table.clip(-600, 600)), np.exp(ends.clip(-600, 600))
        ax.set(xscale="log", yscale="log")
        steps = (1, 2, 5) if ends[1] < 300 * ends[0] else (1,)
        for axis in (ax.xaxis, ax.yaxis):
            axis.set_major_locator(LogLocator(subs=steps))
            axis.set_major_formatter("{x:g}")
            axis.set_minor_formatter(NullFormatter())
    (exact, _, fitted), (lo, hi, inside) = np.split(table, [len(dots)], axis=1)
    if len(dots):
        scatter(ax, exact, fitted, "Exact")
    if len(lines):
        alpha = 0.45 if len(lines) > 50 else 0.9
        ax.hlines(
            inside, lo, hi, INTERVAL, alpha=alpha, linewidth=0.9, zorder=0.5, label="Interval"
        )
    ax.plot(ends, ends, color=INK, linewidth=0.8)
    units = ", in standard deviations of its column" if standardise else ""
    ax.set(xlim=ends, ylim=ends, xlabel=f"Observed{units}", ylabel="Fitted")
    if len(lines):
        drawing.legend_above(ax)
    return ax


def _without_far_hits(comparison: Comparison, lines: np.ndarray, standardise: bool) -> np.ndarray:
    """A few values deep inside open intervals would squeeze the rest into a corner. Misses stay."""
    if len(lines) < 100:
        return lines
    values, column = comparison.values[lines], comparison.cells.column[lines]
    if standardise:
        values = comparison.known.standardised(values, column)
    low, high = np.quantile(values, [0.03, 0.97])
    missed = comparison.cells.miss(comparison.values)[lines] != 0
    return lines[missed | ((low <= values) & (values <= high))]


def fit_by_column(
    model: IntervalNMF, data: Any, *, hidden: bool = False, ax: Axes | None = None
) -> Axes:
    """The share of each column's variation that the model explains. Past 80 columns, a histogram.

    It is R², with no error for a fitted value inside its cell's interval. The bars are in-sample.
    `hidden=True` adds the same for each cell as the model estimates it without that cell.
    """
    sample = draw_sample(check_factorisation(model), model.read(data))
    left_out = leave_cells_out(model, sample) if hidden else None
    return draw_by_column(model, compare(model, sample), left_out, ax)


def draw_by_column(
    model: IntervalNMF, comparison: Comparison, left_out: LeaveOneOut | None, ax: Axes | None
) -> Axes:
    ax, columns = styled_axes(ax, drawing.WIDE), np.flatnonzero(comparison.cells.counts)
    seen = comparison.explained[columns].clip(0)
    unseen = np.full(len(columns), np.nan)
    if left_out:
        enough = left_out.comparison.cells.counts[columns] >= LEAST_CELLS
        unseen[enough] = left_out.comparison.explained[columns][enough].clip(0)
    judged, share = ~np.isnan(unseen), "Variation explained"
    if len(columns) > drawing.MOST_NAMED:
        _histogram(ax, seen[~np.isnan(seen)], color=EXACT, rwidth=0.9, label="In-sample")
        if judged.any():
            label = f"Cells left out ({judged.sum():,} columns have enough)"
            _histogram(ax, unseen[judged], histtype="step", color=INTERVAL, lw=2, label=label)
        ax.set(xlim=(0, 1), xlabel=share, ylabel="Share of columns")
        drawing.in_percent(ax.xaxis)
    else:
        places = np.arange(len(columns))
        ax.bar(places, np.nan_to_num(seen), 0.75, color=EXACT, label="In-sample")
        if judged.any():
            dots: dict[str, Any] = {"color": INTERVAL, "mec": "white", "clip_on": False}
            ax.plot(places[judged], unseen[judged], "o", label="Cells left out", **dots)
        ax.set(ylim=(0, 1), ylabel=share, axisbelow=True)
        ax.grid(axis="y", color=drawing.MISSING)
        drawing.name_bars(ax, model.columns_[columns])
    drawing.in_percent(ax.yaxis)
    if judged.any():
        drawing.legend_above(ax)
    return ax


def _histogram(ax: Axes, shares: np.ndarray, **style: Any) -> None:
    ax.hist(shares, 20, range=(0, 1), weights=np.ones(len(shares)) / max(len(shares), 1), **style)
