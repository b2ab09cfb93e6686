"""What a fit found, in a few plain lines."""

import math

import numpy as np

from givdist.data.notes import cell_counts, data_notes
from givdist.errors import name_some, option
from givdist.likelihoods import tails
from givdist.nmf.fitting import Fit

# The gain in a left-out cell's log-likelihood from which the log scale is worth its components,
# which multiply and do not add up: that of an error smaller by a twentieth.
WORTH_THE_LOG_SCALE = 0.05
WORST_NAMED = 3


def summarise(fit: Fit) -> list[str]:
    data, survey, scaling = fit.problem.data, fit.problem.table.survey, fit.model.scaling
    lines = [cell_counts(data, survey), _ending(fit), *_noise(fit)]
    lines += data_notes(data, survey, scaling)
    if not scaling.log and scaling.offset.any():
        names = name_some(data.get_index("column")[np.flatnonzero(scaling.offset)])
        lines.append(f"Fitted from an offset, being all but constant or largely negative: {names}.")
    if (gain := fit.choice.log_scale_gain) and gain > WORTH_THE_LOG_SCALE:
        lines.append(
            f"{option('scale', 'log')} predicts these cells better: it makes one that is left out "
            f"{math.exp(gain):.2f} times as likely. Its components multiply, and do not add up."
        )
    return lines


def q_expected(fit: Fit) -> float | None:
    """As in PMF: the cells that are not weak, less the factors."""
    if fit.diagnosis.q is None:
        return None
    survey, spec = fit.problem.table.survey, fit.model.spec
    counted = (survey.with_sigma > 0) & (True if spec.importance is None else spec.importance == 1)
    return float(max(survey.exact[counted].sum() - spec.rank * sum(fit.problem.shape), 0))


def _ending(fit: Fit) -> str:
    count = len(fit.history)
    chosen = "" if fit.choice.rank_scores is None else ", chosen by held-out cells"
    passes = f"{count:,} iteration{'s' * (count != 1)}"
    ending = f"converged after {passes}"
    if not fit.converged:
        limit = "its limit of " * (count >= fit.problem.settings.max_iter)
        ending = f"stopped at {limit}{passes} without converging"
    scale = "log" if fit.model.scaling.log else "linear"
    line = f"Rank {fit.model.spec.rank}{chosen}, on the {scale} scale: {ending}."
    if starts := fit.choice.starts:
        reached = starts["reached_best"]
        line += f" Of {len(reached):,} starts, {sum(reached):,} reached the best."
    resumed = f" It resumed from a checkpoint at iteration {fit.resumed_at:,}."
    return line + resumed * bool(fit.resumed_at)


def _noise(fit: Fit) -> list[str]:
    likelihood, outliers, lines = fit.model.spec.likelihood, fit.diagnosis.outliers, []
    if not likelihood.is_plain:
        heavy = ", with heavy tails" * (likelihood.tails <= tails.CHOICES[-1])
        lines.append(f"The noise {likelihood.describe()}{heavy}.")
    if fit.diagnosis.q is not None:
        lines.append(f"Q is {fit.diagnosis.q:,.0f}, where {q_expected(fit):,.0f} is expected.")
    if len(outliers):
        worst = "; ".join(
            f"{cell.value:g} in row {name_some([cell.row])}, column {name_some([cell.column])}, "
            f"where {cell.expected:.3g} is expected"
            for cell in outliers[:WORST_NAMED].itertuples()
        )
        count = f"{len(outliers):,} cell{'s' * (len(outliers) != 1)}"
        lines.append(f"Set aside, as far from the fit: {count}. The worst: {worst}.")
    return lines
