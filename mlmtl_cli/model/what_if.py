"""What a change to some columns does to the expected target, on average over groups of rows."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import NormalDist

import numpy as np
import pandas as pd

from mlmtl_cli.core.arrays import Floats, Ints, Mask, find_rows, scramble, sum_by
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.model.changes import Changes
from mlmtl_cli.model.drawing import level_keys
from mlmtl_cli.model.fitted import Model, Predictions, check_level
from mlmtl_cli.model.sums import Grouping, outputs_of
from mlmtl_cli.predictors.additive import Additive
from mlmtl_cli.predictors.forecast import Forecast
from mlmtl_cli.solvers.additive.working import NODES, SHARES
from mlmtl_cli.tables.table import Table

PIECE_ROWS, SIGNS = 2**14, 32
NO_BOUNDS = (
    "this model holds no standard errors, so the change has no bounds. Fit again with auto, effects or bayes."
)
WHOLE_FORECASTS = "rows open or close, so whole forecasts change; predict --sum-by gives their bounds"


def has_bounds(model: Model) -> bool:
    return model.explanation is not None and model.explanation.models[0].terms[0].doubts is not None


def what_if(
    model: Model, chunks: Iterable[Table], changes: Changes, versus: Changes, by: Sequence[str], level: float
) -> pd.DataFrame:
    """The change is that of the predictions. Its bounds come from the model that gives the effects."""
    check_level(level)
    if not changes.each:
        raise InputError("nothing is changed. Give a column a value or a step, such as price=-10%.")
    groups, totals, cautions = Grouping(model, by), None, dict[int, dict[str, None]]()
    for table in (
        piece for chunk in chunks for piece in model.encoder.prepared(chunk).pieces(PIECE_ROWS) if len(piece)
    ):
        before = model.predict(versus.applied(table))
        assert before.encoded is not None
        after = model.predict(changes.applied(table), unchanged=before.encoded.data.x)
        group = groups.add(table)
        values = np.stack(
            [np.ones_like(before.scores), outputs_of(model, before), outputs_of(model, after)], axis=2
        )
        if has_bounds(model):
            values = np.concatenate([values, _explained(model, table, before, after, values[..., 1])], axis=2)
            switched = _opens_or_closes(model, before, after)
            values[switched, :, 3:] = np.nan
            for at in np.unique(group[switched]).tolist():
                cautions.setdefault(at, {})[WHOLE_FORECASTS] = None
        if totals is None:
            totals = np.zeros((len(groups), *values.shape[1:]))
        elif len(totals) < len(groups):  # doubled, so that many groups are not copied for each piece
            totals = np.pad(totals, [(0, len(groups)), (0, 0), (0, 0)])
        present, position = np.unique(group, return_inverse=True)
        totals[present] += sum_by(position, values, len(present))
        for texts, codes in before.cautions(), after.cautions():
            for at, code in np.unique(np.column_stack([group, codes])[codes > 0], axis=0).tolist():
                cautions.setdefault(at, {}).update(dict.fromkeys(texts[code].split("; ")))
    if totals is None:
        raise InputError("the table has no rows. Give the rows whose predictions are to be compared.")
    frames = [
        groups.frame(
            _named(model, output)
            | _columns(totals[: len(groups), output], level)
            | {"caution": ["; ".join(cautions.get(at, ())) for at in range(len(groups))]}
        )
        for output in range(totals.shape[1])
    ]
    return pd.concat(frames, ignore_index=True)


def _named(model: Model, output: int) -> dict[str, object]:
    encoder = model.encoder
    return {encoder.mode_names[-1]: encoder.outputs[output]} if len(encoder.outputs) > 1 else {}


def _columns(totals: Floats, level: float) -> dict[str, object]:
    means = totals[:, 1:] / totals[:, :1]
    before, after, change = means[:, 0], means[:, 1], means[:, 1] - means[:, 0]
    lower = upper = np.full(len(totals), np.nan)
    if means.shape[1] > 2:
        unbiased, reach = (
            means[:, 2],
            NormalDist().inv_cdf(0.5 + level / 2) * np.linalg.norm(means[:, 3:], axis=1),
        )
        # Where the two models disagree, as when trees found what the terms cannot, either may be right.
        margin = np.minimum(np.abs(change - unbiased), reach)
        lower, upper = (
            np.minimum(unbiased - reach, change - margin),
            np.maximum(unbiased + reach, change + margin),
        )
    relative = np.divide(change, np.abs(before), out=np.full(len(totals), np.nan), where=before != 0)
    sides = {"rows": totals[:, 0].astype(np.int64), "before": before, "after": after, "change": change}
    return sides | {"lower": lower, "upper": upper, "relative_change": relative}


def _opens_or_closes(model: Model, before: Predictions, after: Predictions) -> Mask:
    """(rows,) The effects are those on open days, and know nothing of a forecast's own uncertainty."""
    assert before.encoded is not None and after.encoded is not None
    if not isinstance(model.predictor, Forecast) or (closures := model.predictor.closures) is None:
        return np.zeros(len(before.scores), dtype=bool)
    differs = closures.hold(before.encoded.data.x) != closures.hold(after.encoded.data.x)
    return differs.reshape(len(before.scores), -1)[:, 0]


def _explained(model: Model, table: Table, before: Predictions, after: Predictions, means: Floats) -> Floats:
    """(rows, outputs, 1 + J) the change that the explaining model expects, and what its doubts do to it.

    Where effects multiply, it starts from the `means` that were predicted before.
    """
    assert model.explanation is not None and before.encoded is not None and after.encoded is not None
    width, parts = len(model.explanation.models), []
    levels = [level_keys(model, table, mode) for mode in range(len(model.encoder.roles.tasks))]
    for output, additive in enumerate(model.explanation.models):
        rows = np.arange(output, len(before.encoded.data), width)
        old, new = (
            model.predictor.explained_rows(data.take(rows))
            for data in (before.encoded.data, after.encoded.data)
        )
        unknown = _unknown_slopes(additive, old, new, levels)
        first, second = _expected(model, additive, old, 0 * unknown), _expected(model, additive, new, unknown)
        multiplies = model.likelihood.link_name == "log"
        factor = means[:, [output]] / np.maximum(first[:, :1], 1e-300) if multiplies else 1.0
        parts.append((second - first) * factor)
    size = max(part.shape[1] for part in parts)
    return np.stack([np.pad(part, [(0, 0), (0, size - part.shape[1])]) for part in parts], axis=1)


def _unknown_slopes(additive: Additive, old: Dataset, new: Dataset, levels: list[Ints]) -> Floats:
    """(n, SIGNS) doubts about the change of score in units without rows, whose slopes may be any that their
    prior allows. Rows of one unit get the same random signs."""
    doubts = np.zeros((len(old), SIGNS))
    for number, term in enumerate(additive.task_terms[1:], 1):
        rows = np.flatnonzero(find_rows(term.units, old.tasks[:, term.index]) < 0)
        keys = np.full(len(rows), number)
        for mode in (each for each in term.index if each < len(levels)):
            keys = scramble(keys ^ scramble(levels[mode][rows]))
        sides = [data.take(rows) for data in (old, new)]
        before, after = (additive.basis.columns(data.x, term.columns, data=data) for data in sides)
        moves = (after - before) * np.sqrt(term.variances * additive.noise / SIGNS)
        doubts[rows] += moves @ _signs(term.columns) * _signs(keys)
    return doubts


def _signs(keys: Ints) -> Floats:
    return (scramble(keys + 1)[:, None] >> np.arange(SIGNS) & 1) * 2.0 - 1


def _expected(model: Model, additive: Additive, data: Dataset, further: Floats) -> Floats:
    """(n, 1 + J) in the user's units, and what each doubt, the `further` ones first, does to that."""
    scores, doubts, step = replace(additive, directions=()).predict(data), additive.doubts(data), 1e-4
    # A chance is nearer to a half, and responds differently, where its score is known only roughly.
    is_chance, spread = model.likelihood.link_name == "logit", np.linalg.norm(doubts, axis=1)
    points = list(zip(NODES, SHARES, strict=True)) if is_chance else [(0.0, 1.0)]

    def mean(scores: Floats) -> Floats:
        means = (
            model.link.to_target(scores, data.tasks) if model.link else model.encoder.likelihood.mean(scores)
        )
        return (1 + means) / 2 if model.classifies else model.encoder.totals(means, data)

    low, high = (
        np.sum([share * mean(scores + shift + node * spread) for node, share in points], axis=0)
        for shift in (-step, step)
    )
    return np.column_stack(
        [(low + high) / 2, ((high - low) / (2 * step))[:, None] * np.hstack([further, doubts])]
    )
