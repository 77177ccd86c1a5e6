"""The baseline in which all tasks share their weights."""

from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.likelihoods import Logistic, Squared
from mlmtl_cli.methods.base import Context, Family, Method, Parameter, Params, number
from mlmtl_cli.methods.tuning import Search
from mlmtl_cli.solvers.result import Fit

START = 4.0  # a penalty on an indicator counts as that many rows with no effect


def search_penalties(search: Search, *names: str) -> None:
    """A coarse ladder for each penalty in turn, then a fine one."""
    search.default(**dict.fromkeys(names, START))
    for ratio, patience in (4, 2), (2, 1):
        for name in names:
            search.ladder(name, ratio, patience, low=1e-4)


def tolerance(context: Context) -> float:
    return 1e-4 if context.rough else 1e-9


class Pooled(Method):
    name = "pooled"
    summary = "One ridge for all tasks, with indicators for the levels; with views, the per-view bias model"
    family = Family.BASELINE
    parameters = {
        "penalty": Parameter("on the weights of the scaled features and views", number()),
        "level_penalty": Parameter("on the levels' offsets; a given penalty serves for both", number()),
    }
    likelihoods = Squared, Logistic
    takes_views = transfers = True

    def search(self, search: Search) -> None:
        if "penalty" in search.fixed and search.is_open("level_penalty"):
            search.default(level_penalty=search.fixed["penalty"])
        else:
            search_penalties(search, "level_penalty", "penalty")

    def fit(self, data: Dataset, params: Params, context: Context, warm: Fit | None = None) -> Fit:
        from mlmtl_cli.solvers.additive.pooled import fit_pooled

        penalties = {"features": params["penalty"], "levels": params["level_penalty"]}
        return fit_pooled(data, context.likelihood, penalties, tol=tolerance(context), warm=warm)


METHODS = (Pooled(),)
