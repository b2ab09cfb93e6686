"""An `IntervalNMF`'s parameters, checked, with each "auto" that needs no data resolved."""

import numbers
from dataclasses import dataclass
from typing import Any, Self

from givdist.errors import InputError
from givdist.estimator import check_choice, check_count, seed_from
from givdist.nmf.newton_sweep import Form

MAX_RANK = 256
DEFAULT_MAX_ITER = {"auto": 500, "mu": 2000}


@dataclass(frozen=True)
class Settings:
    rank: int | None
    paper: bool
    noise: str
    prior: bool
    log: bool
    floor: str | None
    init: str
    max_iter: int
    tol: float
    seed: int
    seeded: bool

    @classmethod
    def of(cls, given: dict[str, Any]) -> Self:
        check_count("The rank (n_components)", given["n_components"], MAX_RANK, or_else="auto")
        check_choice("solver", given["solver"], DEFAULT_MAX_ITER)
        check_choice("noise", given["noise"], ("auto", "shared", "column"))
        check_choice("prior", given["prior"], ("auto", None))
        check_choice("scale", given["scale"], ("linear", "log"))
        check_choice("floor", given["floor"], ("auto", None))
        check_choice("init", given["init"], ("auto", "random", "custom"))
        check_count("max_iter", given["max_iter"], or_else=None)
        tol, paper = given["tol"], given["solver"] == "mu"
        if not isinstance(tol, numbers.Real) or not 0 <= float(tol) < float("inf"):
            raise InputError(f"tol must be a number of 0 or more, not {tol!r}.")
        if paper and given["noise"] == "column":
            raise InputError(
                'solver="mu" has one precision. Use the default solver for noise="column".'
            )
        return cls(
            None if given["n_components"] == "auto" else int(given["n_components"]),
            paper,
            given["noise"],
            given["prior"] is not None,
            given["scale"] == "log",
            given["floor"],
            given["init"],
            int(given["max_iter"] or DEFAULT_MAX_ITER[given["solver"]]),
            float(tol),
            seed_from(given["random_state"], None if given["init"] == "random" else 0),
            given["random_state"] is not None,
        )

    def form(self, rank: int) -> Form:
        return Form(rank, self.log and not self.paper, self.prior and not self.paper)

    def identity(self) -> dict[str, Any]:
        """What a checkpoint must agree on. When to stop is not part of it."""
        return {
            "rank": self.rank,
            "solver": self.paper,
            "noise": self.noise,
            "prior": self.prior,
            "scale": self.log,
            "floor": self.floor,
            "init": self.init,
            "seed": self.seed if self.seeded else None,
        }
