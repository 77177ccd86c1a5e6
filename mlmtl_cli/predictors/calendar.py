"""Times as numbered periods, and each period's place in a cycle."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints, Mask
from mlmtl_cli.core.stored import Stored

YEAR = 365.25  # days
WEEKS = 52
YEARS_AHEAD = 10  # for which a model knows the holidays
FARTHEST = 2**30  # periods; a series' number and a period then share one integer
LAST_DAY = 30  # counted from 0: every month's last, however long it is
_BEFORE_MONTH = np.cumsum([0, 31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30])


def months_and_days(days: Floats) -> tuple[Ints, Ints]:
    """For days since 1970: the months since then, and the day of the month, counted from 0."""
    dates = np.floor(days).astype("datetime64[D]")
    months = dates.astype("datetime64[M]")
    return months.astype(np.int64), (dates - months).astype(np.int64)


def years_and_days(days: Floats) -> tuple[Ints, Ints]:
    dates = np.floor(days).astype("datetime64[D]")
    years = dates.astype("datetime64[Y]")
    return years.astype(np.int64), (dates - years).astype(np.int64)


def is_month_end(days: Floats) -> Mask:
    return months_and_days(days + 1)[1] == 0


@dataclass(frozen=True)
class Calendar(Stored):
    """Period p lies at `start + p·step`. Times are plain numbers, or else days since 1970."""

    kind = "calendar"

    unit: Literal["number", "day", "month"]  # of `start` and `step`
    start: float
    step: float
    day: int = 0  # the day of the month that dates a period of months, counted from 0
    days: tuple[int, ...] = ()  # in its place, those of a month's several periods, such as the 1st and 15th
    restarts: bool = False  # the periods are 52 weeks from each 1 January, of which the last is longer
    aligned: bool = False  # years of periods longer than a day count from period 0, not from 1 January

    def periods(self, times: Floats) -> Ints:
        """The nearest period to each time."""
        if self.restarts:
            years, day = years_and_days(times)
            return years * WEEKS + np.minimum(day // 7, WEEKS - 1)
        places: Floats | Ints = times
        if self.unit == "month":
            places, day = months_and_days(times)
            if self.days:
                places = (
                    places + np.searchsorted(np.convolve(self.days, [0.5, 0.5], "valid"), day) * self.step
                )
        return np.floor((places - self.start) / self.step + 0.5).clip(-FARTHEST, FARTHEST).astype(np.int64)

    def times(self, periods: Ints) -> Floats:
        if self.restarts:
            return (periods // WEEKS).astype("datetime64[Y]").astype("datetime64[D]").astype(
                float
            ) + periods % WEEKS * 7
        places = self.start + periods * self.step
        if self.unit != "month":
            return places
        months = np.floor(places + 1e-6).astype(np.int64).astype("datetime64[M]")
        day = np.array(self.days)[periods % len(self.days)] if self.days else self.day
        first, following = ((months + ahead).astype("datetime64[D]").astype(float) for ahead in (0, 1))
        return np.minimum(first + day, following - 1)

    @property
    def cycles(self) -> tuple[float, ...]:
        """The periods in a day, a week and a year, as far as those hold several."""
        if self.unit == "month":
            if self.days:
                return (12.0 * len(self.days),)
            return (12 / self.step,) if self.step < 12 and 12 % self.step == 0 else ()
        if self.unit == "number" or self.restarts:
            return (float(WEEKS),) * self.restarts
        short = [round(days / self.step) for days in (1, 7) if _is_whole(days / self.step)]
        return tuple(length for length in (*short, YEAR / self.step) if length >= 2)

    def phases(self, periods: Ints, cycle: float) -> Ints:
        """Each period's place in a cycle of that many periods, from 0 to below `phase_count`."""
        if not self.is_year(cycle):
            return periods % round(cycle)
        if self.aligned and self.step > 1:  # so the coming year meets each earlier one at the nearest period
            first = np.round(np.floor((periods - 0.5) / cycle) * cycle).astype(np.int64) + 1
            return (periods - first).clip(0, round(cycle) - 1)
        if len(periods) and 2 * np.ptp(periods) + 2 < len(periods):  # dates are slow, so each is found once
            return self.phases(np.arange(periods.min(), periods.max() + 1), cycle)[periods - periods.min()]
        months, days = months_and_days(self.times(periods) + 1e-6)
        return (_BEFORE_MONTH[months % 12] + days) * self.phase_count(cycle) // 366

    def slips(self, periods: Ints, cycle: float) -> Floats | None:
        """By how many periods each lies later in its year than its phase says; None if none can."""
        if not (self.aligned and self.step > 1 and self.is_year(cycle)):
            return None
        return periods - 1 - np.floor((periods - 0.5) / cycle) * cycle - self.phases(periods, cycle)

    def phase_count(self, cycle: float) -> int:
        return 366 if self.is_year(cycle) and self.step <= 1 else round(cycle)

    @property
    def is_daily(self) -> bool:
        """Whether a period is a day or less."""
        return self.unit == "day" and self.step <= 1

    def days_or_periods(self, periods: Ints) -> Ints:
        """What a holiday falls on: each period's day, or the period itself if it is longer."""
        return np.floor(self.times(periods) + 1e-6).astype(np.int64) if self.is_daily else periods

    def is_year(self, cycle: float) -> bool:
        return self.unit == "day" and math.isclose(cycle * self.step, YEAR)

    def describe(self) -> str:
        """The length of a period, in words."""
        if self.days:
            return "half a month" if len(self.days) == 2 else f"1/{len(self.days)} of a month"
        units = {"month": {"year": 12, "quarter": 3, "month": 1}, "number": {}}.get(
            self.unit, {"week": 7, "day": 1, "hour": 1 / 24, "minute": 1 / 1440}
        )
        for name, size in units.items():
            if _is_whole(self.step / size):
                return f"{(count := round(self.step / size))} {name}{'s' * (count > 1)}"
        return f"{self.step:.4g}{' days' * (self.unit == 'day')}"


def _is_whole(value: float) -> bool:
    return math.isclose(value, round(value), rel_tol=1e-9)
