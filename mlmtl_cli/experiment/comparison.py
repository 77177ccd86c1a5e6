"""The spec that `mlmtl compare` runs on a user's table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mlmtl_cli.core.errors import InputError
from mlmtl_cli.core.escaping import file_name
from mlmtl_cli.core.likelihoods import get_likelihood
from mlmtl_cli.experiment.datasets.sources.table import LoadedTable, TableSource
from mlmtl_cli.experiment.loading import spec_from_mapping
from mlmtl_cli.experiment.spec import Spec
from mlmtl_cli.experiment.table_trial import check_method
from mlmtl_cli.methods import COMPARED, COMPARED_ON_VIEWS, get_method
from mlmtl_cli.methods.foreign import find_method, plugin_classes, read_plugins
from mlmtl_cli.validation.trial_splits import TimeSplits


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
    params: Mapping[str, Any] | None = None,
) -> Comparison:
    """`data` holds the keys of a table source. Without `methods`, the default ones that suit the table.

    Each of `params` goes to the methods that have such a parameter.
    """
    source = TableSource(**data, classify=None if loss is None else get_likelihood(loss).classifies)
    loaded = source.read()
    classify, splitter = bool(loaded.encoder.classes), loaded.splitter
    loss = loss or ("logistic" if classify else "auto")
    remarks, warnings = list(loaded.encoder.describe()), list(loaded.encoder.warnings)
    if loaded.skipped:
        remarks.append(
            f"Skipped {loaded.skipped} row(s) with no target{' or no weight' * bool(source.weight)}."
        )
    if loaded.attributes:
        remarks.append("Only auto uses the attributes. To give them to every method, join them to the rows.")
    if not methods:
        methods, refusals = _default_methods(loaded, loss)
        methods += _own_classes(plugins)
        warnings += refusals
    metrics = ["log_loss", "auc", "acc"] if classify else ["mse", "rmse", "mae"]
    if isinstance(splitter, TimeSplits):
        trials = min(trials, len(splitter.origins))
        metrics = metrics if classify else ["rmsse", *metrics]
    name = source.paths[0].name
    mapping = {
        "name": file_name(name.partition(".")[0]),
        "title": f"{', '.join(source.target)} in {name}",
        "note": describe_split(loaded, trials),
        "seed": seed,
        "trials": trials,
        "data": {**data, "kind": "table", "classify": classify},
        "methods": _entries(methods, params or {}, plugins),
        "loss": loss,
        "metrics": metrics,
        "breakdown": True,
    }
    return Comparison(spec_from_mapping(mapping, plugins=plugins), remarks, warnings)


def _default_methods(loaded: LoadedTable, loss: str) -> tuple[list[str], list[str]]:
    """The methods that accept the table, and why each of the others was left out."""
    accepted, refusals = [], []
    for method in map(get_method, COMPARED_ON_VIEWS if loaded.source.views else COMPARED):
        if method.needs_time and loaded.source.split_kind != "time":
            continue
        loaded.encoded(method.takes_categories, loss)  # a fault of the table is no fault of this method
        try:
            check_method(method, loaded, loss)
        except InputError as refusal:
            refusals.append(f"Left out {method.name}: {refusal}")
        else:
            accepted.append(method.name)
    return accepted, refusals


def _own_classes(plugins: Sequence[Path]) -> list[str]:
    """The methods that the files define, without those that they import."""
    return [
        f"{plugin.path.stem}.{name}" if len(plugins) > 1 else name
        for plugin in read_plugins(plugins)
        for name, found in plugin_classes(plugin).items()
        if found.__module__.endswith(plugin.digest) and not name.startswith("_")
    ]


def _entries(
    names: Sequence[str], params: Mapping[str, Any], plugins: Sequence[Path]
) -> list[dict[str, Any]]:
    methods = [find_method(name, read_plugins(plugins)) for name in names]
    if stray := [key for key in params if not any(key in method.parameters for method in methods)]:
        raise InputError(f"none of these methods has a parameter {stray[0]!r}. See `mlmtl methods NAME`.")
    return [
        {"name": name} | {key: value for key, value in params.items() if key in method.parameters}
        for name, method in zip(names, methods, strict=True)
    ]


def describe_split(loaded: LoadedTable, trials: int) -> str:
    roles, kind, splitter = loaded.encoder.roles, loaded.source.split_kind, loaded.splitter
    rows, folds = f"{len(loaded.rows):,} rows", splitter.independent
    if isinstance(splitter, TimeSplits):
        text = (
            f"Split by time: {trials} backtest(s) on {rows}. Each trains on the rows up to an origin in "
            f"{roles.time}, and tests on the next {splitter.horizon} period(s), each of length "
            f"{splitter.calendar.describe()}."
        )
        text += f" The tests overlap, so they count as {folds} in the standard errors." * (trials > folds)
    else:
        unit = {
            "rows": "random rows",
            "group": f"whole groups of {', '.join(roles.group)}",
            "task": f"whole tasks ({' × '.join(roles.tasks)})",
            "level": f"whole levels of {roles.tasks[0]}",
        }[kind]
        text = f"Split by {kind}: {folds}-fold cross-validation of {rows}, holding out {unit}."
        text += f" Only {trials} of the folds {'is' if trials == 1 else 'are'} scored." * (trials < folds)
        text += f" The folds are dealt afresh after every {folds} trials." * (trials > folds)
    text += " Each method is fitted just as by mlmtl fit."
    if len(roles.targets) > 1:
        text += " A row's targets stay together."
    if roles.group and kind not in ("group", "time"):
        text += " Groups may lie on both sides."
    if roles.time and kind != "time":
        text += " Test rows may be earlier than training rows."
    return text
