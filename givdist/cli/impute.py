"""`givdist impute`."""

from enum import StrEnum
from functools import partial
from typing import Annotated, Any

import typer

from givdist.cli.bounds import BoundsFlag, parse_bounds
from givdist.cli.filling import Draws, Filling
from givdist.cli.settings import Level, NoFloor, Ranges, count_or_auto
from givdist.cli.table_options import with_table_options
from givdist.cli.work import Detach, Input, Overwrite, Scheduler, Seed, run
from givdist.errors import InputError, name_some


class Method(StrEnum):
    neural = "neural"
    paper = "paper"
    tsr = "tsr"
    tsre = "tsre"
    vbpca = "vbpca"
    pca = "pca"


class Scale(StrEnum):
    auto = "auto"
    linear = "linear"
    log = "log"


@with_table_options
def impute(
    source: Input,
    table: dict[str, Any],
    output: Annotated[
        str | None,
        typer.Option("--output", "-o", metavar="OUTPUT", help="A .csv, .xlsx, .parquet or .zarr."),
    ] = None,
    method: Annotated[
        Method,
        typer.Option(case_sensitive=False, help="paper trains a network for each row, slowly."),
    ] = Method.neural,
    size: Annotated[
        str, typer.Option(metavar="N|auto", help="The method's hidden units or components.")
    ] = "auto",
    evaluate: Annotated[
        bool, typer.Option("--evaluate", help="Hide known cells, and print each method's error.")
    ] = False,
    categories: Annotated[
        str | None,
        typer.Option(metavar="auto|NAMES", help="Fill text columns too: all that can be, or A,B."),
    ] = None,
    scale: Annotated[
        Scale, typer.Option(case_sensitive=False, help="auto blends the other two, by column.")
    ] = Scale.auto,
    bounds: BoundsFlag = None,
    no_floor: NoFloor = False,
    level: Level = 0.9,
    ranges: Ranges = False,
    draws: Draws = None,
    seed: Seed = None,
    overwrite: Overwrite = False,
    scheduler: Scheduler = None,
    detach: Detach = False,
) -> None:
    """Fill the gaps and intervals of a table or store, from the other rows.

    Examples:

    givdist impute soil.csv -o filled.xlsx --index site --columns Ag:Zn

    givdist impute survey.csv -o filled.csv --categories auto --bounds age=18:100

    givdist impute soil.zarr --evaluate
    """
    if output is None and not evaluate:
        raise InputError("Give -o OUTPUT to fill the table, or --evaluate to compare the methods.")
    if method != Method.neural and (categories or draws):
        raise InputError("--categories and --draws need the default --method, neural.")
    if bounds and method not in (Method.neural, Method.paper):
        raise InputError("--bounds needs --method neural or paper.")
    count = count_or_auto("--size", size)
    from givdist.data.estimates import check_level
    from givdist.runtime.footprint import Footprint
    from givdist.store.location import resolve

    check_level(level)
    source, floor = resolve(source), None if no_floor else "auto"
    output = None if output is None else resolve(output)
    footprint = Footprint([source, table], [output], overwrite=overwrite)
    settings: dict[str, Any] = {"scale": scale.value, "floor": floor, "random_state": seed}
    imputer = _imputer(method, count, parse_bounds(bounds), **settings)
    imputer.check_settings()
    rivals = {
        each.value: imputer if each == method else _imputer(each, "auto", None, **settings)
        for each in Method
        if evaluate and (each != Method.paper or each == method)
    }
    filling = Filling(output, level, ranges, draws, seed, overwrite) if output else None
    work = partial(_impute, imputer, rivals, source, table, categories, filling)
    description = f"impute {source} to {output}" if output else f"evaluate {source}"
    run(work, description, footprint, scheduler, detach)


def _imputer(method: Method, size: int | str, bounds: Any, scale: str, **settings: Any) -> Any:
    from givdist.impute.linear import PCAImputer, TSRImputer, VBPCAImputer
    from givdist.impute.neural import NeuralImputer

    if method in (Method.neural, Method.paper):
        scheme = "paper" if method == Method.paper else "auto"
        return NeuralImputer(scheme, hidden_units=size, scale=scale, bounds=bounds, **settings)
    settings["scale"] = "linear" if scale == "auto" else scale
    if method in (Method.tsr, Method.tsre):
        return TSRImputer(size, early_stopping=method == Method.tsre, **settings)
    return (VBPCAImputer if method == Method.vbpca else PCAImputer)(size, **settings)


def _impute(
    imputer: Any,
    rivals: dict[str, Any],
    source: str,
    table: dict[str, Any],
    categories: str | None,
    filling: Filling | None,
) -> str:
    from givdist.inputs import as_matrix

    data, lines = as_matrix(source, **table), []
    names = _category_names(categories, data)
    if filling:
        filling.check(data)
    if rivals:
        lines += _evaluation(data, rivals, imputer.scale, imputer.random_state or 0)
    if filling:
        lines.append(imputer.fit(data).summary())
        # Draws fill the categories by themselves, and differently each time.
        if categories and not filling.draws:
            data = imputer.with_categories(data, names)
        elif not filling.draws:
            lines += _blanks_left(imputer, data)
        lines.append(filling.write(imputer, data))
    return "\n".join(lines)


def _category_names(text: str | None, data: Any) -> list[str] | None:
    """None for all of them. A name may itself hold a comma."""
    if text is None or text.lower() == "auto":
        return None
    carried = data.attrs.get("table", {}).get("carried", [])
    names = [text] if text in carried else [name.strip() for name in text.split(",")]
    if unknown := [name for name in names if name not in carried]:
        raise InputError(
            f"--categories names {name_some(unknown)}, but the text columns are "
            f"{name_some(carried) or 'none'}."
        )
    return names


def _blanks_left(imputer: Any, data: Any) -> list[str]:
    from givdist.impute.categories import blank_labels

    names = [name for name in getattr(imputer, "categories_", ()) if blank_labels(data, name).any()]
    return [f"--categories auto would fill the blanks in {name_some(names)}."] if names else []


def _evaluation(data: Any, rivals: dict[str, Any], scale: str, seed: int) -> list[str]:
    from givdist.impute.evaluation import evaluate
    from givdist.impute.tsr import MOST_COLUMNS

    if data.sizes["column"] > MOST_COLUMNS:
        rivals = {name: each for name, each in rivals.items() if not name.startswith("tsr")}
    titles = (
        "The RMSE of {:,} hidden cells, in standard deviations, and the share within 90% ranges:",
        "With limits raised over {:,} known cells, the RMSE of their logs, and the same share:",
    )
    lines = []
    for title, scores in zip(titles, evaluate(data, rivals, scale, seed), strict=True):
        if scores is not None:
            lines.append(title.format(scores.pop("cells").iloc[0]))
            lines.append(scores.to_string(float_format="{:.3g}".format, na_rep=""))
    return lines
