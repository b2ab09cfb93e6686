"""A visit to a tile's cells: step 1 of a pass, which each half of it takes."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from givdist.data.scaling import EXACT
from givdist.data.tiles import Tile
from givdist.likelihoods.base import Terms
from givdist.likelihoods.tails import CHOICES, tempered
from givdist.nmf.solvers.curvature import ColumnMoments, Weights
from givdist.nmf.solvers.zeros import Zeros
from givdist.nmf.spec import Spec
from givdist.nmf.state import Side


@dataclass(frozen=True)
class Columns:
    """A strip's columns, at the point where this pass evaluates them."""

    spec: Spec
    first: int
    side: Side
    # The plain result of the last step, and the `log det H` of that step.
    plain: np.ndarray
    log_det: np.ndarray
    precision: np.ndarray
    leverage: np.ndarray
    weighted_factors: np.ndarray
    moments: ColumnMoments


class Visit(NamedTuple):
    # As `linearise` gives them.
    terms: Terms
    logs: np.ndarray | None
    misfit: float
    # The listed cells' slopes, less a zero's if there are `zeros`.
    slope: np.ndarray
    weights: Weights
    zeros: Zeros | None
    # `w x̂` for the listed weights, if there are any and it was asked for.
    weighted_fitted: np.ndarray | None

    @classmethod
    def of(
        cls,
        tile: Tile,
        rows: np.ndarray,
        columns: Columns,
        weighs_fitted: bool = False,
        times: np.ndarray | None = None,
    ) -> Self:
        fitted = tile.product(rows, columns.side.factors)
        used = fitted.copy() if weighs_fitted or tile.zeros else fitted
        terms, logs, misfit = linearise(tile, used, columns, times)
        slope, weights = terms.slope, Weights(float(terms.curvature is None), terms.curvature)
        if zeros := Zeros.of(tile, rows, columns.side.factors, fitted, columns.spec):
            slope, weights = zeros.taken_from(terms)
        weighted = weights.listed * fitted if weighs_fitted and weights.listed is not None else None
        return cls(terms, logs, misfit, slope, weights, zeros, weighted)


def linearise(
    tile: Tile, fitted: np.ndarray, columns: Columns, times: np.ndarray | None = None
) -> tuple[Terms, np.ndarray | None, float]:
    """The cells' terms with every weight applied; minus the logs of those of the heavy tails; and
    the part of the misfit that is not in the squares. `fitted` is used up."""
    spec, likelihood = columns.spec, columns.spec.likelihood
    terms = likelihood.linearise(tile, fitted, columns.precision, columns.leverage)
    logs, rest = None, 0.0
    if likelihood.tails < math.inf:
        reach = likelihood.reach(columns.precision)
        terms, logs = tempered(terms, tile, reach, likelihood.tails > CHOICES[-1])
    if logs is not None:
        sums = np.zeros((len(reach), 1), logs.dtype)
        times_each = np.ones(len(tile.observed)) if times is None else times
        tile.add_column_sums(sums, logs, times_each.astype(logs.dtype)[:, None])
        each = np.nan_to_num(columns.precision * reach**2 / 2, posinf=0)
        rest = float((each if spec.importance is None else each * spec.importance) @ sums[:, 0])
    if times is None and spec.importance is None:
        return terms, logs, rest + (0 if terms.excess is None else terms.excess.sum(dtype=float))

    weights = tile.by_cell(
        np.ones(len(columns.precision)) if spec.importance is None else spec.importance
    )
    if times is not None:
        weights *= np.repeat(times, np.diff(tile.starts))
    rest += (weights * (tile.kinds == EXACT)) @ tile.by_cell(
        likelihood.constants(columns.precision)
    )
    if tile.intervals and terms.excess is not None:
        rest += weights[tile.intervals.cells] @ terms.excess
    information, slope, curvature = (
        weights if own is None else weights * own
        for own in (terms.information, terms.slope, terms.curvature)
    )
    residuals = terms.residuals * np.sqrt(weights)
    return Terms(residuals, information, slope, curvature, None), logs, float(rest)
