"""Any class with `fit` and `predict`, behind the interface of our own methods."""

import inspect
import math
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field
from pydantic.fields import FieldInfo

from mlmtl_cli.core.arrays import Floats, Ints, stable_order
from mlmtl_cli.core.context import Context
from mlmtl_cli.core.dataset import UNSEEN, Dataset
from mlmtl_cli.core.errors import FitError, InputError
from mlmtl_cli.core.likelihoods import Likelihood
from mlmtl_cli.methods.base import Family, Method
from mlmtl_cli.methods.parameters import ANY_CASE, Parameters
from mlmtl_cli.predictors import Predictor
from mlmtl_cli.solvers.problem import Problem
from mlmtl_cli.solvers.result import Fit, Stop
from mlmtl_cli.validation.tuning import Params

MAX_INDICATOR_CELLS = 50_000_000  # past this many in its sparse columns, X is sparse


class TaskInput(Parameters):
    task_input: Annotated[Literal["indicators", "separate", "none"], ANY_CASE] = Field(
        description="indicators (a column for each level), separate (an estimator for each task) or none"
    )


def describe_error(error: BaseException, file: Path | None) -> str:
    """The error, with the last line of `file` that it passed through."""
    lines = [
        frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(file)
    ]
    place = f"{file.name}:{lines[-1]}: " if file and lines else ""
    return f"{place}{type(error).__name__}: {error}"


class ForeignMethod(Method):
    family = Family.USER
    likelihoods = (Likelihood,)  # ours only says how the class's predictions are read
    iterative = False
    takes_views = True

    def __init__(self, name: str, estimator: type, file: Path | None = None, file_digest: str = "") -> None:
        self.name, self.estimator, self.file, self.file_digest = name, estimator, file, file_digest
        self.summary = (inspect.getdoc(estimator) or "").partition("\n")[0]
        self.fit_takes = set(inspect.signature(estimator.fit).parameters)  # type: ignore[attr-defined]
        self.takes_tasks = "tasks" in self.fit_takes
        arguments = inspect.signature(estimator).parameters.values()
        named = [a for a in arguments if a.kind in (a.POSITIONAL_OR_KEYWORD, a.KEYWORD_ONLY)]
        self.required = [argument.name for argument in named if argument.default is argument.empty]
        self.takes_any_key = any(argument.kind is argument.VAR_KEYWORD for argument in arguments)
        self.arguments = {argument.name: Field(description="an argument of the class") for argument in named}
        self.parameter_model = Parameters if self.takes_tasks else TaskInput

    @property
    def parameters(self) -> Mapping[str, FieldInfo]:
        return self.arguments | self.parameter_model.model_fields

    def parse_one(self, name: str, value: Any, modes: int) -> Any:
        if name in self.parameter_model.model_fields:
            return super().parse_one(name, value, modes)
        value = tuple(value) if isinstance(value, list) else value
        if self.file is None:  # scikit-learn declares what each parameter accepts
            from sklearn.utils._param_validation import validate_parameter_constraints

            constraints = getattr(self.estimator, "_parameter_constraints", {})
            validate_parameter_constraints(constraints, {name: value}, self.estimator.__name__)
        return value

    def check(self, data: Any, context: Context) -> None:
        super().check(data, context)
        if data.views and self.takes_tasks and "views" not in self.fit_takes:
            raise InputError(
                f"{self.name} does not take views. Give its fit and predict an argument `views`."
            )
        classifies = any(base.__name__ == "ClassifierMixin" for base in self.estimator.__mro__)
        if classifies and (np.abs(data.y) != 1).any():
            raise InputError(f"{self.name} is a classifier, but the targets are numbers. Use a regressor.")

    def solve(self, problem: Problem, params: Params, context: Context, warm: Fit | None) -> Fit:
        data, arguments = problem.rows, dict(params)
        task_input = "codes" if self.takes_tasks else arguments.pop("task_input", "indicators")
        if "random_state" in self.parameters:
            arguments.setdefault("random_state", context.seed)
        reader = _Reader(task_input, "views" in self.fit_takes, context.likelihood, self.file)

        def fit_one(rows: Dataset) -> Scores:
            if task_input == "separate" and np.ptp(rows.y) == 0:  # classifiers refuse a single class
                return lambda new: np.full(len(new), reader.as_score(rows.y[0]))
            with reader.guarded():
                model = self.estimator(**arguments)
                x, *tasks = reader.inputs(rows)
                named = reader.named(rows)
                if rows.weights is not None and "sample_weight" in self.fit_takes:
                    named["sample_weight"] = rows.weights.copy()
                model.fit(x, rows.y.copy(), *([*tasks, _padded_shape(rows)] if tasks else []), **named)
            return lambda new: reader.scores(model, new)

        np.random.seed(context.seed % 2**32)  # noqa: NPY002  (a class may draw from the global generator)
        predictor: Predictor
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("default")  # a caller's filter must not hide that a fit did not converge
            if task_input == "separate":
                models = {task: fit_one(data.take(rows)) for task, rows in _by_task(data)}
                predictor = _ScoringByTask(models, float(reader.as_score(data.y.mean())))
            else:
                predictor = _Scoring(fit_one(data))
        others = [warning for warning in caught if warning.category.__name__ != "ConvergenceWarning"]
        for warning in others:
            warnings.showwarning(warning.message, warning.category, warning.filename, warning.lineno)
        return Fit(predictor, Stop.MAX_ITER if len(others) < len(caught) else Stop.STATIONARY)


Scores = Callable[[Dataset], Floats]


@dataclass(frozen=True)
class _Reader:
    """What goes into an estimator, and how what comes out is read."""

    task_input: str
    names_views: bool  # if not, they are further columns of X
    likelihood: Likelihood
    file: Path | None

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """A FitError rules out one grid value, not the trial."""
        try:
            yield
        except Exception as error:
            raise FitError(describe_error(error, self.file)) from error

    def inputs(self, data: Dataset) -> tuple[Any, ...]:
        """Copies, since other methods go on to use the same rows."""
        if self.task_input == "codes":
            return data.x.copy(), np.where(data.tasks == UNSEEN, data.shape, data.tasks)
        blocks = [data.x, *([] if self.names_views else data.views.values())]
        return (_side_by_side(blocks + ([_indicators(data)] if self.task_input == "indicators" else [])),)

    def named(self, data: Dataset) -> dict[str, Any]:
        return {"views": {name: view.copy() for name, view in data.views.items()}} if self.names_views else {}

    def as_score(self, predicted: Any) -> Any:
        """A class predicts the mean of a number, where our methods give its link."""
        return predicted if self.likelihood.classifies else self.likelihood.link(predicted)

    def scores(self, model: Any, data: Dataset) -> Floats:
        with self.guarded():
            inputs, named = self.inputs(data), self.named(data)
            if self.likelihood.classifies and hasattr(model, "predict_proba"):
                positive = np.asarray(model.predict_proba(*inputs, **named), dtype=float).reshape(
                    len(data), -1
                )[:, -1]
                positive = np.clip(positive, 1e-12, 1 - 1e-12)
                scores = np.log(positive / (1 - positive))
            elif hasattr(model, "classes_") and hasattr(model, "decision_function"):
                scores = np.asarray(model.decision_function(*inputs, **named), dtype=float)
            else:
                scores = np.asarray(model.predict(*inputs, **named), dtype=float)
        if scores.shape not in ((len(data),), (len(data), 1)):
            raise FitError(
                f"predict returned shape {scores.shape} for {len(data)} rows; return one number a row"
            )
        return self.as_score(scores.ravel())


@dataclass(frozen=True, eq=False)
class _Scoring(Predictor):
    scores: Scores

    def predict(self, data: Dataset) -> Floats:
        return self.scores(data)


@dataclass(frozen=True, eq=False)
class _ScoringByTask(Predictor):
    models: dict[tuple[int, ...], Scores]
    fallback: float  # for tasks without training rows

    def predict(self, data: Dataset) -> Floats:
        scores = np.full(len(data), self.fallback)
        for task, rows in _by_task(data):
            if task in self.models:
                scores[rows] = self.models[task](data.take(rows))
        return scores


def _by_task(data: Dataset) -> Iterator[tuple[tuple[int, ...], Ints]]:
    tasks, position = data.task_index
    rows = np.split(stable_order(position, len(tasks)), np.cumsum(np.bincount(position))[:-1])
    return zip(map(tuple, tasks.tolist()), rows, strict=False)


def _padded_shape(data: Dataset) -> tuple[int, ...]:
    """In a user's table, each mode has a last level without rows, which stands for any new level."""
    return data.shape if data.schema is None else tuple(size + 1 for size in data.shape)


def _indicators(data: Dataset) -> Any:
    from scipy import sparse

    rows, modes = np.nonzero(data.tasks >= 0)
    columns = data.tasks[rows, modes] + np.cumsum([0, *data.shape])[modes]
    return sparse.csr_matrix((np.ones(len(rows)), (rows, columns)), shape=(len(data), sum(data.shape)))


def _side_by_side(blocks: list[Any]) -> Any:
    from scipy import sparse

    if sum(math.prod(block.shape) for block in blocks if sparse.issparse(block)) > MAX_INDICATOR_CELLS:
        return sparse.hstack(list(map(sparse.csr_matrix, blocks)), format="csr")
    return np.hstack([block.toarray() if sparse.issparse(block) else block for block in blocks])
