"""What the left-out cells say: how to blend the branches, and how well each column is predicted."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from scipy import special

from givdist.impute.blending import MOST_SHIFT
from givdist.impute.branch import Branch
from givdist.impute.categories import LEAST_INDICATORS, Categories
from givdist.impute.cells import RowBounds
from givdist.impute.model import ImputerModel
from givdist.impute.naive_bayes import fit_naive_bayes
from givdist.impute.prediction import CALIBRATED_LEVEL, LEAST_VARIANCE, POOLED_WEIGHT, Normals
from givdist.impute.scales import Scales
from givdist.kernels.moments import HALF_LOG_TWO_PI, truncated_moments

SHARES = np.linspace(0, 1, 11)
# A mean square of real errors rests on its few largest, so it is trusted as this many normal ones.
MOST_TRUSTED = 200
# In standard deviations. A worse miss tells no more against a branch.
WORST_MISS = 6.0
# The same, in mean absolute errors.
WORST_ERROR = 10.0


@dataclass(frozen=True)
class LeftOut:
    """The sample's numbers in a branch's working units, and the normals that it gave them unseen.

    All are NaN where a cell was not judged. `indicators` are the means for the categories.
    """

    scales: Scales
    lo: np.ndarray
    hi: np.ndarray
    mean: np.ndarray
    std: np.ndarray
    indicators: np.ndarray

    @classmethod
    def of(cls, branch: Branch, cells: RowBounds, used: np.ndarray, found: Normals) -> Self:
        normals, count = np.full((2, *cells.lo.shape), np.nan), len(branch.columns)
        normals[:, used] = found[0], np.sqrt(found[1].clip(LEAST_VARIANCE))
        numbers = np.full((4, len(cells), len(branch.scales.scale)), np.nan)
        numbers[..., branch.columns] = np.array([cells.lo, cells.hi, *normals])[..., :count]
        numbers[:, np.isnan(numbers[2])] = np.nan
        numbers[2] = branch.restrained(numbers[2], np.zeros(numbers[2].shape))
        return cls(branch.scales, *numbers, normals[0, :, count:])  # type: ignore[call-arg]

    def quantile(self, score: float) -> np.ndarray:
        return self.scales.to_data(self.mean + score * self.std)

    def value(self, halfway: bool) -> np.ndarray:
        own = self.scales
        shift = np.minimum((own.scale * own.logged * self.std) ** 2 / 4, MOST_SHIFT)
        return own.to_data(self.mean + halfway * shift / own.scale)

    def log_likelihood(self) -> np.ndarray:
        """In the data's units, so that branches can be compared."""
        own, wide = self.scales, self.lo < self.hi
        value = np.where(wide, 0, self.lo)
        found = -(((value - self.mean) / self.std) ** 2).clip(max=WORST_MISS**2) / 2
        found -= np.log(self.std * own.scale) + own.logged * (value * own.scale + own.offset)
        found -= HALF_LOG_TWO_PI
        cells = (each[wide] for each in (self.mean, self.std, self.lo, self.hi))
        found[wide] = truncated_moments(*cells)[2].clip(-(WORST_MISS**2) / 2)
        return found


def likeliest(branches: list[LeftOut]) -> int:
    return int(np.nansum(branches[-1].log_likelihood() - branches[0].log_likelihood()) > 0)


def choose_shares(branches: list[LeftOut]) -> np.ndarray:
    """By column, the last branch's share: the average of `SHARES`, weighted by how well they do.

    A column that has logs is judged by its absolute and its relative errors alike.
    """
    first, last = branches[0], branches[-1]
    if len(branches) == 1:
        return np.ones(len(first.scales.scale))
    judged = (first.lo == first.hi) & (last.lo == last.hi)
    columns, counts = np.nonzero(judged)[1], judged.sum(0)
    truth, one, other = (
        x[judged] for x in (first.scales.to_data(first.lo), first.value(True), last.value(True))
    )
    logged, losses = last.scales.logged[columns], []
    unit = first.scales.scale[columns]
    misses = np.bincount(columns, np.abs((one + other) / 2 - truth) / unit, len(counts))
    # So that no one cell decides.
    worst = WORST_ERROR * (misses / counts.clip(1))[columns]
    for share in SHARES:
        found = one + share * (other - one)
        absolute = ((found - truth) / unit).clip(-worst, worst)
        ratio = np.divide(found, truth, out=np.ones_like(truth), where=logged & (truth > 0))
        errors = (absolute, np.where(logged, np.log(ratio.clip(0.01)), absolute))
        squares = [np.bincount(columns, error**2, len(counts)) for error in errors]
        losses.append(np.log(np.array(squares) + 1e-300).mean(0))
    loss = np.array(losses) - np.min(losses, 0)
    pooled = (loss @ counts / max(counts.sum(), 1))[:, None]
    loss = (counts * loss + POOLED_WEIGHT * pooled) / (counts + POOLED_WEIGHT)
    trust = min(counts.sum() / 2, MOST_TRUSTED)
    shares = SHARES @ special.softmax(-trust * loss / 2, axis=0)
    # A column of brackets has no errors to go by, but it has a likelihood.
    gain = np.nansum(last.log_likelihood() - first.log_likelihood(), 0)
    bracketed = (counts == 0) & ((first.lo < first.hi).sum(0) >= POOLED_WEIGHT)
    return np.where(bracketed, special.expit(gain / 2), shares)


def scores(
    model: ImputerModel, branches: list[LeftOut], chances: list[np.ndarray], codes: np.ndarray
) -> pd.DataFrame:
    """A line for each column, and then for each category, whose left-out `chances` are given."""
    first, last, shares = branches[0], branches[-1], model.shares
    reach, halfway = special.ndtri((1 + CALIBRATED_LEVEL) / 2), model.scale == "auto"
    value, lower, upper = (
        (1 - shares) * each(first) + shares * each(last)
        for each in (
            lambda own: own.value(halfway),
            lambda own: own.quantile(-reach),
            lambda own: own.quantile(reach),
        )
    )
    judged = (first.lo == first.hi) & (last.lo == last.hi)
    # The few cells above a high limit are the ones that chance pushed up, and no fair test.
    judged &= 2 * judged.sum(0) >= (first.lo <= first.hi).sum(0)
    truth = np.where(judged, first.scales.to_data(first.lo), np.nan)
    log_share = last.scales.logged * (shares if len(branches) > 1 else 1.0)
    value = np.where(judged, value, np.nan)
    size = np.fmax.reduce(np.abs(np.vstack([truth, value])), initial=1e-300)
    true, found = (
        pd.DataFrame(np.where(log_share > 0.5, np.log(x.clip(1e-300)), x / size))
        for x in (truth, value)
    )
    inside = pd.DataFrame(np.where(judged, (lower <= truth) & (truth <= upper), np.nan))
    numbers = {
        "cells": judged.sum(0),
        "explained": 1 - ((found - true) ** 2).mean() / true.var(ddof=0).where(lambda v: v > 0),
        "error": size * np.sqrt(pd.DataFrame(((value - truth) / size) ** 2).mean()),
        "coverage": inside.mean(),
        "log_share": log_share,
    }
    lines = [_category_scores(own, codes[:, n]) for n, own in enumerate(chances)]
    return pd.concat([pd.DataFrame(numbers), *lines], ignore_index=True)


def judged_categories(
    categories: Categories, branches: list[LeftOut], numbers: np.ndarray, codes: np.ndarray
) -> tuple[Categories, list[np.ndarray]]:
    """Each with the trust and the classifier that its left-out cells bear out, and its left-out
    probabilities by row and level."""
    means, sizes = [own.indicators for own in branches], [len(c.levels) for c in categories.each]
    each = [
        replace(own, trust=_trust(own.shares, chances, truth))
        for own, chances, truth in zip(
            categories.each, categories.averaged(means), codes.T, strict=True
        )
    ]
    left_out = Categories(tuple(each)).averaged(means)
    for n, own in enumerate(each):
        if sizes[n] > LEAST_INDICATORS:
            classifier, left_out[n] = fit_naive_bayes(
                n, sizes, own.shares, left_out[n], numbers, codes
            )
            each[n] = replace(own, classifier=classifier)
    return Categories(tuple(each)), left_out


def _trust(shares: np.ndarray, chances: np.ndarray, truth: np.ndarray) -> float:
    """The slope of the truth on the predictions, both taken from the shares.

    It is shrunk as James and Stein do, to nothing if it is within its standard error of zero.
    """
    judged = (truth >= 0) & ~np.isnan(chances[:, 0])
    predicted = chances[judged] - shares
    agreement = (predicted * (np.eye(len(shares))[truth[judged]] - shares)).sum(1)
    if (total := agreement.sum()) <= 0:
        return 0.0
    # Two rows that agree by chance each vouch for the other, which doubles the variance.
    variance = 2 * len(agreement) * agreement.var()
    return float(np.clip((total - variance / total) / (predicted**2).sum(), 0, 1))


def _category_scores(chances: np.ndarray, codes: np.ndarray) -> pd.DataFrame:
    judged = (codes >= 0) & ~np.isnan(chances[:, 0])
    truth, chances = np.eye(chances.shape[1])[codes[judged]], chances[judged]
    if not judged.any() or not (variance := truth.var(0).sum()):
        return pd.DataFrame({"cells": [0]})
    explained = 1 - ((chances - truth) ** 2).mean(0).sum() / variance
    wrong = np.mean(chances.argmax(1) != codes[judged])
    return pd.DataFrame({"cells": [judged.sum()], "explained": explained, "error": wrong})
