from collections.abc import Callable
from dataclasses import dataclass, field

from mlmtl_cli.core.arrays import Floats
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.likelihoods import Likelihood, Squared

HolidayDates = tuple[tuple[int, ...], ...]  # for each holiday, its days since 1970


@dataclass(frozen=True)
class Context:
    """What holds for a whole fit, whatever the parameters."""

    likelihood: Likelihood = field(default_factory=Squared)
    seed: int = 0
    intercept: bool = False  # x is standardised and ends in a constant column; a numeric y is standardised
    rough: bool = False  # the fit is one of many in a search, so less precision will do
    criterion: Callable[[Dataset, Floats], float] | None = None  # validation error of scores; lower is better
    unlabelled: Dataset | None = None  # the rows to predict, without targets, for transductive methods alone
    open_likelihood: bool = False  # the user named none for a numeric target, so `auto` may choose another
    assesses: bool = True  # the caller wants held-out errors even of a method that tunes nothing
    holidays: HolidayDates = ()  # that the user named for a forecast
    traces: bool = False  # the history of a full fit lists every iteration, even where that costs time
