"""The scikit-learn face of Model."""

import copy
import json
import warnings
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from mlmtl_cli import estimators_input as inputs
from mlmtl_cli.arrays import Floats
from mlmtl_cli.data.cells.labels import Labels
from mlmtl_cli.data.columns import Roles
from mlmtl_cli.data.tables.table import Table
from mlmtl_cli.dataset import Status
from mlmtl_cli.errors import InputError
from mlmtl_cli.losses import probability
from mlmtl_cli.model.file import load_model, save_model
from mlmtl_cli.model.fitted import Model, Predictions
from mlmtl_cli.model.fitting import as_json, extend_model, fit_model
from mlmtl_cli.model.settings import Settings, gather_params
from mlmtl_cli.report.inspection import weight_columns


class _Multilinear(BaseEstimator):
    model_: Model
    _losses: tuple[str, ...]  # the first is the default

    def __init__(
        self,
        tasks: Any = None,
        method: str | None = None,
        penalty: Any = None,
        ranks: Any = None,
        group: Any = None,
        time: Any = None,
        preprocess: bool = True,
        random_state: Any = 0,
        *,
        features: Any = None,
        ignore: Any = None,
        categorical: Any = None,
        views: dict[str, Any] | None = None,
        loss: str | None = None,
        params: dict[str, Any] | None = None,
        intervals: bool | None = None,
    ) -> None:
        self.tasks = tasks
        self.method = method
        self.penalty = penalty
        self.ranks = ranks
        self.group = group
        self.time = time
        self.preprocess = preprocess
        self.random_state = random_state
        self.features = features
        self.ignore = ignore
        self.categorical = categorical
        self.views = views
        self.loss = loss
        self.params = params
        self.intervals = intervals

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to X, which holds the task columns and the features. A missing target is skipped."""
        settings, given = self._settings(), inputs.as_frame(X)
        names = inputs.column_names(given)
        frame = self._with_task(inputs.renamed(given, names))
        targets = inputs.as_targets(y, len(frame))
        roles = self._roles(given, names, inputs.join_targets(frame, targets))
        about = {"columns": names, "named": inputs.has_names(given), "flat": np.asarray(y).ndim == 1}
        about |= self._code_targets(frame, list(roles.targets), y)
        table, weights = Table.from_frame(frame), None
        if sample_weight is not None:
            weights = inputs.as_weights(sample_weight, len(frame))
            if not weights.all():
                table, weights = table.take(np.flatnonzero(weights)), weights[weights > 0]
            if "penalty" not in settings.params:  # their scale matters only beside a given penalty
                weights = weights / weights.mean()
        model = fit_model([table], roles, settings, weights)
        for warning in model.encoder.warnings:
            warnings.warn(warning, stacklevel=2)
        for warning in model.record.warnings:
            warnings.warn(warning, ConvergenceWarning, stacklevel=2)
        return self._adopt(replace(model, estimator=about))

    def extend(self, X: Any, y: Any) -> Self:
        """A new estimator that also knows the new levels in X; no other prediction changes."""
        frame = self._frame(X)
        names, targets = self.model_.encoder.roles.targets, inputs.as_targets(y, len(frame))
        if targets.shape[1] != len(names):
            raise InputError(f"y has {targets.shape[1]} column(s), but the model has {len(names)} target(s).")
        if set(targets.columns) != set(names):
            targets = inputs.renamed(targets, names)
        frame[list(targets.columns)] = targets
        return copy.copy(self)._adopt(extend_model(self.model_, Table.from_frame(frame))[0])

    def task_status(self, X: Any) -> Any:
        """For each prediction: "seen", "new_combination" or "new_level"."""
        status = self._predict(X, warn=False).status
        return self._shaped(np.array([each.label for each in Status], dtype=object)[status])

    @property
    def weights_(self) -> pd.DataFrame:
        """Each task's status, intercept and weights in the columns' own units, indexed by its levels."""
        check_is_fitted(self)
        try:
            columns = dict(weight_columns(self.model_))
        except InputError as error:
            raise AttributeError(str(error)) from error
        frame = pd.DataFrame({name: np.asarray(values) for name, values in columns.items()})
        return frame.set_index(list(self.model_.encoder.mode_names))

    def save(self, path: str | PathLike[str]) -> None:
        """Write a model file, which `load` and the command line read."""
        check_is_fitted(self)
        about = self.model_.estimator
        if "columns" in about:
            about = about | {"params": as_json(self.get_params() | {"random_state": self.model_.record.seed})}
        save_model(replace(self.model_, estimator=about), Path(path))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _code_targets(self, frame: pd.DataFrame, targets: list[str], y: Any) -> dict[str, Any]:
        """Prepare the columns `targets` for the encoder, and return what `predict` must remember of them."""
        return {}

    def _settings(self) -> Settings:
        if self.loss not in (None, *self._losses):
            raise InputError(
                f"{type(self).__name__} takes {' or '.join(self._losses)} loss, not {self.loss!r}."
            )
        params = gather_params(self.params or {}, penalty=self.penalty, ranks=self.ranks)
        seed = self.random_state
        if not isinstance(seed, int | np.integer) or seed < 0:
            seed = check_random_state(seed).randint(2**31 - 1)
        intervals = "penalty" not in params if self.intervals is None else self.intervals
        loss = self.loss or self._losses[0]
        return Settings(self.method, params, loss, bool(self.preprocess), int(seed), intervals)

    def _roles(self, frame: pd.DataFrame, names: list[str], targets: tuple[str, ...]) -> Roles:
        def columns(references: Any) -> tuple[str, ...]:
            return inputs.resolve(references, frame, names)

        if len(time := columns(self.time)) > 1:
            raise InputError(f"time is one column, not {len(time)}.")
        return Roles(
            targets=targets,
            tasks=columns(self.tasks) or (inputs.ONLY_TASK,),
            features=None if self.features is None else columns(self.features),
            ignore=columns(self.ignore),
            categorical=columns(self.categorical),
            group=columns(self.group),
            time=time[0] if time else None,
            views={name: columns(view) for name, view in (self.views or {}).items()},
        )

    def _with_task(self, frame: pd.DataFrame) -> pd.DataFrame:
        if self.tasks is None or np.size(self.tasks) == 0:
            frame[inputs.ONLY_TASK] = "all"
        return frame

    def _adopt(self, model: Model) -> Self:
        self.model_, about = model, model.estimator
        self.__dict__.pop("feature_names_in_", None)
        if "columns" in about:
            self.n_features_in_ = len(about["columns"])
            if about["named"]:
                self.feature_names_in_ = np.array(about["columns"], dtype=object)
        self.params_ = model.record.params
        self.ranks_ = model.predictor.describe().get("ranks")
        self.n_iter_ = model.record.iterations
        return self

    def _frame(self, X: Any) -> pd.DataFrame:
        """X under the names used in fitting: matched by name if both had names, and else by position."""
        check_is_fitted(self)
        frame, about = inputs.as_frame(X), self.model_.estimator
        names = inputs.column_names(frame)
        if "columns" not in about and not inputs.has_names(frame):
            raise InputError(
                "this model was fitted on a table, so X must be a DataFrame with its column names."
            )
        if "columns" in about and not (about["named"] and inputs.has_names(frame)):
            if len(names) != self.n_features_in_:
                raise InputError(
                    f"X has {len(names)} features, but {type(self).__name__} is expecting "
                    f"{self.n_features_in_} features as input."
                )
            names = names if set(names) == set(about["columns"]) else about["columns"]
        return self._with_task(inputs.renamed(frame, names))

    def _predict(self, X: Any, interval: float | None = None, warn: bool = True) -> Predictions:
        table = Table.from_frame(self._frame(X))
        predictions = self.model_.predict(table, interval)
        for warning in self.model_.transfer_warnings(predictions.status_counts) if warn else ():
            warnings.warn(warning, stacklevel=3)
        return predictions

    def _shaped(self, values: Any) -> Any:
        return values[:, 0] if self.model_.estimator.get("flat", values.shape[1] == 1) else values


class MultilinearRegressor(RegressorMixin, _Multilinear):
    """A linear model for each task, shared across the levels of the task columns.

    Columns are given by name, or by position. Several targets become one more task mode.

    Parameters
    ----------
    tasks : the columns of X that index the tasks.
    method : a name from `mlmtl methods`. The default is "auto"; "mfm-bayes" with views; and "mlmtl-nc" with a
        penalty, ranks or preprocess=False.
    penalty : a number, or a list to choose from. None tunes it.
    ranks : one number, or one for the features and one for each task mode. None tunes them.
    group : columns whose equal rows stay on one side of every validation split.
    time : a column; validation then holds out the latest rows.
    preprocess : False means no centring, scaling or intercept.
    random_state : seeds the folds and the samplers.
    features, ignore, categorical : columns to use (by default all others), to leave out, to read as labels.
    views : the columns of each view, by its name, for the multi-view methods.
    loss : "squared" (the default) or "huber".
    params : other parameters of the method.
    intervals : whether to calibrate `predict_interval`, which costs a cross-validation. None does so unless
        a penalty is given.
    """

    _losses = ("squared", "huber")

    def predict(self, X: Any) -> Floats:
        return self._shaped(self._predict(X).scores)

    def predict_interval(self, X: Any, level: float = 0.9) -> tuple[Floats, Floats]:
        """Lower and upper bounds that hold about the share `level` of new targets."""
        bounds = self._predict(X, level).bounds
        assert bounds is not None
        return self._shaped(bounds[0]), self._shaped(bounds[1])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class MultilinearClassifier(ClassifierMixin, _Multilinear):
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


def load(path: str | PathLike[str]) -> MultilinearRegressor | MultilinearClassifier:
    """The fitted estimator in a model file, written by `save` or by the command line."""
    model = load_model(Path(path))
    record, roles = model.record, model.encoder.roles
    given = {name: record.params[name] for name in record.given}
    params = model.estimator.get("params") or {
        **{name: list(getattr(roles, name)) for name in ("tasks", "features", "categorical", "group")},
        "time": roles.time,
        "views": as_json(dict(roles.views)) or None,
        "method": record.method,
        "penalty": given.pop("penalty", None),
        "ranks": given.pop("ranks", None),
        "params": given or None,
        "loss": record.loss,
        "preprocess": model.encoder.preprocess,
        "random_state": record.seed,
    }
    return (MultilinearClassifier if model.classifies else MultilinearRegressor)(**params)._adopt(model)
