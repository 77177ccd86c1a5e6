"""Which terms a table gets: some for every table, and others where the residuals ask for them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, combinations
from typing import Any, NamedTuple

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints, Mask, stable_order
from mlmtl_cli.core.threads import in_parallel
from mlmtl_cli.predictors.additive import Term
from mlmtl_cli.predictors.basis import Basis
from mlmtl_cli.predictors.blocks import Block, LevelKernel, LevelMeans, Products
from mlmtl_cli.solvers.additive import kernels
from mlmtl_cli.solvers.additive.basis import BANDS
from mlmtl_cli.solvers.additive.rows import Rows, Units
from mlmtl_cli.solvers.additive.variances import FLAT, Grouping, Reml

REPLICATED = 1.1  # rows a unit, below which its intercept cannot be told from noise
START = 0.3  # of the noise variance: what each family explains at first
CONSTANT = 1e-4  # the share of a column's spread within units, below which it describes them
DEAD = 0.25  # noise variances; a component that takes less off the squared error is dropped

KERNEL_BANDS = 3, 9, 27, 81  # a kernel's coordinates up to each of these share a variance
EVIDENCE = 3.0  # standard errors
LEAST_GAIN = 0.001  # of the squared error
RUNNER_UP = 0.5  # of the clearest evidence; a weaker finding may only be its echo, and waits
FAR = 3.0  # standard deviations; a larger residual is no more evidence
ABSORBED = 0.2  # the least share of a column's sums that is taken to be left
MOST_KEYS, MOST_ADDED = 14, 10  # features tried as categories; terms added in one go
CROSSED_CELLS = 3e6  # rows × coordinates, in one term
MOST_FUNCTIONS = 48  # of curves, in one term
EFFECTS_A_ROW, FEW_EFFECTS = 5, 50_000  # bound a term's effects, among which those of curves count twice


def grouping_of(rows: Rows) -> Grouping:
    basis, schema = rows.basis, rows.data.schema
    feature = np.arange(basis.n_features)
    for each in schema.features if schema else ():
        if each.kind == "indicators":
            feature[list(each.columns)] = each.columns[0]
    component: list[Any] = [[0], 1 + np.unique(feature[basis.lines], return_inverse=True)[1]]
    family = [[0], [1] * len(basis.lines)]
    for number, (curve, start) in enumerate(zip(basis.curves, basis.curve_starts, strict=False)):
        component.append(start + np.searchsorted(BANDS, np.arange(curve.table.shape[1]), "right"))
        family.append([2 + number] * curve.table.shape[1])
    for block, columns in basis.blocks_of(Block):
        component.append(
            columns[0] + np.searchsorted(KERNEL_BANDS, columns - columns[0], "right")
            if isinstance(block, LevelKernel)
            else columns
        )
        family.append([2 + len(family)] * block.width)
    return Grouping(np.concatenate(component).astype(int), np.concatenate(family).astype(int))


def task_indexes(rows: Rows) -> list[tuple[int, ...]]:
    """Each mode, each pair of modes and the whole task, without those that repeat an earlier one's units."""
    modes = tuple(range(rows.modes))
    kept: list[tuple[int, ...]] = [()]
    for index in dict.fromkeys([*combinations(modes, 1), *combinations(modes, 2), modes]):
        if not _repeats(rows.units(index), [rows.units(other) for other in kept]):
            kept.append(index)
    return kept[1:]


def _repeats(units: Units, others: Sequence[Units]) -> bool:
    return any(len(units) == len(other) and units.within(other) is not None for other in others)


def first_terms(rows: Rows, grouping: Grouping, spread: Floats, all_slopes: bool) -> list[Term]:
    """The shared term, and intercepts for the tasks' indexes, the categories and the groups.

    With `all_slopes`, the tasks' indexes also get every line that varies within their units. Several
    targets or classes always do, and each has its own relation between levels too.
    """
    terms = [_started((), np.setdiff1d(np.arange(len(spread)), _products(rows)), grouping, spread)]
    terms[0].variances[0] = FLAT
    others, schema = [(key,) for key in range(rows.modes, rows.first_factor)], rows.data.schema
    outputs = (rows.modes - 1,) if schema and (schema.classes or len(schema.targets) > 1) else None
    is_grouped = rows.data.groups is not None and not (schema and schema.classes)
    for index in task_indexes(rows) + others + [(rows.group_key,)] * is_grouped:
        units = rows.units(index)
        if len(units) > 1 and len(rows) >= REPLICATED * len(units):
            columns = np.arange(
                1 + len(rows.basis.lines) * ((all_slopes and max(index) < rows.modes) or index == outputs)
            )
            varies = (
                _sums(rows.columns(columns), columns, units, np.empty((0, len(rows))), np.ones(len(rows)))[-1]
                > CONSTANT
            )
            crossed = (
                _crossed_kernels(rows, index) if len(index) == 1 and index[0] < rows.modes else columns[:0]
            )
            means = [own for _, own in rows.basis.blocks_of(LevelMeans) if index == outputs]
            columns = np.concatenate([columns[varies | (columns == 0)], *means, crossed])
            terms.append(_started(index, columns, grouping, spread))
    return terms


def _crossed_kernels(rows: Rows, index: tuple[int, ...]) -> Ints:
    """The broadest coordinates of the other modes' kernels, as far as the rows can tell their effects."""
    kernels = [
        columns
        for block, columns in rows.basis.blocks_of(LevelKernel)
        if rows.parents(index, (block.mode,)) is None
    ]
    most = int(min(2 * len(rows) / len(rows.units(index)), CROSSED_CELLS / len(rows)) / max(len(kernels), 1))
    return np.concatenate([np.empty(0, dtype=int), *(columns[:most] for columns in kernels)])


def kernel_columns(basis: Basis) -> Ints:
    return np.concatenate([np.empty(0, dtype=int), *(columns for _, columns in basis.blocks_of(LevelKernel))])


def _products(rows: Rows) -> Ints:
    return np.concatenate(
        [np.empty(0, dtype=int), *(columns for _, columns in rows.basis.blocks_of(Products))]
    )


def _started(index: tuple[int, ...], columns: Ints, grouping: Grouping, spread: Floats) -> Term:
    family = grouping.family[columns]
    return Term(index, columns, START / np.maximum(np.bincount(family, spread[columns]), 1e-3)[family])


def started_from_data(shared: Term, rows: Rows, grouping: Grouping, targets: Floats, weights: Floats) -> Term:
    """With no line's variance below what least squares show for it.

    Columns that nearly repeat each other can have large effects that cancel. Variances that start small would
    settle where neither has any.
    """
    blocks = shared.columns >= rows.basis.curve_starts[len(rows.basis.curves)]
    blocks &= ~np.isin(shared.columns, kernel_columns(rows.basis))
    places = np.flatnonzero((grouping.family[shared.columns] <= 1) | blocks)
    if not 2 < len(places) <= min(len(rows) / 5, 200):
        return shared
    step = len(rows) // 20_000 + 1
    z, root = rows.columns(shared.columns[places])[::step].astype(float), np.sqrt(weights[::step])
    z, y = z * root[:, None], (targets[::step] - targets.mean()) * root
    inverse = np.linalg.inv((gram := z.T @ z) + np.diag(1e-7 * np.diag(gram) + 1e-12))
    effects = inverse @ (y @ z)
    shown = effects**2 / (np.mean((y - z @ effects) ** 2) + 1e-6 * y.var() + 1e-300) - 9 * np.diag(inverse)
    variances, component = shared.variances.copy(), grouping.component[shared.columns[places]]
    variances[places] = np.maximum(variances[places], np.bincount(component, shown.clip(0))[component])
    return replace(shared, variances=variances)


def _sums(z: Floats, columns: Ints, units: Units, values: Floats, weights: Floats) -> tuple[Floats, ...]:
    order = stable_order(units.of_row + 1, len(units) + 1)
    return kernels.unit_sums(
        z, columns, order[np.count_nonzero(units.of_row < 0) :], units.of_row, values, weights
    )


def without_dead(reml: Reml, grouping: Grouping) -> list[Term]:
    """The terms with their learned variances, less what the rows gave no support. Shared lines, and the
    intercepts of single modes and categories, always stay."""
    equations, terms = reml.equations, []
    effects = np.bincount(reml.component[equations.slot])
    alive = (reml.freedom**2 > DEAD * effects)[reml.component]
    for number, term in enumerate(equations.terms):
        family = grouping.family[term.columns]
        given = len(term.index) == 1 and term.index[0] < equations.rows.first_factor
        kept = alive[equations.slots(number)] | (family < (2 if number == 0 else given))
        # Features that go together share what their slopes learn, so each alone may look dead. They stay if
        # they hold most of it, and together take a whole noise variance off.
        lines = reml.component[equations.slots(number)][family == 1]
        strong, weak = (np.unique(lines[kept[family == 1] == each]) for each in (True, False))
        together = reml.freedom[weak].sum()
        if together > reml.freedom[strong].sum() and together**2 > effects[weak].sum():
            kept |= family == 1
        if kept.any():
            terms.append(
                Term(term.index, term.columns[kept], equations.variances[equations.slots(number)][kept])
            )
    return terms


class _Finding(NamedTuple):
    keys: tuple[int, ...]
    columns: Ints
    variance: float
    evidence: float


def with_supported(terms: list[Term], reml: Reml, grouping: Grouping) -> list[Term]:
    """`terms`, and the components for which units' residuals agree more than the simulated ones do."""
    rows, present = reml.equations.rows, {term.index: term for term in terms}
    findings = sorted(_findings(present, reml, grouping), key=lambda each: -round(each.evidence, 3))
    bar = (
        max(EVIDENCE, RUNNER_UP * findings[0].evidence, np.sqrt(LEAST_GAIN * len(rows))) if findings else 0.0
    )
    for index, found, variance, evidence in findings:
        if evidence < bar:
            break
        if index not in present:
            if len(present) >= len(terms) + MOST_ADDED or _repeats(
                rows.units(index), list(map(rows.units, present))
            ):
                continue
            present[index] = Term(index, np.empty(0, dtype=int), np.empty(0))
        term = present[index]
        columns, first = np.unique(np.append(term.columns, found), return_index=True)
        functions = np.count_nonzero(
            grouping.family[np.setdiff1d(columns, kernel_columns(rows.basis))] > 1
        ) * bool(index)
        effects = (len(columns) + functions) * len(rows.units(index))
        if functions <= MOST_FUNCTIONS and effects <= max(EFFECTS_A_ROW * len(rows), FEW_EFFECTS):
            present[index] = Term(
                index, columns, np.append(term.variances, np.full(len(found), variance))[first]
            )
    return [term for term in present.values() if len(term.columns)]


def _findings(present: dict[tuple[int, ...], Term], reml: Reml, grouping: Grouping) -> Iterator[_Finding]:
    rows, weights = reml.equations.rows, reml.equations.weights
    values = reml.residuals * np.sqrt(weights)
    values = np.sqrt(weights) * np.clip(values / (values.std(axis=1, keepdims=True) + 1e-300), -FAR, FAR)
    columns, draws = np.arange(len(grouping.family)), len(values) - 1
    z, constant, taken = rows.columns(columns), rows.columns(columns[:1]), list(map(rows.units, present))

    def findings(candidate: tuple[tuple[int, ...], Mask]) -> list[_Finding]:
        index, offered = candidate
        units = rows.units(index, keep=len(index) == 1)
        if len(units) < 2 or len(rows) < REPLICATED * len(units):
            return []
        if index not in present and _repeats(units, taken):
            return []
        tried = columns[offered | (columns == 0)]
        squares, fourths, gain, alone, within = _sums(
            z if len(tried) > 1 else constant, tried, units, values, weights
        )
        offered = offered[tried] & ((within > CONSTANT) | (tried == 0))
        offered &= ~np.isin(tried, present[index].columns if index in present else [])
        # Rows that are noisier than the model thinks raise the sums too, but are no evidence.
        noisier = alone[0] * draws / (alone[1] + 1e-300)
        # Where the model has absorbed a column already, what is left of its sums is only rounding; and few
        # simulated sums may be small by chance.
        noisier *= np.maximum(
            (ABSORBED + 1.5 / np.sqrt(len(units) * draws)) * alone[1] / (squares[1:].sum(axis=0) + 1e-300),
            1.0,
        ).clip(0, 1e30)
        expected = noisier * squares[1:].mean(axis=0)
        scatter = noisier**2 * fourths[1:].mean(axis=0) * 2 / 3 * (1 + 1 / draws)
        # Each component alone, and all lines together, since many weak slopes add up.
        component, found = np.where(offered, grouping.component[tried], -1), []
        sets = [component == each for each in np.unique(component[offered])]
        for own in *sets, offered & (grouping.family[tried] == 1):
            seen, mean = squares[0, own].sum(), expected[own].sum()
            if seen > mean > 0:  # the root of a chi-squared variable's likelihood ratio
                freedom = 2 * mean**2 / scatter[own].sum()
                evidence = np.sqrt(freedom * max(seen / mean - 1 - np.log(seen / mean), 0.0))
                found.append(_Finding(index, tried[own], (seen - mean) / gain[own].sum(), evidence))
        return found

    products = np.setdiff1d(_products(rows), present[()].columns)
    pulls = z[:, products] * (reml.residuals[0] * weights)[:, None]
    sizes = (pulls.sum(axis=0) / (weights @ z[:, products] ** 2 + 1e-300)) ** 2 / reml.noise
    evidence = (
        np.abs(pulls.sum(axis=0)) / np.sqrt(np.square(pulls).sum(axis=0) + 1e-300) - 0.5
    )  # of many tried
    shared = (_Finding((), *each) for each in zip(products[:, None], sizes, evidence, strict=True))
    return chain(shared, *in_parallel(findings, list(_candidates(rows, grouping))))


def _candidates(rows: Rows, grouping: Grouping) -> Iterator[tuple[tuple[int, ...], Mask]]:
    """Indexes, each with the columns that it may take."""
    basis, columns = rows.basis, np.arange(len(grouping.family))
    # A feature of several categories meets a mode as a pair of keys, which is cheaper than slopes.
    sizes = np.bincount(grouping.component)[grouping.component]
    numbers = ((grouping.family != 1) | (sizes == 1)) & (columns < basis.curve_starts[len(basis.curves)])
    broad = np.concatenate(
        [np.empty(0, dtype=int), *(own[: KERNEL_BANDS[1]] for _, own in basis.blocks_of(LevelKernel))]
    )
    for index in task_indexes(rows):
        yield index, numbers | np.isin(columns, broad)
    keys = list(range(rows.group_key))[: rows.modes + MOST_KEYS]
    wide = []
    for key in keys[rows.modes :]:
        factor = basis.factors[key - rows.first_factor] if key >= rows.first_factor else None
        is_label = (
            factor is None or len(factor.signal.columns) > 1 or len(factor.values) == 2 or factor.signal.whole
        )
        yield (key,), numbers if is_label else columns == 0
        if factor is None or len(factor.values) > 2:
            wide.append(key)
    for pair in combinations([*range(rows.modes), *wide], 2):
        if pair[1] >= rows.modes:
            yield pair, columns == 0
