"""Train `auto`: tame the target, try the candidates, weigh them for each status, and fit those that count."""

from dataclasses import replace
from functools import partial

import numpy as np

from mlmtl_cli.core import progress
from mlmtl_cli.core.arrays import Floats
from mlmtl_cli.core.context import Context
from mlmtl_cli.core.dataset import Dataset, Sample, Status
from mlmtl_cli.core.keys import sample_rows
from mlmtl_cli.core.threads import in_parallel
from mlmtl_cli.methods.blending.members import Candidates, E, Fold, Members
from mlmtl_cli.methods.blending.target import Target
from mlmtl_cli.predictors.blend import Blend, member_scores
from mlmtl_cli.predictors.traits import filled, find_traits
from mlmtl_cli.solvers.additive.fit import MAX_ROUNDS
from mlmtl_cli.solvers.result import Fit, Stop
from mlmtl_cli.validation.held_out import HeldOut, Scorer, for_every_status
from mlmtl_cli.validation.splits import Plan
from mlmtl_cli.validation.stacking import FEWEST_UNITS, fair_weights, stack
from mlmtl_cli.validation.status_splits import StatusSplits
from mlmtl_cli.validation.tuning import Params, Trained

FEWEST_FOR_TREES = 100  # rows
HELD_OUT_ROWS = E("HELD", 3000)
# Of a longer table, a sample chooses the terms and weighs the blend; then the members are fitted to all rows.
LEARNING_CELLS, FEWEST_LEARNING = 5_000_000, 50_000


def train_blend(plan: Plan, params: Params, context: Context) -> Trained:
    given = _rows(plan.final)
    traits = find_traits(given)
    progress.report("looking for wild targets")
    target, wild = Target(filled(given, traits), context).tamed()
    final, plan = target.data, plan.of_rows(target.data)
    if (
        len(final) > (most := max(LEARNING_CELLS // (final.n_features + 5), FEWEST_LEARNING))
        and plan.seed is not None
    ):
        plan = plan.of_rows(final.take(sample_rows(final, most, context.seed)))
    plan = plan.limited(HELD_OUT_ROWS)
    folds = [Fold(_rows(each.train), _rows(each.valid)) for each in plan.holdouts]
    # One fold of a large table is enough to learn the terms from, which saves a fit.
    learning = folds[0].train if len(folds) == 1 and final.time is None else _rows(plan.final)
    zero = (
        -target.units[0, 0] / target.units[1, 0]
        if target.is_count and context.open_likelihood and target.units.shape[1] == 1
        else None
    )
    candidates = Candidates(learning, folds, context, zero, params.get("max_iter", MAX_ROUNDS))
    candidates.add_terms(target.outlets())
    candidates.add_interaction()
    if folds and len(final) >= FEWEST_FOR_TREES:
        candidates.add_trees()

    names = list(candidates.refits)
    is_leader = np.array([name == candidates.leader for name in names], dtype=float)
    shares, held = np.tile(is_leader, (len(Status), 1)), None
    if folds:
        progress.report("weighing the candidates")
        fold_members = in_parallel(lambda fold: candidates.fitted(fold.train, names, fold.members), folds)

        def refit(data: Sample) -> Scorer:
            return partial(member_scores, candidates.fitted(_rows(data), names))

        scorers = [partial(member_scores, members) for members in fold_members]
        held = for_every_status(plan.holdouts, scorers, StatusSplits.of(plan, context.seed, False), refit)
        shares = np.array([_shares(held, status, is_leader, candidates) for status in Status])
    used = shares.any(axis=0) | (is_leader > 0)

    def blend(members: Members, data: Dataset) -> Blend:
        explaining = np.tile(is_leader[used], (len(Status) + 1, 1))
        kept = {name: members[name] for name, own in zip(names, used, strict=True) if own}
        return Blend(
            kept,
            np.vstack([shares[:, used], explaining[0]]),
            explaining,
            data.observed,
            data.shape,
            traits=traits,
        )

    progress.report("fitting all rows")
    at_hand = fold_members[0] if folds and folds[0].train is final else None
    members = candidates.fitted(final, [name for name, own in zip(names, used, strict=True) if own], at_hand)
    model = replace(blend(members, final), left_out=candidates.left_out, support=target.support())
    fitting = candidates.fittings[candidates.leader]
    explain = partial(candidates.explanation, final)
    stop = Stop.STATIONARY if fitting.converged else Stop.MAX_ITER
    if held is None:
        return Trained(Fit(model, stop, fitting.rounds, explain=explain), params, wild=wild)
    blended = replace(held, scores=np.sum(held.scores * shares[held.status], axis=1, keepdims=True))
    model = replace(model, errors=_error_ratios(names, held, blended, context))
    fits = tuple(
        Fit(blend(members, fold.train), stop) for members, fold in zip(fold_members, folds, strict=True)
    )
    first = blended.take(np.arange(sum(len(fold.valid) for fold in folds)))
    error = np.average(
        context.likelihood.errors(first.rows.y, first.scores[:, 0]), weights=first.rows.weights
    )
    return Trained(
        Fit(model, stop, fitting.rounds, explain=explain),
        params,
        float(error),
        fits,
        blended,
        wild,
        plan=plan,
    )


def _rows(sample: Sample) -> Dataset:
    assert sample.rows is not None
    return sample.rows


def _shares(held: HeldOut, status: Status, prior: Floats, candidates: Candidates) -> Floats:
    # A status that could hardly be held out goes by its neighbour.
    nearest = sorted(Status, key=lambda other: (abs(other - status), other))
    status = next((each for each in nearest if np.sum(held.status == each) >= FEWEST_UNITS), status)
    part, likelihood = held.take(held.status == status), candidates.context.likelihood
    if len(part.rows) < FEWEST_UNITS:
        return prior
    weights = fair_weights(replace(part.rows, tasks=part.tasks), part.scores, likelihood, candidates.counts)
    return stack(replace(part.rows, weights=weights), part.scores, part.units(), likelihood, prior)


def _error_ratios(
    names: list[str], held: HeldOut, blended: HeldOut, context: Context
) -> dict[str, dict[str, float]]:
    ratios = {}
    for status in Status:
        if (rows := held.status == status).any():
            errors = context.likelihood.errors(
                held.rows.y[rows, None], np.hstack([blended.scores, held.scores])[rows]
            )
            own, *others = held.rows.row_weights[rows] @ errors + 1e-12
            ratios[status.label] = {
                name: float(f"{error / own:.4g}") for name, error in zip(names, others, strict=True)
            }
    return ratios
