"""Numbers and small tables as people read them."""

import math
import textwrap
from collections.abc import Iterable, Sequence
from typing import NamedTuple

WIDTH = 110
MOST_LETTERS = 40


def number(value: float | None, digits: int = 3, signed: bool = False) -> str:
    """At least `digits` significant digits, with an exponent only where the number is extreme."""
    if value is None or math.isnan(value):
        return ""
    sign = "+" * signed
    if not 1e-4 <= abs(value) < 1e12:
        return f"{value + 0.0:{sign}.{digits}g}"
    return f"{value:{sign},.{max(digits - 1 - math.floor(math.log10(abs(value))), 0)}f}"


def share(value: float | None, signed: bool = False) -> str:
    if not value:
        return "" if value is None else "0%"
    return f"{value:{'+' * signed},.{int(abs(value) < 0.0995)}%}"


def short(name: str) -> str:
    """A user's text on one line, and without the control characters that a terminal would obey."""
    name = "".join(letter if letter.isprintable() else " " for letter in name)
    return name if len(name) <= MOST_LETTERS else name[: MOST_LETTERS - 1] + "…"


def paragraph(text: str) -> str:
    return textwrap.fill(text, WIDTH, subsequent_indent="  ", break_on_hyphens=False)


class Figures(NamedTuple):
    rows: list[tuple[str, ...]]  # the first is the header
    left: int  # how many columns hold words, before those of numbers


def without_empty_columns(rows: Iterable[Sequence[str]], left: int) -> Figures:
    columns = [(at, column) for at, column in enumerate(zip(*rows, strict=True)) if any(column[1:])]
    return Figures(
        list(zip(*(column for _, column in columns), strict=True)), sum(at < left for at, _ in columns)
    )


def aligned(rows: Iterable[Sequence[str]], left: int = 1) -> list[str]:
    """The lines of a table whose first `left` columns hold words."""
    rows, left = without_empty_columns(rows, left)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  "
        + "   ".join(
            (cell.ljust if at < left else cell.rjust)(widths[at]) for at, cell in enumerate(row)
        ).rstrip()
        for row in rows
    ]
