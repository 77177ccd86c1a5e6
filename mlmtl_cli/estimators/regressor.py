"""The estimator for numbers."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import RegressorMixin
from sklearn.utils.validation import check_is_fitted

from mlmtl_cli.core.arrays import Floats
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.core.likelihoods import LIKELIHOODS
from mlmtl_cli.estimators import inputs
from mlmtl_cli.estimators.base import MultilinearEstimator
from mlmtl_cli.model.ahead import forecast_frame, stopped_notes


class MultilinearRegressor(RegressorMixin, MultilinearEstimator):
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
    time : the column that says when each row was observed. The model then forecasts.
    horizon, season : how many periods ahead to validate for, and the periods in a cycle (1 for none).
    gaps : "zero" or "unknown", for what a period without a row means.
    add_up : "hour", "day", "week", "month", "quarter" or "year", to forecast the total of each period's rows.
    holidays : for a forecast, a country's code such as "US" or "DE-BY", or the path of a table of dates.
    scheduler : the address of a dask scheduler, whose workers fit the blocks of a very large forecast.
    unpivot : for a grid in y, the name of the column that its headers become.
    preprocess : False means no centring, scaling or intercept.
    random_state : seeds the folds and the samplers.
    features, ignore, categorical : columns to use (by default all others), to leave out, to read as labels.
    views : the columns of each view, by its name, for the multi-view methods.
    loss : "auto" (the default), "squared", "huber", "poisson", "negative-binomial", "tweedie" or "gamma".
    params : other parameters of the method.
    intervals : whether to calibrate `predict_interval`, which costs a cross-validation. None does so unless
        a penalty is given.
    weight : a column of row weights; `sample_weight` does the same.
    exposure : a column to which the expected target is proportional.
    attributes : DataFrames that describe the levels of a task column, with a row for each level.
    rising, falling : features with which the prediction never falls, or never rises.
    range : the least and the greatest value that the target can take, with None for no limit.
    n_jobs : the most cores to use. None takes all, within a limit that threadpoolctl or joblib has set.
    """

    _losses = ("auto", *(name for name, each in LIKELIHOODS.items() if not each.classifies))

    def predict(self, X: Any) -> Floats:
        return self._shaped(self._predict(X).scores)

    def predict_interval(self, X: Any, level: float = 0.9) -> tuple[Floats, Floats]:
        """Lower and upper bounds that hold about the share `level` of new targets."""
        bounds = self._predict(X, level).bounds
        assert bounds is not None
        return self._shaped(bounds[0]), self._shaped(bounds[1])

    def predict_quantiles(self, X: Any, quantiles: Any) -> Floats:
        """(rows, quantiles) the values that these shares of a row's outcomes stay at or under.

        Several targets give (rows, targets, quantiles).
        """
        shares = np.ravel(quantiles).tolist()
        if not shares or not all(isinstance(each, int | float) for each in shares):
            raise InputError("give at least one quantile, as numbers such as [0.5, 0.95].")
        return self._shaped(self._predict(X, quantiles=shares).quantiles)

    def sample(self, X: Any, n: int, random_state: Any = 0) -> Floats:
        """(rows, n) possible outcomes; each column is one of all the rows together.

        Several targets give (rows, targets, n).
        """
        return self._drawn(X, n, random_state)

    def forecast(self, ahead: int, level: float | None = 0.9) -> pd.DataFrame:
        """The next `ahead` periods of each current series, with the columns of `mlmtl predict --ahead`.

        `level` is the share that the interval covers, or None for no interval.
        """
        check_is_fitted(self)
        frame = forecast_frame(self.model_, ahead, level if self.model_.intervals else None)
        for note in stopped_notes(self.model_):
            warnings.warn(note, stacklevel=2)
        return frame.drop(columns=inputs.ONLY_TASK, errors="ignore")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
