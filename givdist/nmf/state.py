"""Named views on the packed arrays that travel between passes, with a row for each row or column.

One array for each side is what a scratch store or a checkpoint can hold.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from givdist.nmf.priors import Prior
from givdist.nmf.spec import Spec
from givdist.runtime.graph import usable


class Side(NamedTuple):
    """Factors and their packed covariances, with which every state begins.

    `covariance` has no columns if there is no prior, or if the factors are only a start.
    """

    factors: np.ndarray
    covariance: np.ndarray

    @classmethod
    def of(cls, state: np.ndarray, spec: Spec) -> Self:
        parts = state[:, : spec.width], state[:, spec.width : spec.width + spec.covariance_size]
        return cls(*(usable(part) for part in parts))

    def packed(self) -> np.ndarray:
        return np.hstack(self)


class ColumnState(NamedTuple):
    factors: np.ndarray
    covariance: np.ndarray
    # The factors before their last step, and that step's `log det H`. None before the first.
    previous: np.ndarray | None
    log_det: np.ndarray | None

    @staticmethod
    def size(spec: Spec) -> int:
        return 2 * spec.width + spec.covariance_size + 1

    @classmethod
    def of(cls, state: np.ndarray, spec: Spec) -> Self:
        if state.shape[1] < cls.size(spec):
            return cls(*Side.of(state, spec), None, None)
        return cls(*Side.of(state, spec), state[:, -spec.width - 1 : -1], state[:, -1])

    def packed(self) -> np.ndarray:
        assert self.previous is not None and self.log_det is not None
        parts = self.factors, self.covariance, self.previous, self.log_det[:, None]
        return np.concatenate(parts, 1, dtype=self.factors.dtype)


class RowState(NamedTuple):
    """A row on its way to settling under fitted columns."""

    factors: np.ndarray
    covariance: np.ndarray
    # How many times the usual variance its cells have.
    widening: np.ndarray
    last_step: np.ndarray
    # The share of a full step that it takes, which is 0 once it has settled.
    pace: np.ndarray

    @staticmethod
    def size(spec: Spec) -> int:
        return 2 * spec.width + spec.covariance_size + 2

    @classmethod
    def of(cls, state: np.ndarray, spec: Spec) -> Self:
        at = spec.width + spec.covariance_size
        return cls(*Side.of(state, spec), state[:, at], state[:, at + 1 : -1], state[:, -1])

    @classmethod
    def at(cls, factors: np.ndarray, spec: Spec, pace: Any) -> Self:
        count = len(factors)
        covariance = np.zeros((count, spec.covariance_size))
        return cls(factors, covariance, np.ones(count), 0 * factors, np.zeros(count) + pace)

    def packed(self) -> np.ndarray:
        return np.column_stack(self).astype(self.factors.dtype, copy=False)


@dataclass(frozen=True)
class Factors:
    """A factorisation in working units. `columns` is a packed `Side`, and `rows` bare factors."""

    rows: Any
    columns: Any
    precision: np.ndarray
    row_prior: Prior | None = None
    # By column: an exact cell's usual share in its own fitted value. None counts as 0.
    leverage: np.ndarray | None = None
    # Whether the factors come from a fit, and not from a guess.
    fitted: bool = False

    def for_columns(self, columns: Any) -> Self:
        leverage = None if self.leverage is None else self.leverage[columns]
        own = {"columns": self.columns[columns], "precision": self.precision[columns]}
        return replace(self, leverage=leverage, **own)
