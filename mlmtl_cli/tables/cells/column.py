"""One column's cells as an Arrow array, and what readers of numbers, dates and labels share."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mlmtl_cli.core.arrays import Floats, Ints, Mask
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.tables.roles import quoted

TEXT = pa.large_string()
MISSING_WORDS = (
    *("", "na", "n/a", "n.a.", "nan", "nat", "<na>", "null", "\\n", "none", "nil", "missing", "unknown"),
    *("?", ".", "..", "...", "....", "-", "--", "---", "–", "—", ":"),
    *("#n/a", "#na", "#nv", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "$null$", "sysmis"),
    *(f".{letter}" for letter in "_abcdefghijklmnopqrstuvwxyz"),  # Stata and SAS
)
# Agencies' marks of a value that is withheld or absent. Among labels they are labels.
_WITHHELD = (
    r"^(: ?[a-z]{1,3}|[(\[]([a-z]|na|n/a|nd)[)\]]|\*+|/|n\.? ?[ad]\.?|n/d|k\. ?a\.|-nan(\(ind\))?|"
    r"not (available|applicable)|suppressed)$"
)
UNESCAPING = r"^'([-=+@])", r"\1"  # takes off the apostrophe that keeps a cell from running as a formula
_CALENDAR_PERIODS = re.compile(r"M|[QYA]-DEC")


class Parsed(NamedTuple):
    """A column read as numbers or dates."""

    values: Floats  # NaN where missing or stray
    stray: Mask | None = None  # cells that are neither a value nor missing
    style: str = ""  # the decimal mark, or the order of day and month, if the cells show it
    unit: str = ""
    offsets: Floats | None = None  # the days by which each date's zone is ahead of UTC; NaN if it has none
    zone: str = ""  # its name, if the column has one


class Span(NamedTuple):
    low: float  # NaN aside
    high: float
    has_blanks: bool


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    cells: pa.Array
    place: Callable[[int], str]
    decimal: str = ""  # the table's decimal mark; "?" where either is likely, "" where nothing is known
    day_order: Callable[[str], str] | None = None  # what a column's dates show in the table's other chunks
    missing: tuple[str, ...] = ()  # the user's own codes for a missing value
    source: pd.Series | None = None  # the cells in the types that the table gave them
    is_first: bool = False  # of the table's columns
    notation: Mapping[str, Any] | None = None  # for computed cells: the style, unit and zone of their source
    parsed: dict[Any, Parsed | None] = field(default_factory=dict, init=False, repr=False)  # by their readers

    @cached_property
    def is_text(self) -> bool:
        return pa.types.is_string(self.cells.type) or pa.types.is_large_string(self.cells.type)

    @cached_property
    def is_number(self) -> bool:
        kind = self.cells.type.value_type if pa.types.is_dictionary(self.cells.type) else self.cells.type
        return pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind)

    @cached_property
    def distinct(self) -> tuple[pa.Array, Ints]:
        """The distinct cells as trimmed text ("" if blank), and the position of each cell among them."""
        coded = self.cells if pa.types.is_dictionary(self.cells.type) else self.cells.dictionary_encode()
        text, position = as_text(coded.dictionary), coded.indices
        if not self.is_number:
            text = pc.utf8_trim_whitespace(text)
            if pc.any(pc.starts_with(text, "'")).as_py():
                text = pc.replace_substring_regex(text, *UNESCAPING)
        if self.missing:
            codes, cells = (
                pc.replace_substring_regex(plain_text(each), r"^(-?\d+)[.,](00?|0{4,})$", r"\1")
                for each in (pa.array(self.missing, TEXT), text)
            )
            text = pc.if_else(pc.is_in(cells, codes), pa.scalar("", TEXT), text)
        if position.null_count:
            position = position.cast(pa.int32()).fill_null(len(text))
            text = pa.concat_arrays([text, pa.array([""], TEXT)])
        return text, position.to_numpy()

    @cached_property
    def blank(self) -> Mask:
        """Which distinct cells are."""
        return among(self.distinct[0], ("",))

    @cached_property
    def plain(self) -> pa.Array:
        """The distinct cells in lower case, without typographic variants of digits, spaces and signs."""
        return pc.replace_substring(plain_text(self.distinct[0]), "−", "-")

    @cached_property
    def doubles(self) -> Floats | None:
        """The cells as they are stored, if that is as float64 without nulls."""
        return (
            self.cells.to_numpy() if self.cells.type == pa.float64() and not self.cells.null_count else None
        )

    @cached_property
    def _span(self) -> Span:
        return span_of(self.doubles)

    def span(self, values: Floats) -> Span:
        """`span_of` values that were read from this column. Its own `doubles` are searched only once."""
        return self._span if values is self.doubles else span_of(values)

    def error(self, row: Any, problem: str) -> InputError:
        text, position = self.distinct
        cell = text[int(position[row])].as_py()
        holds = f"holds {quoted(cell)}" if cell else "is blank"
        return InputError(f"{self.place(int(row))}: column {self.name!r} {holds}, {problem}")


def span_of(values: Any) -> Span:
    low = np.minimum.reduce(values, initial=np.inf)
    if has_blanks := math.isnan(low):
        low = np.fmin.reduce(values, initial=np.inf)
    return Span(float(low), float(np.fmax.reduce(values, initial=-np.inf)), has_blanks)


def to_arrow(series: pd.Series) -> pa.Array:
    """The cells of a pandas column, without a copy where their type allows."""
    if isinstance(kind := series.dtype, np.dtype) and kind.kind in "iuf":
        values = series.values
        return pa.array(values.astype(np.float64) if values.dtype.char in "eg" else values)
    if isinstance(series.dtype, pd.SparseDtype):
        return to_arrow(series.sparse.to_dense())
    if series.dtype.kind == "c":
        raise InputError(f"column {series.name!r}: Complex data not supported. Keep the real part.")
    if isinstance(series.dtype, pd.PeriodDtype):
        if not _CALENDAR_PERIODS.fullmatch(series.array.freqstr):
            return to_arrow(series.dt.to_timestamp())
        position, periods = series.factorize()  # such as 2024-02, as in a CSV file
        return _stringify(periods).take(pa.array(position, mask=position < 0))
    if isinstance(series.dtype, pd.CategoricalDtype):
        position = series.cat.codes.to_numpy(np.int32)
        categories = to_arrow(series.cat.categories.to_series())
        return pa.DictionaryArray.from_arrays(pa.array(position, mask=position < 0), categories)
    try:
        cells = pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # cells of several types
        return _stringify(series.astype(object).where(series.notna(), None))
    cells = cells.chunk(0) if isinstance(cells, pa.ChunkedArray) and cells.num_chunks == 1 else cells
    cells = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
    loses_times = (
        series.dtype == object and pa.types.is_date(cells.type) and {date, datetime} <= {*map(type, series)}
    )
    if loses_times or pa.types.is_nested(cells.type) or isinstance(cells.type, pa.BaseExtensionType):
        return _stringify(series.astype(object).where(series.notna(), None))
    return cells.cast(TEXT) if cells.type in (pa.null(), pa.string_view()) else cells


def cell_text(cell: Any) -> str:
    """A Python value as a CSV file would hold it."""
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    if isinstance(cell, timedelta):
        return str(pd.Timedelta(cell))
    return "" if cell is None else str(cell)


def typed_numbers(cells: pd.Series | None) -> Floats | None:
    """In a column of several types, the cells that are numbers already; NaN for the others."""
    if cells is None or cells.dtype != object or not pd.api.types.infer_dtype(cells).startswith("mixed"):
        return None
    kinds = int, float, Decimal, np.number
    return np.array(
        [cell if isinstance(cell, kinds) and type(cell) is not bool else np.nan for cell in cells], float
    )


def _stringify(cells: Any) -> pa.Array:
    return pa.array([cell_text(cell) for cell in cells], TEXT)


def as_text(values: pa.Array) -> pa.Array:
    """Typed values as the text that means the same level: 7.0 is "7", and midnight is its date."""
    if pa.types.is_floating(values.type):
        numbers = values.to_numpy(zero_copy_only=False).astype(np.float64)
        whole = (numbers == np.floor(numbers)) & (np.abs(numbers) < 2**63)
        text = pc.if_else(
            whole, pa.array(np.where(whole, numbers, 0).astype(np.int64)).cast(TEXT), values.cast(TEXT)
        )
        return pc.if_else(np.isnan(numbers), pa.scalar("", TEXT), text)
    if pa.types.is_boolean(values.type):
        return pc.utf8_capitalize(values.cast(TEXT)).fill_null("")
    if pa.types.is_duration(values.type):
        coded = values.dictionary_encode()
        return _stringify(coded.dictionary.to_pylist()).take(coded.indices).fill_null("")
    try:
        text = filled(values.cast(TEXT), "")
    except pa.ArrowException:  # such as bytes that are not text
        return _stringify(values.to_pylist())
    if pa.types.is_timestamp(values.type) or pa.types.is_time(values.type):  # the same text in every unit
        text = pc.replace_substring_regex(text, r"(?:(\.\d*[1-9])0*|\.0+)(Z|[+-]\d{4})?$", r"\1\2")
        if getattr(values.type, "tz", None):
            text = pc.replace_substring_regex(pc.replace_substring(text, "Z", "+0000"), r"(\d\d)$", r":\1")
        return pc.replace_substring_regex(text, " 00:00:00$", "")
    return text


def plain_text(text: pa.Array) -> pa.Array:
    if pc.all(pc.string_is_ascii(text)).as_py():
        return pc.ascii_lower(text)
    return pc.utf8_lower(pc.utf8_normalize(text, "NFKC"))


def filled(cells: pa.Array, value: Any) -> pa.Array:
    return cells.fill_null(value) if cells.null_count else cells


def mask(flags: pa.Array) -> Mask:
    return filled(flags, False).to_numpy(zero_copy_only=False)


def matches(text: pa.Array, pattern: str) -> Mask:
    return mask(pc.match_substring_regex(text, pattern))


def among(text: pa.Array, words: tuple[str, ...]) -> Mask:
    return mask(pc.is_in(text, options=_word_set(words, text.type)))


@lru_cache(maxsize=64)
def _word_set(words: tuple[str, ...], kind: pa.DataType) -> pc.SetLookupOptions:
    return pc.SetLookupOptions(pa.array(words, kind))


def is_empty(cells: pa.Array) -> Mask:
    """Which cells hold nothing at all, found without reading the others."""
    empty = mask(cells.is_null(nan_is_null=True))
    if pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type):
        return empty | among(cells, ("", " ", "NA"))
    return empty


def is_missing(plain: pa.Array) -> Mask:
    """Which texts stand for no value in a column of numbers or dates."""
    return among(plain, MISSING_WORDS) | matches(plain, _WITHHELD)


def groups_of(text: pa.Array, pattern: str) -> tuple[Mask, dict[str, pa.Array]]:
    """Which texts match, and each named group of the pattern ("" where it took no part)."""
    found = pc.extract_regex(text, pattern)
    parts = {part.name: cells.fill_null("") for part, cells in zip(found.type, found.flatten(), strict=True)}
    return mask(found.is_valid()), parts


def floats(cells: pa.Array, where: Mask | None = None) -> Floats:
    """Cells as float64: NaN where they are null, or outside `where`."""
    if where is not None:
        cells = pc.if_else(where, cells, pa.scalar(None, cells.type))
    return cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
