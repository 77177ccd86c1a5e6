"""What a run's jobs share, and how one job is done. This is all that a worker runs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mlmtl_cli.core.errors import FitError, InputError
from mlmtl_cli.experiment.datasets.sources.base import DrawsTrials, Loaded, Split
from mlmtl_cli.experiment.trial import Result, Rules, Trial, trial_seeds
from mlmtl_cli.methods.base import Method
from mlmtl_cli.methods.foreign import Plugin, find_method
from mlmtl_cli.validation.tuning import Grids, Params

if TYPE_CHECKING:
    from mlmtl_cli.experiment.table_trial import TableTrial


class TrialId(NamedTuple):
    variant: str
    point: int  # the position of the swept value
    size: float
    number: int


class Job(NamedTuple):
    trial: TrialId
    labels: tuple[str, ...]


class Contender(NamedTuple):
    name: str
    fixed: Params
    grids: Grids


class Setup(NamedTuple):
    """One variant at one swept value."""

    data: Loaded | DrawsTrials
    rules: Rules
    contenders: Mapping[str, Contender]  # by label


@dataclass(eq=False)
class Workload:
    """Each worker receives it once."""

    setups: Mapping[tuple[str, int], Setup]  # by variant and point
    plugins: tuple[Plugin, ...]
    _latest: "tuple[TrialId, Trial | TableTrial] | None" = field(default=None, init=False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_latest": None}

    def setup(self, identity: TrialId) -> Setup:
        return self.setups[identity.variant, identity.point]

    def method(self, contender: Contender) -> Method:
        return find_method(contender.name, self.plugins)

    def draw(self, identity: TrialId) -> "Trial | TableTrial":
        latest = self._latest
        if latest is None or latest[0] != identity:
            latest = self._latest = None  # frees its rows first
            latest = self._latest = identity, _draw(self.setup(identity), identity)
        return latest[1]

    def run(self, job: Job) -> list[Result]:
        return [self._attempt(job.trial, self.setup(job.trial).contenders[label]) for label in job.labels]

    def _attempt(self, identity: TrialId, contender: Contender) -> Result:
        try:
            return self.draw(identity).run(self.method(contender), contender.fixed, contender.grids)
        except (Exception, SystemExit) as error:  # a user's method may raise anything; the others go on
            kind = "" if isinstance(error, FitError | InputError) else f"{type(error).__name__}: "
            return {"error": " ".join(f"{kind}{error}".split())[:1000] or "failed"}


def _draw(setup: Setup, identity: TrialId) -> "Trial | TableTrial":
    data, rules, _ = setup
    for_rows, for_methods = trial_seeds(rules.seed, identity.number)
    if isinstance(data, DrawsTrials):
        split = data.draw_trial(identity.size, identity.number, rules.seed)
    else:
        split = data.draw(identity.size, np.random.default_rng(for_rows))
    if isinstance(split, Split):
        return Trial(split, rules, int(for_methods.generate_state(1)[0] >> 1))
    from mlmtl_cli.experiment.table_trial import TableTrial  # spares other workers pandas

    return TableTrial(split, rules)
