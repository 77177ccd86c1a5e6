"""A fit's errors in the user's units: on its training rows, and on held-out rows beside a baseline."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints, find_rows, sum_by
from mlmtl_cli.core.dataset import Dataset, Sample, Status
from mlmtl_cli.model.fitted import Model, class_probabilities
from mlmtl_cli.predictors import LinearPredictor, Predictor
from mlmtl_cli.validation.held_out import HeldOut
from mlmtl_cli.validation.metrics import Errors, Outcomes, typical
from mlmtl_cli.validation.splits import Plan, held_out_rows
from mlmtl_cli.validation.tuning import Trained

MOST_ROWS = 50_000  # of a longer table, the training error is that of a sample


def training_error(model: Model, data: Sample, reduced: bool) -> float:
    """The MSE of what `predict` gives, or its log loss. With `reduced`, the statistics are at hand."""
    encoder, rows = model.encoder, data.rows
    if rows is None:
        return _error_from_statistics(model, data)[0]
    is_clipped = any(limit.binds and (limit.low, limit.high) != (None, None) for limit in model.limits)
    if reduced and isinstance(model.predictor, LinearPredictor) and rows.weights is None and not is_clipped:
        # Statistics save a pass over the rows, unless the error is so small that they cancel.
        error, terms = _error_from_statistics(model, data)
        if error > 1e-7 * terms:
            return error
    block = len(encoder.outputs)
    if len(rows) > MOST_ROWS * block:
        lots = np.random.default_rng(0).random(len(rows))[np.arange(len(rows)) // block]
        rows = rows.take(np.flatnonzero(lots < MOST_ROWS * block / len(rows)))
    rows = rows if rows.groups is None else replace(rows, groups=None)  # as in `predict`
    outcomes = _outcomes(model, rows, model.predictor.predict(rows))
    return outcomes.mean(outcomes.losses)


def _error_from_statistics(model: Model, data: Sample) -> tuple[float, float]:
    """The error, and a bound on the terms that cancel in it."""
    assert isinstance(model.predictor, LinearPredictor)
    stats, weight = data.stats, model.encoder.weight
    weights, intercepts = model.predictor.coefficients(stats.tasks)
    if intercepts.any():  # only with preprocessing, whose last column is the constant
        weights = np.column_stack([weights[:, :-1], weights[:, -1] + intercepts])
    errors = stats.energy - np.einsum("td,td->t", weights, 2 * stats.moment - stats.apply(weights))
    terms = stats.energy + stats.traces * np.einsum("td,td->t", weights, weights)
    shares = model.encoder.target_scale(stats.tasks) ** 2 / len(stats)
    shares /= weight.mean / weight.scale if weight else 1.0
    return max(float(errors @ shares), 0.0), float(terms @ shares)


def validation_error(
    model: Model, tuned: float | None, folds: Sequence[tuple[Predictor, Dataset]]
) -> float | None:
    """The likelihood's mean error on the holdouts. `tuned` is what tuning found, in the units of y."""
    encoder, likelihood = model.encoder, model.encoder.likelihood
    scales = encoder.target_scale(model.seen)
    if tuned is not None and not (np.ptp(scales) or encoder.is_multiclass or encoder.exposure):
        return float(tuned * np.max(scales) ** (1 if likelihood.robust else 2))
    total = weight = 0.0
    for predictor, rows in folds:
        scores, scale = predictor.predict(rows), encoder.target_scale(rows.tasks)
        if model.classifies:
            outcomes = _outcomes(model, rows, scores)
            total, weight = (
                total + float(outcomes.row_weights @ outcomes.losses),
                weight + outcomes.row_weights.sum(),
            )
        else:
            total += float(rows.row_weights @ likelihood.errors(rows.y * scale, scores * scale))
            weight += encoder.row_weights(rows).sum()
    return float(total / weight) if weight else None


def held_out_accuracy(model: Model, trained: Trained, plan: Plan, sample: Dataset | None) -> dict[str, Any]:
    """The errors for each target and status. `sample` holds the validation rows of a stream.

    `baseline` is the typical error of each task's mean or, for a task without rows, of the overall mean.
    A method may bring a better baseline as a second held-out score.
    """
    assert trained.predictions is not None
    held = trained.predictions.take(trained.predictions.is_stated)
    targets, accuracy = model.encoder.roles.targets, dict[str, dict[str, Errors]]()
    found = _outcomes(model, held.rows, held.scores[:, 0], held.status)
    for target, outcomes in (
        replace(found, horizon=held.horizons if held.horizons.any() else None).by_task(targets).items()
    ):
        accuracy[target] = {status: part.errors() for status, part in outcomes.by_status().items()}
        for errors in accuracy[target].values():
            errors.pop("coverage", None)
    for outcomes in _baselines(model, held, plan, sample):
        for target, own in outcomes.by_task(targets).items():
            for status, part in own.by_status().items():
                accuracy.get(target, {}).get(status, {})["baseline"] = typical(part.errors())
    return accuracy


def _baselines(model: Model, held: HeldOut, plan: Plan, sample: Dataset | None) -> list[Outcomes]:
    if held.scores.shape[1] > 1:
        held = held.take(~np.isnan(held.scores[:, 1]))
        return [_outcomes(model, held.rows, held.scores[:, 1], held.status)]
    link, data, width = model.encoder.likelihood.link, plan.final.rows, len(model.encoder.outputs)
    output = held.rows.tasks[:, -1] % width
    sums = sum_by(output, _weighted(held.rows), width)
    overall = sums[:, 0] / np.maximum(sums[:, 1], 1e-300)
    guesses = _outcomes(model, held.rows, link(overall[output]), held.status)
    baselines = [guesses.take(guesses.status != Status.SEEN)]
    if data is not None:
        (tasks, task), weighted = data.task_index, _weighted(data)
        masks = held_out_rows(data, model.record.seed)
        rows = np.concatenate([np.flatnonzero(mask) for mask in masks] or [np.arange(0)])
        sums = np.concatenate(
            [sum_by(task, weighted * ~mask[:, None], len(tasks))[task[mask]] for mask in masks] or [sums[:0]]
        )
        valid = replace(data, x=data.x[:, :0], views={}).take(rows)
    elif sample is not None and model.encoder.preprocess:
        stats, valid = plan.holdouts[0].train.stats, sample
        constant = np.broadcast_to(np.eye(1, stats.n_features, stats.n_features - 1), stats.moment.shape)
        sums = np.column_stack([stats.moment[:, -1], stats.apply(constant)[:, -1]])
        sums = np.vstack([sums, [0.0, 0.0]])[find_rows(stats.tasks, sample.tasks)]
    else:
        return baselines
    valid, sums = valid.take(sums[:, 1] > 0), sums[sums[:, 1] > 0]
    prior = 2.0 * model.classifies  # rows of the overall share, or one surprise would cost a task everything
    means = (sums[:, 0] + prior * overall[valid.tasks[:, -1] % width]) / (sums[:, 1] + prior)
    return [*baselines, _outcomes(model, valid, link(means))]


def _weighted(data: Dataset) -> Floats:
    return np.column_stack([data.y * data.row_weights, data.row_weights])


def _outcomes(model: Model, rows: Dataset, scores: Floats, status: Ints | None = None) -> Outcomes:
    encoder, weights = model.encoder, model.encoder.row_weights(rows)
    status = np.full(len(rows), Status.SEEN) if status is None else status
    if encoder.is_multiclass:
        # A holdout may hide only some of a row's classes, and such a row has no probabilities.
        classes = np.arange(len(encoder.outputs))
        blocks = np.flatnonzero(rows.tasks[: max(len(rows) - classes[-1], 0), -1] == 0)[:, None] + classes
        is_whole = (rows.tasks[blocks, -1] == classes).all(axis=1) & ((rows.y[blocks] > 0).sum(axis=1) == 1)
        blocks, first = blocks[is_whole], blocks[is_whole, 0]
        actual, chances = 1.0 * rows.y[blocks].argmax(axis=1), class_probabilities(scores[blocks])
        return Outcomes.of(actual, chances, 0 * first, weights=weights[first], status=status[first])
    target = rows.tasks[:, -1] % len(encoder.outputs)
    if model.classifies:
        return Outcomes(rows.y, scores, target, True, weights, status=status)
    return Outcomes(
        encoder.totals(rows.as_given().y, rows),
        model.means(scores, rows),
        target,
        weights=weights,
        status=status,
    )
