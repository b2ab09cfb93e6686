"""Learning from the rows beyond the sample: by a deep network, or by the factorisation.

Either leaves out a few of the sample's rows, on which it is blended with the ensemble.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from givdist.data.sparse import is_sparse
from givdist.impute.branch import Branch
from givdist.impute.cells import RowBounds, RowValues
from givdist.impute.deep import Blend, Encoder
from givdist.impute.deep_training import train_deep
from givdist.impute.ensemble_training import choose_blend
from givdist.impute.factors import LEAST_NOISE, FactorModel
from givdist.impute.hiding import Hiding
from givdist.impute.model import ImputerModel
from givdist.impute.prediction import Fitted, calibrated
from givdist.impute.sample import TrainingSample
from givdist.kernels.hashing import uniform
from givdist.nmf.estimator import IntervalNMF
from givdist.runtime.executor import Executor

HELD_OUT_SHARE, MOST_HELD_OUT = 0.03, 2_000
# The deep network would learn a column with fewer cells by heart.
LEAST_DEEP_CELLS = 2_000
# One side may be far the better, and must then be free to take nearly all.
BLEND_RIDGE = 0.003
# The rows whose factors give the prior of a new row's.
PRIOR_ROWS = 20_000


@dataclass(frozen=True)
class EveryRow:
    """`fitted` is the ensemble, which learned from `rows`. They are at `positions` in `data`."""

    data: xr.Dataset
    sample: TrainingSample
    branch: Branch
    hiding: Hiding
    fitted: Fitted
    rows: RowValues
    positions: np.ndarray
    seed: int

    def with_network(self, model: ImputerModel, cells: RowBounds, pool: Executor) -> Fitted:
        table = self.branch.posterior.centre().draw(cells, self.seed, self.positions)
        encoder, held_out = Encoder.of(table, self.sample.height), self.positions[self._held]
        network = train_deep(
            self.data, model, self.branch, encoder, self.hiding, held_out, self.seed, pool
        )
        rare = np.flatnonzero(self.sample.survey.observed[self.branch.columns] < LEAST_DEEP_CELLS)
        facts = {"deep_units": network.weights.embeddings.shape[1]}
        return self._blended(network, self._predicted(network), rare, facts)

    def with_factorisation(self) -> Fitted:
        """For a table that is too wide or too empty for the network. It is on one scale."""
        data, columns = self.data, self.branch.columns
        own, width = self.branch.scales[columns], self.rows.known.shape[1]
        kept = ~np.isin(np.arange(self.sample.height), self.positions[self._held])
        if not is_sparse(data):
            data = data.assign(mask=data["mask"] & xr.DataArray(kept, dims="row"))
        elif data.attrs["absent"] == "missing":
            rows = xr.apply_ufunc(
                kept.take, data["cell_row"], dask="parallelized", output_dtypes=[bool]
            )
            data = data.assign(mask=data["mask"] & rows)
        scale = "log" if own.logged.all() else "linear"
        nmf = IntervalNMF(scale=scale, random_state=self.seed).fit(data)
        factors = np.asarray(nmf.row_factors_[:: -(-len(kept) // PRIOR_ROWS)], float)
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(factors.T)))
        components, count = nmf.components_[:, columns], len(columns)
        mean, noise, loadings = np.zeros(width), np.ones(width), np.zeros((width, len(axes)))
        mean[:count] = (
            factors.mean(0) @ components + nmf.offset_[columns] - own.offset
        ) / own.scale
        loadings[:count] = (components / own.scale).T @ (axes * np.sqrt(variances.clip(0)))
        precision = np.broadcast_to(nmf.precision_, len(nmf.columns_))[columns]
        noise[:count] = 1 / (precision * own.scale**2) + LEAST_NOISE
        predictor = FactorModel(mean, loadings, 0 * loadings, noise)
        return self._blended(
            predictor,
            self._predicted(predictor),
            np.arange(count, width),
            {"rank": int(nmf.n_components_)},
        )

    @property
    def _held(self) -> np.ndarray:
        count = int(min(MOST_HELD_OUT, HELD_OUT_SHARE * self.sample.height, len(self.rows) / 2))
        return np.sort(np.argsort(uniform(self.seed, self.positions, -4))[:count])

    def _predicted(self, predictor: Any) -> np.ndarray:
        """The mean and the variance of each known cell in the held-out rows, and NaN elsewhere."""
        normals, held = np.full((2, *self.rows.known.shape), np.nan), self._held
        for rest, wanted in self.hiding.turns(self.rows[held]):
            found = predictor.predict(rest, wanted, withheld=True)
            normals[:, held] = np.where(wanted, found, normals[:, held])
        return normals

    def _blended(
        self, second: Any, normals: np.ndarray, silent: np.ndarray, facts: dict[str, int]
    ) -> Fitted:
        """The `second` predictor, which gave the `normals`, has no say in `silent` columns."""
        first, rows, held, normals = self.fitted, self.rows, self._held, np.nan_to_num(normals)
        usable = self.hiding.like_real_gaps(rows)
        judged = usable & np.isin(np.arange(len(rows)), held)[:, None]
        errors = np.array([first.left_out[0], normals[0]]) - rows.values
        shares = choose_blend([errors[:, own, j] for j, own in enumerate(judged.T)], BLEND_RIDGE)[1]
        shares[silent], judged[:, silent] = 0, usable[:, silent]
        # A column that is too rare for the ensemble is too rare for the second predictor.
        shares *= first.predictor.trust
        blend = Blend(first.predictor, second, shares)
        predicted = blend.blended(first.left_out, (normals[0], normals[1]))
        fitted = calibrated(blend, first.facts | facts, rows, predicted, judged, flexible=True)
        return replace(fitted, posterior=first.posterior)
