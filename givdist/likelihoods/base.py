"""What a solver asks of a likelihood. Everything here is in working units."""

from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from givdist.data.block import Block
from givdist.data.predictive import Predictive
from givdist.data.scaling import Scaling, Working
from givdist.data.survey import Survey
from givdist.data.tiles import Tile

STORED_PREFIX = "likelihood_"


def slack(cells: int) -> float:
    """A gain in the mean log-likelihood of that many left-out cells that means nothing.

    Fits that are judged are not run to the end. Among few cells, two nats in all are chance too.
    """
    return 0.005 + 2 / max(cells, 1)


class Terms(NamedTuple):
    """A tile's cells, linearised at their fitted values. All are 0 in a gap.

    With `τ` the column's precision, a cell's negative log-likelihood is `τ residual² / 2`, plus its
    `excess` if it is an interval, plus a constant. In the fitted value, that falls at `τ slope`
    and bends at `τ curvature`. None stands for all ones, and two fields may share one array.
    """

    residuals: np.ndarray
    # How much the cell says, beside an exact one.
    information: np.ndarray | None
    slope: np.ndarray
    curvature: np.ndarray | None
    excess: np.ndarray | None


class ZeroLoss(NamedTuple):
    """An exact 0 has the loss `τ x̂² / 2` if it is `quadratic`, and else `τ linear x̂`, by column."""

    linear: np.ndarray
    quadratic: bool


class Ratio(NamedTuple):
    """The paper's update multiplies a factor by its sums over `above`, divided by `below`'s."""

    above: np.ndarray
    below: np.ndarray
    # The sum in Eq. 8, and the varying part of Eq. 5.
    squares: float
    misfit: float


@dataclass(frozen=True)
class LeftOutCells:
    """Observed cells as a flat list, each with the fit's belief about it had it been a gap."""

    columns: np.ndarray
    lo: np.ndarray
    hi: np.ndarray
    sharpness: np.ndarray
    # Of the fitted value, without the noise.
    mean: np.ndarray
    variance: np.ndarray
    # By column: the noise's variance at the typical level.
    noise: np.ndarray

    @property
    def slack(self) -> float:
        return slack(len(self.mean))

    def column_sums(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.columns, values, len(self.noise))


@dataclass(frozen=True)
class ColumnStats:
    """What is known of the columns before any fit."""

    survey: Survey
    scaling: Scaling
    # The level of a typical cell, which is above 0.
    typical: np.ndarray
    # A residual up to this size is never set aside. It is above 0 where a few values fill a column:
    # heavy tails would fit those with no noise at all, and call every other value an outlier.
    spared: np.ndarray

    @property
    def any_spared(self) -> np.ndarray | None:
        return self.spared if self.spared.any() else None

    def __getitem__(self, columns: Any) -> Self:
        return type(self)(*(getattr(self, field.name)[columns] for field in fields(self)))


@dataclass(frozen=True)
class Likelihood:
    """A subclass's fields are its parameters: numbers, and arrays by column.

    The solver learns a precision for each column beside them, unless `fixed_precision` gives one.
    """

    name: ClassVar[str]
    # Whether a cell's typical value runs under its mean.
    is_skewed: ClassVar[bool] = False
    # Whether a cell has a probability, and not a density.
    discrete: ClassVar[bool] = False
    # Whether the curvature is steady enough for one side's covariances to enter the other's steps.
    propagates: ClassVar[bool] = True
    # Whether an exact cell's loss is a square, short of the tails, so that one step is enough.
    is_quadratic: ClassVar[bool] = False
    # How many numbers a tile holds for each cell: its point, and perhaps a target beside that.
    cell_arrays: ClassVar[int] = 2

    # The squared standardised residual from which the tails are heavy: see `tails.py`.
    tails: float
    # As in `ColumnStats`, if any is above 0.
    spared: np.ndarray | None = None

    @classmethod
    def suits(cls, table: ColumnStats) -> bool:
        """Whether "auto" may choose it for this table."""
        return True

    @classmethod
    def first_guess(cls, table: ColumnStats, tails: float) -> Self:
        raise NotImplementedError

    def tuned(self, cells: LeftOutCells, most_tails: float) -> tuple[Self, float]:
        """The parameters that suit those cells best, and the cells' mean log-likelihood then."""
        raise NotImplementedError

    @property
    def factor_priors(self) -> tuple[str, str]:
        """The names, in `nmf/priors.py`, of the rows' prior and the columns'."""
        return "normal", "normal"

    @property
    def fixed_precision(self) -> float | None:
        return None

    @property
    def is_plain(self) -> bool:
        """Whether it is normal noise and no more, but for a guard against typos."""
        return False

    @property
    def is_rough(self) -> bool:
        """Whether fits have many optima, as under heavy tails or relative noise."""
        return not (self.is_plain or self.discrete)

    def describe(self) -> str:
        """For the summary, after "The noise"."""
        raise NotImplementedError

    def to_working(self, scaling: Scaling, block: Block) -> Working:
        """`scaling` and the likelihood are those of the whole matrix."""
        raise NotImplementedError

    def linearise(
        self, tile: Tile, fitted: np.ndarray, precision: np.ndarray, leverage: np.ndarray
    ) -> Terms:
        """`fitted` may be overwritten. `leverage` is a cell's usual share in its fitted value."""
        raise NotImplementedError

    def ratio(self, tile: Tile, fitted: np.ndarray, precision: float) -> Ratio:
        """Only for a likelihood that the paper's solver takes."""
        raise NotImplementedError

    def zero_loss(self, scaling: Scaling) -> ZeroLoss | None:
        """If it has that form, a pass need not visit a sparse matrix's zeros."""
        return None

    def constants(self, precision: np.ndarray) -> np.ndarray:
        """By column, what an exact cell adds to the negative log-likelihood, whatever its value."""
        raise NotImplementedError

    def usual_noise(self, table: ColumnStats) -> np.ndarray | None:
        """What the columns' noises are in proportion to, if not to their own variances."""
        return None

    def reach(self, precision: np.ndarray) -> np.ndarray:
        """By column, the residual from which the tails are heavy."""
        reach = np.sqrt(self.tails / precision)
        return reach if self.spared is None else np.maximum(reach, self.spared)

    def typical_noise(self, precision: np.ndarray) -> np.ndarray:
        """By column, the noise's variance at the typical level."""
        return 1 / precision

    def moved(self, fitted: Any, shift: Any, variance: Any) -> tuple[np.ndarray, np.ndarray]:
        """A fitted value and its variance after a Newton step of `shift`, which may be long."""
        return fitted + shift, variance

    def log_likelihood(self, cells: LeftOutCells) -> np.ndarray:
        raise NotImplementedError

    def calibrated_score(self, cells: LeftOutCells) -> float:
        """The score that `tuned` would give these parameters."""
        return float(self.log_likelihood(cells).mean())

    def predictive(
        self, fitted: Any, variance: Any, precision: Any, scaling: Scaling, doubt: Any, shift: Any
    ) -> Predictive:
        """The cells' distributions, given their fitted values' `variance`, or a drawn `shift`."""
        raise NotImplementedError

    def __getitem__(self, columns: Any) -> Self:
        return replace(self, **{name: own[columns] for name, own in self.by_column.items()})

    @property
    def by_column(self) -> dict[str, Any]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: own for name, own in values.items() if isinstance(own, np.ndarray)}

    def to_stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """What JSON can hold of it, and its arrays. `likelihoods.from_stored` takes both."""
        arrays = {f"{STORED_PREFIX}{name}": own for name, own in self.by_column.items()}
        return {"name": self.name, **self._numbers}, arrays

    @property
    def _numbers(self) -> dict[str, float | None]:
        """The other parameters, as JSON can hold them: None stands for infinity."""
        values = {f.name: getattr(self, f.name) for f in fields(self)}
        return {
            name: None if np.isinf(own) else float(own)
            for name, own in values.items()
            if not isinstance(own, np.ndarray | None)
        }
