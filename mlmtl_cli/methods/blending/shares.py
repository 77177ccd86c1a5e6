"""The members' shares of the blend: for seen tasks, for empty ones, and for a new level of each mode."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from mlmtl_cli.core.arrays import Floats
from mlmtl_cli.core.dataset import Dataset, Status, observed_share
from mlmtl_cli.core.likelihoods import Likelihood
from mlmtl_cli.methods.blending.candidates import Candidates
from mlmtl_cli.predictors.blend import Link
from mlmtl_cli.validation.held_out import HeldOut
from mlmtl_cli.validation.stacking import (
    FEWEST_UNITS,
    error_ratios,
    fair_weights,
    stack,
    trust,
    without_slight,
)

# Standard errors, times the share of empty tasks and the levels for each task. The more are empty, the less
# the hidden ones are like them; and the fewer tasks a level has, the more easily it fits them by chance.
CONVINCING = 7.0


def weigh(held: HeldOut | None, names: list[str], candidates: Candidates) -> Floats:
    """(cases, members)"""
    alone = dict(zip(names, np.eye(len(names)), strict=True))
    is_leader, is_pooled, is_mean = alone[candidates.leader], alone["pooled"], alone["mean"]
    likelihood, mixed = candidates.context.likelihood, is_mean == 0

    def weighed(part: HeldOut) -> Dataset:
        scores = part.scores[:, mixed]
        weights = fair_weights(replace(part.rows, tasks=part.tasks), scores, likelihood, candidates.zero)
        if part.status[0] == Status.NEW_LEVEL:  # a mode with many levels is the likelier to get another
            mode = part.cases - Status.NEW_LEVEL
            weights = weights * np.take(part.rows.shape, mode) / np.bincount(mode)[mode]
        return replace(part.rows, weights=weights)

    # The other members all rest on the terms, so trees on attributes count as much as they do together.
    votes = 1 + (len(names) - 3) * alone.get("attribute trees", 0 * is_mean)
    shares = np.tile(is_leader, (Status.NEW_LEVEL + len(candidates.rows.shape), 1))
    for case, own in enumerate(shares):
        if held and (part := _evidence(held, case)):
            # The leader was chosen on seen tasks, which gives it no claim to the others.
            prior = is_leader if case == Status.SEEN else votes * mixed
            # A curve that holds within levels can mislead about a new one, for which the mean may do better.
            used = mixed | (part.status[0] == Status.NEW_LEVEL and case >= Status.NEW_LEVEL)
            own[used] = stack(weighed(part), part.scores[:, used], part.units(), likelihood, prior[used])
    if held and (gaps := _of_case(held, Status.NEW_COMBINATION)):
        # A few tasks often look alike by chance, and guessing wildly is worse than guessing the mean. So
        # tasks without rows borrow from others only as far as that clearly served the hidden ones.
        tasks = candidates.rows.observed
        levels = sum(map(np.count_nonzero, candidates.rows.level_rows()))
        bar = CONVINCING * (1 - observed_share(tasks)) * levels / len(tasks)
        rows, steps = weighed(gaps), [is_mean, is_pooled, shares[Status.NEW_COMBINATION]]
        common, borrowed = (
            trust(rows, gaps.scores @ bolder, gaps.scores @ safer, gaps.units(), likelihood, bar)
            for safer, bolder in pairwise(steps)
        )
        safe = is_mean + common * (is_pooled - is_mean)
        shares[1:] = [without_slight(safe + borrowed * (own - safe)) for own in shares[1:]]
    return shares


def _of_case(held: HeldOut, case: int) -> HeldOut | None:
    own = held.take(held.cases == case)
    return own if own.units().max(initial=0) + 1 >= FEWEST_UNITS else None


def _evidence(held: HeldOut, case: int) -> HeldOut | None:
    """A case that could hardly be held out goes by its status, or else by the nearest status."""
    if own := _of_case(held, case):
        return own
    status = min(case, Status.NEW_LEVEL)
    for nearest in sorted(Status, key=lambda other: (abs(other - status), other)):
        if len((part := held.take(held.status == nearest)).rows) >= FEWEST_UNITS:
            return part
    return None


def blended(held: HeldOut, shares: Floats, link: Link | None, folds: int) -> tuple[HeldOut, float]:
    """The blend's scores, and the factor that they got under a log `link` from the first `folds` fits."""
    held = replace(held, scores=np.sum(held.scores * shares[held.cases], axis=1, keepdims=True))
    if link is None or link.likelihood.link_name != "log" or len(link.centres) > 1:
        return held, 1.0
    factor, origin = _total_factor(held.take(held.fits < folds), link), link.centres[0]
    return replace(held, scores=origin + factor * (held.scores - origin)), factor


def ratios_by_status(
    held: HeldOut, blend: HeldOut, names: list[str], likelihood: Likelihood
) -> dict[str, dict[str, float]]:
    return {
        status.label: error_ratios(
            held.rows.take(own), held.scores[own], blend.scores[own], names, likelihood
        )
        for status in Status
        if (own := held.status == status).any()
    }


def _total_factor(held: HeldOut, link: Link) -> float:
    """What makes the held-out predictions add up to their targets, as far as they clearly do not.

    Only the Poisson likelihood keeps totals by itself.
    """
    weights = held.rows.row_weights / (1.0 if held.rows.exposure is None else held.rows.exposure)
    actual, predicted = (weights * (each - link.centres[0]) for each in (held.rows.y, held.scores[:, 0]))
    misses = np.bincount(held.units(), actual - predicted)
    evidence = misses.sum() ** 2 / (misses.var() * len(misses) + 1e-300)
    return float(1 + max(1 - 1 / (evidence + 1e-300), 0) * misses.sum() / predicted.sum())
