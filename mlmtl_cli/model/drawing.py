"""Joint outcomes of a table's rows. A draw depends only on the seed, its number, the row and its position."""

from collections.abc import Iterator
from numbers import Integral

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints, scramble
from mlmtl_cli.core.dataset import Dataset, task_cases
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.core.memory import available_memory
from mlmtl_cli.core.threads import overlapped
from mlmtl_cli.model.fitted import Model, Predictions
from mlmtl_cli.predictors.marginals import SCORES
from mlmtl_cli.predictors.shocks import Identities
from mlmtl_cli.tables.cells.labels import label_hashes
from mlmtl_cli.tables.table import Table

PIECE_CELLS = 2**20  # rows × draws
LOGISTIC_SPREAD = 1.7  # the standard deviation of the normal distribution that is nearest to the logistic
MOST_DRAWS = 1_000_000


def check_count(count: int, rows: int) -> None:
    """Of draws that are to be held at once for so many rows."""
    if isinstance(count, bool) or not isinstance(count, Integral) or not 1 <= count <= MOST_DRAWS:
        raise InputError(f"the number of draws is a whole number from 1 to {MOST_DRAWS:,}, not {count!r}.")
    if (size := 8 * int(count) * rows) > 2**26 and size > (most := available_memory() // 2):
        raise InputError(
            f"{count:,} draws for each of {rows:,} rows or totals would take {size / 1e9:,.1f} GB, more than "
            f"the limit of {most / 1e9:,.1f} GB here. Ask for fewer draws, or for fewer rows at a time."
        )


def draws(
    model: Model, table: Table, predictions: Predictions, first: int, count: int, seed: int
) -> Iterator[tuple[slice, Floats]]:
    """Some of the rows at a time, with their outcomes (rows, targets, count): numbers, or classes' positions.

    `first` is the position of the table's first row among all that are drawn for together.
    """
    from scipy.special import log_ndtr, ndtri

    from mlmtl_cli.core.draw_kernels import normal_scores, read_nodes  # loads numba

    model.check_draws()
    assert model.shocks is not None and predictions.encoded is not None
    if not len(table):
        return
    shocks, identities = model.shocks, _identities(model, table, predictions.encoded.data, first)
    width, salt = predictions.scores.shape[1], scramble(np.array([seed % 2**63]))
    step = min(max(PIECE_CELLS // (count * width), 1), 2**11)

    def scores(rows: slice) -> Floats:
        keys, weights = shocks.loadings(identities.take(slice(rows.start * width, rows.stop * width)))
        return normal_scores(scramble(keys ^ salt), weights, count)

    if model.classifies:
        every = predictions.probabilities
        for rows in (slice(start, start + step) for start in range(0, len(table), step)):
            chances, own = every[rows], scores(rows).reshape(-1, width, count)
            if model.encoder.is_multiclass:  # the largest log chance plus Gumbel noise wins
                yield rows, 1.0 * np.argmax(chances.swapaxes(1, 2) / -log_ndtr(own), axis=1, keepdims=True)
            else:
                yield rows, 1.0 * (own > -ndtri(chances[..., 1:]))
        return
    marginals = model.marginals(predictions.encoded, predictions.scores.ravel())

    def outcomes(part: tuple[slice, Floats, Floats]) -> tuple[slice, Floats]:
        piece, nodes, tilts = part
        rows = slice(piece.start // width, piece.stop // width)
        limits = marginals.low[piece], marginals.high[piece], marginals.whole[piece]
        found = read_nodes(scores(rows), tilts - SCORES[0], SCORES[1] - SCORES[0], nodes, *limits)
        return rows, found.reshape(-1, width, count)

    yield from overlapped(outcomes, marginals.pieces(step * width))


def mean_draws(model: Model, table: Table, count: int, seed: int, spread: float) -> Floats:
    """(rows, count) of one target's expected value: the prediction, moved by `spread` times the shocks
    that rows share.

    For two classes they are log-odds.
    """
    from mlmtl_cli.core.draw_kernels import normal_scores  # loads numba

    predictions = model.predict(table)
    assert model.shocks is not None and predictions.encoded is not None
    keys, weights = model.shocks.loadings(_identities(model, table, predictions.encoded.data, 0))
    weights = spread * weights
    scores = normal_scores(scramble(keys[:, 1:] ^ scramble(np.array([seed % 2**63]))), weights[:, 1:], count)
    if model.classifies:
        return predictions.scores + LOGISTIC_SPREAD * scores
    ends = model.marginals(predictions.encoded, predictions.scores[:, 0]).quantiles(np.array([-1.0, 1.0]))
    return predictions.scores + np.diff(ends) / 2 * scores


def all_draws(
    model: Model, table: Table, predictions: Predictions, first: int, seed: int, out: Floats
) -> None:
    """Fills `out` (rows, targets, count)."""
    for rows, outcomes in draws(model, table, predictions, first, out.shape[2], seed):
        out[rows] = outcomes


def level_keys(model: Model, table: Table, mode: int) -> Ints:
    """A number for each row's level, the same in every table, even for an unknown label."""
    column = model.encoder.prepared(table).column(model.encoder.roles.tasks[mode])
    codes = model.encoder.task_labels[mode].codes(column)
    return codes if codes.min(initial=0) >= 0 else np.where(codes < 0, label_hashes(column), codes)


def _identities(model: Model, table: Table, data: Dataset, first: int) -> Identities:
    encoder, own_tasks, width = model.encoder, model.predictor.own_tasks, len(model.encoder.outputs)
    tasks, levels = own_tasks(data.tasks), data.tasks.copy()
    for mode in range(len(encoder.roles.tasks)):
        levels[:, mode] = level_keys(model, table, mode).repeat(width)
    cases = task_cases(own_tasks(model.seen), tasks, data.shape)
    has_groups = all(name in table.header for name in encoder.roles.group)
    groups = encoder.groups(encoder.prepared(table)) if has_groups else None
    groups = (first + np.arange(len(table)) if groups is None else groups).repeat(width)
    positions = first * width + np.arange(len(data))
    return Identities(tasks, own_tasks(levels), cases, model.predictor.horizons(data), groups, positions)
