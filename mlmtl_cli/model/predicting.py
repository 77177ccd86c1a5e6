"""A table's rows with their predictions, written a chunk at a time."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mlmtl_cli.core.arrays import Ints
from mlmtl_cli.core.dataset import Status
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.core.threads import overlapped, using_cores
from mlmtl_cli.model.fitted import Model, Predictions
from mlmtl_cli.tables.encoding.marks import Notes
from mlmtl_cli.tables.table import Table
from mlmtl_cli.tables.writing import Columns, Output, labels, status_labels

CHUNK_SHARE = 0.2  # of the usual chunk: rows are predicted apart, and their text takes much memory


@dataclass(frozen=True, eq=False)
class Written:
    status_counts: Ints
    notes: Notes
    warnings: list[str]


def write_predictions(
    model: Model,
    chunks: Iterable[Table],
    output: Output,
    interval: float | None = None,
    clip: tuple[float, float] | None = None,
    jobs: int | None = None,
) -> Written:
    """Write each input row with its predictions."""

    def predict(chunk: Table) -> tuple[Any, Predictions, tuple[str, ...]]:
        predictions = model.predict(chunk, interval)
        added = _prediction_columns(model, predictions, clip)
        # A table of the user's may well have a column of this name.
        caution = "prediction_caution" if "caution" in chunk.frame.columns else "caution"
        added = [*added, (caution, labels(*predictions.cautions()))]
        if taken := [name for name, _ in added if name in chunk.frame.columns]:
            raise InputError(f"{chunk.name}: the output would overwrite the column {taken[0]!r}. Rename it.")
        return output.format([*chunk.frame.items(), *added]), predictions, chunk.notes

    counts, notes, warnings = np.zeros(len(Status), dtype=int), Notes(), list[str]()
    with using_cores(jobs), output.open() as write:
        for formatted, predictions, passed_over in overlapped(predict, chunks):
            write(formatted)
            del formatted
            counts += predictions.status_counts
            notes.add(predictions.marks)
            warnings += passed_over
    return Written(counts, notes, [*dict.fromkeys(warnings), *model.transfer_warnings(counts)])


def _prediction_columns(model: Model, predictions: Predictions, clip: tuple[float, float] | None) -> Columns:
    targets = model.encoder.roles.targets
    columns = []
    for index, target in enumerate(targets):
        scores = predictions.scores[:, index]
        own = {"prediction": scores, "task_status": status_labels(predictions.status[:, index])}
        if predictions.bounds is not None:
            own["lower"], own["upper"] = (bound[:, index] for bound in predictions.bounds)
        if clip is not None:
            own |= {name: np.clip(own[name], *clip) for name in own.keys() - {"task_status"}}
        if classes := model.encoder.classes:
            chances = predictions.probabilities[:, index]
            own["prediction"] = labels(classes, chances.argmax(axis=1))
            if len(classes) == 2:
                own["probability"] = chances[:, 1]
            else:
                own |= {f"probability_{name}": chances[:, at] for at, name in enumerate(classes)}
        columns += [
            (f"{name}_{target}" if len(targets) > 1 else name, values) for name, values in own.items()
        ]
    return columns
