"""Reducing lazy draws a chunk at a time, so that no task and no client holds them whole."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
from dask.task_spec import List, TaskRef

from givdist.runtime.executor import current_executor
from givdist.runtime.graph import Graph


def reduce_draws(
    tables: Any,
    summarise: Callable[[np.ndarray, Any], Any],
    about: Callable[[slice, slice], Any],
    stack: Callable[[list[Any]], Any],
    merge: Callable[[list[Any]], Any],
    finish: Callable[[Any], Any],
) -> list[Any]:
    """A result for each strip of columns of `tables`, a Dask array of draws by rows by columns.

    `summarise(cells, about(rows, columns))` takes one draw of one chunk, and `stack` joins those of
    a chunk. `merge` joins chunks down the rows, and `finish` makes the result of the last.
    """
    tables, graph = tables.rechunk({0: 1}), Graph()
    graph.tasks.update(tables.__dask_graph__())
    bands, strips = (
        [slice(*ends) for ends in pairwise(np.cumsum([0, *sizes]).tolist())]
        for sizes in tables.chunks[1:]
    )
    results = []
    for j, strip in enumerate(strips):
        chunks = []
        # A chunk's draws are joined first, so that what they share is dropped before the next.
        for i, band in enumerate(bands):
            own = graph.constant(about(band, strip))
            cells = (TaskRef((tables.name, draw, i, j)) for draw in range(len(tables)))
            draws = [graph.add(_summarise, summarise, each, own) for each in cells]
            chunks.append(graph.add(_call, stack, List(*draws)))
        results.append(graph.add(_call, finish, graph.reduce(merge, chunks)))
    with current_executor() as executor:
        return executor.run_stage(graph, results, "Summarising draws")


def _summarise(summarise: Callable[[np.ndarray, Any], Any], cells: np.ndarray, about: Any) -> Any:
    # A column that had no cell is NaN, and one with a zero has no logarithm.
    with np.errstate(all="ignore"):
        return summarise(np.array(cells[0].T, np.float64, order="C"), about)


def _call(function: Callable[[Any], Any], argument: Any) -> Any:
    with np.errstate(all="ignore"):
        return function(argument)
