"""What an experiment is. `loading` builds a Spec, and checks what spans several keys."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PositiveInt, PrivateAttr, SerializeAsAny

from mlmtl_cli.core.likelihoods import LIKELIHOODS
from mlmtl_cli.experiment.claims import Claim, FigureOptions
from mlmtl_cli.experiment.datasets.sources.base import Source
from mlmtl_cli.experiment.sections import Guessed, Section
from mlmtl_cli.methods.base import Method, Params
from mlmtl_cli.validation.metrics import Metric

MAX_RESULTS = 1_000_000  # variants × sizes × trials × methods
MAX_GRID = 10_000  # combinations for one method
MAX_SWEEP = 200  # values
INHERITED = ("ranks", "penalty")  # top-level keys that methods take up
TUNE = "tune"  # as the value of one of those: leave it to the method's own search


def _distinct(values: tuple[Any, ...]) -> tuple[Any, ...]:
    if len(set(map(repr, values))) < len(values):
        raise ValueError("a value is listed twice. Keep one")
    return values


def _one_key(sweep: dict[str, Any]) -> dict[str, Any]:
    if len(sweep) > 1:
        raise ValueError("a sweep has one key. Use `variants` or labelled methods for a second")
    return sweep


def _whole_as_int(size: float) -> float:
    return int(size) if size == int(size) else size


Size = Annotated[int | float, Field(gt=0, lt=1e15), AfterValidator(_whole_as_int)]
Loss: Any = Literal["auto", *LIKELIHOODS]
SweptValues = Annotated[
    tuple[Guessed, ...], Field(min_length=1, max_length=MAX_SWEEP), AfterValidator(_distinct)
]


class MethodEntry(BaseModel):
    """A method as one spec uses it. Its parameters are the extra fields."""

    model_config = ConfigDict(extra="allow", frozen=True)

    name: str
    label: str
    in_figure: bool = True

    def settings(self, method: Method) -> tuple[Params, dict[str, list[Any]]]:
        """The fixed parameters, and the grids."""
        given = {
            name: value
            for name, value in (self.model_extra or {}).items()
            if not (name in INHERITED and value == TUNE)
        }
        grids = {name: value for name, value in given.items() if isinstance(value, list)}
        return {name: value for name, value in given.items() if name not in grids}, grids


class Timing(Section):
    """Time each method on tensors with every mode of size P, instead of scoring it."""

    dims: Annotated[tuple[PositiveInt, ...], AfterValidator(_distinct)] = Field(min_length=1)
    paper_seconds: dict[str, dict[int, float]] = {}  # method → P → seconds


class Convergence(Section):
    """Follow each method's objective over time, beside its algorithm as published, instead of scoring it."""

    seconds: float = Field(2.0, gt=0, le=3600)  # a published algorithm is stopped after this long


class Spec(Section):
    name: str = Field("experiment", min_length=1)
    title: str = ""
    note: str = ""
    seed: int = Field(0, ge=0, lt=2**63)
    trials: PositiveInt = 10
    sizes: Annotated[tuple[Size, ...], AfterValidator(_distinct)] = Field(min_length=1)
    data: SerializeAsAny[Source]
    variants: dict[str, SerializeAsAny[Source]] = {}
    methods: tuple[MethodEntry, ...]
    sweep: Annotated[dict[str, SweptValues], AfterValidator(_one_key)] = {}
    ranks: Guessed = None
    penalty: Guessed = None
    metrics: Annotated[tuple[Metric, ...], AfterValidator(_distinct)] = Field(("mse",), min_length=1)
    average: Literal["rows", "tasks"] = "rows"
    loss: Loss = "squared"
    refit: bool = False
    breakdown: bool = False
    timing: Timing | None = None
    convergence: Convergence | None = None
    figure: FigureOptions = FigureOptions.model_validate({})
    claims: tuple[Claim, ...] = ()
    quick: dict[str, Guessed] = {}

    _points: tuple["Spec", ...] = PrivateAttr(())

    def with_points(self, points: Sequence["Spec"]) -> "Spec":
        copy = self.model_copy()
        copy._points = tuple(points)
        return copy

    @property
    def points(self) -> tuple["Spec", ...]:
        """This spec at each of `swept_values`."""
        return self._points or (self,)

    @property
    def swept_values(self) -> tuple[Any, ...]:
        return next(iter(self.sweep.values()), (None,))

    @property
    def sources(self) -> dict[str, Source]:
        """The data of each block of trials."""
        return self.variants or {"": self.data}
