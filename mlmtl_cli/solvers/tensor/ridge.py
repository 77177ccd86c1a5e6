import numpy as np

from mlmtl_cli.core.stats import TaskStats
from mlmtl_cli.predictors.task_table import TaskTable
from mlmtl_cli.solvers.result import Fit, Stop


def fit_ridge(stats: TaskStats, penalty: float) -> Fit:
    """Minimise F(W) + penalty·|W|². At penalty 0 this is the minimum-norm least-squares fit."""
    weights = stats.proximal(penalty)(np.zeros_like(stats.moment))
    # At the optimum XᵀXw + penalty·w = Xᵀy, which gives the objective with no further pass.
    objective = max(float(stats.energy.sum() - np.vdot(weights, stats.moment)), 0.0)
    return Fit(
        TaskTable(stats.tasks, weights, stats.shape),
        Stop.EXACT,
        objective=objective,
        penalty_term=penalty * float(np.vdot(weights, weights)),
        dual_scale=1.0,
    )
