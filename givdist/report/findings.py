"""What a model found and how far to trust it, in plain sentences."""

import numpy as np

from givdist.nmf.estimator import IntervalNMF
from givdist.report.comparison import LEAST_HIDDEN, LEVEL, Comparison, Trial
from givdist.report.drawing import short
from givdist.report.sample import Sample

# The least share of hidden variation explained that earns each verdict.
VERDICTS = {
    0.7: "Estimates for gaps are much better than a column's average.",
    0.3: "Estimates for gaps are better than a column's average, but rough: quote their ranges.",
    0.1: "Estimates for gaps are only a little better than a column's average.",
    -np.inf: "Estimates for gaps are hardly better than a column's average, if at all.",
}
WEAK_COLUMN = 0.2


def what_was_found(model: IntervalNMF, comparison: Comparison | None) -> str:
    rank, scale = model.n_components_, "log" if model._model.scaling.log else "linear"
    chosen = ", a number chosen by how well it predicts held-out cells" * has_rank_curve(model)
    sentences = [
        f"The model describes {len(model.rows_):,} rows and {len(model.columns_):,} columns on the "
        f"{scale} scale with {rank} component{'s' * (rank > 1)}{chosen}."
    ]
    if comparison and (overall := comparison.overall) is not None:
        sentences.append(
            f"It explains {percent(overall)} of the variation in a typical column. That figure is "
            "in-sample: it comes from cells that the model has seen, so it flatters."
        )
    if not model.converged_:
        sentences.append("The fit stopped before it converged. Run it with a higher --max-iter.")
    return " ".join(sentences)


def how_far_to_trust(
    model: IntervalNMF, sample: Sample | None, comparison: Comparison | None, trial: Trial | None
) -> list[str]:
    if sample is None or comparison is None:
        return [
            "This report was made without the table, so it cannot say how well the model fits. "
            "Give the table too, as in: givdist report MODEL INPUT -o report.html"
        ]
    overall = trial.comparison.overall if trial else None
    if trial is None or overall is None:
        return [
            "The table has too few cells, or too little variation, to test the model on hidden "
            "cells. Treat its estimates as untested."
        ]
    verdict = next(text for least, text in VERDICTS.items() if overall >= least)
    gaps = 1 - sample.survey.cells / (len(model.columns_) * sample.height)
    cautions = [
        f"Most of the table is gaps ({percent(gaps)}), and the test speaks only for those that "
        "resemble the observed cells. Gaps far from any such cell will be estimated less well."
        * bool(gaps > 0.5),
        _weak_columns(model, comparison, trial.comparison),
        "An estimate for an interval always lies inside it. Where it lies cannot be tested, since "
        "the table does not hold the true value."
        * bool((sample.survey.observed > sample.survey.exact).any()),
    ]
    test = f"{verdict} {_test(sample, trial, overall)} {_ranges(trial)}"
    return [text.strip() for text in (test, " ".join(cautions)) if text.strip()]


def has_rank_curve(model: IntervalNMF) -> bool:
    return model.rank_scores_ is not None and not model.rank_scores_.empty


def percent(share: float) -> str:
    """Never 100% for a fit that is merely close, and 0% for one that is worse than no model."""
    return f"{max(share, 0):.0%}" if share < 0.995 or share == 1 else "over 99%"


def _test(sample: Sample, trial: Trial, overall: float) -> str:
    hidden = f"As a test, {len(trial.comparison.values):,} observed cells were hidden and"
    result = f"The estimates explained {percent(overall)} of their variation in a typical column."
    if trial.refitted:
        return f"{hidden} the model was fitted again without them. {result}"
    caveat = "The components had already seen those cells, so this is somewhat optimistic."
    if not sample.was_fitted:
        caveat = (
            "This table is not, cell for cell, the one that was fitted. If the two share rows, "
            "the test is somewhat optimistic."
        )
    return f"{hidden} estimated from the rest of their rows. {result} {caveat}"


def _ranges(trial: Trial) -> str:
    if len(trial.covered) < LEAST_HIDDEN:
        inside = trial.comparison.cells.miss(trial.comparison.values) == 0
        return f"{inside.mean():.0%} of the estimates fell inside their hidden interval." * (
            not len(trial.covered)
        )
    held = trial.covered.mean()
    chance = 2 * np.sqrt(LEVEL * (1 - LEVEL) / len(trial.covered))
    narrow = ", so read the ranges as too narrow" * bool(held < LEVEL - max(chance, 0.05))
    return f"The {LEVEL:.0%} ranges held {held:.0%} of the hidden exact values{narrow}."


def _weak_columns(model: IntervalNMF, seen: Comparison, hidden: Comparison) -> str:
    """A column with too few hidden cells is judged in-sample, which can only flatter it."""
    explained = np.where(hidden.cells.counts >= LEAST_HIDDEN, hidden.explained, seen.explained)
    judged = (seen.cells.counts >= LEAST_HIDDEN) & ~np.isnan(explained)
    weak = np.flatnonzero(judged & (explained < WEAK_COLUMN))
    if len(weak) in (0, judged.sum()):
        return ""
    names = ", ".join(short(name, 40) for name in model.columns_[weak[:8]])
    rest = f" and {len(weak) - 8:,} more" * (len(weak) > 8)
    return (
        f"The model says little about {names}{rest}: under {WEAK_COLUMN:.0%} was explained there."
    )
