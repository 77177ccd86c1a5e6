"""The scikit-learn face of Model."""

from mlmtl_cli.estimators.classifier import MultilinearClassifier
from mlmtl_cli.estimators.loading import load
from mlmtl_cli.estimators.regressor import MultilinearRegressor

__all__ = ["MultilinearClassifier", "MultilinearRegressor", "load"]
