from mlmtl_cli.core.context import Context
from mlmtl_cli.methods.penalised import Penalised
from mlmtl_cli.solvers.problem import Problem
from mlmtl_cli.solvers.result import Fit
from mlmtl_cli.solvers.tensor.ridge import fit_ridge
from mlmtl_cli.validation.tuning import Params, Search


class Ridge(Penalised):
    name = "rr"
    summary = "ridge regression for each task alone"

    def search_penalty(self, search: Search, problem: Problem) -> None:
        # The mean |x|² is the best penalty if signal and noise are equal.
        search.default(penalty=float(0.3 * problem.stats.traces.sum() / len(problem.stats)) or 1.0)
        search.ladder("penalty", 3.0)

    def solve(self, problem: Problem, params: Params, context: Context, warm: Fit | None) -> Fit:
        if not (context.likelihood.bounded or context.rough):
            params = {"tol": 1e-9, **params}  # one more Newton step, so that the weights agree with a GLM's
        return super().solve(problem, params, context, warm)

    def least_squares(
        self, problem: Problem, params: Params, context: Context, warm: Fit | None, tol: float
    ) -> Fit:
        return fit_ridge(problem, params["penalty"])


METHODS = (Ridge(),)
