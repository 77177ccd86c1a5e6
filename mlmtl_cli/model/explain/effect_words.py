"""Effects as a reader takes them: in the target's units, as percentages, or as odds."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mlmtl_cli.core.arrays import Floats
from mlmtl_cli.model.explain import interactions
from mlmtl_cli.model.explain.effects import Deviations, Effects, Quantity, Z, has_two_values
from mlmtl_cli.model.explain.wording import aligned, number, paragraph, short
from mlmtl_cli.model.fitted import Model
from mlmtl_cli.tables.encoding.codes import Numbers

ASSOCIATIONS = (
    "These are associations in the training rows, with the other columns held fixed. They need not be causes."
)
NEEDS_NEW_FIT = (
    "This model holds no standard errors; they need a new fit, with the method auto, effects or bayes."
)
SHOWN_OUTPUTS, SHOWN_EFFECTS, SHOWN_TERMS, SHOWN_LEVELS = 6, 30, 6, 3


def change(link: str, value: float) -> str:
    """A difference on the scale of the link, in words."""
    if link == "identity":
        return number(value, signed=True)
    factor = math.exp(min(value, 700))
    digits = max(1 - math.floor(math.log10(abs(factor - 1) or 1.0)), 0)  # two of the change itself
    if link == "log":
        return f"{100 * (factor - 1):+,.{min(max(digits - 2, 0), 6)}f}%"
    return f"×{factor:,.{min(digits, 8)}f}" if 0.1 < factor < 10 else f"×{number(factor)}"


def interval(link: str, value: float, error: float) -> str:
    return (
        "" if math.isnan(error) else f"{change(link, value - Z * error)} to {change(link, value + Z * error)}"
    )


def subject(effects: Effects) -> str:
    """What the effects change."""
    name, classes = short(effects.name), effects.encoder.classes
    if effects.link != "logit":
        return name + (
            f" for each unit of {short(effects.encoder.roles.exposure or '')}"
            if effects.encoder.exposure
            else ""
        )
    if not classes:
        return f"the odds of {name}"
    target, chosen = (name, classes[1]) if len(classes) == 2 else (effects.encoder.roles.targets[0], name)
    return f"the odds of {short(target)} = {short(chosen)}"


def effect_table(effects: Effects, model: Model) -> list[list[str]]:
    """A header, and a row for each slope or contrast, those of the most important features first."""
    rank = {each["name"]: at for at, each in enumerate(model.record.importance)}
    quantities = sorted(
        effects.quantities[1:],
        key=lambda each: rank.get(each.code.reading.name, len(rank)) if each.code else 0,
    )
    table = [["feature", "", "estimate", "std. error", "change", "95% interval"]]
    for quantity in quantities[:SHOWN_EFFECTS]:
        (estimate, error), (step, words) = effects.overall(quantity), _step(effects, quantity)
        if elasticity := effects.elasticity(quantity):
            (estimate, error), step, words = (
                elasticity,
                math.log(1.1),
                f"10% higher (elasticity {number(elasticity[0], 2, True)})",
            )
        estimate, error = estimate * step, error * step
        changed = "" if effects.link == "identity" else change(effects.link, estimate)
        cells = (
            number(estimate, signed=True),
            number(error, 2),
            changed,
            interval(effects.link, estimate, error),
        )
        table.append([short(quantity.name), words, *cells])
    return table


def _step(effects: Effects, quantity: Quantity) -> tuple[float, str]:
    """A round rise that the feature really makes, such as 0.1 or 1,000, and the words for it."""
    code = quantity.code
    if quantity.against is not None:
        return 1.0, f"against {short(quantity.against) or 'blank'}"
    if not isinstance(code, Numbers) or quantity.name != code.reading.name:
        return 1.0, "if blank"
    if code.reading.kind == "boolean":
        return 1.0, "if true"
    width = code.scale if code.low is None or code.high is None else code.high - code.low
    step = width if has_two_values(code) else 10.0 ** math.floor(math.log10(width / 2))
    unit = " day" + "s" * (step != 1) if code.reading.kind == "date" else ""
    return step, f"per {step:,g}{unit}" + ", on average (curved)" * effects.is_curved(code)


def remarks(effects: Effects) -> Iterator[str]:
    """Sentences on the effects that depend on another feature, or that differ between and within levels."""

    def words(quantity: Quantity, found: interactions.Estimate, times: float = 1.0) -> str:
        estimate, error = (each * _step(effects, quantity)[0] * times for each in found)
        return f"{change(effects.link, estimate)} ({interval(effects.link, estimate, error)})"

    def named(quantity: Quantity) -> str:
        return f"{short(quantity.name)} ({_step(effects, quantity)[1].partition(', on average')[0]})"

    signs = effects.encoder.schema.directions
    for quantity in effects.quantities[1:]:
        if quantity.name in signs and signs[quantity.name] * effects.overall(quantity)[0] < 0:
            yield (
                f"The rows suggest an effect of {short(quantity.name)} against the direction that was given. "
                "The table shows that estimate, but predictions keep to the direction."
            )
    for each in list(interactions.slopes_by(effects))[:SHOWN_TERMS]:
        slopes = "; ".join(
            f"{short(label)} {words(each.quantity, found)}" for label, found in each.each.items()
        )
        (difference, *others), sentence = each.differences.values(), f"The effect of {named(each.quantity)}"
        yield (
            f"{sentence} depends on {short(each.feature)}: {slopes}."
            + f" The difference is {words(each.quantity, difference)}." * (not others)
        )
    for first, second, found in interactions.products(effects):
        changed = words(first, found, _step(effects, second)[0])
        yield f"The effect of {named(first)} depends on {named(second)}: it changes by {changed}."
    for name, quantity, found in list(interactions.between_levels(effects))[:SHOWN_TERMS]:
        yield (
            f"The effect of {named(quantity)} is the one within each {short(name)}. Between them the "
            f"relation differs: there it is {words(quantity, found)}."
        )


@dataclass(frozen=True, eq=False)
class Ranking:
    """The highest and lowest levels of a term, each with its own usual features."""

    name: str
    count: int  # of all its levels
    labels: list[str]
    estimates: Floats
    errors: Floats
    rows: list[float]


def ranking(term: Deviations, at_each_end: int) -> Ranking | None:
    if (values := term.whole()) is None or len(term.units) < 2:
        return None
    order = np.argsort(-values[0], kind="stable")
    order = order if len(order) <= 2 * at_each_end else np.r_[order[:at_each_end], order[-at_each_end:]]
    labels = list(map(short, term.labels(order)))
    return Ranking(
        short(term.name),
        len(term.units),
        labels,
        values[0][order],
        values[1][order],
        term.rows[order].tolist(),
    )


def effect_lines(model: Model) -> list[str]:
    outputs, lines = Effects.of(model), []
    for effects in outputs[:SHOWN_OUTPUTS]:
        if len(table := effect_table(effects, model)) > 1:
            lines += [
                "",
                f"Overall effects on {subject(effects)} (--effects lists all, with each level's own):",
            ]
            lines += [*aligned(table, 2), *(paragraph(f"  {each}") for each in remarks(effects))]
        single = (ranking(term, SHOWN_LEVELS) for term in effects.deviations if len(term.levels) == 1)
        if rankings := list(filter(None, single))[:SHOWN_TERMS]:
            lines += ["", f"Highest and lowest levels, by their effect on {subject(effects)}:"]
        for each in rankings:
            named = [
                f"{label} {change(effects.link, value)}"
                for label, value in zip(each.labels, each.estimates, strict=True)
            ]
            named[SHOWN_LEVELS:SHOWN_LEVELS] = ["…"] * (each.count > len(named))
            lines.append(paragraph(f"  {each.name}: {', '.join(named)}"))
    if lines:
        lines += ["", ASSOCIATIONS, *[NEEDS_NEW_FIT] * (not outputs[0].has_errors)]
    return lines
