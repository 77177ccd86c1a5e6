"""Bringing the content of an older model file up to date, before any class is built from it.

To change what a file holds: raise FORMAT if the present one is released, and add a step to STEPS.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

FORMAT = 2

Content = dict[str, Any]  # model.json, with its arrays, tuples and dicts unpacked, and Nodes for its classes


@dataclass
class Node:
    """A predictor, or the intervals, as stored. Its fields may hold further Nodes."""

    kind: str
    fields: dict[str, Any]


def map_nodes(value: Any, change: Callable[[Node], Any]) -> Any:
    """`value` with each Node replaced by what `change` makes of it, the innermost first."""
    match value:
        case Node(kind, fields):
            return change(Node(kind, map_nodes(fields, change)))
        case dict():
            return {key: map_nodes(each, change) for key, each in value.items()}
        case list() | tuple():
            return type(value)(map_nodes(each, change) for each in value)
    return value


def rewriting(kind: str, rewrite: Callable[[dict[str, Any], Content], Node]) -> Callable[[Content], None]:
    """A step that replaces each Node of a kind by `rewrite(its fields, the whole content)`."""

    def step(content: Content) -> None:
        for part in "predictor", "intervals":
            content[part] = map_nodes(
                content[part], lambda node: rewrite(node.fields, content) if node.kind == kind else node
            )

    return step


def _without_weights_or_ranges(content: Content) -> None:
    content["record"]["widens"] = False
    content["encoder"] |= {"loss": content["record"]["loss"], "weight": None, "exposure": None}


def _reading_as_before(content: Content) -> None:
    """Mark each column's reading and labels, so that they take a table's cells as they always did."""

    def mark(value: Any) -> None:
        if isinstance(value, dict) and isinstance(value.get("style", value.get("exact")), str | bool):
            value["format_1"] = True
        elif isinstance(value, dict | list):
            for each in value.values() if isinstance(value, dict) else value:
                mark(each)

    for part in "task_labels", "targets", "class_labels", "features", "views", "time":
        mark(content["encoder"][part])


def _accuracy_from_validation_error(content: Content) -> None:
    record, targets = content["record"], content["encoder"]["roles"]["targets"]
    error = record["validation_error"]
    if error is not None and len(targets) == 1 and record["loss"] != "huber":
        errors = {"log_loss": error} if record["loss"] == "logistic" else {"rmse": error**0.5}
        record["accuracy"] = {targets[0]: {"seen": errors}}


# For each format, the steps that lead to the next, in order. A step changes the content in place.
STEPS: dict[int, list[Callable[[Content], None]]] = {
    1: [_without_weights_or_ranges, _reading_as_before, _accuracy_from_validation_error],
}


def migrate(content: Content) -> None:
    for version in range(content["mlmtl_model_format"], FORMAT):
        for step in STEPS[version]:
            step(content)
