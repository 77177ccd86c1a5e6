"""The files that a finished run leaves: trials.csv or timing.csv, and manifest.json."""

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
from mlmtl_cli.experiment.store import FORMAT, LOG, digest
from mlmtl_cli.experiment.trial import Result, TrialId
from mlmtl_cli.methods.foreign import Plugin, find_method

TRIALS, TIMING, MANIFEST = "trials.csv", "timing.csv", "manifest.json"
DERIVED = ".outputs.json"
_OUTCOME = ("seconds", "iterations", "converged", "error")


def write_trials(folder: Path, spec: Spec, results: Mapping[tuple[TrialId, str], Result]) -> None:
    names = {entry.label: entry.name for entry in spec.methods}
    first = ["variant"] * bool(spec.variants) + ["size", "trial", "method", "label", *spec.metrics]
    taken = {"variant", *first, *_OUTCOME}
    rows = []
    params: dict[str, Any] = {}
    parts: dict[str, None] = {}
    for (trial, label), result in results.items():
        chosen = {
            f"param_{name}" if name in taken else name: value
            for name, value in result.get("params", {}).items()
        }
        scores = result.get("scores", {})
        identity = {"variant": trial.variant, "size": trial.size, "trial": trial.number, "label": label}
        rows.append(result | identity | {"method": names[label]} | scores | chosen)
        params |= chosen
        parts |= {name: None for name in scores if name not in spec.metrics}
    _write_csv(folder / TRIALS, [*first, *sorted(params), *_OUTCOME, *parts], rows)
    (folder / TIMING).unlink(missing_ok=True)


def write_timing(folder: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    _write_csv(folder / TIMING, list(rows[0]), rows)
    (folder / TRIALS).unlink(missing_ok=True)


def write_manifest(
    folder: Path, spec: Spec, plugins: Sequence[Plugin], data_digest: str, quick: bool
) -> None:
    manifest = {
        "format": FORMAT,
        "spec": spec.model_dump(mode="json", by_alias=True),
        "families": {entry.label: find_method(entry.name, plugins).family for entry in spec.methods},
        "size_label": spec.data.size_label,
        "quick": quick,
        "seed": spec.seed,
        "versions": versions(),
        "hardware": hardware(),
        "data_digest": data_digest,
        "plugins": {plugin.path.name: plugin.digest for plugin in plugins},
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
        rewritten = TRIALS, TIMING, MANIFEST  # by every run, so their times say nothing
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
