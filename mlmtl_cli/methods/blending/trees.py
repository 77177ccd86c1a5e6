"""The tree candidates: trees on their own, and trees for what the leading additive model misses."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from mlmtl_cli.core import progress
from mlmtl_cli.core.arrays import Floats
from mlmtl_cli.core.dataset import Dataset, concatenate
from mlmtl_cli.core.keys import sample_rows
from mlmtl_cli.core.threads import cores, in_parallel
from mlmtl_cli.methods.blending.candidates import USEFUL, Candidate, Candidates, Members, linked_rows
from mlmtl_cli.methods.blending.directions import given_directions, goes_one_way
from mlmtl_cli.predictors.blend import Member, member_scores
from mlmtl_cli.predictors.directions import Direction
from mlmtl_cli.solvers.additive.rows import in_content_order
from mlmtl_cli.solvers.trees import Grower, Growth, grow_while_gaining

MOST_ROUNDS, ATTRIBUTE_ROUNDS = 230, 100
DOUBLING_ROUNDS = 40  # rounds
CATCHING_UP = 30  # the rounds that trees need to learn what the terms know
EDGE_ROWS = 10  # a feature's usual range leaves out this many rows at each end
TRIED_ROWS = 500
MOST_ROWS, MOST_FEATURES = 600_000, 150


def add_trees(candidates: Candidates, meanwhile: Callable[[], object]) -> None:
    """`meanwhile` is other work for the core whose trees are done first."""
    progress.report("growing trees")
    added = replace(candidates.pilots[0].members[candidates.leader], base=candidates.leader)
    # Free corrections show whether some rows go against a direction, in a way that the terms cannot see.
    signs = {each.column: each.sign for each in given_directions(candidates.rows)}
    hoped = signs | {each.column: each.sign for each in candidates.directions}
    alone = partial(_grown, candidates, replace(added, edges=_usual_range(candidates.rows.x)))
    looks_ahead = cores() > 1
    jobs: list[Callable[[], Any]] = [
        partial(_grown, candidates, added, signs),
        lambda: alone(hoped) if looks_ahead else None,
        meanwhile,
    ]
    corrections, trees, _ = in_parallel(lambda job: job(), jobs)
    signs |= {
        each.column: each.sign
        for each in candidates.directions
        if not corrections or _obey(candidates, corrections[1], each)
    }
    if not looks_ahead or signs != hoped:
        trees = alone(signs)
    for name, found in {"corrections": corrections, "trees": trees}.items():
        if found is None:
            candidates.left_out[name] = "(they brought no gain on held-out rows)"
        else:
            candidates.enter(name, *found)
    if candidates.rows.described is not None:
        _add_attribute_trees(candidates, signs)


def _add_attribute_trees(candidates: Candidates, signs: dict[int, int]) -> None:
    """For new levels, of which the pilots' rows say nothing. They take the target as it is: much is unknown
    of such a level, and only on that scale does averaging over trees keep the mean."""
    (growth, most), context = _growth(candidates), candidates.context
    rounds = min(most, ATTRIBUTE_ROUNDS)

    def refit(data: Dataset, _: Members) -> Member:
        grower = Grower(_in_order(candidates, data), context.likelihood, growth, context.seed, signs=signs)
        return Member(grower.grow(rounds).trees(rounds))

    candidates.enter(
        "attribute trees", Candidate(refit), [refit(fold.train, {}) for fold in candidates.pilots]
    )


def _growth(candidates: Candidates) -> tuple[Growth, int]:
    """And the most rounds."""
    size = len(candidates.rows) ** 0.5
    growth = Growth(
        int(np.clip(size / 2.5, 4, 127)),
        learning_rate=0.1,
        doubling_rounds=DOUBLING_ROUNDS,
        features=MOST_FEATURES,
    )
    return growth, min(int(4 * size), MOST_ROUNDS)


def _in_order(candidates: Candidates, data: Dataset) -> Dataset:
    data = data.take(sample_rows(data, MOST_ROWS, candidates.context.seed))
    return data.take(in_content_order(data, candidates.basis))


def _obey(candidates: Candidates, on_pilots: list[Member], direction: Direction) -> bool:
    """Whether the first pilot's member mostly goes that way, when held-out rows swap their values."""
    fold = candidates.pilots[0]
    rows = fold.valid.take(slice(TRIED_ROWS))
    x = rows.x.copy()
    x[:, direction.column] = np.roll(x[:, direction.column], len(x) // 2)
    both = concatenate([replace(rows, unchanged=rows.x), replace(rows, x=x, unchanged=rows.x)])
    before, after = member_scores(fold.members | {"": on_pilots[0]}, both, [""]).reshape(2, -1)
    return goes_one_way((after - before) * np.sign(x - rows.x)[:, direction.column], direction.sign)


def _usual_range(x: Floats) -> Floats:
    share = min(EDGE_ROWS / len(x), 0.01)
    edges = np.quantile(x, [share, 1 - share], axis=0, method="nearest")
    edges[:, edges[0] == edges[1]] = [[-np.inf], [np.inf]]  # a rare category is no extreme
    return edges


def _grown(
    candidates: Candidates, member: Member, signs: dict[int, int]
) -> tuple[Candidate, list[Member]] | None:
    """`member` says what the trees add to. A refit obeys `signs` as they are by then."""
    base, link, pilots = candidates.leader, member.link, candidates.pilots
    alone = member.edges is not None
    growth, most = _growth(candidates)

    def grower(data: Dataset, members: Members) -> Grower:
        data = _in_order(candidates, data)
        start, seed = member.start(members[base].predictor, data), candidates.context.seed
        return Grower(linked_rows(data, link), candidates.likelihood(link), growth, seed, start, alone, signs)

    growers = [grower(fold.train, fold.members) for fold in pilots]
    for each, fold in zip(growers, pilots, strict=True):
        each.watch(fold.valid)
    start = np.concatenate([member.start(fold.members[base].predictor, fold.valid) for fold in pilots])
    with_leader = candidates.error_with_leader()

    def error(added: list[Floats]) -> float:
        scores = start + np.concatenate(added)
        return with_leader(link.to_target(scores, candidates.held.tasks) if link else scores)

    rounds, lowest = grow_while_gaining(growers, error, most, least=CATCHING_UP * alone)
    if not rounds or lowest > 1 - USEFUL:
        return None
    on_pilots = [replace(member, predictor=each.trees(rounds)) for each in growers]

    def refit(data: Dataset, members: Members) -> Member:
        return replace(member, predictor=grower(data, members).grow(rounds).trees(rounds))

    return Candidate(refit, base), on_pilots
