"""From a file and the command line to a Spec. Whatever is wrong is named, with its line, before any work."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

from mlmtl_cli.core.dataset import Status
from mlmtl_cli.core.errors import InputError, nearest
from mlmtl_cli.experiment.convergence import traced_source
from mlmtl_cli.experiment.datasets.sources import KINDS, source_class
from mlmtl_cli.experiment.datasets.sources.base import Source
from mlmtl_cli.experiment.entries import as_mapping, read_entries, written_entries, written_label
from mlmtl_cli.experiment.reading import (
    MAX_DEPTH,
    Text,
    fold,
    guess,
    lookup,
    merged,
    place_of,
    read_file,
    read_option,
    spelling,
)
from mlmtl_cli.experiment.sections import blame, known_keys, validate
from mlmtl_cli.experiment.spec import MAX_RESULTS, Spec
from mlmtl_cli.experiment.timing import timed_sources
from mlmtl_cli.methods import NAMES
from mlmtl_cli.methods.foreign import Plugin, find_method, read_plugins
from mlmtl_cli.validation.metrics import CLASS_METRICS, Metric

QUICK_TRIALS = 2
# These may be left blank, as when their lines are commented out.
OPTIONAL_SECTIONS = "variants", "sweep", "figure", "claims", "quick"


def load_spec(
    path: Path, *, overrides: Sequence[str] = (), quick: bool = False, plugins: Sequence[Path] = ()
) -> Spec:
    """Read a spec file, shrink it if `quick`, then apply `overrides` of the form KEY=VALUE."""
    written = known_keys(read_file(path), Spec.model_fields)
    written.setdefault("name", path.stem)
    loaded = read_plugins(plugins)
    changed = _overridden(written, overrides)
    spec = _build(changed, loaded, str(path))
    _check_claims(spec, changed, written)
    return _build(_overridden(_shrunk(changed, spec), overrides), loaded, str(path)) if quick else spec


def trial_changes(overrides: Sequence[str]) -> list[str]:
    """The overrides that bear on the trials, and not only on how they are shown."""
    shown = "name", "title", "note", "figure", "claims"
    return [each for each in overrides if fold(each.partition("=")[0].partition(".")[0]) not in shown]


def spec_from_mapping(mapping: Mapping[str, Any], plugins: Sequence[Path] = ()) -> Spec:
    spec = _build(mapping, read_plugins(plugins), "spec")
    _check_claims(spec, mapping, mapping)
    return spec


def _overridden(root: dict[str, Any], overrides: Sequence[str]) -> dict[str, Any]:
    for override in overrides:
        key, equals, text = override.partition("=")
        option = f"--set {override[:60]}"
        if not equals or not all(steps := key.strip().split(".")) or len(steps) > MAX_DEPTH:
            raise InputError(f"{option}: expected KEY=VALUE, such as trials=3 or data.noise=0.5.")
        if fold(steps[0]) == "sweep" and len(steps) > 1:  # a swept key has dots of its own
            steps = [steps[0], ".".join(steps[1:])]
        root = _assigned(root, list(map(read_option("", option).reading, steps)), read_option(text, option))
    return root


def _assigned(node: Any, steps: Sequence[str], value: Any) -> Any:
    """A copy of `node` with `value` at the end of `steps`."""
    if not steps:
        return value
    step, rest = steps[0], steps[1:]
    if isinstance(node, list):
        positions = {str(at): at for at in range(len(node))}
        index = lookup(positions | {written_label(entry): at for at, entry in enumerate(node)}, step)
        if index is None:
            raise InputError(
                f"{place_of(step)}: the list has no item {step!r}. Give a label, or a position from 0."
            )
        return [*node[:index], _assigned(as_mapping(node[index]), rest, value), *node[index + 1 :]]
    if not isinstance(node, dict):
        raise InputError(
            f"{place_of(step)}: {step!r} cannot be set inside the single value at {place_of(node)}."
        )
    key = spelling(node, step) or step
    changed = _assigned(node.get(key) or {}, rest, value)
    # The key keeps its position and spelling, and now points at where it was last set.
    moved = step.reading(key) if isinstance(step, Text) and not rest else key
    return {(moved if name == key else name): item for name, item in (node | {key: changed}).items()}


def _shrunk(root: dict[str, Any], spec: Spec) -> dict[str, Any]:
    sizes = sorted(spec.sizes)
    small = {
        "trials": min(spec.trials, QUICK_TRIALS),
        "sizes": sorted({sizes[0], sizes[(len(sizes) - 1) // 2]}),
    }
    root = merged(root, small)
    if spec.timing is not None:
        root = _assigned(root, ["timing", "dims"], [min(spec.timing.dims)])
    for key, item in known_keys(lookup(root, "quick") if spec.quick else {}, Spec.model_fields).items():
        old = lookup(root, key)
        is_merged = key != "variants" and key != "sweep" and isinstance(old, dict) and isinstance(item, dict)
        root = merged(root, {key: merged(old, item) if is_merged else item})
    return root


def _build(root: Mapping[str, Any], plugins: Sequence[Plugin], file: str) -> Spec:
    top = {
        key: item
        for key, item in known_keys(root, Spec.model_fields).items()
        if key not in OPTIONAL_SECTIONS or guess(item) is not None
    }
    for key in "data", "methods":
        if key not in top:
            raise InputError(f"{file}: the key {key!r} is missing. `mlmtl spec synthetic` has an example.")
    known_keys(top.get("quick", {}), Spec.model_fields)
    if isinstance(top["data"], str):
        top["data"] = {"kind": top["data"]}
    source = _source(top["data"])
    defaults: dict[str, Any] = {"loss": source.loss}
    if source.kind == "table":
        defaults["sizes"] = [1]  # all of the training rows
    top |= {key: value for key, value in defaults.items() if key not in top}
    ready = {"data": source, "variants": _variants(top["data"], top.get("variants", {})), "methods": ()}
    spec = validate(Spec, top | ready)
    if spec.loss == "auto":
        spec = spec.model_copy(update={"loss": source.loss})
    spec = spec.model_copy(update={"methods": read_entries(top, spec, plugins)})
    _check(spec, top)
    return spec.with_points(_sweep_points(top, spec, plugins, file)) if spec.sweep else spec


def _source(data: Any) -> Source:
    if isinstance(data, Source):
        return data
    kind = lookup(data, "kind")
    if kind is None:
        raise InputError(
            f"{place_of(data)}: data: the key 'kind' is missing. It is one of {', '.join(KINDS)}."
        )
    if (name := spelling(KINDS, str(kind))) is None:
        raise InputError(
            f"{place_of(kind)}: kind: there is no data {kind!r}. Did you mean {nearest(str(kind), KINDS)!r}?"
        )
    return validate(source_class(name), data | {spelling(data, "kind"): name})


def _variants(data: Any, variants: Any) -> dict[str, Source]:
    if not isinstance(variants, dict) or any(
        item and not isinstance(item, dict) for item in variants.values()
    ):
        raise InputError(
            f"{place_of(variants)}: variants: expected labels with keys of data, as in `noisy: {{noise: 1}}`."
        )
    # A variant's own keys come first, so that a fault of the whole is reported at the variant.
    return {label: _source(item | merged(data, item) if item else data) for label, item in variants.items()}


def _sweep_points(top: dict[str, Any], spec: Spec, plugins: Sequence[Plugin], file: str) -> list[Spec]:
    """The spec at each value of its sweep."""
    ((key, values),) = top["sweep"].items()
    plain = {name: item for name, item in top.items() if name != "sweep"} | {"methods": written_entries(top)}
    steps = [key.reading(step) if isinstance(key, Text) else step for step in key.split(".")]
    if len(steps) > 1 and fold(steps[0]) in ("data", "methods"):
        paths = [steps]
        if fold(steps[0]) == "data" and any(
            spelling(item, steps[1]) for item in top.get("variants", {}).values()
        ):
            raise InputError(
                f"{place_of(key)}: sweep: a variant also sets {steps[1]!r}. Keep one of the two."
            )
    else:
        paths = [
            ["methods", entry.label, key]
            for entry in spec.methods
            if spelling(dict.fromkeys(find_method(entry.name, plugins).parameters), key)
        ]
        # A method that states its own value keeps it, as a line to compare with, unless they all do.
        own = {
            entry.label
            for entry, item in zip(spec.methods, plain["methods"], strict=True)
            if spelling(item, key)
        }
        paths = [path for path in paths if path[1] not in own] or paths
    if not paths:
        raise InputError(
            f"{place_of(key)}: sweep: no method here has a parameter {key!r}. Name a parameter, a key of the "
            "data as in data.noise, or one method's as in methods.rr.penalty."
        )
    points = []
    for value in values:
        point = plain
        for path in paths:
            point = _assigned(point, path, value)
        points.append(_build(point, plugins, file))
    return points


def _check(spec: Spec, top: Mapping[str, Any]) -> None:
    planned = len(spec.sources) * len(spec.sizes) * spec.trials * len(spec.methods) * len(spec.swept_values)
    if planned > MAX_RESULTS:
        raise InputError(
            f"{place_of(top.get('trials', top['sizes']))}: trials: the spec plans {planned:,} results, "
            f"over the limit of {MAX_RESULTS:,}. Use fewer trials, sizes or methods."
        )
    for source in spec.sources.values():
        with blame(top["sizes"], "sizes"):
            for size in spec.sizes:
                source.check_size(size)
    if spec.loss != "logistic" and "log_loss" in spec.metrics:
        raise InputError(f"{place_of(top['metrics'])}: metrics: log_loss needs `loss: logistic`.")
    if spec.data.kind == "synthetic" and (spec.loss == "logistic" or CLASS_METRICS & set(spec.metrics)):
        key = "loss" if spec.loss == "logistic" else "metrics"
        raise InputError(f"{place_of(top[key])}: {key}: synthetic targets are numbers, not classes.")
    parts = [f":{status.label}" for status in Status] if spec.breakdown else []
    drawable = [*spec.metrics, *(spec.metrics[0] + part for part in parts)]
    if spec.figure.metric not in (None, *drawable):
        raise InputError(
            f"{place_of(lookup(top['figure'], 'metric'))}: figure.metric: expected one of "
            f"{', '.join(drawable)}. A part, such as mse:seen, needs `breakdown: true`."
        )
    if spec.timing is not None:
        with blame(top["timing"], "timing"):
            timed_sources(spec)
    if spec.convergence is not None:
        with blame(top["convergence"], "convergence"):
            traced_source(spec)
    if "rmsse" in spec.metrics and any(
        getattr(each, "split_kind", "") != "time" for each in spec.sources.values()
    ):
        raise InputError(f"{place_of(top['metrics'])}: metrics: rmsse needs a table that is split by time.")
    if getattr(spec.data, "classify", None) and spec.loss != "logistic":
        raise InputError(
            f"{place_of(top['loss'])}: loss: a table's classes are fitted under logistic loss. Remove it."
        )


def _check_claims(spec: Spec, changed: Mapping[str, Any], written: Mapping[str, Any]) -> None:
    """Refuse a mistyped name. A method that was only left out of this run makes its claims untestable."""
    labels = [entry.label for entry in spec.methods] + list(map(written_label, written_entries(written)))
    claims = lookup(changed, "claims")
    for at, claim in enumerate(spec.claims):
        for kind, names, known in (
            ("method", claim.labels, [*labels, *NAMES]),
            (
                "metric",
                [name.partition(":")[0] for name in claim.metric or ()],
                [*get_args(Metric), "seconds"],
            ),
            (
                "variant",
                claim.variant and [claim.variant],
                [*spec.variants, *(lookup(written, "variants") or ())],
            ),
        ):
            for name in names or ():
                if name.casefold() not in map(str.casefold, known):
                    hint = f"Did you mean {nearest(name, known)!r}?" if known else "Remove it."
                    raise InputError(
                        f"{place_of(claims[at])}: claims: the spec has no {kind} {name!r}. {hint}"
                    )
