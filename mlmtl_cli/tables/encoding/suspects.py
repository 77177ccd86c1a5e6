"""Numbers that may be no measurements: a code for a missing value, or a count of the rows."""

import math
import re
from collections import Counter

import numpy as np

from mlmtl_cli.core.arrays import Floats
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.tables.cells.column import Column
from mlmtl_cli.tables.encoding.guessing import FEW_LABELS
from mlmtl_cli.tables.encoding.readings import Reading

FAR = 5  # a code lies beyond the other values by this many times their range
_NINES = [10**digits - 1 for digits in range(2, 11)]
_ROUND = [
    *(nines - less for nines in _NINES for less in (0, 1, 2)),  # 999, 998, 997
    *(nines // 9 * digit for nines in _NINES for digit in (7, 8)),
    *(nines + part for nines in _NINES[1:4] for part in (0.9, 0.99)),
    *(2**15 - 1, 2**16 - 1, 2**31 - 1, 1e20, 1e30),
]
_ONLY_NEGATIVE = [9, 99.9, 99.99, 999.25, 1e3, 1e4, 1e5, 1e6, 2**15, 2**31]
_CODES = np.array([*_ROUND, *(-code for code in (*_ROUND, *_ONLY_NEGATIVE))], dtype=float)
_CODES = np.union1d(_CODES, _CODES[_CODES % 1 != 0].astype(np.float32))
_NO_DATES = ["1753-01-01", "1899-12-30", "1899-12-31", "1900-01-01", "2099-12-31", "2999-12-31", "9999-12-31"]
_CODES_OF = {
    "number": set(_CODES.tolist()),
    "date": set(np.array(_NO_DATES, "datetime64[D]").astype(float).tolist()),
}

_COUNTER_NAME = re.compile(
    r"X|X\.\d|(?i:#|_?n_?|\.{3}\d+|index|idx|level_0|obs|observation|case|record|seq|serial|line|"
    r"row ?_?(n(um(ber)?|o|r)|names?|id|index)?|((s[lr]?|lfd|serial)\W*)?n[or]\.?)"
)
_MEANT_NAME = re.compile(
    r"(?i)^[txz]\d*$|time|hour|day|week|month|quarter|year|period|step|trend|age|trial|round|wave|rank|dose"
)


class MissingCodes:
    """Watches a column for round numbers, such as -999, that lie far from all its other values."""

    def __init__(self) -> None:
        self.counts: Counter[float] = Counter()
        self.complaints: dict[float, InputError] = {}
        self.spellings: dict[float, str] = {}
        self.low, self.high = math.inf, -math.inf  # of the other values

    def add(self, column: Column, values: Floats, reading: Reading) -> None:
        """`reading` has taken in these values."""
        self.is_date, known = reading.kind == "date", _CODES_OF.get(reading.kind)
        if not known or reading.low is None or reading.high is None:
            return
        if known.isdisjoint((reading.low, reading.high)):
            self.low, self.high = reading.low, reading.high
            return
        coded = np.isin(values, list(known))
        self.low = float(np.fmin.reduce(values[~coded], initial=self.low))
        self.high = float(np.fmax.reduce(values[~coded], initial=self.high))
        for code, first, count in zip(
            *np.unique(values[coded], return_index=True, return_counts=True), strict=True
        ):
            self.counts[code] += count
            if code not in self.complaints:
                row = np.flatnonzero(coded)[first]
                self.complaints[code] = column.error(row, "")
                as_number = f"{code:.10g}" if code % 1 == 0 else f"{code:.7g}"
                self.spellings[code] = (
                    column.distinct[0][column.distinct[1][row]].as_py() if self.is_date else as_number
                )

    def check(self) -> None:
        if not self.low < self.high:
            return
        if codes := [code for code in sorted(self.counts) if self._is_suspect(code)]:
            cells = sum(self.counts[code] for code in codes)
            spelled = ",".join(self.spellings[code] for code in codes)
            low, high = (
                np.datetime64(int(end), "D") if self.is_date else f"{end:g}" for end in (self.low, self.high)
            )
            raise InputError(
                f"{self.complaints[codes[0]]}which looks like a code for a missing value: {cells:,} cell(s) "
                f"hold {spelled}, and the others lie between {low} and {high}. "
                f"Add --missing={spelled} if it is one, or --missing '' if the values are real."
            )

    def _is_suspect(self, code: float) -> bool:
        is_far = max(self.low - code, code - self.high) > FAR * (self.high - self.low)
        has_other_sign, recurs = code < 0 <= self.low and not self.is_date, self.counts[code] > 1
        return sum(map(bool, (is_far, has_other_sign, recurs, is_far and self.is_date))) > 1


class RowCounter:
    """Watches whether a column only numbers the rows, as R's `X` does."""

    def __init__(self) -> None:
        self.is_possible, self.rows = True, 0

    def add(self, column: Column, values: Floats) -> None:
        self.is_named = bool(_COUNTER_NAME.fullmatch(column.name))
        self.is_possible &= self.is_named or (column.is_first and not _MEANT_NAME.search(column.name))
        self.is_possible = (
            self.is_possible and bool((values % 1 == 0).all()) and len(np.unique(values)) == len(values)
        )
        self.rows += len(values)

    def counts_rows(self, low: float, high: float) -> bool:
        """Under a counter's name, rows may have been dropped since they were numbered."""
        if not self.is_possible or not FEW_LABELS < self.rows <= high - low + 1:
            return False
        return (
            high - low < 2 * self.rows if self.is_named else low in (0, 1) and high - low < 1.25 * self.rows
        )
