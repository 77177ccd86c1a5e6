"""IteM² (He and Lawrence 2011): labels spread over each task's graph of rows and features.

    Σ_tv (|g_t|² + |f_tv|² − 2·g_tᵀ S_tv f_tv) + coupling·Σ_v Σ_{s<t} |f_sv − f_tv|² + μ·Σ w·(g − y)²

g scores the rows, labelled or not (y = 0), and f the features. S is the view, each entry divided by the root
of its row's and its column's total. A view that a task lacks altogether drops out of its sums.
"""

from dataclasses import dataclass, replace

import numpy as np

from mlmtl_cli.core.arrays import Floats
from mlmtl_cli.core.dataset import Dataset, concatenate
from mlmtl_cli.predictors.views import TaskWeights, ViewLinear, split_signs, varying_columns
from mlmtl_cli.solvers.multiview.view_products import ViewRows, conjugate_gradients
from mlmtl_cli.solvers.problem import Problem
from mlmtl_cli.solvers.result import Fit, Stop, WarmState


@dataclass(frozen=True, eq=False)
class RowScores(WarmState):
    values: Floats  # g, of the labelled rows and then the unlabelled ones


class _Graph:
    def __init__(self, problem: Problem, unlabelled: Dataset, signs_split: bool) -> None:
        data = problem.rows
        plain = replace(data, weights=data.row_weights, groups=None, time=None)
        extra = replace(unlabelled, y=np.zeros(len(unlabelled)), weights=unlabelled.row_weights)
        self.rows = rows = ViewRows.build(
            concatenate([plain, extra]),
            varying_columns(data),
            data.task_index[0],
            split_signs if signs_split else None,
        )
        self.row_scales = [_inverse_root(product.scores(np.ones(product.shape))) for product in rows.products]
        self.feature_scales = [_inverse_root(product.sums(np.ones(len(rows.y)))) for product in rows.products]
        self.has_view = [scale.any(axis=1, keepdims=True) for scale in self.feature_scales]  # (T, 1)
        self.views = np.sum(self.has_view, axis=0)[:, 0]

    def feature_weights(self, scores: Floats, coupling: float) -> list[Floats]:
        """The best f for the row `scores` g, times the features' scales."""
        weights = []
        for product, row_scale, scale, has_view in zip(
            self.rows.products, self.row_scales, self.feature_scales, self.has_view, strict=True
        ):
            pulls = scale * product.sums(row_scale * scores)
            weights.append(scale * (pulls + coupling * pulls.sum(axis=0)) / (1 + coupling * has_view.sum()))
        return weights

    def spread(self, scores: Floats, coupling: float) -> Floats:
        parts = zip(self.rows.products, self.row_scales, self.feature_weights(scores, coupling), strict=True)
        return np.sum([scale * product.scores(weights) for product, scale, weights in parts], axis=0)


def fit_graph_labels(
    problem: Problem,
    unlabelled: Dataset,
    label_weight: float,
    coupling: float,
    *,
    signs_split: bool = False,
    tol: float = 1e-7,
    max_iter: int = 500,
) -> Fit:
    """With f eliminated, g solves a positive definite system. `label_weight` is μ.

    The predictor repeats g on the unlabelled rows, less the cut that gives each task its labelled share of
    negatives, and in units of the task's spread.
    """
    graph = problem.once(_Graph, unlabelled, signs_split)
    rows = graph.rows
    held = label_weight * np.where(rows.y != 0, rows.weights, 1.0)
    diagonal = held + graph.views[rows.task]
    scores, solved = conjugate_gradients(
        lambda g: diagonal * g - graph.spread(g, coupling), held * rows.y, 0 * held, diagonal, tol, max_iter
    )
    cuts, spreads = _cuts(rows, graph.spread(scores, coupling) / (label_weight + graph.views[rows.task]))
    scale = 1 / (spreads * (label_weight + graph.views))
    weights = tuple(
        TaskWeights.from_table(part * scale[:, None]) for part in graph.feature_weights(scores, coupling)
    )
    intercepts = -cuts / spreads
    predictor = ViewLinear(
        rows.columns, rows.tasks, weights, np.append(intercepts, intercepts.mean()), "graph", signs_split
    )
    return Fit(predictor, Stop.STATIONARY if solved else Stop.MAX_ITER, state=RowScores(scores))


def _cuts(rows: ViewRows, scores: Floats) -> tuple[Floats, Floats]:
    """Each task's cut and spread, from its unlabelled rows or, if it has none, from its labelled ones."""
    labelled = rows.y != 0
    negatives = rows.task_sums(rows.weights * (rows.y < 0)) / np.maximum(
        rows.task_sums(rows.weights * labelled), 1e-300
    )
    used = ~labelled | (rows.task_sums(1.0 * ~labelled) == 0)[rows.task]
    counts = rows.task_sums(1.0 * used).astype(int)
    ranked, tops = scores[used][np.lexsort([scores[used], rows.task[used]])], np.cumsum(counts) - counts
    below = np.rint(negatives * counts).astype(int)
    cuts = (ranked[tops + np.maximum(below - 1, 0)] + ranked[tops + np.minimum(below, counts - 1)]) / 2
    spreads = np.sqrt(rows.task_sums(used * (scores - cuts[rows.task]) ** 2) / counts)
    spreads[spreads == 0] = 1.0
    return cuts + spreads * (1.0 * (below == counts) - (below == 0)), spreads  # one class: cut beyond the end


def _inverse_root(totals: Floats) -> Floats:
    return np.divide(1, np.sqrt(totals), out=np.zeros_like(totals), where=totals > 0)
