"""From a file and the command line to a Spec. Whatever is wrong is named, with its line, before any work."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from mlmtl_cli.core.errors import InputError, nearest
from mlmtl_cli.experiment.conform import conform, is_blank, known_keys, validate
from mlmtl_cli.experiment.datasets.sources import KINDS, source_class
from mlmtl_cli.experiment.datasets.sources.base import Source
from mlmtl_cli.experiment.entries import as_mapping, blame, read_entries
from mlmtl_cli.experiment.metrics import CLASS_METRICS
from mlmtl_cli.experiment.nodes import MAX_DEPTH, Node, fold, from_python, read_file, read_option
from mlmtl_cli.experiment.spec import MAX_RESULTS, Spec
from mlmtl_cli.experiment.timing import timed_sources
from mlmtl_cli.methods.foreign import Plugin, read_plugins

QUICK_TRIALS = 2
SECTIONS = (
    "variants",
    "figure",
    "claims",
    "quick",
)  # may be left blank, as when their lines are commented out


def load_spec(
    path: Path, *, overrides: Sequence[str] = (), quick: bool = False, plugins: Sequence[Path] = ()
) -> Spec:
    """Read a spec file, shrink it if `quick`, then apply `overrides` of the form KEY=VALUE."""
    written = read_file(path)
    known_keys(written, Spec.model_fields)
    if written.get("name") is None:
        written = written.with_item("name", Node(path.stem, written.place))
    loaded = read_plugins(plugins)
    spec = _build(_overridden(written, overrides), loaded)
    if not quick:
        return spec
    return _build(_overridden(_shrunk(_overridden(written, overrides), spec), overrides), loaded)


def spec_from_mapping(mapping: Mapping[str, Any], plugins: Sequence[Path] = ()) -> Spec:
    return _build(from_python(mapping, "spec"), read_plugins(plugins))


def _overridden(root: Node, overrides: Sequence[str]) -> Node:
    for override in overrides:
        key, equals, text = override.partition("=")
        option, steps = f"--set {override[:60]}", key.strip().split(".")
        if not equals or not all(steps) or len(steps) > MAX_DEPTH:
            raise InputError(f"{option}: expected KEY=VALUE, such as trials=3 or data.noise=0.5.")
        root = _assigned(root, steps, read_option(text, option))
    return root


def _assigned(node: Node, steps: Sequence[str], value: Node) -> Node:
    if not steps:
        return value
    step, rest = steps[0], steps[1:]
    if isinstance(node.value, list):
        names = [(entry.get("label") or entry.get("name")) for entry in map(as_mapping, node.value)]
        labels = [fold(str(name.value)) if name else "" for name in names]
        if fold(step) not in labels and node.get(step) is None:
            raise InputError(
                f"{value.place}: the list has no item {step!r}. Give a label, or a position from 0."
            )
        index = labels.index(fold(step)) if fold(step) in labels else int(step)
        items = list(node.value)
        items[index] = _assigned(as_mapping(items[index]), rest, value)
        return replace(node, value=items)
    if not isinstance(node.value, dict):
        raise InputError(f"{value.place}: {step!r} cannot be set inside the single value at {node.place}.")
    return node.with_item(step, _assigned(node.get(step) or Node({}, value.place), rest, value))


def _shrunk(root: Node, spec: Spec) -> Node:
    sizes = sorted(spec.sizes)
    small = {
        "trials": min(spec.trials, QUICK_TRIALS),
        "sizes": sorted({sizes[0], sizes[(len(sizes) - 1) // 2]}),
    }
    root = root.merged(from_python(small, "--quick"))
    if spec.timing is not None:
        root = _assigned(root, ["timing", "dims"], from_python([min(spec.timing.dims)], "--quick"))
    quick = root.get("quick")
    for key, item in known_keys(quick, Spec.model_fields).items() if quick and not is_blank(quick) else ():
        old = root.get(key)
        if key in ("data", "figure", "timing") and old and isinstance(old.value, dict):
            item = old.merged(item) if isinstance(item.value, dict) else item
        root = root.with_item(key, item)
    return root


def _build(root: Node, plugins: Sequence[Plugin]) -> Spec:
    top = {
        key: item
        for key, item in known_keys(root, Spec.model_fields).items()
        if not (key in SECTIONS and is_blank(item))
    }
    for key in "data", "methods":
        if key not in top:
            raise InputError(
                f"{root.place}: the key {key!r} is missing. `mlmtl spec synthetic` has an example."
            )
    if "quick" in top:
        known_keys(top["quick"], Spec.model_fields)
    data = top["data"]
    if isinstance(data.value, str):
        data = replace(data, value={"kind": data})
    ready: dict[str, Any] = {
        "data": _source(data),
        "variants": _variants(data, top.get("variants")),
        "methods": (),
    }
    if "loss" not in top:
        ready["loss"] = ready["data"].loss
    if ready["data"].kind == "table":
        top.setdefault("sizes", from_python([1], root.place))  # all of the training rows
    spec = validate(Spec, replace(root, value=top), ready)
    spec = spec.model_copy(update={"methods": read_entries(top, spec, plugins)})
    _check(spec, top)
    return spec


def _source(node: Node) -> Source:
    if isinstance(node.value, Source):
        return node.value
    kind = node.get("kind")
    if kind is None:
        raise InputError(f"{node.place}: data: the key 'kind' is missing. It is one of {', '.join(KINDS)}.")
    name = fold(str(conform(kind, str)))
    if name not in KINDS:
        raise InputError(
            f"{kind.place}: kind: there is no data {name!r}. Did you mean {nearest(name, KINDS)!r}?"
        )
    return validate(source_class(name), node, {"kind": name})


def _variants(data: Node, variants: Node | None) -> dict[str, Source]:
    if variants is None:
        return {}
    if not isinstance(variants.value, dict) or any(
        item.value and not isinstance(item.value, dict) for item in variants.value.values()
    ):
        raise InputError(
            f"{variants.place}: variants: expected labels with keys of data, as in `noisy: {{noise: 1}}`."
        )
    return {
        label: _source(replace(data.merged(item), place=item.place) if item.value else data)
        for label, item in variants.value.items()
    }


def _check(spec: Spec, top: Mapping[str, Node]) -> None:
    planned = len(spec.sources) * len(spec.sizes) * spec.trials * len(spec.methods)
    if planned > MAX_RESULTS:
        raise InputError(
            f"{top.get('trials', top['sizes']).place}: trials: the spec plans {planned:,} results, over the "
            f"limit of {MAX_RESULTS:,}. Use fewer trials, sizes or methods."
        )
    for source in spec.sources.values():
        with blame(top["sizes"], "sizes"):
            for size in spec.sizes:
                source.check_size(size)
    if spec.loss != "logistic" and "log_loss" in spec.metrics:
        raise InputError(f"{top['metrics'].place}: metrics: log_loss needs `loss: logistic`.")
    if spec.data.kind == "synthetic" and (spec.loss == "logistic" or CLASS_METRICS & set(spec.metrics)):  # type: ignore[attr-defined]
        key = "loss" if spec.loss == "logistic" else "metrics"
        raise InputError(f"{top[key].place}: {key}: synthetic targets are numbers, not classes.")
    if spec.timing is not None:
        with blame(top["timing"], "timing"):
            timed_sources(spec)
