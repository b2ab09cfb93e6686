"""Everything that one piece of work reads and writes: checked before it starts, and held."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from givdist.runtime.config import current_config
from givdist.store.existing import check_checkpoint, check_output
from givdist.store.location import Location, resolve
from givdist.store.overlap import check_overlap, urls_read
from givdist.store.staging import locked


class Footprint:
    """Making one refuses outputs that cannot be written, or that overlap anything else.

    `inputs` are paths, Datasets, or the options for reading a table. `outputs` are stores if their
    names end with `.zarr` and files if not, and `stores` are stores whatever their names. None may
    stand anywhere. The attributes hold absolute URLs, so that the work can run on any machine.
    """

    def __init__(
        self,
        inputs: Iterable[Any] = (),
        outputs: Iterable[Location | None] = (),
        *,
        stores: Iterable[Location | None] = (),
        checkpoint: Location | None = None,
        overwrite: bool = False,
    ) -> None:
        self.inputs = [url for source in inputs for url in urls_read(source)]
        self._is_store = [
            *((url, url.lower().endswith(".zarr")) for url in _resolved(outputs)),
            *((url, True) for url in _resolved(stores)),
        ]
        self.outputs = [url for url, _ in self._is_store]
        self.checkpoint = None if checkpoint is None else resolve(checkpoint)
        self._overwrite = overwrite
        self._check()

    @property
    def written(self) -> list[str]:
        return [*self.outputs, *_resolved([self.checkpoint])]

    @contextmanager
    def claim(self, take_over: bool = False) -> Iterator[None]:
        """Be the only writer of the outputs and the checkpoint, or else fail before any work."""
        with ExitStack() as stack:
            for url in sorted(self.written):
                stack.enter_context(locked(url, take_over))
            self._check()  # another writer may have just finished
            yield

    def _check(self) -> None:
        for url, is_store in self._is_store:
            check_output(url, self._overwrite, group=is_store)
        check_overlap(self.inputs, self.outputs, self.checkpoint, current_config().scratch)
        if self.checkpoint:
            check_checkpoint(self.checkpoint)


def _resolved(locations: Iterable[Location | None]) -> list[str]:
    return [resolve(location) for location in locations if location is not None]
