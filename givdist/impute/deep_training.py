"""Training the deep network on every row, across the workers.

Rows are dealt into shards by their position. Each shard trains a copy of the network for a round,
and the copies are then averaged (local SGD). The table's size alone sets the shards and rounds, so
workers and chunks do not change the result. A table too large to hold takes several passes.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import xarray as xr
from dask.task_spec import List, TaskRef

from givdist.data.block import Block
from givdist.impute.branch import Branch
from givdist.impute.deep import DeepNetwork, Encoder, Weights
from givdist.impute.hiding import Hiding
from givdist.impute.model import ImputerModel
from givdist.kernels.hashing import uniform
from givdist.kernels.layers import Encoded, Layers, adam_step, add_slopes, shrink_rows
from givdist.kernels.strips import aligned_copy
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
ALSO_HIDDEN, MOST_HIDDEN = 0.1, 4
# These were chosen on the long tables of the benchmarks.
# The steps: Adam's for the embeddings, Muon's for the hidden layers, and Adam's for the rest.
EMBEDDING_RATE, MUON_RATE, ADAM_RATE, MUON_DECAY = 0.016, 0.03, 0.006, 0.02
# Most fine bins tell nothing that coarse ones do not, and would only learn noise. So embeddings are
# drawn toward zero, by this part of their step over the root of the number of bins, since a bin's
# evidence grows as the root of its rows. One that has grown past the knee is drawn less.
SHRINKAGE, KNEE = 1.8, 0.12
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
    def of(cls, height: int, width: int, variables: int) -> _Plan:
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


class _Progress(NamedTuple):
    """The weights, and the optimisers' averages of their slopes and squared slopes."""

    weights: Layers
    momenta: Layers
    squares: Layers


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
    start = _starting_weights(encoder, units, np.random.default_rng(seed))
    state = _Progress(start, _zeros_like(start), _zeros_like(start))
    grid, codes = Grid(data, pool, Cost(whole_rows=True)), model.categories.codes(data)
    for number in range(plan.passes):

        def build(graph: Graph, number: int = number, state: _Progress = state) -> list[TaskRef]:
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
    return DeepNetwork(encoder, Weights.of(state.weights))


def _starting_weights(encoder: Encoder, units: int, rng: np.random.Generator) -> Layers:
    """The last layer is zero, so that training starts from the linear estimates."""
    width = len(encoder.mean)
    return Layers(
        embeddings=np.zeros((encoder.entries.max() + 1, units), np.float32),
        first=rng.normal(0, (3 * width) ** -0.5, (3 * width, units)).astype(np.float32),
        second=rng.normal(0, units**-0.5, (units, units)).astype(np.float32),
        last=np.zeros((2 * width, units), np.float32),
        first_bias=np.zeros(units, np.float32),
        second_bias=np.zeros(units, np.float32),
        last_bias=np.zeros(2 * width, np.float32),
    )


def _zeros_like(weights: Layers) -> Layers:
    return Layers(*(aligned_copy(0 * each) for each in weights))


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


def _average(states: list[_Progress]) -> _Progress:
    if len(states) == 1:
        return states[0]
    kinds = zip(*states, strict=True)
    return _Progress(*(Layers(*(np.mean(x, 0) for x in zip(*kind, strict=True))) for kind in kinds))


def _train(job: _Job, shard: np.ndarray, state: _Progress, turn: int, number: int) -> _Progress:
    """One round on one shard."""
    state, plan = _Progress(*(Layers(*map(aligned_copy, kind)) for kind in state)), job.plan
    rng, slopes = np.random.default_rng([job.seed, turn, number]), _zeros_like(state.weights)
    # The rounds of a pass go on through one order of the rows, so that each row has its turn.
    order = np.random.default_rng([job.seed, number]).permutation(len(shard))
    order = order.take(turn * plan.steps * BATCH + np.arange(plan.steps * BATCH), mode="wrap")
    total = plan.passes * plan.rounds * plan.steps
    shrinkage = EMBEDDING_RATE * SHRINKAGE / np.sqrt(job.encoder.edges.shape[1] + 1)
    for step, part in enumerate(cut(len(order), BATCH), turn * plan.steps):
        add_slopes(state.weights, *_hidden(job, shard.take(order[part], axis=0), rng), slopes)
        pace = min((step + 1) / WARMING_STEPS, 1, 1.5 * (1 - step / total))
        _descend(state, slopes, step, pace)
        shrink_rows(state.weights.embeddings, pace * shrinkage, KNEE)
    return state


def _hidden(job: _Job, values: np.ndarray, rng: np.random.Generator) -> tuple[Encoded, np.ndarray]:
    """The rows with some cells hidden, and those cells among NaNs."""
    height, variables = len(values), job.hiding.variable.max() + 1
    chosen = rng.random((height, variables), np.float32) < min(ALSO_HIDDEN, MOST_HIDDEN / variables)
    chosen[np.arange(height), rng.integers(variables, size=height)] = True
    wanted = chosen.take(job.hiding.variable, axis=1)
    wanted = job.hiding.with_companions(wanted, rng.random(height) < 0.5)
    return job.encoder.encode(values, ~(np.isnan(values) | wanted)), np.where(
        wanted, values, np.nan
    )


def _descend(state: _Progress, slopes: Layers, step: int, pace: float) -> None:
    """Take a step in place, and clear the `slopes`."""
    for name, own, momentum, squares, slope in zip(Layers._fields, *state, slopes, strict=True):
        if name in ("first", "second"):
            momentum *= 0.9
            momentum += slope
            own *= 1 - pace * MUON_RATE * MUON_DECAY
            own -= pace * MUON_RATE * _orthogonalised(slope + 0.9 * momentum)
        else:
            rate = pace * (EMBEDDING_RATE if name == "embeddings" else ADAM_RATE)
            flat = (each.ravel() for each in (own, slope, momentum, squares))
            adam_step(*flat, np.float32(rate), np.float32(max(0.01, 1 / (step + 1))))
        slope.fill(0)


def _orthogonalised(matrix: np.ndarray) -> np.ndarray:
    """With singular values near 1, by the Newton-Schulz steps of the Muon optimiser."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonalised(matrix.T).T
    matrix = matrix / (np.linalg.norm(matrix) + 1e-12)
    for _ in range(SCHULZ_STEPS):
        square = matrix @ matrix.T
        matrix = 3.4445 * matrix + (2.0315 * square @ square - 4.775 * square) @ matrix
    return matrix
