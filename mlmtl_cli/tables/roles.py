"""The roles of a table's columns, and the matching of their names."""

import math
import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any, Literal

from mlmtl_cli.core.errors import InputError, nearest

COUNTRY_CODE = r"^[A-Za-z]{2,3}(-\w+)?$"  # such as DE, or with a region DE-BY
_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|sku|zip|plz|postal|(zip|post|postal)?code)|^id[\W_].*|^unnamed: \d+|(user|item)id)$"
    r"|[a-z\d](ID|Id|Code)$"
)


def name_key(name: str) -> str:
    """What two spellings of one column name share: no case, spaces, underscores or hyphens."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name).casefold())


def by_name(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(set(names), key=lambda name: (name_key(name), name)))


def named_like_id(name: str) -> bool:
    return _ID_NAME.search(name) is not None


class Header:
    """Finds columns by name, exactly or else despite letter case and spaces."""

    def __init__(self, names: Iterable[str], table: str) -> None:
        self.names, self.table = dict.fromkeys(names), table
        self._spellings: dict[str, list[str]] = {}
        for name in self.names:
            self._spellings.setdefault(name_key(name), []).append(name)

    def __contains__(self, name: str) -> bool:
        return name_key(name) in self._spellings

    def find(self, name: str) -> str:
        matches = [name] if name in self.names else self._spellings.get(name_key(name), [])
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise InputError(f"{self.table}: {name!r} could be {listed(matches)}. Spell the name exactly.")
        raise InputError(
            f"{self.table}: there is no column {name!r}; the nearest is {nearest(name, self.names)!r}. "
            f"The columns are {listed(list(self.names))}."
        )

    def find_all(self, names: Iterable[str]) -> tuple[str, ...]:
        """The column of each name; two names never share one."""
        asked: dict[str, str] = {}
        for name in dict.fromkeys(names):
            if (other := asked.setdefault(self.find(name), name)) != name:
                raise InputError(
                    f"{self.table}: {other!r} and {name!r} match one column. Give each a column of its own."
                )
        return tuple(asked)


def listed(names: Sequence[str], most: int = 8) -> str:
    most += len(names) == most + 1  # the name is as short as "1 more"
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(quoted, names[:most])) + more


def quoted(text: str) -> str:
    return repr(text if len(text) <= 40 else text[:39] + "…")


def missing_codes(given: Any, if_empty: tuple[str, ...] = ("",)) -> tuple[str, ...]:
    """A code, a comma list or a sequence of codes, as text. An empty list means what `--missing ''` does."""
    if given is None:
        return ()
    codes = given.split(",") if isinstance(given, str) else given if isinstance(given, Iterable) else [given]
    return tuple(str(code).strip() for code in codes) or if_empty


def number_range(given: Any) -> tuple[float | None, float | None]:
    """From a text such as "0,100" or "0,", or from a pair. None is no limit."""
    with suppress(TypeError, ValueError):
        ends = [end.strip() or None for end in given.split(",")] if isinstance(given, str) else given
        low, high = (
            sign * math.inf if end is None else float(end) for sign, end in zip((-1, 1), ends, strict=True)
        )
        if low <= high and low != math.inf and high != -math.inf:
            return low if math.isfinite(low) else None, high if math.isfinite(high) else None
    raise InputError(
        f"a range is LOW,HIGH with LOW at most HIGH, such as 0,100 or 0, for no upper limit; not {given!r}."
    )


@dataclass(frozen=True)
class Role:
    """The options of the commands, the keys of a spec and the estimators' parameters follow from these."""

    name: str  # of the field of Roles, and of the estimators' parameter
    holds: Literal["columns", "column", "views"]
    summary: str
    exclusive: bool = False  # its columns are features only if --features lists them
    required: bool = False
    alias: str = ""  # the option, where that is not the name

    @property
    def option(self) -> str:
        return self.alias or self.name

    @property
    def key(self) -> str:
        """In a spec, where one key holds all the views."""
        return self.name if self.holds == "views" else self.option

    def columns(self, value: Any) -> tuple[str, ...]:
        if value is None:
            return ()
        if self.holds == "views":
            return tuple(name for names in value.values() for name in names)
        return (value,) if self.holds == "column" else tuple(value)

    def mapped(self, value: Any, find: Callable[[Any], tuple[str, ...]]) -> Any:
        """`value` with `find` applied to each of its lists of columns."""
        if value is None:
            return None
        if self.holds == "views":
            return {view: find(names) for view, names in value.items()}
        return find([value])[0] if self.holds == "column" else find(value)


ROLES = (
    Role("targets", "columns", "What to predict. Several are one more task mode.", True, True, "target"),
    Role("tasks", "columns", "The columns that index the tasks, such as shop,product.", True),
    Role("features", "columns", "What to predict from; '' for nothing.  [default: the other columns]"),
    Role("ignore", "columns", "Columns that are not features."),
    Role("categorical", "columns", "Columns whose numbers are labels."),
    Role("group", "columns", "Rows that agree in these stay on one side of every split.", True),
    Role(
        "time", "column", "When each row was observed. The model then forecasts, and is tested on later rows."
    ),
    Role("weight", "column", "How much each row counts, such as the trials behind a proportion.", True),
    Role("exposure", "column", "What the target is proportional to, such as the days on sale.", True),
    Role("rising", "columns", "Features with which the target never falls."),
    Role("falling", "columns", "Features with which the target never rises, such as a price."),
    Role("views", "views", "A view: ids, text or numbers. Repeat for each view.", True, alias="view"),
)


PERIOD_COUNTS = {
    "horizon": "With --time: how many periods ahead to validate for.  [default: about one season]",
    "season": "With --time: the periods in a cycle, 1 for none.  [default: from the calendar and the data]",
}
MOST_PERIODS = 100_000
PERIOD_CHOICES = {
    "gaps": (("zero", "unknown"), "With --time: what a period without a row means.  [default: unknown]"),
    "add_up": (
        ("hour", "day", "week", "month", "quarter", "year"),
        "With --time: forecast the total of each series' rows in a period, as from a list of sales.",
    ),
}
TABLE_OPTIONS = *PERIOD_COUNTS, *PERIOD_CHOICES, "unpivot", "range", "holidays"  # which name no column


@dataclass(frozen=True)
class Roles:
    targets: tuple[str, ...]
    tasks: tuple[str, ...]
    features: tuple[str, ...] | None = None  # None: every other column, the time included
    ignore: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    group: tuple[str, ...] = ()
    time: str | None = None
    views: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    weight: str | None = None
    exposure: str | None = None
    missing: tuple[
        str, ...
    ] = ()  # further codes for a missing value; "" says that suspected ones are numbers
    horizon: int | None = None  # periods of the time column, as in a Schema
    season: int | None = None
    gaps: str | None = None  # None: unknown, unless the table plainly lacks its zeros
    add_up: str | None = None
    rising: tuple[str, ...] = ()
    falling: tuple[str, ...] = ()
    range: tuple[float | None, float | None] | None = None  # of the targets; None leaves it to the evidence
    unpivot: str | None = None  # the column that a grid's headers become
    holidays: str | None = None  # a country's code, or the path of a table

    def __post_init__(self) -> None:
        self._check_holidays()
        self._check_period_choices()
        object.__setattr__(self, "range", None if self.range is None else number_range(self.range))
        if self.unpivot is not None and (len(self.targets) != 1 or self.unpivot in ("", *self.targets)):
            raise InputError(
                "--unpivot names the column of a grid's headers, and --target that of its cells. "
                "Give two names."
            )
        for name in PERIOD_COUNTS:
            if (count := getattr(self, name)) is None:
                continue
            if self.time is None:
                raise InputError(
                    f"the {name} counts periods, so it needs a time column. Name one with --time."
                )
            if (
                isinstance(count, bool)
                or not isinstance(count, Integral)
                or not 1 <= int(count) <= MOST_PERIODS
            ):
                raise InputError(
                    f"the {name} is a whole number of periods from 1 to {MOST_PERIODS:,}, not {count!r}."
                )
            object.__setattr__(self, name, int(count))
        object.__setattr__(self, "missing", missing_codes(self.missing, if_empty=()))
        for role in ROLES:
            object.__setattr__(self, role.name, role.mapped(getattr(self, role.name), tuple))

    def _check_holidays(self) -> None:
        if self.holidays is None:
            return
        if not isinstance(self.holidays, str | os.PathLike):
            raise InputError("holidays is a country's code, such as 'US', or the path of a table of dates.")
        if self.time is None:
            raise InputError("--holidays needs a time column. Name one with --time.")
        object.__setattr__(self, "holidays", os.fspath(self.holidays))

    def _check_period_choices(self) -> None:
        for name, (choices, _) in PERIOD_CHOICES.items():
            if (choice := getattr(self, name)) is not None and choice not in choices:
                raise InputError(f"{name} is one of {listed(choices)}, not {choice!r}.")
            if choice and self.time is None:
                raise InputError(f"--{name.replace('_', '-')} needs a time column. Name one with --time.")
        if self.add_up and (self.weight or self.exposure):
            raise InputError(
                "a total has no weight or exposure. Leave that out, or leave out --add-up. To mark a period "
                "as out of stock, give it only a row with a blank target."
            )

    @property
    def makes_periods(self) -> bool:
        """Whether the rows that are fitted are not the table's own."""
        return bool(self.add_up) or self.gaps == "zero"

    @property
    def period_words(self) -> str:
        zeros = self.makes_periods and self.gaps != "unknown"
        return f", added up by {self.add_up}" * bool(self.add_up) + ", 0 in a period without a row" * zeros

    def _check_tasks(self) -> None:
        if not self.tasks and not (self.time and len(self.targets) > 1):
            raise InputError(
                "name the columns that index the tasks with --tasks, such as --tasks shop,product. Only "
                "several targets with --time need none."
            )

    def columns(self, role: Role) -> tuple[str, ...]:
        return role.columns(getattr(self, role.name))

    @property
    def named(self) -> tuple[str, ...]:
        """Every column that the roles mention: what `read_table` may expect."""
        return tuple(dict.fromkeys(name for role in ROLES for name in self.columns(role)))

    def resolve(self, header: Header) -> "Roles":
        """The same roles in the table's own spelling, with the features listed and ordered by name."""
        self._check_tasks()
        found = replace(
            self, **{role.name: role.mapped(getattr(self, role.name), header.find_all) for role in ROLES}
        )
        for role in ROLES:
            both = [name for name in found.targets if name in found.columns(role)]
            if both and role.name not in ("targets", "categorical"):
                raise InputError(
                    f"{header.table}: column {both[0]!r} is in both --target and --{role.option}. "
                    "Give it one role."
                )
        if both := [name for name in found.rising if name in found.falling]:
            raise InputError(
                f"{header.table}: column {both[0]!r} is in both --rising and --falling. Keep one."
            )
        taken = {name for role in ROLES if role.exclusive for name in found.columns(role)}
        features = set(header.names) - taken if found.features is None else set(found.features)
        views = {view: by_name(names) for view, names in found.views.items()}
        return replace(found, features=by_name(features - set(found.ignore)), views=views)
