"""The report: one HTML file that needs no network."""

import base64
import io
import os
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib import resources
from typing import Any

import jinja2
import matplotlib.style
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from givdist.errors import InputError
from givdist.nmf.estimator import IntervalNMF
from givdist.report import findings, fit_plots, model_plots
from givdist.report.cell_map import cell_map
from givdist.report.comparison import LEAST_HIDDEN, LEVEL, Comparison, compare, try_on_hidden_cells
from givdist.report.drawing import HALF, INK, WIDE, short
from givdist.report.fitted import checked
from givdist.report.profiles import Profiles
from givdist.report.sample import draw_sample
from givdist.store.existing import check_output
from givdist.store.location import Location, resolve
from givdist.store.overlap import check_overlap
from givdist.store.staging import staged_file
from givdist.version import __version__

_STYLE = {
    # Text stays text, so that the browser's fonts serve any script.
    "svg.fonttype": "none",
    "svg.hashsalt": "givdist",
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
    "axes.labelsize": 9.5,
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"), INK),
}


def write_report(
    model: IntervalNMF, path: Location, data: Any = None, overwrite: bool = False
) -> None:
    """Write one HTML page on what a factorisation found, and how far to trust it.

    A model holds none of the table's cells, so the plots of the data and the test on hidden cells
    need `data`. The page stays small however large the matrix is.
    """
    checked(model)
    check_report_output(path, overwrite)
    data = None if data is None else model.read(data)
    check_overlap([data], [path])
    page = _render(model, data)
    with staged_file(path, overwrite) as draft, open(draft, "w", encoding="utf-8") as file:
        file.write(page)


def check_report_output(path: Location, overwrite: bool) -> None:
    check_output(path, overwrite, group=False)
    if not resolve(path).lower().endswith((".html", ".htm")):
        raise InputError(f"A report is a web page, so end the name {path} with .html.")


def _render(model: IntervalNMF, data: xr.Dataset | None) -> str:
    plots: dict[str, tuple[Callable[..., Any], tuple[float, float]]] = {
        "profiles": (
            partial(model_plots.component_profiles, model),
            model_plots.profiles_size(model.n_components_),
        ),
        "scores": (partial(model_plots.row_scores, model), HALF),
        "convergence": (partial(model_plots.convergence, model), HALF),
    }
    if findings.has_rank_curve(model):
        plots["ranks"] = (partial(model_plots.rank_curve, model), HALF)
    figures = {"Components": str(model.n_components_)}
    sample = comparison = trial = None
    if data is not None:
        sample = draw_sample(model, data)
        comparison, trial = compare(model, sample), try_on_hidden_cells(model, sample)
        plots["cells"] = (partial(cell_map, data), WIDE)
        plots["observed"] = (partial(fit_plots.draw_against_observed, comparison), HALF)
        plots["columns"] = (partial(fit_plots.draw_by_column, model, comparison, trial), (9.6, 3.5))
        shares = {"Explained in-sample": comparison.overall}
        if trial:
            # In the units of the plot beside it.
            beside = replace(trial.comparison, known=comparison.known)
            plots["hidden"] = (partial(_draw_hidden, beside), HALF)
            shares["Explained in hidden cells"] = trial.comparison.overall
            if len(trial.covered) >= LEAST_HIDDEN:
                shares[f"Held by the {LEVEL:.0%} ranges"] = trial.covered.mean()
        figures |= {name: findings.percent(v) for name, v in shares.items() if v is not None}

    source = "" if data is None else os.path.basename(data.encoding.get("source", "").rstrip("/"))
    template = resources.files(__package__).joinpath("page.html").read_text("utf-8")
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    return environment.from_string(template).render(
        source=short(source, 80),
        found=findings.what_was_found(model, comparison),
        trust=findings.how_far_to_trust(model, sample, comparison, trial),
        figures=figures,
        plots={name: _picture(*plot) for name, plot in plots.items()},
        components=_components(model),
        log=model._model.scaling.log,
        sampled=len(sample.cells) if sample and not sample.is_whole else None,
        notes=[short(line.replace("`", '"'), 2000) for line in model.summary().splitlines()],
        settings={name: repr(value) for name, value in _settings(model).items()},
        version=__version__,
    )


def _draw_hidden(comparison: Comparison, ax: Axes) -> None:
    fit_plots.draw_against_observed(comparison, ax).set_ylabel("Estimated while hidden")


def _components(model: IntervalNMF) -> list[dict[str, str]]:
    profiles = Profiles.of(model)
    return [
        {
            "columns": ", ".join(short(name, 40) for name in model.columns_[leading[:5]]),
            "rows": ", ".join(
                short(name, 40) for name in model.rows_[profiles.rows[np.argsort(-scores)[:3]]]
            ),
        }
        for leading, scores in zip(
            profiles.leading[: model_plots.MOST_COMPONENTS], profiles.scores.T, strict=False
        )
    ]


def _settings(model: IntervalNMF) -> dict[str, Any]:
    """The page is for sending, so it leaves out the checkpoint's path."""
    plain = (str, int, float, type(None))
    settings = model.get_params().items()
    return {k: v for k, v in settings if k != "checkpoint" and isinstance(v, plain)}


def _picture(draw: Callable[..., Any], size: tuple[float, float]) -> str:
    """A plot as a URL that holds it. A picture in an <img> can neither run nor fetch anything."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        figure, picture = Figure(size, layout="constrained"), io.BytesIO()
        draw(ax=figure.add_subplot())
        figure.savefig(picture, format="svg", dpi=160, metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(picture.getvalue()).decode()
