"""A method on one choice of scales."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from givdist.data.block import Block
from givdist.impute.cells import RowBounds
from givdist.impute.prediction import Normals
from givdist.impute.scales import Scales
from givdist.impute.screen import Screen


@dataclass(frozen=True)
class Branch:
    """`predictor` works on the `columns` that vary, and then on the categories' indicators.

    The other columns are taken at their means. `highest` is about the largest value seen in each.
    """

    scales: Scales
    columns: np.ndarray
    predictor: Any
    screen: Screen | None = None
    posterior: Any = None
    highest: np.ndarray | None = None

    def cells(self, block: Block, indicators: np.ndarray) -> RowBounds:
        """Whole rows in the order of the fit, as the predictor takes them."""
        lo, hi = self.scales.to_working(block)
        gaps = np.isnan(indicators)
        return RowBounds.of(
            np.hstack([lo[:, self.columns], np.where(gaps, -np.inf, indicators)]),
            np.hstack([hi[:, self.columns], np.where(gaps, np.inf, indicators)]),
        )

    def numbers(self, cells: RowBounds) -> RowBounds:
        count = len(self.columns)
        return RowBounds(cells.lo[:, :count], cells.hi[:, :count], cells.keys)

    def severity(self, cells: RowBounds) -> np.ndarray:
        """Over 1 for an outlier."""
        severity = np.zeros(cells.lo.shape)
        if self.screen:
            severity[:, : len(self.columns)] = self.screen.severity(self.numbers(cells))
        return severity

    def believed(self, block: Block, indicators: np.ndarray) -> RowBounds:
        """The `cells`, with a gap in the place of each outlier."""
        cells = self.cells(block, indicators)
        return cells.without(self.severity(cells) > 1) if self.screen else cells

    def restrained(self, mean: np.ndarray, linear: np.ndarray) -> np.ndarray:
        """A log's `mean` may pass the largest value seen only as far as the `linear` estimate.

        One extreme input would otherwise give an estimate that is absurd once it is exponentiated.
        """
        own, most = self.scales, np.full(len(self.scales.scale), np.inf)
        if self.highest is not None:
            most[self.columns] = self.highest
        agreed = (np.log(linear.clip(1e-300)) - own.offset) / own.scale
        return np.where(own.logged, np.minimum(mean, np.maximum(most, agreed)), mean)

    def in_all_columns(self, normals: Normals) -> tuple[np.ndarray, np.ndarray]:
        """From the predictor's normals, a mean and a standard deviation in every column."""
        shape, count = (len(normals[0]), len(self.scales.scale)), len(self.columns)
        mean, std = np.zeros(shape), np.ones(shape)
        mean[:, self.columns] = normals[0][:, :count]
        std[:, self.columns] = np.sqrt(normals[1][:, :count])
        return mean, std
