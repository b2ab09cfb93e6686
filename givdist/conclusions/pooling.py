"""Rubin's rules: one estimate and interval from the same analysis of each draw."""

from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from givdist.data.estimates import check_level
from givdist.errors import InputError


@dataclass(frozen=True)
class Pooled:
    """The interval is `estimate` give or take `critical` times `std`."""

    estimate: np.ndarray
    std: np.ndarray
    critical: np.ndarray
    # The share of the variance that comes from the draws' disagreement.
    missing_information: np.ndarray

    @classmethod
    def of(cls, estimates: np.ndarray, variances: Any, level: float, df: Any = np.inf) -> Self:
        """Draws run along the first axis. `df` is what a complete table's analysis would have."""
        draws = len(estimates)
        # About the first draw, so that draws which agree give their value to the last bit.
        departures = estimates - estimates[0]
        between = (1 + 1 / draws) * departures.var(0, ddof=1)
        total = np.broadcast_to(variances, estimates.shape).mean(0) + between
        with np.errstate(divide="ignore", invalid="ignore"):
            missing = np.where(between == 0, 0, between / total)
            # Barnard and Rubin (1999), who keep the degrees of freedom under a complete table's.
            observed = (1 - 2 / (df + 3)) * df * (1 - missing)
            pooled_df = 1 / (missing**2 / (draws - 1) + np.where(np.isinf(df), 0, 1 / observed))
        pooled_df = np.where(missing == 0, df, pooled_df)
        critical = special.stdtrit(pooled_df, (1 + level) / 2)
        return cls(estimates[0] + departures.mean(0), np.sqrt(total), critical, missing)

    @property
    def lower(self) -> np.ndarray:
        return self.estimate - self.critical * self.std

    @property
    def upper(self) -> np.ndarray:
        return self.estimate + self.critical * self.std


def pool(estimates: Any, variances: Any, level: float = 0.9, *, df: float = np.inf) -> pd.DataFrame:
    """Combine the analyses of several draws by Rubin's rules.

    `estimates` and `variances` have the draws along their first axis, as a list of each fit's
    parameters does. A variance is a squared standard error; a covariance matrix for each draw will
    do too. `df` is the degrees of freedom of one analysis, such as a regression's rows less its
    parameters: give it for a small table, to get Barnard and Rubin's wider intervals.

    The result has a line for each parameter: `estimate`, `std`, `lower`, `upper`, and
    `missing_information`, the share of the variance that is due to the cells not measured.

    >>> pool([1.0, 1.2, 1.1], [0.04, 0.05, 0.03]).round(2)
       estimate   std  lower  upper  missing_information
    0       1.1  0.23   0.71   1.49                 0.25
    """
    check_level(level)
    if not isinstance(df, Real) or not df > 0:
        raise InputError(f"df must be a number above 0, not {df!r}.")
    estimates, variances = _by_draw("estimates", estimates), _by_draw("variances", variances)
    if len(estimates) < 2:
        raise InputError("Pooling needs two draws or more, along the first axis.")
    if estimates.shape != variances.shape:
        raise InputError(
            "The estimates and the variances differ in their draws and parameters: "
            f"{estimates.shape} and {variances.shape}."
        )
    names = estimates.columns
    is_named = not any(isinstance(each.columns, pd.RangeIndex) for each in (estimates, variances))
    if is_named and not names.equals(variances.columns):
        if set(names) != set(variances.columns):
            raise InputError("The estimates and the variances name different parameters.")
        variances = variances[names]
    if (variances.to_numpy() < 0).any():
        raise InputError("A variance is negative. Give the squares of the standard errors.")
    pooled = Pooled.of(estimates.to_numpy(), variances.to_numpy(), level, df)
    columns = ("estimate", "std", "lower", "upper", "missing_information")
    return pd.DataFrame({name: getattr(pooled, name) for name in columns}, names)


def _by_draw(name: str, given: Any) -> pd.DataFrame:
    """Draws by parameters, with whatever names the parameters have."""
    if isinstance(given, xr.DataArray):
        given = given.transpose("draw", ..., missing_dims="ignore")
        given = given.to_pandas() if given.ndim < 3 else given.values
    try:
        if not isinstance(given, pd.DataFrame):
            draws = [_diagonal(each) if name == "variances" else each for each in given]
            given = pd.DataFrame(draws)
        return given.astype(float)
    except TypeError, ValueError:
        raise InputError(
            f"The {name} must hold a number, or a flat list of numbers, for each draw."
        ) from None


def _diagonal(variances: Any) -> Any:
    if np.ndim(variances) != 2 or len(set(np.shape(variances))) > 1:
        return variances
    diagonal = np.diagonal(variances)
    return pd.Series(diagonal, variances.index) if isinstance(variances, pd.DataFrame) else diagonal
