"""A Dask graph under construction."""

import operator
import secrets
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
from dask.task_spec import DataNode, List, Task, TaskRef

FAN_IN = 4


class Graph:
    """Tasks by key. Each method returns a reference that a later task takes as an argument."""

    def __init__(self) -> None:
        self.tasks: dict[Hashable, Any] = {}
        self.token = secrets.token_hex(16)

    def add(self, function: Callable[..., Any], *args: Any, key: Any = None) -> TaskRef:
        key = key or (f"{function.__name__.strip('_')}-{self.token}", len(self.tasks))
        self.tasks[key] = Task(key, function, *args)
        return TaskRef(key)

    def constant(self, value: Any) -> TaskRef:
        """A value that is sent once, however many tasks use it."""
        key = (f"constant-{self.token}", len(self.tasks))
        self.tasks[key] = DataNode(key, value)
        return TaskRef(key)

    def reduce(self, combine: Callable[[list[Any]], Any], parts: Sequence[TaskRef]) -> TaskRef:
        """Combine the parts in a fixed tree, so that the order of arrival cannot alter a sum."""
        while len(parts) > 1:
            groups = [parts[first : first + FAN_IN] for first in range(0, len(parts), FAN_IN)]
            parts = [self.add(combine, List(*g)) if len(g) > 1 else g[0] for g in groups]
        return parts[0]

    def item(self, whole: TaskRef, which: Any) -> TaskRef:
        return self.add(operator.getitem, whole, which)


def part_of(array: Any, region: Any) -> Any:
    """An argument for `array[region]`. Anything but a NumPy array is read by the task itself."""
    if array is None:
        return None
    if isinstance(array, np.ndarray):
        return array[region]
    return Task(None, operator.getitem, array, region)


def usable(array: np.ndarray) -> np.ndarray:
    """An array that has come over the wire may be read-only or unaligned, and compile anew."""
    flags = array.flags
    return array if flags.carray else np.array(array, order="C")


def add_up(parts: list[Any]) -> Any:
    """The sum of numbers, arrays or tuples of them."""
    if len(parts) == 1:
        return parts[0]
    if isinstance(parts[0], tuple):
        return tuple(add_up(list(same)) for same in zip(*parts, strict=True))
    return sum(parts[1:], parts[0])
