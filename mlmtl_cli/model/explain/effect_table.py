"""All effects as one table, for `--effects` and `effects_`."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from mlmtl_cli.core.errors import InputError
from mlmtl_cli.model.explain import interactions
from mlmtl_cli.model.explain.effects import LEVEL, Effects
from mlmtl_cli.model.fitted import Model
from mlmtl_cli.tables.writing import Columns

WHOLE = "(whole effect)"


def _parts(effects: Effects) -> Iterator[tuple[str, list[str], list[str], Any, Any]]:
    """A term, its levels and features, the estimates and errors (levels, features, 2), and rows."""
    counted, slopes = effects.additive.terms[0].rows, list(interactions.slopes_by(effects))
    rows = [effects.model.record.rows // len(effects.encoder.outputs)] if counted is None else counted
    overall = {quantity.name: effects.overall(quantity) for quantity in effects.quantities}
    overall |= {
        f"{first.name} × {second.name}": found for first, second, found in interactions.products(effects)
    }
    for each in slopes:
        overall |= {
            f"{each.feature}={label} × {each.quantity.name}": found
            for label, found in each.differences.items()
        }
    yield "overall", [""], list(overall), [list(overall.values())], rows
    for name, quantity, found in interactions.between_levels(effects):
        yield f"between {name}", [""], [quantity.name], [[found]], rows
    for each in slopes:
        yield (
            each.feature,
            list(each.each),
            [each.quantity.name],
            [[found] for found in each.deviations.values()],
            each.rows,
        )
    for term in effects.deviations:
        own = {each.name: values for each in effects.quantities if (values := term.of(each))}
        if term.standings is not None and (level := term.of(LEVEL)):
            own[WHOLE] = term.standings, level[1]
        if own:
            labels = term.labels(np.arange(len(term.units)))
            yield term.name, labels, list(own), np.array(list(own.values())).transpose(2, 0, 1), term.rows


def effect_columns(model: Model) -> Columns:
    """A row for each term, level and feature. Several outputs add a column that names them."""
    if not (outputs := Effects.of(model)):
        raise InputError(
            f"this {model.record.method} model has no additive part, and so no effects. Fit one with auto."
        )
    parts = [
        (
            np.full(np.size(found) // 2, term, dtype=object),
            np.repeat(np.array(levels, dtype=object), len(features)),
            np.tile(np.array(features, dtype=object), len(levels)),
            np.ravel(found)[::2],
            np.ravel(found)[1::2],
            np.repeat(np.array(rows, dtype=float), len(features)),
            np.full(np.size(found) // 2, effects.name, dtype=object),
        )
        for effects in outputs
        for term, levels, features, found, rows in _parts(effects)
    ]
    names = ["term", "level", "feature", "estimate", "std_error", "rows"]
    names += ["class" if model.encoder.is_multiclass else "target"] * (len(outputs) > 1)
    columns = [pa.array(np.concatenate(column), from_pandas=True) for column in zip(*parts, strict=True)]
    return [
        (name, each.cast(pa.int64()) if name == "rows" else each)
        for name, each in zip(names, columns, strict=False)
    ]
