"""A run's folder, read back."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mlmtl_cli.core import escaping
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.experiment.claims import FigureOptions
from mlmtl_cli.experiment.metrics import HIGHER_IS_BETTER
from mlmtl_cli.experiment.store import FORMAT

METRIC_NAMES = {"acc": "accuracy", "log_loss": "log loss", "seconds": "seconds"}
TEXT_COLUMNS = "variant", "method", "label", "error"


def metric_name(metric: str) -> str:
    return METRIC_NAMES.get(metric, metric.upper())


def sign(metric: str) -> int:
    """The factor that makes lower scores better."""
    return -1 if metric in HIGHER_IS_BETTER else 1


@dataclass(frozen=True, eq=False)
class Results:
    manifest: dict[str, Any]
    trials: pd.DataFrame  # as trials.csv, always with `variant`; a failed trial's scores are NaN
    is_timing: bool = False  # a dimension is then a size, with one trial

    @property
    def spec(self) -> dict[str, Any]:
        return self.manifest["spec"]

    @property
    def name(self) -> str:
        return self.spec["name"]

    @property
    def title(self) -> str:
        return self.spec.get("title") or self.name

    @property
    def note(self) -> str:
        return self.spec.get("note") or ""

    @property
    def quick(self) -> bool:
        return bool(self.manifest.get("quick"))

    @property
    def size_label(self) -> str:
        return "Size of each mode, P" if self.is_timing else self.manifest.get("size_label", "Size")

    @property
    def metrics(self) -> list[str]:
        return ["seconds"] if self.is_timing else self.spec.get("metrics") or ["mse"]

    @property
    def figure(self) -> FigureOptions:
        return FigureOptions.model_validate(self.spec.get("figure") or {})

    @property
    def families(self) -> dict[str, str]:
        return self.manifest.get("families", {})

    @cached_property
    def methods(self) -> dict[str, str]:
        """Label → method name, in the spec's order."""
        found = dict(zip(self.trials["label"], self.trials["method"], strict=True))
        return {label: found[label] for label in [*self.families, *found] if label in found}

    @property
    def drawn(self) -> list[str]:
        """The labels that belong in the figure."""
        entries = [entry for entry in self.spec.get("methods", ()) if isinstance(entry, dict)]
        hidden = {
            entry.get("label") or entry["name"] for entry in entries if not entry.get("in_figure", True)
        }
        return [label for label in self.methods if label not in hidden] or list(self.methods)

    @cached_property
    def variants(self) -> list[str]:
        return list(self.trials["variant"].unique())

    @cached_property
    def sizes(self) -> list[float]:
        return sorted(self.trials["size"].unique().tolist())

    def scores(self, column: str, variant: str, size: float) -> pd.DataFrame:
        """Trials × labels, NaN where a trial failed or has no such score."""
        rows = self.trials[(self.trials["variant"] == variant) & (self.trials["size"] == size)]
        return rows.pivot(index="trial", columns="label", values=column).reindex(columns=list(self.methods))

    def size_text(self, size: float) -> str:
        """Such as `m = 750` or `30%`."""
        _, comma, symbol = self.size_label.rpartition(", ")
        if size < 1 or (size == 1 and not comma):
            return f"{100 * size:.3g}%"
        return f"{symbol} = {size:.12g}" if comma else f"{size:.12g}"


def is_run(folder: Path) -> bool:
    return (folder / "manifest.json").is_file() and any(
        (folder / name).is_file() for name in ("trials.csv", "timing.csv")
    )


def read_results(folder: Path) -> Results:
    try:
        manifest = json.loads((folder / "manifest.json").read_text(encoding="utf-8"))
        if manifest["format"] > FORMAT:
            raise InputError(f"{folder} holds results of a newer mlmtl. Upgrade mlmtl to read them.")
        is_timing = not (folder / "trials.csv").exists()
        trials = _read_rows(folder / ("timing.csv" if is_timing else "trials.csv"), manifest)
        results = Results(
            manifest, trials.rename(columns={"dim": "size"}) if is_timing else trials, is_timing
        )
        scores = results.trials[results.metrics].astype(float)
        usable = np.isfinite(scores) & (trials["error"] == "").to_numpy()[:, None]
        results.trials[results.metrics] = scores.where(usable)
        if trials.empty or results.trials.duplicated(["variant", "size", "trial", "label"]).any():
            raise ValueError("its trials are absent or repeated")
    except InputError:
        raise
    except (ValueError, KeyError, TypeError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error).strip()
        raise InputError(f"{folder}: the results are damaged ({cause}). Run the spec again.") from error
    return results


def _read_rows(path: Path, manifest: dict[str, Any]) -> pd.DataFrame:
    rows = pd.read_csv(
        path, dtype=dict.fromkeys(TEXT_COLUMNS, str), keep_default_na=False, na_values=[""]
    ).fillna(dict.fromkeys(TEXT_COLUMNS, ""))
    defaults = {"variant": "", "trial": 0, "label": rows["method"], "error": "", "converged": True}
    rows = rows.assign(**{name: value for name, value in defaults.items() if name not in rows})
    names = [*manifest.get("families", ()), *(manifest["spec"].get("variants") or ())]
    unescaped = {escaping.spreadsheet(name): name for name in names}
    for column in "variant", "label":
        rows[column] = rows[column].map(lambda text: unescaped.get(text, text))
    return rows
