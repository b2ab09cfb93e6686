"""Components in terms that have no units, so that ppm and percent can share a plot."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from givdist.nmf.estimator import IntervalNMF
from givdist.report.fitted import learned_columns
from givdist.report.sample import evenly

MOST_ROWS = 10_000


@dataclass(frozen=True)
class Profiles:
    """`heights` is components by columns.

    On the linear scale, a height is the component's share of the column's fitted total. On the
    log scale it is the rise in the column's log for one standard deviation of the row scores.
    """

    heights: np.ndarray
    # For each component, the columns that had data, the most characteristic first.
    leading: np.ndarray
    # The positions of a bounded sample of the rows, and their factors.
    rows: np.ndarray
    scores: np.ndarray

    @classmethod
    def of(cls, model: IntervalNMF) -> Self:
        rows = evenly(len(model.rows_), MOST_ROWS)
        scores, scaling = np.asarray(model.row_factors_[rows]), model._model.scaling
        size = (scores.std if scaling.log else scores.mean)(0, dtype=np.float64)
        parts = model.components_ * size[:, None] * learned_columns(model)
        shares = parts / np.maximum(parts.sum(0), np.finfo(float).tiny)
        # By share alone, a column that is nearly all zeros would lead whatever it falls in.
        order = np.argsort(-shares * parts / scaling.scale, axis=1, kind="stable")
        leading = order[learned_columns(model)[order]].reshape(len(order), -1)
        return cls(parts if scaling.log else shares, leading, rows, scores)

    def telling_columns(self, components: int, most: int) -> np.ndarray:
        """At most `most` columns in the table's order, taken from each component in turn."""
        in_turn = self.leading[:components, :most].T.ravel()
        firsts = np.sort(np.unique(in_turn, return_index=True)[1])
        return np.sort(in_turn[firsts[:most]])
