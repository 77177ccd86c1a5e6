"""Bringing the content of an older model file up to date, before any class is built from it.

To change what a file holds: raise FORMAT if the present one is released, and add a step to STEPS.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

FORMAT = 3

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
    content["record"]["widens"], content["explanation"] = False, None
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


def _term(index: tuple[int, ...], units: Any, effects: Any, variances: Any) -> Node:
    columns = np.arange(effects.shape[1])
    return Node(
        "term",
        {"index": index, "columns": columns, "variances": variances, "units": units, "effects": effects},
    )


def _additive(n_features: int, lines: Any, centre: Any, scale: Any, **fields: Any) -> Node:
    basis = Node("basis", {"n_features": n_features, "lines": lines, "centre": centre, "scale": scale})
    return Node("additive", {"basis": basis} | fields)


def _hierarchical_as_terms(old: dict[str, Any], _: Content) -> Node:
    """Its constant came last if it had one, and its target was scaled."""
    scaling, modes = old["scaling"], len(old["levels"])
    lines, unit = len(old["shared"]) - scaling["intercept"], scaling["y_scale"]

    def constant_first(values: Any, absent: float = 0.0) -> Any:
        constant = values[..., lines:] if scaling["intercept"] else np.full((*values.shape[:-1], 1), absent)
        return np.concatenate([constant, values[..., :lines]], axis=-1)

    tables: list[Any] = [((), np.empty((1, 0), dtype=int), np.vstack([old["shared"], 0 * old["shared"]]))]
    tables += [((mode,), np.arange(len(each) - 1)[:, None], each) for mode, each in enumerate(old["levels"])]
    tables += [(tuple(range(modes)), old["tasks"], old["own"])] * (modes > 1)
    terms = [
        _term(index, units, unit * constant_first(effects), constant_first(variances, 1e-9))
        for (index, units, effects), variances in zip(tables, old["variances"], strict=True)
    ]
    terms[0].fields["effects"][0, 0] += scaling["y_centre"]
    if len(old["groups"]):
        terms.append(
            _term((modes,), np.empty((0, 1), dtype=int), np.zeros((1, 1)), np.array([old["group_variance"]]))
        )
    if tucker := old["interaction"]:
        tucker.fields["features"] = unit * constant_first(tucker.fields["features"].T).T
    low_rank = {"columns": np.arange(1 + lines), "tucker": tucker, "covariances": old["factor_covariances"]}
    return _additive(
        scaling["n_features"],
        *(scaling[name][:lines] for name in ("columns", "centre", "scale")),
        shape=tuple(len(each) - 1 for each in old["levels"]),
        terms=tuple(terms),
        noise=old["noise"] * unit**2,
        spread=constant_first(old["spread"]),
        interaction=tucker and Node("low_rank", low_rank),
        group_key=modes,
    )


def _blend_of_members(old: dict[str, Any], _: Content) -> Node:
    params = old.pop("params")
    members = {
        name: Node("member", {"predictor": each, "params": params[name]})
        for name, each in old["members"].items()
    }
    return Node("blend", old | {"members": members, "explaining": old["shares"]})


def _intervals_with_a_scale_model(old: dict[str, Any], _: Content) -> Node:
    """They were symmetric, with a multiplier for each case and level of the last mode."""
    modes, logs, none = len(old["has_rows"]), np.log(old.pop("scales")[:, :-1].T), np.empty(0, dtype=int)
    terms = (
        _term((), np.empty((1, 0), dtype=int), np.zeros((2, 1)), np.ones(1)),
        _term(
            (modes - 1, modes),
            np.indices(logs.shape).reshape(2, -1).T,
            np.append(logs, 0.0)[:, None],
            np.ones(1),
        ),
    )
    shape = tuple(map(len, old["has_rows"]))
    added = {
        "inputs": Node("scale_inputs", {"origin": 0.0, "unit": 1.0, "features": none, "level_rows": ()}),
        "scale": _additive(0, none, none, none, shape=shape, terms=terms, noise=1.0, spread=np.ones(1)),
        "positions": np.zeros(1),
        "widths": np.repeat(old["widths"][:, None, None], 2, axis=2),
        "nested": np.zeros((modes, modes), dtype=bool),
    }
    return Node("intervals", old | added)


def _limits_on_the_model(content: Content) -> None:
    """The default's predictor held them, for rates; otherwise they were the likelihood's."""
    predictor, encoder = content["predictor"], content["encoder"]
    ends = predictor.fields.pop("support", None)
    if predictor.kind == "forecast" and (predictor.fields["limits"][:, 0] == 0).all():
        ends = [0.0, 1.0 if np.isfinite(predictor.fields["limits"][:, 1]).all() else None]
    ends = ends or [0.0 if encoder["loss"] in ("poisson", "tweedie", "gamma") else None, None]
    pairs = np.resize(np.array(ends, dtype=object), (len(encoder["roles"]["targets"]), 2))
    content["shocks"], content["ranges"] = None, ()
    content["limits"] = [{"low": low, "high": high} for low, high in pairs]


def _with_new_names(content: Content) -> None:
    def renamed(node: Node) -> Node:
        names = {"outlet": "link", "lenders": "first_series"}
        return Node(
            names.get(node.kind, node.kind),
            {names.get(name, name): each for name, each in node.fields.items()},
        )

    content |= {part: map_nodes(content[part], renamed) for part in ("predictor", "explanation")}


# For each format, the steps that lead to the next, in order. A step changes the content in place.
STEPS: dict[int, list[Callable[[Content], None]]] = {
    1: [
        _without_weights_or_ranges,
        _reading_as_before,
        _accuracy_from_validation_error,
        rewriting("hierarchical", _hierarchical_as_terms),
        rewriting("blend", _blend_of_members),
        rewriting("intervals", _intervals_with_a_scale_model),
    ],
    2: [_limits_on_the_model, _with_new_names],
}


def migrate(content: Content) -> None:
    for version in range(content["mlmtl_model_format"], FORMAT):
        for step in STEPS[version]:
            step(content)
