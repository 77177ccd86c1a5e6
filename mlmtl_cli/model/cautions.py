"""Reasons to doubt a row that only the fitted model knows: levels' ranges, blanks and the target's sign."""

from dataclasses import dataclass, replace

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.limits import Limits
from mlmtl_cli.core.stored import Stored
from mlmtl_cli.predictors import Predictor
from mlmtl_cli.tables.encoding.codes import FAR, Numbers
from mlmtl_cli.tables.encoding.encoder import Encoded, Encoder
from mlmtl_cli.tables.encoding.marks import Finding, Mark
from mlmtl_cli.tables.table import Table

NARROW = (
    0.5  # a feature has ranges by level if its spread within levels is under this share of all its spread
)
SPREADS = 3.0  # within levels: the least distance that is far, however few rows a level had
MOST_FEATURES = 30
BLANKS = Finding.FILLED, Finding.BLANK


@dataclass(frozen=True, eq=False)
class LevelRanges(Stored):
    kind = "level_ranges"

    name: str
    column: int  # of x
    mode: int
    ends: Floats  # (2, levels) beyond which a value is far from the level's own
    width: float  # of the feature's whole range


def find_ranges(data: Dataset) -> tuple[LevelRanges, ...]:
    found, schema = [], data.schema
    numbers = (
        [each for each in schema.features if each.kind == "number" and each != schema.time] if schema else []
    )
    for feature in numbers[:MOST_FEATURES]:
        column, rows = (
            feature.columns[0],
            slice(None) if data.blank is None else ~data.blank[:, feature.columns[0]],
        )
        values = data.x[rows, column]
        for mode, codes in enumerate(data.tasks[rows].T):
            some, size = slice(None, None, len(values) // 100_000 + 1), data.shape[mode]
            counts, sums, squares = (
                np.bincount(codes[some], values[some] ** power, size) for power in range(3)
            )
            if not (repeated := counts > 1).any():
                continue
            spread = np.sqrt(
                np.median((squares - sums**2 / counts.clip(1))[repeated].clip(0) / (counts[repeated] - 1))
            )
            if 1e-5 * values[some].std() < spread < NARROW * values[some].std():
                low, high = np.full(size, np.inf), np.full(size, -np.inf)
                np.minimum.at(low, codes, values)
                np.maximum.at(high, codes, values)
                margin = np.maximum(FAR * (high - low), SPREADS * spread)
                ends = np.where(low <= high, [low - margin, high + margin], [[-np.inf], [np.inf]])
                found.append(LevelRanges(feature.name, column, mode, ends, float(np.ptp(values))))
    return tuple(found)


def mark_unusual(ranges: tuple[LevelRanges, ...], encoder: Encoder, table: Table, encoded: Encoded) -> None:
    data = encoded.data
    for each in ranges:
        codes, values = data.tasks[:, each.mode], data.x[:, each.column]
        low, high = each.ends.take(codes, axis=1, mode="clip")
        is_far = ((values < low) | (values > high)) & (codes >= 0) & (codes < each.ends.shape[1])
        if data.blank is not None:
            is_far &= ~data.blank[:, each.column]
        if is_far.any():
            beyond = np.zeros(len(table))
            beyond[encoded.rows[is_far]] = np.maximum(low - values, values - high)[is_far] / each.width
            for mark in encoded.marks:  # one reason is enough
                beyond[mark.rows] *= mark.finding is not Finding.FAR or mark.column != table.header.find(
                    each.name
                )
            caution = f"{each.name} is far outside the training range of this {encoder.mode_names[each.mode]}"
            encoded.marks.add(Finding.FAR, table.column(each.name), beyond > 0, caution, beyond[beyond > 0])


def mark_blank(encoder: Encoder, table: Table, encoded: Encoded, predictor: Predictor) -> None:
    """Blanks in a column that had none, of which the held-out errors therefore know nothing."""
    if not any(mark.finding in BLANKS for mark in encoded.marks):
        return
    restored = predictor.explained_rows(encoded.data).x  # with what a row's level tells of its blanks
    names = {  # by the table's spelling; a category's blank is marked only if training had none
        table.header.find(code.reading.name): code.reading.name
        for code in encoder.features
        if not isinstance(code, Numbers) or code.missing_centre is None
    }
    marks = []
    for mark in encoded.marks:
        if mark.finding not in BLANKS or mark.column not in names:
            marks.append(mark)
            continue
        own = [each for each in encoder.schema.features if each.name == names[mark.column]]
        columns = [column for each in own if each.kind != "codes" for column in each.columns]
        is_told = np.isin(
            mark.rows, encoded.rows[(restored[:, columns] != encoded.data.x[:, columns]).any(axis=1)]
        )
        caution = f"{mark.column} is blank, which it never was in training"
        parts = (
            replace(mark, rows=mark.rows[is_told]),
            replace(mark, rows=mark.rows[~is_told], caution=caution),
        )
        marks += [each for each in parts if len(each.rows)]
    encoded.marks[:] = marks


def mark_negative(limits: Limits, encoder: Encoder, encoded: Encoded, values: Floats) -> None:
    """Without evidence of a limit a prediction may cross zero, but the user should know."""
    for target, (name, limit) in enumerate(zip(encoder.roles.targets, limits, strict=True)):
        if (
            limit.never_negative
            and limit.binds
            and (is_below := (values < 0) & (encoded.data.target == target)).any()
        ):
            rows: Ints = encoded.rows[is_below]
            caution = f"{name} is predicted below 0, which it never was in training"
            encoded.marks.append(Mark(Finding.NEGATIVE, name, rows, f"{values[is_below][0]:.4g}", caution))
