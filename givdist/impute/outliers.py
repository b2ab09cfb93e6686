"""Listing the cells that a fitted imputer does not believe."""

from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr
from dask.task_spec import TaskRef

from givdist.data.block import Block
from givdist.impute.cells import RowBounds
from givdist.impute.model import ImputerModel, estimate_block, predict_block
from givdist.runtime.executor import Executor
from givdist.runtime.graph import Graph
from givdist.runtime.grid import Grid
from givdist.runtime.plan import Cost


def list_outliers(model: ImputerModel, data: xr.Dataset, pool: Executor) -> pd.DataFrame:
    grid, codes = Grid(data, pool, Cost(whole_rows=True)), model.categories.codes(data)

    def build(graph: Graph) -> list[TaskRef]:
        shared, bands = graph.constant(model), enumerate(grid.plan.bands)
        return [
            graph.add(block_outliers, shared, grid.block(i, 0), codes[band]) for i, band in bands
        ]

    return labelled(pd.concat(grid.run(build, "Looking for outliers")), data)


def labelled(found: pd.DataFrame, data: xr.Dataset) -> pd.DataFrame:
    """From positions to labels, with the worst first."""
    found = found.sort_values("severity", ascending=False, kind="stable", ignore_index=True)
    labels = {dim: data.get_index(dim)[found[dim].to_numpy()] for dim in ("row", "column")}
    return found.drop(columns="severity").assign(**labels)


def block_outliers(model: ImputerModel, block: Block, codes: np.ndarray) -> pd.DataFrame:
    """The verdict on a cell is that of the branch with the larger share in its column."""
    leading, found = np.rint(model.shares * (len(model.branches) - 1)), []
    for part, batch in model.batches(block.check()):
        severity = np.zeros(batch.shape)
        for n, branch in enumerate(model.branches):
            if branch.screen:
                verdict = branch.screen.severity(branch.numbers(batch))
                severity[:, branch.columns] += verdict * (leading[branch.columns] == n)
        at, columns = np.nonzero(severity[:, model.positions] > 1)
        found.append((part.start + at, columns, severity[at, model.positions[columns]]))
    rows, columns, severity = map(np.concatenate, zip(*found, strict=True))
    value = expected = np.zeros(0)
    if len(rows):
        some, at = np.unique(rows, return_inverse=True)
        own = block.take_rows(some)
        cells = np.ravel_multi_index(own.positions(), own.shape)
        wanted = np.ravel_multi_index((at, columns), own.shape)
        apart = own.mask & np.isin(cells, wanted)
        points = RowBounds(own.lo[apart], own.hi[apart], cells[apart]).points
        value = pd.Series(points).groupby(cells[apart]).mean()[wanted].to_numpy()
        rest = replace(own, mask=own.mask & ~apart)
        estimates = estimate_block((model, 0.9), rest, predict_block(model, rest, codes[some]))
        expected = estimates["value"][at, columns]
    listed = {"row": block.origin[0] + rows, "column": columns, "value": value}
    return pd.DataFrame(listed | {"expected": expected, "severity": severity})
