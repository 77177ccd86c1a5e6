"""The spec that `mlmtl compare` runs on a user's table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mlmtl_cli.core.errors import InputError
from mlmtl_cli.core.escaping import file_name
from mlmtl_cli.core.keys import FOLDS
from mlmtl_cli.core.likelihoods import get_likelihood
from mlmtl_cli.experiment.datasets.sources.table import LoadedTable, TableSource
from mlmtl_cli.experiment.loading import spec_from_mapping
from mlmtl_cli.experiment.spec import Spec
from mlmtl_cli.methods import COMPARED, COMPARED_ON_VIEWS, get_method
from mlmtl_cli.methods.base import Context
from mlmtl_cli.methods.foreign import plugin_classes, read_plugins


@dataclass(frozen=True, eq=False)
class Comparison:
    spec: Spec
    remarks: list[str]  # how the table was read
    warnings: list[str]


def plan_comparison(
    data: Mapping[str, Any],
    *,
    methods: Sequence[str],
    trials: int,
    seed: int,
    loss: str | None,
    plugins: Sequence[Path],
) -> Comparison:
    """`data` holds the keys of a table source. Without `methods`, the default ones that suit the table."""
    data = {
        **data,
        "kind": "table",
        "folds": trials if trials > 1 else FOLDS,
    }
    source = TableSource(**data, classify=None if loss is None else loss == "logistic")
    loaded = source.read()
    classify = bool(loaded.encoder.classes)
    loss = loss or ("logistic" if classify else "squared")
    remarks, warnings = list(loaded.encoder.describe()), list(loaded.encoder.warnings)
    if loaded.skipped:
        remarks.append(f"Skipped {loaded.skipped} row(s) with no target.")
    if not methods:
        methods, refusals = _default_methods(
            source, loaded, Context(get_likelihood(loss), seed=seed, intercept=True)
        )
        methods += _own_classes(plugins)
        warnings += refusals
    mapping = {
        "name": file_name(source.path.name.partition(".")[0]),
        "title": f"{', '.join(source.target)} in {source.path.name}",
        "note": describe_split(source, loaded, trials),
        "seed": seed,
        "trials": trials,
        "sizes": [1],
        "data": data | {"classify": classify},
        "methods": list(methods),
        "loss": loss,
        "metrics": _class_metrics(loaded, trials, seed) if classify else ["mse", "rmse", "mae"],
        "refit": True,
        "breakdown": True,
    }
    return Comparison(spec_from_mapping(mapping, plugins=plugins), remarks, warnings)


def _default_methods(
    source: TableSource, loaded: LoadedTable, context: Context
) -> tuple[list[str], list[str]]:
    """The methods that accept the table, and why each of the others was left out."""
    train = loaded.draw_trial(1, 0, context.seed).train
    accepted, refusals = [], []
    for name in COMPARED_ON_VIEWS if source.views else COMPARED:
        if get_method(name).needs_time and source.split_kind != "time":
            continue
        try:
            get_method(name).check(train, context)
        except InputError as refusal:
            refusals.append(f"Left out {name}: {refusal}")
        else:
            accepted.append(name)
    return accepted, refusals


def _own_classes(plugins: Sequence[Path]) -> list[str]:
    """The methods that the files define, without those that they import."""
    return [
        f"{plugin.path.stem}.{name}" if len(plugins) > 1 else name
        for plugin in read_plugins(plugins)
        for name, found in plugin_classes(plugin).items()
        if found.__module__.endswith(plugin.digest) and not name.startswith("_")
    ]


def _class_metrics(loaded: LoadedTable, trials: int, seed: int) -> list[str]:
    """AUC only if it is defined in every trial, which a rare class may prevent."""
    tests = (loaded.draw_trial(1, trial, seed).test for trial in range(trials))
    return (
        ["log_loss", "auc", "acc"]
        if all(test.y.min() < test.y.max() for test in tests)
        else ["log_loss", "acc"]
    )


def describe_split(source: TableSource, loaded: LoadedTable, trials: int) -> str:
    roles, kind = loaded.encoder.roles, source.split_kind
    rows = f"{len(loaded.rows):,} rows"
    if kind == "time":
        text = (
            f"Split by time: the test rows are the latest fifth by {roles.time} of the {rows}, and each "
            f"trial scores its own 1/{source.folds} of them. Settings are chosen on the latest fifth of the "
            "earlier rows"
        )
    else:
        unit = {
            "rows": "random rows",
            "group": f"whole groups of {', '.join(roles.group)}",
            "task": f"whole tasks ({' × '.join(roles.tasks)})",
            "level": f"whole levels of {roles.tasks[0]}",
        }[kind]
        text = (
            f"Split by {kind}: {source.folds}-fold cross-validation of {rows}"
            f"{', one fold only' * (trials == 1)}, holding out {unit}. Settings are chosen on a fifth "
            "of the rest, held out likewise"
        )
    text += "; each method is then refitted on both parts."
    if len(roles.targets) > 1:
        text += " A row's targets stay together."
    if roles.group and kind not in ("group", "time"):
        text += " Groups may lie on both sides."
    if roles.time and kind != "time":
        text += " Test rows may be earlier than training rows."
    return text
