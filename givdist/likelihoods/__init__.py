"""How a cell scatters about its fitted value. Each likelihood is one file, and is listed here."""

import math
from collections.abc import Mapping
from typing import Any

from givdist.likelihoods.base import STORED_PREFIX, Likelihood
from givdist.likelihoods.counts import Poisson
from givdist.likelihoods.normal import Normal
from givdist.likelihoods.relative import Relative

# By the name in a saved model. The simpler come first, and win a tie.
LIKELIHOODS: dict[str, type[Likelihood]] = {each.name: each for each in (Poisson, Normal, Relative)}


def from_stored(numbers: dict[str, Any] | None, arrays: Mapping[str, Any]) -> Likelihood:
    """The inverse of `to_stored`. Format version 1 stores none: its noise is plain normal."""
    if numbers is None:
        return Normal(math.inf)
    own: dict[str, Any] = {
        name: math.inf if value is None else value for name, value in numbers.items()
    }
    for name in (name for name in arrays if name.startswith(STORED_PREFIX)):
        own[name.removeprefix(STORED_PREFIX)] = arrays[name][...]
    return LIKELIHOODS[own.pop("name")](**own)
