"""Train `auto`: tame the target, try the candidates, weigh them for each status, and fit them to all rows."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from mlmtl_cli.core import progress
from mlmtl_cli.core.context import Context
from mlmtl_cli.core.dataset import Dataset, Sample
from mlmtl_cli.core.keys import merged_copies, sample_rows
from mlmtl_cli.core.limits import Limit, Limits, find_limits
from mlmtl_cli.core.memory import give_back
from mlmtl_cli.core.threads import in_parallel, side_by_side
from mlmtl_cli.methods.blending.candidates import Candidates, Fold, Members
from mlmtl_cli.methods.blending.shares import blended, ratios_by_status, weigh
from mlmtl_cli.methods.blending.target import suited_likelihoods
from mlmtl_cli.methods.blending.terms import add_terms
from mlmtl_cli.methods.blending.trees import add_trees
from mlmtl_cli.predictors.blend import Blend, member_scores
from mlmtl_cli.predictors.traits import filled, find_traits
from mlmtl_cli.solvers.additive.fit import MAX_ROUNDS
from mlmtl_cli.solvers.doubts import robust_pilot, tamed
from mlmtl_cli.solvers.result import Fit, Stop
from mlmtl_cli.validation.held_out import HeldOut, Scorer, for_every_status
from mlmtl_cli.validation.splits import Plan
from mlmtl_cli.validation.status_splits import StatusSplits
from mlmtl_cli.validation.tuning import Params, Trained

FEWEST_FOR_TREES = 100  # rows
HELD_OUT_ROWS = 3000
# Of a longer table, a sample chooses the terms and weighs the blend; then the members are fitted to all rows.
LEARNING_CELLS, FEWEST_LEARNING = 5_000_000, 50_000


def train_blend(plan: Plan, params: Params, context: Context) -> Trained:
    progress.report("looking for doubtful targets")
    traits = find_traits(given := _rows(plan.final))
    final, position = filled(given, traits), None
    if plan.seed is not None:
        final, position = merged_copies(final)
    final, limits = _tamed_and_limited(final, context)
    zero, links = suited_likelihoods(final, limits, context)
    plan = _learning_plan(plan.of_rows(final), context.seed)
    folds = [Fold(_rows(each.train), _rows(each.valid)) for each in plan.holdouts]
    # One fold of a large table is enough to learn the terms from, which saves a fit.
    learning = folds[0].train if len(folds) == 1 and final.time is None else _rows(plan.final)
    candidates, rounds = Candidates(learning, folds, context, zero), params.get("max_iter", MAX_ROUNDS)
    is_long = plan.final is not final  # then the fit to all rows must wait for the room that the sample took
    terms = add_terms(candidates, links, rounds, later=[] if is_long else [final])
    at_hand = folds[0].members if folds and folds[0].train is final else {}

    def fit_those_entered() -> None:
        at_hand.update({} if is_long else candidates.fitted(final, at_hand))

    if folds and len(final) >= FEWEST_FOR_TREES:
        add_trees(candidates, meanwhile=fit_those_entered)
    if is_long:
        give_back()
    progress.report("weighing the candidates")
    fold_members = in_parallel(lambda fold: candidates.fitted(fold.train, fold.members), folds)
    members, held = side_by_side(
        partial(candidates.fitted, final, at_hand), partial(_held_out, candidates, plan, fold_members)
    )
    is_leader = np.array([name == candidates.leader for name in members], dtype=float)
    shares = weigh(held, list(members), candidates)
    used = shares.any(axis=0) | (is_leader > 0)
    converged = all(
        each.converged for each, own in zip(candidates.entered.values(), used, strict=True) if own
    )

    blend, factor = blended(held, shares, terms.link, len(folds)) if held else (None, 1.0)

    def fit_of(members: Members, data: Dataset, **facts: Any) -> Fit:
        kept = {
            name: member.times(factor)
            for (name, member), own in zip(members.items(), used, strict=True)
            if own
        }
        explaining = np.tile(is_leader[used], (len(shares) + 1, 1))
        all_shares = np.vstack([shares[:, used], explaining[0]])
        whole = Blend(kept, all_shares, explaining, data.observed, data.shape, traits=traits, **facts)
        return Fit(whole, Stop.STATIONARY if converged else Stop.MAX_ITER, terms.rounds)

    ratios = ratios_by_status(held, blend, list(members), context.likelihood) if held and blend else {}
    fit = fit_of(members, final, errors=ratios, left_out=candidates.left_out)
    if terms.likelihood.link_name == "log":
        limits = tuple(each.with_log_link() for each in limits)
    doubted = final.doubted if final.doubted is None or position is None else final.doubted[position]
    fit = replace(fit, explain=terms.explainer(final))
    trained = Trained(fit, params, doubted=doubted, limits=limits, plan=plan)
    if blend is None:
        return trained
    first = blend.take(np.arange(sum(len(fold.valid) for fold in folds)))
    error = np.average(
        context.likelihood.errors(first.rows.as_given().y, first.scores[:, 0]), weights=first.rows.weights
    )
    fits = tuple(fit_of(each, fold.train) for each, fold in zip(fold_members, folds, strict=True))
    return replace(trained, validation=float(error), held_out=fits, predictions=blend)


def _tamed_and_limited(data: Dataset, context: Context) -> tuple[Dataset, Limits]:
    if context.likelihood.classifies:
        return data, (Limit(),)
    expected, scales = robust_pilot(data, context.seed)
    data = tamed(data, expected, scales, np.zeros(len(data), dtype=np.intp))
    return data, find_limits(replace(data), expected)  # a copy, whose cached columns are let go


def _rows(sample: Sample) -> Dataset:
    assert sample.rows is not None
    return sample.rows


def _learning_plan(plan: Plan, seed: int) -> Plan:
    final = _rows(plan.final)
    most = max(LEARNING_CELLS // (final.n_features + 5), FEWEST_LEARNING)
    if len(final) > most and plan.seed is not None:
        plan = plan.of_rows(final.take(sample_rows(final, most, seed)))
    return plan.limited(HELD_OUT_ROWS)


def _held_out(candidates: Candidates, plan: Plan, fold_members: list[Members]) -> HeldOut | None:
    def refit(data: Sample) -> Scorer:
        return partial(member_scores, candidates.fitted(_rows(data)))

    if not fold_members:
        return None
    scorers = [partial(member_scores, members) for members in fold_members]
    return for_every_status(
        plan.holdouts, scorers, StatusSplits.of(plan, candidates.context.seed, False), refit
    )
