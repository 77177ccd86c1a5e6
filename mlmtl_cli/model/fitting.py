"""Fitting a Model to a table, and extending one to new levels."""

import json
import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from mlmtl_cli.core import progress
from mlmtl_cli.core.arrays import Floats, distinct_rows
from mlmtl_cli.core.dataset import Dataset, concatenate
from mlmtl_cli.core.deferred import Deferred
from mlmtl_cli.core.errors import FitError, InputError
from mlmtl_cli.core.likelihoods import get_likelihood
from mlmtl_cli.core.limits import Limit, Limits, find_limits
from mlmtl_cli.core.memory import give_back
from mlmtl_cli.core.threads import blas_threads, cores, read_ahead, side_by_side, using_cores
from mlmtl_cli.methods import all_methods, get_method
from mlmtl_cli.methods.base import Context, Method, Params, Trained
from mlmtl_cli.model.assessing import held_out_accuracy, training_error, validation_error
from mlmtl_cli.model.cautions import find_ranges
from mlmtl_cli.model.describing import with_files, with_joined
from mlmtl_cli.model.explain.importance import measure_importance
from mlmtl_cli.model.fitted import Model, Record
from mlmtl_cli.model.holidays import named_holidays
from mlmtl_cli.model.overview import overview_of
from mlmtl_cli.model.period_totals import by_period, later_by_period
from mlmtl_cli.model.rows import LoadedRows, load_chunks, load_table
from mlmtl_cli.model.series_checks import checked_series, with_own_dates
from mlmtl_cli.model.settings import Settings, choose_method, parse_params
from mlmtl_cli.model.stream import Counted, reduce_chunks
from mlmtl_cli.predictors.distribution import Distribution
from mlmtl_cli.predictors.forecast import Forecast
from mlmtl_cli.predictors.shocks import Shocks
from mlmtl_cli.tables.encoding.encoder import Encoder
from mlmtl_cli.tables.encoding.learning import fit_encoder, with_leak_warnings
from mlmtl_cli.tables.encoding.marks import Notes
from mlmtl_cli.tables.reading.reader import chunk_rows
from mlmtl_cli.tables.roles import Roles
from mlmtl_cli.tables.table import Table
from mlmtl_cli.validation.splits import Plan, cross_validation

# Below either, the solvers' matrices are so small that BLAS threads spend longer waking than working.
THREADED_FEATURES, THREADED_WORK = 200, 2e9  # the work is rows × features²
THREADED_CELLS = 10_000  # with fewer, threads would only wait for Python's lock

WHOLE_ROWS = 2_000_000  # up to which a panel is fitted at once, and its model keeps the whole history
NAMED_WILD = 5
DEFERRED_CELLS = 5_000_000

Notify = Callable[[Encoder, Notes], None]


@dataclass(frozen=True, eq=False)
class _Prepared:
    plan: Plan
    data: Dataset  # all the rows, or a sample of a stream's validation rows
    notes: Notes
    rows: LoadedRows | None  # None for a stream
    encoder: Encoder
    blocks: Any = None  # the other series of a large panel, of which the rows are a sample

    @property
    def sample(self) -> Dataset | None:
        return None if self.rows else self.data


def fit_model(
    chunks: Iterable[Table],
    roles: Roles,
    settings: Settings,
    on_read: Notify | None = None,
    unlabelled: Sequence[Table] = (),
) -> Model:
    """Fit re-iterable `chunks`. `on_read` is called before the long part.

    `unlabelled` holds the rows that a transductive method will be asked to predict.
    """
    method = choose_method(settings, roles)
    chunks, timing = by_period(chunks, roles)
    counted, in_full = Counted(chunks), not settings.only_predicts
    loss = None if settings.loss == "auto" else settings.loss
    with using_cores(settings.jobs), progress.shown() if in_full else nullcontext(), ExitStack() as stack:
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
        encoder = with_files(encoder, settings.attributes)
        fixed, grids = parse_params(method, settings.params, len(encoder.shape))
        likelihood, is_open = encoder.likelihood, loss is None and not encoder.classes
        context = Context(
            likelihood,
            settings.seed,
            intercept=settings.preprocess,
            open_likelihood=is_open,
            assesses=in_full,
            traces=in_full,
        )
        if asked := [encoder.encode(table, with_target=False).data for table in unlabelled]:
            context = replace(context, unlabelled=concatenate(asked))
        prepared = _prepare(counted, replace(encoder, timing=timing), method, settings, stack)
        encoder, plan = with_leak_warnings(prepared.encoder, prepared.data), prepared.plan
        context = replace(context, holidays=named_holidays(encoder, prepared.data))
        if on_read is not None:
            with progress.hidden():
                on_read(encoder, prepared.notes)

        width = len(encoder.feature_names)
        is_large = width >= THREADED_FEATURES and len(plan.final) * width**2 >= THREADED_WORK
        if len(plan.final) * (width + len(encoder.shape)) < THREADED_CELLS:
            stack.enter_context(using_cores(1))
        with blas_threads(cores() if is_large else 1):
            progress.report(f"fitting {method.name}")
            context = replace(context, likelihood=method.likelihood_for(prepared.data, context))
            learned = {name: getattr(context.likelihood, name) for name in likelihood.learned}
            encoder = replace(encoder, loss_parameters=learned)
            trained = method.train(plan, fixed, grids, context)
            record = _record(method, trained, fixed, encoder, context, len(plan.final))
            limits = _limits(trained, prepared.data, context)
            model = Model(
                encoder, trained.fit.predictor.storable(), plan.final.observed, None, record, limits
            )
            if trained.fit.explain and context.assesses:
                explaining = _when_asked(trained.fit.explain, plan, "estimating the effects")
                model = replace(model, explaining=explaining)
            ranges = find_ranges(prepared.data) if prepared.rows and settings.intervals else ()
            model = replace(model, history=trained.fit.history, ranges=ranges)
            if in_full:
                read = counted.files, plan.final, prepared.rows or prepared.data, counted.rows
                survey = partial(overview_of, encoder, model.predictor, *read)
                model = replace(model, surveying=_when_asked(survey, plan, "summing up the table"))
            progress.report("measuring the errors")
            model = _assessed(model, method, trained, prepared, context, settings.intervals)
        if prepared.blocks is None:
            return model
        assert trained.for_blocks is not None
        block_fit = trained.for_blocks()
        del trained  # the workers need the memory of its backtests
        return prepared.blocks.completed(model, block_fit)


def _when_asked(work: Callable[[], Any], plan: Plan, step: str) -> Any:
    """Many callers only predict, so `work` waits. A long table is not kept in memory for that, though."""
    if (plan.final.n_features + len(plan.final.shape)) * len(plan.final) <= DEFERRED_CELLS:
        return Deferred(work)
    progress.report(step)
    give_back()
    return Deferred(work).value


def _prepare(
    counted: Counted, encoder: Encoder, method: Method, settings: Settings, stack: ExitStack
) -> _Prepared:
    """The table as rows, or as statistics if it is long and they will do."""
    chunks, seed = counted.source, settings.seed
    streams = method.takes_stats(encoder.likelihood) and not encoder.roles.views
    if counted.chunks == len(counted.files) > 1:  # several short files are fitted as one would be
        streams &= counted.rows > chunk_rows(len(encoder.feature_names))
    if streams and counted.chunks == 1:
        chunks = _pieces(next(iter(chunks)), encoder)
        streams = len(chunks) > 1
    if streams:
        reduced = reduce_chunks(chunks, encoder, seed, counted.rows)
        return _Prepared(reduced.plan, reduced.sample, reduced.notes, None, encoder)
    chunks = [next(iter(chunks))] if counted.chunks == 1 else chunks

    def loaded(encoder: Encoder) -> LoadedRows:
        if counted.chunks == 1:
            return load_table(next(iter(chunks)), encoder)
        return load_chunks(chunks, encoder, counted.rows)

    blocks = None
    if method.name == "auto" and encoder.time and not encoder.classes and counted.rows > WHOLE_ROWS:
        from mlmtl_cli.model.large_panels import Blocks  # loads the solvers

        blocks = Blocks.written(chunks, encoder, counted.rows, settings.scheduler, stack)
    rows = blocks.sample if blocks else loaded(encoder)
    if (
        method.takes_attributes
        and not encoder.time
        and (described := with_joined(encoder, rows, chunks)) is not encoder
    ):
        del rows
        encoder, rows = described, loaded(described)
    if method.forecasts:
        rows, encoder = checked_series(rows, encoder, min(counted.files))
    is_reduced = method.takes_stats(encoder.likelihood) and rows.data.groups is None
    return _Prepared(
        cross_validation(rows.data, seed, is_reduced), rows.data, rows.notes, rows, encoder, blocks
    )


def _limits(trained: Trained, data: Dataset, context: Context) -> Limits:
    """A method that finds none of its own predicts as its objective says, unless the user gave a range."""
    if context.likelihood.classifies:
        return (Limit(),) * len(data.schema.targets if data.schema else [0])
    if trained.limits:
        return trained.limits
    is_given, limits = bool(data.schema and data.schema.range), find_limits(data)
    has_log_link = context.likelihood.link_name == "log"
    return tuple(replace(each.with_log_link() if has_log_link else each, binds=is_given) for each in limits)


def _record(
    method: Method, trained: Trained, fixed: Params, encoder: Encoder, context: Context, rows: int
) -> Record:
    fit, roles = trained.fit, encoder.roles
    held_out = "the latest rows" if roles.time else f"held-out {'groups' if roles.group else 'rows'}"
    held_out = (fit.predictor.validation_words or [held_out])[0]
    return Record(
        method=method.name,
        loss=context.likelihood.name,
        seed=context.seed,
        transfers=method.transfers,
        params=as_json(dict(trained.params)),
        given=sorted(name for name, value in fixed.items() if value != "tune"),
        rows=rows,
        stop=fit.stop.value,
        iterations=int(fit.iterations),
        converged=fit.converged,
        objective=as_json(fit.objective),
        gap=as_json(fit.gap),
        validation_split=held_out,
    )


def _assessed(
    model: Model, method: Method, trained: Trained, prepared: _Prepared, context: Context, fully: bool
) -> Model:
    """`model` with its errors and, if `fully`, with intervals and importance, which take further fits."""
    plan, sample = trained.plan or prepared.plan, prepared.sample
    trained = method.assessed(trained, plan, context, sample) if fully else trained

    def distribution() -> tuple[Distribution | None, Shocks | None]:
        if not fully or trained.predictions is None:
            return None, None
        from mlmtl_cli.validation.calibration import calibrate, class_shocks  # loads numba

        final = prepared.plan.final
        if (
            isinstance(final, Dataset)
            and (tasks := model.predictor.own_tasks(final.tasks)) is not final.tasks
        ):
            final = replace(final, tasks=tasks)
        if model.classifies:
            return None, class_shocks(trained.predictions, final)
        return calibrate(trained.predictions, final, model.limits, context)

    def errors() -> dict[str, Any]:
        pairs = zip(trained.held_out, plan.holdouts if trained.held_out else (), strict=False)
        folds = [*((fit.predictor, each.valid.rows or prepared.data) for fit, each in pairs), *trained.folds]
        found: dict[str, Any] = {"validation_error": validation_error(model, trained.validation, folds)}
        if trained.doubted is not None and prepared.rows:
            found["wild"] = _doubt_warning(model, trained.doubted, prepared.rows)
        if fully and trained.predictions is not None:
            found["accuracy"] = held_out_accuracy(model, trained, plan, sample)
            importance = partial(measure_importance, model, folds)
            found["importance"] = _when_asked(importance, prepared.plan, "measuring importance")
        return found

    error = training_error(model, prepared.plan.final, method.takes_stats(context.likelihood))
    if not math.isfinite(error):
        raise FitError(f"{method.name} diverged, so there is no model. Try a larger penalty.")
    calibrated, found = side_by_side(distribution, errors)
    return replace(
        model,
        intervals=calibrated[0],
        shocks=calibrated[1],
        record=replace(model.record, training_error=error, **found),
    )


def _doubt_warning(model: Model, doubted: Floats, rows: LoadedRows) -> str:
    wild = np.argsort(-np.abs(doubted), kind="stable")[: np.count_nonzero(doubted)]
    named = rows.data.take(wild[:NAMED_WILD])
    targets = np.array(model.encoder.roles.targets)[named.tasks[:, -1] % len(model.encoder.roles.targets)]
    cells = zip(wild, targets.tolist(), model.encoder.totals(named.y, named), strict=False)
    places = "; ".join(f"{rows.place(row)}: {name!r} is {value:.6g}" for row, name, value in cells)
    more = f" (and {len(wild) - NAMED_WILD:,} more)" if len(wild) > NAMED_WILD else ""
    return (
        f"{places}{more}. That is far from what similar rows suggest, and nothing like it recurs, so the fit "
        "used a nearer value. The stated errors still count it in full. Correct the cell if it is a mistake."
    )


def extend_model(model: Model, table: Table) -> tuple[Model, list[str]]:
    """A model that also knows the new levels of `table`, and notes on the rows that were read."""
    record = model.record
    method = get_method(record.method)
    if not method.extends:
        able = ", ".join(other.name for other in all_methods() if other.extends)
        raise InputError(f"a model of {method.name} cannot be extended. Fit one that can: {able}.")
    encoder = model.encoder.with_levels_of(table)
    tables = list(later_by_period([table], model, all_series=False))
    rows = load_chunks(tables, encoder, sum(map(len, tables)))
    data, notes = rows.data, [*rows.notes.lines(), *tables[0].notes[len(table.notes) :]]
    is_new = (data.tasks - model.encoder.shape).max(axis=1) >= 0
    if not is_new.any():
        raise InputError(
            f"{table.name}: no row with a target has a new level of {' or '.join(encoder.roles.tasks)}. "
            "To learn from more rows of known levels, fit again on all the rows."
        )
    if known := int((~is_new).sum()):
        notes.append(f"{known:,} row(s) of known levels left out, since their predictions stay as they are")
    data = data.take(is_new)
    if isinstance(model.predictor, Forecast):
        encoder = with_own_dates(encoder, data, model.predictor.calendar)
    context = Context(encoder.likelihood, record.seed, intercept=encoder.preprocess)
    params = {name: tuple(each) if isinstance(each, list) else each for name, each in record.params.items()}
    with using_cores(None):
        predictor = method.extend(model.predictor, data, params, context).storable()
        if not np.isfinite(predictor.predict(data)).all():
            raise FitError(f"{method.name} diverged on the new rows, so there is no model.")
    seen = distinct_rows(np.concatenate([model.seen, data.observed]))[0]
    means, own = (
        encoder.likelihood.mean(predictor.predict(data)),
        replace(data, tasks=predictor.own_tasks(data.tasks)),
    )
    clues, earlier = predictor.error_clues(data, means), record.rows + record.extension_rows
    intervals = model.intervals and model.intervals.extended(own, means, clues, earlier)
    shocks = model.shocks and model.shocks.extended(own.tasks)
    record = replace(record, extension_rows=record.extension_rows + len(data))
    return replace(
        model,
        encoder=encoder,
        predictor=predictor,
        seen=seen,
        intervals=intervals,
        shocks=shocks,
        record=record,
    ), notes


def as_json(value: Any) -> Any:
    """`value` with tuples and NumPy values as plain lists and numbers."""
    return json.loads(json.dumps(value, default=lambda each: each.tolist()))


def _pieces(table: Table, encoder: Encoder) -> list[Table]:
    """A large table in memory, cut up like a file if its tasks' statistics are smaller than its rows."""
    width = len(encoder.feature_names)
    step = chunk_rows(width, 0.5)
    if len(table) <= 2 * step or math.prod(encoder.shape) * width > 2 * step:
        return [table]
    return table.pieces(step)
