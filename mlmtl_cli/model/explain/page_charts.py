"""The page's charts, each as an image that the page itself holds."""

import base64
import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, cast

import matplotlib
import numpy as np
from matplotlib import dates, ticker
from matplotlib.figure import Figure

from mlmtl_cli.core.figures import BLUE, GREY, figure_style
from mlmtl_cli.model.ahead import forecast_frame, history_frame
from mlmtl_cli.model.explain import level_map
from mlmtl_cli.model.explain.effects import Effects, Z
from mlmtl_cli.model.explain.summary import most_important
from mlmtl_cli.model.explain.wording import short
from mlmtl_cli.model.fitted import Model
from mlmtl_cli.predictors.forecast import Forecast
from mlmtl_cli.tables.encoding.codes import Numbers

SHOWN_MAPS, FEWEST_MAPPED, NAMED_LEVELS = 4, 4, 30
SHOWN_SERIES = 6


@dataclass
class Chart:
    title: str
    source: str = ""  # a data URL


@contextmanager
def _drawing(chart: Chart, width: float = 3.7, height: float = 2.5) -> Iterator[Any]:
    # As text, the browser's own fonts write any script; the salt keeps equal pages equal.
    with figure_style(), matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "mlmtl"}):
        figure = Figure(figsize=(width, height), layout="constrained")
        yield figure.add_subplot()
        figure.savefig(image := io.BytesIO(), format="svg", dpi=130, metadata={"Date": None, "Creator": None})
    chart.source = "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()


def _date_axis(axes: Any) -> None:
    locator = dates.AutoDateLocator(minticks=3, maxticks=6)
    axes.xaxis.set(major_locator=locator, major_formatter=dates.ConciseDateFormatter(locator))


def curves(effects: Effects, codes: list[Numbers]) -> list[Chart]:
    """No chart is stretched so far that a slight effect looks like a large one."""
    found, charts = [effects.curve(code) for code in codes], []
    least = max((np.abs(estimates).max() for _, estimates, _ in found), default=0.0) / 3
    for code, (values, estimates, errors) in zip(codes, found, strict=True):
        with _drawing(chart := Chart(short(code.reading.name))) as axes:
            axes.axhline(0, color=GREY, linewidth=0.7)
            axes.fill_between(
                values, estimates - Z * errors, estimates + Z * errors, color=BLUE, alpha=0.2, lw=0
            )
            axes.plot(values, estimates, color=BLUE)
            axes.margins(x=0)
            axes.set_ylim(min(axes.get_ylim()[0], -least), max(axes.get_ylim()[1], least))
            if code.reading.kind == "date":
                _date_axis(axes)
            if effects.link != "identity":
                _factor_axis(axes, effects.link)
        charts.append(chart)
    return charts


def _factor_axis(axes: Any, link: str) -> None:
    """Ticks at round factors, on an axis of their logarithms."""
    low, high = np.exp(np.clip(axes.get_ylim(), -200, 200))
    locator = (
        ticker.MaxNLocator(6)
        if high < 6 * low
        else ticker.LogLocator(subs=(1, 2, 5) if high < 500 * low else (1,))
    )
    factors = [each for each in locator.tick_values(low, high) if low <= each <= high]
    words = [
        f"{round(100 * (each - 1), 6) + 0.0:+g}%" if link == "log" and high < 10 else f"×{each:g}"
        for each in factors
    ]
    axes.set_yticks(np.log(factors), words)


def level_maps(model: Model) -> list[Chart]:
    """For the task columns of a model in which they interact."""
    interacts = any(each["kind"] == "interaction" for each in most_important(model))
    if not (interacts or model.predictor.describe().get("ranks")) or model.predictor.level_factors() is None:
        return []
    charts: list[Chart] = []
    for name, levels, coordinates in zip(
        model.encoder.mode_names, model.encoder.levels, level_map.level_coordinates(model), strict=True
    ):
        if len(levels) >= FEWEST_MAPPED and np.ptp(coordinates, axis=0).any() and len(charts) < SHOWN_MAPS:
            with _drawing(chart := Chart(short(name)), 4.6, 3.0) as axes:
                points = level_map.draw_points(axes, coordinates)
                axes.figure.draw_without_rendering()  # names are placed in the final layout
                if (named := level_map.name_points(axes, points, levels, NAMED_LEVELS)) < len(levels):
                    chart.title += f" ({named} of {len(levels):,} named)"
            charts.append(chart)
    return charts


def forecasts(model: Model) -> list[Chart]:
    """Of the first target, for the current series in which it is largest."""
    if not model.predictor.needs_time:
        return []
    forecast = cast(Forecast, model.predictor)
    roles, horizon = model.encoder.roles, max(forecast.horizon, 1)
    keys, target = [name for name in roles.tasks if name != roles.time], roles.targets[0]
    future = forecast_frame(model, horizon, 0.9 if model.intervals else None, as_usual=True)
    future = future.rename(
        columns=lambda name: name.removesuffix(f"_{target}") if model.encoder.is_wide else name
    )
    past, coming = (each.groupby(keys or (lambda _: "all")) for each in (history_frame(model), future))
    sizes, charts = coming["prediction"].mean().abs().nlargest(SHOWN_SERIES), []
    for key in sizes.index:
        key = key if isinstance(key, tuple) or not keys else (key,)
        before, after = (
            past.get_group(key).tail(max(3 * horizon, 3 * forecast.season, 24)),
            coming.get_group(key),
        )
        title = ", ".join(
            map(short, [*(key if keys else ()), *[target] * (model.encoder.is_wide or not keys)])
        )
        with _drawing(chart := Chart(title)) as axes:
            axes.plot(before[roles.time], before[target], color=GREY, linewidth=1)
            axes.plot(
                after[roles.time], after["prediction"], color=BLUE, marker="o" if len(after) < 4 else "", ms=3
            )
            if model.intervals:
                # The edge gives the band of a single period a width.
                axes.fill_between(
                    after[roles.time],
                    after["lower"],
                    after["upper"],
                    color=BLUE,
                    alpha=0.2,
                    lw=5 * (len(after) == 1),
                )
            if after[roles.time].dtype.kind == "M":
                _date_axis(axes)
        charts.append(chart)
    return charts
