"""What a page is made of. Texts are plain, and the template escapes them."""

import base64
import io
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

import matplotlib.style
from matplotlib.figure import Figure

from givdist.report.drawing import INK

_STYLE = {
    # Text stays text, so that the browser's fonts serve any script.
    "svg.fonttype": "none",
    "svg.hashsalt": "givdist",
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
    "axes.labelsize": 9.5,
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"), INK),
}


@dataclass(frozen=True)
class Paragraph:
    text: str
    lead: str = ""


@dataclass(frozen=True)
class Heading:
    text: str
    detail: str = ""


@dataclass(frozen=True)
class Bullets:
    lines: list[str]


@dataclass(frozen=True)
class KeyFigures:
    figures: dict[str, str]


@dataclass(frozen=True)
class Table:
    """Each row maps the headers to its cells. With a `title`, it can be folded away."""

    name: str
    rows: list[dict[str, str]]
    title: str = ""
    is_open: bool = True


@dataclass(frozen=True)
class Picture:
    """`url` holds the picture itself. In an <img> it can neither run nor fetch anything."""

    name: str
    url: str
    title: str
    caption: str

    @classmethod
    def of(
        cls,
        name: str,
        draw: Callable[..., Any],
        size: tuple[float, float],
        title: str,
        caption: str = "",
    ) -> Self:
        """`draw(ax=...)` makes the plot. The title is shown only with a caption."""
        with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
            figure, picture = Figure(size, layout="constrained"), io.BytesIO()
            draw(ax=figure.add_subplot())
            figure.savefig(picture, format="svg", dpi=160, metadata={"Date": None})
        encoded = base64.b64encode(picture.getvalue()).decode()
        return cls(name, f"data:image/svg+xml;base64,{encoded}", title, caption)


@dataclass(frozen=True)
class SideBySide:
    blocks: list[Any]


@dataclass(frozen=True)
class Section:
    """A section with no blocks is left out of the page."""

    title: str
    blocks: list[Any] = field(default_factory=list)
