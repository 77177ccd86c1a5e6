"""The test error of `auto` beside the other methods, and how often intervals cover. See docs/auto.md."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import accuracy_tables as tables
from benchmarks.harness import print_table
from mlmtl_cli import MultilinearRegressor
from mlmtl_cli.core.dataset import Status
from mlmtl_cli.experiment.datasets import fetching
from mlmtl_cli.experiment.datasets.catalog import default_data_dir
from mlmtl_cli.experiment.datasets.loaders.restaurant import ASPECTS
from mlmtl_cli.experiment.datasets.sources.base import MissingDataError
from mlmtl_cli.experiment.datasets.sources.table import LoadedTable, TableSource, TableSplit
from mlmtl_cli.experiment.table_trial import TableTrial
from mlmtl_cli.experiment.trial import Rules
from mlmtl_cli.methods import get_method

SEED = 101  # no default was developed on this one
TRIALS = 10
LINEAR = (
    *("task-mean", "last", "pooled", "rr", "mtl-c", "mtl-nc", "grr", "gmtl-c", "gmtl-nc"),
    *("mlmtl-c", "mlmtl-nc", "latent", "scaled-latent", "cp", "effects", "bayes"),
)
GENERATED = {
    "unrelated tasks": tables.unrelated_tasks,
    "identical tasks": tables.identical_tasks,
    "heavy-tailed features": tables.heavy_tailed_features,
    "four task modes": tables.four_task_modes,
}
WITH_INTERVALS = "auto", "effects", "mlmtl-nc", "rr", "pooled"
LEVEL = 0.9
SCORES = ["motor_UPDRS", "total_UPDRS"]  # the Parkinsons targets

Draw = Callable[[np.random.Generator], pd.DataFrame]


def main() -> None:
    warnings.filterwarnings("ignore", ".*tasks without training rows")  # rr is asked for those on purpose
    splits = {name: _generated_splits(draw) for name, draw in GENERATED.items()}
    samples: dict[str, Draw] = {"generated": partial(tables.mixed_effects, shape=(50, 15), rows=8000)}
    try:
        recordings, ratings = fetching.load("parkinsons", default_data_dir())[0]["recordings"], _ratings()
    except MissingDataError as missing:
        print(f"Only generated tables are measured. {missing}")
        forecasts = []
    else:
        splits |= _parkinsons_splits(recordings)
        samples["restaurant"] = lambda rng: ratings
        forecasts = [_forecast_row(recordings)]
    print_table(
        f"Test MSE, mean of {TRIALS} trials",
        [
            "Data",
            "`auto`",
            "Best other linear method",
            "`auto` against it",
            "`effects`",
            "`bayes`",
            "`boosting`",
        ],
        (_error_row(name, trials) for name, trials in splits.items()),
    )
    print_table(
        f"Test rows inside {LEVEL:.0%} intervals, mean of {TRIALS} trials",
        ["Data", "Method", *(f"`{status.label}`" for status in Status)],
        chain(
            (_coverage_row(*data, method) for data in samples.items() for method in WITH_INTERVALS), forecasts
        ),
    )


def _rng(trial: int) -> np.random.Generator:
    return np.random.default_rng([SEED, trial])


def _modes(frame: pd.DataFrame) -> list[str]:
    return [name for name in frame.columns if name.startswith("mode")]


def _loaded(frame: pd.DataFrame, **roles: Any) -> LoadedTable:
    with TemporaryDirectory() as folder:
        frame.to_parquet(path := Path(folder) / "table.parquet")
        return TableSource(path=path, **roles).read()


def _generated_splits(draw: Draw) -> Iterator[TableSplit]:
    for trial in range(TRIALS):
        frame = draw(_rng(trial))
        yield _loaded(frame, target="y", tasks=_modes(frame)).draw_trial(1, 0, SEED)


def _parkinsons_splits(frame: pd.DataFrame) -> dict[str, Iterator[TableSplit]]:
    load = partial(_loaded, frame, target=SCORES, tasks="subject#", folds=TRIALS)
    return {
        f"Parkinsons, by {name}": map(partial(table.draw_trial, 1, seed=SEED), range(TRIALS))
        for name, table in {"row": load(), "time": load(time="test_time")}.items()
    }


def _error_row(name: str, splits: Iterable[TableSplit]) -> Sequence[object]:
    """As `mlmtl compare` does: fit on the training rows, and predict the test rows."""
    rules = Rules(SEED, "auto", ("mse",), "rows", refit=True, breakdown=False)
    scores = []
    for split in splits:
        trial = TableTrial(split, rules)
        methods = [m for m in (*LINEAR, "auto", "boosting") if m != "last" or split.loaded.source.time]
        scores.append({m: trial.run(get_method(m), {}, {})["scores"]["mse"] for m in methods})
    mean = pd.DataFrame(scores).mean()
    best = mean.drop(["auto", "boosting"]).idxmin()
    shown = [f"{mean[method]:#.4g}" for method in ("auto", best, "effects", "bayes", "boosting")]
    return name, shown[0], f"`{best}` {shown[1]}", f"{mean['auto'] / mean[best] - 1:+.1%}", *shown[2:]


def _ratings() -> pd.DataFrame:
    """One row for each rating, with the visit as `group`."""
    data = fetching.load("restaurant", default_data_dir())[0]
    visits = data["visits"]
    wide = data["features"].assign(mode0=visits.userID.to_numpy(), group=np.arange(len(visits)))
    return pd.concat([wide.assign(mode1=aspect, y=visits[aspect].to_numpy()) for aspect in ASPECTS])


def _coverage_row(name: str, draw: Draw, method: str) -> Sequence[object]:
    covered = []
    for trial in range(TRIALS):
        frame = draw(rng := _rng(trial))
        tested = _tested(frame, rng)
        x, y, group = frame.drop(columns="y"), frame.y.to_numpy(), "group" if "group" in frame else None
        model = MultilinearRegressor(tasks=_modes(frame), group=group, method=method, random_state=trial)
        lower, upper = model.fit(x[~tested], y[~tested]).predict_interval(x[tested], LEVEL)
        inside = pd.Series((lower <= y[tested]) & (y[tested] <= upper))
        covered.append(inside.groupby(model.task_status(x[tested])).mean())
    mean = pd.DataFrame(covered).mean()
    return name, f"`{method}`", *(f"{mean[status.label]:.1%}" for status in Status)


def _forecast_row(recordings: pd.DataFrame) -> Sequence[object]:
    """Each trial learns from the earliest 35% to 80% of the rows, and forecasts a quarter as many again."""
    x, y = recordings.drop(columns=SCORES), recordings[SCORES].to_numpy()
    place, covered = recordings.test_time.rank(pct=True).to_numpy(), []
    for share in np.linspace(0.35, 0.8, TRIALS):
        known, tested = place <= share, (share < place) & (place <= 1.25 * share)
        model = MultilinearRegressor(tasks=["subject#"], time="test_time").fit(x[known], y[known])
        lower, upper = model.predict_interval(x[tested], LEVEL)
        covered.append(np.mean((lower <= y[tested]) & (y[tested] <= upper)))
    return "Parkinsons, forecasts", "`auto`", f"{np.mean(covered):.1%}", "", ""


def _tested(frame: pd.DataFrame, rng: np.random.Generator) -> Any:
    """A fifth of the groups (or rows), a tenth of the tasks, and 30% of the first mode's levels."""

    def chosen(columns: list[str], share: float) -> Any:
        units = frame.groupby(columns).ngroup().to_numpy() if columns else np.arange(len(frame))
        return rng.permutation(units.max() + 1)[units] < share * (units.max() + 1)

    return chosen(["group"] * ("group" in frame), 0.2) | chosen(_modes(frame), 0.1) | chosen(["mode0"], 0.3)
