"""The plots of one source: its profile, its share of a total, and its course over time."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullLocator

from givdist.errors import InputError
from givdist.nmf.estimator import IntervalNMF
from givdist.report import drawing
from givdist.report.drawing import EXACT, INK, INTERVAL, MISSING, PALE, styled_axes
from givdist.report.fitted import check_factorisation, column_title, find_column, learned_columns
from givdist.report.profiles import Profiles, component_labels
from givdist.report.timeline import Timeline

# A profile's value axis reaches this far under the least of the columns' means.
PROFILE_DEPTH = 100
MOST_IN_A_PROFILE = 60


def source_profile(
    model: IntervalNMF, component: Any, bootstrap: Any = None, *, ax: Axes | None = None
) -> Axes:
    """One component, by its number from 1 or its name: its amount and its share in each column.

    Bars give what it adds to the mean row, in the data's units. Dots give its share of each column,
    with their ranges if `bootstrap` is the result of `givdist.bootstrap`. On the log scale, the
    bars are the factors by which one standard deviation of its score raises the columns.
    """
    number = _number(check_factorisation(model), component)
    return draw_profile(model, Profiles.of(model), number, bootstrap, ax)


def draw_profile(
    model: IntervalNMF, profiles: Profiles, number: int, bootstrap: Any, ax: Axes | None
) -> Axes:
    ax = styled_axes(ax, (drawing.WIDE[0], 3))
    columns = profiles.leading_columns(slice(number, number + 1), MOST_IN_A_PROFILE)
    places, amounts = np.arange(len(columns)), profiles.amounts[number, columns]
    units = {""} if model.units_ is None else set(model.units_.iloc[columns])
    mixed = len(units) > 1 and model.scale != "log"
    titles = [column_title(model, at, 18) for at in columns] if mixed else model.columns_[columns]
    drawing.name_bars(ax, titles, 30 if mixed else drawing.LONGEST_NAME)
    if len(columns) < profiles.leading.shape[1]:
        ax.set_xlabel(f"Its {len(columns)} leading columns, of {profiles.leading.shape[1]:,}")
    if model.scale == "log":
        ax.bar(places, np.expm1(amounts.clip(max=50)), 0.75, 1, color=EXACT)
        ax.set(ylabel="Raised by", ylim=(1, None))
        ax.yaxis.set_major_formatter("×{x:g}")
        return ax
    totals = profiles.amounts.sum(0)[columns]
    totals = totals[totals > 0] if totals.any() else np.ones(1)
    ax.set(ylim=(totals.min() / PROFILE_DEPTH, 2 * totals.max()), yscale="log")
    ax.bar(places, amounts, 0.75, color=PALE)
    ax.yaxis.set(major_locator=LogLocator(numticks=7), minor_locator=NullLocator())
    ax.yaxis.set_major_formatter("{x:g}")
    unit = "" if mixed else drawing.short(units.pop())
    ax.set_ylabel(
        f"Mean amount ({unit})" if unit else "Mean amount", color=EXACT, **drawing.AS_TEXT
    )
    beside = styled_axes(ax.twinx(), drawing.WIDE)
    shares = profiles.heights[number, columns]
    beside.plot(
        places, shares, "o", color=INTERVAL, ms=5, mec=INK, mew=0.4, clip_on=False, zorder=3
    )
    if bootstrap is not None:
        low, high = (end.to_numpy()[columns, number] for end in (bootstrap.lower, bootstrap.upper))
        beside.vlines(places, low, high, INK, linewidth=1.2)
    beside.set_ylim(0, 1)
    beside.set_ylabel("Share of the column", color=drawing.DARK_INTERVAL)
    drawing.in_percent(beside.yaxis)
    return ax


def source_shares(
    model: IntervalNMF, column: Any, bootstrap: Any = None, *, ax: Axes | None = None
) -> Axes:
    """Each component's share of one column, such as the total mass, with any bootstrap ranges."""
    at, profiles = find_column(check_factorisation(model), column), Profiles.of(model)
    shares, ax = model.shares().to_numpy()[at], styled_axes(ax, shares_size(model))
    places, tips = np.arange(len(shares)), shares
    ax.barh(places, shares, 0.7, color=PALE)
    if bootstrap is not None:
        lower, upper = (end.to_numpy()[at] for end in (bootstrap.lower, bootstrap.upper))
        ax.hlines(places, lower, upper, INK, linewidth=1.2)
        tips = np.fmax(shares, upper)
    for place, share, tip in zip(places, shares, tips, strict=True):
        ax.annotate(
            f"{share:.1%}", (tip, place), (5, 0), textcoords="offset points", va="center", size=9
        )
    names = [source_name(model, profiles, number, at) for number in range(len(shares))]
    ax.set_yticks(places, names, **drawing.AS_TEXT)
    ax.tick_params(axis="y", length=0)
    ax.set(xlim=(0, 1.1 * tips.max() or 1), ylim=(len(shares) - 0.4, -0.6))
    ax.set_xlabel(f"Share of {drawing.short(model.columns_[at], 40)}", **drawing.AS_TEXT)
    drawing.in_percent(ax.xaxis)
    return ax


def shares_size(model: IntervalNMF) -> tuple[float, float]:
    return drawing.WIDE[0], 0.7 + 0.28 * model.n_components_


def markers(profiles: Profiles, number: int, total: int | None, most: int) -> np.ndarray:
    """The columns that most belong to a component. A total belongs to them all."""
    leading = profiles.leading[number, : most + 1]
    leading = leading[leading != total][:most] if len(leading) > 1 else leading
    heights = profiles.heights[number, leading]
    return leading[heights >= heights[0] / 2]


def source_name(model: IntervalNMF, profiles: Profiles, number: int, total: int | None) -> str:
    """A known component's name, or else its number and its markers."""
    label = component_labels(model)[number]
    if label != str(number + 1):
        return label
    names = model.columns_[markers(profiles, number, total, 2)]
    return f"{label}. {', '.join(drawing.short(name) for name in names)}"


def source_series(
    model: IntervalNMF, component: Any, column: Any = None, *, ax: Axes | None = None
) -> Axes:
    """One component over time, for rows that are dates: its score, or what it adds to `column`."""
    number, profiles = _number(check_factorisation(model), component), Profiles.of(model)
    timeline = Timeline.of(model.rows_[profiles.rows])
    if timeline is None:
        raise InputError("The rows are not named by dates. Read the table with its dates as index.")
    total = None if column is None else find_column(model, column)
    return draw_series(model, profiles, timeline, number, total, ax)


def draw_series(
    model: IntervalNMF,
    profiles: Profiles,
    timeline: Timeline,
    number: int,
    total: int | None,
    ax: Axes | None,
) -> Axes:
    ax, values = styled_axes(ax, (drawing.WIDE[0], 1.8)), profiles.scores[:, number]
    title = "Score"
    if total is not None and model.components_[number, total] > 0 and model.scale != "log":
        values, title = values * model.components_[number, total], column_title(model, total, 16)
    timeline.plot(ax, values, EXACT)
    ax.set_ylabel(title, **drawing.AS_TEXT)
    ax.set_ylim(0)
    return ax


def draw_residuals(model: IntervalNMF, residuals: Any, ax: Axes | None) -> Axes:
    """For each column, a box over the middle half of its scaled residuals, and a line over 98%."""
    ax = styled_axes(ax, drawing.WIDE)
    spread = residuals.quantile([0.01, 0.25, 0.5, 0.75, 0.99]).dropna(axis=1).T
    if len(spread) > drawing.MOST_NAMED:
        spread = spread.loc[(spread[0.99] - spread[0.01]).nlargest(drawing.MOST_NAMED).index]
        ax.set_xlabel(f"The {len(spread)} widest of {learned_columns(model).sum():,} columns")
    places = np.arange(len(spread))
    ax.axhspan(-3, 3, color=MISSING, linewidth=0, zorder=0)
    ax.axhline(0, color=drawing.FAINT, linewidth=0.8, zorder=0.5)
    ax.vlines(places, spread[0.01], spread[0.99], EXACT, linewidth=1, zorder=1)
    ax.bar(places, spread[0.75] - spread[0.25], 0.6, spread[0.25], color=PALE, zorder=2)
    ax.plot(places, spread[0.5], "_", color=INK, ms=8)
    reach = max(4, 1.05 * abs(spread.to_numpy()).max(initial=0))
    ax.set(ylim=(-reach, reach), ylabel="Residual over its uncertainty")
    if reach > 15:  # one wild column would flatten the rest
        ax.set_yscale("symlog", linthresh=3)
        ax.yaxis.set_major_formatter("{x:g}")
    drawing.name_bars(ax, model.columns_[spread.index])
    return ax


def _number(model: IntervalNMF, component: Any) -> int:
    """A component's position, from its number or its name."""
    if component in model.component_names_:
        return int(model.component_names_.get_loc(component))
    if component not in range(1, model.n_components_ + 1):
        raise InputError(
            f"component must be a name, or a number from 1 to {model.n_components_}, "
            f"not {component!r}."
        )
    return int(component) - 1
