"""Claims judged against stored trials."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum
from itertools import pairwise, product

import pandas as pd

from mlmtl_cli.experiment.claims import Claim
from mlmtl_cli.experiment.metrics import HIGHER_IS_BETTER
from mlmtl_cli.experiment.report.layout import number, p_text
from mlmtl_cli.experiment.report.results import Results, metric_name, sign
from mlmtl_cli.experiment.report.statistics import LEVEL, paired_t


class Verdict(StrEnum):
    HOLDS = "holds"
    FAILS = "does not hold"
    UNTESTABLE = "not testable here"


@dataclass(frozen=True)
class Finding:
    verdict: Verdict
    evidence: str  # our figure, or why there is none


@dataclass(frozen=True)
class _Comparison:
    passed: bool
    room: float  # the comparison with the least is quoted
    text: str
    size: str = ""


class _Untestable(Exception):
    """The stored trials cannot decide the claim."""


def judge(claim: Claim, results: Results, runs: Mapping[str, Results]) -> Finding:
    """`runs` are the report's runs by spec name, for claims that span two."""
    if claim.untestable is not None:
        return Finding(Verdict.UNTESTABLE, claim.untestable)
    checks = {"order": _order, "tied": _tied, "value": _value, "growth": _growth}
    try:
        scope = _Scope(claim, results)
        comparisons = list(_gain(scope, runs) if claim.gain else checks[claim.check](scope))
    except _Untestable as reason:
        return Finding(Verdict.UNTESTABLE, str(reason))
    failed = [comparison for comparison in comparisons if not comparison.passed]
    holds = 2 * len(failed) < len(comparisons) if claim.mostly else not failed
    evidence = min(failed or comparisons, key=lambda comparison: comparison.room).text + "."
    if len(comparisons) > 1:
        missed = dict.fromkeys(comparison.size for comparison in failed)
        partly = 0 < len(missed) < len({comparison.size for comparison in comparisons})
        tally = f"Met in {len(comparisons) - len(failed)} of {len(comparisons)} comparisons"
        where = f"; missed at {', '.join(missed)}" if partly else ""
        evidence = f"{tally}{where}. {'Worst' if failed else 'Closest'}: {evidence}"
    evidence = evidence[0].upper() + evidence[1:]
    if scope.failures:
        evidence += " Failed trials are left out."
    return Finding(Verdict.HOLDS if holds else Verdict.FAILS, evidence)


class _Scope:
    """The scores to which a claim applies."""

    def __init__(self, claim: Claim, results: Results) -> None:
        self.claim, self.results, self.failures = claim, results, False
        self.metrics = [
            self._find("metric", name, results.metrics) for name in claim.metric or results.metrics[:1]
        ]
        self.variants = (
            results.variants
            if claim.variant is None
            else [self._find("variant", claim.variant, results.variants)]
        )
        self.labels = {label: self._find("method", label, list(results.methods)) for label in claim.labels}
        for size in [*(claim.sizes or ()), *(claim.at or {}).values()]:
            if size not in results.sizes:
                raise _Untestable(f"The run of {results.name} has no {results.size_text(size)}.")
        low, high = claim.from_size or 0, math.inf if claim.below_size is None else claim.below_size
        self.sizes = [size for size in claim.sizes or results.sizes if low <= size < high]
        if not self.sizes:
            raise _Untestable(f"The run of {results.name} has no size in the claim's range.")

    def _find(self, kind: str, name: str, known: list[str]) -> str:
        for candidate in sorted(known, key=lambda candidate: candidate != name):
            if candidate.casefold() == name.casefold():
                return candidate
        raise _Untestable(f"The run of {self.results.name} has no {kind} {name}.")

    def cells(self) -> Iterator[tuple[str, str, float]]:
        return product(self.metrics, self.variants, self.sizes)

    def scores(self, metric: str, variant: str, size: float, *labels: str) -> list[pd.Series]:
        """Each label's scores, over the trials in which all of them succeeded."""
        scores = self.results.scores(metric, variant, size)[[self.labels[label] for label in labels]]
        complete = scores.dropna()
        self.failures |= len(complete) < len(scores)
        if complete.empty:
            raise _Untestable(f"No trial scored {' and '.join(labels)} at {self.results.size_text(size)}.")
        return [complete[column] for column in complete]

    def place(self, metric: str, variant: str, size: float | None = None) -> str:
        sized = "" if size is None else f"at {self.results.size_text(size)}"
        return " ".join(filter(None, [metric_name(metric), sized, variant and f"({variant})"]))


def _order(scope: _Scope) -> Iterator[_Comparison]:
    claim, size_text = scope.claim, scope.results.size_text
    pairs = [pair for groups in pairwise(claim.order or ()) for pair in product(*groups)]
    if claim.at is None:
        for (metric, variant, size), (first, second) in product(scope.cells(), pairs):
            scores = scope.scores(metric, variant, size, first, second)
            yield _ahead(
                claim, metric, scope.place(metric, variant, size), (first, second), scores, size_text(size)
            )
        return
    for metric, variant, pair in product(scope.metrics, scope.variants, pairs):
        scores = [scope.scores(metric, variant, claim.at[label], label)[0] for label in pair]
        first, second = (f"{label} at {size_text(claim.at[label])}:" for label in pair)
        yield _ahead(claim, metric, scope.place(metric, variant), (first, second), scores)


def _ahead(
    claim: Claim, metric: str, place: str, names: tuple[str, str], scores: list[pd.Series], size: str = ""
) -> _Comparison:
    first, second = (float(column.mean()) for column in scores)
    lead = sign(metric) * (second - first) / (abs(second) or 1e-300)
    passed = lead >= -claim.slack if claim.slack is not None else lead > 0 and lead >= (claim.margin or 0)
    remark, room = f"{_percent(abs(lead))} {'ahead' if lead >= 0 else 'behind'}", lead
    if claim.p is not None:
        p = _p(*scores)
        passed, remark, room = passed and p < claim.p, f"{remark}, {p_text(p)}", -p if lead > 0 else lead - 1
    return _Comparison(passed, room, f"{place}, {_versus(names, first, second)} ({remark})", size)


def _tied(scope: _Scope) -> Iterator[_Comparison]:
    first, second = scope.claim.labels
    for cell in scope.cells():
        scores = scope.scores(*cell, first, second)
        p = _p(*scores)
        versus = _versus((first, second), scores[0].mean(), scores[1].mean())
        text = f"{scope.place(*cell)}, {versus} ({p_text(p)})"
        yield _Comparison(p >= (scope.claim.p or LEVEL), p, text, scope.results.size_text(cell[2]))


def _value(scope: _Scope) -> Iterator[_Comparison]:
    claim = scope.claim
    low = -math.inf if claim.at_least is None else claim.at_least
    high = math.inf if claim.at_most is None else claim.at_most
    for cell, label in product(scope.cells(), claim.labels):
        mean = float(scope.scores(*cell, label)[0].mean())
        room = min(mean - low, high - mean)
        text = f"{scope.place(*cell)}, {label} {number(mean)}"
        yield _Comparison(room >= 0, room, text, scope.results.size_text(cell[2]))


def _growth(scope: _Scope) -> Iterator[_Comparison]:
    ends = min(scope.sizes), max(scope.sizes)
    if ends[0] == ends[1]:
        raise _Untestable("Growth needs two sizes.")
    span = " to ".join(map(scope.results.size_text, ends))
    labels = scope.claim.labels
    for metric, variant in product(scope.metrics, scope.variants):
        small, large = (scope.scores(metric, variant, size, *labels) for size in ends)
        first, second = (after.mean() / before.mean() for before, after in zip(small, large, strict=True))
        factors = f"{labels[0]} × {first:.3g} against {labels[1]} × {second:.3g}"
        text = f"{scope.place(metric, variant)} from {span}, {factors}"
        yield _Comparison(first < second, second - first, text)


def _gain(scope: _Scope, runs: Mapping[str, Results]) -> Iterator[_Comparison]:
    claim = scope.claim
    if claim.exceeds is None or claim.exceeds not in runs:
        raise _Untestable(f"It also needs a run of {claim.exceeds}.")
    other = runs[claim.exceeds]
    # The claim's metric, variant and sizes are this spec's. The other run gives its first metric and variant.
    there = _Scope(claim.model_copy(update=_WHOLE_RUN | {"variant": other.variants[0]}), other)
    gains = _error_removed(scope), _error_removed(there)
    scope.failures |= there.failures
    first, second = claim.labels
    text = (
        f"Averaged over sizes, {first} removes {_percent(gains[0])} of the error of {second} here "
        f"({metric_name(scope.metrics[0])}), and {_percent(gains[1])} in {other.name} "
        f"({metric_name(there.metrics[0])})"
    )
    yield _Comparison(gains[0] > max(gains[1], 0), 0, text)


_WHOLE_RUN = dict.fromkeys(("metric", "sizes", "from_size", "below_size"))


def _error_removed(scope: _Scope) -> float:
    shares = []
    for cell in scope.cells():
        means = (float(scores.mean()) for scores in scope.scores(*cell, *scope.claim.labels))
        first, second = (1 - mean if cell[0] in HIGHER_IS_BETTER else mean for mean in means)
        shares.append(1 - first / second if second else 0.0)
    return sum(shares) / len(shares)


def _p(first: pd.Series, second: pd.Series) -> float:
    if len(first) < 2:
        raise _Untestable("A paired test needs at least two trials.")
    return float(paired_t(first.to_numpy(), second.to_numpy())[2])


def _versus(names: tuple[str, str], first: float, second: float) -> str:
    return f"{names[0]} {number(first)} against {names[1]} {number(second)}"


def _percent(share: float) -> str:
    return f"{100 * share:.{0 if abs(share) >= 0.995 else 1 if abs(share) >= 0.001 else 3}f}%"
