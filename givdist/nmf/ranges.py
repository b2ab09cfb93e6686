"""What the data cannot fix, and the factors' covariances do not show. Ranges widen for it."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from givdist.data.block import Block
from givdist.data.survey import Survey
from givdist.nmf.spec import Spec
from givdist.nmf.state import Factors

# Which columns were measured together is worked out for at most this many, on this many rows.
MOST_COLUMNS, MOST_ROWS = 512, 4096
# How far the shape of a tail that nobody saw may stray from the model's, as the standard deviation
# of the log of a cell's depth past its limit, if none of the column was seen.
UNSEEN_SHAPE = 0.6
# The error in the log of that depth that comes of adding sources where they might multiply: about
# what log-normal tables show, and a little under what real ones add to the log scale's error.
ADDITIVE_DEPTH = 0.18


@dataclass(frozen=True)
class Support:
    """By column, what its estimates rest on."""

    # The cells that show its spread, being exact or between two bounds; and the others' share.
    measured: np.ndarray
    censored: np.ndarray
    # What `unlinked_variance` gives.
    unlinked: np.ndarray | None = None

    @classmethod
    def of(cls, survey: Survey, unlinked: np.ndarray | None) -> Self:
        censored = survey.one_sided / np.maximum(survey.observed, 1)
        return cls(survey.observed - survey.one_sided, censored, unlinked)

    def __getitem__(self, columns: Any) -> Self:
        unlinked = None if self.unlinked is None else self.unlinked[columns][:, columns]
        return type(self)(self.measured[columns], self.censored[columns], unlinked)

    def depth_error(self, additive: bool = False) -> np.ndarray:
        """The standard error of the log of a cell's depth past its limit.

        The depth is in units of the spread. The factors' covariances cover its error near the
        measured cells, but not where most of the column lies beyond them. An `additive` model
        of skewed cells must also guess how fast each column falls away.
        """
        guess = ADDITIVE_DEPTH * additive * (self.censored > 0)
        return np.hypot(self.censored**2 / np.sqrt(self.measured + 1), guess)

    @property
    def depth_doubt(self) -> np.ndarray:
        return np.hypot(UNSEEN_SHAPE * self.censored, self.depth_error())


def unlinked_variance(sample: Block, spec: Spec, fit: Factors) -> np.ndarray | None:
    """The variance that a gap in one column gains from each cell in its row, by that cell's column.

    Two panels that share few columns may each be turned at will in the components' space. So what
    one seems to say about the other, beyond what the shared columns say, may as well be wrong.
    """
    assert fit.row_prior is not None
    (height, width), rank = sample.shape, spec.rank
    if width > MOST_COLUMNS or 2 * sample.mask.sum() > height * (2 * width - 1):
        return None
    sample = sample.take_rows(np.arange(0, height, -(-height // MOST_ROWS)))
    seen = sample.observed()
    counts = seen.sum(0)
    if np.sort(counts)[:2].sum() > len(seen):  # then every two columns meet
        return None
    together = seen.T @ seen
    # Too seldom together to fix their components, and not by chance.
    apart = (together < rank) & (np.outer(counts, counts) / len(seen) > 4 * rank)
    if not apart.any():
        return None
    factors, extra = fit.columns[:, :rank].astype(np.float64), np.zeros((width, width))
    weights, prior = 1 / spec.likelihood.typical_noise(fit.precision), fit.row_prior.covariance
    for j in np.flatnonzero(apart.any(1)):
        # How often each column is there, in the rows that have those.
        beside = together[apart[j]].sum(0) / counts[apart[j]].sum()
        linked, every = (
            np.linalg.inv(prior) + factors.T * (weights * shares) @ factors
            for shares in (beside * ~apart[j], beside)
        )
        # A wrong guess is off by twice the variance that it claims to explain.
        claimed = factors[j] @ (np.linalg.inv(linked) - np.linalg.inv(every)) @ factors[j]
        extra[j] = 2 * claimed * apart[j] / (beside @ apart[j])
    return extra.clip(0)
