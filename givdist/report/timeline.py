"""Row labels as times, and an axis for them that skips the long pauses between campaigns."""

import warnings
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from matplotlib import dates
from matplotlib.axes import Axes
from pandas.tseries.api import guess_datetime_format

from givdist.report.drawing import MISSING

# A pause is over this share of the whole span, and this many usual steps. They are cut short if
# they would take most of the axis.
PAUSE_SHARE, PAUSE_STEPS = 0.1, 20
TICKS = 10


def as_times(labels: pd.Index) -> pd.DatetimeIndex | None:
    """None unless every label is a date. Of day-first and month-first, the one more in order."""
    if isinstance(labels, pd.PeriodIndex):
        return labels.to_timestamp()
    if isinstance(labels, pd.DatetimeIndex):
        return None if labels.hasnans else labels.tz_localize(None)
    texts = labels.astype(str).str.strip()
    if labels.inferred_type not in ("string", "date", "datetime") or texts[0].isdecimal():
        return None
    readings = []
    with warnings.catch_warnings(action="ignore"):  # pandas remarks on a day that comes first
        forms = [guess_datetime_format(texts[0], dayfirst) for dayfirst in (False, True)]
    for form in filter(None, dict.fromkeys(forms)):
        # A spreadsheet writes midnight as a bare date, so ISO dates may differ in form.
        form = "ISO8601" if form.startswith("%Y-") else form
        times = pd.to_datetime(texts, format=form, errors="coerce", utc=True)
        if not times.hasnans:
            readings.append(times.tz_localize(None))
    return min(readings, key=lambda times: abs(times[1:] - times[:-1]).mean(), default=None)


@dataclass(frozen=True)
class Timeline:
    """`days` are Matplotlib's dates in order, `order` their rows, and `places` where they go."""

    order: np.ndarray
    days: np.ndarray
    places: np.ndarray
    step: float
    # The positions of the first row of each campaign.
    starts: np.ndarray

    @classmethod
    def of(cls, labels: pd.Index) -> Self | None:
        times = as_times(labels)
        if times is None or times.nunique() < 3:
            return None
        order = np.argsort(times, kind="stable")
        days = dates.date2num(times[order])
        steps = np.diff(days)
        step = float(np.median(steps[steps > 0]))
        pauses = steps > max(PAUSE_SHARE * np.ptp(days), PAUSE_STEPS * step)
        pauses &= steps[pauses].sum() > steps[~pauses].sum()
        steps[pauses] = max(0.03 * steps[~pauses].sum(), 4 * step)
        places = days[0] + np.cumsum([0, *steps])
        return cls(order, days, places, step, np.flatnonzero([True, *pauses]))

    def plot(self, ax: Axes, values: np.ndarray, colour: str) -> None:
        """A line that breaks where samples are missing, or dots where several share a time."""
        values, steps = values[self.order], np.diff(self.days)
        if (steps > 0).mean() > 0.9:
            breaks = np.flatnonzero(steps > 3.5 * self.step) + 1
            line = (np.insert(each, breaks, np.nan) for each in (self.places, values))
            ax.plot(*line, color=colour, linewidth=0.8, rasterized=len(values) > 2000)
        ax.plot(self.places, values, ".", color=colour, ms=2, rasterized=True)
        ax.set_xlim(self.places[0] - self.step, self.places[-1] + self.step)
        if len(self.starts) == 1:
            locator = dates.AutoDateLocator()
            ax.xaxis.set(major_locator=locator, major_formatter=dates.ConciseDateFormatter(locator))
            return
        for start in self.starts[1:]:
            ax.axvspan(*self.places[start - 1 : start + 1], color=MISSING, linewidth=0, zorder=0)
        ticks, room = [], np.ptp(self.places) / TICKS
        for start, stop in zip(self.starts, [*self.starts[1:], len(self.days)], strict=True):
            first, last = self.places[start], self.places[stop - 1]
            wanted = np.arange(first, max(last - 0.6 * room, first + 1e-9), room)
            ticks += np.searchsorted(self.places, wanted).tolist()
        ticks = [
            at
            for at, gap in zip(ticks, np.diff(self.places[ticks], prepend=-np.inf), strict=True)
            if gap > 0.6 * room
        ]
        form = "%d %b\n%Y" if room >= 1 else "%H:%M\n%d %b %Y"
        ax.set_xticks(
            self.places[ticks], [f"{dates.num2date(self.days[at]):{form}}" for at in ticks]
        )
