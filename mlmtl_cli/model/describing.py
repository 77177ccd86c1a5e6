"""Giving a model the attributes of its levels, from files or from columns that are constant in a level."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import PurePath

import numpy as np
import pandas as pd

from mlmtl_cli.core.arrays import Ints, distinct_rows
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.model.fitted import Model
from mlmtl_cli.model.rows import LoadedRows
from mlmtl_cli.predictors.traits import find_traits
from mlmtl_cli.tables.attributes.levels import check_levels, learn_attributes, level_column
from mlmtl_cli.tables.encoding.codes import Categories
from mlmtl_cli.tables.encoding.encoder import Encoder
from mlmtl_cli.tables.table import Table

# Up to so many columns of a mode, or one for every so many of its levels, keep an effect of their own.
FEW_COLUMNS, LEVELS_A_COLUMN, MOST_COLUMNS = 6, 8, 40


def with_files(encoder: Encoder, tables: Sequence[Table]) -> Encoder:
    found = []
    for table in tables:
        column = encoder.roles.tasks[mode := level_column(table, encoder.roles.tasks)]
        found.append(
            learn_attributes(table, PurePath(table.name).name, column, mode, encoder.task_labels[mode])
        )
    return replace(encoder, attributes=tuple(found))


def with_further_levels(model: Model, tables: Sequence[Table]) -> Model:
    """The same model, which can also predict for the levels that `tables` describe."""
    attributes = list(model.encoder.attributes)
    for table in tables:
        mode = level_column(table, model.encoder.roles.tasks)
        if not (own := [at for at, each in enumerate(attributes) if each.mode == mode]):
            column = model.encoder.roles.tasks[mode]
            raise InputError(
                f"{table.name}: the model has no attributes of {column!r}. Fit it with --attributes."
            )
        at = max(own, key=lambda at: _share_in(attributes[at].names, table))
        check_levels(table.column(attributes[at].column), attributes[at].exact)
        attributes[at] = attributes[at].with_levels(table)
    return replace(model, encoder=replace(model.encoder, attributes=tuple(attributes)))


def _share_in(names: Sequence[str], table: Table) -> float:
    """A matrix has no named attributes. It yields to a file whose columns the table has."""
    return sum(name in table.header for name in names) / len(names) if names else 0.5


def with_joined(encoder: Encoder, rows: LoadedRows, chunks: Iterable[Table]) -> Encoder:
    """Where many features only describe a level, they become its attributes. A second name for it goes."""
    data, roles = rows.data, encoder.roles
    left_out = _second_names(encoder, data)
    kept = {*roles.rising, *roles.falling, roles.time, *left_out}
    owner = {
        column: each.name
        for each in encoder.schema.features
        if each.kind != "codes"
        for column in each.columns
    }
    by_mode: dict[int, set[str]] = {}
    for trait in find_traits(data):
        by_mode.setdefault(trait.mode, set()).add(owner[trait.columns[0]])
    attributes, moved = list(encoder.attributes), set(left_out)
    for mode, names in sorted(by_mode.items()):
        most = np.clip(data.shape[mode] // LEVELS_A_COLUMN, FEW_COLUMNS, MOST_COLUMNS)
        if mode >= len(roles.tasks) or len(names := names - kept) <= most:
            continue
        # Among many numbers, a few categories such as a trial's arm are still what the user asks about.
        labels = {code.reading.name for code in encoder.features if isinstance(code, Categories)} & names
        names -= labels if len(labels) <= FEW_COLUMNS else set()
        blanks = np.zeros(len(data)) if data.blank is None else data.blank.sum(axis=1)
        order = np.argsort(blanks, kind="stable")
        examples = order[np.unique(data.tasks[order, mode], return_index=True)[1]]
        table = _rows_at(encoder, chunks, rows, np.sort(examples))
        column = roles.tasks[mode]
        attributes.append(
            learn_attributes(
                table, f"attributes of {column}", column, mode, encoder.task_labels[mode], sorted(names)
            )
        )
        moved |= names
    if not moved:
        return encoder
    features = tuple(code for code in encoder.features if code.reading.name not in moved)
    return replace(
        encoder, features=features, attributes=tuple(attributes), left_out={**encoder.left_out, **left_out}
    )


def _second_names(encoder: Encoder, data: Dataset) -> dict[str, str]:
    found = {}
    for feature in encoder.schema.features:
        code = (
            next(each for each in encoder.features if each.reading.name == feature.name)
            if feature.kind in ("codes", "indicators")
            else None
        )
        for mode, name in enumerate(encoder.roles.tasks) if isinstance(code, Categories) else ():
            assert isinstance(code, Categories)
            if 2 < len(code.labels) == data.shape[mode]:
                own = data.categories if feature.kind == "codes" and data.categories is not None else data.x
                labels = (
                    own[:, feature.columns[0]]
                    if feature.kind == "codes"
                    else own[:, feature.columns].argmax(axis=1)
                )
                if len(distinct_rows(np.column_stack([data.tasks[:, mode], labels]))[0]) == data.shape[mode]:
                    found[feature.name] = f"another name for {name}"
    return found


def _rows_at(encoder: Encoder, chunks: Iterable[Table], rows: LoadedRows, positions: Ints) -> Table:
    """The table's rows behind some rising positions of the loaded ones."""
    parts, first = [], 0
    for chunk, (_, origins) in zip(chunks, rows.origins, strict=True):
        own = positions[(first <= positions) & (positions < first + len(origins))] - first
        parts.append(encoder.prepared(chunk).take(origins[own]))
        first += len(origins)
    place = replace(parts[0].place, numbers=np.concatenate([part.place.numbers for part in parts]))
    return replace(parts[0], frame=pd.concat([part.frame for part in parts], ignore_index=True), place=place)
