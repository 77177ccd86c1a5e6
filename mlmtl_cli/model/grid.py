"""Which combinations of levels can exist, and the order in which a reader expects them."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from mlmtl_cli.core.arrays import Ints, distinct_rows


def is_nested(seen: Ints, inner: int, outer: int) -> bool:
    """Whether each level of the mode `inner` has only one level of `outer`, as a pupil has one school."""
    return len(distinct_rows(seen[:, [inner, outer]])[0]) == len(distinct_rows(seen[:, [inner]])[0])


def possible_tasks(seen: Ints, most: int) -> Ints:
    """Every combination of levels that keeps to the nesting in `seen`, or `seen` if there are too many."""
    modes = range(seen.shape[1])
    above = {tuple(outer for outer in modes if is_nested(seen, inner, outer)) for inner in modes}
    chains = [list(own) for own in sorted(above) if not any(set(own) < set(other) for other in above)]
    parts = [pd.DataFrame(distinct_rows(seen[:, chain])[0], columns=chain) for chain in chains]
    if math.prod(map(len, parts)) > most:
        return seen
    tasks = parts[0]
    for part in parts[1:]:
        tasks = tasks.merge(part, how="inner" if set(part.columns) & set(tasks.columns) else "cross")
    return tasks[list(modes)].to_numpy()


def reading_order(codes: Ints, levels: Sequence[Sequence[str]]) -> Ints:
    """Sorts rows of codes (n, columns) by their levels; levels that are all numbers go by their values."""
    keys = [np.zeros(len(codes))]
    for column, names in zip(codes.T[::-1], levels[::-1], strict=True):
        values = pd.to_numeric(pd.Series(names, dtype=object), errors="coerce").to_numpy(float)
        keys += [column] if np.isnan(values).any() else [column, values[column]]
    return np.lexsort(keys)
