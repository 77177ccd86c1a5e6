"""Forecasts of real panels, beside statsforecast's AutoETS and Theta and the seasonal naive forecast."""

import time
import warnings
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pandas as pd
from statsforecast.models import AutoETS, SeasonalNaive, Theta
from threadpoolctl import threadpool_limits

from benchmarks.harness import print_table
from benchmarks.panel_tables import Panel, panels
from mlmtl_cli import MultilinearRegressor

DATES = 5  # at one date, a shock that all series share decides the coverage
Forecaster = Callable[[Panel, pd.DataFrame], np.ndarray]  # (3, rows): the mean and the ends of a 90% interval


def ours(past: Panel, future: pd.DataFrame) -> np.ndarray:
    """Told the task columns and the time column, and nothing else."""
    model = MultilinearRegressor(tasks=past.tasks, time="time", n_jobs=1)
    model.fit(past.frame.drop(columns="y"), past.frame.y)
    return np.array([model.predict(future), *model.predict_interval(future)])


def for_each_series(model: type) -> Forecaster:
    """Told the season. Gaps are interpolated, and a series too short for the model gets its last value."""

    def forecast(past: Panel, future: pd.DataFrame) -> np.ndarray:
        seen, ahead = np.sort(past.frame.time.unique()), np.sort(future.time.unique())
        histories, found = dict(list(past.frame.groupby(past.tasks))), np.empty((3, len(future)))
        for key, rows in future.groupby(past.tasks):
            y = histories[key].set_index("time").y.reindex(seen).interpolate().dropna().to_numpy(float)
            try:
                got = model(past.season).forecast(y, len(ahead), level=[90])
            except NotImplementedError:  # how statsforecast refuses a short series
                got = SeasonalNaive(1).forecast(y, len(ahead), level=[90])
            steps = ahead.searchsorted(rows.time)
            found[:, rows.index] = [np.asarray(got[name])[steps] for name in ("mean", "lo-90", "hi-90")]
        return found

    return forecast


PEERS = {"AutoETS": AutoETS, "Theta": Theta, "seasonal naive": SeasonalNaive}


def scores(forecaster: Forecaster, past: Panel, future: pd.DataFrame) -> tuple[float, float, float, float]:
    """The series' mean of the root mean squared scaled error, Winkler's score, coverage and CPU seconds."""
    start = time.process_time()
    mean, lower, upper = forecaster(past, future)
    seconds, y = time.process_time() - start, future.y.to_numpy()
    steps = (
        past.frame.sort_values("time")
        .groupby(past.tasks)
        .y.apply(lambda own: (own.diff(past.season) ** 2).mean())
    )
    step = future.join(steps.where(steps > 0).rename("step"), on=past.tasks).step
    error = np.sqrt(((y - mean) ** 2 / step).groupby([future[name] for name in past.tasks]).mean()).mean()
    missed = np.maximum(lower - y, 0) + np.maximum(y - upper, 0)
    return error, ((upper - lower + 20 * missed) / np.sqrt(step)).mean(), np.mean(missed == 0), seconds


def _rows() -> Iterator[Sequence[object]]:
    forecasters, found = [ours, *map(for_each_series, PEERS.values())], []
    for panel in panels():
        past, future = panel.split()
        if not found:  # loads the compiled code
            for forecaster in forecasters:
                forecaster(past, future[: panel.horizon])
        own, *others = np.array([scores(each, past, future) for each in forecasters])
        error, interval, _, seconds = np.transpose(others)
        covered = np.mean([scores(ours, *each.split())[2] for each in panel.shortened(DATES)])
        found.append([*(own[0] / error), own[1] / np.nanmin(interval), own[2], covered, own[3], seconds[0]])
        yield (
            panel.name,
            f"{past.frame.groupby(past.tasks).ngroups} × {past.frame.time.nunique()}",
            panel.horizon,
            *_cells(found[-1]),
        )
    table = np.array(found)
    summary = [
        *np.exp(np.log(table[:, :4]).mean(axis=0)),
        *table[:, 4:6].mean(axis=0),
        *table[:, 6:].sum(axis=0),
    ]
    yield "geometric mean, mean coverage, total time", "", "", *_cells(summary)


def _cells(row: Sequence[float]) -> list[str]:
    return list(map(format, row, [".2f"] * 4 + [".0%"] * 2 + [".1f"] * 2))


def main() -> None:
    header = ["Panel", "Series × periods", "Ahead", *(f"Error over {name}" for name in PEERS)]
    header += [
        "Interval score over the best peer's",
        "Coverage",
        f"At {DATES} dates",
        "CPU s",
        "AutoETS CPU s",
    ]
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        print_table("Forecasts of real panels", header, _rows())


if __name__ == "__main__":
    main()
