"""The tables of how well the model predicts, and of what matters most."""

from typing import Any

from mlmtl_cli.model.explain import summary
from mlmtl_cli.model.explain.page import headline
from mlmtl_cli.model.explain.wording import in_full, share, without_empty_columns
from mlmtl_cli.model.fitted import Model

SHOWN_IMPORTANT = 12


def section(model: Model) -> dict[str, Any] | None:
    if not model.record.accuracy:
        return None
    roles, is_forecast = model.encoder.roles, model.predictor.needs_time
    names = [in_full(name) for name in roles.tasks if not (is_forecast and name == roles.time)]
    task = "series" if is_forecast else "combination" if len(names) > 1 else names[0]
    cases = {
        "seen": f"{task} with rows",
        "new_combination": f"{task} without rows",
        "new_level": f"new {headline.joined(names, 'or') or task}",
    }
    table = [["target", "for", "this model", "baseline", "right answers"]]
    table += summary.accuracy_table(model, in_full, cases)[1:]
    measure = "log loss of its chances" if model.classifies else "typical error (root mean square)"
    note = f"{headline.trial_words(model)}, this was the {measure}. Lower is better."
    if any(row[3] for row in table[1:]):
        without = ", or of all rows where there are none" * (not is_forecast)
        note += f" The baseline is s{headline.baseline_words(model)[1:]}{without}."
    return {"note": note, "table": without_empty_columns(table, 2)}


def importance(model: Model) -> list[dict[str, Any]]:
    shown = model.record.importance[:SHOWN_IMPORTANT]
    largest = max([0.05, *(each["rise"] for each in shown)])
    return [
        {
            "name": headline.name_words(each),
            "rise": share(max(each["rise"], 0), signed=True),
            "width": round(100 * max(each["rise"], 0) / largest, 1),
        }
        for each in shown
    ]
