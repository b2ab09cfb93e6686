"""Starts from a stand-in for the matrix: its leading subspace, or a fit of a higher rank."""

import numpy as np

from givdist.kernels.solves import triangle
from givdist.nmf.known import with_known
from givdist.nmf.priors import Prior
from givdist.nmf.problem import Problem
from givdist.nmf.solvers.newton import BROAD
from givdist.nmf.spec import Spec
from givdist.nmf.starts.random import column_means, first_precision
from givdist.nmf.starts.stand_in import factorise, gram_of
from givdist.nmf.starts.subspace import leading_subspace
from givdist.nmf.state import Factors, Side
from givdist.runtime.passes import TiledGrid

# Directions beyond the rank, in the search for the data's leading subspace.
SPARE_DIRECTIONS = 4
# The share of the data's variance that is first taken to be noise.
NOISE_SHARE = 0.05
# The share of a component's mean that is added to it, if the factors must stay above zero.
LIFT = 0.1


def spectral_start(problem: Problem, tiles: TiledGrid, spec: Spec, seed: int) -> Factors:
    """Find the data's leading subspace, and factorise that small stand-in for it."""
    (height, width), dtype, means = tiles.grid.shape, tiles.grid.dtype, column_means(problem)
    size = min(spec.rank + max(SPARE_DIRECTIONS, spec.rank // 2), height, width)
    left, right = leading_subspace(problem, tiles, size, seed, spec.likelihood.is_plain)
    if not spec.intercept:
        left = np.column_stack([np.ones(height), left])
        right = np.column_stack([means.astype(dtype), right])
    rows, columns = _completed(*factorise(left, right, spec, seed), means, spec, dtype)
    precision = first_precision(problem, spec, NOISE_SHARE)
    prior = Prior.around(rows[:, : spec.rank], BROAD)
    return with_known(Factors(rows, columns, precision, prior), spec)


def shrunk_start(larger: Factors, weights: np.ndarray, spec: Spec) -> Factors:
    """A fit of a higher rank, less the components that the others can best stand in for.

    `weights` is the usual curvature of each column's cells.
    """
    rank, root = larger.rows.shape[1] - spec.intercept, np.sqrt(weights)[:, None]
    left, right = larger.rows[:, :rank].astype(np.float64), larger.columns[:, :rank] * root
    centre = spec.intercept * left.mean(0)
    left -= centre
    rows, columns = factorise(left, right, spec, kept=_most_needed(left, right, spec.rank))
    both = np.hstack([right, -columns])
    lost = np.einsum("jk,jk->j", both @ gram_of(np.hstack([left, rows])), both) / len(rows)
    precision = larger.precision / (1 + lost.clip(0))
    means = larger.columns[:, :rank] @ centre + larger.columns[:, rank : rank + 1].sum(1)
    rows, columns = _completed(rows, columns / root, means, spec, larger.rows.dtype)
    spread = np.linalg.pinv(gram_of(rows), hermitian=True)[triangle(spec.width)]
    covariance = np.outer(1 / weights, spread[: spec.covariance_size]).astype(rows.dtype)
    columns, prior = Side(columns, covariance).packed(), Prior.around(rows[:, : spec.rank], 0.0)
    return Factors(rows, columns, precision, prior, larger.leverage, fitted=True)


def _most_needed(left: np.ndarray, right: np.ndarray, count: int) -> np.ndarray:
    """Drop components one by one, each time that which the others' rows or columns best replace."""
    grams, kept = np.array([gram_of(left), gram_of(right)]), np.arange(left.shape[1])
    sizes = np.einsum("sii->si", grams)
    sizes += 1e-9 * sizes.max(1, keepdims=True) + 1e-30
    while len(kept) > count:
        inverses = np.linalg.inv(grams[:, kept][:, :, kept])
        losses = sizes[::-1, kept] / np.einsum("sii->si", inverses)
        kept = np.delete(kept, losses.min(0).argmin())
    return kept


def _completed(
    rows: np.ndarray, columns: np.ndarray, means: np.ndarray, spec: Spec, dtype: np.dtype
) -> tuple[np.ndarray, np.ndarray]:
    """Both sides as the solver takes them. `means` becomes the intercept, if there is one."""
    if spec.intercept:
        rows = np.column_stack([rows, np.ones(len(rows), rows.dtype)])
        columns = np.column_stack([columns, means.astype(columns.dtype)])
    if spec.likelihood.factor_priors[0] == "gamma":
        rows, columns = (side + LIFT * side.mean(0) + 1e-6 for side in (rows, columns))
    return np.ascontiguousarray(rows, dtype), np.ascontiguousarray(columns, dtype)
