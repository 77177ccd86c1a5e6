"""Actual against predicted: for numbers each row, and for classes the share that each probability met."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from mlmtl_cli.core.escaping import plot_label
from mlmtl_cli.core.figures import GREY, PALETTE, figure_style, save_figure
from mlmtl_cli.core.likelihoods import probability
from mlmtl_cli.model.explain.wording import short
from mlmtl_cli.tables.encoding.encoder import Encoder
from mlmtl_cli.validation.metrics import STATUS_WORDS, Outcomes

MOST_PANELS, PANELS_ACROSS = 12, 3
MOST_POINTS = 20_000  # of each status
MOST_BINS, FEWEST_IN_BIN = 10, 15


def plot_outcomes(outcomes: Outcomes, encoder: Encoder, path: Path) -> None:
    targets = list(outcomes.by_task(encoder.roles.targets).items())[:MOST_PANELS]
    across = min(len(targets), PANELS_ACROSS)
    down = -(-len(targets) // across)
    with figure_style():
        figure = Figure(figsize=(4.6 * across, 4.6 * down), layout="constrained")
        for position, (name, own) in enumerate(targets, start=1):
            axes = figure.add_subplot(down, across, position, title=plot_label(short(name)))
            if encoder.classes:
                _draw_classes(axes, own, encoder.classes)
            else:
                _draw_numbers(axes, own)
            low, high = np.sort([*axes.get_xlim(), *axes.get_ylim()])[[0, -1]]
            axes.plot([low, high], [low, high], color=GREY, linewidth=0.8, zorder=0.9)
            axes.set(xlim=(low, high), ylim=(low, high), aspect="equal")
            axes.legend(loc="upper left", handlelength=1.5)
        save_figure(figure, path)


def _draw_numbers(axes: Any, outcomes: Outcomes) -> None:
    colours, is_dense = dict(zip(STATUS_WORDS, PALETTE, strict=False)), len(outcomes) > 1000
    style = {"s": 5 if is_dense else 14, "alpha": 0.4 if is_dense else 0.7, "lw": 0, "rasterized": is_dense}
    for status, own in outcomes.by_status().items():
        shown = slice(None, None, len(own) // MOST_POINTS + 1)
        label = f"{STATUS_WORDS[status]} ({len(own):,})"
        axes.scatter(own.predicted[shown], own.actual[shown], color=colours[status], label=label, **style)
    axes.set(xlabel="predicted", ylabel="actual")


def _draw_classes(axes: Any, outcomes: Outcomes, classes: tuple[str, ...]) -> None:
    count = int(np.clip(len(outcomes) // FEWEST_IN_BIN, 1, MOST_BINS))
    columns = np.atleast_2d(outcomes.actual.T > 0), np.atleast_2d(probability(outcomes.predicted.T))
    for name, colour, is_own, chances in zip(classes[len(classes) == 2 :], PALETTE, *columns, strict=False):
        bins = np.array_split(np.argsort(chances), count)
        points = [[outcomes.take(rows).mean(each[rows]) for each in (chances, is_own)] for rows in bins]
        axes.plot(*zip(*points, strict=True), "o-", color=colour, ms=4, label=plot_label(short(name)))
    axes.set(xlabel="predicted probability", ylabel="actual share", xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
