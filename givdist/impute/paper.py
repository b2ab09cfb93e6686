"""The scheme of Mercier and Uysal: a network for each incomplete row, trained on the other rows."""

from dataclasses import dataclass, replace

import numpy as np

from givdist.impute.cells import RowBounds, RowValues
from givdist.impute.factors import principal_axes
from givdist.impute.network import train
from givdist.impute.prediction import (
    Fitted,
    Normals,
    calibrated,
    predict_cells,
)
from givdist.kernels.hashing import uniform
from givdist.runtime.executor import Executor
from givdist.runtime.plan import cut

USUAL_UNITS = 5
MOST_STEPS = 100
MOST_SWEEPS = 10
# The estimates have settled when a sweep moves them by less than this, in standard deviations.
SETTLED = 0.01
# A step costs the cube of the number of weights, so any more than these are compressed.
MOST_INPUTS, MOST_OUTPUTS = 32, 16
ROWS_PER_TASK = 8
CALIBRATION_ROWS = 128


@dataclass(frozen=True)
class RowNetworks:
    """The training rows, `filled` with their estimates. A network is trained when it is needed."""

    filled: np.ndarray
    known: np.ndarray
    keys: np.ndarray
    units: int
    regularization: str
    seed: int

    def predict(self, rows: RowValues, wanted: np.ndarray, withheld: bool) -> Normals:
        mean, variance = np.zeros((2, *wanted.shape))
        for n, outputs in enumerate(wanted):
            found = self._predict_row(rows.values[n], rows.known[n], outputs, int(rows.keys[n]))
            mean[n, outputs], variance[n, outputs] = found
        return mean, variance

    def _predict_row(
        self, row: np.ndarray, known: np.ndarray, wanted: np.ndarray, key: int
    ) -> Normals:
        others = self.keys != key
        if others.sum() < 2:
            return np.zeros(wanted.sum()), np.ones(wanted.sum())
        table = self.filled[others]
        centre = table.mean(0)
        inputs, targets = (table - centre)[:, known], (table - centre)[:, wanted]
        if not known.any():
            return centre[wanted], targets.var(0)
        into, out_of = _compression(inputs, MOST_INPUTS), _compression(targets, MOST_OUTPUTS)
        inputs = into.T @ inputs.T
        # The same start in every sweep, or the estimates could never settle.
        rng = np.random.default_rng([self.seed, key])
        trained = train(
            inputs, out_of.T @ targets.T, self.units, self.regularization, MOST_STEPS, rng
        )
        cases = np.column_stack([inputs, (row - centre)[known] @ into])
        outputs = trained.network.forward(trained.weights, cases)[0].T @ out_of.T
        seen = self.known[others][:, wanted]
        squares = (seen * (outputs[:-1] - targets) ** 2).sum(0)
        spare = max(1 - trained.effective / targets.size, 0.1)
        return centre[wanted] + outputs[-1], (squares / spare + 1e-3) / (seen.sum(0) + 1e-3)


def _compression(centred: np.ndarray, most: int) -> np.ndarray:
    width = centred.shape[1]
    return np.eye(width) if width <= most else principal_axes(centred, most)[0]


def train_paper(
    cells: RowBounds,
    rows: RowValues,
    units: int | None,
    regularization: str,
    seed: int,
    pool: Executor,
) -> Fitted:
    """Sweep until the estimates settle. Gaps start at their column's mean.

    Every task of a sweep reads the estimates of the sweep before.
    """
    networks = RowNetworks(
        rows.values, rows.known, rows.keys, units or USUAL_UNITS, regularization, seed
    )
    estimated = cells.lo < cells.hi
    batches = _batches(np.flatnonzero(estimated.any(1)))
    sweep, last = 0, np.inf
    while batches and sweep < MOST_SWEEPS:
        sweep += 1
        parts = pool.map(_refill, [cells[b] for b in batches], networks, f"Sweep {sweep}")
        filled = networks.filled.copy()
        filled[np.concatenate(batches)] = np.vstack(parts)
        change = np.sqrt(((filled - networks.filled)[estimated] ** 2).mean())
        networks = replace(networks, filled=filled)
        # Once the change stops falling, what is left is networks hopping between local minima.
        if change < SETTLED or change >= last:
            break
        last = change
    facts = {"hidden_units": networks.units, "n_iter": sweep}
    return calibrated(networks, facts, rows, *_hidden_cells(networks, rows, seed, pool))


def _batches(rows: np.ndarray) -> list[np.ndarray]:
    return [rows[part] for part in cut(len(rows), ROWS_PER_TASK)]


def _refill(networks: RowNetworks, cells: RowBounds) -> np.ndarray:
    rows, (mean, _) = predict_cells(networks, cells)
    return np.where(rows.known, rows.values, mean)


def _hidden_cells(
    networks: RowNetworks, rows: RowValues, seed: int, pool: Executor
) -> tuple[Normals, np.ndarray]:
    """Predictions of some known cells, and which those are."""
    hidden = rows.some_known(seed)
    some = np.flatnonzero(hidden.any(1))
    some = some[np.argsort(uniform(seed, some))[:CALIBRATION_ROWS]]
    tasks = [(rows[batch], hidden[batch]) for batch in _batches(some)]
    parts = pool.map(_predict_hidden, tasks, networks, "Calibrating")
    normals = np.zeros((2, *hidden.shape))
    normals[:, some] = np.concatenate([normals[:, :0], *parts], axis=1)
    return (normals[0], normals[1]), hidden & np.isin(np.arange(len(rows)), some)[:, None]


def _predict_hidden(networks: RowNetworks, task: tuple[RowValues, np.ndarray]) -> Normals:
    rows, hidden = task
    return networks.predict(rows.without(hidden), hidden, withheld=True)
