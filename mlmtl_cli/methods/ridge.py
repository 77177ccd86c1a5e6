from typing import Any

from mlmtl_cli.core.stats import TaskStats
from mlmtl_cli.methods.base import Params
from mlmtl_cli.methods.penalised import PENALTY, Penalised
from mlmtl_cli.methods.tuning import Search
from mlmtl_cli.solvers.result import Fit
from mlmtl_cli.solvers.tensor.ridge import fit_ridge


class Ridge(Penalised):
    name = "rr"
    summary = "ridge regression for each task alone"
    parameters = PENALTY

    def search_penalty(self, search: Search, stats: TaskStats) -> None:
        # The mean |x|² is the best penalty if signal and noise are equal.
        search.default(penalty=float(0.3 * stats.traces.sum() / len(stats)) or 1.0)
        search.ladder("penalty", 3.0)

    def solve(self, stats: TaskStats, params: Params, state: Any, tol: float) -> Fit:
        return fit_ridge(stats, params["penalty"])


METHODS = (Ridge(),)
