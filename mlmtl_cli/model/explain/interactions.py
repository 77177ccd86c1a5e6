"""Effects that depend on another feature, and relations that differ between and within levels."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from mlmtl_cli.model.explain.effects import Effects, Quantity
from mlmtl_cli.predictors.basis import Factor
from mlmtl_cli.predictors.blocks import LevelMeans, Products
from mlmtl_cli.tables.encoding.codes import Categories

CLEAR = 2.5  # standard errors
WEEKDAYS = "Thursday", "Friday", "Saturday", "Sunday", "Monday", "Tuesday", "Wednesday"  # from 1 January 1970
MOST_VALUES = 12

Estimate = tuple[float, float]  # with its standard error


@dataclass(frozen=True)
class SlopesBy:
    """A quantity for each value of another feature."""

    quantity: Quantity
    feature: str
    each: dict[str, Estimate]
    deviations: dict[str, Estimate]  # from the overall effect
    differences: dict[str, Estimate]  # from the first value's
    rows: list[float]


def slopes_by(effects: Effects) -> Iterator[SlopesBy]:
    for key in dict.fromkeys(key for term in effects.factor_terms for key in term.index):
        terms = [term for term in effects.factor_terms if key in term.index]
        name, labels = _labels(effects, effects.factors[key])
        if len(labels) > MOST_VALUES:
            continue
        partners = [effects.factors[other].signal for term in terms for other in term.index if other > key]
        crossed = {column for signal in partners if not signal.period for column in signal.columns.tolist()}
        rows = np.bincount(terms[0].units[:, terms[0].index.index(key)], terms[0].rows, len(labels)).tolist()
        for quantity in effects.quantities[1:]:
            has_slopes = any(np.isin(quantity.columns, term.columns).any() for term in terms)
            if not (has_slopes or crossed & set(quantity.sources)):
                continue
            parts = {label: effects.of_factors(quantity, (key, code)) for label, code in labels.items()}
            overall, first = effects.of_factors(quantity, None), next(iter(parts.values()))
            deviations, differences = (
                {
                    label: (own[0] - other[0], float(np.linalg.norm(own[1] - other[1])))
                    for label, own in parts.items()
                    if own is not other
                }
                for other in (overall, first)
            )
            each = {label: effects.overall(quantity, (key, code)) for label, code in labels.items()}
            yield SlopesBy(
                quantity, name, each, deviations, differences, [rows[code] for code in labels.values()]
            )


def _labels(effects: Effects, factor: Factor) -> tuple[str, dict[str, int]]:
    """A factor's feature, and the code of each of its values."""
    feature = next(
        each for each in effects.encoder.schema.features if factor.signal.columns[0] in each.columns
    )
    code = next(each for each in effects.encoder.features if each.reading.name == feature.name)
    if factor.signal.period:
        return f"weekday of {feature.name}", {
            WEEKDAYS[round(value) % 7]: at for at, value in enumerate(factor.values)
        }
    if isinstance(code, Categories):
        x = np.zeros((len(code.labels), effects.additive.basis.n_features))
        x[:, feature.columns] = np.eye(len(code.labels))[:, -len(code.centres) :] - code.centres
        return feature.name, {
            name or "blank": at
            for name, at in zip(code.labels.names, factor.codes(x).tolist(), strict=True)
            if at >= 0
        }
    if feature.kind == "indicators":
        return feature.name, {"given": 0, "blank": 1}
    values = (factor.values * feature.scale + feature.centre).round(9) + 0.0
    return feature.name, {code.shown(value): at for at, value in enumerate(values)}


def products(effects: Effects) -> Iterator[tuple[Quantity, Quantity, Estimate]]:
    """Two numbers, and by how much the effect of either grows with a unit of the other."""
    of_source = {each.sources[0]: each for each in effects.quantities[1:]}
    for block, columns in effects.additive.basis.blocks_of(Products):
        for pair, column in zip(block.pairs.tolist(), columns, strict=True):
            if column in effects.additive.terms[0].columns:
                first, second = (of_source[each] for each in pair)
                yield (
                    first,
                    second,
                    effects.overall(Quantity("", column[None], first.weights * second.weights)),
                )


def between_levels(effects: Effects) -> Iterator[tuple[str, Quantity, Estimate]]:
    """Task columns, a feature whose relation between their levels clearly differs, and that relation."""
    of_source = {each.sources[0]: each for each in effects.quantities[1:] if len(each.sources) == 1}
    for block, columns in effects.additive.basis.blocks_of(LevelMeans):
        for source, column in zip(block.sources.tolist(), columns, strict=True):
            if (own := of_source.get(source)) is None or column not in effects.additive.terms[0].columns:
                continue
            gap, error = effects.overall(Quantity("", column[None], own.weights))
            if abs(gap) > CLEAR * error:
                both = replace(own, columns=np.append(own.columns, column), weights=np.tile(own.weights, 2))
                yield (
                    ":".join(effects.encoder.mode_names[mode] for mode in block.index),
                    own,
                    effects.overall(both),
                )
