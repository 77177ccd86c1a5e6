"""Read a tree of nodes as the types that a pydantic model declares, however its author spelt things."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

from pydantic import BaseModel, ValidationError

from mlmtl_cli.core.errors import InputError, nearest
from mlmtl_cli.experiment.nodes import Node, Text, fold, given_twice

Model = TypeVar("Model", bound=BaseModel)

_INTEGER = re.compile(r"[+-]?\d{1,30}")
_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?")
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_NULLS = ("", "~", "null", "Null", "NULL", "None")


def validate(model: type[Model], node: Node, ready: Mapping[str, Any] | None = None) -> Model:
    """An instance of `model`; `ready` holds fields that the caller has read."""
    ready = ready or {}
    try:
        return model.model_validate(_fields(model, node, skip=ready) | dict(ready))
    except ValidationError as error:
        raise _explain(error, node) from None


def known_keys(node: Node, valid: Iterable[str], owner: str = "") -> dict[str, Node]:
    """The items of a mapping, under the spelling that `valid` gives their keys."""
    valid = list(valid)
    if not isinstance(node.value, dict):
        raise InputError(f"{node.place}: expected `key: value` pairs here, such as `{valid[0]}: …`.")
    spelling = {fold(name): name for name in valid}
    items: dict[str, Node] = {}
    for key, item in node.value.items():
        name = key if key in valid else spelling.get(fold(key))
        if name is None:
            raise InputError(
                f"{item.place}: unknown key {key!r}{owner and ' for ' + owner}. "
                f"The nearest valid key is {nearest(key, valid)!r}."
            )
        if name in items:
            raise given_twice(name, items[name], item)
        items[name] = item
    return items


def is_blank(node: Node) -> bool:
    return isinstance(node.value, Text) and node.value in _NULLS


def model_keys(model: type[BaseModel]) -> dict[str, Any]:
    """The type of each key."""
    return {field.alias or name: field.annotation for name, field in model.model_fields.items()}


def conform(node: Node, annotation: Any = Any) -> Any:
    """Plain values, as near to `annotation` as the text allows. Pydantic has the last word."""
    options = _options(annotation)
    if isinstance(node.value, dict):
        if models := [kind for kind in options if isinstance(kind, type) and issubclass(kind, BaseModel)]:
            return _fields(_closest(models, node), node)
        inner = _arguments(options, (dict, Mapping))
        return {key: conform(item, inner[-1]) for key, item in node.value.items()}
    if isinstance(node.value, list):
        inner = _arguments(options, (list, tuple, Sequence, set, frozenset))
        return [conform(item, inner[min(at, len(inner) - 1)]) for at, item in enumerate(node.value)]
    return _scalar(node, options) if isinstance(node.value, Text) else node.value


def _fields(model: type[BaseModel], node: Node, skip: Iterable[str] = ()) -> dict[str, Any]:
    types = model_keys(model)
    return {
        key: conform(item, types[key]) for key, item in known_keys(node, types).items() if key not in skip
    }


def _closest(models: Sequence[type[BaseModel]], node: Node) -> type[BaseModel]:
    return max(models, key=lambda model: sum(node.key(key) is not None for key in model_keys(model)))


def _options(annotation: Any) -> list[Any]:
    if get_origin(annotation) is Annotated:
        return _options(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return [option for member in get_args(annotation) for option in _options(member)]
    return [annotation]


def _arguments(options: list[Any], containers: tuple[type, ...]) -> list[Any]:
    """The item types of the first option that is one of `containers`."""
    for option in options:
        if get_origin(option) in containers:
            return [argument for argument in get_args(option) if argument is not ...]
    return [Any]


def _scalar(node: Node, options: list[Any]) -> Any:
    text, word = str(node.value), node.value.strip()
    for option in options:
        for literal in get_args(option) if get_origin(option) is Literal else ():
            if fold(str(literal)) == fold(word):
                return literal
    anything = Any in options
    if word in _NULLS and (anything or NoneType in options):
        return None
    if _NUMBER.fullmatch(word) and (anything or int in options or float in options):
        return int(word) if _INTEGER.fullmatch(word) else float(word)
    if word.lower() in _BOOLEANS and (anything or bool in options):
        return _BOOLEANS[word.lower()]
    if Path in options:
        return node.folder / os.path.expanduser(text)
    lists = [option for option in options if get_origin(option) in (list, tuple)]
    if lists and all(option in lists or option is NoneType for option in options):
        return [_scalar(node, _options(get_args(lists[0])[0]))] if word else []  # one value is a list of one
    return text


def _explain(error: ValidationError, root: Node) -> InputError:
    # Each member of a union complains; the complaint that reaches deepest is about the one that was meant.
    located = [(*_locate(root, problem["loc"]), problem) for problem in error.errors()]
    first_key = located[0][1][:1]
    node, path, problem = max(
        (found for found in located if found[1][:1] == first_key),
        key=lambda found: (len(found[1]), not found[2]["type"].endswith("_type")),
    )
    key = ".".join(step for step in path if not step.isdecimal())
    if problem["type"] == "missing":
        cause = f"the key {problem['loc'][-1]!r} is missing. Add it"
    elif problem["type"] == "value_error":
        cause = str(problem["ctx"]["error"]).rstrip(".")
    else:
        expected = problem["msg"].partition(", unable to")[0].replace(" after validation", "")
        expected = re.sub(r"^(Input|Tuple|List|String|Value) ", "", expected).replace("tuple", "list")
        cause = (
            expected if isinstance(node.value, dict | list) else f"{expected}, not {str(node.value)[:60]!r}"
        )
    return InputError(f"{node.place}: {key and key + ': '}{cause}.{list_hint(node)}")


def list_hint(node: Node) -> str:
    return " A list goes in [brackets]." if isinstance(node.value, Text) and "," in node.value else ""


def _locate(node: Node, steps: Iterable[str | int]) -> tuple[Node, list[str]]:
    path = []
    for step in steps:
        if (child := node.get(step)) is not None:
            node = child
            path.append(str(step))
    return node, path
