"""Numbers and small tables as people read them."""

import math
import textwrap
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

WIDTH = 110
MOST_LETTERS = 40
JOINERS = "\u200c\u200d"  # invisible, but part of Persian and Indian spelling
_IN_FULL = ContextVar("names_in_full", default=False)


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


def in_full(name: str) -> str:
    """A user's text for a page. If it runs from right to left, it is kept from reordering its neighbours."""
    if name.isascii() and name.isprintable():
        return name
    name = "".join(letter if letter.isprintable() or letter in JOINERS else " " for letter in name)
    runs_left = any(unicodedata.bidirectional(letter) in ("R", "AL", "AN") for letter in name)
    return f"\u2068{name}\u2069" if runs_left else name


@contextmanager
def names_in_full() -> Iterator[None]:
    """In this block `short` cuts nothing, so that the terminal's sentences also serve a page."""
    token = _IN_FULL.set(True)
    try:
        yield
    finally:
        _IN_FULL.reset(token)


def short(name: str) -> str:
    """A user's text on one line, and without the control characters that a terminal would obey."""
    if _IN_FULL.get():
        return in_full(name)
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
