"""What `fit`, `extend` and `inspect` say about a model."""

import re
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from mlmtl_cli.core.dataset import task_status
from mlmtl_cli.model.explain.effect_words import effect_lines
from mlmtl_cli.model.explain.summary import how_it_was_fitted, summary_lines, what_was_fitted
from mlmtl_cli.model.explain.wording import WIDTH
from mlmtl_cli.model.fitted import Model
from mlmtl_cli.predictors import LinearPredictor
from mlmtl_cli.tables.writing import Columns, labels, status_labels

SHOWN_FEATURES = 30
SHOWN_LEVELS = 10


def fit_lines(model: Model, *, with_solver: bool = False) -> list[str]:
    record, encoder = model.record, model.encoder
    lines = [("method", how_it_was_fitted(model)), ("rows", what_was_fitted(model))]
    if encoder.classes:
        which = "" if encoder.is_multiclass else f"; the probability is of {encoder.classes[1]}"
        lines.append(("classes", ", ".join(encoder.classes) + which))
    for name, value in record.params.items():
        lines.append((name, f"{_text(value)} ({'given' if name in record.given else 'chosen'})"))
    if with_solver:
        lines += _detail_lines(_details(model), encoder.mode_names)
        lines.append(("convergence", _convergence(model)))
    validation = "not measured: no rows were held out"
    if record.validation_error is not None:
        validation = f"{record.validation_error:.6g} (on {record.validation_split})"
    lines.append((f"validation {encoder.likelihood.error_name}", validation))
    lines.append((f"training {'log loss' if model.classifies else 'MSE'}", f"{record.training_error:.8g}"))
    width = max(len(name) for name, _ in lines) + 1
    return [
        textwrap.fill(
            text,
            WIDTH,
            initial_indent=f"{name and name + ':':<{width}} ",
            subsequent_indent=" " * (width + 3),
            break_on_hyphens=False,
        )
        for name, text in lines
    ] + summary_lines(model)


def inspection_lines(model: Model) -> list[str]:
    lines = [*model.encoder.describe(), "", *fit_lines(model, with_solver=True), *effect_lines(model)]
    if model.explanation is None and (summary := _weight_summary(model)):
        shown = list(summary.items())[:SHOWN_FEATURES]
        width = max(len(name) for name, _ in shown)
        lines += [
            "",
            "Weights over the tasks with rows, in the columns' own units (--weights lists each task):",
        ]
        lines.append(" " * width + "".join(f"{name:>12}" for name in shown[0][1]))
        lines += [
            f"{name:<{width}}" + "".join(f"{each:>12.4g}" for each in row.values()) for name, row in shown
        ]
        if len(summary) > len(shown):
            lines.append(f"and {len(summary) - len(shown):,} more")
    return lines


def extension_lines(before: Model, after: Model) -> Iterator[str]:
    for name, known, levels in zip(
        after.encoder.mode_names, before.encoder.shape, after.encoder.levels, strict=True
    ):
        if new := levels[known:]:
            more = ", …" if len(new) > SHOWN_LEVELS else ""
            yield f"{len(new):,} new level(s) of {name}: {', '.join(new[:SHOWN_LEVELS])}{more}"
    yield f"learned from {after.record.extension_rows - before.record.extension_rows:,} row(s)"


def facts(model: Model) -> dict[str, Any]:
    encoder, details = model.encoder, _details(model)
    return {
        **asdict(model.record),
        "validation_metric": encoder.likelihood.error_name,
        "likelihood": model.likelihood.name,
        "likelihood_parameters": dict(encoder.loss_parameters),
        "link": model.likelihood.link_name,
        "ranks": details.get("ranks"),
        "penalty": model.record.params.get("penalty"),
        "details": details,
        "preprocess": encoder.preprocess,
        "limits": dict(zip(encoder.roles.targets, map(asdict, model.limits), strict=True)),
        "has_intervals": model.intervals is not None,
        "columns": asdict(encoder.roles),
        "classes": encoder.classes or None,
        "seen_tasks": len(model.seen),
        "levels": dict(zip(encoder.mode_names, encoder.levels, strict=True)),
        "weights": _weight_summary(model),
    }


def weight_columns(model: Model) -> Columns:
    """A row for each task: its levels, its status, its intercept, and the weight of each feature."""
    tasks, encoder = model.listed_tasks(), model.encoder
    modes = zip(encoder.mode_names, encoder.levels, tasks.T, strict=True)
    columns = [(name, labels(levels, codes)) for name, levels, codes in modes]
    columns.append(("task_status", status_labels(task_status(model.seen, tasks))))
    return _distinct([*columns, *_coefficient_columns(model, tasks)])


def _coefficient_columns(model: Model, tasks: Any) -> Columns:
    weights, intercepts = model.coefficients(tasks)
    names: Sequence[str] = model.encoder.feature_names[: weights.shape[1]]
    return _distinct([("intercept", intercepts), *zip(names, weights.T, strict=True)])


def _distinct(columns: Columns) -> Columns:
    named: dict[str, Any] = {}
    for name, values in columns:
        while name in named:
            name += " (feature)"
        named[name] = values
    return list(named.items())


def _weight_summary(model: Model) -> dict[str, dict[str, float]]:
    if not isinstance(model.predictor, LinearPredictor):
        return {}
    return {
        name: dict(
            zip(("lowest", "median", "highest"), np.quantile(values, [0, 0.5, 1]).tolist(), strict=True)
        )
        for name, values in _coefficient_columns(model, model.seen)
    }


def _details(model: Model) -> dict[str, Any]:
    """What the predictor says of itself. The variances are the explanation's: an interaction drains them."""
    details = model.predictor.describe()
    if model.explanation is None:
        return details
    for member in details.get("members", {}).values():
        member.pop("variance_shares", None)
    shares = [each.describe()["variance_shares"] for each in model.explanation.models]
    by_output = dict(zip(model.encoder.outputs, shares, strict=True))
    return details | {"variance_shares": by_output if len(shares) > 1 else shares[0]}


def _detail_lines(details: Mapping[str, Any], mode_names: Sequence[str]) -> Iterator[tuple[str, str]]:
    """A line for each fact. Facts that have parts with parts get a line for each, under one name."""
    columns = {f"mode {number}": name for number, name in enumerate(mode_names, 1)}

    def title(name: str) -> str:
        return "ranks used" if name == "ranks" else name.replace("_", " ")

    def texts(value: Any, name: Callable[[str], str]) -> Iterator[str]:
        if isinstance(value, Mapping) and any(isinstance(each, Mapping) for each in value.values()):
            yield from (
                f"{name(part)}: {text}" for part, each in value.items() for text in texts(each, title)
            )
        elif value != {}:
            yield re.sub(r"\bmode \d+", lambda mode: columns.get(mode[0], mode[0]), _text(value))

    for fact, value in details.items():
        for at, text in enumerate(texts(value, str)):
            yield "" if at else title(fact), text


def _convergence(model: Model) -> str:
    record = model.record
    if record.stop == "exact":
        return "solved exactly"
    if record.stop == "sampled":
        return f"sampled, {record.iterations:,} sweep(s)"
    gap = "" if record.gap is None else f", relative duality gap {record.gap:.1e}"
    objective = "" if record.objective is None else f", objective {record.objective:.8g}"
    return (
        f"{'' if record.converged else 'NOT '}converged in {record.iterations:,} iteration(s){objective}{gap}"
    )


def _text(value: Any) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{name} {_text(each)}" for name, each in value.items())
    if isinstance(value, list | tuple):
        return ", ".join(map(_text, value))
    return f"{value:.4g}" if isinstance(value, float) else str(value)
