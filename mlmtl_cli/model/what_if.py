"""What a change to some columns does to the expected target, on average over groups of rows."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import NormalDist

import numpy as np
import pandas as pd

from mlmtl_cli.core.arrays import Floats, sum_by
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.model.changes import Changes
from mlmtl_cli.model.fitted import Model, Predictions, check_level
from mlmtl_cli.model.sums import Grouping, outputs_of
from mlmtl_cli.predictors.additive import Additive
from mlmtl_cli.tables.table import Table

PIECE_ROWS = 2**14
NO_BOUNDS = (
    "this model holds no standard errors, so the change has no bounds. Fit again with auto, effects or bayes."
)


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
            values = np.concatenate(
                [
                    values,
                    _explained(model, after, values[..., 1], before)
                    - _explained(model, before, values[..., 1], before),
                ],
                axis=2,
            )
        sums = sum_by(group, values, len(groups))
        if totals is not None:
            sums[: len(totals)] += totals
        totals = sums
        for texts, codes in before.cautions(), after.cautions():
            for at, code in np.unique(np.column_stack([group, codes])[codes > 0], axis=0).tolist():
                cautions.setdefault(at, {}).update(dict.fromkeys(texts[code].split("; ")))
    if totals is None:
        raise InputError("the table has no rows. Give the rows whose predictions are to be compared.")
    frames = [
        groups.frame(
            _named(model, output)
            | _columns(totals[:, output], level)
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


def _explained(model: Model, side: Predictions, means: Floats, before: Predictions) -> Floats:
    """(rows, outputs, 1 + J) the explaining model's expected targets, and what its doubts do to them.

    Where effects multiply, they start from the `means` that were predicted `before`.
    """
    assert model.explanation is not None and side.encoded is not None and before.encoded is not None
    width, parts = len(model.explanation.models), []
    for output, additive in enumerate(model.explanation.models):
        rows = np.arange(output, len(side.encoded.data), width)
        data = model.predictor.explained_rows(side.encoded.data.take(rows))
        values, slopes = _expected(model, additive, data)
        part = np.column_stack([values, slopes[:, None] * additive.doubts(data)])
        if model.likelihood.link_name == "log":
            first = model.predictor.explained_rows(before.encoded.data.take(rows))
            part *= (
                means[:, output]
                / np.maximum(values if side is before else _expected(model, additive, first)[0], 1e-300)
            )[:, None]
        parts.append(part)
    size = max(part.shape[1] for part in parts)
    return np.stack([np.pad(part, [(0, 0), (0, size - part.shape[1])]) for part in parts], axis=1)


def _expected(model: Model, additive: Additive, data: Dataset) -> tuple[Floats, Floats]:
    """(n,) in the user's units, with their slopes in the score."""
    scores, step, flattening = replace(additive, directions=()).predict(data), 1e-4, 1.0
    if model.likelihood.link_name == "logit":  # a level's own effect is known only roughly
        errors = [
            term.errors[:, 0]
            for term in additive.terms[1:]
            if term.columns[0] == 0 and term.errors is not None
        ]
        flattening = 1 / np.sqrt(1 + np.pi / 8 * sum(np.mean(each**2) for each in errors))

    def values(scores: Floats) -> Floats:
        scores = flattening * scores
        means = (
            model.link.to_target(scores, data.tasks) if model.link else model.encoder.likelihood.mean(scores)
        )
        return (1 + means) / 2 if model.classifies else model.encoder.totals(means, data)

    return values(scores), (values(scores + step) - values(scores - step)) / (2 * step)
