"""`givdist impute`."""

from enum import StrEnum
from functools import partial
from typing import Annotated, Any

import typer

from givdist.cli.settings import Level, NoFloor, Ranges, Scale, ScaleFlag, count_or_auto
from givdist.cli.table_options import with_table_options
from givdist.cli.work import Detach, Input, Overwrite, Scheduler, Seed, run
from givdist.errors import InputError


class Method(StrEnum):
    neural = "neural"
    paper = "paper"
    tsr = "tsr"
    tsre = "tsre"
    vbpca = "vbpca"
    pca = "pca"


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
    scale: ScaleFlag = Scale.linear,
    no_floor: NoFloor = False,
    level: Level = 0.9,
    ranges: Ranges = False,
    seed: Seed = None,
    overwrite: Overwrite = False,
    scheduler: Scheduler = None,
    detach: Detach = False,
) -> None:
    """Fill the gaps and intervals of a table or store, from the other rows.

    Examples:

    givdist impute soil.csv -o filled.xlsx --index site --columns Ag:Zn --scale log

    givdist impute soil.zarr --evaluate
    """
    if output is None and not evaluate:
        raise InputError("Give -o OUTPUT to fill the table, or --evaluate to compare the methods.")
    count = count_or_auto("--size", size)
    from givdist.data.estimates import check_level
    from givdist.runtime.footprint import Footprint
    from givdist.store.location import resolve

    check_level(level)
    source, floor = resolve(source), None if no_floor else "auto"
    output = None if output is None else resolve(output)
    footprint = Footprint([source, table], [output], overwrite=overwrite)
    imputer = _imputer(method, count, scale=scale.value, floor=floor, random_state=seed)
    imputer.check_settings()
    rivals = {
        each.value: _imputer(
            each, count if each == method else "auto", floor=None, random_state=seed
        )
        for each in Method
        if evaluate and (each != Method.paper or each == method)
    }
    work = partial(_impute, imputer, rivals, source, table, output, level, ranges, overwrite)
    description = f"impute {source} to {output}" if output else f"evaluate {source}"
    run(work, description, footprint, scheduler, detach)


def _imputer(method: Method, size: int | str, **settings: Any) -> Any:
    from givdist.impute.estimators import NeuralImputer, PCAImputer, TSRImputer, VBPCAImputer

    if method in (Method.neural, Method.paper):
        scheme = "paper" if method == Method.paper else "auto"
        return NeuralImputer(scheme, hidden_units=size, **settings)
    if method in (Method.tsr, Method.tsre):
        return TSRImputer(size, early_stopping=method == Method.tsre, **settings)
    return (VBPCAImputer if method == Method.vbpca else PCAImputer)(size, **settings)


def _impute(
    imputer: Any,
    rivals: dict[str, Any],
    source: str,
    table: dict[str, Any],
    output: str | None,
    level: float,
    ranges: bool,
    overwrite: bool,
) -> str:
    from givdist.data.matrix import naming_cells
    from givdist.impute.evaluation import evaluate
    from givdist.impute.tsr import MOST_COLUMNS
    from givdist.inputs import as_matrix
    from givdist.report.tables import check_table_output, write_table

    data, lines = as_matrix(source, **table), []
    if output:
        check_table_output(data, output, overwrite, ranges)
    if rivals:
        if data.sizes["column"] > MOST_COLUMNS:
            rivals = {name: each for name, each in rivals.items() if not name.startswith("tsr")}
        scores = evaluate(data, rivals, imputer.scale == "log", imputer.random_state or 0)
        lines += [
            f"The RMSE of {scores.pop('cells').iloc[0]:,} hidden cells, in standard deviations, "
            "and the share of them within their 90% ranges:",
            scores.to_string(float_format="{:.3g}".format, na_rep=""),
        ]
    if output:
        with naming_cells(data):
            completed = imputer.fit(data).complete(data, level)
            write_table(completed, output, overwrite=overwrite, ranges=ranges)
        lines += [imputer.summary(), f"Wrote {output}"]
    return "\n".join(lines)
