"""The files that a finished run leaves: its scores as a CSV file, and manifest.json."""

import csv
import json
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from mlmtl_cli.core.escaping import spreadsheet
from mlmtl_cli.core.files import atomic_path, write_text
from mlmtl_cli.experiment.environment import hardware, versions
from mlmtl_cli.experiment.spec import Spec
from mlmtl_cli.experiment.store import FORMAT, LOG, MANIFEST, RUN_KINDS, digest
from mlmtl_cli.experiment.trial import Result
from mlmtl_cli.experiment.workload import TrialId
from mlmtl_cli.methods.foreign import Plugin, find_method

PREDICTIONS, DERIVED = "predictions.csv", ".outputs.json"
_SCORE_FILES = [f"{kind}.csv" for kind in RUN_KINDS]
_OUTCOME = ("seconds", "iterations", "converged", "error")


def condition_columns(spec: Spec, trial: TrialId) -> dict[str, Any]:
    """The cells that name a trial."""
    variant = {"variant": trial.variant} if spec.variants else {}
    swept = {key: str(values[trial.point]) for key, values in spec.sweep.items()}
    return variant | swept | {"size": trial.size, "trial": trial.number}


def write_trials(folder: Path, spec: Spec, results: Mapping[tuple[TrialId, str], Result]) -> None:
    names = {entry.label: entry.name for entry in spec.methods}
    first = [*condition_columns(spec, next(iter(results))[0]), "method", "label", *spec.metrics]
    taken = {"variant", "swept", *first, *_OUTCOME}
    rows = []
    params: dict[str, Any] = {}
    parts: dict[str, None] = {}
    for (trial, label), result in results.items():
        chosen = {
            f"param_{name}" if name in taken else name: value
            for name, value in result.get("params", {}).items()
        }
        scores = result.get("scores", {})
        identity = condition_columns(spec, trial) | {"method": names[label], "label": label}
        rows.append(result | identity | scores | chosen)
        params |= chosen
        parts |= {name: None for name in scores if name not in spec.metrics}
    write_rows(folder, "trials", rows, [*first, *sorted(params), *_OUTCOME, *parts])


def write_rows(
    folder: Path, kind: str, rows: Sequence[Mapping[str, Any]], columns: Sequence[str] = ()
) -> None:
    """Write the CSV file of a run of this kind, and remove what would contradict it."""
    _write_csv(folder / f"{kind}.csv", columns or list(rows[0]), rows)
    for name in {PREDICTIONS, *_SCORE_FILES} - {f"{kind}.csv"}:
        (folder / name).unlink(missing_ok=True)


def write_manifest(folder: Path, spec: Spec, plugins: Sequence[Plugin], facts: Mapping[str, Any]) -> None:
    """`facts` are what only the run knows, such as the digest of its data."""
    manifest = {
        "format": FORMAT,
        "spec": spec.model_dump(mode="json", by_alias=True),
        "families": {entry.label: find_method(entry.name, plugins).family for entry in spec.methods},
        "size_label": spec.data.size_label,
        "seed": spec.seed,
        "versions": versions(),
        "hardware": hardware(),
        "plugins": {plugin.path.name: plugin.digest for plugin in plugins},
        **facts,
    }
    write_text(folder / MANIFEST, json.dumps(manifest, indent=2, ensure_ascii=False) + "\n")


def _write_csv(path: Path, columns: Sequence[str], rows: Sequence[Mapping[str, Any]]) -> None:
    with atomic_path(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(columns)
        for row in rows:
            cells = map(row.get, columns)
            writer.writerow(spreadsheet(cell) if isinstance(cell, str) else cell for cell in cells)


def once_for_records(folder: Path, derive: Callable[[Path], str]) -> str:
    """What `derive(folder)` returns. It is not called again until a file in the folder changes."""

    def contents() -> str:
        files = (path for path in folder.iterdir() if path.name != LOG and not path.name.startswith("."))
        rewritten = *_SCORE_FILES, PREDICTIONS, MANIFEST  # by every run, so their times say nothing
        return digest(
            {
                p.name: zlib.crc32(p.read_bytes()) if p.name in rewritten else p.lstat().st_mtime_ns
                for p in files
            }
        )

    with suppress(FileNotFoundError, ValueError):
        stamp, text = json.loads((folder / DERIVED).read_text(encoding="utf-8"))
        if stamp == contents():
            return text
    text = derive(folder)
    write_text(folder / DERIVED, json.dumps([contents(), text]))
    return text
