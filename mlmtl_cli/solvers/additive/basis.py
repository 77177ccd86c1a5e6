"""Choose the lines, curves and factors of a table, free of its units and of the order of its columns."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints, sum_by
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.schema import Feature
from mlmtl_cli.core.threads import in_parallel
from mlmtl_cli.predictors.basis import SAME_VALUE, Basis, Curve, Factor, Signal

BANDS = 3, 9, 24  # a curve's functions up to each of these share a variance
MOST_FUNCTIONS = 500  # of all curves together
KNOTS = 160
LONG_TAIL = 6.0  # a feature's range over its median, counted from its least value
YEAR = 365.25
REPEATS = 4  # the rows for each distinct value that let a number also be a category


def choose_basis(data: Dataset, curved: bool, most_functions: int = BANDS[-1]) -> Basis:
    """Lines alone, unless `curved`."""
    x, shares = data.x, data.row_weights / data.row_weights.sum()
    low, high, centre = x.min(axis=0), x.max(axis=0), shares @ x
    centred = x - centre
    # Unit variance would blow up rare indicators. Two standard deviations match an even indicator's range.
    two_valued = ((x == low) | (x == high)).all(axis=0)
    scale = np.where(two_valued, high - low, 2 * np.sqrt(shares @ centred**2))
    lines = np.flatnonzero((high - low > 1e-12 * np.abs(centre)) & (scale > 0))
    # Simulated data follow this order, so it must come from the values.
    fingerprint = (shares * np.arcsinh((data.y - data.y.mean()) / (data.y.std() or 1.0) + 0.37)) @ centred
    lines = lines[np.argsort(-np.abs(fingerprint[lines] / scale[lines]).round(10), kind="stable")]
    # A column that repeats another, in whatever unit, adds nothing.
    marks = (
        np.abs(np.array([fingerprint, (shares * np.cos(data.y / (data.y.std() or 1.0))) @ centred]))[:, lines]
        / scale[lines]
    )
    for at in np.flatnonzero(np.isclose(marks[:, 1:], marks[:, :-1], rtol=1e-6, atol=0).all(axis=0))[::-1]:
        if abs(np.corrcoef(centred[:, lines[at : at + 2]].T)[0, 1]) > 1 - 1e-12:
            lines = np.delete(lines, at + 1)
    if not curved:
        return Basis(x.shape[1], lines, centre[lines], scale[lines])

    described = {column: each for each in _features(data) for column in each.columns}
    features = list(dict.fromkeys(described[column] for column in lines.tolist() if column in described))
    numbers = sum(each.kind != "indicators" and not two_valued[each.columns[0]] for each in features)
    functions = max(
        (
            band
            for band in BANDS
            if band <= min(min(MOST_FUNCTIONS, len(x)) / max(numbers, 1), most_functions)
        ),
        default=0,
    )

    def readings(feature: Feature) -> tuple[list[Curve], list[Factor]]:
        curves, factors, columns = [], [], np.array(feature.columns)
        signal = Signal(columns, np.sqrt(np.arange(1.0, len(columns) + 1)))
        values = signal.values(x)
        distinct = _distinct(values)
        if 2 <= len(distinct) <= len(x) / REPEATS and not (
            data.schema and feature.name in data.schema.directions
        ):
            factors.append(Factor(signal, distinct))
        if feature.kind != "indicators" and len(distinct) >= 3 and functions:
            curves.append(_curve(signal, values, distinct, functions, shares))
        for part in calendar_signals(feature, x) if feature.kind == "date" else ():
            if part.whole:
                factors.append(Factor(part, _distinct(part.values(x))))
            else:
                curves.append(_cycle(part, part.values(x), shares))
        return curves, factors

    found = in_parallel(readings, features)
    curves = tuple(each for own, _ in found for each in own)
    factors = tuple(each for _, own in found for each in own)
    return Basis(x.shape[1], lines, centre[lines], scale[lines], curves, factors)


def bent(basis: Basis, x: Floats) -> Basis:
    """The same columns for a log link, under which a line in a long-tailed feature would explode. Such a
    feature enters by its logarithm instead, so that the target goes with a power of it."""
    bends, centre, scale = np.zeros((2, len(basis.lines))), basis.centre.copy(), basis.scale.copy()
    curves = list(basis.curves)
    for number, curve in enumerate(basis.curves):
        values, floor = curve.signal.values(x), curve.knots[0]
        middle = np.median(values[values > floor]) - floor
        if not curve.signal.period and np.ptp(values) > LONG_TAIL * middle:
            line = int(np.flatnonzero(basis.lines == curve.signal.columns[0])[0])
            logs, at_knots = (np.arcsinh((each - floor) / (middle / 2)) for each in (values, curve.knots))
            bends[:, line], centre[line], scale[line] = (floor, middle / 2), logs.mean(), 2 * logs.std()
            table = _without_trend(curve.table, at_knots, _knot_shares(curve.knots, values, np.ones(len(x))))
            curves[number] = Curve(curve.signal, curve.knots, table.astype(np.float32))
    return (
        replace(basis, centre=centre, scale=scale, curves=tuple(curves), bends=bends)
        if bends.any()
        else basis
    )


def _without_trend(table: Floats, values: Floats, shares: Floats) -> Floats:
    line, root = (
        np.column_stack([np.ones(len(values)), (values - values.mean()) / values.std()]),
        np.sqrt(shares)[:, None],
    )
    return table - line @ np.linalg.lstsq(root * line, root * table)[0]


def _features(data: Dataset) -> list[Feature]:
    if data.schema is None:
        return [Feature(str(column), "number", (column,)) for column in range(data.x.shape[1])]
    return [feature for feature in data.schema.features if feature.kind != "codes"]


def _distinct(values: Floats) -> Floats:
    ranked = np.sort(values)
    return ranked[np.diff(ranked, prepend=-np.inf) > 2 * SAME_VALUE * np.ptp(ranked)]


def _curve(signal: Signal, values: Floats, distinct: Floats, functions: int, shares: Floats) -> Curve:
    """Cosines that fade as those of a random walk do, over the mean of a value's rank and its size."""
    ranked = np.sort(values)
    ranks = ranked.searchsorted(distinct + SAME_VALUE * np.ptp(distinct)) + ranked.searchsorted(distinct)
    place = sum((each - each[0]) / np.ptp(each) for each in (ranks, distinct)) / 2
    knots = distinct
    if len(distinct) > KNOTS:
        knots, place = np.interp(even := np.linspace(0, 1, KNOTS), place, distinct), even
    waves = np.arange(1, min(functions, len(distinct) - 1) + 1)
    table: Floats = np.cos(np.pi * np.outer(place, waves)) / waves
    table = _without_trend(table, knots, _knot_shares(knots, values, shares))
    # Beyond the range, an effect goes on as it did over the last third.
    third = np.ptp(knots) / 3
    inner = np.array([np.interp([knots[0] + third, knots[-1] - third], knots, each) for each in table.T]).T
    return Curve(
        signal, knots, table.astype(np.float32), np.array([inner[0] - table[0], table[-1] - inner[1]]) / third
    )


def _knot_shares(knots: Floats, values: Floats, shares: Floats) -> Floats:
    nearest: Ints = np.searchsorted((knots[1:] + knots[:-1]) / 2, values)
    return sum_by(nearest, shares, len(knots))


def calendar_signals(date: Feature, x: Floats) -> Iterator[Signal]:
    """The day of the week, the day of the year and the time of day, where the dates go round them."""
    span = np.ptp(x[:, date.columns]) * date.scale
    for period in 7.0, YEAR, 1.0:
        signal = Signal(
            np.array(date.columns), np.array([date.scale]), date.centre, period, whole=period == 7
        )
        if span > period and len(np.unique((signal.values(x) / period).round(2))) >= 3:
            yield signal


def _cycle(signal: Signal, values: Floats, shares: Floats) -> Curve:
    knots, waves = np.linspace(0, signal.period, KNOTS), np.arange(2, BANDS[-1] + 2)
    table = np.cos(2 * np.pi * np.outer(knots / signal.period, waves // 2) + waves * np.pi / 2) / (
        waves // 2 * 2
    )
    return Curve(signal, knots, (table - _knot_shares(knots, values, shares) @ table).astype(np.float32))
