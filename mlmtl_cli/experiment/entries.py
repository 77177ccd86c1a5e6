"""A spec's `methods:` list, checked against what each method accepts."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from mlmtl_cli.core.errors import InputError
from mlmtl_cli.experiment.reading import guess, lookup, place_of, spelling
from mlmtl_cli.experiment.sections import Section, blame, known_keys, validate
from mlmtl_cli.experiment.spec import INHERITED, MAX_GRID, TUNE, MethodEntry, Spec
from mlmtl_cli.methods.adapter import ForeignMethod
from mlmtl_cli.methods.base import Family, Method
from mlmtl_cli.methods.foreign import Plugin, find_method


class _Heading(Section):
    """The keys of an entry that are not the method's parameters."""

    name: str
    label: str | None = None
    in_figure: bool = True


def read_entries(top: Mapping[str, Any], spec: Spec, plugins: Sequence[Plugin]) -> tuple[MethodEntry, ...]:
    if not top["methods"]:
        place = place_of(spelling(top, "methods"))
        raise InputError(f"{place}: methods: list at least one; `mlmtl methods` shows them.")
    entries: dict[str, MethodEntry] = {}
    for written in written_entries(top):
        entry = _read_entry(written, top, spec, plugins)
        if entry.label in entries:
            raise InputError(
                f"{place_of(lookup(written, 'name'))}: methods: two are labelled {entry.label!r}. "
                "Give each a `label` of its own."
            )
        entries[entry.label] = entry
    return tuple(entries.values())


def written_entries(top: Mapping[str, Any]) -> list[dict[str, Any]]:
    listed = lookup(top, "methods")
    return [as_mapping(entry) for entry in (listed if isinstance(listed, list | tuple) else [listed])]


def as_mapping(entry: Any) -> dict[str, Any]:
    return entry if isinstance(entry, dict) else {"name": entry}


def written_label(entry: Any) -> str:
    return str(lookup(as_mapping(entry), "label") or lookup(as_mapping(entry), "name"))


def _read_entry(
    written: dict[str, Any], top: Mapping[str, Any], spec: Spec, plugins: Sequence[Plugin]
) -> MethodEntry:
    name = lookup(written, "name")
    place = place_of(name, place_of(written))
    if not isinstance(name, str):
        raise InputError(f"{place}: methods: write a name, or a mapping such as {{name: rr, penalty: 1}}.")
    with blame(name, "methods"):
        method = find_method(str(name), plugins)
        if spec.loss not in ("auto", *method.losses):
            raise ValueError(f"{method.name} has no {spec.loss} loss. Use {' or '.join(method.losses)} loss")
    keys = dict.fromkeys([*_Heading.model_fields, *method.parameters])
    if isinstance(method, ForeignMethod):
        if absent := [key for key in method.required if spelling(written, key) is None]:
            raise InputError(f"{place}: {method.name} has no default for {absent[0]!r}. Give it a value.")
        if method.takes_any_key:
            keys |= {key: None for key in written if spelling(keys, key) is None}
    items = known_keys(written, keys, method.name)
    heading = validate(_Heading, {key: items.pop(key) for key in list(items) if key in _Heading.model_fields})
    label = heading.label if heading.label and heading.label.strip() else method.name

    inherited = {key: top[key] for key in _inherited_keys(method) if getattr(spec, key) is not None}
    params = {}
    for key, item in (inherited | items).items():
        with blame(item or key, f"{key} of {method.name}"):
            params[str(key)] = _read_parameter(method, str(key), guess(item), spec)
    entry = MethodEntry(name=method.name, label=label, in_figure=heading.in_figure, **params)
    if math.prod(map(len, entry.settings(method)[1].values())) > MAX_GRID:
        raise InputError(f"{place}: the grid of {label} has over {MAX_GRID:,} combinations. Shorten it.")
    return entry


def _inherited_keys(method: Method) -> Iterator[str]:
    if method.list_is_one_value("ranks"):
        yield "ranks"
    if "penalty" in method.parameters and method.family is Family.PAPER:
        yield "penalty"


def _read_parameter(method: Method, key: str, value: Any, spec: Spec) -> Any:
    """A parsed value, or a list of them for a grid."""
    if key in INHERITED and isinstance(value, str) and value.lower() == TUNE:
        return TUNE
    parsed = [method.parse(key, value, source.modes) for source in spec.sources.values()]
    return parsed[0]
