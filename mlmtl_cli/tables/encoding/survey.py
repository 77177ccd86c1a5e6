"""What one pass over the training rows learns about a column."""

import math
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from mlmtl_cli.core.arrays import Floats, Ints
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.tables.cells.column import TEXT, Column, Span, among, span_of
from mlmtl_cli.tables.cells.labels import Labels, Tally, split_words
from mlmtl_cli.tables.encoding.codes import Categories, CategoryCodes, Code, Numbers, Tokens
from mlmtl_cli.tables.encoding.guessing import FEW_LABELS, guess_feature, holds_words
from mlmtl_cli.tables.encoding.readings import CORRECT_IT, Reading
from mlmtl_cli.tables.encoding.suspects import MissingCodes, RowCounter
from mlmtl_cli.tables.roles import quoted

MAX_CATEGORIES = 1_000  # as indicators
MOST_INDICATORS = 30  # for a method that takes categories as codes
SURELY_MANY = 1_000_000  # labels; to count further in a column of unique ones would only take time
MAX_LEVELS = 10_000_000  # of a task mode, and ids or words of a view's column


@dataclass
class Moments:
    count: float = 0
    mean: float = 0.0
    squares: float = 0.0  # about the mean
    low: float = math.inf
    high: float = -math.inf
    near_values: set[float] = field(default_factory=set)  # a few, while rounding could explain the range

    def add(self, values: Floats, weights: Floats | None = None, span: Span | None = None) -> None:
        """`span` is that of the values, if it is known."""
        low, high, has_blanks = span or span_of(values)
        if has_blanks:
            known = ~np.isnan(values)
            values, weights = values[known], None if weights is None else weights[known]
        if not len(values):
            return
        added = len(values) if weights is None else float(weights.sum())
        mean, count = (
            float((values if weights is None else values * weights).sum()) / added,
            self.count + added,
        )
        deviations, shift = values - mean, mean - self.mean
        squares = deviations @ (deviations if weights is None else weights * deviations)
        self.squares += float(squares) + shift**2 * self.count * added / count
        self.mean += shift * (added / count)
        self.count = count
        self.low, self.high = min(self.low, low), max(self.high, high)
        if self._within(2**-22):
            self.near_values.update(np.unique(values)[:5].tolist())

    def _within(self, precision: float) -> bool:
        return self.high - self.low <= precision * max(abs(self.low), abs(self.high))

    @property
    def deviation(self) -> float:
        return math.sqrt(self.squares / (self.count or 1))

    @property
    def varies(self) -> bool:
        """Whether the values differ by more than rounding, that of float32 included."""
        copies = self._within(2**-22) and self.high - self.low < 1 and len(self.near_values) < 5
        return not (copies or self._within(1e-14)) and self.deviation > 0

    @property
    def two_valued(self) -> bool:
        # Only values at the two ends reach the largest variance for their mean (Bhatia and Davis, 2000).
        return self.deviation**2 >= (self.high - self.mean) * (self.mean - self.low) * (1 - 1e-6)


def tallied_labels(tally: Tally, name: str, verbatim: bool, warnings: list[str]) -> tuple[Labels, Ints]:
    labels, counts, merged = tally.labels(verbatim=verbatim)
    if merged:
        other, label = merged[0]
        more = f" ({len(merged):,} such spellings)" if len(merged) > 1 else ""
        warnings.append(
            f"column {name!r}: {quoted(other)} is read as {quoted(label)}{more}. "
            "If they are different labels, name the column in --categorical."
        )
    return labels, counts


def check_levels(tally: Tally, table: str, name: str) -> None:
    if len(tally) > MAX_LEVELS:
        raise InputError(
            f"{table}: column {name!r} has more distinct values than the limit of {MAX_LEVELS:,}. "
            "Merge rare ones."
        )


class Survey:
    """A feature or a view's column. The first chunk with a value in it decides its kind."""

    def __init__(
        self,
        name: str,
        *,
        categorical: bool,
        view_width: int = 0,
        reading: Reading | None = None,
        takes_codes: bool = False,
        is_time: bool = False,
        is_named: bool = False,
    ) -> None:
        """A column that the user named, in any role, is never left out as a count of the rows."""
        self.takes_codes, self.is_time = takes_codes, is_time
        self.missing_codes, self.counter = MissingCodes(), RowCounter()
        self.counter.is_possible = not (is_named or reading)
        self.name, self.categorical, self.view_width = name, categorical, view_width
        self.given = reading is not None or categorical
        self.reading = reading or (Reading(name, "labels") if categorical else None)
        self.moments, self.tally, self.rows = Moments(), Tally(), 0
        self.nearly_unique = False

    def add(self, column: Column, table: str) -> None:
        fix = f"{CORRECT_IT} If the column holds labels, name it in --categorical."
        earlier, self.rows = self.rows, self.rows + len(column.cells)
        if self.reading is None:
            guess = guess_feature(column, alone_in_view=self.view_width == 1, is_time=self.is_time)
            if guess is not None:
                values, reading = Reading(self.name, guess[0]).accept(column, guess[1], fix)
                self._add_values(column, values, reading)
                self.reading = reading if self.moments.count else None
                return
            self.reading = Reading(
                self.name, "words" if self.view_width and holds_words(column) else "labels"
            )
            self.tally.add(pa.array([""], TEXT), np.array([earlier]))
        if self.reading.kind == "words":
            words = split_words(column.distinct[0])[0].unique()
            self.tally.add(words, np.ones(len(words), dtype=np.int64))
        elif self.reading.kind != "labels":
            values, self.reading = self.reading.read(column, fix)
            self._add_values(column, values, self.reading)
        elif not self.nearly_unique:
            self.tally.add_column(column)
            if not self.view_width and len(self.tally) > (
                SURELY_MANY if self.takes_codes else MAX_CATEGORIES
            ):
                self._check_categories(table)
        check_levels(self.tally, table, self.name)

    def _add_values(self, column: Column, values: Floats, reading: Reading) -> None:
        self.moments.add(values, span=column.span(values))
        self.counter.add(column, values)
        if not self.is_time:
            self.missing_codes.add(column, values, reading)

    def _is_nearly_unique(self) -> bool:
        filled = self.tally.counts[~among(self.tally.text, ("",))]
        return not self.given and len(filled) > max(FEW_LABELS, filled.sum() / 2)

    def _check_categories(self, table: str) -> None:
        self.nearly_unique = self._is_nearly_unique()
        if not (self.nearly_unique or self.takes_codes):
            raise InputError(
                f"{table}: column {self.name!r} has {len(self.tally):,} categories, more than the limit of "
                f"{MAX_CATEGORIES:,} for this method. Use the method auto, move the column to --tasks or a "
                "--view, or leave it out with --ignore."
            )

    def code(self, preprocess: bool, warnings: list[str]) -> Code | str:
        """The column's encoding, or why it is left out."""
        if self.reading is None:
            return "empty"
        if self.reading.kind == "number" and self.counter.counts_rows(self.moments.low, self.moments.high):
            warnings.append(
                f"column {self.name!r} is left out, since it only counts the rows. "
                "Name it in --time or --features to use it, or in --ignore."
            )
            return "counts the rows"
        if self.reading.kind not in ("labels", "words"):
            return self._numbers(self.reading, preprocess)
        if not self.view_width and (self.nearly_unique or self._is_nearly_unique()):
            warnings.append(
                f"column {self.name!r} is left out, since nearly every row has a label of its own. "
                "Name it in --categorical or a --view to use it, or in --ignore."
            )
            return "nearly unique labels"
        labels, counts = tallied_labels(self.tally, self.name, self.categorical, warnings)
        if self.view_width:
            labels = replace(labels, names=tuple(filter(None, labels.names)))
            return Tokens(self.reading, labels, unit_length=preprocess)
        if self.takes_codes and len(labels) > MOST_INDICATORS:
            return CategoryCodes(self.reading, labels)
        if not preprocess:
            return Categories(self.reading, labels, (0.0,) * len(labels))
        shares = (counts / counts.sum()).tolist()
        return (
            Categories(self.reading, labels, tuple(shares[len(labels) == 2 :]))
            if len(labels) > 1
            else "constant"
        )

    def _numbers(self, reading: Reading, preprocess: bool) -> Numbers | str:
        moments = self.moments
        if not moments.count:
            return "empty"
        if (moments.low, moments.high) == (0, 1) and moments.two_valued and reading.kind == "number":
            reading = replace(reading, kind="boolean")
        missing = 1 - moments.count / self.rows
        indicator = None if self.view_width or not missing else missing * preprocess
        span = (moments.low, moments.high) if moments.varies else (None, None)
        if not preprocess:
            return Numbers(
                reading, 0.0 if self.view_width else moments.mean, 0.0, 1.0, True, indicator, *span
            )
        if not moments.varies:
            return (
                "constant"
                if indicator is None
                else Numbers(reading, moments.mean, moments.mean, 1.0, False, indicator)
            )
        # Two deviations put a continuous column on the scale of an indicator (Gelman, 2008).
        scale = moments.high - moments.low if moments.two_valued else 2 * moments.deviation
        return Numbers(reading, moments.mean, moments.mean, scale, True, indicator, *span)
