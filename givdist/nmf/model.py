"""A fitted factorisation: its arrays, the scale and order in which they are shown, its file."""

from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np
import xarray as xr

from givdist.data.scaling import Scaling
from givdist.kernels.solves import triangle, unpacking
from givdist.nmf.newton_sweep import Form
from givdist.nmf.priors import Prior
from givdist.nmf.solver import Factors
from givdist.runtime.executor import Executor
from givdist.runtime.plan import cut
from givdist.runtime.scratch import ScratchStore, as_array, gathered


@dataclass(frozen=True)
class Model:
    """All that predictions need, in working units. `rows` is in memory or in a store."""

    form: Form
    scaling: Scaling
    rows: Any
    columns: np.ndarray
    precision: np.ndarray
    row_prior: Prior
    # Hashes of the fitted rows and of the whole matrix, by which they are known again.
    signatures: Any
    fingerprint: str

    @property
    def column_factors(self) -> np.ndarray:
        return self.columns[:, : self.form.width]

    def for_columns(self, positions: np.ndarray, dtype: np.dtype) -> Self:
        """The model for data of that float type, whose columns were at `positions`."""
        same = np.array_equal(positions, np.arange(len(self.columns)))
        columns = (self.columns if same else self.columns[positions]).astype(dtype, copy=False)
        model = replace(
            self,
            scaling=self.scaling[positions],
            columns=columns,
            precision=self.precision[positions],
        )
        return model if same else model.without_rows()

    def without_rows(self) -> Self:
        return replace(self, rows=None, signatures=None, fingerprint="")

    def to_dataset(self) -> xr.Dataset:
        variables = {
            "rows": (("row", "factor"), as_array(self.rows)),
            "signatures": ("row", as_array(self.signatures)),
            "columns": (("column", "factor_and_covariance"), self.columns),
            "precision": ("column", self.precision),
            "row_prior": (("covariance_and_mean", "component"), self.row_prior.table),
        }
        attrs = {
            "form": asdict(self.form),
            "log": self.scaling.log,
            "fingerprint": self.fingerprint,
        }
        return xr.Dataset(variables | self.scaling.to_variables(), attrs=attrs)

    @classmethod
    def from_dataset(cls, saved: xr.Dataset) -> Self:
        stored = saved.encoding["stored"]
        return cls(
            Form(**saved.attrs["form"]),
            Scaling.from_variables(saved, saved.attrs["log"]),
            gathered(stored["rows"]),
            stored["columns"][...],
            stored["precision"][...],
            Prior(stored["row_prior"][...]),
            gathered(stored["signatures"]),
            saved.attrs["fingerprint"],
        )


def with_mean_prior(factors: Factors, executor: Executor, scratch: ScratchStore) -> Factors:
    """The paper's solver has no prior. New rows start from the mean row."""
    # Rows in a store are copied, since that store may be a checkpoint, soon to be removed.
    rows, columns = scratch.hold(as_array(gathered(factors.rows))), factors.columns[:]
    (mean,) = executor.compute(as_array(rows).mean(0, dtype=np.float64))
    return Factors(rows, columns, factors.precision, Prior(np.vstack([np.eye(len(mean)), mean])))


def presented(factors: Factors, form: Form, executor: Executor, scratch: ScratchStore) -> Factors:
    """The same fit with its components in a stable scale and order, the largest first.

    Row factors get a mean of 1. With an intercept, they get a least value of 0 and a standard
    deviation of 1. `factors.columns` is changed in place.
    """
    assert factors.row_prior is not None
    rank, rows, columns = form.rank, as_array(factors.rows), factors.columns
    free = rows[:, :rank]
    least = np.zeros(rank)
    if form.intercept:
        least, size = executor.compute(free.min(0), free.std(0, dtype=np.float64))
    else:
        (size,) = executor.compute(free.mean(0, dtype=np.float64))
    order = np.argsort(-size * columns[:, :rank].sum(0, np.float64), kind="stable")
    size = np.where(size > 1e-12, size, 1.0)

    # New rows are `rows @ forward`, so new columns are `columns @ backward`.
    forward = np.eye(form.width)
    forward[:rank, :rank] = np.diag(1 / size)[:, order]
    forward[rank:, :rank] = -(least / size)[order]
    backward = np.eye(form.width)
    backward[:rank, :rank] = np.diag(size)[:, order]
    backward[:rank, rank:] = least[:, None]
    for strip in cut(len(columns), 2**19 // form.width**2):
        own, covariance = form.split(columns[strip])
        columns[strip, : form.width] = own @ backward
        if form.uncertain:
            moved = backward.T @ covariance[:, unpacking(form.width)] @ backward
            columns[strip, form.width :] = moved[:, *triangle(form.width)]
    table = factors.row_prior.table @ forward[:rank, :rank]
    table[:-1] = forward[:rank, :rank].T @ table[:-1]
    table[-1] += forward[rank:, :rank].sum(0)
    rows = scratch.hold(np.maximum(rows @ forward.astype(rows.dtype), 0))
    return Factors(rows, columns, factors.precision, Prior(table))
