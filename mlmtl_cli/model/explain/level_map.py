"""A map of each task mode, on which levels that the model treats alike lie close."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from mlmtl_cli.core import escaping
from mlmtl_cli.core.arrays import Floats, sum_by
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.core.figures import BLUE, GREY, figure_style, save_figure
from mlmtl_cli.model.fitted import Model
from mlmtl_cli.predictors import LinearPredictor

MAX_NAMES = 200  # the outermost levels are named
FEW_LEVELS = 40
MAX_NAME_LENGTH = 24
PANELS_ACROSS = 3


def plot_levels(model: Model, path: Path) -> None:
    modes = list(zip(model.encoder.mode_names, model.encoder.levels, level_coordinates(model), strict=True))
    across = min(len(modes), PANELS_ACROSS)
    down = -(-len(modes) // across)
    with figure_style():
        figure = Figure(figsize=(5 * across, 4.5 * down), layout="constrained")
        figure.suptitle("Levels that lie close have similar models")
        panels = []
        for position, (name, levels, coordinates) in enumerate(modes, start=1):
            axes = figure.add_subplot(down, across, position, title=escaping.plot_label(name))
            panels.append((axes, draw_points(axes, coordinates), levels))
        figure.draw_without_rendering()  # names are placed in the final layout
        for axes, points, levels in panels:
            if (named := name_points(axes, points, levels, MAX_NAMES)) < len(levels):
                axes.set_title(f"{axes.get_title()} ({named} of {len(levels):,} named)")
        save_figure(figure, path)


def level_coordinates(model: Model) -> list[Floats]:
    """For each task mode, its factor, or else each level's mean weights on the scaled features."""
    if (factors := model.predictor.level_factors()) is not None:
        return factors
    if not isinstance(model.predictor, LinearPredictor):
        raise InputError(
            f"this {model.record.method} model has no factors to plot. Fit one with auto or mlmtl-nc."
        )
    tasks = model.listed_tasks()
    weights = np.column_stack(model.predictor.coefficients(tasks))
    return [
        sum_by(codes, weights, size) / np.maximum(np.bincount(codes, minlength=size), 1)[:, None]
        for codes, size in zip(tasks.T, model.encoder.shape, strict=True)
    ]


def draw_points(axes: Any, coordinates: Floats) -> Floats:
    padded = np.pad(coordinates - coordinates.mean(axis=0), [(0, 2), (0, 2)])  # so that two components exist
    left, spread, _ = np.linalg.svd(padded, full_matrices=False)
    points = (left[:-2, :2] * spread[:2]).round(12)
    shares = spread**2 / (np.sum(spread**2) or 1.0)
    axes.scatter(
        *points.T, s=20 if len(points) <= FEW_LEVELS else 6, color=BLUE, rasterized=len(points) > 500
    )
    axes.set_aspect("equal", adjustable="datalim")
    axes.margins(0.15)
    axes.set(
        xlabel=f"first component ({shares[0]:.0%} of the variation)",
        ylabel=f"second component ({shares[1]:.0%})",
    )
    return points


def name_points(axes: Any, points: Floats, levels: Sequence[str], most: int) -> int:
    """Name the outermost points first, each in the nearest place that hides nothing; how many were named."""
    is_sparse = len(levels) <= MAX_NAMES
    rises = (5, -5, 15, -15, 25, -25, 35, -35, 45, -45) if is_sparse else (5, -5)
    dots = (
        [Bbox([centre - 3, centre + 3]) for centre in axes.transData.transform(points)] if is_sparse else []
    )
    names: list[Bbox] = []
    for index in np.argsort(-np.hypot(*points.T), kind="stable")[:most]:
        text = levels[index]
        text = escaping.plot_label(text if len(text) <= MAX_NAME_LENGTH else text[:MAX_NAME_LENGTH] + "…")
        placing = {"xy": points[index], "textcoords": "offset points", "in_layout": False}
        label = axes.annotate(text, xytext=(0, 0), size=8, va="center", **placing)
        for rise, (step, align) in product(rises, [(4, "left"), (-4, "right")]):
            label.set(position=(step, rise), horizontalalignment=align)
            box = label.get_window_extent()
            if axes.bbox.count_contains(box.get_points()) == 2 and not box.count_overlaps(names + dots):
                names.append(box)
                if abs(rise) > 5:
                    line = {"arrowstyle": "-", "color": GREY, "linewidth": 0.4, "shrinkA": 0}
                    axes.annotate("", xytext=(step, rise), arrowprops=line, zorder=0.9, **placing)
                break
        else:
            label.remove()
    return len(names)
