"""The plots that need only the model."""

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from givdist.errors import InputError
from givdist.nmf.estimator import IntervalNMF
from givdist.nmf.ranks import RankSelection
from givdist.report import drawing
from givdist.report.drawing import EXACT, FAINT, HALF, INK, INTERVAL, styled_axes
from givdist.report.fitted import check_factorisation
from givdist.report.profiles import Profiles, component_labels

MOST_COMPONENTS = 12


def component_profiles(
    model: IntervalNMF, *, most: int = MOST_COMPONENTS, ax: Axes | None = None
) -> Axes:
    """A row of bars for each of the first `most` components, in terms that have no units.

    On the linear scale, a bar is the component's share of the column's fitted total. On the log
    scale it is the factor by which one standard deviation of the row scores raises the column.
    Past 80 columns, it shows those that best tell the components apart. A lone component on the
    linear scale has all of every column, so it is shown in the data's units.
    """
    if not isinstance(most, int) or most < 1:
        raise InputError(f"most must be a whole number of 1 or more, not {most!r}.")
    profiles, count = Profiles.of(check_factorisation(model)), min(most, model.n_components_)
    columns = profiles.leading_columns(slice(count), drawing.MOST_NAMED)
    heights, log = profiles.heights[:count, columns], model.scale == "log"
    top = (heights.max() or 1.0) if log else 1.0
    ax, places = styled_axes(ax, profiles_size(count)), np.arange(len(columns))
    drawing.name_bars(ax, model.columns_[columns])
    left_out = [
        f"{shown} of {there:,} {name}"
        for shown, there, name in (
            (count, model.n_components_, "components"),
            (len(columns), profiles.leading.shape[1], "columns"),
        )
        if shown < there
    ]
    ax.set_xlabel(", and ".join(left_out))
    if model.n_components_ == 1 and not log:
        weights = model.components_[0, columns]
        spread = 0 < 100 * weights.min() < weights.max()
        ax.bar(places, weights, 0.75, color=EXACT, log=bool(spread))
        ax.set_title("The component, in each column's units", loc="left", fontsize=9)
        return ax
    colours = colormaps["tab10"]
    for number, own in enumerate(heights):
        ax.bar(places, 0.85 * own / top, 0.75, -number, color=colours(number % 10), linewidth=0)
        ax.axhline(-number, color=FAINT, linewidth=0.8)
    ax.set_yticks(0.42 - np.arange(count), component_labels(model)[:count], **drawing.AS_TEXT)
    ax.set(ylim=(1 - count, 0.95), ylabel="Component")
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)
    title = "Share of each column's fitted total (a full bar is 100%)"
    if log:
        factor = np.exp(min(top, 700))
        title = f"Rise for one standard deviation of the score (the tallest bar is ×{factor:.3g})"
    ax.set_title(title, loc="left", fontsize=9)
    return ax


def profiles_size(components: int) -> tuple[float, float]:
    return drawing.WIDE[0], 2.2 + 0.44 * min(components, MOST_COMPONENTS)


def row_scores(
    model: IntervalNMF, components: tuple[int, int] = (1, 2), *, ax: Axes | None = None
) -> Axes:
    """The rows' scores on two components, numbered from 1. The highest on each is named.

    At rank 1 it is a histogram. Past 10,000 rows, it shows a sample.
    """
    profiles, rank = Profiles.of(check_factorisation(model)), model.n_components_
    if rank > 1 and (len(components) != 2 or not set(components) <= set(range(1, rank + 1))):
        raise InputError(f"components must be two numbers from 1 to {rank}, not {components!r}.")
    ax = styled_axes(ax, HALF)
    if len(profiles.rows) < len(model.rows_):
        title = f"{len(profiles.rows):,} of {len(model.rows_):,} rows"
        ax.set_title(title, loc="left", fontsize=9)
    if rank == 1:
        scores = profiles.scores[:, 0]
        # NumPy refuses bins narrower than rounding, as when all rows are alike.
        span = float(scores.min()), 1.001 * float(scores.max()) + 1e-9
        ax.hist(scores, 30, range=span, color=EXACT, rwidth=0.9)
        ax.set(xlabel="Score on component 1", ylabel="Rows")
        return ax
    x, y = (profiles.scores[:, number - 1] for number in components)
    scatter(ax, x, y)
    for at in {int(x.argmax()), int(y.argmax())}:
        leftward = x[at] > (x.min() + x.max()) / 2
        ax.annotate(
            drawing.short(model.rows_[profiles.rows[at]]),
            (x[at], y[at]),
            (-4 if leftward else 4, 4),
            textcoords="offset points",
            ha="right" if leftward else "left",
            fontsize=8,
            bbox={"facecolor": "white", "alpha": 0.8, "pad": 1, "linewidth": 0},
            **drawing.AS_TEXT,
        )
    ax.set(xlabel=f"Score on component {components[0]}")
    ax.set(ylabel=f"Score on component {components[1]}")
    return ax


def scatter(ax: Axes, x: np.ndarray, y: np.ndarray, label: str | None = None) -> None:
    size, alpha = (7, 0.35) if len(x) > 500 else (16, 0.7)
    ax.scatter(x, y, size, EXACT, alpha=alpha, linewidths=0, rasterized=True, label=label)


def convergence(model: IntervalNMF, *, ax: Axes | None = None) -> Axes:
    """How far the objective was above its lowest value, after each iteration."""
    objective = check_factorisation(model).history_["objective"].to_numpy()
    ax, marker = styled_axes(ax, HALF), "." if len(objective) < 60 else ""
    excess = objective - objective.min()
    ax.plot(np.arange(1, len(objective) + 1), excess, color=EXACT, marker=marker, clip_on=False)
    ax.set_yscale("symlog", linthresh=1, linscale=0.5)
    ax.set(xlabel="Iteration", ylabel="Objective above its lowest")
    ax.set(xlim=(0, len(objective) + 1), ylim=(0, max(1, 2 * excess.max())))
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    ax.set_title("Converged" if model.converged_ else "Did not converge", loc="left", fontsize=9)
    return ax


def rank_curve(source: IntervalNMF | RankSelection, *, ax: Axes | None = None) -> Axes:
    """Each rank's held-out score, from `select_rank` or from a model that chose its rank."""
    if isinstance(source, RankSelection):
        scores, best = source.scores, source.best
    else:
        scores, best = check_factorisation(source).rank_scores_, source.n_components_
    if scores is None or scores.empty:
        raise InputError(
            "No ranks were scored: the rank was given, or there were too few cells to hold any "
            'out. Fit with n_components="auto", or pass the result of givdist.select_rank.'
        )
    ax = styled_axes(ax, HALF)
    ax.errorbar(scores.index, scores["score"], scores["std_error"], color=EXACT, marker=".")
    chosen = f"Chosen: {best}"
    ax.plot(best, scores["score"][best], "o", ms=9, color=INTERVAL, mec=INK, zorder=3, label=chosen)
    ax.set(xlabel="Rank", ylabel="Log-likelihood of a held-out cell")
    ax.xaxis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1))
    drawing.legend_above(ax)
    return ax
