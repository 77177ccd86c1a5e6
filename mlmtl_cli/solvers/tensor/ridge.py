import numpy as np

from mlmtl_cli.core.blocks import ShiftedSystems, Solve
from mlmtl_cli.predictors.task_table import TaskTable
from mlmtl_cli.solvers.problem import Problem
from mlmtl_cli.solvers.result import Fit, Stop


def proximal(problem: Problem, shift: float) -> Solve:
    """The map from centres c (T, d) to each task's argmin |y − Xw|² + shift·|w − c|²."""
    pairs = zip(problem.stats.spans(), problem.once(_systems), strict=True)
    solves = [(block.proximal(systems, shift), span) for (block, span), systems in pairs]
    if len(solves) == 1:
        return solves[0][0]
    return lambda centres: np.concatenate([solve(centres[span]) for solve, span in solves])


def _systems(problem: Problem) -> list[ShiftedSystems]:
    return [block.systems() for block in problem.stats.blocks]


def fit_ridge(problem: Problem, penalty: float) -> Fit:
    """Minimise F(W) + penalty·|W|². At penalty 0 this is the minimum-norm least-squares fit."""
    stats = problem.stats
    weights = proximal(problem, penalty)(np.zeros_like(stats.moment))
    # At the optimum XᵀXw + penalty·w = Xᵀy, which gives the objective with no further pass.
    objective = max(float(stats.energy.sum() - np.vdot(weights, stats.moment)), 0.0)
    return Fit(
        TaskTable(stats.tasks, weights, stats.shape),
        Stop.EXACT,
        objective=objective,
        penalty_term=penalty * float(np.vdot(weights, weights)),
        dual_scale=1.0,
    )
