"""What an explaining model allows for without waiting for evidence: levels that differ in a feature's mean,
and in its slope.

A predictor loses little by missing either. An estimate is biased if it misses the first, and its interval is
too narrow if it misses the second.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints, sum_by
from mlmtl_cli.predictors.additive import Additive, Term
from mlmtl_cli.predictors.blocks import LevelMeans
from mlmtl_cli.solvers.additive.blocks import MOST_MEANS
from mlmtl_cli.solvers.additive.rows import Rows, Units
from mlmtl_cli.solvers.additive.structure import CONSTANT, grouping_of

ROWS_PER_EFFECT = 5  # that can bear an effect which nothing has shown to be needed
SWEEPS = 20  # over the modes, since levels do not all meet the same others


def _replicated(term: Term, rows: Rows, times: int) -> bool:
    is_mode = len(term.index) == 1 and term.index[0] < rows.modes
    return is_mode and 1 < len(rows.units(term.index)) <= len(rows) / times


def _means(values: Floats, units: Units) -> Floats:
    return sum_by(units.of_row, values, len(units)) / np.bincount(units.of_row)[:, None]


def _between(lines: Floats, units: Units) -> Floats:
    """The share of each centred column's variance that lies between the units."""
    squares = np.einsum("nk,nk->k", lines, lines, dtype=float)
    return np.bincount(units.of_row) @ _means(lines, units) ** 2 / (squares + 1e-300)


def _lines(rows: Rows) -> Floats:
    lines = rows.columns(1 + np.arange(len(rows.basis.lines)))
    return lines - lines.mean(axis=0)


def with_slopes(term: Term, rows: Rows) -> Term:
    """With the numbers that vary within its levels, at a variance that the rows can barely see."""
    if not _replicated(term, rows, ROWS_PER_EFFECT):
        return term
    component, units = grouping_of(rows).component, rows.units(term.index)
    is_number = np.bincount(component)[component[1 : 1 + len(rows.basis.lines)]] == 1
    slopes = 1 + np.flatnonzero(is_number & (_between(_lines(rows), units) < 1 - CONSTANT))
    columns, first = np.unique(np.append(term.columns, slopes), return_index=True)
    variances = np.append(term.variances, np.full(len(slopes), len(units) / len(rows)))
    return Term(term.index, columns, variances[first])


def with_means(model: Additive, rows: Rows) -> Additive:
    """With new level means in place of its own. They come last in the basis, and are in no term yet."""
    basis, is_kept = model.basis, np.ones(model.basis.curve_starts[-1], dtype=bool)
    for _, columns in basis.blocks_of(LevelMeans):
        is_kept[columns] = False
    means, place = list(_level_means(model, rows)), np.cumsum(is_kept) - 1
    terms = (
        Term(term.index, place[term.columns[own]], term.variances[own])
        for term in model.terms
        if (own := is_kept[term.columns]).any()
    )
    blocks = (*(each for each in basis.blocks if not isinstance(each, LevelMeans)), *means)
    spread = np.concatenate([model.spread[is_kept], *(np.mean(each.means**2, axis=0) for each in means)])
    return replace(model, basis=replace(basis, blocks=blocks), terms=tuple(terms), spread=spread)


def _level_means(model: Additive, rows: Rows) -> Iterator[LevelMeans]:
    """Each index gets its own part of a feature, as fixed effects would split it. Plain means leave part of
    the bias where crossed levels do not all meet."""
    basis, lines = rows.basis, _lines(rows)
    chosen: dict[tuple[int, ...], Ints] = {}
    for block, _ in basis.blocks_of(LevelMeans):
        chosen[block.index] = np.flatnonzero(np.isin(basis.lines, block.sources))
    for term in model.terms:
        if _replicated(term, rows, 2):
            between = _between(lines, units := rows.units(term.index))
            order = np.argsort(-between, kind="stable")
            order = order[(between[order] > CONSTANT) & (between[order] < 1 - CONSTANT)]
            most = min(len(units) // ROWS_PER_EFFECT, MOST_MEANS)
            chosen[term.index] = np.union1d(chosen.get(term.index, order[:0]), order[:most])
    indexes = sorted((each for each in chosen if len(chosen[each])), key=lambda each: len(rows.units(each)))
    parts: dict[tuple[int, ...], Floats] = {index: np.zeros(1) for index in indexes}
    for _ in range(SWEEPS if len(indexes) > 1 else 1):
        for index in indexes:
            step = _means(lines[:, chosen[index]], units := rows.units(index))
            parts[index] = parts[index] + step
            lines[:, chosen[index]] -= step[units.of_row]
    for index in indexes:
        own = chosen[index]
        # Only changes are read off this model, and they leave a new level's mean as it is.
        scaling = basis.centre[own], basis.scale[own], np.zeros(len(own))
        yield LevelMeans(index, basis.lines[own], *scaling, rows.units(index).codes, parts[index])
