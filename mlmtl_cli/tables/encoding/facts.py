"""Facts that a table states once for a level, such as a patient's arm, on a row without a target."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from mlmtl_cli.core.arrays import Ints, Mask, distinct_rows
from mlmtl_cli.tables.cells.column import is_empty
from mlmtl_cli.tables.roles import Roles
from mlmtl_cli.tables.table import Table

_HEAD_ROWS = 10_000  # that show which features have blanks, so that most of a long table is not searched


def find_facts(table: Table, roles: Roles, has_target: Mask) -> dict[str, str]:
    """Each such feature, with the task or group column whose levels it describes; the finest that will do."""
    facts: dict[str, str] = {}
    if has_target.all():
        return facts
    head = table.take(slice(_HEAD_ROWS))
    for name in (name for name in roles.features or () if is_empty(head.column(name).cells).any()):
        blank = is_empty(table.column(name).cells)
        if not (stated := ~blank & ~has_target).any():
            continue
        keys = {key: _levels(table, key) for key in (*roles.tasks, *roles.group) if key != roles.time}
        for key, levels in sorted(keys.items(), key=lambda pair: -pair[1].max()):
            rows = np.flatnonzero(stated & (levels >= 0))
            if np.isin(levels[rows], levels[~blank & has_target]).any():
                continue
            pairs = distinct_rows(np.column_stack([levels[rows], table.take(rows).column(name).distinct[1]]))[
                0
            ]
            if len(np.unique(pairs[:, 0])) == len(pairs) and np.isin(pairs[:, 0], levels[has_target]).any():
                facts[name] = key
                break
    return facts


def with_facts(table: Table, facts: Mapping[str, str]) -> Table:
    """`table` with each blank fact taken from another row of its level."""
    for name, key in facts.items():
        if name not in table.header or key not in table.header:
            continue
        blank, levels = is_empty(table.column(name).cells), _levels(table, key)
        source = np.full(levels.max(initial=0) + 2, -1)
        stated = np.flatnonzero(~blank & (levels >= 0))
        source[levels[stated]] = stated
        if (filled := blank & (source[levels] >= 0)).any():
            name, frame = table.header.find(name), table.frame.copy(deep=False)
            frame[name] = frame[name].array.take(np.where(filled, source[levels], np.arange(len(table))))
            table = replace(table, frame=frame)
    return table


def _levels(table: Table, key: str) -> Ints:
    """-1 where blank."""
    text, position = (column := table.column(key)).distinct
    return np.where(column.blank, -1, text.dictionary_encode().indices.to_numpy())[position]
