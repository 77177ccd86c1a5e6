"""`effects` and `bayes`: linear mixed models that learn their own variances and ranks."""

from dataclasses import replace
from typing import Any

from mlmtl_cli.core.context import Context
from mlmtl_cli.core.dataset import Dataset, Sample
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.core.likelihoods import Likelihood
from mlmtl_cli.methods.base import Family, Method
from mlmtl_cli.methods.parameters import Iterations
from mlmtl_cli.predictors import Predictor
from mlmtl_cli.predictors.additive import Additive
from mlmtl_cli.predictors.explanation import Explanation
from mlmtl_cli.solvers.problem import Problem
from mlmtl_cli.solvers.result import Fit, Stop
from mlmtl_cli.validation.splits import Plan
from mlmtl_cli.validation.tuning import Grids, Params, Trained, validation_error

# The solvers are imported on use: they load numba, which listing the methods does not need.

MAX_FEATURES = 2000
MAX_WEIGHTS = 5 * 10**7  # tasks × features


class MixedModel(Method):
    name = "effects"
    summary = "crossed random intercepts and slopes, with learned variances"
    family = Family.OURS
    parameter_model = Iterations
    likelihoods = (Likelihood,)
    takes_categories = transfers = extends = True
    interacts = False

    def check(self, data: Sample, context: Context) -> None:
        super().check(data, context)
        tasks, d = len(data.observed), data.n_features
        if d > MAX_FEATURES or tasks * (d + 1) > MAX_WEIGHTS:
            raise InputError(
                f"{self.name} takes at most {MAX_FEATURES:,} features and {MAX_WEIGHTS:,} weights, but "
                f"there are {tasks:,} tasks of {d:,} features. Use mlmtl-nc, or fewer features."
            )

    def train(self, plan: Plan, fixed: Params, grids: Grids, context: Context) -> Trained:
        """Nothing is tuned, so holdouts are fitted only to report an error."""
        trained = super().train(plan, fixed, grids, context)
        if not context.assesses or trained.held_out or not plan.holdouts:
            return trained
        folds = tuple(self.refit(trained, holdout.train, context) for holdout in plan.holdouts)
        return replace(trained, validation=validation_error(folds, plan, context), held_out=folds)

    def refit(self, trained: Trained, data: Sample, context: Context) -> Fit:
        """The variances and ranks are kept."""
        from mlmtl_cli.solvers.additive.fit import refit_additive

        assert isinstance(trained.fit.predictor, Additive) and data.rows is not None
        return Fit(refit_additive(trained.fit.predictor, data.rows, context.likelihood), Stop.STATIONARY)

    def solve(self, problem: Problem, params: Params, context: Context, warm: Fit | None) -> Fit:
        from mlmtl_cli.solvers.additive.explaining import explaining_models
        from mlmtl_cli.solvers.additive.fit import MAX_ROUNDS, Fitting, prepared_rows

        rows, rounds = prepared_rows(problem.rows, curved=False), params.get("max_iter", MAX_ROUNDS)
        fitting = Fitting.started(rows, context.likelihood, context.seed, all_slopes=True)
        fitting.run(rounds)
        model = plain = fitting.model()
        if self.interacts and fitting.add_interaction(rounds):
            model = fitting.model()

        def explain() -> Explanation:
            return Explanation(explaining_models(plain, problem.rows, context.likelihood, context.seed))

        stop = Stop.STATIONARY if fitting.converged else Stop.MAX_ITER
        return Fit(model, stop, fitting.rounds, explain=explain)

    def extend(self, predictor: Any, data: Dataset, params: Params, context: Context) -> Predictor:
        from mlmtl_cli.solvers.additive.new_levels import extend_additive

        return extend_additive(predictor, data, context.likelihood)


class LowRankMixedModel(MixedModel):
    name = "bayes"
    summary = "effects plus a Tucker interaction, with learned variances and ranks"
    interacts = True


METHODS = MixedModel(), LowRankMixedModel()
