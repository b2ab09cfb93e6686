"""An `IntervalNMF`'s parameters, checked, with each "auto" that needs no data resolved."""

import hashlib
import numbers
from dataclasses import dataclass
from typing import Any, Self

import pandas as pd

from givdist.data.bounds import check_bounds
from givdist.errors import InputError, option
from givdist.estimator import check_choice, check_count, seed_from
from givdist.nmf.known import checked_known

MAX_RANK = 256
MAX_STARTS = 1000
DEFAULT_MAX_ITER = {"auto": 500, "mu": 2000}


@dataclass(frozen=True)
class Settings:
    rank: int | None
    likelihood: str
    paper: bool
    noise: str
    prior: bool
    log: bool
    floor: str | None
    bounds: dict[Any, tuple[float, float]]
    known: pd.DataFrame | None
    weak: tuple[Any, ...]
    init: str
    starts: int | None
    max_iter: int
    tol: float
    seed: int
    seeded: bool

    @classmethod
    def of(cls, given: dict[str, Any]) -> Self:
        check_count("The rank (n_components)", given["n_components"], MAX_RANK, or_else="auto")
        check_choice("likelihood", given["likelihood"], ("auto", "normal", "poisson"))
        check_choice("solver", given["solver"], DEFAULT_MAX_ITER)
        check_choice("noise", given["noise"], ("auto", "shared", "column"))
        check_choice("prior", given["prior"], ("auto", None))
        check_choice("scale", given["scale"], ("linear", "log"))
        check_choice("floor", given["floor"], ("auto", None))
        check_choice("init", given["init"], ("auto", "random", "custom"))
        check_count("The number of starts (n_init)", given["n_init"], MAX_STARTS, or_else="auto")
        check_count("max_iter", given["max_iter"], or_else=None)
        tol, weak = given["tol"], given["weak"]
        if not isinstance(tol, numbers.Real) or not 0 <= float(tol) < float("inf"):
            raise InputError(f"tol must be a number of 0 or more, not {tol!r}.")
        settings = cls(
            rank=None if given["n_components"] == "auto" else int(given["n_components"]),
            likelihood=given["likelihood"],
            paper=given["solver"] == "mu",
            noise=given["noise"],
            prior=given["prior"] is not None,
            log=given["scale"] == "log",
            floor=given["floor"],
            bounds=check_bounds(given["bounds"]),
            known=checked_known(given["known"]),
            weak=tuple(weak) if pd.api.types.is_list_like(weak) else (weak,) * (weak is not None),
            init=given["init"],
            starts=None if given["n_init"] == "auto" else int(given["n_init"]),
            max_iter=int(given["max_iter"] or DEFAULT_MAX_ITER[given["solver"]]),
            tol=float(tol),
            seed=seed_from(given["random_state"], None if given["init"] == "random" else 0),
            seeded=given["random_state"] is not None,
        )
        settings.check_together()
        return settings

    def check_together(self) -> None:
        paper, known = option("solver", "mu"), self.known
        if self.paper and self.noise == "column":
            raise InputError(
                f"{paper} has one precision. Leave it out for {option('noise', 'column')}."
            )
        if self.paper and (known is not None or self.weak):
            raise InputError(f"{paper} takes no known components or weak columns. Leave it out.")
        if self.counts and self.log:
            raise InputError(
                f"Counts add up, so {option('likelihood', 'poisson')} needs the linear scale."
            )
        if known is not None and len(known) > (self.rank or MAX_RANK):
            raise InputError(
                f"There are {len(known)} known components, which is more than the rank. Raise it."
            )

    @property
    def counts(self) -> bool:
        return self.likelihood == "poisson"

    @property
    def adapts(self) -> bool:
        """Whether the noise's form is learned. Settings that name a plain model keep it plain."""
        plain = self.paper or not self.prior or self.noise != "auto"
        return not plain and self.likelihood != "normal"

    @property
    def shares_noise(self) -> bool:
        """Whether one precision, or one multiple of the known uncertainties, is asked for."""
        return self.noise == "shared" or (self.noise == "auto" and not self.prior)

    def identity(self) -> dict[str, Any]:
        """What a checkpoint must agree on. When to stop is not part of it.

        A setting that format version 1 lacks is None at its default.
        """
        known = None if self.known is None else self.known.to_csv().encode()
        return {
            "rank": self.rank,
            "solver": self.paper,
            "noise": self.noise,
            "prior": self.prior,
            "scale": self.log,
            "floor": self.floor,
            "init": self.init,
            "seed": self.seed if self.seeded else None,
            "likelihood": None if self.likelihood == "auto" else self.likelihood,
            "bounds": repr(self.bounds) if self.bounds else None,
            "known": known and hashlib.sha256(known).hexdigest()[:16],
            "weak": repr(self.weak) if self.weak else None,
            "starts": self.starts,
        }
