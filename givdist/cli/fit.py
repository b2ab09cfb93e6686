"""`givdist fit` and `givdist rank`."""

import re
from enum import StrEnum
from functools import partial
from typing import Annotated, Any

import typer

from givdist.cli.bounds import BoundsFlag, parse_bounds
from givdist.cli.settings import NoFloor, Scale, ScaleFlag, count_or_auto
from givdist.cli.table_options import with_table_options
from givdist.cli.work import Detach, Input, Overwrite, Scheduler, Seed, run
from givdist.errors import InputError


class Solver(StrEnum):
    auto = "auto"
    mu = "mu"


class Noise(StrEnum):
    auto = "auto"
    shared = "shared"
    column = "column"


class Likelihood(StrEnum):
    auto = "auto"
    normal = "normal"
    poisson = "poisson"


LikelihoodFlag = Annotated[
    Likelihood,
    typer.Option(case_sensitive=False, help="auto learns relative noise, heavy tails or counts."),
]
NoiseFlag = Annotated[
    Noise, typer.Option(case_sensitive=False, help="Whether the columns share one noise level.")
]


@with_table_options
def fit(
    source: Input,
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="MODEL", help="Where to write the model.")
    ],
    table: dict[str, Any],
    rank: Annotated[str, typer.Option(metavar="N|auto", help="The number of components.")] = "auto",
    likelihood: LikelihoodFlag = Likelihood.auto,
    solver: Annotated[
        Solver, typer.Option(case_sensitive=False, help="mu is the paper's multiplicative updates.")
    ] = Solver.auto,
    scale: ScaleFlag = Scale.linear,
    noise: NoiseFlag = Noise.auto,
    no_prior: Annotated[bool, typer.Option("--no-prior", help="Plain maximum likelihood.")] = False,
    no_floor: NoFloor = False,
    bounds: BoundsFlag = None,
    known: Annotated[
        str | None,
        typer.Option(metavar="TABLE", help="Known components, one to a row: profiles, or zeros."),
    ] = None,
    weak: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="A column to count a ninth as much. May be repeated."),
    ] = None,
    starts: Annotated[
        str, typer.Option(metavar="N|auto", help="The number of starts. The best is kept.")
    ] = "auto",
    max_iter: Annotated[
        int | None, typer.Option(metavar="N", help="The most iterations: 500, or 2000 for mu.")
    ] = None,
    tol: Annotated[
        float, typer.Option(metavar="X", help="Stop when the gain for each cell is under this.")
    ] = 1e-4,
    seed: Seed = None,
    checkpoint: Annotated[
        str | None,
        typer.Option(
            metavar="PATH", help="Where to keep the fit's state. Default: MODEL.checkpoint."
        ),
    ] = None,
    overwrite: Overwrite = False,
    scheduler: Scheduler = None,
    detach: Detach = False,
) -> None:
    """Factorise a table or store. If it is interrupted, the same command resumes it.

    Examples:

    givdist fit soil.zarr -o model.zarr --scale log

    givdist fit soil.csv -o model.zarr --index site --columns Ag:Zn --rank 6

    givdist fit con.csv -o model.zarr --index Date --uncertainty unc.csv --rank 7 --starts 20

    givdist fit s3://lab/big.zarr -o s3://lab/model.zarr --scheduler tls://127.0.0.1:8786 --detach
    """
    components, count = count_or_auto("--rank", rank), count_or_auto("--starts", starts)
    from givdist.nmf.estimator import IntervalNMF
    from givdist.runtime.footprint import Footprint
    from givdist.store.location import resolve

    source, output = resolve(source), resolve(output)
    checkpoint = resolve(checkpoint or f"{output}.checkpoint")
    footprint = Footprint(
        [source, table, known], stores=[output], checkpoint=checkpoint, overwrite=overwrite
    )
    model = IntervalNMF(
        components,
        likelihood=likelihood.value,
        solver=solver.value,
        noise=noise.value,
        prior=None if no_prior else "auto",
        scale=scale.value,
        floor=None if no_floor else "auto",
        bounds=parse_bounds(bounds),
        known=None if known is None else _known_table(known),
        weak=weak,
        n_init=count,
        max_iter=max_iter,
        tol=tol,
        checkpoint=checkpoint,
        random_state=seed,
    )
    model.check_settings()
    work = partial(_fit, model, source, table, output, overwrite)
    run(work, f"fit {source} to {output}", footprint, scheduler, detach)


def _known_table(path: str) -> Any:
    from givdist.parsing.table import read_table

    data = read_table(path)
    if (data["lo"] < data["hi"]).any():
        raise InputError(f"{path}: a known component takes numbers and blanks, and no interval.")
    known, names = data["lo"].to_pandas(), data.attrs["table"].get("carried")
    return known.set_axis(data[names[0]].values) if names else known.rename("known_{}".format)


def _fit(model: Any, source: str, table: dict[str, Any], output: str, overwrite: bool) -> str:
    from sklearn.base import clone

    from givdist.inputs import matrix_to_fit

    data = matrix_to_fit(source, model.likelihood, **table)
    model = clone(model).fit_and_save(data, output, overwrite)
    return f"{model.summary()}\nWrote {output}"


@with_table_options
def rank(
    source: Input,
    table: dict[str, Any],
    ranks: Annotated[
        str | None,
        typer.Option(metavar="LIST", help="The ranks to try, like 1-8,12,16. Default: a search."),
    ] = None,
    likelihood: LikelihoodFlag = Likelihood.auto,
    scale: ScaleFlag = Scale.linear,
    noise: NoiseFlag = Noise.auto,
    no_floor: NoFloor = False,
    seed: Seed = None,
    scheduler: Scheduler = None,
    detach: Detach = False,
) -> None:
    """Choose the rank by how well each predicts held-out cells.

    Examples:

    givdist rank soil.zarr --scale log

    givdist rank soil.csv --index site --columns Ag:Zn --ranks 2-12
    """
    candidates = None if ranks is None else _ranks(ranks)
    from givdist.runtime.footprint import Footprint
    from givdist.store.location import resolve

    settings = {
        "likelihood": likelihood.value,
        "scale": scale.value,
        "noise": noise.value,
        "floor": None if no_floor else "auto",
        "random_state": seed,
    }
    source = resolve(source)
    work = partial(_rank, source, table, candidates, settings)
    run(work, f"rank {source}", Footprint([source, table]), scheduler, detach)


def _rank(
    source: str, table: dict[str, Any], ranks: list[int] | None, settings: dict[str, Any]
) -> str:
    from givdist.inputs import matrix_to_fit
    from givdist.nmf.selection import select_rank

    selection = select_rank(
        matrix_to_fit(source, settings["likelihood"], **table), ranks, **settings
    )
    scores = selection.scores.reset_index().to_string(index=False, float_format="{:.4f}".format)
    return f"{scores}\nBest rank: {selection.best}"


def _ranks(text: str) -> list[int]:
    spans = [
        re.fullmatch(r"\s*(\d{1,4})\s*(?:[-:]\s*(\d{1,4})\s*)?", part) for part in text.split(",")
    ]
    if not all(spans):
        raise InputError(f"--ranks takes numbers and spans, like 1-8,12,16, not {text!r}.")
    return [n for span in spans if span for n in range(int(span[1]), int(span[2] or span[1]) + 1)]
