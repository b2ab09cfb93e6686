"""A method on one choice of scales."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from givdist.data.block import Block
from givdist.impute.cells import RowBounds
from givdist.impute.compressed import Compressed
from givdist.impute.prediction import Normals
from givdist.impute.scales import Scales
from givdist.impute.screen import Screen


@dataclass(frozen=True)
class Branch:
    """`predictor` works on the `columns` that vary, any `compressed` copies, and the indicators.

    The other columns are taken at their means. `highest` is about the largest value seen in each.
    """

    scales: Scales
    columns: np.ndarray
    predictor: Any
    screen: Screen | None = None
    posterior: Any = None
    highest: np.ndarray | None = None
    compressed: Compressed | None = None

    def numbers(self, block: Block) -> RowBounds:
        """The `columns` of whole rows in the order of the fit, in working units."""
        lo, hi = self.scales.to_working(block)
        return RowBounds(lo[:, self.columns], hi[:, self.columns], np.zeros(len(lo), int))

    def cells(self, block: Block, indicators: np.ndarray) -> RowBounds:
        """The rows as the predictor takes them, with a gap in the place of each outlier."""
        own = self.numbers(block)
        if self.screen:
            own = own.without(self.screen.severity(own) > 1)
        if self.compressed:
            indicators = np.hstack([self.compressed.copies(own), indicators])
        gaps = np.isnan(indicators)
        return RowBounds.of(
            np.hstack([own.lo, np.where(gaps, -np.inf, indicators)]),
            np.hstack([own.hi, np.where(gaps, np.inf, indicators)]),
        )

    def exact_numbers(self, cells: RowBounds) -> np.ndarray:
        """Of those `cells`, the `columns` alone, with NaN for what is not exact."""
        return np.where(cells.lo == cells.hi, cells.lo, np.nan)[:, : len(self.columns)]

    def variables(self, owners: np.ndarray) -> np.ndarray:
        """For each of the predictor's columns, the variable that it stands for."""
        count = len(self.columns)
        parents = self.compressed.parents if self.compressed else np.zeros(0, int)
        categories = count + np.unique(owners, return_inverse=True)[1]
        return np.concatenate([np.arange(count), parents, categories])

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
