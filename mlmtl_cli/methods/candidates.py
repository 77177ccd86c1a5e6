"""Which methods `auto` tries, and their scores on held-out rows. Costly ones are given up early."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from mlmtl_cli.core.context import Context
from mlmtl_cli.core.dataset import Dataset, Sample, Status, observed_tasks, task_status
from mlmtl_cli.core.errors import FitError, InputError
from mlmtl_cli.core.likelihoods import Squared
from mlmtl_cli.methods import get_method
from mlmtl_cli.methods.base import Method
from mlmtl_cli.methods.held_out import refit, trains_on_stats
from mlmtl_cli.methods.hierarchical import Effects, fills_its_ranks
from mlmtl_cli.solvers.result import Fit
from mlmtl_cli.validation.held_out import HeldOut, further_holdouts
from mlmtl_cli.validation.splits import Holdout, Plan
from mlmtl_cli.validation.stacking import CLEAR, lead
from mlmtl_cli.validation.status_splits import StatusSplits
from mlmtl_cli.validation.tuning import (
    Params,
    Trained,
)

# The hardest status that each candidate is blended for. To a new level, an interaction has little to add.
REACH = {
    "effects": Status.NEW_LEVEL,
    "pooled": Status.NEW_LEVEL,
    "task-mean": Status.NEW_LEVEL,
    "last": Status.SEEN,
    "rr": Status.SEEN,
    "bayes": Status.NEW_COMBINATION,
    "mtl-nc": Status.SEEN,
    "mlmtl-nc": Status.NEW_COMBINATION,
}
RARE = 0.01  # of the rows to predict
UNFIT = FitError, InputError, np.linalg.LinAlgError


@dataclass(frozen=True, eq=False)
class Entrant:
    method: Method
    context: Context
    trained: Trained
    folds: list[Fit] = field(default_factory=list)  # one for each of the plan's holdouts

    @property
    def name(self) -> str:
        return self.method.name

    @property
    def reach(self) -> Status:
        return REACH[self.name]

    def refit(self, data: Sample) -> Fit:
        return refit(self.method, self.trained, data, self.context)


class Contest:
    def __init__(self, plan: Plan, context: Context, params: Params) -> None:
        """`params` go to each candidate that has them."""
        self.plan, self.context, self.params = plan, context, params
        self.entrants: list[Entrant] = []
        self.left_out: dict[str, str] = {}  # why, for each method that did not get to the end

    def run(self) -> None:
        effects = self._enter("effects")
        has_rows, holdouts = isinstance(self.plan.final, Dataset), self.plan.holdouts
        if effects and not holdouts:
            return
        names = ["pooled", "task-mean"] * has_rows + ["rr"]
        for name in names + ["last"] * (getattr(self.plan.final, "time", None) is not None):
            self._enter(name)

        if effects:
            self._enter_low_rank(effects)
        else:
            self._enter("mlmtl-nc")
        if not self.entrants:
            raise FitError(
                f"auto could fit none of its candidates, such as effects {self.left_out['effects']}"
            )

    def held_out(self) -> HeldOut | None:
        """A column of scores for each entrant, which is NaN in rows beyond its reach."""
        plan = self.plan
        if not plan.holdouts:
            return None
        parts = [known := self._on_folds(self.entrants, len(plan.holdouts))]
        for status in self._wanted(known):
            able = [entrant for entrant in self.entrants if entrant.reach >= status]
            reduced = trains_on_stats([entrant.method for entrant in able], plan.final, self.context)
            splits = StatusSplits.of(plan, self.context.seed, reduced)
            for holdout in further_holdouts(splits, known, status) if able else ():
                try:
                    parts.append(self._refitted(holdout, status))
                except UNFIT:  # what is left may be too little for some method
                    continue
        return HeldOut.join(parts)

    def _enter_low_rank(self, effects: Entrant) -> None:
        """bayes needs no search, so it scouts for the two methods that do."""
        bayes = self._enter("bayes", rival=effects)
        if bayes is None or self._lead(bayes, effects) < CLEAR:
            self.left_out |= dict.fromkeys(("mtl-nc", "mlmtl-nc"), "(bayes showed no clear gain)")
            return
        self._enter("mtl-nc")
        if fills_its_ranks(bayes.trained.fit, self.plan.final):
            self._enter("mlmtl-nc", rival=effects)
        else:
            self.left_out["mlmtl-nc"] = "(bayes had ranks to spare)"

    def _wanted(self, known: HeldOut) -> list[Status]:
        """The statuses that get holdouts of their own. In a trial, those that its validation rows lack."""
        statuses, asked = [Status.NEW_COMBINATION, Status.NEW_LEVEL], self.context.unlabelled
        if asked is None:
            return statuses
        tasks, position = asked.task_index
        status = task_status(observed_tasks(self.plan.final), tasks)[position]
        return [each for each in statuses if np.mean(status == each) > RARE and each not in known.status]

    def _enter(self, name: str, rival: Entrant | None = None) -> Entrant | None:
        """Train a candidate, then fit it on each holdout unless it falls clearly behind `rival`."""
        method, plan = get_method(name), self.plan
        # The baselines have no Huber loss. Under squared loss they may still earn a share.
        context = (
            self.context
            if method.takes(self.context.likelihood)
            else replace(self.context, likelihood=Squared())
        )
        try:
            fixed = {key: value for key, value in self.params.items() if key in method.parameters}
            # With nothing to tune, the folds can wait until they are needed.
            trained = method.train(
                Plan(plan.final, list) if isinstance(method, Effects) else plan, fixed, {}, context
            )
            if rival and trained.fit is rival.trained.fit:
                self.left_out[name] = "(found no interaction)"
                return None
            entrant = Entrant(method, context, trained)
            for index, holdout in enumerate(plan.holdouts):
                if holdout.train is plan.final:
                    entrant.folds.append(trained.fit)
                else:
                    entrant.folds.append(
                        trained.held_out[index] if trained.held_out else entrant.refit(holdout.train)
                    )
                if rival and self._lead(entrant, rival) < -CLEAR:
                    self.left_out[name] = f"(clearly behind {rival.name} after {index + 1} fold(s))"
                    return None
        except UNFIT as failure:
            self.left_out[name] = f"({failure})"
            return None
        self.entrants.append(entrant)
        return entrant

    def _lead(self, entrant: Entrant, rival: Entrant) -> float:
        held = self._on_folds([entrant, rival], len(entrant.folds))
        return lead(held.rows, held.scores[:, 0], held.scores[:, 1], held.units(), self.context.likelihood)

    def _on_folds(self, entrants: Sequence[Entrant], count: int) -> HeldOut:
        return HeldOut.join(
            [
                HeldOut.of(holdout, [entrant.folds[index].predictor for entrant in entrants])
                for index, holdout in enumerate(self.plan.holdouts[:count])
            ]
        )

    def _refitted(self, holdout: Holdout, status: Status) -> HeldOut:
        able = [index for index, entrant in enumerate(self.entrants) if entrant.reach >= status]
        held = HeldOut.of(holdout, [self.entrants[index].refit(holdout.train).predictor for index in able])
        scores = np.full((len(held.rows), len(self.entrants)), np.nan)
        scores[:, able] = held.scores
        return replace(held, scores=scores).take(held.status == status)
