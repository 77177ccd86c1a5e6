"""What `fit` tells an analyst: how well the model predicts, what matters most, and any doubt."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from mlmtl_cli.model.explain.horizons import horizon_lines
from mlmtl_cli.model.explain.wording import aligned, number, paragraph, share, short
from mlmtl_cli.model.fitted import Model
from mlmtl_cli.validation.metrics import STATUS_WORDS, Errors, typical

SHOWN_TARGETS, SHOWN_IMPORTANT = 12, 5
WORTH_NAMING = 0.01  # the rise of the error without something
FEW_ROWS = 30
LINK_WORDS = {"log": "effects multiply", "logit": "effects multiply the odds", "identity": "effects add up"}


def what_was_fitted(model: Model) -> str:
    record, encoder = model.record, model.encoder
    sizes = encoder.shape[: len(encoder.shape) - encoder.is_multiclass]
    grid = " × ".join(
        f"{size:,} {short(name)}" for name, size in zip(encoder.mode_names, sizes, strict=False)
    )
    copies = encoder.shape[-1] if encoder.is_multiclass else 1
    extension = f", and {record.extension_rows // copies:,} more from extend" * bool(record.extension_rows)
    rows = model.overview.rows if model.overview else record.rows // copies
    return f"{rows:,} rows{extension}, in {len(model.seen) // copies:,} tasks ({grid})"


def how_it_was_fitted(model: Model) -> str:
    name, link = model.likelihood.name, model.likelihood.link_name
    if model.predictor.needs_time and name != model.encoder.loss:  # it chose a link, and no loss
        return f"{model.record.method}, a forecast ({LINK_WORDS[link]})"
    chosen = " chosen from the target" * (name != model.encoder.loss)
    chosen += "".join(f" with {key} {number(value)}" for key, value in model.encoder.loss_parameters.items())
    scaling = "" if model.encoder.preprocess else ", no preprocessing"
    return f"{model.record.method}, {name} loss{chosen} ({LINK_WORDS[link]}){scaling}"


def accuracy_title(model: Model) -> str:
    measure = "Log loss (lower is better)" if model.classifies else "Typical error (RMSE)"
    return f"{measure} on {model.record.validation_split}"


def accuracy_table(
    model: Model, named: Callable[[str], str] = short, cases: Mapping[str, str] = STATUS_WORDS
) -> list[list[str]]:
    """A header, and a row for each target and status. The first two columns hold words."""
    table = [["target", "", "this model", "baseline", "accuracy"]]
    for target, by_status in list(model.record.accuracy.items())[:SHOWN_TARGETS]:
        table += [
            [
                named(target) * model.encoder.is_wide,
                cases[status],
                number(typical(errors)),
                number(errors.get("baseline")),
                share(errors.get("accuracy")),
            ]
            for status, errors in by_status.items()
        ]
    return table


def baseline_words(model: Model) -> str:
    if not any("baseline" in errors for own in model.record.accuracy.values() for errors in own.values()):
        return ""
    if words := model.predictor.validation_words:
        return words[1]
    what = "share of each class" if model.classifies else "mean"
    return f"The baseline is each task's {what}, or for a task without rows the overall one."


def most_important(model: Model) -> list[dict[str, Any]]:
    return [each for each in model.record.importance if each["rise"] >= WORTH_NAMING]


def usual_status(model: Model, by_status: dict[str, Errors]) -> tuple[str, Errors]:
    """That of one more row like the training rows, with its errors. Most tasks may have a single row."""
    is_sparse = model.record.rows < 1.5 * len(model.seen) and len(by_status) > 1
    is_sparse &= not model.predictor.needs_time  # a time that is also a task column gives each row a task
    return next(each for each in by_status.items() if each[0] != "seen" or not is_sparse)


def doubts(model: Model) -> list[str]:
    record, found = model.record, []
    if record.wild:
        found.append(record.wild)
    for target, by_status in record.accuracy.items():
        errors = usual_status(model, by_status)[1]
        if typical(errors) > 0.99 * errors.get("baseline", math.inf) > 0:
            found.append(f"The model predicts {short(target)} no better than the baseline does.")
    if record.accuracy and record.rows < FEW_ROWS:
        found.append(f"With {record.rows} rows, these errors are themselves rough.")
    return found[:SHOWN_TARGETS]


def limit_words(model: Model) -> Iterator[str]:
    for name, limit in list(zip(model.encoder.roles.targets, model.limits, strict=True))[:SHOWN_TARGETS]:
        ends = [
            (words, end, why)
            for words, end, why in (
                ("at or above", limit.low, limit.why_low),
                ("at or below", limit.high, limit.why_high),
            )
            if end is not None
        ]
        of = f" of {short(name)}" * model.encoder.is_wide
        what = f"Predictions{of}" if limit.binds else f"Bounds and draws{of}"
        clauses = [f"{words} {end:,.12g}" + f", since {why}" * bool(why) for words, end, why in ends]
        if len(ends) == 2 and limit.why_low == limit.why_high:
            clauses = [f"between {limit.low:,.12g} and {clauses[1].removeprefix(ends[1][0] + ' ')}"]
        if clauses:
            yield f"{what} stay {', and '.join(clauses)}."


def summary_lines(model: Model) -> list[str]:
    lines = []
    if accuracy := model.record.accuracy:
        lines += ["", f"{accuracy_title(model)}:", *aligned(accuracy_table(model), 2)]
        if len(accuracy) > SHOWN_TARGETS:
            lines.append(
                f"  and {len(accuracy) - SHOWN_TARGETS:,} more targets, which `mlmtl inspect --json` lists"
            )
        lines += [f"  {words}"] if (words := baseline_words(model)) else []
        lines += horizon_lines(
            {name: accuracy[name].get("seen", {}) for name in list(accuracy)[:SHOWN_TARGETS]}
        )
    if important := most_important(model)[:SHOWN_IMPORTANT]:
        named = ", ".join(f"{short(each['name'])} {share(each['rise'], signed=True)}" for each in important)
        lines += ["", paragraph(f"What matters most, by how much the error rises without it: {named}.")]
    lines += ["", paragraph(limits)] if (limits := " ".join(limit_words(model))) else []
    return [*lines, *(paragraph(f"Doubt: {doubt}") for doubt in doubts(model))]
