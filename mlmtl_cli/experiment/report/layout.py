"""One table as terminal text, Markdown or LaTeX."""

import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

from mlmtl_cli.core import escaping


class Best(str):
    """A cell to be marked."""


@dataclass(frozen=True)
class Grid:
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]  # a name, then figures


def number(value: float, like: float | None = None) -> str:
    """`value` to the decimals that show four digits of `like`, so that a column lines up."""
    if not math.isfinite(value):
        return "–"
    scale = abs(value if like is None or not math.isfinite(like) else like) or abs(value) or 1.0
    if not 1e-5 <= scale < 1e9 or abs(value) >= 1e9:
        return f"{value:.4g}"
    return f"{value:.{max(0, 3 - math.floor(math.log10(scale)))}f}"


def p_value(p: float) -> str:
    digits = 4 if f"{p:.2g}" in ("0.05", "0.025", "0.01") else 2  # to show the side of a usual level
    return "–" if math.isnan(p) else "< 0.0001" if p < 1e-4 else f"{p:.{digits}g}"


def p_text(p: float) -> str:
    return f"p {'' if p < 1e-4 else '= '}{p_value(p)}"


def printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def as_text(grids: Sequence[Grid], notes: Sequence[str]) -> str:
    blocks = []
    for grid in grids:
        rows = [
            [
                printable(name),
                *(printable(cell) + (" *" if isinstance(cell, Best) else "  ") for cell in cells),
            ]
            for name, *cells in [grid.header, *grid.rows]
        ]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
            for row in rows
        ]
        blocks.append("\n".join([printable(grid.caption), *lines]).strip("\n"))
    footer = "\n".join(textwrap.fill(printable(note), 110) for note in notes)
    return "\n\n".join([*blocks, footer]).rstrip()


def as_markdown(grids: Sequence[Grid], notes: Sequence[str]) -> str:
    def line(cells: Sequence[str]) -> str:
        texts = (
            ("**{}**" if isinstance(cell, Best) else "{}").format(escaping.markdown(cell)) for cell in cells
        )
        return f"| {' | '.join(texts)} |"

    blocks = []
    for grid in grids:
        rule = "|:--|" + "--:|" * (len(grid.header) - 1)
        blocks += [
            escaping.markdown(grid.caption),
            "\n".join([line(grid.header), rule, *map(line, grid.rows)]),
        ]
    return "\n\n".join(filter(None, [*blocks, *map(escaping.markdown, notes)])) + "\n"


def as_latex(grids: Sequence[Grid], notes: Sequence[str]) -> str:
    """Tabulars for `\\input` inside a table environment. They need no package."""

    def text(cell: str) -> str:
        escaped = escaping.latex(printable(cell))
        for symbol, command in ("±", r"$\pm$"), ("×", r"$\times$"), ("≥", r"$\geq$"), ("–", "--"):
            escaped = escaped.replace(symbol, command)
        return rf"\textbf{{{escaped}}}" if isinstance(cell, Best) else escaped

    def line(cells: Sequence[str]) -> str:
        return " & ".join(map(text, cells)) + r" \\"

    lines = []
    for grid in grids:
        lines += [text(grid.caption) + r"\par\smallskip"] if grid.caption else []
        lines += [rf"\begin{{tabular}}{{l{'r' * (len(grid.header) - 1)}}}", r"\hline", line(grid.header)]
        lines += [r"\hline", *map(line, grid.rows), r"\hline", r"\end{tabular}\par\medskip"]
    return "\n".join([*lines, *(rf"{{\footnotesize {text(note)}\par}}" for note in notes)]) + "\n"
