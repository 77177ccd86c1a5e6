"""Rare wild targets, such as a mistyped one, and the values to which they are pulled in."""

from dataclasses import replace

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints, scramble
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.keys import sample_rows
from mlmtl_cli.core.likelihoods import Huber
from mlmtl_cli.solvers.additive.fit import Fitting, prepared_rows

RARE = 0.02  # the largest share of rows that can be wild
TABLES = 20  # one clean table in this many may have a row that looks wild
LEAST = 6.0  # no row is wild within this many typical residuals
FEWEST_ROWS = 15
LONG, MEDIAN_ROWS = 500_000, 200
PILOT_ROWS, PILOT_ROUNDS = 50_000, 8


def find_wild(data: Dataset, seed: int) -> tuple[Ints, Floats, Floats]:
    """The positions of the wild rows, the wildest first; nearer targets for them; and how far to trust each.

    A robust fit gives residuals. A row is wild if it lies beyond where even a power law through the other
    residuals would put the largest, so the real peaks of a heavy tail keep their values.
    """
    if len(data) < FEWEST_ROWS or not np.ptp(data.y):
        return np.empty(0, dtype=int), np.empty(0), np.empty(0)
    centre = np.median(data.y)
    if len(others := np.flatnonzero(data.y != centre)) < len(data) / 2:  # as where most counts are zero
        wild, pulled, trust = find_wild(data.take(others), seed)
        return others[wild], pulled, trust
    data = replace(data, y=data.y - centre, weights=None, groups=None)
    sample = data if len(data) <= PILOT_ROWS else data.take(sample_rows(data, PILOT_ROWS, seed))
    fitting = Fitting.started(prepared_rows(sample, curved=False), Huber(), seed)
    fitting.run(PILOT_ROUNDS)
    fitted = fitting.model(tolerance=1.0).predict(data)
    sizes = np.abs(data.y - fitted)
    # A noisy level is judged by its own residuals, but a quiet one no more strictly than the table.
    typical = np.full(len(data), np.quantile(sizes, 0.75) or sizes.mean() or 1.0)
    for codes in data.tasks.T:
        typical = np.maximum(typical, level_medians(codes, sizes)[codes] * (np.bincount(codes) >= 3)[codes])
    ranked = np.sort(sizes / typical)[::-1]
    near = max(int(RARE * len(data)), 2)
    far = min(10 * near, len(data) // 2)
    growth = np.log(max(ranked[near], 1e-9) / max(ranked[far], 1e-9)) / np.log(far / near)
    bound = typical * max(ranked[near] * (TABLES * near) ** min(growth, 2.0), LEAST)
    wild = np.flatnonzero(sizes > bound)
    wild = wild[np.argsort(bound[wild] / sizes[wild])]
    pulled = fitted[wild] + np.sign(data.y - fitted)[wild] * typical[wild] * ranked[len(wild)]
    return wild, pulled + centre, np.maximum(bound[wild] / sizes[wild], 0.3) ** 4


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
    return values[np.lexsort((values, codes))][
        np.minimum(np.cumsum(counts) - counts // 2 - 1, len(values) - 1)
    ]
