"""From a model file to a fitted estimator."""

from os import PathLike
from pathlib import Path

from mlmtl_cli.estimators.classifier import MultilinearClassifier
from mlmtl_cli.estimators.regressor import MultilinearRegressor
from mlmtl_cli.model.file import load_model
from mlmtl_cli.model.fitting import as_json
from mlmtl_cli.tables.roles import ROLES, TABLE_OPTIONS


def load(path: str | PathLike[str]) -> MultilinearRegressor | MultilinearClassifier:
    """The fitted estimator in a model file, written by `save` or by the command line."""
    model = load_model(Path(path))
    record, roles = model.record, model.encoder.roles
    given = {name: record.params[name] for name in record.given}
    params = model.estimator.get("params") or {
        **{
            name: list(getattr(roles, name))
            for name in ("tasks", "features", "categorical", "group", "rising", "falling")
        },
        **{role.name: getattr(roles, role.name) for role in ROLES if role.holds == "column"},
        **{name: getattr(roles, name) for name in TABLE_OPTIONS},
        "views": as_json(dict(roles.views)) or None,
        "method": record.method,
        "penalty": given.pop("penalty", None),
        "ranks": given.pop("ranks", None),
        "params": given or None,
        "loss": "auto" if model.link and record.loss == "squared" else record.loss,
        "missing": list(roles.missing) or None,
        "preprocess": model.encoder.preprocess,
        "random_state": record.seed,
    }
    return (MultilinearClassifier if model.classifies else MultilinearRegressor)(**params)._adopt(model)
