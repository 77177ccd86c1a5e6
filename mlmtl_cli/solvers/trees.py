"""scikit-learn's histogram boosting on tasks: levels as categories, and the trees exported to arrays."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from mlmtl_cli.core.arrays import Floats, Ints
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.keys import FOLDS, assign_folds
from mlmtl_cli.core.likelihoods import Likelihood
from mlmtl_cli.predictors import Predictor
from mlmtl_cli.predictors.pooled import look_up
from mlmtl_cli.predictors.trees import TreeColumns, Trees, label_codes

THIN_LEVEL = 100  # rows; scikit-learn never splits off a category with under 10 rows in a node
PRIOR_ROWS = 3.0  # shrinks a level's mean
SPARSE_COLUMNS = 32  # the commonest columns of a sparse view, such as words, that the trees may use
PATIENCE = 15  # rounds without a gain on the validation rows


@dataclass(frozen=True, eq=False)
class Ensemble(Predictor):
    """The first `rounds` trees of a fitted scikit-learn model."""

    columns: TreeColumns
    model: Any
    rounds: int

    def stages(self, data: Dataset) -> Iterator[Floats]:
        """The scores after each round."""
        classifies = isinstance(self.model, HistGradientBoostingClassifier)
        staged = self.model.staged_decision_function if classifies else self.model.staged_predict
        return (scores.ravel() for scores in islice(staged(self.columns.matrix(data)), self.rounds))

    def predict(self, data: Dataset) -> Floats:
        return next(islice(self.stages(data), self.rounds - 1, None)) if len(data) else np.empty(0)

    def describe(self) -> dict[str, Any]:
        return {"trees": self.rounds}

    def storable(self) -> Trees:
        # scikit-learn has no public access to these trees. It moves categorical columns to the front and
        # renumbers their values, which changes nothing in a TreeColumns matrix.
        trees = [stage[0] for stage in self.model._predictors[: self.rounds]]
        nodes = np.concatenate([tree.nodes for tree in trees])
        sizes = np.array([len(tree.nodes) for tree in trees])
        sets = np.array([len(tree.raw_left_cat_bitsets) for tree in trees])
        roots = np.cumsum(sizes) - sizes
        splits = nodes["is_leaf"] == 0
        children = np.column_stack([nodes["left"], nodes["right"]]) + np.repeat(roots, sizes)[:, None]
        category_set = nodes["bitset_idx"] + np.repeat(np.cumsum(sets) - sets, sizes)
        return Trees(
            columns=self.columns,
            baseline=float(self.model._baseline_prediction.item()),
            roots=roots,
            children=children * splits[:, None],
            feature=nodes["feature_idx"].astype(np.int64),
            threshold=np.nan_to_num(nodes["num_threshold"]),
            missing_left=nodes["missing_go_to_left"].astype(bool),
            category_set=np.where(splits & (nodes["is_categorical"] > 0), category_set, -1),
            left_categories=np.concatenate([tree.raw_left_cat_bitsets for tree in trees]).astype(np.int64),
            value=nodes["value"].copy(),
        )


def fit_boosting(
    data: Dataset,
    likelihood: Likelihood,
    *,
    rounds: int,
    leaves: int,
    learning_rate: float,
    bins: int,
    seed: int,
    valid: Dataset | None = None,
) -> Ensemble:
    """Grow `rounds` trees, or fewer if they stop helping on `valid`. The targets must not all be equal."""
    columns, matrix = _encode(data, bins, seed)
    estimator = HistGradientBoostingClassifier if likelihood.classifies else HistGradientBoostingRegressor
    model = estimator(
        max_iter=rounds,
        max_leaf_nodes=leaves,
        learning_rate=learning_rate,
        max_bins=bins,
        min_samples_leaf=int(np.clip(len(data) // 20, 2, 20)),
        l2_regularization=1.0,
        categorical_features=np.arange(matrix.shape[1]) < columns.n_categorical,
        early_stopping=valid is not None,
        n_iter_no_change=PATIENCE,
        tol=0.0,  # the default is in the target's units
        random_state=seed % 2**32,
    )
    watched = (
        {}
        if valid is None
        else {"X_val": columns.matrix(valid), "y_val": valid.y, "sample_weight_val": valid.weights}
    )
    model.fit(matrix, data.y, sample_weight=data.weights, **watched)
    return Ensemble(columns, model, model.n_iter_)


def _encode(data: Dataset, bins: int, seed: int) -> tuple[TreeColumns, Floats]:
    """The columns, and the training matrix, in which a row's mean targets come from the other folds."""
    id_views = tuple(name for name, view in data.views.items() if _is_one_hot(view))
    weights = data.row_weights
    centred = data.y - np.average(data.y, weights=weights)
    means: list[Floats] = []
    categories, out_of_fold, fold = [], [], None
    for codes in label_codes(data, id_views):
        present = np.bincount(codes[codes >= 0], minlength=1) > 0
        fits = 0 < present.sum() <= bins
        categories.append(np.where(present, np.cumsum(present) - 1.0, np.nan) if fits else np.empty(0))
        if fits and len(data) >= THIN_LEVEL * present.sum():
            means.append(np.empty(0))
            continue
        fold = _folds(data, seed) if fold is None else fold
        means.append(_shrunk_means(codes, centred, weights))
        others = [look_up(_shrunk_means(codes, centred, weights * (fold != k)), codes) for k in range(FOLDS)]
        out_of_fold.append(np.choose(fold, others))
    kept = {name: _usable_columns(view) for name, view in data.views.items() if name not in id_views}
    columns = TreeColumns(id_views, tuple(categories), tuple(means), kept)
    matrix = columns.matrix(data)
    for index, values in enumerate(out_of_fold, columns.n_categorical):
        matrix[:, index] = values
    for column in matrix.T[columns.n_categorical :]:
        column[:] = _coarsen(column, bins)
    return columns, matrix


def _coarsen(column: Floats, bins: int) -> Floats:
    """The nearest of `bins` quantiles. scikit-learn's own quantiles can take longer than the trees do."""
    ranked = np.sort(column)
    if np.count_nonzero(np.diff(ranked)) < bins:
        return column
    centres = np.unique(ranked[np.linspace(0, len(ranked) - 1, bins).round().astype(int)])
    return centres[np.searchsorted((centres[1:] + centres[:-1]) / 2, column)]


def _folds(data: Dataset, seed: int) -> Ints:
    """Folds follow the groups, or else the rows' content, which must first be freed of its units."""
    if data.groups is None:
        views = {name: view for name, view in data.views.items() if _is_one_hot(view)}
        data = replace(data, x=_z_scores(data.x), y=_z_scores(data.y), views=views)
    return assign_folds(data, seed, FOLDS)


def _z_scores(values: Floats) -> Floats:
    return (values - values.mean(axis=0)) / np.where(np.ptp(values, axis=0) > 0, values.std(axis=0), np.inf)


def _shrunk_means(codes: Ints, values: Floats, weights: Floats) -> Floats:
    sums, counts = (np.bincount(codes + 1, each, minlength=2)[1:] for each in (weights * values, weights))
    return sums / (counts + PRIOR_ROWS)


def _is_one_hot(view: Any) -> bool:
    return not isinstance(view, np.ndarray) and np.diff(view.indptr).max() <= 1 and (view.data == 1).all()


def _usable_columns(view: Any) -> Ints:
    if isinstance(view, np.ndarray):
        return np.arange(view.shape[1])
    return np.argsort(-np.bincount(view.indices, minlength=view.shape[1]), kind="stable")[:SPARSE_COLUMNS]
