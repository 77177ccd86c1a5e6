"""A run's figure: curves over sizes, a dot plot for one size, or timings."""

import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from mlmtl_cli.core import escaping
from mlmtl_cli.core.figures import figure_style, save_figure
from mlmtl_cli.experiment.report.layout import number, printable
from mlmtl_cli.experiment.report.results import Results, metric_name, sign
from mlmtl_cli.experiment.report.style import line_styles
from mlmtl_cli.experiment.report.tables import OTHER_HARDWARE, caveats, has_paper_seconds

FAMILY_TITLES = {
    "paper": "Romera-Paredes\net al. (2013)",
    "poster": "Lu et al. (2017)",
    "related": "Other tensor methods",
    "baseline": "Baselines",
    "ours": "Ours",
    "user": "Your methods",
}
PUBLISHED = "paper", "poster"
CROWDED = 8  # more methods than this get two panels
OUTLIER = 6  # a method this many median gaps behind the best does not set the scale
LEGEND_WIDTH, LINE_HEIGHT = 1.7, 0.18  # inches

Styles = dict[str, dict[str, Any]]


def draw_figure(results: Results, summary: pd.DataFrame, *paths: Path) -> None:
    styles = line_styles({label: results.methods[label] for label in results.drawn}, results.families)
    rows = summary[(summary["metric"] == results.metrics[0]) & summary["label"].isin(styles)]
    draw = _timings if results.is_timing else _dots if len(results.sizes) == 1 else _curves
    with figure_style():
        figure, explanation = draw(results, rows.sort_values("size", kind="stable"), styles)
        if failed := rows["failed"].sum():
            explanation += f" Failed fits left out: {failed}."
        _annotate(figure, results.title, [explanation, *caveats(results)])
        save_figure(figure, *paths)


def _curves(results: Results, rows: pd.DataFrame, styles: Styles) -> tuple[Figure, str]:
    metric, options = results.metrics[0], results.figure
    quantity, log_y = (
        f"Test {metric_name(metric)}",
        (options.log_y or options.floor is not None) and not (rows["mean"] <= 0).any(),
    )
    # Noise can carry a few means beyond the floor; they then lie off the scale.
    if options.floor is not None and (sign(metric) * (rows["mean"] - options.floor) > 0).mean() > 0.5:
        rows = rows.assign(mean=sign(metric) * (rows["mean"] - options.floor))
        terms = [metric_name(metric), f"{options.floor:g}"][:: sign(metric)]
        quantity, log_y, metric = f"Excess test error ({' − '.join(terms)})", True, "excess"
    log_y = log_y and rows["mean"].notna().any()
    published = [label for label in styles if results.families.get(label) in PUBLISHED]
    others = [label for label in styles if label not in published]
    panels = [published, others] if len(styles) > CROWDED and published and others else [list(styles)]
    figure = _figure(LEGEND_WIDTH + (5.2, 7.8)[len(panels) - 1], 0.6 + 3.3 * len(results.variants), styles)
    grid = figure.subplots(len(results.variants), len(panels), sharey="row", squeeze=False)
    clipped = False
    for variant, row in zip(results.variants, grid, strict=True):
        block = rows[rows["variant"] == variant]
        ranked = _ranked(block, metric)
        limits = _limits(block, ranked, options.zoom, log_y)
        for axes, labels in zip(row, panels, strict=True):
            heading = [variant]
            if len(panels) > 1 and labels is published:
                heading.append("Published methods")
            elif len(panels) > 1:
                heading.append("The others, and the best published one")
                labels = [*labels, *[label for label in ranked.index if label in published][:1]]
            axes.set_title(_label(": ".join(filter(None, heading)), 70))
            _size_axis(axes, results)
            if log_y:
                axes.set_yscale("log")
                _plain_log_ticks(axes.yaxis, limits)
            axes.set_ylim(limits)
            for label in labels:
                clipped |= _draw_curve(axes, block[block["label"] == label], styles[label], limits)
        row[0].set_ylabel(quantity)
    _legend(figure, results, styles)
    return figure, _spread(results, "Bands") + " Markers on the frame lie off the scale." * clipped


def _draw_curve(axes: Axes, rows: pd.DataFrame, style: dict[str, Any], limits: tuple[float, float]) -> bool:
    """Returns whether any point lay off the scale."""
    size, mean, sem = (rows[column].to_numpy(float) for column in ("size", "mean", "sem"))
    axes.plot(size, mean, **style)
    low, high = np.clip([mean - sem, mean + sem], *limits)
    axes.fill_between(size, low, high, color=style["color"], alpha=0.15, linewidth=0)
    if (off := (mean < limits[0]) | (mean > limits[1])).any():
        on_frame: dict[str, Any] = style | {"linestyle": "", "clip_on": False, "alpha": 0.5}
        axes.plot(size[off], np.clip(mean[off], *limits), **on_frame)
    return bool(off.any())


def _dots(results: Results, rows: pd.DataFrame, styles: Styles) -> tuple[Figure, str]:
    metric = results.metrics[0]
    figure = _figure(7.4, (1.1 + 0.25 * len(styles)) * len(results.variants))
    grid = figure.subplots(len(results.variants), squeeze=False)[:, 0]
    clipped = False
    for variant, axes in zip(results.variants, grid, strict=True):
        block = rows[rows["variant"] == variant]
        ranked = _ranked(block, metric)
        limits = _limits(block, ranked, results.figure.zoom, log=False)
        block = block.set_index("label").reindex([*ranked.index, *sorted(set(styles) - set(ranked.index))])
        for place, (label, mean, sem) in enumerate(
            zip(block.index, block["mean"], block["sem"], strict=True)
        ):
            shown = np.clip(mean, *limits)
            off = bool(np.isfinite(mean) and shown != mean)
            clipped |= off
            style = styles[label] | {"linestyle": "", "markersize": styles[label]["markersize"] + 2}
            axes.plot([shown], [place], **style, clip_on=False, alpha=0.5 if off else 1, zorder=3)
            axes.plot([mean - sem, mean + sem], [place, place], color=style["color"], linewidth=1.4)
            axes.text(1.03, place, number(mean), transform=axes.get_yaxis_transform(), va="center")
        kinds = [
            {"baseline": " (baseline)", "ours": " (ours)"}.get(results.families.get(label, ""), "")
            for label in block.index
        ]
        axes.set_yticks(
            range(len(block)), [_label(label) + kind for label, kind in zip(block.index, kinds, strict=True)]
        )
        better = "lower" if sign(metric) > 0 else "higher"
        axes.set(xlim=limits, ylim=(len(block) - 0.4, -0.6), title=_label(variant, 70))
        axes.set_xlabel(f"Test {metric_name(metric)} ({better} is better)")
    size = f" {results.size_label}: {results.sizes[0]:.12g}." * (results.sizes != [1])
    return figure, _spread(results, "Bars") + size + " Markers on the frame lie off the scale." * clipped


def _timings(results: Results, rows: pd.DataFrame, styles: Styles) -> tuple[Figure, str]:
    panels = {"seconds": "mlmtl"}
    if has_paper_seconds(results):
        panels["paper_seconds"] = "The paper, on other hardware"
    figure = _figure(LEGEND_WIDTH + 1.5 + 2.7 * len(panels), 3.9, styles)
    grid = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for (column, title), axes in zip(panels.items(), grid, strict=True):
        for label, style in styles.items():
            timed = results.trials[results.trials["label"] == label].sort_values("size")
            axes.plot(timed["size"], timed[column], **style)
        _size_axis(axes, results)
        axes.set_title(title)
    if (results.trials["seconds"] > 0).any():
        grid[0].set(yscale="log", ylabel="Seconds for one fit")
        _plain_log_ticks(grid[0].yaxis, grid[0].get_ylim())
    _legend(figure, results, styles)
    return figure, OTHER_HARDWARE * has_paper_seconds(results)


def _ranked(rows: pd.DataFrame, metric: str) -> pd.Series:
    """Each label's mean gap to the best over the sizes, smallest first."""
    scores = sign(metric) * rows["mean"]
    gaps = scores - scores.groupby(rows["size"]).transform("min")
    return gaps.groupby(rows["label"], sort=False).mean().dropna().sort_values(kind="stable")


def _limits(rows: pd.DataFrame, ranked: pd.Series, zoom: int | None, log: bool) -> tuple[float, float]:
    """An axis on which the best methods can be told apart."""
    if ranked.empty:
        return 0.1, 1.0
    if zoom is None:
        usual = OUTLIER * max(ranked.median(), np.nan_to_num(rows["sem"].min()))
        zoom = len(ranked) if log else int((ranked <= usual).sum())
    shown = rows[rows["label"].isin(ranked.index[:zoom])]
    mean, sem = shown["mean"], shown["sem"].fillna(0)
    if log:
        mean = mean[mean > 0] if (mean > 0).any() else rows["mean"].abs()
        return (mean - sem).clip(lower=mean / 2).min() / 1.15, mean.add(sem, fill_value=0).max() * 1.15
    low, high = (mean - sem).min(), (mean + sem).max()
    padding = 0.06 * (high - low) if high - low > 1e-9 * abs(high) else 0.05 * abs(high) or 1.0
    return low - padding, high + padding


def _size_axis(axes: Axes, results: Results) -> None:
    sizes = results.sizes
    if results.figure.log_x:
        axes.set_xscale("log")
        axes.xaxis.set_minor_locator(ticker.NullLocator())
    if len(sizes) <= 10 and (results.figure.log_x or (np.diff(sizes) > np.ptp(sizes) / 15).all()):
        axes.set_xticks(sizes)
    axes.xaxis.set_major_formatter(
        lambda size, _: results.size_text(size).rpartition(" ")[2] if size else "0"
    )
    axes.set_xlabel(_label(results.size_label, 60))


def _plain_log_ticks(axis: Axis, limits: Sequence[float]) -> None:
    """Plain numbers read better than powers of ten, and spare Matplotlib's slow mathematics."""
    decades = np.log10(limits[1] / limits[0])
    steps = (1,) if decades > 3 else (1, 2, 5) if decades > 1 else (1, 1.5, 2, 3, 5, 7)
    axis.set_major_locator(ticker.LogLocator(subs=steps) if decades > 0.5 else ticker.MaxNLocator(6))
    axis.set_major_formatter(lambda value, _: f"{value:g}")
    axis.set_minor_locator(ticker.NullLocator())


def _figure(width: float, height: float, legend: Styles | None = None) -> Figure:
    needed = LINE_HEIGHT * (len(legend) + 6) if legend else 0
    return Figure(figsize=(width, max(height, needed)), layout="constrained")


def _legend(figure: Figure, results: Results, styles: Styles) -> None:
    """Labels under the heading of their family."""
    entries: list[tuple[Line2D, str]] = []
    headings = []
    for family, title in FAMILY_TITLES.items():
        if labels := [label for label in styles if results.families.get(label, "user") == family]:
            headings.append(len(entries))
            entries.append((Line2D([], [], visible=False), title))
            entries += [(Line2D([], [], **styles[label]), _label(label)) for label in labels]
    legend = figure.legend(*zip(*entries, strict=True), loc="outside right center")
    for index in headings:
        legend.get_texts()[index].set_color("#666666")


def _annotate(figure: Figure, title: str, notes: Sequence[str]) -> None:
    width, height = figure.get_size_inches()
    lines = textwrap.wrap(printable(" ".join(notes)), int(16 * width), max_lines=12)
    figure.set_size_inches(width, height + 0.14 * len(lines))
    figure.suptitle(_label(title, int(11.5 * width)), x=0.01, ha="left", size=10.5)
    footer = "\n".join(map(escaping.plot_label, lines))
    figure.supxlabel(footer, x=0.01, ha="left", size=7.5, color="#444444")


def _spread(results: Results, marks: str) -> str:
    trials = results.trials["trial"].nunique()
    return f"Means of {trials} trials. {marks} show ± one standard error." if trials > 1 else "One trial."


def _label(text: str, limit: int = 32) -> str:
    """Shortened in the middle, since long labels of one method tend to differ at the end."""
    text = text if len(text) <= limit else f"{text[: limit // 2]}…{text[1 - limit // 2 :]}"
    return escaping.plot_label(printable(text))
