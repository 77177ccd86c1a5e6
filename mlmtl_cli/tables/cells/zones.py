"""Times with a zone as the clock showed them, so that a shop's midnight stays on its own date."""

import numpy as np
import pandas as pd

from mlmtl_cli.core.arrays import Floats
from mlmtl_cli.tables.cells.column import Parsed

_DAY = 86400  # seconds


def offsets_in(zone: str, days: Floats) -> Floats:
    """How many days the clocks of `zone` are ahead of UTC at these instants."""
    seconds = np.floor(np.nan_to_num(days) * _DAY + 1e-3).clip(-9e9, 9e9)  # the years that pandas holds
    instants = pd.DatetimeIndex(seconds.astype("datetime64[s]"))
    local = instants.tz_localize("UTC").tz_convert(zone).tz_localize(None)
    return (local - instants).total_seconds().to_numpy() / _DAY


def zone_of(dates: Parsed) -> str:
    """The zone's name; or else its greatest offset, under which no midnight falls on the day before."""
    if dates.zone or dates.offsets is None:
        return dates.zone
    offsets = dates.offsets[~np.isnan(dates.offsets)]
    if not offsets.all():
        return "" if offsets.any() else "UTC"
    minutes = round(offsets.max(initial=-1) * 1440)
    return "{}{:02}:{:02}".format("+-"[minutes < 0], *divmod(abs(minutes), 60)) if len(offsets) else ""


def on_the_clock(dates: Parsed, zone: str) -> Floats:
    """The times in the named `zone`.

    An offset does not tell when summer time begins. So under one, each time keeps its own clock, unless it
    is in UTC, which says nothing of the place.
    """
    if dates.offsets is None:
        return dates.values
    offsets = dates.offsets
    if zone:
        converted = offsets == 0 if zone[0] in "+-" else ~np.isnan(offsets)
        offsets = np.where(converted, offsets_in(zone, dates.values), offsets)
    if not (offsets := np.nan_to_num(offsets)).any():
        return dates.values
    return np.round((dates.values + offsets) * _DAY, 3) / _DAY
