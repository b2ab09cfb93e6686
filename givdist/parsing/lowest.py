"""Each column's lowest values, which show a limit that the table does not give."""

import numpy as np
import pandas as pd

# Enough to hold a pile, the strays around it, and the first measurements above the limit.
KEPT = 24
# A limit over what is put in for it: half of it, or as in NHANES, its share 1/√2.
RATIOS = (2.0, 2**0.5)
# What is put in is rounded, often to two digits.
ROUNDING = 0.05
# A pile has at least this many cells, and stands this many times higher than any measurement.
LEAST_PILE, HEIGHT = 10, 4
# Other values on either side of it, under the limit: a median that was put in for lost samples, or
# the mean of a non-detect and its replicate.
MOST_STRAYS = 4
# How many cells are searched for piles when the user has not asked for `substituted`.
FIRST_CELLS = 2**16


class Lowest:
    """The smallest few positive values of each column, and how often each comes."""

    def __init__(self) -> None:
        self._found = pd.DataFrame({"column": [], "value": [], "count": []})
        self._seen = 0
        self._censored: set[int] = set()

    def add(self, columns: np.ndarray, values: np.ndarray) -> None:
        positive = values > 0
        self._seen += values.size
        columns = np.broadcast_to(columns, values.shape)
        new = pd.DataFrame({"column": columns[positive], "value": values[positive], "count": 1})
        both = pd.concat([self._found, new]) if len(self._found) else new
        counted = both.groupby(["column", "value"], as_index=False).sum()
        self._found = counted.groupby("column").head(KEPT)

    def add_first_rows(self, columns: np.ndarray, lo: np.ndarray, hi: np.ndarray) -> None:
        """Add the exact cells of the first rows, while there is room. They are columns by rows."""
        rows = (FIRST_CELLS - self._seen) // len(lo)
        if rows >= LEAST_PILE:
            lo, hi = lo[:, :rows], hi[:, :rows]
            columns = np.broadcast_to(columns[:, :rows], lo.shape)
            self.add(columns, np.where(lo == hi, lo, np.nan))
            # A column with cells such as <0.5 needed nothing put in.
            self._censored.update(np.unique(columns[lo == -np.inf]).tolist())

    def smallest(self) -> dict[int, float]:
        return self._found.groupby("column")["value"].min().to_dict()

    def substituted(self) -> dict[int, float]:
        """The limit of each column in which a share of it was put in for the non-detects.

        Such a column has a pile of one value, nothing from there up to the limit, and then
        measurements that lie close together. Rounded values and ratings lie as far apart all along.
        """
        found, limits = self._found, {}
        piled = set(found.loc[found["count"] >= LEAST_PILE, "column"]) - self._censored
        for column, lowest in found[found["column"].isin(piled)].groupby("column"):
            values, counts = lowest["value"].to_numpy(), lowest["count"].to_numpy()
            if limit := _limit_over(values, counts):
                limits[int(column)] = limit
        return limits


def _limit_over(values: np.ndarray, counts: np.ndarray) -> float | None:
    pile = int(counts[: MOST_STRAYS + 1].argmax())
    for ratio in RATIOS:
        limit = ratio * values[pile]
        gap, measured = limit - values[pile], values >= (1 - ROUNDING) * limit
        strays = (~measured).sum() - pile - 1
        beyond = (measured & (values < limit + gap)).sum()
        if (
            strays <= MOST_STRAYS
            and beyond >= max(2 * strays, 2)
            and counts[pile] >= max(LEAST_PILE, HEIGHT * counts[measured][:beyond].max())
            and HEIGHT * np.diff(values[measured]).min() <= gap
        ):
            return float(min(limit, values[measured][0]))
    return None
