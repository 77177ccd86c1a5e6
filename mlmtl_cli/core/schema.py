"""What a table's encoded columns stand for, for the methods that care about more than their values."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Feature:
    """One column of the user's table. A number, or a date in days since 1970, is x·scale + centre."""

    name: str
    # "indicators" are columns of x, and "codes" is a column of `Dataset.categories`.
    kind: Literal["number", "date", "indicators", "codes"]
    columns: tuple[int, ...]
    centre: float = 0.0
    scale: float = 1.0


@dataclass(frozen=True, eq=False)
class LevelAttributes:
    """A row for each level that `Dataset.described` may name, and a last one of zeros for any other."""

    name: str
    mode: int
    coordinates: tuple[Any, ...]  # (levels + 1, r) for each kernel, whose inner products it is
    plain: Any  # (levels + 1, q) what trees may split on


@dataclass(frozen=True)
class Schema:
    """Without one, every column of x is a number, and nothing is known of the target's units."""

    features: tuple[Feature, ...]  # a number's mark for missing cells is "indicators" of the same name
    # (centre, scale) for each target: y·scale + centre is in the user's units. Several are the last mode.
    targets: tuple[tuple[float, float], ...]
    time: Feature | None = None  # what `Dataset.time` holds, unscaled; `columns` if it is in x too
    time_mode: int | None = None  # the task mode that is the time column, if one is
    classes: int = 0  # if three or more: they are the last mode, and a row of the table has a row for each
    horizon: int | None = None  # how many periods ahead a forecast is validated, if the user said
    season: int | None = None  # the periods in a cycle, if the user said
    range: tuple[float | None, float | None] | None = (
        None  # the values that a target can take, if the user said
    )
    directions: Mapping[str, int] = field(
        default_factory=dict
    )  # 1 or −1, for the features that the user named
    attributes: tuple[LevelAttributes, ...] = ()
    percentages: tuple[bool, ...] = ()  # for each target, whether its cells were written as such
