"""The roles of a table's columns, and the matching of their names."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from mlmtl_cli.core.errors import InputError, nearest

_LISTS = "targets", "tasks", "features", "ignore", "categorical", "group"
_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|sku|zip|(zip|post)?code)|^id[\W_].*|^unnamed: \d+|(user|item)id)$|[a-z\d](ID|Id|Code)$"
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
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(quoted, names[:most])) + more


def quoted(text: str) -> str:
    return repr(text if len(text) <= 40 else text[:39] + "…")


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

    def __post_init__(self) -> None:
        for role in _LISTS:
            if (names := getattr(self, role)) is not None:
                object.__setattr__(self, role, tuple(names))
        object.__setattr__(self, "views", {name: tuple(columns) for name, columns in self.views.items()})

    @property
    def viewed(self) -> tuple[str, ...]:
        return tuple(name for columns in self.views.values() for name in columns)

    @property
    def named(self) -> tuple[str, ...]:
        """Every column that the roles mention: what `read_table` may expect."""
        lists = [getattr(self, role) or () for role in _LISTS]
        time = [] if self.time is None else [self.time]
        return tuple(dict.fromkeys([*(name for names in lists for name in names), *time, *self.viewed]))

    def resolve(self, header: Header) -> "Roles":
        """The same roles in the table's own spelling, with the features listed and ordered by name."""
        found = {role: header.find_all(getattr(self, role) or ()) for role in _LISTS}
        views = {name: by_name(header.find_all(columns)) for name, columns in self.views.items()}
        viewed = {name for columns in views.values() for name in columns}
        time = None if self.time is None else header.find(self.time)
        others = {role: found[role] for role in ("tasks", "features", "ignore", "group")}
        for role, names in (others | {"view": tuple(viewed), "time": (time or "",)}).items():
            if both := [name for name in found["targets"] if name in names]:
                raise InputError(
                    f"{header.table}: column {both[0]!r} is in both --target and --{role}. Give it one role."
                )
        if self.features is None:
            taken = {*found["targets"], *found["tasks"], *found["group"], *viewed}
            found["features"] = tuple(name for name in header.names if name not in taken)
        found["features"] = by_name(set(found["features"]) - set(found["ignore"]))
        return Roles(**found, time=time, views=views)
