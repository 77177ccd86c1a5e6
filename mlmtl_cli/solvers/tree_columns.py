"""Choose what trees may split on: labels as categories or mean targets, features, dates' parts and views."""

from dataclasses import replace
from typing import Any

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.keys import FOLDS, assign_folds
from mlmtl_cli.predictors.pooled import look_up
from mlmtl_cli.predictors.trees import TreeColumns, label_codes
from mlmtl_cli.solvers.additive.basis import calendar_signals

MOST_CATEGORIES = 512
THIN_LEVEL = 100  # rows; thinner levels are also given by their mean targets
PRIOR_ROWS = 3.0  # shrinks a level's mean
SPARSE_COLUMNS = 32  # the commonest columns of a sparse view, such as words, that the trees may use


def choose_columns(
    data: Dataset, residuals: Floats, weights: Floats, seed: int
) -> tuple[TreeColumns, Floats]:
    """The columns, and the training matrix, in which a row's mean targets come from the other folds."""
    id_views = tuple(name for name, view in data.views.items() if _is_one_hot(view))
    weights = weights / weights.mean()
    means: list[Floats] = []
    categories: list[Floats] = []
    out_of_fold, fold = [], None
    # A split on a level's name would tell nothing of a new level, so its attributes stand in for it.
    described = {each.mode for each in data.schema.attributes} if data.schema else set()
    for at, codes in enumerate(label_codes(data, id_views)):
        if at in described:
            categories.append(np.empty(0))
            means.append(np.empty(0))
            continue
        present = np.bincount(codes[codes >= 0], minlength=1) > 0
        fits = 0 < present.sum() <= MOST_CATEGORIES
        # A level without rows is a category that no split names.
        categories.append(np.where(present, np.cumsum(present) - 1.0, present.sum()) if fits else np.empty(0))
        if fits and len(data) >= THIN_LEVEL * present.sum():
            means.append(np.empty(0))
            continue
        fold = _folds(data, seed) if fold is None else fold
        means.append(_shrunk_means(codes, residuals, weights))
        others = [
            look_up(_shrunk_means(codes, residuals, weights * (fold != k)), codes) for k in range(FOLDS)
        ]
        out_of_fold.append(np.choose(fold, others))
    kept = {name: _usable_columns(view) for name, view in data.views.items() if name not in id_views}
    dates = [each for each in data.schema.features if each.kind == "date"] if data.schema else []
    signals = tuple(signal for date in dates for signal in calendar_signals(date, data.x))
    columns = TreeColumns(id_views, tuple(categories), tuple(means), kept, signals)
    matrix = columns.matrix(data)
    for index, values in enumerate(out_of_fold, columns.n_categorical):
        matrix[:, index] = values
    return columns, matrix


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
