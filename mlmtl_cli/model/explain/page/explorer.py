"""What a reader can look up: levels, tasks and their grid, or a forecast's series."""

from typing import Any

import numpy as np

from mlmtl_cli.core.arrays import Floats
from mlmtl_cli.model.explain.effects import Effects
from mlmtl_cli.model.explain.page import headline
from mlmtl_cli.model.explain.page.assumed import Assumed, assumptions
from mlmtl_cli.model.explain.page.figures import MOST_OUTPUTS, Room, digits_for, with_bounds
from mlmtl_cli.model.explain.page.levels import Column, level_columns
from mlmtl_cli.model.explain.page.series import Forecasts, forecasts
from mlmtl_cli.model.explain.page.tasks import Tasks, grid_of, level_averages, listed_tasks
from mlmtl_cli.model.explain.wording import in_full
from mlmtl_cli.model.fitted import Model

SHOWN_ASSUMED = 12


def explorer(model: Model, effects: list[Effects], room: Room) -> dict[str, Any]:
    """`data` is for the scripts, and the rest for the template."""
    columns, is_forecast = level_columns(model, effects, room), model.predictor.needs_time
    ahead = forecasts(model, columns, room) if is_forecast else None
    assumed = [] if is_forecast else assumptions(model, model.encoder.needed_columns)
    tasks = ahead and ahead.next_period if is_forecast else listed_tasks(model, columns, assumed, room)
    outputs = range(len(model.encoder.outputs))[:MOST_OUTPUTS]
    digits = [digits_for(tasks.figures[:, output]) if tasks else 3 for output in outputs]
    averages = {} if is_forecast else level_averages(model, columns, assumed)
    grid = tasks and grid_of(tasks, [each for each in columns if each.mode is not None])
    data = {
        "outputs": [{"label": headline.output_label(model, at), "digits": digits[at]} for at in outputs],
        "areChances": model.classifies,
        "columns": [_column(each, averages.get(each.mode), digits, assumed) for each in columns],
        "tasks": tasks and (grid or not is_forecast) and _tasks(tasks, columns, digits),
        "grid": grid,
        "forecast": ahead and ahead.for_script(digits),
    }
    notes = [*(each.note for each in columns), tasks.note if tasks else ""]
    has_bounds = bool(tasks and not np.isnan(tasks.figures[..., 1]).all())
    if has_bounds and model.shocks and any(np.isnan(each[..., 1]).all() for each in averages.values()):
        notes.append("The table is too large for ranges of single names; mlmtl predict --sum-by gives them.")
    return {
        "data": data,
        "is_forecast": is_forecast,
        "forecast": ahead and _forecast(ahead, digits),
        "forecast_ends": ahead.ends(digits[0]) if ahead else [],
        "findable": headline.joined([each.name for each in columns], "or"),
        "has_pairs": sum(each.mode is not None for each in columns) > 1,
        "has_bounds": has_bounds,
        "grid": grid
        and {
            "names": [columns[at].name for at in grid["columns"]],
            "note": grid["note"],
        },
        "assumed": "" if is_forecast else _assumed_words(model, assumed),
        "size_notes": list(filter(None, notes)),
    }


def _column(column: Column, averages: Floats | None, digits: list[int], assumed: list[Assumed]) -> Any:
    own = [each for each in assumed if each.usual.modes == (column.mode,)][:SHOWN_ASSUMED]
    tasks = np.repeat(column.codes[:, None], (column.mode or 0) + 1, axis=1)
    return {
        "name": column.name,
        "names": column.names,
        "rows": column.rows,
        "effects": column.effects,
        "figures": None if averages is None else with_bounds(averages, digits),
        "assumed": [each.for_script(tasks) for each in own],
    }


def _tasks(tasks: Tasks, columns: list[Column], digits: list[int]) -> dict[str, Any] | None:
    """With one task column, the levels are the tasks."""
    places = [each.places(tasks.codes[:, each.mode]) for each in columns if each.mode is not None]
    if len(places) < 2:
        return None
    is_listed = np.min(places, axis=0) >= 0
    return {
        "levels": [each[is_listed].tolist() for each in places],
        "rows": tasks.rows[is_listed].tolist(),
        "figures": with_bounds(tasks.figures[is_listed], digits),
    }


def _forecast(ahead: Forecasts, digits: list[int]) -> dict[str, Any]:
    time = ahead.model.encoder.time
    return {
        "notes": ahead.notes,
        "has_choice": len(ahead.curves) > 1,
        "total": ahead.first_table(digits[0]),
        "time": f"{in_full(time.name)} " if time and time.kind != "date" else "",
        "assumed": headline.joined([in_full(each.name) for each in ahead.assumed], most=headline.NAMED),
    }


def _assumed_words(model: Model, assumed: list[Assumed]) -> str:
    shown, names, sentences = assumed[:SHOWN_ASSUMED], model.encoder.mode_names, []
    parts = [
        f"{in_full(each.name)} = {each.words(each.usual.overall)}" for each in shown if not each.usual.modes
    ]
    for mode, name in enumerate(names):
        if own := [in_full(each.name) for each in shown if each.usual.modes == (mode,)]:
            parts.append(f"each {in_full(name)}’s own usual {headline.joined(own)}")
    if more := len(assumed) - len(shown):
        parts.append(f"usual values of {more:,} more columns")
    if parts:
        sentences.append(f"The expected figures assume {headline.joined(parts)}.")
        sentences.append(
            "A usual value is the middle or the most common one in the table."
            * any(each.usual.modes for each in shown)
            if model.overview
            else "The numbers are averages, which may suit no row: this model is from an earlier release, "
            "and knows no others."
        )
    if views := list(map(in_full, model.encoder.views)):
        sentences.append(f"The figures are for a row with nothing given for {headline.joined(views)}.")
    return " ".join(filter(None, sentences))
