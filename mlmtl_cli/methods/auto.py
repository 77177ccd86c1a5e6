"""`auto`: a blend of a few linear methods, weighted on held-out rows for each task status."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from mlmtl_cli.data.splits import Plan, cross_validation
from mlmtl_cli.data.status_splits import StatusSplits
from mlmtl_cli.dataset import Dataset, Status, observed_tasks
from mlmtl_cli.errors import FitError, InputError
from mlmtl_cli.losses import LOSSES
from mlmtl_cli.methods import get_method
from mlmtl_cli.methods.base import Context, Family, Method, Params, Trained
from mlmtl_cli.methods.held_out import HeldOut, further_holdouts, refit, trains_on_stats
from mlmtl_cli.predictors import Predictor
from mlmtl_cli.predictors.blend import Blend
from mlmtl_cli.solvers.result import Fit, Stop
from mlmtl_cli.solvers.stacking import stack

UNFIT = FitError, InputError, np.linalg.LinAlgError


class Auto(Method):
    name = "auto"
    summary = "a validated blend of effects, bayes and a few others, with nothing to tune"
    family = Family.OURS
    losses = LOSSES
    streams = True
    transfers = True
    extends = True

    def fit(self, data: Dataset, params: Params, context: Context, warm: Fit | None = None) -> Fit:
        return self.train(cross_validation(data, context.seed), {}, {}, context).fit

    def train(self, plan: Plan, fixed: Params, grids: Mapping[str, list[Any]], context: Context) -> Trained:
        self.check(plan.final, context)
        methods = [get_method(name) for name in ("effects", "bayes")]
        trained = [method.train(plan, {}, {}, context) for method in methods]

        def on(h):
            return HeldOut.of(
                h,
                [
                    (t.fit if h.train is plan.final else refit(m, t, h.train, context)).predictor
                    for m, t in zip(methods, trained)
                ],
            )

        shares = np.full((4, 2), 0.5)
        held = None
        if plan.holdouts:
            held = HeldOut.join([on(h) for h in plan.holdouts])
            if context.unlabelled is None:
                splits = StatusSplits.of(plan, context.seed, trains_on_stats(methods, plan.final, context))
                held = HeldOut.join([held, *map(on, further_holdouts(splits, held, Status))])
            for status in Status:
                part = held.take(held.status == status)
                shares[status] = stack(part.rows, part.scores, part.units(), context.loss, shares[0])
            held = replace(held, scores=(held.scores * shares[held.status]).sum(axis=1, keepdims=True))
        blend = Blend(
            {m.name: t.fit.predictor for m, t in zip(methods, trained)},
            shares,
            observed_tasks(plan.final),
            plan.final.shape,
            {m.name: {} for m in methods},
            {},
        )
        return Trained(Fit(blend, Stop.STATIONARY, state=held), {})

    def extend(self, predictor: Any, data: Dataset, params: Params, context: Context) -> Predictor:
        return replace(
            predictor,
            members={n: get_method(n).extend(m, data, {}, context) for n, m in predictor.members.items()},
        )


METHODS = (Auto(),)
