"""Hiding cells, so that a model can be judged on them."""

from typing import Any

import numpy as np

from givdist.kernels.hashing import uniform


def hidden(seed: int, rows: Any, columns: Any, share: Any) -> np.ndarray:
    """Whether to hide the cells at those positions, which are broadcast together.

    It depends on the position alone: blocks do not change it, and a cell's repeats go together.
    """
    return uniform(seed, rows, columns) < share
