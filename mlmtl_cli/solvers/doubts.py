"""Doubtful targets, such as a mistyped one. Size cannot tell them from real rare values; recurrence can."""

from dataclasses import replace

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints, Mask, grouped_order, scramble
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.keys import sample_rows
from mlmtl_cli.core.likelihoods import Huber
from mlmtl_cli.core.limits import LONE, is_positive
from mlmtl_cli.core.threads import in_parallel
from mlmtl_cli.solvers.additive.fit import Fitting, prepared_rows

FAR = 3.0  # the least ratio of a doubtful error to one that recurs
TAIL_ROWS = 30  # the largest errors, which show how heavy their tail is
COMMON = 0.05  # if this share of the series has such a peak, it is a feature of the panel
PILOT_ROWS, PILOT_ROUNDS = 50_000, 8
LONG, MEDIAN_ROWS = 500_000, 200


def tamed(
    data: Dataset, expected: Floats, scales: Floats | float, series: Ints, least: Floats | float = 0.0
) -> Dataset:
    """`data` with each doubtful target moved to where errors recur.

    Errors from `expected` are compared in `scales`, and within each series. A table is one series. `least`
    is an error that could be expected even of a row that shows none.
    """
    sizes, counts = np.maximum(np.abs(data.y - expected), least) / scales, np.bincount(series)
    ranked = np.sort(sizes)[::-1] if len(counts) == 1 else sizes[np.lexsort([-sizes, series])]
    starts, counts = np.cumsum(counts) - counts, np.bincount(series, sizes > 0).astype(int)
    recurring, tail, usual = (
        ranked[starts + np.minimum(rank, counts - 1)]
        for rank in (LONE, np.minimum(TAIL_ROWS, counts // 2), counts // 4)
    )
    # Under a power law through those two, one table in twenty or so has an error beyond this bound.
    bound = recurring * np.maximum(recurring / np.maximum(tail, 1e-100), FAR**0.5) ** 2
    bound *= len(counts) ** (1 / 3)  # and one of many series would by chance
    bound[counts <= 3 * LONE] = np.inf  # there is nothing to compare with
    rows = np.flatnonzero(sizes > bound[series])
    if len(np.unique(series[rows])) > max(LONE, COMMON * len(counts)):
        # Such peaks recur across the panel, so only one that stands out of those is doubted.
        excess = sizes[rows] / bound[series[rows]]
        rows = rows[excess > FAR**2 * np.sort(excess)[-1 - LONE]]
    is_large = sizes > FAR * usual[series]
    rows = rows[[not _is_explained(data.x, row, is_large) for row in rows.tolist()]] if len(rows) else rows
    nearer = expected + np.sign(data.y - expected) * scales * recurring[series]
    return data.with_doubts(rows, nearer[rows])


def _is_explained(x: Floats, row: int, is_large: Mask) -> bool:
    """Whether the row stands out in a feature, and most rows that do so have large errors too."""
    rows = np.append(np.arange(0, len(x), len(x) // PILOT_ROWS + 1), np.flatnonzero(is_large)[:PILOT_ROWS])
    rows = np.unique(np.append(rows, row))
    offsets = x[rows] - (middle := np.median(x[rows], axis=0))
    alike = offsets * (x[row] - middle) > (x[row] - middle) ** 2 / 2
    return bool((2 * np.count_nonzero(alike[is_large[rows]], axis=0) > alike.sum(axis=0)).any())


def robust_pilot(data: Dataset, seed: int) -> tuple[Floats, Floats]:
    """What a table's other rows lead one to expect of y, and the scale of each row's error."""
    centre, scale = data.units
    sizes = data.y + centre / scale
    if not np.ptp(data.y):
        return data.y, np.ones(len(data))
    # Sizes are judged by their logarithm, or a typo in a small shop would hide among the large shops.
    shift = np.quantile(sizes[sizes > 0], 0.1) if data.schema and is_positive(sizes) else None
    y = data.y if shift is None else np.log(sizes.clip(0) + shift)
    pilot = replace(data, y=y - np.median(y), weights=None, groups=None, exposure=None)
    rows = prepared_rows(pilot.take(sample_rows(pilot, PILOT_ROWS, seed)), curved=False)
    (fitting := Fitting.started(rows, Huber(), seed)).run(PILOT_ROUNDS)
    fitted = fitting.model(tolerance=1.0).predict(pilot) + np.median(y)
    # A noisy level is judged by its own residuals, but a quiet one no more strictly than the table.
    errors = np.abs(y - fitted)
    scales = np.full(len(data), np.quantile(errors, 0.75) or errors.mean() or 1.0)
    medians = in_parallel(lambda codes: level_medians(codes, errors), list(data.tasks.T))
    for codes, own in zip(data.tasks.T, medians, strict=True):
        scales = np.maximum(scales, (own * (np.bincount(codes) > LONE))[codes])
    if shift is None:
        return fitted, scales
    return np.exp(fitted) - shift - centre / scale, np.exp(fitted) * scales


def level_medians(codes: Ints, values: Floats) -> Floats:
    """The lower median of each level's values. In a long table, a level with many rows lends only some."""
    counts = np.bincount(codes)
    if len(codes) > LONG:
        kept = (
            scramble(values.astype(np.float32).view(np.int32) + codes) % (1 + counts // MEDIAN_ROWS)[codes]
            == 0
        )
        kept |= (np.bincount(codes, kept) == 0)[codes]
        codes, values = codes[kept], values[kept]
        counts = np.bincount(codes)
    return values[grouped_order(codes, values)][
        np.minimum(np.cumsum(counts) - counts // 2 - 1, len(values) - 1)
    ]
