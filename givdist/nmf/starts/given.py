"""Starts that the user gives: factors in the data's units, or an earlier fit."""

import hashlib
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from givdist.errors import InputError
from givdist.nmf.priors import Prior
from givdist.nmf.problem import Problem
from givdist.nmf.solvers.newton import BROAD
from givdist.nmf.spec import Spec
from givdist.nmf.starts.random import column_means, first_precision, start_from_columns
from givdist.nmf.state import Factors
from givdist.runtime.passes import TiledGrid


@dataclass(frozen=True)
class InitialFactors:
    """`W @ H + offset` is the fitted matrix, or its log. `W` may be left to be found."""

    W: np.ndarray | None
    H: np.ndarray
    precision: np.ndarray | None
    offset: np.ndarray | None = None
    # From an earlier fit: a typical row, and the matrix that `W` belongs to.
    row_prior: Prior | None = None
    fingerprint: str | None = None

    @classmethod
    def custom(
        cls, W: Any, H: Any, precision: Any, shape: tuple[int, int], rank: int | None
    ) -> Self:
        if W is None or H is None:
            raise InputError('init="custom" needs the factors: fit(data, W=A, H=B.T).')
        H = np.asarray(H, np.float64)
        rank = rank or len(np.atleast_1d(H))
        for name, array, wanted in (("W", W, (shape[0], rank)), ("H", H, (rank, shape[1]))):
            array = np.asarray(array)
            if array.shape != wanted:
                raise InputError(f"{name} must have the shape {wanted}, not {array.shape}.")
            if not (np.isfinite(array) & (array >= 0)).all() or not array.any():
                raise InputError(f"{name} must be finite and non-negative, and not all zero.")
        if precision is not None:
            precision = np.asarray(precision, np.float64)
            if (
                precision.shape not in ((), shape[1:])
                or not (np.isfinite(precision) & (precision > 0)).all()
            ):
                raise InputError("precision must be a positive number, or one for each column.")
        return cls(np.asarray(W), H, precision)

    @property
    def digest(self) -> str:
        arrays = (array for array in (self.W, self.H, self.precision) if array is not None)
        return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:16]


def given_start(
    given: InitialFactors, problem: Problem, tiles: TiledGrid, spec: Spec, fingerprint: str
) -> Factors:
    """`given` in working units. `problem` supplies whatever it lacks."""
    dtype, rows, prior, scaling = tiles.grid.dtype, given.W, given.row_prior, problem.scaling
    if prior is None:
        assert rows is not None
        prior = Prior.around(rows.astype(dtype), BROAD)
    elif given.fingerprint != fingerprint:
        rows = None
    columns = given.H.T / scaling.scale[:, None]
    if spec.intercept:
        intercept = column_means(problem) - columns @ prior.mean
        if given.offset is not None:
            intercept = (given.offset - scaling.offset) / scaling.scale
        columns = np.column_stack([columns, intercept])
    precision = first_precision(problem, spec, 1)
    if given.precision is not None:
        precision = given.precision * scaling.scale**2
    start = Factors(
        None,
        spec.pin(columns.astype(dtype, order="C")),
        precision,
        prior,
        fitted=given.row_prior is not None,
    )
    if rows is None:
        return start_from_columns(tiles, spec, start)
    rows = np.column_stack([rows, np.ones((len(rows), int(spec.intercept)))])
    return replace(start, rows=rows.astype(dtype, order="C"))
