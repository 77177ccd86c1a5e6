"""A spec's `methods:` list, checked against what each method accepts."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from mlmtl_cli.core.errors import InputError
from mlmtl_cli.experiment.conform import conform, known_keys, list_hint
from mlmtl_cli.experiment.nodes import Node, fold
from mlmtl_cli.experiment.spec import INHERITED, MAX_GRID, TUNE, MethodEntry, Spec
from mlmtl_cli.methods.adapter import ANY_VALUE, ForeignMethod
from mlmtl_cli.methods.base import Family, Method
from mlmtl_cli.methods.foreign import Plugin, find_method


@contextmanager
def blame(node: Node, key: str) -> Iterator[None]:
    """Report a ValueError as the fault of `key`, written at `node`."""
    try:
        yield
    except ValueError as error:
        cause = str(error) if str(error).endswith((".", "?")) else f"{error}."
        raise InputError(f"{node.place}: {key}: {cause}{list_hint(node)}") from error


def read_entries(top: Mapping[str, Node], spec: Spec, plugins: Sequence[Plugin]) -> tuple[MethodEntry, ...]:
    listed = top["methods"]
    nodes = listed.value if isinstance(listed.value, list) else [listed]
    if not listed.value:
        raise InputError(f"{listed.place}: methods: list at least one; `mlmtl methods` shows them.")
    entries: dict[str, MethodEntry] = {}
    for node in nodes:
        entry = _read_entry(as_mapping(node), top, spec, plugins)
        if entry.label in entries:
            raise InputError(
                f"{node.place}: methods: two are labelled {entry.label!r}. Give each a `label` of its own."
            )
        entries[entry.label] = entry
    return tuple(entries.values())


def as_mapping(entry: Node) -> Node:
    return entry if isinstance(entry.value, dict) else replace(entry, value={"name": entry})


def _read_entry(node: Node, top: Mapping[str, Node], spec: Spec, plugins: Sequence[Plugin]) -> MethodEntry:
    name = node.get("name")
    if name is None or not isinstance(name.value, str):
        raise InputError(
            f"{node.place}: methods: write a name, or a mapping such as {{name: rr, penalty: 1}}."
        )
    with blame(name, "methods"):
        method = find_method(str(name.value), plugins)
        if spec.loss not in method.losses:
            raise ValueError(f"{method.name} has no {spec.loss} loss. Use {' or '.join(method.losses)} loss")
    keys = [*MethodEntry.model_fields, *method.parameters]
    if isinstance(method, ForeignMethod):
        if absent := [key for key in method.required if node.key(key) is None]:
            raise InputError(
                f"{node.place}: {method.name} has no default for {absent[0]!r}. Give it a value."
            )
        if method.takes_any_key:
            keys += [key for key in node.value if fold(key) not in map(fold, keys)]
    items = known_keys(node, keys, method.name)
    del items["name"]
    label = conform(items.pop("label"), str) if "label" in items else method.name
    if not isinstance(label, str) or not label.strip():
        raise InputError(f"{node.place}: label: expected some text.")
    shown = conform(items.pop("in_figure"), bool) if "in_figure" in items else True
    if not isinstance(shown, bool):
        raise InputError(f"{node.place}: in_figure: expected true or false, not {shown!r}.")

    inherited = {key: top[key] for key in _inherited_keys(method) if getattr(spec, key) is not None}
    params = {}
    for key, item in (inherited | items).items():
        with blame(item, f"{key} of {method.name}"):
            params[key] = _read_parameter(method, key, conform(item), spec)
    entry = MethodEntry(name=method.name, label=label, in_figure=shown, **params)
    if math.prod(map(len, entry.settings(method)[1].values())) > MAX_GRID:
        raise InputError(f"{node.place}: the grid of {label} has over {MAX_GRID:,} combinations. Shorten it.")
    return entry


def _inherited_keys(method: Method) -> Iterator[str]:
    if "ranks" in method.parameters and method.parameters["ranks"].per_mode:
        yield "ranks"
    if "penalty" in method.parameters and method.family is Family.PAPER:
        yield "penalty"


def _read_parameter(method: Method, key: str, value: Any, spec: Spec) -> Any:
    """A parsed value, or a list of them for a grid."""
    if key in INHERITED and isinstance(value, str) and value.lower() == TUNE:
        return TUNE
    parameter = method.parameters.get(key, ANY_VALUE)
    if value == []:
        raise ValueError("the list is empty. Give at least one value")
    is_grid = isinstance(value, list) and (not parameter.per_mode or any(isinstance(v, list) for v in value))
    values = [parameter.parse(item) for item in (value if is_grid else [value])]
    for parsed in values:
        for source in spec.sources.values():
            method.check_params({key: parsed}, source.modes)
    return values if is_grid else values[0]
