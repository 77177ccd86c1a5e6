"""One self-contained HTML page that explains a model."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from mlmtl_cli import __version__
from mlmtl_cli.core.arrays import Floats
from mlmtl_cli.core.files import atomic_path
from mlmtl_cli.model.explain import effect_words, page_charts, summary
from mlmtl_cli.model.explain.effect_words import Ranking, change, interval
from mlmtl_cli.model.explain.effects import Effects, Z
from mlmtl_cli.model.explain.wording import number, share, short, without_empty_columns
from mlmtl_cli.model.fitted import Model
from mlmtl_cli.tables.encoding.codes import Numbers
from mlmtl_cli.validation.metrics import STATUS_WORDS, typical

SHOWN_IMPORTANT, SHOWN_CURVES, SHOWN_TERMS, SHOWN_COLUMNS = 12, 6, 4, 60
LEVELS_AT_EACH_END = 8


def write_page(model: Model, path: Path) -> None:
    pages = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    text = pages.get_template("page.html").render(_content(model))
    with atomic_path(path) as partial:
        partial.write_text(text, encoding="utf-8")


def _content(model: Model) -> dict[str, Any]:
    encoder, outputs = model.encoder, Effects.of(model)
    targets, columns = encoder.roles.targets, encoder.describe()
    return {
        "title": f"A model of {', '.join(map(short, targets[:3]))}{' and more' * (len(targets) > 3)}",
        "tasks": " × ".join(map(short, encoder.roles.tasks)),
        "summary": _summary(model),
        "doubts": [*summary.doubts(model), *model.fit_warnings],
        "accuracy_title": summary.accuracy_title(model),
        "accuracy": without_empty_columns(summary.accuracy_table(model), 2),
        "baseline": summary.baseline_words(model),
        "importance": _importance(model),
        "forecasts": page_charts.forecasts(model),
        "outputs": [_output(effects, model) for effects in outputs[: effect_words.SHOWN_OUTPUTS]],
        "more_outputs": max(len(outputs) - effect_words.SHOWN_OUTPUTS, 0),
        "associations": effect_words.ASSOCIATIONS,
        "lacks_errors": effect_words.NEEDS_NEW_FIT if outputs and not outputs[0].has_errors else "",
        "maps": page_charts.level_maps(model),
        "columns": columns[:SHOWN_COLUMNS],
        "more_columns": max(len(columns) - SHOWN_COLUMNS, 0),
        "method": summary.how_it_was_fitted(model),
        "version": __version__,
    }


def _summary(model: Model) -> list[str]:
    sentences = [f"The model learned from {summary.what_was_fitted(model)}."]
    if len(model.record.accuracy) == 1:
        (by_status,) = model.record.accuracy.values()
        status, errors = summary.usual_status(model, by_status)
        found = f"its typical error is {number(typical(errors))}"
        if model.classifies:
            hits = (
                f"it names the right class {share(errors['accuracy'])} of the time, and "
                if "accuracy" in errors
                else ""
            )
            found = f"{hits}its log loss is {number(typical(errors))}"
        against = (
            f", against {number(errors['baseline'])} for a simple baseline" if "baseline" in errors else ""
        )
        sentences.append(f"For {STATUS_WORDS[status]}, {found} on {model.record.validation_split}{against}.")
    if names := [short(each["name"]) for each in summary.most_important(model)[:3]]:
        sentences.append(f"What matters most is {', then '.join(names)}.")
    return sentences


def _importance(model: Model) -> list[dict[str, Any]]:
    shown = model.record.importance[:SHOWN_IMPORTANT]
    largest = max([0.05, *(each["rise"] for each in shown)])
    return [
        {
            "name": short(each["name"]),
            "kind": each["kind"],
            "rise": share(max(each["rise"], 0), signed=True),
            "width": round(100 * max(each["rise"], 0) / largest, 1),
        }
        for each in shown
    ]


def _output(effects: Effects, model: Model) -> dict[str, Any]:
    rank = {each["name"]: at for at, each in enumerate(model.record.importance)}
    numbers = [
        code
        for code in dict.fromkeys(quantity.code for quantity in effects.quantities)
        if isinstance(code, Numbers) and code.low is not None and code.reading.kind != "boolean"
    ]
    numbers.sort(key=lambda code: rank.get(code.reading.name, len(rank)))
    found = (effect_words.ranking(term, LEVELS_AT_EACH_END) for term in effects.deviations)
    rankings = list(filter(None, found))[:SHOWN_TERMS]
    ends = np.concatenate([[0.0], *(_points(each).ravel() for each in rankings)])
    change_column = 2 if effects.link == "identity" else 4
    table = [[*row[:2], row[change_column], row[5]] for row in effect_words.effect_table(effects, model)]
    return {
        "subject": effect_words.subject(effects),
        "table": without_empty_columns(table, 2),
        "curves": page_charts.curves(effects, numbers[:SHOWN_CURVES]),
        "rankings": [_ranking(each, effects.link, ends.min(), np.ptp(ends) or 1.0) for each in rankings],
    }


def _points(ranking: Ranking) -> Floats:
    """(levels, 4) each interval's start, middle and end, and zero."""
    half = Z * np.nan_to_num(ranking.errors)
    return np.column_stack([ranking.estimates - half, ranking.estimates, ranking.estimates + half, 0 * half])


def _ranking(ranking: Ranking, link: str, start: float, span: float) -> dict[str, Any]:
    """Places are percentages of the width, on a scale that all of an output's rankings share."""
    places = (3 + 94 * (_points(ranking) - start) / span).round(1).tolist()
    decimals = max(2 - math.floor(math.log10(span)), 0)
    levels = [
        {
            "label": label,
            "rows": "" if np.isnan(rows) else f"{rows:,.0f}",
            "value": f"{value:+z,.{decimals}f}"
            if link == "identity" and decimals < 7
            else change(link, value),
            "interval": interval(link, value, error),
            "places": own,
        }
        for label, rows, value, error, own in zip(
            ranking.labels, ranking.rows, ranking.estimates, ranking.errors, places, strict=True
        )
    ]
    return {
        "name": ranking.name,
        "levels": levels,
        "gap_after": LEVELS_AT_EACH_END,
        "hidden": ranking.count - len(levels),
    }
