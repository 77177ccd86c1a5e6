"""What the regressor and the classifier share: parameters, fitting, extending and saving."""

import copy
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import takewhile
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from mlmtl_cli.core.arrays import Floats
from mlmtl_cli.core.dataset import Status
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.core.threads import using_cores
from mlmtl_cli.estimators import inputs
from mlmtl_cli.estimators.tensors import TensorAttributes
from mlmtl_cli.model.best import Wish, best
from mlmtl_cli.model.changes import Changes
from mlmtl_cli.model.describing import with_further_levels
from mlmtl_cli.model.drawing import all_draws, check_count
from mlmtl_cli.model.explain.effect_table import effect_columns
from mlmtl_cli.model.explain.inspection import weight_columns
from mlmtl_cli.model.file import save_model
from mlmtl_cli.model.fitted import Model, Predictions
from mlmtl_cli.model.fitting import as_json, extend_model, fit_model
from mlmtl_cli.model.predicting import numbered
from mlmtl_cli.model.settings import Settings, gather_params
from mlmtl_cli.model.sums import Sums
from mlmtl_cli.model.what_if import NO_BOUNDS, has_bounds, what_if
from mlmtl_cli.tables.encoding.marks import Finding, Notes
from mlmtl_cli.tables.reading.reader import chunk_rows
from mlmtl_cli.tables.roles import ROLES, TABLE_OPTIONS, Roles, missing_codes
from mlmtl_cli.tables.table import Table
from mlmtl_cli.tables.writing import Columns


def _warn_the_caller(message: str) -> None:
    """The warning names the first line outside this package, however deep the call went."""
    callers = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe()))
    warnings.warn(
        message, stacklevel=1 + len(list(takewhile(lambda name: name.startswith("mlmtl_cli"), callers)))
    )


def _seed(random_state: Any) -> int:
    if isinstance(random_state, int | np.integer) and random_state >= 0:
        return int(random_state)
    return int(check_random_state(random_state).randint(2**31 - 1))


class MultilinearEstimator(TensorAttributes, BaseEstimator):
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
        weight: Any = None,
        exposure: Any = None,
        missing: Any = None,
        horizon: int | None = None,
        season: int | None = None,
        gaps: str | None = None,
        add_up: str | None = None,
        range: Any = None,
        attributes: Any = None,
        rising: Any = None,
        falling: Any = None,
        unpivot: str | None = None,
        holidays: Any = None,
        n_jobs: int | None = None,
        scheduler: str | None = None,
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
        self.weight = weight
        self.exposure = exposure
        self.missing = missing
        self.horizon = horizon
        self.season = season
        self.gaps = gaps
        self.add_up = add_up
        self.range = range
        self.attributes = attributes
        self.rising = rising
        self.falling = falling
        self.unpivot = unpivot
        self.holidays = holidays
        self.n_jobs = n_jobs
        self.scheduler = scheduler

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to X, which holds the task columns and the features. A missing target is skipped."""
        X, y, sample_weight = inputs.unpivoted(self.unpivot, X, y, sample_weight)
        settings, given = self._settings(), inputs.as_frame(X)
        names = inputs.column_names(given)
        frame = self._with_task(inputs.with_index(given, names))
        targets = inputs.as_targets(y, len(frame))
        roles = self._roles(
            given, names, inputs.join_targets(frame, targets, find_unnamed=inputs.has_names(given))
        )
        about = {"columns": names, "named": inputs.has_names(given), "flat": np.asarray(y).ndim == 1}
        about["types"] = {name: inputs.type_name(frame[name]) for name in roles.tasks if name in frame}
        about |= self._code_targets(frame, list(roles.targets), y)
        if sample_weight is not None:
            if roles.weight is not None:
                raise InputError("the rows have both a weight column and sample_weight. Give one of the two.")
            frame[inputs.SAMPLE_WEIGHT] = inputs.as_weights(sample_weight, len(frame))
            roles = replace(roles, weight=inputs.SAMPLE_WEIGHT)
        told: list[str] = []
        model = fit_model(
            [Table.from_frame(frame)],
            roles,
            settings,
            on_read=lambda _, notes: told.extend(notes.lines(but=Finding.WEIGHTLESS)),
        )
        model = self._adopt(replace(model, estimator=about)).model_
        for warning in *told, *model.encoder.warnings, *filter(None, [model.record.wild]):
            warnings.warn(warning, stacklevel=2)
        for warning in model.fit_warnings:
            warnings.warn(warning, ConvergenceWarning, stacklevel=2)
        return self

    def extend(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """A new estimator that also knows the new levels in X; no other prediction changes."""
        X, y, sample_weight = inputs.unpivoted(self.unpivot, X, y, sample_weight)
        frame = self._frame(X)
        names, targets = self.model_.encoder.roles.targets, inputs.as_targets(y, len(frame))
        if len(targets) != len(names):
            raise InputError(f"y has {len(targets)} column(s), but the model has {len(names)} target(s).")
        own = [target.name for target in targets]
        for name, target in zip(own if set(own) == set(names) else names, targets, strict=True):
            frame[name] = target
        if sample_weight is not None:
            if (column := self.model_.encoder.roles.weight) is None:
                raise InputError("this model was fitted without weights, so leave out sample_weight.")
            frame[column] = inputs.as_weights(sample_weight, len(frame))
        return copy.copy(self)._adopt(extend_model(self.model_, Table.from_frame(frame))[0])

    def with_attributes(self, attributes: Any) -> Self:
        """A new estimator that can also predict for the further levels that these tables describe."""
        check_is_fitted(self)
        return copy.copy(self)._adopt(with_further_levels(self.model_, inputs.as_attributes(attributes)))

    def best(
        self, top: int, X: Any = None, per: Any = None, lowest: bool = False, explore: bool = False
    ) -> pd.DataFrame:
        """The `top` highest predictions, for each combination of `per`, among the rows of X or else among the
        combinations of levels that had no training rows. With `explore`, those most worth measuring next."""
        check_is_fitted(self)
        tables = None if X is None else [Table.from_frame(self._frame(X))]
        names = self.model_.estimator.get("columns", [])
        per = (
            inputs.resolve(per, pd.DataFrame(columns=names or self.model_.encoder.roles.tasks), names)
            if X is None
            else self._columns(per, X)
        )
        with using_cores(self.n_jobs):
            frame = best(
                self.model_, tables, Wish(top, per, bool(lowest), bool(explore), self.model_.record.seed)
            )
        frame = frame if X is not None else inputs.with_types(frame, self.model_.estimator.get("types", {}))
        return frame.drop(columns=inputs.ONLY_TASK, errors="ignore")

    def predict_total(self, X: Any, by: Any = None, level: float | None = 0.9) -> pd.DataFrame:
        """For each combination of the columns `by`, the rows' expected total with bounds that hold it with
        the chance `level`. A classifier counts the rows of its second class, or of each of three or more."""
        by = self._columns(by, X)
        sums = Sums(self.model_, by, level)
        for _, piece, predictions in self._pieces(X):
            sums.add(piece, predictions)
        return sums.frame()

    def what_if(
        self, X: Any, changes: Any, versus: Any = None, by: Any = None, level: float = 0.95
    ) -> pd.DataFrame:
        """What `changes` do to the mean expected target of the rows of X, for each combination of `by`.

        `changes` and `versus` give columns a value; for a number, a text such as "-10%" or "+0.5" is a step.
        Without `versus`, the other side is X as it is. The bounds hold the change with the chance `level`.
        """
        table, by = Table.from_frame(self._frame(X)), self._columns(by, X)
        sides = (
            Changes(
                self.model_.encoder,
                {self._columns([key], X)[0]: value for key, value in dict(side or {}).items()},
                signed_steps=True,
            )
            for side in (changes, versus)
        )
        if not has_bounds(self.model_):
            warnings.warn(NO_BOUNDS, stacklevel=2)
        with using_cores(self.n_jobs):
            return what_if(self.model_, [table], next(sides), next(sides), by, level)

    def task_status(self, X: Any) -> Any:
        """For each prediction: "seen", "new_combination" or "new_level"."""
        status = self._predict(X, warn=False).status
        return self._shaped(np.array([each.label for each in Status], dtype=object)[status])

    def caution(self, X: Any) -> Any:
        """For each row, why its prediction is doubtful; an empty text if it is not."""
        texts, codes = self._predict(X, warn=False).cautions()
        return np.array(texts, dtype=object)[codes]

    @property
    def weights_(self) -> pd.DataFrame:
        """Each task's status, intercept and weights in the columns' own units, indexed by its levels."""
        return self._table(weight_columns).set_index(list(self.model_.encoder.mode_names))

    @property
    def effects_(self) -> pd.DataFrame:
        """Each feature's overall effect and each level's deviation from it, with standard errors."""
        return self._table(effect_columns)

    def _table(self, columns_of: Callable[[Model], Columns]) -> pd.DataFrame:
        check_is_fitted(self)
        try:
            return pd.DataFrame({name: np.asarray(values) for name, values in columns_of(self.model_)})
        except InputError as error:
            raise AttributeError(str(error)) from error

    def save(self, path: str | PathLike[str]) -> None:
        """Write a model file, which `load` and the command line read."""
        check_is_fitted(self)
        about = self.model_.estimator
        if "columns" in about:
            about = about | {
                "params": as_json(
                    self.get_params() | {"random_state": self.model_.record.seed, "attributes": None}
                )
            }
        save_model(replace(self.model_, estimator=about), Path(path))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _code_targets(self, frame: pd.DataFrame, targets: list[str], y: Any) -> dict[str, Any]:
        """Prepare the columns `targets` for the encoder, and return what `predict` must remember of them."""
        return {}

    def _settings(self) -> Settings:
        if self.loss not in (None, "auto", *self._losses):
            raise InputError(
                f"{type(self).__name__} takes {' or '.join(self._losses)} loss, not {self.loss!r}."
            )
        params = gather_params(self.params or {}, penalty=self.penalty, ranks=self.ranks)
        intervals = "penalty" not in params if self.intervals is None else self.intervals
        loss = self._losses[0] if self.loss in (None, "auto") else self.loss
        return Settings(
            self.method,
            params,
            loss,
            bool(self.preprocess),
            _seed(self.random_state),
            intervals,
            jobs=self.n_jobs,
            attributes=inputs.as_attributes(self.attributes),
            scheduler=self.scheduler,
        )

    def _roles(self, frame: pd.DataFrame, names: list[str], targets: tuple[str, ...]) -> Roles:
        def columns(references: Any) -> tuple[str, ...]:
            return inputs.resolve(references, frame, names)

        found: dict[str, Any] = {"targets": targets, "missing": missing_codes(self.missing)}
        found |= {name: getattr(self, name) for name in TABLE_OPTIONS}
        for role in ROLES:
            if role.name in found or (value := getattr(self, role.name)) is None:
                continue
            if role.holds != "column":
                found[role.name] = role.mapped(value, columns)
            elif len(named := columns(value)) > 1:
                raise InputError(f"{role.name} is one column, not {len(named)}.")
            else:
                found[role.name] = named[0] if named else None
        found["tasks"] = found.get("tasks") or (inputs.ONLY_TASK,)
        return Roles(**found)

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
        return self._with_task(inputs.with_index(frame, names))

    def _predict(
        self, X: Any, interval: float | None = None, quantiles: Sequence[float] = (), warn: bool = True
    ) -> Predictions:
        return Predictions.join(
            [replace(each, encoded=None) for *_, each in self._pieces(X, interval, quantiles, warn)]
        )

    def _pieces(
        self, X: Any, interval: float | None = None, quantiles: Sequence[float] = (), warn: bool = True
    ) -> Iterator[tuple[int, Table, Predictions]]:
        """Some rows of X at a time, with the position of the first and their predictions."""
        frame, notes, counts = self._frame(X), Notes(), np.zeros(len(Status), dtype=int)
        table = self.model_.encoder.prepared(Table.from_frame(frame))
        with using_cores(self.n_jobs):
            for first, piece in numbered([table], chunk_rows(len(self.model_.encoder.feature_names), 0.25)):
                predictions = self.model_.predict(piece, interval, quantiles)
                notes.add(predictions.marks)
                counts += predictions.status_counts
                yield first, piece, predictions
        for warning in [*notes.lines(), *self.model_.transfer_warnings(counts)] if warn else ():
            _warn_the_caller(warning)

    def _drawn(self, X: Any, n: int, random_state: Any) -> Floats:
        frame = self._frame(X)
        self.model_.check_draws()
        width = len(self.model_.encoder.roles.targets)
        check_count(n, len(frame) * width)
        drawn, seed = np.empty((len(frame), width, n)), _seed(random_state)
        for first, piece, predictions in self._pieces(X):
            all_draws(self.model_, piece, predictions, first, seed, drawn[first : first + len(piece)])
        return self._shaped(drawn)

    def _columns(self, references: Any, X: Any) -> tuple[str, ...]:
        """The names in `_frame(X)` of columns that are given by name or position."""
        given = inputs.as_frame(X)
        return inputs.resolve(
            None if isinstance(references, str) and not references else references,
            given,
            list(self._frame(X).columns)[: given.shape[1]],
        )

    def _shaped(self, values: Any) -> Any:
        return values[:, 0] if self.model_.estimator.get("flat", values.shape[1] == 1) else values
