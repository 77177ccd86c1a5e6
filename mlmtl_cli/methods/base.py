"""What a named method is: its parameters, how it searches them, and how it fits."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING, Any

import numpy as np

from mlmtl_cli.core.arrays import Floats
from mlmtl_cli.core.dataset import Dataset, Sample
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.core.likelihoods import LIKELIHOODS, Likelihood, Squared
from mlmtl_cli.predictors import Predictor
from mlmtl_cli.solvers.result import Fit
from mlmtl_cli.validation.splits import Plan

if TYPE_CHECKING:
    from mlmtl_cli.methods.tuning import Search

Params = Mapping[str, Any]


class Family(StrEnum):
    PAPER = "paper"  # Romera-Paredes et al. (2013)
    POSTER = "poster"  # Lu et al. (2017), with its baselines
    BASELINE = "baseline"
    RELATED = "related"  # other published tensor methods
    OURS = "ours"
    USER = "user"


@dataclass(frozen=True)
class Parameter:
    summary: str
    parse: Callable[[Any], Any]  # the checked value; raises ValueError saying what is expected
    per_mode: bool = False  # one value may be a list, feature mode first; a grid is then a list of lists


def number(low: float = 0.0) -> Callable[[Any], float]:
    def parse(value: Any) -> float:
        if (
            isinstance(value, bool)
            or not isinstance(value, int | float | np.number)
            or not low <= value < np.inf
        ):
            raise ValueError(f"expected a number of at least {low:g}, not {value!r}")
        return float(value)

    return parse


def whole(low: int = 1) -> Callable[[Any], int]:
    def parse(value: Any) -> int:
        if number(low)(value) % 1:
            raise ValueError(f"expected a whole number, not {value!r}")
        return int(value)

    return parse


def choice(*options: Any) -> Callable[[Any], Any]:
    def parse(value: Any) -> Any:
        folded = value.lower() if isinstance(value, str) else value
        if folded not in options:
            raise ValueError(
                f"expected one of {', '.join(str(option).lower() for option in options)}, not {value!r}"
            )
        return folded

    return parse


def for_each_mode(parse: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda value: (
        tuple(map(parse, value)) if isinstance(value, list | tuple | np.ndarray) else parse(value)
    )


@dataclass(frozen=True)
class Context:
    """What holds for a whole fit, whatever the parameters."""

    likelihood: Likelihood = field(default_factory=Squared)
    seed: int = 0
    intercept: bool = False  # x is standardised and ends in a constant column; a numeric y is standardised
    rough: bool = False  # the fit is one of many in a search, so less precision will do
    criterion: Callable[[Dataset, Floats], float] | None = None  # validation error of scores; lower is better
    unlabelled: Dataset | None = (
        None  # the rows to be predicted, their targets zeroed, for transductive methods
    )
    open_likelihood: bool = False  # the user named none for a numeric target, so `auto` may choose another


@dataclass(frozen=True, eq=False)
class Trained:
    fit: Fit
    params: Params
    validation: float | None = None  # the held-out error of `params`, if anything was tuned
    held_out: tuple[Fit, ...] = field(default=(), repr=False)  # the fits of `params`, one for each holdout


class Method:
    name: str
    summary: str
    family: Family
    parameters: Mapping[str, Parameter] = {}
    likelihoods: tuple[type[Likelihood], ...] = (Squared,)  # with their subclasses
    needs_rows: bool = True  # if not, under squared loss `fit` accepts TaskStats and reads only `data.stats`
    streams: bool = False  # statistics and a sample of rows will do, unless groups or times relate the rows
    takes_views: bool = False
    takes_categories: bool = False  # a feature of many categories comes as codes, and not as indicators
    transfers: bool = False  # predicts a task without rows from what its levels learned elsewhere
    extends: bool = False
    iterative: bool = True  # a rough fit differs from a full one

    @property
    def losses(self) -> tuple[str, ...]:
        """The names of the likelihoods that it takes."""
        return tuple(name for name, likelihood in LIKELIHOODS.items() if self.takes(likelihood))

    def takes(self, likelihood: Likelihood) -> bool:
        return isinstance(likelihood, self.likelihoods)

    def search(self, search: "Search") -> None:
        """Steer the search through the parameters that the caller left open."""

    def fit(self, data: Any, params: Params, context: Context, warm: Fit | None = None) -> Fit:
        """Fit a Sample (a Dataset if `needs_rows`). `warm` has the same shape, but maybe other rows."""
        raise NotImplementedError

    def train(self, plan: Plan, fixed: Params, grids: Mapping[str, list[Any]], context: Context) -> Trained:
        """Tune what is not `fixed`, over `grids` where given, and fit `plan.final`."""
        from mlmtl_cli.methods.tuning import tune

        return tune(self, plan, fixed, grids, context)

    def extend(self, predictor: Any, data: Dataset, params: Params, context: Context) -> Predictor:
        """Learn the levels that `data.shape` adds at the end of each mode; change no other prediction."""
        raise NotImplementedError

    def check_params(self, params: Params, modes: int) -> None:
        """Raise ValueError if parsed `params` do not suit `modes` task modes."""
        for name, value in params.items():
            if isinstance(value, tuple) and self.parameters[name].per_mode and len(value) != modes + 1:
                raise ValueError(
                    f"{name} lists {len(value)} values, but there are {modes + 1} modes: the features, then "
                    f"{modes} task mode(s). Give one value for each, or one number for all"
                )

    def check(self, data: Sample, context: Context) -> None:
        """Raise InputError, before any work, if this method cannot fit `data`."""
        if not self.takes(context.likelihood):
            raise InputError(
                f"{self.name} has no {context.likelihood.name} loss. Use {' or '.join(self.losses)} loss, "
                "or another method; `mlmtl methods` lists the losses of each."
            )
        if isinstance(data, Dataset) and data.views and not self.takes_views:
            raise InputError(
                f"{self.name} does not take views. Use mfm-bayes, or give the columns as features."
            )
