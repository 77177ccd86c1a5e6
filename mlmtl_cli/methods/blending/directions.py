"""Which effects go one way: those that the user names, and those where held-out rows do not object."""

from dataclasses import replace

import numpy as np

from mlmtl_cli.core.arrays import Floats
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.methods.blending.candidates import USEFUL, Candidates
from mlmtl_cli.predictors.additive import Additive
from mlmtl_cli.predictors.blend import Member
from mlmtl_cli.predictors.blocks import Products
from mlmtl_cli.predictors.directions import Direction
from mlmtl_cli.validation.stacking import lead

POINTS = 40  # within a feature's range
BEYOND = 0.05 * 2.0 ** np.arange(0, 14, 1.5)  # further ones on each side, in widths of the range
ADVERSE = 0.15  # the largest share of an effect's movement that may go against its direction
CLEAR = 2.0  # standard errors, by which held-out rows must prefer the free effect
TOLERATED = 0.02  # the share of the error that a direction may cost, if they do not
MOST_TRIED = 8


def given_directions(data: Dataset) -> tuple[Direction, ...]:
    signs = data.schema.directions if data.schema else {}
    named = (
        [each for each in data.schema.features if each.kind == "number" and each.name in signs]
        if data.schema
        else []
    )
    return tuple(_direction(data, each.columns[0], signs[each.name]) for each in named)


def add_directions(candidates: Candidates) -> None:
    """Those that the leader's shared effects suggest, the strongest first."""
    on_pilots = [fold.members[candidates.leader] for fold in candidates.pilots]
    model = on_pilots[0].predictor
    assert isinstance(model, Additive)
    if not (
        suggested := _suggested(model, candidates.rows, model.predict(candidates.held).var())[:MOST_TRIED]
    ):
        return
    rows = candidates.weighed(scores := candidates.scores(on_pilots))
    free = candidates.error(rows, scores)

    def is_allowed(more: list[Direction]) -> bool:
        own = candidates.scores([directed(each, (*candidates.directions, *more)) for each in on_pilots])
        objection = lead(rows, scores, own, np.arange(len(rows)), candidates.context.likelihood)
        return candidates.error(rows, own) <= free * (1 + (USEFUL if objection > CLEAR else TOLERATED))

    for more in (
        [suggested] if is_allowed(suggested) else ([each] for each in suggested if is_allowed([each]))
    ):
        candidates.directions += tuple(more)
    for fold in candidates.pilots:
        fold.members.update(
            {name: directed(each, candidates.directions) for name, each in fold.members.items()}
        )


def directed(member: Member, directions: tuple[Direction, ...]) -> Member:
    assert isinstance(member.predictor, Additive)
    return replace(member, predictor=replace(member.predictor, directions=directions))


def goes_one_way(changes: Floats, sign: int) -> bool:
    return bool(np.maximum(-sign * changes, 0).sum() <= ADVERSE * np.abs(changes).sum())


def _suggested(model: Additive, data: Dataset, variance: float) -> list[Direction]:
    """`variance` is that of the scores, beside which an effect must count."""
    basis, shared, found = model.basis, model.terms[0], {}
    # A feature that is also read as categories, or multiplies another, has no one response in a task.
    first = len(model.shape) + (0 if data.categories is None else data.categories.shape[1])
    keys = {key - first for term in model.terms for key in term.index}
    taken = {int(each.signal.columns[0]) for at, each in enumerate(basis.factors) if at in keys}
    taken |= {each.column for each in model.directions}
    for block, columns in basis.blocks_of(Products):
        taken |= set(block.pairs[np.isin(columns, shared.columns)].ravel().tolist())
    cyclic = {int(each.signal.columns[0]) for each in basis.curves if each.signal.period}
    for column in {int(each.signal.columns[0]) for each in basis.curves} - taken - cyclic:
        _, _, places = np.intersect1d(basis.response_columns(column), shared.columns, return_indices=True)
        values = np.quantile(data.x[:: len(data) // 20_000 + 1, column], np.linspace(0.01, 0.99, POINTS))
        response = basis.along(column, values, shared.columns[places]) @ shared.effects[0, places]
        sign, strength = int(np.sign(response[-1] - response[0])), response.var()
        if sign and goes_one_way(np.diff(response), sign) and strength > USEFUL * variance:
            found[_direction(data, column, sign)] = strength
    return sorted(found, key=lambda each: -found[each])


def _direction(data: Dataset, column: int, sign: int) -> Direction:
    values = data.x[:, column]
    low, high, some = values.min(), values.max(), values[:: len(data) // 20_000 + 1]
    inside = [
        np.linspace(low, high, POINTS // 2),
        np.quantile(some, np.linspace(0, 1, POINTS), method="lower"),
    ]
    grid = np.unique(np.concatenate([low - (high - low) * BEYOND, *inside, high + (high - low) * BEYOND]))
    return Direction(column, sign, grid, float(np.median(some)))
