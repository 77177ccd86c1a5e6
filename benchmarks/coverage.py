"""How often intervals cover, for each status and method. See docs/intervals.md."""

import math
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.harness import print_table
from mlmtl_cli import MultilinearRegressor
from mlmtl_cli.core.dataset import Status
from mlmtl_cli.experiment.datasets import fetching
from mlmtl_cli.experiment.datasets.catalog import default_data_dir
from mlmtl_cli.experiment.datasets.loaders.restaurant import ASPECTS
from mlmtl_cli.experiment.datasets.sources.base import MissingDataError
from mlmtl_cli.experiment.datasets.synthetic import tucker_weights

SEED = 101  # no default was developed on this one
TRIALS = 10
METHODS = "auto", "effects", "mlmtl-nc"
LEVEL = 0.9
SCORES = ["motor_UPDRS", "total_UPDRS"]  # the Parkinsons targets
ROWS, WEIGHTS = 8000, (11, 50, 15)  # of the generated table: an intercept and 10 features, then the modes

Draw = Callable[[np.random.Generator], pd.DataFrame]


def main() -> None:
    samples: dict[str, Draw] = {"generated": _generated}
    try:
        recordings, ratings = fetching.load("parkinsons", default_data_dir())[0]["recordings"], _ratings()
    except MissingDataError as missing:
        print(f"Only generated tables are measured. {missing}")
        forecasts = []
    else:
        samples["restaurant"] = lambda rng: ratings
        forecasts = [_forecast_row(recordings)]
    print_table(
        f"Test rows inside {LEVEL:.0%} intervals, mean of {TRIALS} trials",
        ["Data", "Method", *(f"`{status.label}`" for status in Status)],
        chain((_coverage_row(*data, method) for data in samples.items() for method in METHODS), forecasts),
    )


def _rng(trial: int) -> np.random.Generator:
    return np.random.default_rng([SEED, trial])


def _modes(frame: pd.DataFrame) -> list[str]:
    return [name for name in frame.columns if name.startswith("mode")]


def _generated(rng: np.random.Generator) -> pd.DataFrame:
    """Shared weights, a deviation for each level and for each task, and an interaction of rank 2."""
    d, *shape = WEIGHTS
    parts = (1, 1), (shape[0], 1), (1, shape[1]), shape
    effects = sum(rng.standard_normal((d, *part)) for part in parts) / math.sqrt(6 * d)
    weights = effects + tucker_weights(WEIGHTS, 2, rng, signal_variance=1 / 3)
    tasks, x = rng.integers(shape, size=(ROWS, 2)).T, rng.standard_normal((ROWS, d - 1))
    own = weights[:, tasks[0], tasks[1]].T
    y = own[:, 0] + (x * own[:, 1:]).sum(axis=1) + 0.5 * rng.standard_normal(ROWS)
    return pd.DataFrame(x).add_prefix("x").assign(mode0=tasks[0], mode1=tasks[1], y=y)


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
