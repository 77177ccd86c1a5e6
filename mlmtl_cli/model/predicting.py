"""A table's rows with their predictions, written a chunk at a time."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints
from mlmtl_cli.core.dataset import Status
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.core.threads import overlapped, using_cores
from mlmtl_cli.model.fitted import Model, Predictions
from mlmtl_cli.tables.encoding.marks import Notes
from mlmtl_cli.tables.table import Table
from mlmtl_cli.tables.writing import Columns, Output, labels, status_labels

CHUNK_SHARE = 0.2  # of the usual chunk: rows are predicted apart, and their text takes much memory
DIGITS = 8  # significant, in a text file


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
        added = prediction_columns(model, predictions, clip, output.is_text)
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


def prediction_columns(
    model: Model, predictions: Predictions, clip: tuple[float, float] | None, rounds: bool
) -> Columns:
    targets = model.encoder.roles.targets
    columns = []
    for index, target in enumerate(targets):
        scores = predictions.scores[:, index]
        own = {"prediction": scores, "task_status": status_labels(predictions.status[:, index])}
        if predictions.bounds is not None:
            own["lower"], own["upper"] = (bound[:, index] for bound in predictions.bounds)
        if rounds and not model.classifies:
            code = model.encoder.targets[index]
            spread = code.scale if code.centre and not model.encoder.exposure else np.inf
            own |= {name: _rounded(own[name], spread) for name in own.keys() - {"task_status"}}
        if clip is not None:
            own |= {name: np.clip(own[name], *clip) for name in own.keys() - {"task_status"}}
        if classes := model.encoder.classes:
            chances = predictions.probabilities[:, index]
            own["prediction"] = labels(classes, chances.argmax(axis=1))
            chances = _rounded(chances, 1.0) if rounds else chances
            if len(classes) == 2:
                own["probability"] = chances[:, 1]
            else:
                own |= {f"probability_{name}": chances[:, at] for at, name in enumerate(classes)}
        columns += [
            (f"{name}_{target}" if len(targets) > 1 else name, values) for name, values in own.items()
        ]
    return columns


def _rounded(values: Floats, spread: float) -> Floats:
    """To DIGITS, and to more where a target varies little beside its size, as 1,000,000.25 ± 0.5 does."""
    with np.errstate(divide="ignore"):
        places = DIGITS - 1 - np.floor(np.log10(np.minimum(np.abs(values), 10 * spread)))
    usable = places <= 22  # greater powers of ten are not exact
    factor = 10.0 ** np.where(usable, np.maximum(places, 0), 0)
    return np.where(usable, np.rint(values * factor) / factor, values)
