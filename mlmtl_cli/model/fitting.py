"""Fitting a Model to a table, and extending one to new levels."""

import json
import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from mlmtl_cli.core import progress
from mlmtl_cli.core.arrays import distinct_rows
from mlmtl_cli.core.dataset import Dataset, Sample, observed_tasks
from mlmtl_cli.core.errors import FitError, InputError
from mlmtl_cli.core.likelihoods import Huber, Likelihood, Squared, get_likelihood
from mlmtl_cli.core.threads import blas_threads, cores, read_ahead, using_cores
from mlmtl_cli.methods import all_methods, get_method
from mlmtl_cli.methods.base import Context, Method, Trained
from mlmtl_cli.methods.intervals import calibrate
from mlmtl_cli.model.fitted import Model, Record, class_probabilities
from mlmtl_cli.model.rows import load_chunks, load_table
from mlmtl_cli.model.settings import Settings, choose_method, parse_params
from mlmtl_cli.model.stream import Counted, reduce_chunks
from mlmtl_cli.predictors import LinearPredictor, Predictor
from mlmtl_cli.tables.encoding.encoder import Encoder
from mlmtl_cli.tables.encoding.learning import fit_encoder, with_leak_warnings
from mlmtl_cli.tables.encoding.marks import Notes
from mlmtl_cli.tables.reading.reader import chunk_rows
from mlmtl_cli.tables.roles import Roles
from mlmtl_cli.tables.table import Table
from mlmtl_cli.validation.splits import Holdout, Plan, cross_validation

# Below either, the solvers' matrices are so small that BLAS threads spend longer waking than working.
THREADED_FEATURES, THREADED_WORK = 200, 2e9  # the work is rows × features²

Notify = Callable[[Encoder, Notes], None]


def fit_model(
    chunks: Iterable[Table],
    roles: Roles,
    settings: Settings,
    on_read: Notify | None = None,
) -> Model:
    """Fit re-iterable `chunks`. `on_read` is called before the long part."""
    method = choose_method(settings, roles)
    counted = Counted(chunks)
    loss = None if settings.loss == "auto" else settings.loss
    with using_cores(settings.jobs), progress.shown():
        progress.report("reading the table")
        encoder = fit_encoder(
            counted if isinstance(chunks, list) else read_ahead(counted),
            roles,
            preprocess=settings.preprocess,
            classify=None if loss is None else get_likelihood(loss).classifies,
            loss=loss or "squared",
            takes_codes=method.takes_categories,
            scale_weights="penalty" not in settings.params,  # their scale matters beside a given penalty
        )
        fixed, grids = parse_params(method, settings.params, len(encoder.shape))
        likelihood, is_open = encoder.likelihood, loss is None and not encoder.classes
        context = Context(likelihood, settings.seed, intercept=settings.preprocess, open_likelihood=is_open)
        takes_stats = method.takes_stats(likelihood)
        streams = likelihood.quadratic and _streams(method, encoder)
        if counted.chunks == len(counted.files) > 1:  # several short files are fitted as one would be
            streams &= counted.rows > chunk_rows(len(encoder.feature_names))
        if streams and counted.chunks == 1:
            chunks = _pieces(next(iter(chunks)), encoder)
            streams = len(chunks) > 1
        if streams:
            reduced = reduce_chunks(chunks, encoder, settings.seed, counted.rows)
            plan, data, sample, notes = reduced.plan, reduced.sample, reduced.sample, reduced.notes
            if method.needs_rows:
                holdouts = [Holdout(holdout.train, reduced.sample) for holdout in plan.holdouts]
                plan = Plan(plan.final, lambda: holdouts)
        else:
            is_whole = counted.chunks == 1
            rows = (
                load_table(next(iter(chunks)), encoder)
                if is_whole
                else load_chunks(chunks, encoder, counted.rows)
            )
            data, notes = rows.data, rows.notes
            plan, sample = cross_validation(data, settings.seed, takes_stats and data.groups is None), None
        encoder = with_leak_warnings(encoder, data)
        if on_read is not None:
            with progress.hidden():
                on_read(encoder, notes)

        width = len(encoder.feature_names)
        is_large = width >= THREADED_FEATURES and len(plan.final) * width**2 >= THREADED_WORK
        with blas_threads(cores() if is_large else 1):
            progress.report(f"fitting {method.name}")
            trained = method.train(plan, fixed, grids, context)
            predictor = trained.fit.predictor.storable()
            training_error = _training_error(predictor, plan.final, encoder, takes_stats)
            if not math.isfinite(training_error):
                raise FitError(f"{method.name} diverged, so there is no model. Try a larger penalty.")
            progress.report("measuring the errors")
            calibrates = settings.intervals and not likelihood.classifies and plan.holdouts
            intervals = calibrate(method, trained, plan, context, sample) if calibrates else None
    fit = trained.fit
    record = Record(
        method=method.name,
        loss=likelihood.name,
        seed=settings.seed,
        transfers=method.transfers,
        params=as_json(dict(trained.params)),
        given=sorted(name for name, value in fixed.items() if value != "tune"),
        rows=len(plan.final),
        stop=fit.stop.value,
        iterations=int(fit.iterations),
        converged=fit.converged,
        objective=as_json(fit.objective),
        gap=as_json(fit.gap),
        training_error=training_error,
        validation_error=_validation_error(trained, plan, encoder, likelihood),
        validation_split="the latest rows"
        if roles.time
        else f"held-out {'groups' if roles.group else 'rows'}",
    )
    return Model(encoder, predictor, observed_tasks(plan.final), intervals, record)


def extend_model(model: Model, table: Table) -> tuple[Model, list[str]]:
    """A model that also knows the new levels of `table`, and notes on the rows that were read."""
    record = model.record
    method = get_method(record.method)
    if not method.extends:
        able = ", ".join(other.name for other in all_methods() if other.extends)
        raise InputError(f"a model of {method.name} cannot be extended. Fit one that can: {able}.")
    encoder = model.encoder.with_levels_of(table)
    rows = load_table(table, encoder)
    data, notes = rows.data, rows.notes.lines()
    is_new = (data.tasks - model.encoder.shape).max(axis=1) >= 0
    if not is_new.any():
        raise InputError(
            f"{table.name}: no row with a target has a new level of {' or '.join(encoder.roles.tasks)}. "
            "To learn from more rows of known levels, fit again on all the rows."
        )
    if known := int((~is_new).sum()):
        notes.append(f"{known:,} row(s) of known levels left out, since their predictions stay as they are")
    data = data.take(is_new)
    context = Context(encoder.likelihood, record.seed, intercept=encoder.preprocess)
    params = {name: tuple(each) if isinstance(each, list) else each for name, each in record.params.items()}
    with using_cores(None):
        predictor = method.extend(model.predictor, data, params, context).storable()
        if not np.isfinite(predictor.predict(data)).all():
            raise FitError(f"{method.name} diverged on the new rows, so there is no model.")
    seen = distinct_rows(np.concatenate([model.seen, observed_tasks(data)]))[0]
    intervals = model.intervals and model.intervals.extended(data, record.rows + record.extension_rows)
    record = replace(record, extension_rows=record.extension_rows + len(data))
    return replace(
        model, encoder=encoder, predictor=predictor, seen=seen, intervals=intervals, record=record
    ), notes


def as_json(value: Any) -> Any:
    """`value` with tuples and NumPy values as plain lists and numbers."""
    return json.loads(json.dumps(value, default=lambda each: each.tolist()))


def _streams(method: Method, encoder: Encoder) -> bool:
    roles = encoder.roles
    related_rows = roles.group or roles.time or encoder.is_wide
    return not roles.views and (not related_rows if method.streams else not method.needs_rows)


def _pieces(table: Table, encoder: Encoder) -> list[Table]:
    """A large table in memory, cut up like a file if its tasks' statistics are smaller than its rows."""
    width = len(encoder.feature_names)
    step = chunk_rows(width, 0.5)
    if len(table) <= 2 * step or math.prod(encoder.shape) * width > 2 * step:
        return [table]
    return table.pieces(step)


def _training_error(predictor: Predictor, data: Sample, encoder: Encoder, reduced: bool) -> float:
    """The MSE of what `predict` gives, or its log loss."""
    if not isinstance(data, Dataset):
        return _mean_error(predictor, data, encoder, Squared())
    if reduced and isinstance(predictor, LinearPredictor) and data.weights is None and encoder.preprocess:
        # Statistics save a pass over the rows, unless the error is so small that they cancel.
        error = _mean_error(predictor, data.stats, encoder, Squared())
        if error > 1e-6 * np.max(encoder.target_scale(data.stats.tasks)) ** 2:
            return error
    if data.groups is not None:
        data = replace(data, groups=None)  # as in `predict`, where every row is of a new group
    scores, weights = predictor.predict(data), encoder.row_weights(data)
    if encoder.is_multiclass:
        own = class_probabilities(scores.reshape(-1, len(encoder.outputs))).ravel()[data.y > 0]
        return float(np.average(-np.log(np.maximum(own, 1e-300)), weights=weights[data.y > 0]))
    if encoder.classes:
        return float(np.average(encoder.likelihood.errors(data.y, scores), weights=weights))
    errors = encoder.totals(encoder.likelihood.mean(scores), data) - encoder.totals(data.y, data)
    return float(np.average(errors**2, weights=weights))


def _validation_error(trained: Trained, plan: Plan, encoder: Encoder, likelihood: Likelihood) -> float | None:
    if trained.validation is None or likelihood.classifies:
        return as_json(trained.validation)
    scales = encoder.target_scale(observed_tasks(plan.final))
    if np.ptp(scales) == 0:
        return float(trained.validation * np.max(scales) ** (1 if isinstance(likelihood, Huber) else 2))
    if not trained.held_out:
        return None
    errors = [
        _mean_error(fit.predictor, holdout.valid, encoder, likelihood)
        for fit, holdout in zip(trained.held_out, plan.holdouts, strict=True)
    ]
    return float(np.average(errors, weights=[len(holdout.valid) for holdout in plan.holdouts]))


def _mean_error(predictor: Predictor, data: Sample, encoder: Encoder, likelihood: Likelihood) -> float:
    """The mean of the likelihood's errors, in the targets' own units."""
    if isinstance(data, Dataset):
        scale = encoder.target_scale(data.tasks)
        errors = likelihood.errors(data.y * scale, predictor.predict(data) * scale)
        return float(np.average(errors, weights=data.weights))
    assert isinstance(predictor, LinearPredictor)
    weights, intercepts = predictor.coefficients(data.tasks)
    if intercepts.any():  # only with preprocessing, whose last column is the constant
        weights = np.column_stack([weights[:, :-1], weights[:, -1] + intercepts])
    errors = data.energy - np.einsum("td,td->t", weights, 2 * data.moment - data.apply(weights))
    total_weight = len(data) * (encoder.weight.mean / encoder.weight.scale if encoder.weight else 1.0)
    return max(float(np.sum(errors * encoder.target_scale(data.tasks) ** 2)), 0.0) / total_weight
