"""The model that a solver is asked to fit."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from givdist.kernels.solves import packed_size
from givdist.likelihoods.base import Likelihood, ZeroLoss
from givdist.runtime.plan import Cost


@dataclass(frozen=True)
class Spec:
    rank: int
    # With an intercept, the last row factor is always 1.
    intercept: bool
    # With priors, each factor has a covariance too.
    has_prior: bool
    likelihood: Likelihood
    # By column and component: the value that a factor is held at, or NaN where it is free.
    pinned: np.ndarray | None = None
    # By column: how many times each cell counts.
    importance: np.ndarray | None = None
    # If a sparse matrix's zeros are to be added in without being visited.
    zero_loss: ZeroLoss | None = None

    def __getitem__(self, columns: Any) -> Self:
        pinned, importance = (
            None if own is None else own[columns] for own in (self.pinned, self.importance)
        )
        zero_loss = self.zero_loss and self.zero_loss._replace(
            linear=self.zero_loss.linear[columns]
        )
        own = replace(self, pinned=pinned, importance=importance, zero_loss=zero_loss)
        return replace(own, likelihood=self.likelihood[columns])

    @cached_property
    def width(self) -> int:
        return self.rank + self.intercept

    @cached_property
    def known(self) -> int:
        """How many of the first components have a pinned entry."""
        held = () if self.pinned is None else np.flatnonzero(~np.isnan(self.pinned).all(0))
        return int(max(held, default=-1)) + 1

    @cached_property
    def packed(self) -> int:
        return packed_size(self.width)

    @cached_property
    def covariance_size(self) -> int:
        return self.packed * self.has_prior

    @cached_property
    def propagates(self) -> bool:
        """Whether one side's covariances enter the other's steps."""
        return self.has_prior and self.likelihood.propagates

    @cached_property
    def cost(self) -> Cost:
        per_column = self.packed + self.covariance_size + 2 * self.width
        return Cost(per_row=self.width, per_column=per_column)

    @cached_property
    def row_bounds(self) -> np.ndarray:
        # An intercept can absorb any shift of the rows, so they are shifted above zero at the end.
        return np.full(self.rank, -np.inf if self.intercept else 0.0)

    @cached_property
    def column_bounds(self) -> np.ndarray:
        return np.array([0.0] * self.rank + [-np.inf] * self.intercept)

    def typical_row(self, mean: np.ndarray, dtype: np.dtype) -> np.ndarray:
        return np.append(np.maximum(mean, self.row_bounds), [1] * self.intercept).astype(dtype)

    def pin(self, column_factors: np.ndarray) -> np.ndarray:
        """Put the pinned entries in place."""
        if self.pinned is not None:
            own = column_factors[:, : self.rank]
            np.copyto(own, self.pinned, "same_kind", ~np.isnan(self.pinned))
        return column_factors
