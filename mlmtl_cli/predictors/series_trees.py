"""The member of a forecast that boosted trees steer, from where each series stood at its last period."""

from dataclasses import dataclass, field

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.predictors.base import Stored
from mlmtl_cli.predictors.calendar import Calendar, months_and_days
from mlmtl_cli.predictors.series import Placed, Smoother, along
from mlmtl_cli.predictors.trees import Trees


@dataclass(frozen=True, eq=False)
class TreeInputs(Stored):
    """What trees know of the period that they forecast. The flags are the first columns."""

    kind = "series_tree_inputs"

    flags: Ints  # the columns of x with two values; a step in any other would not be smooth
    cycles: tuple[float, ...]
    horizon: int  # the farthest that they have learned
    shape: tuple[int, ...]

    def rows(self, calendar: Calendar, rows: Placed, tasks: Ints, past: list[Floats]) -> Dataset:
        """`past` holds columns on each row's series, as it was at the origin."""
        columns = [rows.x[:, self.flags], *past, np.minimum(rows.horizon, self.horizon)]
        columns += [calendar.phases(rows.period, cycle) for cycle in self.cycles]
        columns += [months_and_days(calendar.times(rows.period))[1]] if calendar.is_daily else []
        return Dataset(np.column_stack(columns), np.zeros(len(tasks)), tasks, self.shape)


@dataclass(frozen=True, eq=False)
class TreeSmoother(Smoother):
    """The trees say by how many of its usual steps a series will leave its path."""

    kind = "forecast_trees"

    trees: Trees | None = None
    inputs: TreeInputs | None = None
    tasks: Ints = field(default_factory=lambda: np.empty((0, 0), dtype=np.int64))  # (S, modes)
    steps: Floats = field(default_factory=lambda: np.empty(0))  # (S,)
    states: Floats = field(default_factory=lambda: np.empty((0, 0)))  # (S, k)
    phases: tuple[Floats, ...] = ()  # (S, length, k) for each short cycle, the past of each place in it

    def means(self, calendar: Calendar, rows: Placed, levels: Floats | None = None) -> Floats:
        levels = along(self.paths, rows.series, rows.horizon)
        if self.trees is not None and self.inputs is not None and len(levels):
            series = np.minimum(rows.series, len(self.steps) - 1)  # it has no share in an added series
            past = [self.states[series], *(each[series, rows.period % each.shape[1]] for each in self.phases)]
            asked = self.inputs.rows(calendar, rows, self.tasks[series], past)
            levels = levels + self.steps[series] * self.trees.predict(asked)
        return super().means(calendar, rows, levels)
