"""What the plots share: their colours, their axes, and labels that stay text."""

from collections.abc import Collection, Iterable
from typing import Any

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import MaxNLocator

from givdist.tables.text import short

# Blue and orange stay apart under each common kind of colour blindness.
EXACT, INTERVAL, MISSING, INK, FAINT = "#2f6db0", "#e58a1f", "#eceef1", "#2b3340", "#c9ced6"
PALE, DARK_INTERVAL = "#a9c6e6", "#b3650b"
WIDE, HALF = (9.6, 4.2), (4.7, 3.9)
MOST_NAMED = 80
LONGEST_NAME = 20
# Matplotlib would otherwise typeset a label such as $x$, and raise for one such as $\x$.
AS_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}


def styled_axes(ax: Axes | None, size: tuple[float, float]) -> Axes:
    """`ax` in the common style, or the axes of a new figure of that size."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.figure(figsize=size, layout="constrained").add_subplot()
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(FAINT)
    ax.tick_params(which="both", color=FAINT, labelsize=9)
    return ax


def name_columns(ax: Axes, labels: Iterable[object], longest: int = LONGEST_NAME) -> None:
    """Put a name under each of the positions 0, 1, 2 and so on."""
    names = [short(label, longest) for label in labels]
    room = 72 * ax.bbox.width / ax.figure.dpi / len(names)  # in points, for each name
    upright = 5.5 * (max(map(len, names)) + 1) > room
    size = min(8, max(4, room)) if upright else 9
    ax.set_xticks(range(len(names)), names, rotation=90 * upright, fontsize=size, **AS_TEXT)
    ax.tick_params(axis="x", length=0)


def name_bars(ax: Axes, labels: Collection[object], longest: int = LONGEST_NAME) -> None:
    """Like `name_columns`, with room to spare so that a few bars do not become slabs."""
    name_columns(ax, labels, longest)
    margin = 1 if len(labels) < 4 else 0.6
    ax.set_xlim(-margin, len(labels) - 1 + margin)


def in_percent(axis: Axis) -> None:
    axis.set(major_locator=MaxNLocator(5, steps=[1, 2, 5, 10]), major_formatter=_percent)


def _percent(share: float, _: Any) -> str:
    return f"{100 * share:.3g}%"


def legend_above(ax: Axes, **options: Any) -> None:
    place: dict[str, Any] = {"loc": "lower left", "bbox_to_anchor": (0, 1), "borderaxespad": 0.2}
    ax.legend(**place, ncols=4, frameon=False, fontsize=9, handlelength=1.2, **options)
