"""What a fit believes about cells: their fitted values' variances, and draws of the factors."""

from typing import Any

import numpy as np

from givdist.data.tiles import Tile
from givdist.kernels.hashing import uniform
from givdist.kernels.moments import quantiles
from givdist.kernels.solves import multiplicity, outer_products, second_moments, unpacking
from givdist.nmf.spec import Spec
from givdist.nmf.state import Side
from givdist.runtime.graph import usable
from givdist.runtime.plan import cut

# A factor that earlier draws have pushed this many standard deviations under 0 is not lifted whole.
FAR_UNDER = 5.0


def _variance_terms(rows: Side, columns: Side) -> list[tuple[np.ndarray, np.ndarray]]:
    """`F`, the variance of `x̂`, as two products: from not knowing the column, and the row."""
    counts = multiplicity(rows.factors.shape[1]).astype(columns.factors.dtype)
    return [
        (second_moments(*rows), columns.covariance * counts),
        (rows.covariance, outer_products(columns.factors) * counts),
    ]


def fitted_variance(rows: Side, columns: Side) -> np.ndarray | float:
    """`F` for every pair of a row and a column. It is 0 without covariances."""
    if not columns.covariance.shape[1]:
        return 0.0
    return np.maximum(sum(left @ right.T for left, right in _variance_terms(rows, columns)), 0)


def variance_by_side(tile: Tile, rows: Side, columns: Side) -> tuple[np.ndarray, np.ndarray]:
    """`F` at a tile's cells, as its part from the columns and its part from the rows."""
    if not columns.covariance.shape[1]:
        return np.zeros(len(tile.kinds)), np.zeros(len(tile.kinds))
    first, second = (
        tile.product(usable(left), right).clip(0).astype(np.float64)
        for left, right in _variance_terms(rows, columns)
    )
    return first, second


def paired(
    rows: np.ndarray, row: np.ndarray, columns: Any, column: np.ndarray, spec: Spec, spread: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The fitted values at pairs of positions; with `spread`, their variance from the columns."""
    fitted, variance = np.empty(len(row)), np.zeros(len(row))
    for part in cut(len(row), 2**20 // (spec.packed if spread else spec.width)):
        own = rows[row[part]]
        fitted[part] = np.einsum("nk,nk->n", own, columns[column[part], : spec.width])
        if spread and spec.has_prior:
            outer = outer_products(own) * multiplicity(spec.width)
            covariance = Side.of(columns[column[part]], spec).covariance
            variance[part] = np.einsum("np,np->n", outer, covariance).clip(0)
    return fitted, variance


def drawn(side: Side, positions: np.ndarray, seeds: Any, positive: bool = False) -> np.ndarray:
    """For each seed, a draw of each factor from its normal. If `positive`, each is cut off at 0."""
    (count, width), dtype = side.factors.shape, side.factors.dtype
    # By component, so that NumPy's inner loops are long ones.
    factors = np.tile(side.factors.T.astype(np.float64)[:, None], (1, len(seeds), 1))
    if side.covariance.shape[1]:
        covariance = side.covariance[:, unpacking(width)].astype(np.float64)
        # Rounding may have left it a little short of positive definite, and an intercept has none.
        diagonal = np.einsum("nii->ni", covariance)
        diagonal += 16 * width * np.finfo(dtype).eps * diagonal + 1e-300
        root = np.linalg.cholesky(covariance).T.copy()
        anywhere = np.full(len(seeds) * count, np.inf)
        for k in range(width):
            least = (
                np.minimum(-factors[k] / root[k, k], FAR_UNDER).ravel() if positive else -anywhere
            )
            shares = uniform(seeds, positions, k).ravel()
            factors[k:] += root[k, k:, None] * quantiles(least, anywhere, shares).reshape(-1, count)
    return factors.transpose(1, 2, 0).astype(dtype, order="C")
