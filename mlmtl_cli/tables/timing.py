"""The periods over which rows are added up, and what a fit learned of its table's dates."""

from dataclasses import dataclass

import numpy as np

from mlmtl_cli.core.arrays import Floats

_MONTHS = {"month": 1, "quarter": 3, "year": 12}
_DAYS = {"hour": 1 / 24, "day": 1.0, "week": 7.0}
_MONDAY = 4  # days since 1970


@dataclass(frozen=True)
class Timing:
    # The part of a period that a list of transactions must reach across for the total to be whole.
    busy: tuple[float, float] = (0.0, 1.0)
    unfinished: float | None = None  # a time in the last period, if its rows were left out
    # For each series with dates of its own: its levels' codes, then its calendar's `start` and `day`.
    own_dates: tuple[tuple[float, ...], ...] = ()


def period_places(days: Floats, period: str) -> Floats:
    """Days since 1970 as periods: the whole part numbers the period, and the rest is how far it has gone."""
    if period in _DAYS:
        return np.round((days - _MONDAY) / _DAYS[period], 8)
    months = np.floor(days).astype("datetime64[D]").astype("datetime64[M]")
    first, following = ((months + ahead).astype("datetime64[D]").astype(float) for ahead in (0, 1))
    return (months.astype(float) + (days - first) / (following - first)) / _MONTHS[period]


def period_starts(places: Floats, period: str) -> Floats:
    """The days on which the periods of these places begin."""
    if period in _DAYS:
        return np.floor(places) * _DAYS[period] + _MONDAY
    months = np.floor(places).astype(np.int64) * _MONTHS[period]
    return months.astype("datetime64[M]").astype("datetime64[D]").astype(float)


def shown_time(time: float, is_date: bool) -> str:
    if not is_date:
        return f"{time:.12g}"
    return str(np.datetime64(round(time * 1440), "m")).removesuffix("T00:00").replace("T", " ")
