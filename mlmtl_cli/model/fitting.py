"""Fitting a Model to a table, and extending one to new levels."""

import json
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from mlmtl_cli.core.arrays import Floats, distinct_rows
from mlmtl_cli.core.dataset import Dataset, Sample, concatenate, observed_tasks
from mlmtl_cli.core.errors import FitError, InputError
from mlmtl_cli.core.likelihoods import Huber, Likelihood, Squared, get_likelihood
from mlmtl_cli.core.threads import blas_threads, overlapped, read_ahead
from mlmtl_cli.methods import all_methods, get_method
from mlmtl_cli.methods.base import Context, Method, Trained
from mlmtl_cli.methods.intervals import calibrate
from mlmtl_cli.model.fitted import Model, Record, reading_notes
from mlmtl_cli.model.settings import Settings, choose_method, parse_params
from mlmtl_cli.model.stream import Counted, reduce_chunks
from mlmtl_cli.predictors import LinearPredictor, Predictor
from mlmtl_cli.tables.encoding.encoder import Encoder
from mlmtl_cli.tables.encoding.learning import fit_encoder, with_leak_warnings
from mlmtl_cli.tables.reading.reader import chunk_rows
from mlmtl_cli.tables.roles import Roles
from mlmtl_cli.tables.table import Table
from mlmtl_cli.validation.splits import Holdout, Plan, cross_validation

# Below either, the solvers' matrices are so small that BLAS threads spend longer waking than working.
THREADED_FEATURES, THREADED_WORK = 200, 2e9  # the work is rows × features²

Notify = Callable[[Encoder, Mapping[str, int]], None]


def fit_model(
    chunks: Iterable[Table],
    roles: Roles,
    settings: Settings,
    weights: Floats | None = None,
    on_read: Notify | None = None,
) -> Model:
    """Fit re-iterable `chunks`. `weights` needs a single chunk. `on_read` is called before the long part."""
    method = choose_method(settings, roles)
    fixed, grids = parse_params(method, settings.params, len(roles.tasks) + (len(roles.targets) > 1))
    counted = Counted(chunks)
    classify = None if settings.loss is None else settings.loss == "logistic"
    with blas_threads(1):
        first_pass = counted if isinstance(chunks, list) else read_ahead(counted)
        encoder = fit_encoder(first_pass, roles, preprocess=settings.preprocess, classify=classify)
        likelihood = get_likelihood(settings.loss or ("logistic" if encoder.classes else "squared"))
        is_open = settings.loss is None and not encoder.classes
        context = Context(likelihood, settings.seed, intercept=settings.preprocess, open_likelihood=is_open)
        takes_stats = likelihood.quadratic and not method.needs_rows
        streams = likelihood.quadratic and weights is None and _streams(method, encoder)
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
            data, notes = _load_rows(chunks, encoder, weights, overlap=counted.chunks > 1)
            plan, sample = cross_validation(data, settings.seed, takes_stats and data.groups is None), None
        encoder = with_leak_warnings(encoder, data)
    if on_read is not None:
        on_read(encoder, notes)

    width = len(encoder.feature_names)
    is_large = width >= THREADED_FEATURES and len(plan.final) * width**2 >= THREADED_WORK
    with blas_threads(None if is_large else 1):
        trained = method.train(plan, fixed, grids, context)
        predictor = trained.fit.predictor.storable()
        training_error = _training_error(predictor, plan.final, encoder, likelihood, takes_stats)
        if not math.isfinite(training_error):
            raise FitError(f"{method.name} diverged, so there is no model. Try a larger penalty.")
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


def extend_model(model: Model, table: Table) -> tuple[Model, Counter[str]]:
    """A model that also knows the new levels of `table`, and notes on the rows that were read."""
    record = model.record
    method = get_method(record.method)
    if not method.extends:
        able = ", ".join(other.name for other in all_methods() if other.extends)
        raise InputError(f"a model of {method.name} cannot be extended. Fit one that can: {able}.")
    encoder = model.encoder.with_levels_of(table)
    data, notes = _load_rows([table], encoder)
    is_new = (data.tasks - model.encoder.shape).max(axis=1) >= 0
    if not is_new.any():
        raise InputError(
            f"{table.name}: no row with a target has a new level of {' or '.join(encoder.roles.tasks)}. "
            "To learn from more rows of known levels, fit again on all the rows."
        )
    notes["row(s) of known levels left out, since their predictions stay as they are"] = int((~is_new).sum())
    data = data.take(is_new)
    context = Context(get_likelihood(record.loss), record.seed, intercept=encoder.preprocess)
    params = {name: tuple(each) if isinstance(each, list) else each for name, each in record.params.items()}
    with blas_threads(1):
        predictor = method.extend(model.predictor, data, params, context).storable()
        if not np.isfinite(predictor.predict(data)).all():
            raise FitError(f"{method.name} diverged on the new rows, so there is no model.")
    seen = distinct_rows(np.concatenate([model.seen, observed_tasks(data)]))[0]
    intervals = model.intervals and model.intervals.extended(data, record.rows + record.extension_rows)
    record = replace(record, extension_rows=record.extension_rows + len(data))
    return Model(encoder, predictor, seen, intervals, record, model.estimator), notes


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


def _load_rows(
    chunks: Iterable[Table], encoder: Encoder, weights: Floats | None = None, overlap: bool = False
) -> tuple[Dataset, Counter[str]]:
    parts, notes = [], Counter[str]()
    apply: Any = overlapped if overlap else map
    for encoded in apply(lambda chunk: encoder.encode(chunk, with_target=True), chunks):
        parts.append(
            encoded.data if weights is None else replace(encoded.data, weights=weights[encoded.rows])
        )
        notes.update(reading_notes(encoded))
    return concatenate(parts), notes


def _training_error(
    predictor: Predictor, data: Sample, encoder: Encoder, likelihood: Likelihood, reduced: bool
) -> float:
    if not isinstance(data, Dataset):
        return _mean_error(predictor, data, encoder, likelihood)
    if reduced and isinstance(predictor, LinearPredictor) and data.weights is None and encoder.preprocess:
        # Statistics save a pass over the rows, unless the error is so small that they cancel.
        error = _mean_error(predictor, data.stats, encoder, likelihood)
        if error > 1e-6 * np.max(encoder.target_scale(data.stats.tasks)) ** 2:
            return error
    if data.groups is not None:
        data = replace(data, groups=None)  # as in `predict`, where every row is of a new group
    return _mean_error(predictor, data, encoder, Squared() if isinstance(likelihood, Huber) else likelihood)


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
    return max(float(np.sum(errors * encoder.target_scale(data.tasks) ** 2)), 0.0) / len(data)
