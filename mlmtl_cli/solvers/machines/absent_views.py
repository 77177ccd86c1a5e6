"""A machine without constants multiplies all views, so a row that lacks one would learn and predict nothing.

Lacking a view is therefore one more feature of it.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.predictors.machines import FactorMachine
from mlmtl_cli.predictors.views import is_dense, present_rows
from mlmtl_cli.solvers.problem import Problem


def with_marks(problem: Problem) -> Problem:
    """Each view ends in a column that is 1 in the rows that lack it."""
    views = {}
    for name, view in problem.rows.views.items():
        mark = ~present_rows(view)[:, None]
        views[name] = np.hstack([view, mark]) if is_dense(view) else sparse.hstack([view, mark], format="csr")
    return Problem(replace(problem.rows, views=views))


def without_marks(machine: FactorMachine, marked: Dataset) -> FactorMachine:
    """The machine for unmarked rows. Where no training row lacked a view, its mean stands in for it."""
    count, shares = len(marked.views), marked.row_weights / marked.row_weights.sum()
    tables, stand_ins = machine.factors[:count], []
    for name, table in zip(sorted(marked.views), tables, strict=True):
        means = shares @ marked.views[name]
        stand_ins.append(table[-1] if means[-1] else means @ table)
    factors = *(table[:-1] for table in tables), *machine.factors[count:]
    return replace(machine, factors=factors, stand_ins=tuple(stand_ins))
