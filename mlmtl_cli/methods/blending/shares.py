"""The members' shares of the blend: for seen tasks, for empty ones, and for a new level of each mode."""

from dataclasses import replace

import numpy as np

from mlmtl_cli.core.arrays import Floats
from mlmtl_cli.core.dataset import Status
from mlmtl_cli.methods.blending.candidates import Candidates
from mlmtl_cli.validation.held_out import HeldOut
from mlmtl_cli.validation.stacking import FEWEST_UNITS, fair_weights, stack, trust


def weigh(held: HeldOut | None, names: list[str], candidates: Candidates) -> Floats:
    """(cases, members)"""
    is_leader, is_pooled = (np.equal(names, name).astype(float) for name in (candidates.leader, "pooled"))
    likelihood = candidates.context.likelihood

    def shares(case: int) -> Floats:
        if not held or not (part := _evidence(held, case)):
            return is_leader
        weights = fair_weights(replace(part.rows, tasks=part.tasks), part.scores, likelihood, candidates.zero)
        if part.status[0] == Status.NEW_LEVEL:  # a mode with many levels is the likelier to get another
            mode = part.cases - Status.NEW_LEVEL
            weights = weights * np.take(part.rows.shape, mode) / np.bincount(mode)[mode]
        rows, units = replace(part.rows, weights=weights), part.units()
        # The leader was chosen on seen tasks, which gives it no claim to the others.
        prior = is_leader if case == Status.SEEN else np.ones(len(names))
        found = stack(rows, part.scores, units, likelihood, prior)
        if not case == part.cases[0] == Status.NEW_COMBINATION:
            return found
        # A few tasks often look alike by chance, and guessing wildly is worse than guessing the mean.
        kept = trust(rows, part.scores @ found, part.scores @ is_pooled, units, likelihood)
        return is_pooled + kept * (found - is_pooled)

    return np.array([shares(case) for case in range(Status.NEW_LEVEL + len(candidates.rows.shape))])


def _evidence(held: HeldOut, case: int) -> HeldOut | None:
    """A case that could hardly be held out goes by its status, or else by the nearest status."""
    if len((own := held.take(held.cases == case)).rows) and own.units().max() + 1 >= FEWEST_UNITS:
        return own
    status = min(case, Status.NEW_LEVEL)
    for nearest in sorted(Status, key=lambda other: (abs(other - status), other)):
        if len((part := held.take(held.status == nearest)).rows) >= FEWEST_UNITS:
            return part
    return None
