"""predictions.csv: what each method predicted for the rows of a user's table that it had not seen."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mlmtl_cli.core.escaping import spreadsheet
from mlmtl_cli.core.files import atomic_path
from mlmtl_cli.experiment.datasets.sources.table import TableSplit
from mlmtl_cli.experiment.records import condition_columns
from mlmtl_cli.experiment.spec import Spec
from mlmtl_cli.experiment.table_trial import TableTrial, unpack_predictions
from mlmtl_cli.experiment.trial import Result
from mlmtl_cli.experiment.workload import TrialId, Workload
from mlmtl_cli.validation.trial_splits import TimeSplits


def write_predictions(
    path: Path, spec: Spec, workload: Workload, results: Mapping[tuple[TrialId, str], Result]
) -> None:
    """A line for each trial, test row and target, and a column for each method."""
    frames = []
    for identity in dict.fromkeys(identity for identity, _ in results):
        if not isinstance(trial := workload.draw(identity), TableTrial):
            continue
        packed = {entry.label: results[identity, entry.label].get("predictions") for entry in spec.methods}
        place = condition_columns(spec, identity)
        if spec.sizes == (1,):
            del place["size"]
        frames.append(_frame(trial.split, place, packed))
    frame = pd.concat(frames)
    for name in frame.columns[[not pd.api.types.is_numeric_dtype(kind) for kind in frame.dtypes]]:
        frame[name] = frame[name].map(
            {text: spreadsheet(str(text)) for text in frame[name].dropna().unique()}
        )
    with atomic_path(path) as partial:
        frame.rename(columns=spreadsheet).to_csv(
            partial, index=False, float_format="%.10g", lineterminator="\n"
        )


def _frame(split: TableSplit, place: Mapping[str, Any], packed: Mapping[str, str | None]) -> pd.DataFrame:
    loaded, actual = split.loaded, split.loaded.actual[split.test]
    roles, classes = loaded.encoder.roles, np.array(loaded.encoder.classes or ())
    row, target = np.nonzero(~np.isnan(actual))
    tables = loaded.take(split.test)
    columns: dict[str, Any] = dict(place)
    if len(loaded.tables) > 1:
        columns["file"] = np.concatenate([[table.name] * len(table) for table in tables])[row]
    columns["line"] = np.concatenate([table.place.lines for table in tables])[row]
    if isinstance(loaded.splitter, TimeSplits):
        columns["horizon"] = loaded.splitter.ahead(split.number)[split.test][row]
    if len(roles.targets) > 1:
        columns["target"] = np.array(roles.targets)[target]
    own: dict[str, Any] = {
        "actual": classes[actual[row, target].astype(int)] if len(classes) else actual[row, target]
    }
    for label, text in packed.items():
        if text is not None:
            predicted = unpack_predictions(text, split)[row, target]
            own[label] = classes[predicted.argmax(axis=1)] if len(classes) else predicted[:, 0]
            own |= {f"{label}:probability_{name}": predicted[:, at] for at, name in enumerate(classes)}
    for name in dict.fromkeys([*roles.tasks, *filter(None, [roles.time])]):
        cells = pd.concat([table.frame[table.header.find(name)] for table in tables]).to_numpy()[row]
        columns[f"{name} (input)" if name in columns or name in own else name] = cells
    return pd.DataFrame(columns | own)
