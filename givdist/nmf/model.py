"""A fitted factorisation: its arrays, the scale and order in which they are shown, its file."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import xarray as xr

from givdist.data.scaling import Scaling
from givdist.kernels.solves import triangle, unpacking
from givdist.likelihoods import from_stored
from givdist.nmf.priors import PRIORS, Prior
from givdist.nmf.ranges import Support
from givdist.nmf.spec import Spec
from givdist.nmf.state import Factors, Side
from givdist.runtime.executor import Executor
from givdist.runtime.plan import cut
from givdist.runtime.scratch import ScratchStore, as_array, gathered

# How much broader than the fitted rows a prior is, if it stands in for none.
VAGUE = 100.0


@dataclass(frozen=True)
class Model:
    """All that predictions need, in working units. The fit's rows are in memory or in a store."""

    spec: Spec
    scaling: Scaling
    fit: Factors
    # Hashes of the fitted rows and of the whole matrix, by which they are known again.
    signatures: Any
    fingerprint: str
    # None for a plain model, whose ranges are those of its normal noise and no more.
    support: Support | None = None

    @property
    def column_factors(self) -> np.ndarray:
        return self.fit.columns[:, : self.spec.width]

    @property
    def row_prior(self) -> Prior:
        assert self.fit.row_prior is not None
        return self.fit.row_prior

    def __getitem__(self, columns: Any) -> Self:
        """The model of those columns, for the same rows."""
        parts = self.spec[columns], self.scaling[columns], self.fit.for_columns(columns)
        support = self.support and self.support[columns]
        return type(self)(*parts, self.signatures, self.fingerprint, support)

    def for_data(self, positions: np.ndarray, dtype: np.dtype) -> Self:
        """The model for data of that float type, whose columns were at `positions`."""
        same = np.array_equal(positions, np.arange(len(self.fit.columns)))
        model = self if same else self[positions].without_rows()
        columns = model.fit.columns.astype(dtype, copy=False)
        return replace(model, fit=replace(model.fit, columns=columns))

    def without_rows(self) -> Self:
        return replace(self, fit=replace(self.fit, rows=None), signatures=None, fingerprint="")

    def with_covariances(self) -> Self:
        """A model with no prior gets a vague one, so that its rows have covariances."""
        if self.spec.has_prior:
            return self
        spec, prior = replace(self.spec, has_prior=True), self.row_prior
        columns = np.pad(self.fit.columns, ((0, 0), (0, spec.covariance_size)))
        prior = type(prior)(np.vstack([VAGUE * prior.covariance, prior.mean]))
        return replace(self, spec=spec, fit=replace(self.fit, columns=columns, row_prior=prior))

    def to_dataset(self) -> xr.Dataset:
        """The names here are the format's. They stay, whatever the code calls each thing."""
        spec, fit, (numbers, arrays) = self.spec, self.fit, self.spec.likelihood.to_stored()
        by_column = arrays | {"precision": fit.precision, "leverage": fit.leverage}
        by_column["importance"] = spec.importance
        if own := self.support:
            by_column |= {"measured": own.measured, "censored": own.censored}
        variables = {
            "rows": (("row", "factor"), as_array(fit.rows)),
            "signatures": ("row", as_array(self.signatures)),
            "columns": (("column", "factor_and_covariance"), fit.columns),
            "row_prior": (("covariance_and_mean", "component"), self.row_prior.table),
        } | {name: ("column", own) for name, own in by_column.items() if own is not None}
        if spec.pinned is not None:
            variables["pinned"] = (("column", "component"), spec.pinned)
        if self.support and self.support.unlinked is not None:
            variables["unlinked"] = (("column", "other_column"), self.support.unlinked)
        attrs = {
            "form": {"rank": spec.rank, "intercept": spec.intercept, "uncertain": spec.has_prior},
            "likelihood": numbers,
            "log": self.scaling.log,
            "fingerprint": self.fingerprint,
        }
        return xr.Dataset(variables | self.scaling.to_variables(), attrs=attrs)

    @classmethod
    def from_dataset(cls, saved: xr.Dataset) -> Self:
        stored, form = saved.encoding["stored"], saved.attrs["form"]

        def read(name: str) -> Any:
            return stored[name][...] if name in stored else None

        likelihood = from_stored(saved.attrs.get("likelihood"), stored)
        shape = form["rank"], form["intercept"], form["uncertain"]
        prior = PRIORS[likelihood.factor_priors[0]](read("row_prior"))
        fit = Factors(gathered(stored["rows"]), read("columns"), read("precision"), prior)
        support = read("measured"), read("censored"), read("unlinked")
        return cls(
            Spec(*shape, likelihood, read("pinned"), read("importance")),
            Scaling.from_variables(saved, saved.attrs["log"]),
            replace(fit, leverage=read("leverage"), fitted=True),
            gathered(stored["signatures"]),
            saved.attrs["fingerprint"],
            Support(*support) if "measured" in stored else None,
        )


def with_mean_prior(fit: Factors, spec: Spec, executor: Executor, scratch: ScratchStore) -> Factors:
    """The paper's solver has no prior. New rows start from the mean row."""
    # Rows in a store are copied, since that store may be a checkpoint, soon to be removed.
    rows, columns = scratch.hold(as_array(gathered(fit.rows))), fit.columns[:]
    (mean,) = executor.compute(as_array(rows).mean(0, dtype=np.float64))
    prior = PRIORS[spec.likelihood.factor_priors[0]](np.vstack([np.eye(len(mean)), mean]))
    return Factors(rows, columns, fit.precision, prior, fitted=True)


def normalise(
    fit: Factors, spec: Spec, executor: Executor, scratch: ScratchStore
) -> tuple[Factors, Spec]:
    """The same fit with its components in a stable scale and order: the known, then the largest.

    Row factors get a mean of 1. With an intercept, they get a least value of 0 and a standard
    deviation of 1. `fit.columns` is changed in place.
    """
    assert fit.row_prior is not None
    rank, rows, columns, prior = spec.rank, as_array(fit.rows), fit.columns, fit.row_prior
    free, least = rows[:, :rank], np.zeros(rank)
    if spec.intercept:
        least, size = executor.compute(free.min(0), free.std(0, dtype=np.float64))
    else:
        (size,) = executor.compute(free.mean(0, dtype=np.float64))
    weight = size * columns[:, :rank].sum(0, np.float64)
    weight[: spec.known] = np.inf
    order, size = np.argsort(-weight, kind="stable"), np.where(size > 1e-12, size, 1.0)

    # New rows are `rows @ forward`, so new columns are `columns @ backward`.
    forward = np.eye(spec.width)
    forward[:rank, :rank] = np.diag(1 / size)[:, order]
    forward[rank:, :rank] = -(least / size)[order]
    backward = np.eye(spec.width)
    backward[:rank, :rank] = np.diag(size)[:, order]
    backward[:rank, rank:] = least[:, None]
    for strip in cut(len(columns), 2**19 // spec.width**2):
        own = Side.of(columns[strip], spec)
        covariance = own.covariance
        if spec.has_prior:
            moved = backward.T @ covariance[:, unpacking(spec.width)] @ backward
            covariance = moved[:, *triangle(spec.width)]
        columns[strip] = Side(own.factors @ backward, covariance).packed()
    turn = forward[:rank, :rank]
    mean = prior.mean @ turn + forward[rank:, :rank].sum(0)
    prior = type(prior)(np.vstack([turn.T @ prior.covariance @ turn, mean]))
    rows = scratch.hold(np.maximum(rows @ forward.astype(rows.dtype), 0))
    if spec.pinned is not None:
        spec = replace(spec, pinned=(spec.pinned * size)[:, order])
    return replace(fit, rows=rows, row_prior=prior), spec
