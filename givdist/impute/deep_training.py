"""Training the deep network on every row, across the workers.

Rows are dealt into shards by their position. Each shard trains a copy of the network for a round,
and the copies are then averaged (local SGD). The table's size alone sets the shards and rounds, so
workers and chunks do not change the result. A table too large to hold takes several passes.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from dask.task_spec import List, TaskRef

from givdist.data.block import Block
from givdist.impute.branch import Branch
from givdist.impute.deep import MOST_RESCALING, DeepNetwork, Encoder, Weights, shift_size
from givdist.impute.hiding import Hiding
from givdist.impute.model import ImputerModel
from givdist.kernels.hashing import uniform
from givdist.kernels.layers import adam_step, embedding_slopes, rectified_slopes
from givdist.runtime.executor import Executor
from givdist.runtime.graph import Graph
from givdist.runtime.grid import Grid
from givdist.runtime.plan import Cost, cut

# Copies that train apart learn a little less, so a table of about the first number of cells has
# one shard, and each quadrupling adds two. A shard holds at most the second number.
LEAST_SHARD_CELLS, MOST_SHARD_CELLS = 2**20, 2**21
MOST_SHARDS, MOST_PASSES = 8, 64
BATCH, ROUND_STEPS, WARMING_STEPS = 1024, 100, 20
# Rows visited, for each variable up to a point, and for the root of the number of rows.
VISITS, MOST_VARIABLES = 650, 16
# One variable of a row is hidden, and each other with this probability, up to a usual number.
ALSO_HIDDEN, MOST_HIDDEN = 0.15, 4
# These were chosen on the long tables of the benchmarks.
# Adam's step for the embeddings and the last layer, and Muon's for the hidden layers.
ADAM_RATE, MUON_RATE, EMBEDDING_DECAY = 0.006, 0.045, 0.3
# In standard deviations. A larger miss pulls no harder.
LARGEST_PULL = 30.0
SCHULZ_STEPS = 3
# The larger layers are for a table with more columns or more rows than these.
UNITS, FEW_COLUMNS, FEW_ROWS = (128, 256), 32, 2_000_000


@dataclass(frozen=True)
class _Plan:
    """`steps` are those of each shard in each of the `rounds` of a pass."""

    shards: int
    passes: int
    rounds: int
    steps: int
    # The share of the rows that a pass takes.
    portion: float

    @classmethod
    def of(cls, height: int, width: int, variables: int) -> "_Plan":
        doublings = np.log2(max(height * width / LEAST_SHARD_CELLS, 1))
        shards = min(2 * round(doublings / 2 + 0.2) or 1, MOST_SHARDS)
        portion = min(1, shards * MOST_SHARD_CELLS / (height * width))
        passes = min(int(np.ceil(1 / portion)), MOST_PASSES)
        portion = min(portion, 1 / passes)
        rows = height * portion * passes
        visits = max(VISITS * np.clip(variables, 4, MOST_VARIABLES) * np.sqrt(rows), 2 * rows)
        steps = visits / (BATCH * shards * passes)
        rounds = int(np.ceil(steps / ROUND_STEPS))
        return cls(shards, passes, rounds, int(np.ceil(steps / rounds)), portion)


@dataclass(frozen=True)
class _Job:
    model: ImputerModel
    branch: Branch
    encoder: Encoder
    hiding: Hiding
    held_out: np.ndarray
    plan: _Plan
    seed: int


class _State(NamedTuple):
    """The weights as one list, and the optimisers' averages of their slopes and squared slopes."""

    weights: list[np.ndarray]
    momenta: list[np.ndarray]
    squares: list[np.ndarray]


def train_deep(
    data: xr.Dataset,
    model: ImputerModel,
    branch: Branch,
    encoder: Encoder,
    hiding: Hiding,
    held_out: np.ndarray,
    seed: int,
    pool: Executor,
) -> DeepNetwork:
    """It sees every row of `data` but those at the positions `held_out`."""
    height, width = data.sizes["row"], len(encoder.mean)
    plan = _Plan.of(height, width, hiding.variable.max() + 1)
    job = _Job(model, replace(branch, predictor=None), encoder, hiding, held_out, plan, seed)
    units = UNITS[width > FEW_COLUMNS or height > FEW_ROWS]
    start = Weights.start(encoder, units, np.random.default_rng(seed))
    arrays = [start.embeddings, *start.layers, *start.biases]
    state = _State(arrays, [0 * x for x in arrays], [0 * x for x in arrays])
    grid, codes = Grid(data, pool, Cost(whole_rows=True)), model.categories.codes(data)
    for number in range(plan.passes):

        def build(graph: Graph, number: int = number, state: _State = state) -> list[TaskRef]:
            shared, current = graph.constant(job), graph.constant(state)
            dealt = [
                graph.add(_deal, shared, grid.block(i, 0), codes[band], number)
                for i, band in enumerate(grid.plan.bands)
            ]
            hands = [List(*(graph.item(each, n) for each in dealt)) for n in range(plan.shards)]
            shards = [graph.add(np.concatenate, hand) for hand in hands]
            for turn in range(number * plan.rounds, (number + 1) * plan.rounds):
                copies = (
                    graph.add(_train, shared, s, current, turn, n) for n, s in enumerate(shards)
                )
                current = graph.add(_average, List(*copies))
            return [current]

        (state,) = grid.run(build, "Training on every row")
    return DeepNetwork(encoder, _weights(state))


def _weights(state: _State) -> Weights:
    embeddings, *rest = state.weights
    return Weights(embeddings, tuple(rest[: len(rest) // 2]), tuple(rest[len(rest) // 2 :]))


def _deal(job: _Job, block: Block, codes: np.ndarray, number: int) -> list[np.ndarray]:
    """This pass's rows for each shard, with a draw in each interval and NaN in each gap."""
    plan, positions = job.plan, block.origin[0] + np.arange(block.shape[0])
    place = (uniform(job.seed, positions, -3) / plan.portion - number) * plan.shards
    picked = np.flatnonzero(
        (place >= 0) & (place < plan.shards) & ~np.isin(positions, job.held_out)
    )
    values = np.empty((len(picked), len(job.encoder.mean)), np.float32)
    for part, batch in job.model.batches(block.take_rows(picked)):
        cells = job.branch.cells(batch, job.model.categories.to_working(codes[picked[part]]))
        drawn = cells.exact_rows().values
        if len(some := np.flatnonzero(cells.intervals.any(1))):
            joint = job.branch.posterior.centre()
            drawn[some] = joint.draw(cells[some], job.seed, positions[picked[part][some]])
        values[part] = np.where(cells.gaps, np.nan, drawn)
    return [values[place[picked].astype(int) == n] for n in range(plan.shards)]


def _average(states: list[_State]) -> _State:
    if len(states) == 1:
        return states[0]
    kinds = zip(*states, strict=True)
    return _State(*([np.mean(same, 0) for same in zip(*kind, strict=True)] for kind in kinds))


def _train(job: _Job, shard: np.ndarray, state: _State, turn: int, number: int) -> _State:
    """One round on one shard."""
    state, plan = _State(*([x.copy() for x in kind] for kind in state)), job.plan
    rng, weights = np.random.default_rng([job.seed, turn, number]), _weights(state)
    # The rounds of a pass go on through one order of the rows, so that each row has its turn.
    order = np.random.default_rng([job.seed, number]).permutation(len(shard))
    order = order.take(turn * plan.steps * BATCH + np.arange(plan.steps * BATCH), mode="wrap")
    total = plan.passes * plan.rounds * plan.steps
    for step, part in enumerate(cut(len(order), BATCH), turn * plan.steps):
        slopes = _slopes(job, weights, shard[order[part]], rng)
        pace = min((step + 1) / WARMING_STEPS, 1, 1.5 * (1 - step / total))
        for n, (own, slope, momentum, squares) in enumerate(
            zip(state.weights, slopes, *state[1:], strict=True)
        ):
            if 0 < n < len(weights.layers):
                momentum *= 0.9
                momentum += slope
                own -= pace * MUON_RATE * _orthogonalised(slope + 0.9 * momentum)
            else:
                decay = pace * ADAM_RATE * EMBEDDING_DECAY * (n == 0)
                settings = np.array(
                    [
                        pace * ADAM_RATE,
                        decay,
                        max(0.01, 1 / (step + 1)),
                    ],
                    np.float32,
                )
                adam_step(own.ravel(), slope.ravel(), momentum.ravel(), squares.ravel(), settings)
    return state


def _slopes(job: _Job, weights: Weights, values: np.ndarray, rng: Any) -> list[np.ndarray]:
    """Hide some cells, and take the slopes of the loss on them."""
    (height, width), variables = values.shape, job.hiding.variable.max() + 1
    chosen = rng.random((height, variables), np.float32) < min(ALSO_HIDDEN, MOST_HIDDEN / variables)
    chosen[np.arange(height), rng.integers(variables, size=height)] = True
    known = ~np.isnan(values)
    wanted = job.hiding.with_companions(chosen[:, job.hiding.variable], rng.random(height) < 0.5)
    encoded, wanted = job.encoder.encode(values, known & ~wanted), np.flatnonzero(wanted & known)
    *signals, outputs = weights.forward(encoded)
    at = wanted + wanted // width * width
    size, linear_std = shift_size(encoded.std.take(wanted)), encoded.std.take(wanted)
    std = linear_std * np.exp(outputs.take(at + width).clip(-MOST_RESCALING, MOST_RESCALING))
    miss = (encoded.mean.take(wanted) + size * outputs.take(at) - values.take(wanted)) / std
    miss = miss.clip(-LARGEST_PULL, LARGEST_PULL)
    # The normal likelihood would neglect the uncertain cells, where most of the error lies, and
    # the squared error the precise ones. This lies between the two.
    slope = np.zeros_like(outputs)
    slope.put(at, miss * size * np.sqrt(std + 0.05))
    slope.put(at + width, 0.1 * (1 - miss**2).clip(-8))
    layers, biases = [signals[-1].T @ slope], [slope.sum(0)]
    for n in range(len(signals) - 1, 0, -1):
        slope = slope @ weights.layers[n].T
        biases.insert(0, rectified_slopes(slope, signals[n]))
        layers.insert(0, signals[n - 1].T @ slope)
    embeddings = np.zeros_like(weights.embeddings)
    embedding_slopes(slope, encoded.entries, embeddings)
    return [embeddings, *layers, *biases]


def _orthogonalised(matrix: np.ndarray) -> np.ndarray:
    """With singular values near 1, by the Newton-Schulz steps of the Muon optimiser."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonalised(matrix.T).T
    matrix = matrix / (np.linalg.norm(matrix) + 1e-12)
    for _ in range(SCHULZ_STEPS):
        square = matrix @ matrix.T
        matrix = 3.4445 * matrix + (2.0315 * square @ square - 4.775 * square) @ matrix
    return matrix
