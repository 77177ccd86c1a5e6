"""The estimator for two classes."""

import json
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.utils import column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from mlmtl_cli.core.arrays import Floats
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.core.likelihoods import probability
from mlmtl_cli.estimators.base import MultilinearEstimator
from mlmtl_cli.model.fitted import Model
from mlmtl_cli.tables.cells.labels import Labels


class MultilinearClassifier(ClassifierMixin, MultilinearEstimator):
    """Two classes with any labels, under logistic loss. The parameters are those of MultilinearRegressor."""

    _losses = ("logistic",)

    def decision_function(self, X: Any) -> Floats:
        """The log-odds of `classes_[1]`."""
        return self._shaped(self._predict(X).scores)

    def predict(self, X: Any) -> Any:
        is_second = self.decision_function(X) > 0
        return self.classes_[is_second.astype(int)]

    def predict_proba(self, X: Any) -> Floats:
        """(rows, 2), or (rows, targets, 2) for several targets."""
        scores = self.decision_function(X)
        return np.stack([probability(-scores), probability(scores)], axis=-1)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def _code_targets(self, frame: pd.DataFrame, targets: list[str], y: Any) -> dict[str, Any]:
        if len(targets) == 1:
            column_or_1d(y, warn=True)
        labels = frame[targets].to_numpy()
        known = pd.notna(labels)
        classes = sorted(pd.unique(labels[known]).tolist())
        if len(classes) != 2:
            check_classification_targets(np.tile(classes, 3))
            raise InputError(f"Only binary classification is supported, and y has {len(classes)} class(es).")
        # As 0 and 1, so that the labels' spelling cannot merge or reorder them.
        codes = np.full(labels.shape, np.nan)
        codes[known] = labels[known] == classes[1]
        frame[targets] = codes
        return {"flat": len(targets) == 1, "classes": classes}

    def _adopt(self, model: Model) -> Self:
        if classes := model.estimator.get("classes"):
            first, second = map(str, classes)
            labels = Labels((first, second), exact=first.casefold() == second.casefold())
            model = replace(model, encoder=replace(model.encoder, class_labels=labels))
        self.classes_ = np.array(classes or _as_values(model.encoder.classes or ()))
        return super()._adopt(model)


def _as_values(labels: tuple[str, ...]) -> list[Any]:
    """A table's labels as pandas would read them: numbers or truth values if both are."""
    try:
        values = [json.loads(label.lower()) for label in labels]
    except ValueError:
        return list(labels)
    return values if all(isinstance(value, int | float) for value in values) else list(labels)
