"""A table of many chunks, reduced to task statistics as it is read, so that memory follows the model."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from mlmtl_cli.core.arrays import Ints, Mask
from mlmtl_cli.core.dataset import Dataset, concatenate
from mlmtl_cli.core.keys import FOLDS, row_keys
from mlmtl_cli.core.stats import TaskStats, merge
from mlmtl_cli.core.threads import blas_threads, overlapped
from mlmtl_cli.tables.encoding.encoder import Encoder
from mlmtl_cli.tables.encoding.marks import Marks, Notes
from mlmtl_cli.tables.table import Table
from mlmtl_cli.validation.splits import Holdout, Plan, latest_rows

SAMPLE_ROWS = 200_000  # validation rows kept for what statistics cannot tell, such as quantiles of errors
SAMPLE_CELLS = 5_000_000


@dataclass(frozen=True, eq=False)
class Reduced:
    plan: Plan  # of statistics, with one holdout, or none if the rows cannot be split
    sample: Dataset  # of the validation rows
    notes: Notes


def reduce_chunks(chunks: Iterable[Table], encoder: Encoder, seed: int, n_rows: int) -> Reduced:
    """Reduce `chunks`, which hold about `n_rows` rows, holding out a fifth of them."""
    latest = _latest_rows(chunks, encoder) if encoder.roles.time else None
    sample_rows = min(SAMPLE_ROWS, SAMPLE_CELLS // (len(encoder.feature_names) + 1))
    sample_share = sample_rows * FOLDS / (n_rows * len(encoder.roles.targets))

    def reduce(numbered: tuple[int, Table]) -> tuple[TaskStats, Dataset, Marks]:
        index, chunk = numbered
        encoded = encoder.encode(chunk, with_target=True)
        data = encoded.data
        keys = row_keys(data, seed)
        held = keys % FOLDS == 0 if latest is None else latest[index]
        sampled = held & (_sample_keys(data, keys, seed) < sample_share * 2.0**63)
        return data.stats_by_side(held), data.take(sampled), encoded.marks

    parts: list[TaskStats] = []
    samples, notes = [], Notes()
    with blas_threads(1):
        for stats, sample, marks in overlapped(reduce, enumerate(chunks)):
            parts += [stats] if len(stats) else []
            samples.append(sample)
            notes.add(marks)
            del stats
            # Merging only when the newcomers rival the total keeps the work linear while tasks hold rows.
            if parts and sum(map(_size, parts[1:])) >= _size(parts[0]):
                parts = [merge(parts)]
        both = merge(parts) if len(parts) > 1 else parts[0]
    sides = [both.at_last_level(held) for held in (0, 1)]
    del both, parts
    holdouts = [Holdout(*sides)] if all(map(len, sides)) else []
    return Reduced(Plan(merge(sides), lambda: holdouts), concatenate(samples), notes)


def _sample_keys(data: Dataset, keys: Ints, seed: int) -> Ints:
    # A few large groups would be sampled whole or not at all.
    return keys if data.groups is None else row_keys(replace(data, groups=None), seed)


def _size(stats: TaskStats) -> int:
    return int(np.minimum(stats.counts, stats.n_features + 1).sum())


def _latest_rows(chunks: Iterable[Table], encoder: Encoder) -> list[Mask]:
    """For each chunk, which of its encoded rows are among the latest of the table."""

    def timeline(chunk: Table) -> Dataset:
        data = encoder.encode(chunk, with_target=True).data
        nothing = np.empty((len(data), 0))
        return Dataset(
            nothing, np.broadcast_to(0.0, len(data)), nothing.astype(int), (), None, data.groups, data.time
        )

    parts = list(overlapped(timeline, chunks))
    ends = np.cumsum([len(part) for part in parts])
    whole = concatenate(parts)
    del parts
    return np.split(latest_rows(whole, 1 / FOLDS), ends[:-1])


class Counted:
    """Chunks that count themselves and their rows on the way through."""

    def __init__(self, chunks: Iterable[Table]) -> None:
        self.source, self.chunks, self.rows = chunks, 0, 0
        self.files: set[str] = set()

    def __iter__(self) -> Iterator[Table]:
        self.chunks = self.rows = 0
        for chunk in self.source:
            self.chunks, self.rows = self.chunks + 1, self.rows + len(chunk)
            self.files.add(chunk.name)
            yield chunk
