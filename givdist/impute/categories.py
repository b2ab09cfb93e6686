"""Text columns with few levels, as further columns of zeros and ones."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from givdist.impute.cells import LEAST_ROWS
from givdist.impute.naive_bayes import NaiveBayes
from givdist.parsing.qualifiers import GAPS, fold

# With more levels, or with under two rows to a level, it is an identifier or free text.
MOST_LEVELS = 100
# Every category has indicators for this many levels. It has more as far as there is room.
LEAST_INDICATORS = 8
# A level's probability is at least this part of its share of the table.
LEAST_PART = 0.01


@dataclass(frozen=True)
class Category:
    """`levels` run from the commonest, and the first `indicators` of them have a column each.

    The others are told apart by their `shares` alone. A row's probabilities depart from the shares
    by the part `trust` of what is predicted. One with many levels may have a `classifier` too.
    """

    name: str
    levels: tuple[str, ...]
    shares: np.ndarray
    indicators: int
    trust: float = 1.0
    classifier: NaiveBayes | None = None

    def codes(self, data: xr.Dataset) -> np.ndarray:
        """Each row's level. It is -1 for a blank, an unseen level or a table without the column."""
        if self.name not in data.coords or data[self.name].dims != ("row",):
            return np.full(data.sizes["row"], -1, np.int8)
        codes, texts = _factorised(data, self.name)
        return np.append(pd.Index(self.levels).get_indexer(texts), -1).astype(np.int8)[codes]

    def to_working(self, codes: np.ndarray) -> np.ndarray:
        """Standardised indicators, with NaN for a gap."""
        own = self.shares[: self.indicators]
        values = ((codes[:, None] == np.arange(len(own))) - own) / np.sqrt(own * (1 - own))
        return np.where(codes[:, None] < 0, np.nan, values)

    def probabilities(self, means: np.ndarray) -> np.ndarray:
        """Those of all the levels, from the indicators' expected values."""
        own, rest = np.split(self.shares, [self.indicators])
        first = own + means * np.sqrt(own * (1 - own))
        found = np.hstack([first, (1 - first.sum(1, keepdims=True)) * rest / rest.sum()])
        found = np.maximum(found, LEAST_PART * self.shares)
        found /= found.sum(1, keepdims=True)
        return self.trust * found + (1 - self.trust) * self.shares


@dataclass(frozen=True)
class Categories:
    """Their indicators follow the numbers in a row, in this order."""

    each: tuple[Category, ...] = ()

    @classmethod
    def of(cls, data: xr.Dataset, positions: np.ndarray, room: int) -> Self:
        """Those of `data`. The rows at `positions` say which levels are common enough to learn."""
        found = []
        for name, labels in data.coords.items():
            if name == "row" or labels.dims != ("row",) or labels.dtype.kind not in "OUTb":
                continue
            # Spaces and gaps make a few spellings into one, but never thousands.
            if len(pd.unique(labels.values.astype(object))) > 10 * MOST_LEVELS:
                continue
            codes, texts = _factorised(data, name)
            counts = pd.Series(np.bincount(codes[codes >= 0], minlength=len(texts)), texts)
            if not 0 < len(counts) <= min(MOST_LEVELS, counts.sum() / 2):
                continue
            counts = counts.sort_index().sort_values(ascending=False, kind="stable")
            sampled = pd.Series(
                np.bincount(codes[positions] + 1, minlength=len(texts) + 1)[1:], texts
            )
            sampled = sampled[counts.index]
            # The levels left without an indicator need rows too. A member that saw none of them
            # would take the indicators' sum for a constant, and such a row for an absurdity.
            ample = (sampled >= LEAST_ROWS) & (sampled.sum() - sampled.cumsum() >= LEAST_ROWS)
            found.append((str(name), counts, int(ample.cummin().sum())))
        wanted, most = np.array([common for _, _, common in found]), MOST_LEVELS
        while most > LEAST_INDICATORS and wanted.clip(max=most).sum() > room:
            most -= 1
        return cls(
            tuple(
                Category(
                    name, tuple(counts.index), counts.to_numpy() / counts.sum(), min(common, most)
                )
                for name, counts, common in found
            )
        )

    @property
    def owners(self) -> np.ndarray:
        """For each indicator, which category it belongs to."""
        return np.repeat(np.arange(len(self.each)), [own.indicators for own in self.each])

    def codes(self, data: xr.Dataset) -> np.ndarray:
        """By row and category."""
        columns = [own.codes(data) for own in self.each]
        return np.column_stack([np.empty((data.sizes["row"], 0), np.int8), *columns])

    def to_working(self, codes: np.ndarray) -> np.ndarray:
        parts = [own.to_working(column) for own, column in zip(self.each, codes.T, strict=True)]
        return np.hstack([np.empty((len(codes), 0)), *parts])

    def probabilities(self, means: np.ndarray) -> list[np.ndarray]:
        """For each category, from whole rows of expected values."""
        owners = self.owners
        indicators = means[:, means.shape[1] - len(owners) :]
        return [own.probabilities(indicators[:, owners == n]) for n, own in enumerate(self.each)]

    def averaged(self, means: list[np.ndarray]) -> list[np.ndarray]:
        """The `probabilities`, averaged over the expected values of several branches."""
        return [np.mean(own, 0) for own in zip(*map(self.probabilities, means), strict=True)]


def blank_labels(data: xr.Dataset, name: str) -> np.ndarray:
    """Which rows have no answer in a label column."""
    return _factorised(data, name)[0] < 0


def _factorised(data: xr.Dataset, name: Any) -> tuple[np.ndarray, pd.Index]:
    """A label column as codes into its texts. What is a gap among numbers is -1 here too."""
    codes, distinct = pd.factorize(data[name].values.astype(object))
    texts = pd.Index(distinct).astype(str).str.strip()
    missing = data.attrs.get("table", {}).get("options", {}).get("missing", [])
    missing = (
        missing if isinstance(missing, Collection) and not isinstance(missing, str) else [missing]
    )
    words = {"", *(fold(str(word)) for word in missing)}
    blank = np.array(
        [text in words or bool(GAPS.fullmatch(text)) for text in map(fold, texts)], bool
    )
    merged, levels = pd.factorize(texts.where(~blank))
    return np.append(merged, -1)[codes], levels
