"""The sections of a factorisation's page."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from givdist.nmf.estimator import IntervalNMF
from givdist.report import findings, fit_plots, model_plots, source_plots
from givdist.report.blocks import KeyFigures, Paragraph, Picture, Section, SideBySide
from givdist.report.common import how_it_was_fitted, outliers_section, table_section
from givdist.report.comparison import (
    LEAST_JUDGED,
    LEVEL,
    Comparison,
    LeaveOneOut,
    compare,
    leave_cells_out,
    scaled_residuals,
)
from givdist.report.drawing import HALF, WIDE
from givdist.report.sample import Sample, draw_sample
from givdist.report.sources import Apportionment
from givdist.tables.text import percent


def factorisation_sections(
    sources: Apportionment, data: xr.Dataset | None, conclusions: Section
) -> list[Section]:
    model = sources.model
    sample = None if data is None else draw_sample(model, data)
    comparison = compare(model, sample) if sample else None
    # For sources, the question is how stable they are. Estimates for gaps come later, if any.
    apportions = sources.noun == "source" and sample is not None
    left_out = None
    if sample and not (apportions and sample.is_complete):
        left_out = leave_cells_out(model, sample)
    estimates = findings.on_estimates(model, sample, comparison, left_out)
    trust = [f"{sources.stability()} {findings.on_q(model)}".strip()]
    trust += [findings.on_total(sources, comparison), *([] if apportions else estimates)]
    lead = [Paragraph(findings.what_was_found(sources, comparison), "What was found.")]
    for at, text in enumerate(filter(None, trust)):
        lead.append(Paragraph(text, "" if at else "How far to trust it."))
    sections = [
        Section("", [*lead, *_key_figures(sources, comparison, None if apportions else left_out)]),
        conclusions,
        sources.section(),
        sources.stability_section(),
    ]
    if data is not None and sample and comparison:
        fit = _fit(sources, sample, comparison, left_out)
        if apportions and not sample.is_complete:
            fit += map(Paragraph, estimates)
        sections += [
            Section("The fit", fit),
            outliers_section(model, data),
            table_section(data, sample),
        ]
    return [*sections, how_it_was_fitted(model, _fitting_plots(sources))]


def _key_figures(
    sources: Apportionment, comparison: Comparison | None, left_out: LeaveOneOut | None
) -> list[Any]:
    model, shares = sources.model, {}
    figures = {f"{sources.noun.capitalize()}s": str(model.n_components_)}
    if sources.bootstrap is not None:
        stable = model.n_components_ - len(sources.unstable)
        figures["Stable in the bootstrap"] = f"{stable} of {model.n_components_}"
    if model.q_ is not None and model.q_expected_ > 0:
        figures["Q over its expected value"] = f"{model.q_ / model.q_expected_:.2f}"
    if comparison and sources.total is not None:
        if (share := comparison.fitted_share(sources.total)) is not None:
            figures[f"Of the measured {sources.total_name}"] = f"{share:.0%}"
    elif comparison:
        shares["Explained in-sample"] = comparison.overall
    if left_out:
        shares["Explained in cells left out"] = left_out.comparison.overall
        if len(left_out.covered) >= LEAST_JUDGED:
            shares[f"Held by the {LEVEL:.0%} ranges"] = left_out.covered.mean()
    figures |= {name: percent(v) for name, v in shares.items() if v is not None}
    return [KeyFigures(figures)] if len(figures) > 1 else []


def _fit(
    sources: Apportionment, sample: Sample, comparison: Comparison, left_out: LeaveOneOut | None
) -> list[Any]:
    model, blocks = sources.model, list[Any]()
    if not sample.is_whole:
        blocks.append(Paragraph(f"These figures rest on a sample of {len(sample.cells):,} cells."))
    if sample.cells.sigma is not None:
        residuals = scaled_residuals(model, sample)
        beyond = np.nansum(abs(residuals.to_numpy()) > 3) / max(residuals.count().sum(), 1)
        caption = (
            "A box holds the middle half of a column's scaled residuals, and its line 98%. Nearly "
            f"all should lie in the grey band, within ±3; {beyond:.1%} lie outside. A wide column "
            "is fitted worse than its uncertainties allow. A very narrow one may have a source to "
            "itself, or uncertainties that are too large."
        )
        draw = partial(source_plots.draw_residuals, model, residuals)
        blocks.append(Paragraph(findings.on_q(model)))
        blocks.append(Picture.of("residuals", draw, (WIDE[0], 3.5), "Scaled residuals", caption))
    caption = "Some of the cells."
    if not comparison.cells.exact.all():
        caption += (
            " An interval crosses the diagonal if the fitted value is inside it, and runs to "
            "the edge if it is open."
        )
    draw = partial(fit_plots.draw_against_observed, comparison)
    pair = [Picture.of("observed", draw, HALF, "Fitted against observed", caption)]
    if sources.total is not None and comparison.cells.counts[sources.total]:
        pair.insert(0, _total(sources, sources.total, comparison))
    if left_out:
        # In the units of the plot beside it.
        draw = partial(_draw_left_out, replace(left_out.comparison, known=comparison.known))
        caption = (
            "Each was estimated as if it were a gap. This is the accuracy to expect for gaps that "
            "resemble the observed cells."
        )
        pair.append(Picture.of("hidden", draw, HALF, "The same for cells left out", caption))
    in_logs = " of the logarithms" if comparison.cells.log else ""
    in_logs += ", on a scale that evens out the noise" if comparison.cells.knee is not None else ""
    caption = f"This is R²{in_logs}: 0% is no better than one number for the whole column."
    if not comparison.cells.exact.all():
        caption += (
            " A value inside its cell's interval counts as no error. A column that one number "
            "fits, such as one wholly under its limit, has no bar."
        )
    draw = partial(fit_plots.draw_by_column, model, comparison, left_out)
    by_column = Picture.of("columns", draw, (WIDE[0], 3.5), "Fit by column", caption)
    return [*blocks, SideBySide(pair), by_column]


def _total(sources: Apportionment, total: int, comparison: Comparison) -> Picture:
    name, caption = sources.total_name, "Each dot is a row."
    if (share := comparison.fitted_share(total)) is not None:
        caption = f"Together the sources give {share:.0%} of the measured {name}."
    draw = partial(fit_plots.draw_column, sources.model, comparison, total)
    return Picture.of("total", draw, HALF, f"Fitted against observed {name}", caption)


def _draw_left_out(comparison: Comparison, ax: Axes) -> Axes:
    fit_plots.draw_against_observed(comparison, ax).set_ylabel("Estimated when left out")
    return ax


def _fitting_plots(sources: Apportionment) -> list[Picture]:
    model: IntervalNMF = sources.model
    plots: dict[str, tuple[Any, str, str]] = {}
    if findings.has_rank_curve(model):
        caption = "Higher is better. The choice is the smallest that scores about as well as any."
        plots["ranks"] = (model_plots.rank_curve, f"The number of {sources.noun}s", caption)
    if not model.converged_:
        caption = "What the fit had left to gain after each iteration."
        plots["convergence"] = (model_plots.convergence, "Convergence", caption)
    return [
        Picture.of(name, partial(draw, model), HALF, title, caption)
        for name, (draw, title, caption) in plots.items()
    ]
