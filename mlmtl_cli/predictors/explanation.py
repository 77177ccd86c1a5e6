"""The additive models from which a fit's effects are read."""

from dataclasses import dataclass

from mlmtl_cli.core.stored import Stored
from mlmtl_cli.predictors.additive import Additive
from mlmtl_cli.predictors.blend import Link


@dataclass(frozen=True, eq=False)
class Explanation(Stored):
    kind = "explanation"

    models: tuple[Additive, ...]  # for each target, or each of three or more classes; none has an interaction
    link: Link | None = None  # from their scores to y, if the fit chose a likelihood of its own
