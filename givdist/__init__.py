"""Factorise and complete tables whose cells are numbers, ranges or gaps."""

from typing import TYPE_CHECKING, Any

from givdist.errors import ClusterError, GivdistError, InputError, JobError, StoreError
from givdist.version import __version__

if TYPE_CHECKING:
    from givdist import plots
    from givdist.data.matrix import from_bounds
    from givdist.data.sparse import from_sparse, from_triplets
    from givdist.impute.estimators import NeuralImputer, PCAImputer, TSRImputer, VBPCAImputer
    from givdist.jobs.job import get_job, list_jobs, submit
    from givdist.models import load_model
    from givdist.nmf.estimator import IntervalNMF, select_rank
    from givdist.parsing.table import read_table
    from givdist.report.factors import export_factors
    from givdist.report.page import write_report
    from givdist.report.tables import write_table
    from givdist.runtime.writing import write_store
    from givdist.store.matrix import open_store

# Imported on first use, so that `givdist --help` does not wait for Dask and Numba.
_HOMES = {
    "IntervalNMF": "nmf.estimator",
    "export_factors": "report.factors",
    "NeuralImputer": "impute.estimators",
    "PCAImputer": "impute.estimators",
    "TSRImputer": "impute.estimators",
    "VBPCAImputer": "impute.estimators",
    "from_bounds": "data.matrix",
    "from_sparse": "data.sparse",
    "from_triplets": "data.sparse",
    "get_job": "jobs.job",
    "list_jobs": "jobs.job",
    "load_model": "models",
    "open_store": "store.matrix",
    "read_table": "parsing.table",
    "select_rank": "nmf.estimator",
    "submit": "jobs.job",
    "write_report": "report.page",
    "write_store": "runtime.writing",
    "write_table": "report.tables",
}

__all__ = [
    "ClusterError",
    "GivdistError",
    "InputError",
    "IntervalNMF",
    "JobError",
    "NeuralImputer",
    "PCAImputer",
    "StoreError",
    "TSRImputer",
    "VBPCAImputer",
    "__version__",
    "export_factors",
    "from_bounds",
    "from_sparse",
    "from_triplets",
    "get_job",
    "list_jobs",
    "load_model",
    "open_store",
    "plots",
    "read_table",
    "select_rank",
    "submit",
    "write_report",
    "write_store",
    "write_table",
]


def __getattr__(name: str) -> Any:
    from importlib import import_module

    if name == "plots":
        return import_module("givdist.plots")
    if name not in _HOMES:
        raise AttributeError(f"module 'givdist' has no attribute {name!r}")
    return getattr(import_module(f"givdist.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
