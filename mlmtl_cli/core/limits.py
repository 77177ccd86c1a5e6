"""The values that a target can take. A limit needs evidence; that no training row passed it is none."""

from dataclasses import dataclass, replace

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints, Mask
from mlmtl_cli.core.dataset import Dataset

LONE = 2  # rows; any more that are alike are no mistake
EVIDENT = 10  # rows that sit on a limit, or that errors would have carried past it
SLIGHT = 0.01  # of the rows, or of their sum


@dataclass(frozen=True)
class Limit:
    """Of one target, in the user's units. The reasons complete "since …"."""

    low: float | None = None
    high: float | None = None
    why_low: str = ""
    why_high: str = ""
    whole: bool = False  # every outcome is a whole number
    never_negative: bool = False  # in training, lone rows aside
    binds: bool = True  # the predictions too, and not only the outcomes about them

    def with_log_link(self) -> "Limit":
        is_open = self.low is None and not self.why_low and self.never_negative
        return replace(self, low=0.0, why_low="effects multiply") if is_open else self


Limits = tuple[Limit, ...]  # one for each target


def limits_of_rows(limits: Limits, target: Ints) -> tuple[Floats, Floats, Mask]:
    """(n,) the least and the greatest outcome, and whether it is whole."""
    ends = np.array([(each.low, each.high) for each in limits], dtype=float)
    low, high = np.where(np.isnan(ends), [-np.inf, np.inf], ends).T
    return low[target], high[target], np.array([each.whole for each in limits])[target]


def is_positive(values: Floats) -> bool:
    """Whether effects may multiply: a few returns among the sales do not rule that out."""
    return bool(-values.clip(max=0).sum() <= SLIGHT * values.sum())


def find_limits(data: Dataset, expected: Floats | None = None) -> Limits:
    """`expected` are rough predictions of y, whose errors show what the rows would have crossed."""
    if (schema := data.schema) is None:
        return (Limit(),)
    errors = None if expected is None else (data.y - expected) * data.units[1]
    limits = []
    for target in range(len(schema.targets)):
        rows = data.target == target
        is_percentage = any(schema.percentages[target : target + 1])
        # A series that has only lately come to its highest value may well go on.
        early = (
            np.ones(rows.sum(), dtype=bool) if data.time is None else data.time[rows] <= np.median(data.time)
        )
        limit = _evident(data.actual[rows], None if errors is None else errors[rows], early, is_percentage)
        if data.exposure is not None:  # only zero is the same limit for every exposure
            limit = replace(limit, high=None, low=0.0 if limit.low is not None and limit.low >= 0 else None)
        if schema.range:
            low, high, why = *schema.range, "the range was given"
            is_whole = limit.whole and all(each is None or each % 1 == 0 for each in schema.range)
            limit = replace(limit, low=low, high=high, why_low=why, why_high=why, whole=is_whole)
        limits.append(limit)
    return tuple(limits)


def _evident(values: Floats, errors: Floats | None, early: Mask, is_percentage: bool) -> Limit:
    if not len(values):
        return Limit()
    whole, negative = bool((values == values.round()).all()), int(np.sum(values < 0))
    never_negative = negative <= LONE and is_positive(values)
    limit = Limit(whole=whole, never_negative=never_negative)
    least, most = float(values.min()), float(values.max())
    if least == most or (whole and (least, most) == (0, 1)):
        why = "no training row has another value"
        return replace(limit, low=least, high=most, why_low=why, why_high=why)
    if is_percentage and least >= 0 and most <= 1:
        why = "its cells are percentages"
        return replace(limit, low=0.0, high=1.0, why_low=why, why_high=why)
    values = values.clip(0) if never_negative else values
    low, why_low = _end(-values, None if errors is None else -errors, early, [0.0] * never_negative)
    if never_negative and negative:
        why_low = f"all but {negative} of the training rows do"
    # The top of a share is 1 or 100, if anything.
    high, why_high = _end(
        values, errors, early, [top for top in (1.0, 100.0) if never_negative and most <= top]
    )
    if low is None and whole and not negative:
        low, why_low = 0.0, "it is a count"
    return replace(
        limit, low=None if low is None else 0.0 - low, high=high, why_low=why_low, why_high=why_high
    )


def _end(
    values: Floats, errors: Floats | None, early: Mask, natural: list[float]
) -> tuple[float | None, str]:
    """An upper limit: the largest value, or one of the `natural` ones above it."""
    end = values.max()
    on_it, below = np.count_nonzero(values == end), values[values < end]
    on_it *= end in natural or bool((values[early] == end).any())
    # The top of a scale holds about as many rows as the value below it; the largest count has far fewer.
    if on_it >= max(EVIDENT, SLIGHT * len(values), np.count_nonzero(below == below.max(initial=-np.inf)) / 3):
        return float(end), f"{on_it:,} training rows sit on it and none beyond"
    for end in natural[:1] if errors is not None else ():
        assert errors is not None
        ranked = np.sort(errors)
        if (len(values) - ranked.searchsorted(end - (values - errors), "right")).mean() >= EVIDENT:
            return end, "no training row lies beyond it, though errors of the usual size often would"
    return None, ""
