"""The holidays that a user names: a country's, or those of a table of dates and names."""

import re
from datetime import date
from pathlib import Path

import numpy as np

from mlmtl_cli.core.context import HolidayDates
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.predictors.calendar import YEARS_AHEAD, months_and_days
from mlmtl_cli.tables.encoding.encoder import Encoder
from mlmtl_cli.tables.encoding.readings import Reading
from mlmtl_cli.tables.reading.reader import read_table
from mlmtl_cli.tables.roles import COUNTRY_CODE, listed


def named_holidays(encoder: Encoder, data: Dataset) -> HolidayDates:
    """Over the years of `data`, and some to come."""
    if not (given := encoder.roles.holidays) or data.time is None or encoder.time is None:
        return ()
    if encoder.time.kind != "date":
        raise InputError(
            f"--holidays needs dates, but {encoder.time.name!r} holds plain numbers. Write them as dates, "
            "or mark the holidays in a feature."
        )
    if re.match(COUNTRY_CODE, given) and not Path(given).is_file():
        first, last = 1970 + months_and_days(np.array([data.time.min(), data.time.max()]))[0] // 12
        pairs = _of_country(given, range(first - 1, last + YEARS_AHEAD + 1))
    else:
        pairs = _of_table(Path(given))
    days: dict[str, set[int]] = {}
    for name, day in pairs:
        days.setdefault(name, set()).add(day)
    return tuple(sorted(tuple(sorted(each)) for each in days.values()))


def _of_country(code: str, years: range) -> list[tuple[str, int]]:
    import holidays  # it takes long to load

    country, _, region = code.upper().partition("-")
    known = holidays.list_supported_countries()
    if country not in known:
        raise InputError(
            f"--holidays {code}: there is no such country or file. Give a code such as US, DE or DE-BY, or a "
            "table of dates and names."
        )
    regions = {each.upper(): each for each in known[country]}
    if region and region not in regions:
        choice = f"Give one of {listed(known[country], 60)}, or leave" if regions else "Leave"
        raise InputError(f"--holidays {code}: {country} has no region {region!r}. {choice} it out.")
    found = holidays.country_holidays(country, regions.get(region), years)
    return [(name, (day - date(1970, 1, 1)).days) for day in found for name in found.get_list(day)]


def _of_table(path: Path) -> list[tuple[str, int]]:
    """The first column has the dates, and a second their names. Dates without one are one holiday."""
    if not path.is_file():
        raise InputError(
            f"--holidays {path}: there is no such file. Give a table of dates, or a code such as US."
        )
    table = read_table(path)
    when, *others = table.header.names
    fix = "The first column of --holidays holds the dates."
    days = Reading(when, "date").read(column := table.column(when), fix)[0]
    if (is_blank := np.isnan(days)).any():
        raise column.error(is_blank.argmax(), f"but every holiday needs a date. {fix}")
    names = table.frame[others[0]].astype(str) if others else [""] * len(days)
    return list(zip(names, np.floor(days).astype(int).tolist(), strict=True))
