"""What a factorisation found and how far to trust it, in plain sentences."""

import numpy as np

from givdist.nmf.estimator import IntervalNMF
from givdist.report.comparison import LEAST_JUDGED, LEVEL, Comparison, LeaveOneOut
from givdist.report.sample import Sample
from givdist.report.sources import Apportionment
from givdist.tables.text import counted, listed, percent, short

# The least share of left-out variation explained that earns each verdict.
VERDICTS = {
    0.7: "Estimates for gaps are much better than a column's average.",
    0.3: "Estimates for gaps are better than a column's average, but rough: quote their ranges.",
    0.1: "Estimates for gaps are only a little better than a column's average.",
    -np.inf: "Estimates for gaps are hardly better than a column's average, if at all.",
}
WEAK_COLUMN = 0.2
# A total is reproduced if its sum is this close, and this much of its variation is explained.
TOTAL_WITHIN, TOTAL_EXPLAINED = 0.1, 0.5
INSIDE_INTERVALS = (
    "An estimate for an interval always lies inside it. Where it lies cannot be tested, since the "
    "table does not hold the true value."
)


def verdict(explained: float) -> str:
    return next(text for least, text in VERDICTS.items() if explained >= least)


def what_was_found(sources: Apportionment, comparison: Comparison | None) -> str:
    model = sources.model
    chosen = (
        ", a number chosen by how well it predicts held-out cells" if has_rank_curve(model) else ""
    )
    scale = " on the log scale" if model.scale == "log" else ""
    sentences = [
        f"The model describes {counted(len(model.rows_), 'row')} and "
        f"{counted(len(model.columns_), 'column')}{scale} "
        f"with {counted(model.n_components_, sources.noun)}{chosen}.",
        sources.largest(),
    ]
    # With uncertainties, Q judges the fit: R² would count the cells that are all noise.
    if comparison and model.q_ is None and (overall := comparison.overall) is not None:
        sentences.append(
            f"The fit explains {percent(overall)} of the variation in a typical column, in the "
            "cells that it was given."
        )
    if not model.converged_:
        sentences.append("The fit stopped before it converged, and needs more iterations.")
    return " ".join(filter(None, sentences))


def on_estimates(
    model: IntervalNMF,
    sample: Sample | None,
    comparison: Comparison | None,
    left_out: LeaveOneOut | None,
) -> list[str]:
    if sample is None or comparison is None:
        return ["This report was made without the table, so it cannot say how well the model fits."]
    overall = left_out.comparison.overall if left_out else None
    if left_out is None or overall is None:
        return [
            "The table has too few cells, or too little variation, to test the model on cells "
            "left out. Treat its estimates as untested."
        ]
    test = (
        f"As a test, each of {len(left_out.comparison.values):,} observed cells was left out and "
        f"estimated from the others. The estimates explained {percent(overall)} of their variation "
        "in a typical column."
    )
    gaps = 1 - sample.survey.cells / (len(model.columns_) * sample.height)
    cautions = [
        f"Most of the table is gaps ({percent(gaps)}), and the test speaks only for those that "
        "resemble the observed cells. Gaps far from any such cell will be estimated less well."
        if gaps > 0.5
        else "",
        _weak_columns(model, left_out.comparison),
        INSIDE_INTERVALS if (sample.survey.observed > sample.survey.exact).any() else "",
    ]
    paragraphs = (verdict(overall), test, _ranges(left_out)), cautions
    return [text for each in paragraphs if (text := " ".join(filter(None, each)))]


def on_total(sources: Apportionment, comparison: Comparison | None) -> str:
    """A caution, if the total that is apportioned is far from the one that was measured."""
    if sources.total is None or comparison is None:
        return ""
    share, explained = comparison.fitted_share(sources.total), comparison.explained[sources.total]
    if share is None or not (abs(share - 1) > TOTAL_WITHIN or explained < TOTAL_EXPLAINED):
        return ""
    name = sources.total_name
    return (
        f"The shares are of the fitted {name}, which is {share:.0%} of the measured {name} and "
        f"follows {percent(np.nan_to_num(explained))} of its variation. So they are a rough guide "
        f"to {name} itself, which may have sources that the other columns do not show."
    )


def on_q(model: IntervalNMF) -> str:
    if model.q_ is None:
        return ""
    text = f"Q, the sum of the squared scaled residuals, is {model.q_:,.0f}"
    if not model.q_expected_ > 0:
        return f"{text}. There are more factors than cells, so it has no expected value."
    ratio = model.q_ / model.q_expected_
    meaning = "The residuals are about as large as the uncertainties say."
    if ratio > 2:
        meaning = "The uncertainties are too small, a source is lacking, or some cells are far out."
    elif ratio > 1.3:
        meaning = "The residuals are somewhat larger than the uncertainties say."
    elif ratio < 0.5:
        meaning = "The uncertainties are larger than the residuals, or there are too many sources."
    return (
        f"{text}, against an expected {model.q_expected_:,.0f}: a ratio of {ratio:.2f}. {meaning}"
    )


def has_rank_curve(model: IntervalNMF) -> bool:
    return model.rank_scores_ is not None and not model.rank_scores_.empty


def _ranges(left_out: LeaveOneOut) -> str:
    if not len(left_out.covered):
        inside = left_out.comparison.cells.miss(left_out.comparison.values) == 0
        return f"{inside.mean():.0%} of the estimates fell inside their interval."
    if len(left_out.covered) < LEAST_JUDGED:
        return ""
    held = left_out.covered.mean()
    chance = 2 * np.sqrt(LEVEL * (1 - LEVEL) / len(left_out.covered))
    narrow = ", so read the ranges as too narrow" if held < LEVEL - max(chance, 0.05) else ""
    return f"The {LEVEL:.0%} ranges held {held:.0%} of the exact values{narrow}."


def _weak_columns(model: IntervalNMF, left_out: Comparison) -> str:
    judged = (left_out.cells.counts >= LEAST_JUDGED) & ~np.isnan(left_out.explained)
    weak = np.flatnonzero(judged & (left_out.explained < WEAK_COLUMN))
    if len(weak) in (0, judged.sum()):
        return ""
    return says_little(model.columns_[weak])


def says_little(columns: np.ndarray) -> str:
    names = listed([short(name, 40) for name in columns])
    return f"The other columns say little about {names}: under {WEAK_COLUMN:.0%} was explained."
