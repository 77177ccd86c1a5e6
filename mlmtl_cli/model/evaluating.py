"""A model's errors on new rows, beside those that its fit expected."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mlmtl_cli.core.arrays import Floats, Ints
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.core.threads import overlapped, using_cores
from mlmtl_cli.model.drawing import draws
from mlmtl_cli.model.explain.horizons import horizon_lines
from mlmtl_cli.model.explain.wording import aligned, number, paragraph, share, short
from mlmtl_cli.model.fitted import Model, Predictions
from mlmtl_cli.model.predicting import numbered
from mlmtl_cli.tables.encoding.amounts import read_amounts
from mlmtl_cli.tables.encoding.marks import Finding, Marks, Notes
from mlmtl_cli.tables.table import Table
from mlmtl_cli.validation.metrics import STATUS_WORDS, Errors, Outcomes, typical

LEVEL = 0.9  # of the intervals whose coverage is measured
TOLERATED_ERROR, TOLERATED_COVERAGE = 1.25, 0.8  # times the expected error; of rows inside their intervals
TOLERATED_BIAS, SIGMAS = 0.1, 3.0  # of a typical value; the standard errors that are more than chance
DRAWS = 200
WORST_LEVELS, FEWEST_ROWS = 3, 3  # listed for each task column; of a level, unless none has so many


@dataclass(frozen=True, eq=False)
class Evaluation:
    model: Model
    outcomes: Outcomes
    levels: pd.DataFrame  # of each outcome, in each task column
    notes: Notes
    chance: Floats | None  # (2, targets, DRAWS) the targets' weighted sum and the rows covered, if it holds

    def facts(self) -> dict[str, Any]:
        by_target = self.outcomes.by_task(self.model.encoder.roles.targets)
        each = {name: self._errors(outcomes, name) for name, outcomes in by_target.items()}
        verdicts = {name: self._verdict(name, by_target[name], errors) for name, errors in each.items()}
        if not self.model.encoder.is_wide:
            (facts,), ((holds, verdict),) = each.values(), verdicts.values()
        else:
            facts = self._errors(self.outcomes, None) | {"by_target": each}
            name = min(verdicts, key=lambda name: [False, None, True].index(verdicts[name][0]))
            holds, verdict = verdicts[name]
            verdict = "The model holds for every target." if holds else f"{short(name)}: {verdict}"
        return facts | {"worst_levels": self._worst_levels(), "holds": holds, "verdict": verdict}

    def _errors(self, outcomes: Outcomes, target: str | None) -> Errors:
        """`expected` is the typical error of held-out rows at fitting, for the same mix of statuses."""
        known, parts = self.model.record.accuracy.get(target or "", {}), outcomes.by_status()
        by_status = {
            status: part.errors() | {"expected": typical(known[status]) if status in known else None}
            for status, part in parts.items()
        }
        expected, power = [errors["expected"] for errors in by_status.values()], 2 - outcomes.are_log_odds
        overall = None
        if None not in expected:
            weights = [part.row_weights.sum() for part in parts.values()]
            overall = float(np.average(np.array(expected) ** power, weights=weights) ** (1 / power))
        return outcomes.errors() | {"expected": overall, "by_status": by_status}

    def _verdict(self, target: str, outcomes: Outcomes, errors: Errors) -> tuple[bool | None, str]:
        """Whether the model holds, or None if these rows cannot tell, and a sentence that says so."""
        expected, rows = np.full(len(outcomes), np.nan), np.zeros(len(outcomes), dtype=bool)
        for status, own in zip(np.unique(outcomes.status), errors["by_status"].values(), strict=True):
            if own["expected"] is not None:
                rows |= outcomes.status == status
                expected[outcomes.status == status] = own["expected"] ** (2 - outcomes.are_log_odds)
        coverage, (bias_error, doubt) = errors.get("coverage"), self._by_chance(target, outcomes)
        is_biased = abs(errors.get("bias", 0)) > max(
            SIGMAS * bias_error, TOLERATED_BIAS * outcomes.mean(np.abs(outcomes.actual))
        )
        covering = "" if coverage is None else f"its {LEVEL:.0%} intervals cover {coverage:.0%} of the rows"
        misses = coverage is not None and coverage < min(TOLERATED_COVERAGE, LEVEL - doubt)
        side = "high" if errors.get("bias", 0) > 0 else "low"
        leaning = f"predictions are {number(abs(errors['bias']))} too {side} on average" if is_biased else ""
        if not rows.any():
            if misses or is_biased:
                return (
                    False,
                    f"The model no longer holds: {leaning or covering}. Fit it again with the new rows.",
                )
            return None, "The model holds no error to expect of such rows" + f", but {covering}" * bool(
                covering
            ) + "."
        part, promised = outcomes.take(rows), outcomes.take(rows).mean(expected[rows])
        observed = part.mean(part.losses)
        ratio = (observed / max(promised, 1e-300)) ** (1 if part.are_log_odds else 0.5)
        scatter = np.linalg.norm(part.row_weights * (part.losses - observed)) / part.row_weights.sum()
        is_sure = len(part) >= 10 and observed - SIGMAS * scatter > promised
        name = "log loss" if part.are_log_odds else "typical error"
        found = f"its {name} is {number(ratio, 2)} times what the fit expected" + f", and {covering}" * bool(
            covering
        )
        found += f"; {leaning}" * is_biased
        if (
            misses
            or is_biased
            or (ratio > TOLERATED_ERROR and is_sure and (coverage is None or coverage < LEVEL - doubt))
        ):
            return False, f"The model no longer holds: {found}. Fit it again with the new rows."
        if ratio <= TOLERATED_ERROR:
            return True, f"The model still holds: {found}."
        cause = "these rows may just be harder ones" if is_sure else "a few rows make the difference"
        return None, f"It is unclear whether the model still holds: {found}, but {cause}."

    def _by_chance(self, target: str, outcomes: Outcomes) -> tuple[float, float]:
        """The standard error of the bias, and how far coverage may fall by chance.

        Draws show what the rows share, the fit's own error included. Without them, tasks are allowed for.
        """
        if outcomes.are_log_odds:
            return math.inf, 0.0
        weights, misses = (
            outcomes.row_weights / outcomes.row_weights.sum(),
            outcomes.predicted - outcomes.actual,
        )
        alone = np.linalg.norm(weights * (misses - outcomes.mean(misses))) if len(outcomes) > 1 else math.inf
        doubt = (SIGMAS * math.sqrt(LEVEL * (1 - LEVEL) * len(outcomes)) + 1) / len(outcomes)
        if self.chance is None:
            task = (
                self.levels[self.outcomes.task == outcomes.task[0]]
                .assign(all=0)
                .groupby([*self.levels, "all"])
                .ngroup()
            )
            shared = np.linalg.norm(np.bincount(task, weights * misses)) + np.std(misses) / math.sqrt(
                self.model.record.rows
            )
            return float(max(alone, shared)), doubt
        sums, covered = self.chance[:, self.model.encoder.roles.targets.index(target)]
        return float(max(alone, sums.std() / outcomes.row_weights.sum())), max(
            doubt, LEVEL - covered.min() / len(outcomes)
        )

    def _worst_levels(self) -> list[dict[str, Any]]:
        worst = []
        for at, target in enumerate(self.model.encoder.roles.targets):
            rows = self.outcomes.task == at
            outcomes = self.outcomes.take(rows)
            for column, levels in self.levels[rows].items():
                codes, names = pd.factorize(levels, sort=True)
                counts = np.bincount(codes)
                losses = np.bincount(codes, outcomes.row_weights * outcomes.losses) / np.bincount(
                    codes, outcomes.row_weights
                )
                listed = np.flatnonzero(counts >= min(FEWEST_ROWS, counts.max(initial=0)))
                for code in listed[np.argsort(-losses[listed], kind="stable")][
                    : min(WORST_LEVELS, len(names) - 1)
                ]:
                    own = outcomes.take(codes == code).errors()
                    worst.append({"target": target, "column": column, "level": names[code], **own})
        return worst


def evaluate(model: Model, chunks: Iterable[Table]) -> Evaluation:
    parts, levels, notes, name, chances = [], [], Notes(), "", []
    with using_cores(None):
        scored = overlapped(lambda each: _score(model, *each), numbered(chunks, None))
        for outcomes, own, marks, name, chance in scored:  # noqa: B007
            chances += [] if chance is None else [chance]
            parts.append(outcomes)
            levels.append(own)
            notes.add(marks)
    if not sum(map(len, parts)):
        target = model.encoder.roles.targets[0]
        raise InputError(f"{name}: no row has a value in the target {target!r}. Add rows that do.")
    return Evaluation(
        model,
        Outcomes.join(parts),
        pd.concat(levels, ignore_index=True),
        notes,
        np.sum(chances, axis=0) if chances else None,
    )


def _score(
    model: Model, first: int, table: Table
) -> tuple[Outcomes, pd.DataFrame, Marks, str, Floats | None]:
    encoder, table = model.encoder, model.encoder.prepared(table)
    actual = model.actual(table)
    predictions = model.predict(table, LEVEL if model.intervals else None)
    marks = Marks(predictions.marks)
    weights: Floats = np.ones(len(table))
    for name, values in zip(encoder.roles.targets, actual.T, strict=True):
        marks.add(Finding.SKIPPED, table.column(name), np.isnan(values))
    if encoder.weight and encoder.weight.reading.name in table.header:
        column = table.column(encoder.weight.reading.name)
        weights = read_amounts(column, encoder.weight.reading, ~np.isnan(actual).all(axis=1))
    row, target = cells = np.nonzero(~np.isnan(actual) & (weights > 0)[:, None])
    predicted, covered = predictions.probabilities if model.classifies else predictions.scores, None
    if predictions.bounds:
        covered = ((predictions.bounds[0] <= actual) & (actual <= predictions.bounds[1]))[cells]
    levels = {}
    for name, labels in zip(encoder.roles.tasks, encoder.task_labels, strict=True):
        text, position = table.column(name).distinct
        spellings = zip(text.to_pylist(), labels.find_distinct(table.column(name)), strict=True)
        names = np.array([own if code < 0 else labels.names[code] for own, code in spellings], dtype=object)
        levels[name] = pd.Series(names[position[row]], dtype=object)
    outcomes = Outcomes.of(
        actual[cells],
        predicted[cells],
        target,
        weights=weights[row],
        status=predictions.status[cells],
        covered=covered,
        horizon=_horizons(model, predictions, cells),
    )
    return (
        outcomes,
        pd.DataFrame(levels, range(len(row))),
        marks,
        table.name,
        _if_it_held(model, table, predictions, first, np.nan_to_num(weights[:, None] * ~np.isnan(actual))),
    )


def _horizons(model: Model, predictions: Predictions, cells: tuple[Ints, ...]) -> Ints | None:
    if not model.predictor.needs_time or predictions.encoded is None:
        return None
    return model.predictor.horizons(predictions.encoded.data).reshape(predictions.status.shape)[cells]


def _if_it_held(
    model: Model, table: Table, predictions: Predictions, first: int, weights: Floats
) -> Floats | None:
    """See `Evaluation.chance`. `weights` (rows, targets) are 0 where there is no target."""
    if model.shocks is None or predictions.bounds is None:
        return None
    totals, (lower, upper) = np.zeros((2, weights.shape[1], DRAWS)), predictions.bounds
    for rows, outcomes in draws(model, table, predictions, first, DRAWS, 0):
        totals[0] += np.einsum("nt,ntd->td", weights[rows], outcomes)
        inside = (lower[rows, :, None] <= outcomes) & (outcomes <= upper[rows, :, None])
        totals[1] += (inside & (weights[rows, :, None] > 0)).sum(axis=0)
    return totals


def evaluation_lines(facts: dict[str, Any]) -> list[str]:
    is_wide = "by_target" in facts
    name = "RMSE" if "rmse" in facts else "log loss"
    header = ["rows", name, "expected", "MAE", "bias", f"in {LEVEL:.0%} interval", "accuracy"]

    def cells(errors: Errors) -> list[str]:
        sizes = map(number, [typical(errors), errors.get("expected"), errors.get("mae")])
        bias = number(errors.get("bias"), 2, signed=True)
        bias = "0" if bias and abs(errors["bias"]) <= 1e-3 * errors["rmse"] else bias
        shares = map(share, [errors.get("coverage"), errors.get("accuracy")])
        return [f"{errors['rows']:,}", *sizes, bias, *shares]

    table = [["target", "", *header]]
    for target, errors in facts.get("by_target", {"": facts}).items():
        table += [
            [short(target), STATUS_WORDS[status], *cells(own)] for status, own in errors["by_status"].items()
        ]
        table += [[short(target), "all", *cells(errors)]] * (len(errors["by_status"]) > 1)
    lines = aligned(table, 2) + horizon_lines(facts.get("by_target", {"": facts}))
    if worst := facts["worst_levels"]:
        rows = [
            [short(each["target"]) * is_wide, short(each["column"]), short(each["level"]), *cells(each)]
            for each in worst
        ]
        lines += [
            "",
            "Levels with the largest errors:",
            *aligned([["target", "column", "level", *header], *rows], 3),
        ]
    return [*lines, "", paragraph(facts["verdict"])]
