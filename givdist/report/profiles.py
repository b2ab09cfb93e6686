"""What each component is made of: in the data's units, and in terms that have none."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from givdist.nmf.estimator import IntervalNMF
from givdist.report.fitted import learned_columns
from givdist.report.sample import spaced_sample
from givdist.tables.text import short

MOST_ROWS = 10_000


@dataclass(frozen=True)
class Profiles:
    """`heights` and `amounts` are components by columns.

    On the linear scale, a height is the component's share of the column's fitted total, and an
    amount is what it adds to the mean row. On the log scale, both are the rise in the column's log
    for one standard deviation of the row scores.
    """

    heights: np.ndarray
    amounts: np.ndarray
    # For each component, the columns that had data, the most characteristic first.
    leading: np.ndarray
    # The positions of a bounded sample of the rows, and their factors.
    rows: np.ndarray
    scores: np.ndarray

    @classmethod
    def of(cls, model: IntervalNMF) -> Self:
        rows, learned = spaced_sample(len(model.rows_), MOST_ROWS), learned_columns(model)
        scores = np.asarray(model.row_factors_[rows])
        if model.scale == "log":
            amounts = model.components_ * scores.std(0, dtype=np.float64)[:, None] * learned
            heights, shares = amounts, amounts / np.maximum(amounts.sum(0), np.finfo(float).tiny)
        else:
            size = np.asarray(model.row_factors_.mean(0, dtype=np.float64))
            amounts = model.components_ * size[:, None] * learned
            heights = shares = np.nan_to_num(model.shares().to_numpy().T) * learned
        # By share alone, a column that is mostly noise would lead whatever it falls in.
        clarity = np.minimum(amounts * np.sqrt(model.precision_), 1)
        order = np.argsort(-heights * (shares if model.scale == "log" else clarity), 1, "stable")
        return cls(heights, amounts, order[learned[order]].reshape(len(order), -1), rows, scores)

    def leading_columns(self, components: slice, most: int) -> np.ndarray:
        """At most `most` columns in the table's order, taken from each component in turn."""
        in_turn = self.leading[components, :most].T.ravel()
        firsts = np.sort(np.unique(in_turn, return_index=True)[1])
        return np.sort(in_turn[firsts[:most]])


def component_labels(model: IntervalNMF) -> list[str]:
    """A known component's name, and any other's number."""
    return [
        str(number) if name == f"component_{number}" else short(name, 40)
        for number, name in enumerate(model.component_names_, 1)
    ]
