"""Opening a saved estimator of any kind."""

from typing import Any

import givdist
from givdist.errors import StoreError
from givdist.estimator import Estimator
from givdist.store.group import open_group
from givdist.store.location import Location


def load_model(path: Location) -> Any:
    """Open a model that `save` wrote. It is plain Zarr: nothing in it is run."""
    saved = open_group(path, "model").dataset()
    kind = getattr(givdist, saved.attrs["estimator"], None)
    if not (isinstance(kind, type) and issubclass(kind, Estimator)):
        raise StoreError(
            f"{path} holds a {saved.attrs['estimator']!r}, which needs a newer givdist."
        )
    return kind._load(saved)
