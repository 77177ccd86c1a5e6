"""The estimator for classes."""

import json
import re
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.utils import column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from mlmtl_cli.core.arrays import Floats
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.estimators.base import MultilinearEstimator
from mlmtl_cli.model.fitted import Model
from mlmtl_cli.tables.cells.column import Column, among, to_arrow
from mlmtl_cli.tables.cells.labels import Labels
from mlmtl_cli.tables.roles import missing_codes


class MultilinearClassifier(ClassifierMixin, MultilinearEstimator):
    """Classes with any labels, under logistic loss. The parameters are those of MultilinearRegressor."""

    _losses = ("logistic",)

    def decision_function(self, X: Any) -> Floats:
        """The log-odds of `classes_[1]`; of three or more classes, those of each against the others."""
        scores = self._predict(X).scores
        return scores if len(self._labels) > 2 else self._shaped(scores)

    def predict(self, X: Any) -> Any:
        likeliest = self._predict(X).probabilities.argmax(axis=-1)
        return self._labels[self._shaped(likeliest)]

    def predict_proba(self, X: Any) -> Any:
        """(rows, classes). For several targets, a list with such an array for each, as in scikit-learn."""
        each = list(self._predict(X).probabilities.swapaxes(0, 1))
        return each if len(each) > 1 else each[0]

    def sample(self, X: Any, n: int, random_state: Any = 0) -> Any:
        """(rows, n) possible labels; each column is one outcome of all the rows together."""
        drawn = self._drawn(X, n, random_state)
        return self._labels[drawn.astype(np.intp)]

    def _code_targets(self, frame: pd.DataFrame, targets: list[str], y: Any) -> dict[str, Any]:
        if len(targets) == 1:
            column_or_1d(y, warn=True)
        labels = frame[targets].to_numpy()
        known = pd.notna(labels)
        if missing := tuple(filter(None, missing_codes(self.missing))):
            for at, name in enumerate(targets):
                text, position = Column(name, to_arrow(frame[name]), str, missing=missing).distinct
                known[:, at] &= ~among(text, ("",))[position]
        classes = sorted(pd.unique(labels[known]).tolist())
        check_classification_targets(np.tile(classes, 3))
        if len(classes) < 2:
            raise InputError(f"y has {len(classes)} class(es), but a classifier needs two or more.")
        # As numbers, so that the labels' spelling cannot merge or reorder them; too large for a missing code.
        codes = np.full(labels.shape, np.nan)
        codes[known] = pd.Index(classes).get_indexer(labels[known]) + 1.5e12
        frame[targets] = codes
        return {"flat": len(targets) == 1, "classes": classes}

    def _adopt(self, model: Model) -> Self:
        if classes := model.estimator.get("classes"):
            names = tuple(map(str, classes))
            labels = Labels(names, exact=len({name.casefold() for name in names}) < len(names))
            spelt = dict(zip(model.encoder.classes or (), names, strict=False))
            told = [
                re.sub(r"\d{13}", lambda code: spelt.get(code[0], code[0]), each)
                for each in model.encoder.warnings
            ]
            model = replace(model, encoder=replace(model.encoder, class_labels=labels, warnings=tuple(told)))
        self._labels = np.array(classes or _as_values(model.encoder.classes or ()))
        n_targets = len(model.encoder.roles.targets)
        self.classes_ = [self._labels] * n_targets if n_targets > 1 else self._labels
        return super()._adopt(model)


def _as_values(labels: tuple[str, ...]) -> list[Any]:
    """A table's labels as pandas would read them: numbers or truth values if all are."""
    try:
        values = [json.loads(label.lower()) for label in labels]
    except ValueError:
        return list(labels)
    return values if all(isinstance(value, int | float) for value in values) else list(labels)
