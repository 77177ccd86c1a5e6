"""Claims judged against stored trials."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from itertools import pairwise, product

import numpy as np
import pandas as pd
from scipy.special import stdtr

from mlmtl_cli.experiment.claims import Claim
from mlmtl_cli.experiment.report.layout import number, p_text
from mlmtl_cli.experiment.report.results import Condition, Results, metric_name, sign
from mlmtl_cli.experiment.report.statistics import LEVEL, holm, paired_t


class Verdict(StrEnum):
    HOLDS = "holds"
    FAILS = "does not hold"
    INCONCLUSIVE = "inconclusive"
    UNTESTABLE = "not testable here"


@dataclass(frozen=True)
class Finding:
    verdict: Verdict
    evidence: str  # our figure, or why there is none


@dataclass(frozen=True)
class _Comparison:
    agrees: bool  # the means are on the claim's side
    p: float  # of being on their side by chance; 0 if the claim has its own test, NaN if none can tell
    room: float  # the comparison with the least is quoted
    text: str
    where: str = ""


class _Untestable(Exception):
    """The stored trials lack what the claim is about."""


def judge(claim: Claim, results: Results, runs: Mapping[str, Results]) -> Finding:
    """`runs` are the report's runs by spec name, for claims that span two."""
    if claim.untestable is not None:
        return Finding(Verdict.UNTESTABLE, claim.untestable)
    checks = {"order": _order, "not_behind": _order, "tied": _tied, "value": _value, "growth": _growth}
    try:
        scope = _Scope(claim, results)
        comparisons = list(_gain(scope, runs) if claim.gain else checks[claim.check](scope))
    except _Untestable as reason:
        return Finding(Verdict.UNTESTABLE, str(reason))
    # Every comparison must be met, so that needs no correction. One miss refutes, so a miss needs one.
    corrected = holm(np.array([comparison.p for comparison in comparisons]))
    met: list[_Comparison] = []
    missed: list[_Comparison] = []
    undecided: list[_Comparison] = []
    for comparison, p in zip(comparisons, corrected, strict=True):
        if comparison.agrees:
            (met if comparison.p < LEVEL else undecided).append(comparison)
        else:
            (missed if p < LEVEL else undecided).append(comparison)
    needed = len(comparisons) // 2 + 1 if claim.mostly else len(comparisons)
    if len(met) >= needed:
        verdict, quoted = Verdict.HOLDS, missed or undecided or met
    elif len(met) + len(undecided) < needed:
        verdict, quoted = Verdict.FAILS, missed
    else:
        verdict, quoted = Verdict.INCONCLUSIVE, undecided
    evidence = min(quoted, key=lambda comparison: comparison.room).text + "."
    if len(comparisons) > 1:
        places = dict.fromkeys(comparison.where for comparison in missed)
        partly = 0 < len(places) < len({comparison.where for comparison in comparisons})
        tally = [f"Met in {len(met)} of {len(comparisons)} comparisons"]
        tally += [f"{len(undecided)} undecided"] * bool(undecided)
        tally += [f"{len(missed)} missed" + f" at {', '.join(places)}" * partly] * bool(missed)
        evidence = f"{'; '.join(tally)}. {'Closest' if quoted is met else 'Worst'}: {evidence}"
    remarks = [f"Only the variant {scope.variants[0]} is judged."] * (scope.variants != results.variants)
    remarks += ["Failed trials are left out."] * scope.failures
    return Finding(verdict, " ".join([evidence[0].upper() + evidence[1:], *remarks]))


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
        swept = list(results.positions)
        self.swept = [self._find("swept value", str(value), swept) for value in claim.values or ()] or swept

    def _find(self, kind: str, name: str, known: list[str]) -> str:
        for candidate in sorted(known, key=lambda candidate: candidate != name):
            if candidate.casefold() == name.casefold():
                return candidate
        raise _Untestable(f"The run of {self.results.name} has no {kind} {name}.")

    def cells(self, sizes: list[float] | None = None) -> Iterator[tuple[str, Condition]]:
        conditions = product(self.variants, sizes or self.sizes, self.swept)
        return product(self.metrics, map(Condition._make, conditions))

    def scores(self, metric: str, *columns: tuple[str, Condition]) -> list[pd.Series]:
        """The scores of each label under its condition, over the trials in which all of them succeeded."""
        scores = pd.concat(
            [self.results.scores(metric, at)[self.labels[label]] for label, at in columns],
            axis=1,
            ignore_index=True,
        )
        complete = scores.dropna()
        self.failures |= len(complete) < len(scores)
        if complete.empty:
            labels = " and ".join(dict(columns))
            raise _Untestable(f"No trial scored {labels} at {self.results.position_text(columns[0][1])}.")
        return [complete[column] for column in complete]

    def centre(self, scores: pd.Series) -> float:
        """The figure that the table shows."""
        return float(scores.mean() if self.results.kind == "trials" else scores.median())

    def p(self, first: pd.Series, second: pd.Series | float) -> float:
        return float(paired_t(first.to_numpy(), np.asarray(second), self.results.independent_trials)[2])

    def place(self, metric: str, condition: Condition, sized: bool = True) -> str:
        results = self.results
        at = [results.size_text(condition.size)] * sized + [results.position_text(condition)] * bool(
            results.sweep
        )
        variant = condition.variant and f" ({condition.variant})"
        return f"{metric_name(metric)}{' at ' * bool(at)}{', '.join(at)}{variant}"


def _order(scope: _Scope) -> Iterator[_Comparison]:
    claim, results = scope.claim, scope.results
    pairs = [pair for groups in pairwise(claim.groups) for pair in product(*groups)]
    for (metric, condition), pair in product(scope.cells(claim.at and scope.sizes[:1]), pairs):  # type: ignore[arg-type]
        sizes = claim.at or dict.fromkeys(pair, condition.size)
        scores = scope.scores(metric, *((label, condition._replace(size=sizes[label])) for label in pair))
        names = [label + f" at {results.size_text(sizes[label])}:" * bool(claim.at) for label in pair]
        comparison = _ahead(scope, metric, names, *scores)
        yield replace(
            comparison,
            text=f"{scope.place(metric, condition, not claim.at)}, {comparison.text}",
            where="" if claim.at else results.position_text(condition),
        )


def _ahead(scope: _Scope, metric: str, names: list[str], first: pd.Series, second: pd.Series) -> _Comparison:
    claim, centres = scope.claim, (scope.centre(first), scope.centre(second))
    lead = sign(metric) * (centres[1] - centres[0]) / (abs(centres[1]) or 1e-300)
    needed = claim.margin or -(claim.slack or 0)
    agrees = lead > needed
    text = f"{_versus(names, *centres)} ({_percent(abs(lead))} {'ahead' if lead >= 0 else 'behind'}"
    if sign(metric) < 0 and centres[1] * (1 + needed) > 1:
        return _Comparison(False, math.nan, lead, f"{text}; no score can be {needed:.0%} higher)")
    if claim.not_behind:
        p = _stated_test(scope, first, second)
        return _Comparison(lead >= 0 or p >= (claim.p or LEVEL), 0, lead, f"{text}, {p_text(p)})")
    if claim.p is not None:
        p = _stated_test(scope, first, second)
        return _Comparison(agrees and p < claim.p, 0, -p if lead > 0 else lead - 1, f"{text}, {p_text(p)})")
    p = scope.p(first, second * (1 - sign(metric) * needed))
    return _Comparison(agrees, p, lead, f"{text}{'' if needed else _chance(p)})")


def _tied(scope: _Scope) -> Iterator[_Comparison]:
    labels = scope.claim.labels
    for metric, condition in scope.cells():
        scores = scope.scores(metric, *((label, condition) for label in labels))
        p = _stated_test(scope, *scores)
        text = (
            f"{scope.place(metric, condition)}, {_versus(labels, *map(scope.centre, scores))} ({p_text(p)})"
        )
        yield _Comparison(p >= (scope.claim.p or LEVEL), 0, p, text, scope.results.position_text(condition))


def _value(scope: _Scope) -> Iterator[_Comparison]:
    claim = scope.claim
    low = -math.inf if claim.at_least is None else claim.at_least
    high = math.inf if claim.at_most is None else claim.at_most
    for (metric, condition), label in product(scope.cells(), claim.labels):
        (scores,) = scope.scores(metric, (label, condition))
        mean = scope.centre(scores)
        room, bound = min((mean - low, low), (high - mean, high))
        text = f"{scope.place(metric, condition)}, {label} {number(mean)} ± {number(scores.sem(), mean)}"
        where = scope.results.position_text(condition)
        yield _Comparison(room >= 0, scope.p(scores, bound), room, text, where)


def _growth(scope: _Scope) -> Iterator[_Comparison]:
    ends = min(scope.sizes), max(scope.sizes)
    if ends[0] == ends[1]:
        raise _Untestable("Growth needs two sizes.")
    span = " to ".join(map(scope.results.size_text, ends))
    labels = scope.claim.labels
    for metric, condition in scope.cells(scope.sizes[:1]):
        scores = scope.scores(
            metric, *((label, condition._replace(size=end)) for label in labels for end in ends)
        )
        pairs = scores[:2], scores[2:]
        first, second = (scope.centre(large) / scope.centre(small) for small, large in pairs)
        p = scope.p(*(large / small for small, large in pairs))
        factors = f"{labels[0]} × {first:.3g} against {labels[1]} × {second:.3g}"
        text = f"{scope.place(metric, condition, sized=False)} from {span}, {factors}{_chance(p)}"
        yield _Comparison(first < second, p, second - first, text)


def _gain(scope: _Scope, runs: Mapping[str, Results]) -> Iterator[_Comparison]:
    claim = scope.claim
    if claim.exceeds is None or claim.exceeds not in runs:
        raise _Untestable(f"It also needs a run of {claim.exceeds}.")
    other = runs[claim.exceeds]
    # The claim's metric, variant and sizes are this spec's. The other run gives its first metric and variant.
    there = _Scope(claim.model_copy(update=_WHOLE_RUN | {"variant": other.variants[0]}), other)
    gains = _error_removed(scope), _error_removed(there)
    scope.failures |= there.failures
    means = gains[0].mean(), gains[1].mean()
    with np.errstate(divide="ignore", invalid="ignore"):  # the two runs' trials are not paired
        t = np.float64(means[0] - max(means[1], 0)) / np.hypot(gains[0].sem(), gains[1].sem())
    p = float(2 * stdtr(min(map(len, gains)) - 1, -abs(t)))
    first, second = claim.labels
    text = (
        f"Averaged over sizes, {first} removes {_percent(means[0])} of the error of {second} here "
        f"({metric_name(scope.metrics[0])}), and {_percent(means[1])} in {other.name} "
        f"({metric_name(there.metrics[0])}){_chance(p)}"
    )
    yield _Comparison(t > 0, p, 0, text)


_WHOLE_RUN = dict.fromkeys(("metric", "sizes", "from_size", "below_size", "values"))


def _error_removed(scope: _Scope) -> pd.Series:
    """For each trial, as a share of the second method's mean error."""
    shares = []
    for metric, condition in scope.cells():
        first, second = scope.scores(metric, *((label, condition) for label in scope.claim.labels))
        error = second.mean() if sign(metric) > 0 else 1 - second.mean()
        shares.append(sign(metric) * (second - first) / (error or math.inf))
    return pd.concat(shares, axis=1).mean(axis=1)


def _stated_test(scope: _Scope, first: pd.Series, second: pd.Series) -> float:
    if len(first) < 2:
        raise _Untestable("A paired test needs at least two trials.")
    return scope.p(first, second)


def _chance(p: float) -> str:
    return ", in one trial" if math.isnan(p) else f", {p_text(p)}"


def _versus(names: list[str], first: float, second: float) -> str:
    return f"{names[0]} {number(first)} against {names[1]} {number(second)}"


def _percent(share: float) -> str:
    return f"{100 * share:.{0 if abs(share) >= 0.995 else 1 if abs(share) >= 0.001 else 3}f}%"
