"""How much each feature, task column and pair of task columns lowers the error on held-out rows.

A feature is swapped among rows in which the other columns suggest the same value, so only what they cannot
replace counts, as in a fit without it. Only `predict` is used, so this holds for any method.
"""

from collections.abc import Iterable
from dataclasses import replace
from itertools import combinations, permutations
from typing import Any

import numpy as np

from mlmtl_cli.core.arrays import Floats
from mlmtl_cli.core.dataset import UNSEEN, Dataset, concatenate
from mlmtl_cli.core.keys import row_keys
from mlmtl_cli.model.explain.stand_ins import stand_ins
from mlmtl_cli.model.fitted import Model
from mlmtl_cli.model.grid import is_nested
from mlmtl_cli.predictors import Predictor

ROWS = 200, 3000  # the fewest and the most; between them, the work is that of predicting the table twice
MOST_FEATURES = 50  # of more, those are measured that go most with the target
BATCH_CELLS = 2**22


def measure_importance(model: Model, folds: Iterable[tuple[Predictor, Dataset]]) -> list[dict[str, Any]]:
    """For each: `name`, `kind`, and the relative `rise` without it of the RMSE, also of probabilities.

    `folds` pairs predictors with rows that they have not seen. The largest rise comes first.
    """
    encoder, losses, weights = model.encoder, [], []
    modes = [mode for mode in range(len(encoder.roles.tasks)) if mode != encoder.schema.time_mode]
    modes = [mode for mode in modes if encoder.shape[mode] > 1]
    nested = [pair for pair in permutations(modes, 2) if is_nested(model.seen, *pair)]
    nests = [pair for pair in combinations(modes, 2) if pair in nested or pair[::-1] in nested]
    pairs = [pair for pair in combinations(modes, 2) if pair not in nests]
    if not (folds := list(folds)):
        return []
    # Keys follow the rows' content, so that the order of the table changes nothing.
    parts = [replace(rows, groups=None) for _, rows in folds]
    parts = [
        rows.take(np.argsort(row_keys(rows, model.record.seed))[: 2 * ROWS[1] // len(parts)])
        for rows in parts
    ]
    features = _features(model, pool := concatenate(parts))
    donors, together = stand_ins(pool, features, modes)
    attributes = [each for each in encoder.schema.attributes if each.mode in modes]
    hidden = [*((mode,) for mode in modes), *pairs, *nests]
    wanted = int(np.clip(2 * model.record.rows // (1 + len(features) + len(hidden) + len(together)), *ROWS))
    anyone = np.roll(np.arange(len(pool)), len(pool) // 2)
    for (predictor, _), first, part in zip(folds, np.cumsum([0, *map(len, parts)]), parts, strict=False):
        rows = pool.take(own := first + np.arange(min(len(part), wanted)))
        variants = [rows, *(_hiding(rows, each) for each in hidden)]
        variants += [_swapped(rows, pool.take(donors.get(name, anyone)[own]), [name]) for name in features]
        variants += [_hiding(_swapped(rows, pool.take(anyone[own]), names), mode) for mode, names in together]
        variants += [_hiding(rows, (each.mode,), (each.name,)) for each in attributes]
        scores = _predict(predictor, variants)
        for at, (first, second) in enumerate(pairs, start=1 + len(modes)):
            without = scores[1 + modes.index(first)], scores[1 + modes.index(second)]
            scores[at] = _additive_part(model, rows, *without, scores[at])
        losses.append((rows.y[:, None] - encoder.likelihood.mean(np.column_stack(scores))) ** 2)
        weights.append(rows.row_weights)
        if (wanted := wanted - len(rows)) <= 0:
            break
    base, *others = np.concatenate(weights) @ np.vstack(losses)
    ratios = np.array(others) / max(base, 1e-9 * max(others, default=0), 1e-300)
    # A wrong value costs twice what a missing one does.
    start = len(hidden) + len(features)
    ratios[len(hidden) : start] = (1 + ratios[len(hidden) : start]) / 2
    for at, (mode, _) in enumerate(together, start):
        ratios[at] = (ratios[at] + (ratios[modes.index(mode[0])] if mode else 1)) / 2
    for at, each in enumerate(attributes, start + len(together)):  # what they do for a level without rows
        ratios[at] = ratios[modes.index(each.mode)] / ratios[at]
    measured = dict(zip(hidden, ratios.tolist(), strict=False))
    for inner, outer in nested:
        both, at = measured[min(inner, outer), max(inner, outer)], modes.index(outer)
        rows_each = model.record.rows / encoder.shape[inner]
        ratios[at] = min(
            ratios[at], 1 + _unlearned(both, rows_each) - _unlearned(measured[inner,], rows_each)
        )
    names = [
        (" and " if each in nests else " × ").join(encoder.mode_names[at] for at in each) for each in hidden
    ]
    names += features
    names += [" and ".join([*(encoder.mode_names[each] for each in mode), *own]) for mode, own in together]
    kinds = ["task column"] * len(modes) + ["interaction"] * len(pairs) + ["stand-ins"] * len(nests)
    kinds += ["feature"] * len(features) + ["stand-ins"] * len(together) + ["attributes"] * len(attributes)
    names += [each.name for each in attributes]
    rises = np.sqrt(ratios) - 1
    return [
        {"name": names[at], "kind": kinds[at], "rise": round(float(rises[at]), 4)}
        for at in np.argsort(-rises, kind="stable")
    ]


def _unlearned(ratio: float, rows: float) -> float:
    """What a level's other rows leave unknown of an effect that the squared error's `ratio` measures.
    Without their schools, pupils would learn the schools' effects as part of their own."""
    return (variance := max(ratio - 1, 0.0)) / (1 + max(rows - 1, 0.0) * variance)


def _features(model: Model, rows: Dataset) -> list[str]:
    """The names of the features to measure, and of the views."""
    rows = rows.take(np.arange(0, len(rows), len(rows) // ROWS[1] + 1))
    x, y = rows.x - rows.x.mean(axis=0), rows.y - rows.y.mean()
    agreement = np.abs(y @ x) / np.maximum(np.linalg.norm(x, axis=0), 1e-300)
    promise = dict.fromkeys(rows.views, np.inf)
    for feature in model.encoder.schema.features:
        own = np.inf if feature.kind == "codes" else agreement[list(feature.columns)].max()
        promise[feature.name] = max(promise.get(feature.name, 0.0), own)
    promise.pop(model.encoder.roles.time or "", None)  # its held-out values are nearly all alike
    return sorted(promise, key=lambda name: -promise[name])[:MOST_FEATURES]


def _hiding(rows: Dataset, modes: tuple[int, ...], kept: tuple[str, ...] = ()) -> Dataset:
    """Without the levels of these modes, and without their attributes but for those `kept`."""
    tasks, described = (
        np.where(np.isin(np.arange(len(rows.shape)), modes), UNSEEN, rows.tasks),
        rows.described,
    )
    if rows.schema and described is not None:
        described = np.where(
            [each.mode in modes and each.name not in kept for each in rows.schema.attributes],
            UNSEEN,
            described,
        )
    return replace(rows, tasks=tasks, described=described)


def _swapped(rows: Dataset, donors: Dataset, names: list[str]) -> Dataset:
    """The rows with the donors' values of these features or views."""
    assert rows.schema is not None
    arrays: dict[str, Any] = {}
    for feature in rows.schema.features:
        if feature.name in names:
            field = "categories" if feature.kind == "codes" else "x"
            values = arrays.setdefault(field, getattr(rows, field).copy())
            values[:, feature.columns] = getattr(donors, field)[:, feature.columns]
    views = {view: donors.views[view] if view in names else values for view, values in rows.views.items()}
    return replace(rows, **arrays, views=views)


def _predict(predictor: Predictor, variants: list[Dataset]) -> list[Floats]:
    """Small tables are predicted together, since each call has a cost of its own."""
    step = max(BATCH_CELLS // max(variants[0].x.size, 1), 1)
    batches = (concatenate(variants[start : start + step]) for start in range(0, len(variants), step))
    return np.split(np.concatenate([predictor.predict(batch) for batch in batches]), len(variants))


def _additive_part(model: Model, rows: Dataset, first: Floats, second: Floats, neither: Floats) -> Floats:
    """The scores if two modes did not interact, from those without the first, the second and both."""
    encoder = model.encoder
    if not model.predictor.multiplies or encoder.likelihood.link_name == "log":
        return first + second - neither
    # The scores are standardised means, whose effects multiply.
    first, second, neither = (encoder.restore(each, rows.tasks) for each in (first, second, neither))
    means = first * np.divide(second, neither, out=np.ones(len(rows)), where=neither > 0)
    return (means - encoder.restore(0 * means, rows.tasks)) / np.maximum(
        encoder.target_scale(rows.tasks), 1e-300
    )
