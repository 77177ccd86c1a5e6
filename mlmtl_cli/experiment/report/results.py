"""A run's folder, read back."""

import json
from dataclasses import dataclass
from functools import cached_property
from gzip import BadGzipFile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mlmtl_cli.core import escaping
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.experiment.claims import FigureOptions
from mlmtl_cli.experiment.store import FORMAT, MANIFEST, RUN_KINDS
from mlmtl_cli.validation.metrics import HIGHER_IS_BETTER

METRIC_NAMES = {"acc": "accuracy", "log_loss": "log loss", "rmsse": "scaled error", "seconds": "seconds"}
PART_NAMES = {"seen": "tasks with rows", "new_combination": "empty tasks", "new_level": "new levels"}
TEXT_COLUMNS = "variant", "method", "label", "error", "repeats"
GAPS = 1e-2, 1e-4, 1e-6  # a convergence table gives the seconds to come this close


def metric_name(metric: str) -> str:
    whole, _, part = metric.partition(":")
    return METRIC_NAMES.get(whole, whole.upper()) + (part and f" on {PART_NAMES.get(part, part)}")


def sign(metric: str) -> int:
    """The factor that makes lower scores better."""
    return -1 if metric.partition(":")[0] in HIGHER_IS_BETTER else 1


class Condition(NamedTuple):
    """What the trials behind one column of a table share."""

    variant: str
    size: float
    swept: str  # empty without a sweep


@dataclass(frozen=True, eq=False)
class Results:
    manifest: dict[str, Any]
    kind: str  # one of RUN_KINDS
    rows: pd.DataFrame  # the run's CSV file, always with the columns of a Condition

    @cached_property
    def trials(self) -> pd.DataFrame:
        """A row for each condition, trial and label. A failed trial's scores are NaN."""
        rows = self.rows
        if self.kind == "timing":  # a dimension is a size, and each timed fit a trial
            repeats = rows["repeats"].str.split() if "repeats" in rows else rows["seconds"]
            rows = rows.assign(size=rows["dim"], seconds=repeats).explode("seconds")
            rows = rows.assign(trial=rows.groupby(level=0).cumcount()).reset_index(drop=True)
        elif self.kind == "convergence":  # a gap is a size
            rows = pd.concat(
                rows.assign(size=gap, seconds=rows["seconds"].where(rows["gap"] <= gap))
                .sort_values("seconds")
                .drop_duplicates(["label", "trial"])
                .sort_index()
                for gap in GAPS
            ).reset_index(drop=True)
        scores = rows.reindex(columns=self.metrics).astype(float)
        if not set(self.metrics) & set(rows):
            raise KeyError(self.metrics[0])
        return rows.assign(**scores.where(np.isfinite(scores) & (rows["error"] == "").to_numpy()[:, None]))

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
    def changes(self) -> list[str]:
        """What --set changed in the trials of the spec."""
        return self.manifest.get("changes", [])

    @property
    def independent_trials(self) -> int | None:
        """Trials past this many use the same rows again, so they narrow no standard error."""
        return self.manifest.get("independent_trials")

    @property
    def size_label(self) -> str:
        fixed = {"timing": "Size of each mode, P", "convergence": "Distance from the best objective"}
        return fixed.get(self.kind) or self.manifest.get("size_label", "Size")

    @cached_property
    def metrics(self) -> list[str]:
        """The first is plotted, and is the one that claims are about."""
        if self.kind != "trials":
            return ["seconds"]
        return list(dict.fromkeys(filter(None, [self.figure.metric, *(self.spec.get("metrics") or ["mse"])])))

    @cached_property
    def figure(self) -> FigureOptions:
        return FigureOptions.model_validate(self.spec.get("figure") or {})

    @property
    def families(self) -> dict[str, str]:
        if self.kind == "convergence":  # each of the paper's methods has two labels
            return dict.fromkeys(self.rows["label"], "paper")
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

    @property
    def sweep(self) -> str:
        """The swept key, if there is one."""
        return next(iter(self.spec.get("sweep") or ()), "")

    @cached_property
    def variants(self) -> list[str]:
        return list(self.trials["variant"].unique())

    @cached_property
    def sizes(self) -> list[float]:
        return sorted(self.trials["size"].unique().tolist(), reverse=self.kind == "convergence")

    @cached_property
    def positions(self) -> dict[str, float]:
        """Each swept value's place on the horizontal axis: itself if all are numbers, or else its rank."""
        values = self.trials["swept"].unique()
        numbers = pd.to_numeric(values, errors="coerce")
        places = numbers if np.isfinite(numbers).all() else range(len(values))
        return dict(sorted(zip(values, map(float, places), strict=True), key=lambda pair: pair[1]))

    @cached_property
    def panels(self) -> dict[str, list[Condition]]:
        """Title → the conditions along one horizontal axis: the swept values, or else the sizes."""
        panels: dict[str, list[Condition]] = {}
        for variant in self.variants:
            for size in self.sizes:
                sized = self.size_text(size) if self.sweep and self.sizes != [1] else ""
                title = ", ".join(filter(None, [variant, sized]))
                panels.setdefault(title, []).extend(Condition(variant, size, at) for at in self.positions)
        return panels

    @property
    def conditions(self) -> list[Condition]:
        return [condition for panel in self.panels.values() for condition in panel]

    def position(self, condition: Condition) -> float:
        return self.positions[condition.swept] if self.sweep else condition.size

    def position_text(self, condition: Condition) -> str:
        return f"{self.sweep} = {condition.swept}" if self.sweep else self.size_text(condition.size)

    def scores(self, column: str, condition: Condition) -> pd.DataFrame:
        """Trials × labels, NaN where a trial failed or has no such score."""
        rows = self._by_condition.get_group(tuple(condition))
        return rows.pivot(index="trial", columns="label", values=column).reindex(columns=list(self.methods))

    def evidence(self, metric: str, condition: Condition) -> tuple[pd.DataFrame, int | None]:
        """The scores (units × labels) on which methods are tested in pairs, and how many are independent.

        The units are trials, unless backtests have more shares of their series than independent trials.
        """
        parts = [column for column in self.trials if column.startswith(f"{metric}:series=")]
        if len(parts) <= (self.independent_trials or 0):
            return self.scores(metric, condition), self.independent_trials
        whole = self.scores(metric, condition).notna().all()
        return pd.DataFrame([self.scores(part, condition).mean().where(whole) for part in parts]), None

    @cached_property
    def _by_condition(self) -> Any:
        return self.trials.groupby(list(Condition._fields))

    def size_text(self, size: float) -> str:
        """Such as `m = 750` or `30%`."""
        _, comma, symbol = self.size_label.rpartition(", ")
        if size < 1 or (size == 1 and not comma):
            return f"{100 * size:.3g}%"
        return f"{symbol} = {size:.12g}" if comma else f"{size:.12g}"


def scores_file(folder: Path) -> Path | None:
    """The CSV file of the run in `folder`, if it holds a run."""
    files = (folder / f"{kind}{suffix}" for suffix in (".csv", ".csv.gz") for kind in RUN_KINDS)
    return next(filter(Path.is_file, files), None) if (folder / MANIFEST).is_file() else None


def read_results(folder: Path) -> Results:
    try:
        manifest = json.loads((folder / MANIFEST).read_text(encoding="utf-8"))
        if manifest["format"] > FORMAT:
            raise InputError(f"{folder} holds results of a newer mlmtl. Upgrade mlmtl to read them.")
        if (path := scores_file(folder)) is None:
            raise KeyError("trials.csv")
        results = Results(manifest, path.name.partition(".")[0], _read_rows(path, manifest))
        if results.trials.empty or results.trials.duplicated([*Condition._fields, "trial", "label"]).any():
            raise ValueError("its trials are absent or repeated")
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, EOFError, BadGzipFile) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error).strip()
        raise InputError(f"{folder}: the results are damaged ({cause}). Run the spec again.") from error
    return results


def _read_rows(path: Path, manifest: dict[str, Any]) -> pd.DataFrame:
    sweep = next(iter(manifest["spec"].get("sweep") or ()), "")
    texts = [*TEXT_COLUMNS, sweep]
    rows = pd.read_csv(path, dtype=dict.fromkeys(texts, str), keep_default_na=False, na_values=[""])
    rows = rows.fillna(dict.fromkeys(texts, "")).assign(swept=lambda rows: rows[sweep] if sweep else "")
    defaults = {"variant": "", "trial": 0, "label": rows["method"], "error": "", "converged": True}
    rows = rows.assign(**{name: value for name, value in defaults.items() if name not in rows})
    names = [*manifest.get("families", ()), *(manifest["spec"].get("variants") or ())]
    unescaped = {escaping.spreadsheet(name): name for name in names}
    for column in "variant", "label":
        rows[column] = rows[column].map(lambda text: unescaped.get(text, text))
    return rows
