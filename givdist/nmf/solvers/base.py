"""What the two solvers have in common: where they start, how they are run, and what they leave."""

import math
import time
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from givdist.nmf.state import Factors

# A solver's whole state between passes, flat, so that a checkpoint can hold it.
State = dict[str, Any]


class Solver(Protocol):
    def begin(self, start: Factors) -> State: ...

    def step(self, state: State) -> State:
        """One pass. It adds to `state["objectives"]`, which is a negative log-likelihood."""

    def remaining_gain(self, state: State) -> float:
        """About how much further the objective would fall."""

    def end(self, state: State) -> tuple[Factors, list[float]]:
        """The result, and the objective after each iteration."""


def iterate(
    solver: Solver,
    state: State,
    max_iter: int,
    enough: float,
    after_pass: Callable[[State], None] = lambda state: None,
) -> tuple[State, bool]:
    """Step until less than `enough` is left to gain. Also returns whether that happened."""
    seconds = state.get("seconds", [])
    started = time.perf_counter() - (seconds[-1] if seconds else 0)
    while not (converged := enough > 0 and solver.remaining_gain(state) < enough):
        if len(seconds) >= max_iter or state.get("stuck"):
            break
        state = solver.step(state)
        seconds = state["seconds"] = [*seconds, time.perf_counter() - started]
        after_pass(state)
    return state, bool(converged)


def least_variance(dtype: np.dtype) -> float:
    """Noise, in working units, cannot be told from rounding below this."""
    return 1e-9 if dtype == np.float32 else 1e-18


def expected_iterations(solver: Solver, state: State, max_iter: int, enough: float) -> int:
    """A guess for the progress bar, supposing that the gain keeps falling at its recent rate."""
    done, back = len(state["objectives"]), len(state["objectives"]) // 3
    now = solver.remaining_gain(state)
    before = solver.remaining_gain(state | {"objectives": state["objectives"][: done - back]})
    if not 0 < enough < now < before < math.inf:
        return max_iter
    return min(max_iter, done + math.ceil(back * math.log(now / enough) / math.log(before / now)))
