"""A table of series that is too long for memory: sorted into blocks on disk, and fitted a block at a time."""

import pickle
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from io import SEEK_END, BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa

from mlmtl_cli.core import progress
from mlmtl_cli.core.arrays import Ints, distinct_rows, scramble, stable_order
from mlmtl_cli.core.cluster import Workers
from mlmtl_cli.core.context import Context
from mlmtl_cli.core.dataset import Dataset, concatenate
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.core.memory import give_back
from mlmtl_cli.core.threads import overlapped
from mlmtl_cli.methods.forecasting import as_panel
from mlmtl_cli.model.fitted import Model
from mlmtl_cli.model.rows import LoadedRows
from mlmtl_cli.model.series_checks import with_own_dates
from mlmtl_cli.predictors.distribution import Distribution
from mlmtl_cli.predictors.forecast import Forecast
from mlmtl_cli.solvers.forecast.blocks import BlockFit, joined
from mlmtl_cli.solvers.forecast.kernels import moving_means
from mlmtl_cli.solvers.forecast.newcomers import fit_new_levels
from mlmtl_cli.tables.encoding.encoder import Encoder
from mlmtl_cli.tables.encoding.marks import Marks, Notes
from mlmtl_cli.tables.table import Places, Table
from mlmtl_cli.validation.held_out import nesting

BLOCK_ROWS, SAMPLED_BLOCKS = 200_000, 2
SERIES_A_BLOCK = 10  # with fewer, too little is learned of what they share


@dataclass(frozen=True, eq=False)
class Blocks:
    """A series' rows are all in one block, or in the sample."""

    sample: LoadedRows
    files: list[Path]
    rows: int
    table_rows: int  # fewer, if there are several targets
    workers: Workers

    @classmethod
    def written(
        cls, chunks: Iterable[Table], encoder: Encoder, n_rows: int, scheduler: str | None, stack: ExitStack
    ) -> "Blocks | None":
        """None for a table that is no panel of many series. The files and the workers end with `stack`."""
        n_rows, names = n_rows * len(encoder.outputs), encoder.mode_names
        sizes = np.where(np.array(names) == encoder.roles.time, 1, encoder.shape)
        count = min(-(-n_rows // BLOCK_ROWS), int(sizes.prod(dtype=float) // SERIES_A_BLOCK))
        if count <= SAMPLED_BLOCKS:
            return None
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="mlmtl-")))
        workers = stack.enter_context(Workers.started(scheduler, count - SAMPLED_BLOCKS, _warm_up))
        # If it can be, a product's series in all shops stay together.
        modes = [sizes.argmax()] if sizes.max() >= SERIES_A_BLOCK * count else np.flatnonzero(sizes > 1)

        def split(chunk: Table) -> tuple[Marks, list[Dataset], tuple[Places, Ints], int]:
            encoded = encoder.encode(chunk, with_target=True)
            block = _blocks_of(encoded.data.tasks[:, modes], sizes[modes], count)
            block[block < SAMPLED_BLOCKS] = 0
            parts = np.split(stable_order(block, count), np.bincount(block, minlength=count).cumsum()[:-1])
            kept, among = np.unique(encoded.rows[parts[0]], return_inverse=True)
            places = replace(chunk.place, numbers=chunk.place.numbers[kept])
            used = int(np.count_nonzero(np.diff(encoded.rows, prepend=-1)))
            return encoded.marks, list(map(encoded.data.take, parts)), (places, among), used

        files, notes, sample, origins = [folder / str(at) for at in range(count)], Notes(), [], []
        total = table_rows = 0
        for path in files:  # none may appear later, while Ctrl-C removes the folder
            path.touch()
        for marks, parts, origin, used in overlapped(
            split, (piece for each in chunks for piece in each.pieces(BLOCK_ROWS))
        ):
            notes.add(marks)
            sample.append(parts[0])
            origins.append(origin)
            total, table_rows = total + sum(map(len, parts)), table_rows + used
            for path, rows in zip(files[1:], parts[1:], strict=True):
                if len(rows):
                    _append(path, rows)
        loaded = LoadedRows(concatenate(sample), notes, origins)
        if not len(loaded.data) or as_panel(loaded.data, Context()) is None:
            return None
        return cls(loaded, [path for path in files if path.stat().st_size], total, table_rows, workers)

    def completed(self, model: Model, fit: BlockFit) -> Model:
        """The `model` of the sample, with all the series."""
        encoder, timing = model.encoder, model.encoder.timing
        work = partial(_fit_block, fit, replace(encoder, timing=replace(timing, own_dates=())))
        pa.default_memory_pool().release_unused()
        give_back()
        fitted = self.workers.map(work, self._reported())
        if self.workers.helpers:  # saving needs the effects, and this process would only wait
            model = replace(model, explaining=model.explanation)
        results = list(filter(None, fitted))
        forecast = joined([fit.sample, *(each for each, _ in results)])
        timing = replace(timing, own_dates=sum((each for _, each in results), timing.own_dates))
        seen, intervals = distinct_rows(forecast.history.tasks)[0], model.intervals
        if isinstance(intervals, Distribution):
            cells = np.diff(forecast.history.starts)
            pairs = zip(forecast.history.tasks.T, encoder.shape, strict=True)
            counts = tuple(np.bincount(codes, cells, size).astype(np.int64) for codes, size in pairs)
            inputs, has_rows = (
                replace(intervals.inputs, level_rows=counts),
                tuple(each > 0 for each in counts),
            )
            intervals = replace(intervals, inputs=inputs, has_rows=has_rows, nested=nesting(seen))
        return replace(
            model,
            encoder=replace(encoder, timing=timing),
            predictor=replace(
                forecast, new_levels=fit_new_levels(forecast, self.sample.data, model.record.seed)
            ),
            seen=seen,
            surveying=model.overview and replace(model.overview, rows=self.table_rows),
            intervals=intervals,
            record=replace(model.record, rows=self.rows),
        )

    def _reported(self) -> Iterator[Path]:
        for at, path in enumerate(self.files):
            progress.report(f"forecasting block {at + 1:,} of {len(self.files):,}")
            yield path


def _warm_up() -> None:
    """The imports and the first call of compiled code take as long as two blocks."""
    moving_means(np.arange(2), np.arange(1), np.ones(1), np.ones(1), 1)


def _fit_block(
    fit: BlockFit, encoder: Encoder, written: bytes
) -> tuple[Forecast, tuple[tuple[float, ...], ...]] | None:
    """None if all its rows are in an unfinished period."""
    file, parts = BytesIO(written), []
    while file.tell() < len(written):
        parts.append(pickle.load(file))
    data, calendar, unfinished = concatenate(parts), fit.sample.calendar, encoder.timing.unfinished
    del parts
    if unfinished is not None and data.time is not None:
        data = data.take(calendar.periods(data.time) < calendar.periods(np.array([unfinished])))
    return (fit(data), with_own_dates(encoder, data, calendar).timing.own_dates) if len(data) else None


def _blocks_of(tasks: Ints, sizes: Ints, count: int) -> Ints:
    """Evenly, for any part of the grid that has rows, and without a pattern that the levels' names have."""
    keys = np.zeros(len(tasks), dtype=np.int64)
    for codes, size in zip(tasks.T, sizes, strict=True):
        keys += scramble(np.arange(size)).argsort()[codes]
    return keys % count


def _append(path: Path, rows: Dataset) -> None:
    try:
        with path.open("r+b") as file:
            file.seek(0, SEEK_END)
            pickle.dump(rows, file, pickle.HIGHEST_PROTOCOL)
    except OSError as error:
        raise InputError(
            f"{path.parent}: the table's blocks cannot be written ({error.strerror}). Set TMPDIR to a folder "
            "with more room."
        ) from error
