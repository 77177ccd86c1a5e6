"""A table's rows with their predictions, written a chunk at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from mlmtl_cli.core.arrays import Floats, Ints
from mlmtl_cli.core.dataset import Status
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.core.threads import overlapped, using_cores
from mlmtl_cli.model.drawing import all_draws
from mlmtl_cli.model.fitted import Model, Predictions
from mlmtl_cli.model.sums import Sums
from mlmtl_cli.tables.encoding.marks import Notes
from mlmtl_cli.tables.table import Table
from mlmtl_cli.tables.writing import Columns, Output, labels, status_labels

CHUNK_SHARE = 0.2  # of the usual chunk: rows are predicted apart, and their text takes much memory
DIGITS = 8  # significant, in a text file
DRAWN_CELLS = 2**22  # rows × draws that are written at once
USUAL_LEVEL = 0.9  # of a total's bounds


@dataclass(frozen=True, eq=False)
class Written:
    status_counts: Ints
    notes: Notes
    warnings: list[str]


@dataclass(frozen=True)
class Request:
    """What is wanted beside the predictions."""

    interval: float | None = None
    quantiles: tuple[float, ...] = ()
    draws: int = 0
    seed: int = 0
    sum_by: tuple[str, ...] | None = None
    clip: tuple[float, float] | None = None


def write_predictions(
    model: Model, chunks: Iterable[Table], output: Output, request: Request, jobs: int | None = None
) -> Written:
    """Write each input row with its predictions, or else the totals."""
    sums = None
    if request.sum_by is not None:
        level = request.interval if request.interval is not None or not model.shocks else USUAL_LEVEL
        sums = Sums(model, request.sum_by, level, request.quantiles, request.draws, request.seed)

    def predict(numbered: tuple[int, Table]) -> tuple[Table, Predictions, Any]:
        first, chunk = numbered
        if sums:
            return chunk, model.predict(chunk), None
        predictions = model.predict(chunk, request.interval, request.quantiles)
        drawn = np.empty((*predictions.status.shape, request.draws))
        if request.draws:
            all_draws(model, chunk, predictions, first, request.seed, drawn)
        added = prediction_columns(model, predictions, request, output.is_text, drawn)
        # A table of the user's may well have a column of this name.
        caution = "prediction_caution" if "caution" in chunk.frame.columns else "caution"
        added = [*added, (caution, labels(*predictions.cautions()))]
        if taken := [name for name, _ in added if name in chunk.frame.columns]:
            raise InputError(f"{chunk.name}: the output would overwrite the column {taken[0]!r}. Rename it.")
        return chunk, predictions, output.format([*chunk.frame.items(), *added])

    counts, notes, warnings = np.zeros(len(Status), dtype=int), Notes(), list[str]()
    most = (
        DRAWN_CELLS // (request.draws * len(model.encoder.outputs)) + 1
        if request.draws and not sums
        else None
    )
    with using_cores(jobs), output.open() as write:
        for chunk, predictions, formatted in overlapped(predict, numbered(chunks, most)):
            sums.add(chunk, predictions) if sums else write(formatted)
            counts += predictions.status_counts
            notes.add(predictions.marks)
            warnings += chunk.notes
            del chunk, predictions, formatted
        if sums:
            write(output.format(frame_columns(sums.frame(), len(sums.groups.by), output.is_text)))
    return Written(counts, notes, [*dict.fromkeys(warnings), *model.transfer_warnings(counts)])


def numbered(chunks: Iterable[Table], most: int | None) -> Iterator[tuple[int, Table]]:
    """In pieces of at `most` rows, each with the position of its first."""
    first = 0
    for chunk in chunks:
        for piece in chunk.pieces(most) if most and len(chunk) > most else [chunk]:
            yield first, piece
            first += len(piece)


def frame_columns(frame: pd.DataFrame, given: int, rounds: bool) -> Columns:
    """The first `given` columns hold the user's cells, and the others our figures."""

    def figures(values: Floats) -> Any:
        return pa.array(_rounded(values, np.inf) if rounds else values, from_pandas=True)  # NaN is a blank

    return [
        (name, figures(cells.to_numpy()) if at >= given and cells.dtype == float else cells)
        for at, (name, cells) in enumerate(frame.items())
    ]


def prediction_columns(
    model: Model, predictions: Predictions, request: Request, rounds: bool, drawn: Floats | None = None
) -> Columns:
    targets = model.encoder.roles.targets
    columns = []
    for index, target in enumerate(targets):
        scores = predictions.scores[:, index]
        own = {"prediction": scores, "task_status": status_labels(predictions.status[:, index])}
        if predictions.bounds is not None:
            own["lower"], own["upper"] = (bound[:, index] for bound in predictions.bounds)
        for at, share in enumerate(request.quantiles):
            own[f"quantile_{share!r}"] = np.asarray(predictions.quantiles)[:, index, at]
        outcomes = {
            f"draw_{at}": each for at, each in enumerate(() if drawn is None else drawn[:, index].T, 1)
        }
        if not model.classifies:
            own |= outcomes
        if rounds and not model.classifies:
            code = model.encoder.targets[index]
            spread = code.scale if code.centre and not model.encoder.exposure else np.inf
            own |= {name: _rounded(own[name], spread) for name in own.keys() - {"task_status"}}
        if request.clip is not None:
            own |= {name: np.clip(own[name], *request.clip) for name in own.keys() - {"task_status"}}
        if classes := model.encoder.classes:
            chances = predictions.probabilities[:, index]
            own["prediction"] = labels(classes, chances.argmax(axis=1))
            chances = _rounded(chances, 1.0) if rounds else chances
            if len(classes) == 2:
                own["probability"] = chances[:, 1]
            else:
                own |= {f"probability_{name}": chances[:, at] for at, name in enumerate(classes)}
            own |= {name: labels(classes, each.astype(np.intp)) for name, each in outcomes.items()}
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
