"""`auto`: a blend of a few linear methods, weighted on held-out rows for each task status."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mlmtl_cli.core.arrays import Floats
from mlmtl_cli.core.context import Context
from mlmtl_cli.core.dataset import Dataset, Sample, Status, observed_tasks
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.core.likelihoods import Huber, Likelihood, Logistic, Squared
from mlmtl_cli.methods import get_method
from mlmtl_cli.methods.base import Family, Method
from mlmtl_cli.methods.candidates import Contest, Entrant
from mlmtl_cli.methods.parameters import (
    Iterations,
)
from mlmtl_cli.predictors import Predictor
from mlmtl_cli.predictors.blend import Blend
from mlmtl_cli.solvers.problem import Problem
from mlmtl_cli.solvers.result import Fit, Stop
from mlmtl_cli.validation.held_out import HeldOut
from mlmtl_cli.validation.splits import Plan, cross_validation
from mlmtl_cli.validation.stacking import FEWEST_UNITS, stack
from mlmtl_cli.validation.tuning import Grids, Params, Trained, validation_error

# The proportions until held-out rows say otherwise. What effects learns from a level's other tasks may not
# hold for a task without rows, so there it is pulled towards one model for all.
PRIORS = {
    Status.SEEN: {"effects": 1.0, "bayes": 1.0, "pooled": 1.0},
    Status.NEW_COMBINATION: {"effects": 2.0, "pooled": 1.0},
    Status.NEW_LEVEL: {"effects": 2.0, "pooled": 1.0},
}


class Auto(Method):
    name = "auto"
    summary = "a validated blend of effects, bayes and a few others, with nothing to tune"
    family = Family.OURS
    parameter_model = Iterations
    likelihoods = Squared, Huber, Logistic
    streams = True
    transfers = True
    extends = True

    def solve(self, problem: Problem, params: Params, context: Context, warm: Fit | None) -> Fit:
        return self.train(cross_validation(problem.rows, context.seed), params, {}, context).fit

    def train(self, plan: Plan, fixed: Params, grids: Grids, context: Context) -> Trained:
        self.check(plan.final, context)
        params = {name: max(values) for name, values in grids.items()} | dict(fixed)
        contest = Contest(plan, context, params)
        contest.run()
        entrants, held = contest.entrants, contest.held_out()
        shares = np.array([_shares(entrants, held, status, context.likelihood) for status in Status])
        shares = np.vstack([shares, _extension_shares(entrants, shares[Status.SEEN])])
        members = [entrant for entrant, own in zip(entrants, shares.T, strict=True) if own.any()]

        def blend(fits: Sequence[Fit], data: Sample) -> Blend:
            predictors: dict[str, Any] = {m.name: fit.predictor for m, fit in zip(members, fits, strict=True)}
            chosen = {member.name: dict(member.trained.params) for member in members}
            used = shares[:, shares.any(axis=0)]
            return Blend(predictors, used, observed_tasks(data), data.shape, chosen, {}, contest.left_out)

        final = blend([member.trained.fit for member in members], plan.final)
        iterations = sum(member.trained.fit.iterations for member in members)
        stop = Stop.STATIONARY if all(member.trained.fit.converged for member in members) else Stop.MAX_ITER
        if held is None:
            return Trained(Fit(final, stop, iterations), params)
        blended = replace(held, scores=np.nansum(held.scores * shares[held.status], axis=1, keepdims=True))
        final = replace(final, errors=_error_ratios(entrants, held, blended, context.likelihood))
        folds = [
            Fit(blend([member.folds[index] for member in members], holdout.train), stop)
            for index, holdout in enumerate(plan.holdouts)
        ]
        error = validation_error(folds, plan, context)
        return Trained(Fit(final, stop, iterations), params, error, tuple(folds), blended)

    def extend(self, predictor: Any, data: Dataset, params: Params, context: Context) -> Predictor:
        if not predictor.shares[-1].any():
            raise InputError("no member of this blend can be extended. Fit again on all the rows.")
        members = dict(predictor.members)
        for name, share in zip(predictor.members, predictor.shares[-1], strict=True):
            if share:
                members[name] = get_method(name).extend(members[name], data, predictor.params[name], context)
        return replace(predictor, members=members)


def _shares(
    entrants: Sequence[Entrant], held: HeldOut | None, status: Status, likelihood: Likelihood
) -> Floats:
    if held is not None and status == Status.SEEN and np.sum(held.status == status) < FEWEST_UNITS:
        status = Status.NEW_COMBINATION  # tasks of one row leave none to hold out
    eligible = np.array([entrant.reach >= status for entrant in entrants])
    if not eligible.any():
        return np.full(len(entrants), 1 / len(entrants))
    shares = np.array(
        [PRIORS[status].get(each.name, 0.0) * (each.context.likelihood == likelihood) for each in entrants]
    )
    shares = shares / shares.sum() if shares.any() else eligible / eligible.sum()
    if held is not None:
        part = held.take(held.status == status)
        shares[eligible] = stack(
            part.rows, part.scores[:, eligible], part.units(), likelihood, shares[eligible]
        )
    return shares


def _extension_shares(entrants: Sequence[Entrant], seen: Floats) -> Floats:
    """The shares for seen tasks, among the members that can learn new levels; or else all to the first."""
    able = np.array([entrant.method.extends for entrant in entrants])
    shares = seen * able if (seen * able).any() else 1.0 * able * (np.cumsum(able) == 1)
    return shares / (shares.sum() or 1.0)


def _error_ratios(
    entrants: Sequence[Entrant], held: HeldOut, blended: HeldOut, likelihood: Likelihood
) -> dict[str, dict[str, float]]:
    ratios = {}
    for status in Status:
        if (rows := held.status == status).any():
            scores = np.hstack([blended.scores, held.scores])[rows]
            errors = likelihood.errors(held.rows.y[rows, None], np.nan_to_num(scores))
            own, *others = held.rows.row_weights[rows] @ errors + 1e-12
            ratios[status.label] = {
                entrant.name: float(f"{error / own:.4g}")
                for entrant, error in zip(entrants, others, strict=True)
                if entrant.reach >= status
            }
    return ratios


METHODS = (Auto(),)
