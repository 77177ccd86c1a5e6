"""For one output: what each feature does, and the highest and lowest levels."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from mlmtl_cli.model.explain import effect_words
from mlmtl_cli.model.explain.effects import Deviations, Effects, Z
from mlmtl_cli.model.explain.page.figures import plain
from mlmtl_cli.model.explain.wording import in_full, number
from mlmtl_cli.tables.encoding.codes import Numbers

SHOWN_CURVES, SHOWN_TERMS, LEVELS_AT_EACH_END = 6, 4, 6


@dataclass(frozen=True)
class Changes:
    """Words for the effects of levels, alike down a column."""

    link: str
    decimals: int

    @classmethod
    def of(cls, effects: Effects) -> "Changes":
        spans = [np.ptp(whole[0]) for term in single_terms(effects) if (whole := term.whole())]
        return cls(effects.link, max(2 - math.floor(math.log10(max(spans, default=0) or 1.0)), 0))

    def words(self, value: float) -> str:
        if math.isnan(value):
            return ""
        if self.link == "identity" and self.decimals < 7:
            return f"{value:+z,.{self.decimals}f}"
        if self.link == "logit":
            return (
                f"×{math.exp(value):.2f}" if abs(value) < 0.7 else f"×{number(math.exp(min(value, 700)), 2)}"
            )
        if self.link == "log" and abs(value) < 0.01:  # without a long tail of decimals
            return f"{math.expm1(value):+z.1%}"
        return effect_words.change(self.link, value)

    def interval(self, value: float, error: float) -> str:
        return (
            "" if math.isnan(error) else f"{self.words(value - Z * error)} to {self.words(value + Z * error)}"
        )


@dataclass(frozen=True)
class Effect:
    name: str
    step: str
    change: str
    interval: str

    @property
    def is_clear(self) -> bool:
        """Whether its interval, if it has one, lies on one side of no change."""
        ends = self.interval.replace(",", "").split(" to ")
        return len({float(end[1:]) > 1 if end.startswith("×") else end.startswith("+") for end in ends}) == 1


@dataclass(frozen=True)
class Section:
    subject: str
    link: str
    has_errors: bool
    effects: list[Effect]
    more_effects: int
    remarks: list[str]
    curves: list[dict[str, Any]]
    rankings: list[dict[str, Any]]


def single_terms(effects: Effects) -> list[Deviations]:
    """Those of one column. A forecast's periods are not levels to rank."""
    model = effects.model
    time = model.encoder.roles.time if model.predictor.needs_time else None
    return [term for term in effects.deviations if len(term.levels) == 1 and term.name != time]


def effect_section(effects: Effects) -> Section:
    rows = effect_words.effect_table(effects, effects.model)[1:]
    is_used = any(effects.overall(each)[0] for each in effects.quantities[1:])  # a naive forecast uses none
    rows = rows * is_used
    return Section(
        effect_words.subject(effects),
        effects.link,
        effects.has_errors,
        [
            Effect(name, step, change or estimate, interval)
            for name, step, estimate, _, change, interval in rows
        ],
        (len(effects.quantities) - 1 - len(rows)) * is_used,
        list(effect_words.remarks(effects)),
        _curves(effects) if is_used else [],
        _rankings(effects),
    )


def _curves(effects: Effects) -> list[dict[str, Any]]:
    """Of the most important numbers, on the scale of the link."""
    rank = {each["name"]: at for at, each in enumerate(effects.model.record.importance)}
    numbers = [
        code
        for code in dict.fromkeys(quantity.code for quantity in effects.quantities)
        if isinstance(code, Numbers) and code.low is not None and code.varies and not _is_switch(code)
    ]
    curves = []
    for code in sorted(numbers, key=lambda code: rank.get(code.reading.name, len(rank)))[:SHOWN_CURVES]:
        values, estimates, errors = effects.curve(code)
        curves.append(
            {
                "name": in_full(code.reading.name),
                "areDates": code.reading.kind == "date",
                "arePercentages": code.reading.unit == "%",
                "link": effects.link,
                "ends": [values[0], values[-1]],
                "value": plain(estimates),
                "lower": plain(estimates - Z * errors) if effects.has_errors else None,
                "upper": plain(estimates + Z * errors) if effects.has_errors else None,
            }
        )
    return curves


def _is_switch(code: Numbers) -> bool:
    """Nothing lies between its two values, so there is no curve to draw."""
    is_pair = (code.low, code.high) == (0, 1) and abs(code.scale**2 - code.mean * (1 - code.mean)) < 0.001
    return is_pair or code.reading.kind == "boolean"


def _rankings(effects: Effects) -> list[dict[str, Any]]:
    """Places are percentages of the width, on a scale that all of an output's rankings share."""
    found = (effect_words.ranking(term, LEVELS_AT_EACH_END) for term in single_terms(effects))
    rankings, changes = (
        [each for each in found if each and np.ptp(each.estimates)][:SHOWN_TERMS],
        Changes.of(effects),
    )
    points = [
        each.estimates[:, None] + Z * np.nan_to_num(each.errors)[:, None] * [-1, 0, 1] for each in rankings
    ]
    # Without standings, a dear product is ranked as if it had the average price.
    is_adjusted = len(effects.quantities) > 1 and not effects.additive.standings
    ends = np.concatenate([[0.0], *(each.ravel() for each in points)])

    def placed(values: Any) -> Any:
        return np.round(3 + 94 * (values - ends.min()) / (np.ptp(ends) or 1.0), 1).tolist()

    return [
        {
            "name": ranking.name,
            "is_adjusted": is_adjusted,
            "zero": placed(0.0),
            "no_change": "×1" if effects.link == "logit" else "0",
            "hidden": ranking.count - len(ranking.labels),
            "gap_after": LEVELS_AT_EACH_END,
            "differ": bool(own[0, 0] > own[-1, 2]),
            "levels": [
                {
                    "label": label or "(blank)",
                    "change": changes.words(value),
                    "interval": changes.interval(value, error),
                    "places": places,
                }
                for label, value, error, places in zip(
                    ranking.labels, ranking.estimates, ranking.errors, placed(own), strict=True
                )
            ],
        }
        for ranking, own in zip(rankings, points, strict=True)
    ]
