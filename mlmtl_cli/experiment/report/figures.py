"""A run's figure: curves over sizes or a sweep, a dot plot for one size, timings, or convergence."""

from pathlib import Path

import numpy as np
import pandas as pd

from mlmtl_cli.core.figures import GREY, figure_style, save_figure
from mlmtl_cli.experiment.report.canvas import Canvas, plain_log_ticks
from mlmtl_cli.experiment.report.layout import number
from mlmtl_cli.experiment.report.results import Condition, Results, metric_name, sign
from mlmtl_cli.experiment.report.statistics import rows_at
from mlmtl_cli.experiment.report.tables import caveats, has_paper_seconds, median_seconds

PUBLISHED = "paper", "poster"
CROWDED = 8  # more methods than this get two panels
OUTLIER = 6  # a method this many median gaps behind the best does not set the scale
SMALLEST_GAP = 1e-8  # below this, the best objective is itself not known


def draw_figure(results: Results, summary: pd.DataFrame, *paths: Path, with_caveats: bool = True) -> None:
    has_axis = any(len(panel) > 1 for panel in results.panels.values())
    draw = {"timing": _timings, "convergence": _convergence}.get(results.kind, _curves if has_axis else _dots)
    with figure_style():
        canvas = Canvas(results)
        rows = summary[(summary["metric"] == results.metrics[0]) & summary["label"].isin(canvas.styles)]
        explanation = draw(canvas, rows)
        if failed := rows["failed"].sum():
            explanation += f" Failed fits left out: {failed}."
        if not results.figure.bare:
            canvas.annotate([explanation, *caveats(results) * with_caveats])
        save_figure(canvas.figure, *paths)


def _curves(canvas: Canvas, rows: pd.DataFrame) -> str:
    results, options, styles = canvas.results, canvas.options, canvas.styles
    metric = results.metrics[0]
    quantity, direction = f"Test {metric_name(metric)}", sign(metric)
    log_y = (options.log_y or options.floor is not None) and not (rows["mean"] <= 0).any()
    # Noise can carry a few means beyond the floor; they then lie off the scale.
    if options.floor is not None and (direction * (rows["mean"] - options.floor) > 0).mean() > 0.5:
        rows = rows.assign(mean=direction * (rows["mean"] - options.floor))
        terms = [metric_name(metric), f"{options.floor:g}"][::direction]
        quantity, log_y, direction = f"Excess test error ({' − '.join(terms)})", True, 1
    log_y = log_y and rows["mean"].notna().any()
    published = [label for label in styles if results.families.get(label) in PUBLISHED]
    others = [label for label in styles if label not in published]
    halves = [published, others] if len(styles) > CROWDED and published and others else [list(styles)]
    in_sight: dict[str, list[bool]] = {label: [] for label in styles}
    grid = canvas.grid(len(results.panels), len(halves))
    for (title, conditions), row in zip(results.panels.items(), grid, strict=True):
        block = _block(results, rows, conditions)
        ranked = _ranked(block, direction)
        limits = _limits(block, ranked, options.zoom, log_y, options.reference)
        for axes, labels in zip(row, halves, strict=True):
            heading = [title]
            if len(halves) > 1 and labels is published:
                heading.append("Published methods")
            elif len(halves) > 1:
                heading.append("The others, and the best published one")
                labels = [*labels, *[label for label in ranked.index if label in published][:1]]
            axes.set_title(canvas.text(": ".join(filter(None, heading)), 70))
            canvas.horizontal_axis(axes, conditions)
            if log_y:
                axes.set_yscale("log")
                plain_log_ticks(axes.yaxis, limits)
            axes.set_ylim(limits)
            for label in labels:
                own = block[block["label"] == label]
                x, mean, sem = (own[column].to_numpy(float) for column in ("x", "mean", "sem"))
                off = (mean < limits[0]) | (mean > limits[1])
                axes.plot(x, mean, **styles[label], markevery=list(~off))  # the line leaves the frame
                axes.fill_between(
                    x, mean - sem, mean + sem, color=styles[label]["color"], alpha=0.15, linewidth=0
                )
                in_sight[label] += list(~off)
            if options.reference is not None:
                axes.axhline(options.reference, color=GREY, linewidth=0.8, linestyle="--", zorder=1)
        canvas.label_y(row, quantity)
    canvas.legend([label for label, seen in in_sight.items() if not any(seen)])
    notes = [_spread(results, "Bands")]
    if options.reference is not None:
        notes.append(f"The thin dashed line is at {options.reference:g}.")
    if clipped := [label for label, seen in in_sight.items() if not all(seen)]:
        notes.append(f"Points off the scale are not drawn: {', '.join(clipped)}.")
    return " ".join(notes)


def _dots(canvas: Canvas, rows: pd.DataFrame) -> str:
    results, options, styles = canvas.results, canvas.options, canvas.styles
    metric = results.metrics[0]
    grid = canvas.grid(len(results.panels), 1, 0.8 + 0.25 * len(styles), 7.4)[:, 0]
    canvas.figure.set_figheight(len(grid) * (0.8 + 0.25 * len(styles)))
    clipped = False
    for (title, conditions), axes in zip(results.panels.items(), grid, strict=True):
        block = _block(results, rows, conditions)
        ranked = _ranked(block, sign(metric))
        low, high = _limits(block, ranked, options.zoom, False, options.reference)
        block = block.set_index("label").reindex([*ranked.index, *sorted(set(styles) - set(ranked.index))])
        beside = axes.get_yaxis_transform()
        for place, (label, mean, sem) in enumerate(block[["mean", "sem"]].itertuples()):
            axes.text(1.03, place, number(mean), transform=beside, va="center")
            if mean < low or mean > high:
                clipped = True
                side = ("off scale →", 0.99, "right") if mean > high else ("← off scale", 0.01, "left")
                axes.text(side[1], place, side[0], transform=beside, ha=side[2], va="center", color=GREY)
                continue
            style = styles[label] | {"linestyle": "", "markersize": styles[label]["markersize"] + 2}
            axes.plot([mean], [place], **style, zorder=3)
            axes.plot([mean - sem, mean + sem], [place, place], color=style["color"], linewidth=1.4)
        if options.reference is not None:
            axes.axvline(options.reference, color=GREY, linewidth=0.8, linestyle="--", zorder=1)
        kinds = {"baseline": " (baseline)", "ours": " (ours)"}
        names = [canvas.text(label) + kinds.get(results.families.get(label, ""), "") for label in block.index]
        axes.set_yticks(range(len(block)), names)
        axes.set(xlim=(low, high), ylim=(len(block) - 0.4, -0.6), title=canvas.text(title, 70))
        quantity = f"Test {metric_name(metric)} ({'lower' if sign(metric) > 0 else 'higher'} is better)"
        axes.set_xlabel(canvas.text(options.x_label or quantity, 60))
    size = f" {results.size_label}: {results.sizes[0]:.12g}." * (results.sizes != [1])
    return _spread(results, "Bars") + size + " Means off the scale are not drawn." * clipped


def _timings(canvas: Canvas, rows: pd.DataFrame) -> str:
    results = canvas.results
    panels = {"seconds": "mlmtl"}
    if has_paper_seconds(results):
        panels["paper_seconds"] = "The paper, on other hardware"
    (row,) = canvas.grid(1, len(panels))
    for (column, title), axes in zip(panels.items(), row, strict=True):
        medians = pd.DataFrame([median_seconds(results, each, column) for each in results.conditions])
        for label, style in canvas.styles.items():
            axes.plot(results.sizes, medians[label], **style)
        canvas.horizontal_axis(axes, results.conditions)
        axes.set_title(title)
    for axes in row if (results.trials["seconds"] > 0).any() else ():
        axes.set_yscale("log")
        plain_log_ticks(axes.yaxis, axes.get_ylim())
    canvas.label_y(row, "Seconds for one fit")
    canvas.legend()
    return "Medians of the timed fits, on one thread."


def _convergence(canvas: Canvas, rows: pd.DataFrame) -> str:
    results = canvas.results
    methods = list(dict.fromkeys(results.methods[label] for label in canvas.styles))
    (row,) = canvas.grid(1, len(methods))
    for style in canvas.styles.values():
        style.update(marker="", linewidth=1.1)
    for method, axes in zip(methods, row, strict=True):
        own = results.rows[(results.rows["method"] == method) & results.rows["label"].isin(canvas.styles)]
        for (label, _), path in own.groupby(["label", "trial"], sort=False):
            axes.plot(path["seconds"], path["gap"], **canvas.styles[str(label)], alpha=0.85)
        axes.set(xscale="log", yscale="log", ylim=(SMALLEST_GAP, 100), title=method)
        axes.set_xlabel(canvas.text(canvas.options.x_label or "Seconds", 60))
        plain_log_ticks(axes.xaxis, axes.get_xlim())
    canvas.label_y(row, "Objective ÷ best objective − 1")
    canvas.legend()
    return f"A line for each of {results.trials['trial'].nunique()} problems, on one thread."


def _block(results: Results, rows: pd.DataFrame, conditions: list[Condition]) -> pd.DataFrame:
    """The summary of one panel, from left to right, with each row's place `x`."""
    parts = (rows_at(rows, each, results.metrics[0]).assign(x=results.position(each)) for each in conditions)
    return pd.concat(parts).reset_index()


def _ranked(rows: pd.DataFrame, direction: int) -> pd.Series:
    """Each label's mean gap to the best along the axis, smallest first."""
    scores = direction * rows["mean"]
    gaps = scores - scores.groupby(rows["x"]).transform("min")
    return gaps.groupby(rows["label"], sort=False).mean().dropna().sort_values(kind="stable")


def _limits(
    rows: pd.DataFrame, ranked: pd.Series, zoom: int | None, log: bool, reference: float | None
) -> tuple[float, float]:
    """An axis on which the best methods can be told apart."""
    if ranked.empty:
        return 0.1, 1.0
    if zoom is None:
        usual = OUTLIER * max(ranked.median(), np.nan_to_num(rows["sem"].min()))
        zoom = len(ranked) if log else int((ranked <= usual).sum())
    shown = rows[rows["label"].isin(ranked.index[:zoom])].reset_index()
    if reference is not None:
        shown.loc[len(shown), "mean"] = reference
    mean, sem = shown["mean"], shown["sem"].fillna(0)
    if log:
        mean = mean[mean > 0] if (mean > 0).any() else rows["mean"].abs()
        return (mean - sem).clip(lower=mean / 2).min() / 1.15, mean.add(sem, fill_value=0).max() * 1.15
    low, high = (mean - sem).min(), (mean + sem).max()
    padding = 0.06 * (high - low) if high - low > 1e-9 * abs(high) else 0.05 * abs(high) or 1.0
    return low - padding, high + padding


def _spread(results: Results, marks: str) -> str:
    trials = results.trials["trial"].nunique()
    return f"Means of {trials} trials. {marks} show ± one standard error." if trials > 1 else "One trial."
