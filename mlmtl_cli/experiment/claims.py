"""What a spec says about its report: the claims to judge and how to draw the figure.

Neither has any bearing on the trials. docs/claims.md describes both.
"""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from mlmtl_cli.experiment.sections import Guessed, Section

# check → the keys that only refine it
CHECKS = {
    "order": {"p", "margin", "slack", "mostly", "at"},
    "not_behind": {"p", "at"},
    "tied": {"p"},
    "value": {"at_least", "at_most"},
    "growth": set[str](),
    "gain": {"exceeds"},
    "untestable": set[str](),
}


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


Labels = Annotated[list[str], BeforeValidator(_listed), Field(min_length=1)]
Pair = Annotated[list[str], Field(min_length=2, max_length=2)]


class FigureOptions(Section):
    floor: float | None = None  # plot the excess over this score, on a log axis
    reference: float | None = None  # draw a line at this score, such as the variance of the noise
    metric: str | None = None  # plot this in place of the first metric; may be a part, as in mse:new_level
    log_x: bool = False
    log_y: bool = False
    zoom: int | None = Field(None, ge=1)  # fit the axis to this many best methods; default: all but outliers
    bare: bool = False  # no title and no footnote, for a figure that gets a caption
    width: float | None = Field(None, ge=2, le=30)  # inches
    math: bool = False  # text between dollar signs is mathematics
    x_label: str | None = None
    y_label: str | None = None


class Claim(Section):
    """A statement, and exactly one check that decides it. Methods go by their labels."""

    says: str
    source: str = ""  # who published the claim; without one it is a question of the spec's author
    headline: bool = False  # the page opens with it

    order: list[Labels] | None = Field(None, min_length=2)  # groups of methods, best first
    not_behind: list[Labels] | None = Field(None, min_length=2)  # as `order`, but a tie will do
    tied: Pair | None = None  # no significant difference
    value: Labels | None = None  # means within bounds
    growth: Pair | None = None  # from the smallest size to the largest, the first grows by the lower factor
    gain: Pair | None = None  # the first removes more of the second's error here than in the spec `exceeds`
    untestable: str | None = None  # the reason

    p: float | None = Field(None, gt=0, lt=1)  # the level of a two-sided paired t-test
    margin: float | None = Field(None, ge=0)  # ahead by at least this share
    slack: float | None = Field(None, ge=0)  # behind by at most this share
    mostly: bool = False  # more than half of the comparisons will do
    at: dict[str, float] | None = None  # label → the size at which it is taken
    at_least: float | None = None
    at_most: float | None = None
    exceeds: str | None = None

    # Where the check applies. The default is the first metric, every variant and every size.
    metric: Labels | None = None
    variant: str | None = None
    sizes: list[float] | None = None
    from_size: float | None = None
    below_size: float | None = None
    values: list[Guessed] | None = None  # of the sweep

    @property
    def is_published(self) -> bool:
        return bool(self.source) and not self.source.lower().startswith(("our ", "my "))

    @property
    def check(self) -> str:
        return next(name for name in CHECKS if getattr(self, name) is not None)

    @property
    def groups(self) -> list[list[str]]:
        return self.order or self.not_behind or [self.tied or self.value or self.growth or self.gain or []]

    @property
    def labels(self) -> list[str]:
        return [label for group in self.groups for label in group]

    @model_validator(mode="after")
    def _has_one_complete_check(self) -> Self:
        given = {name for name, value in self if value is not None and value is not False}
        if len(given & set(CHECKS)) != 1:
            raise ValueError(f"a claim needs exactly one of {', '.join(CHECKS)}")
        if stray := given & set().union(*CHECKS.values()) - CHECKS[self.check]:
            raise ValueError(f"{min(stray)} does not go with {self.check}. Remove it")
        if self.check in ("value", "gain") and not given & CHECKS[self.check]:
            raise ValueError(f"{self.check} needs {' or '.join(sorted(CHECKS[self.check]))}")
        if "slack" in given and given & {"p", "margin"}:
            raise ValueError("slack lets a method be behind, so it goes with neither p nor margin")
        if self.at is not None and (set(self.at) != set(self.labels) or "p" in given):
            raise ValueError(f"at needs a size for every method in {self.check}, and cannot go with p")
        if len({label.casefold() for label in self.labels}) < len(self.labels):
            raise ValueError("a claim names each method once")
        return self
