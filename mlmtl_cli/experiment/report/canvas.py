"""What all of a run's figures share: their size, labels, legend and footnote."""

import textwrap
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.mathtext import MathTextParser

from mlmtl_cli.core import escaping
from mlmtl_cli.experiment.report.layout import printable
from mlmtl_cli.experiment.report.results import Condition, Results
from mlmtl_cli.experiment.report.style import line_styles

FAMILY_TITLES = {
    "paper": "Romera-Paredes\net al. (2013)",
    "poster": "Lu et al. (2017)",
    "related": "Other tensor methods",
    "baseline": "Baselines",
    "ours": "Ours",
    "user": "Your methods",
}
LEGEND_WIDTH, LINE_HEIGHT = 1.7, 0.18  # inches
NARROW = 5.5  # inches; in a narrower figure, panels stack and the legend goes below them


class Canvas:
    def __init__(self, results: Results) -> None:
        self.results, self.options = results, results.figure
        self.styles = line_styles(
            {label: results.methods[label] for label in results.drawn}, results.families
        )
        self.is_narrow = (self.options.width or NARROW) < NARROW
        self.figure = Figure(layout="constrained")
        self._strip = 0.0  # inches below the axes

    def grid(self, rows: int, columns: int, height: float = 3.3, width: float | None = None) -> Any:
        """Axes (rows, columns) that share each row's scale. `height` is that of a row, in inches."""
        width = self.options.width or width or LEGEND_WIDTH + 2.6 + 2.6 * columns
        if not self.is_narrow:
            self.figure.set_size_inches(width, 0.3 + height * rows)
            return self.figure.subplots(rows, columns, sharey="row", squeeze=False)
        self.figure.set_size_inches(width, min(height, max(0.72 * width, 2.2)) * rows * columns)
        return self.figure.subplots(rows * columns, squeeze=False).reshape(rows, columns)

    def text(self, text: str, limit: int = 32) -> str:
        """Shortened in the middle, since long labels of one method tend to differ at the end."""
        text = printable(text)
        if self.options.math and "$" in text:
            with suppress(ValueError):  # what does not parse is shown as typed
                MathTextParser("path").parse(text)
                return text
        text = text if len(text) <= limit else f"{text[: limit // 2]}…{text[1 - limit // 2 :]}"
        return escaping.plot_label(text)

    def label_y(self, row: Sequence[Axes], default: str) -> None:
        for axes in row if self.is_narrow else row[:1]:
            axes.set_ylabel(self.text(self.options.y_label or default, 60))

    def horizontal_axis(self, axes: Axes, conditions: Sequence[Condition]) -> None:
        """For sizes, or for the values of a sweep."""
        results = self.results
        places = [results.position(condition) for condition in conditions]
        names = [each.swept or results.size_text(each.size).rpartition(" ")[2] for each in conditions]
        # Penalties and the like are swept by powers of ten, which a linear axis would crush together.
        is_log = min(places) > 0 and (
            self.options.log_x or bool(results.sweep and max(places) >= 100 * min(places))
        )
        if is_log:
            axes.set_xscale("log")
            plain_log_ticks(axes.xaxis, (min(places), max(places)))
        crowded = len(places) > (8 if self.is_narrow else 10)
        if not crowded and (is_log or (np.diff(places) > np.ptp(places) / 15).all()):
            axes.set_xticks(places, [self.text(name, 14) for name in names])
        elif not results.sweep:
            axes.xaxis.set_major_formatter(
                lambda size, _: results.size_text(size).rpartition(" ")[2] if size else "0"
            )
        elif places == list(range(len(places))):
            axes.set_xticks(places, [self.text(name, 14) for name in names], rotation=90)
        axes.set_xlabel(self.text(self.options.x_label or results.sweep or results.size_label, 60))

    def legend(self, off_scale: Collection[str] = ()) -> None:
        """Labels under the heading of their family, where there are several families and room."""
        families = {label: self.results.families.get(label, "user") for label in self.styles}
        has_headings = len(set(families.values())) > 1 and not self.is_narrow
        entries: list[tuple[Line2D, str]] = []
        for family, title in FAMILY_TITLES.items():
            labels = [label for label in self.styles if families[label] == family]
            entries += [(Line2D([], [], visible=False), title)] * bool(labels and has_headings)
            for label in labels:
                entries.append(
                    (
                        Line2D([], [], **self.styles[label]),
                        self.text(label) + " (off scale)" * (label in off_scale),
                    )
                )
        place: dict[str, Any] = {"loc": "outside right center"}
        if self.is_narrow:
            longest = max(len(name) for _, name in entries)
            columns = max(1, int(self.figure.get_figwidth() / (0.45 + 0.06 * longest)))
            self._add_strip(LINE_HEIGHT * -(-len(entries) // columns) + 0.1)
            place = {"loc": "lower center", "ncols": columns, "columnspacing": 1, "handlelength": 2.2}
        else:
            self.figure.set_figheight(max(self.figure.get_figheight(), LINE_HEIGHT * (len(entries) + 3)))
        legend = self.figure.legend(*zip(*entries, strict=True), **place)
        for (line, _), text in zip(entries, legend.get_texts(), strict=True):
            text.set_color("black" if line.get_visible() else "#666666")

    def annotate(self, notes: Sequence[str]) -> None:
        width = self.figure.get_figwidth()
        lines = textwrap.wrap(printable(" ".join(notes)), int(17 * width), max_lines=12)
        self.figure.set_figheight(self.figure.get_figheight() + 0.3)
        self._add_strip(footer := 0.125 * len(lines) + 0.08)
        for legend in self.figure.legends if self.is_narrow else ():
            legend.set_bbox_to_anchor((0, footer, width, 1), self.figure.dpi_scale_trans)
        self.figure.suptitle(self.text(self.results.title, int(11.5 * width)), x=0.01, ha="left", size=10.5)
        text = "\n".join(map(escaping.plot_label, lines))
        self.figure.supxlabel(text, x=0.01, y=0.005, ha="left", size=7.5, color="#444444").set_in_layout(
            False
        )

    def _add_strip(self, inches: float) -> None:
        """Lengthen the figure at the bottom. The layout would keep room there for only one thing."""
        self._strip += inches
        self.figure.set_figheight(height := self.figure.get_figheight() + inches)
        self.figure.set_layout_engine(
            "constrained", rect=(0, self._strip / height, 1, 1 - self._strip / height)
        )


def plain_log_ticks(axis: Axis, limits: Sequence[float]) -> None:
    """Plain numbers read better than powers of ten, and spare Matplotlib's slow mathematics."""
    decades = np.log10(limits[1] / limits[0])
    steps = (1,) if decades > 2 else (1, 2, 5) if decades > 1 else (1, 1.5, 2, 3, 5, 7)
    axis.set_major_locator(ticker.LogLocator(subs=steps) if decades > 0.5 else ticker.MaxNLocator(6))
    axis.set_major_formatter(lambda value, _: f"{value:g}")
    axis.set_minor_locator(ticker.NullLocator())
