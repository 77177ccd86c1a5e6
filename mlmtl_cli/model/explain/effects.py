"""The additive model's effects in the columns' own units, on the scale of the link."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints
from mlmtl_cli.core.dataset import UNSEEN
from mlmtl_cli.model.explain.averaging import averaged_model
from mlmtl_cli.model.fitted import Model
from mlmtl_cli.model.grid import reading_order
from mlmtl_cli.predictors import LinearPredictor
from mlmtl_cli.predictors.additive import Additive, Term
from mlmtl_cli.predictors.basis import Factor
from mlmtl_cli.predictors.blocks import Block
from mlmtl_cli.tables.encoding.codes import Categories, CategoryCodes, Numbers

Z = 1.96  # standard errors in half of a 95% interval
Z_ANYWHERE = 3.0  # the same for the largest of the two dozen that a curve can have
CURVE_POINTS = 240


@dataclass(frozen=True, eq=False)
class Quantity:
    """The intercept, a slope or a contrast of categories, as a sum over the first columns of the basis."""

    name: str
    columns: Ints
    weights: Floats
    code: Numbers | Categories | None = None
    against: str | None = None  # the category that a contrast starts from
    sources: tuple[int, ...] = ()  # the columns of x whose lines these are


LEVEL = Quantity("level", np.array([0]), np.ones(1))  # a unit's intercept where the features are average


@dataclass(frozen=True, eq=False)
class Deviations:
    """How the units of a term, such as shops, differ from the overall effects."""

    name: str
    levels: list[Sequence[str]]  # of each key
    units: Ints  # (U, keys)
    rows: Floats  # (U,); like the variances, NaN where the model holds none
    columns: Ints  # (k,) of the basis
    effects: Floats  # (U, k)
    variances: Floats  # (U, k)
    standings: Floats | None = None  # (U,) a level's whole effect, with what its usual features bring

    def labels(self, units: Ints) -> list[str]:
        keys = (
            [names[code] for code in codes]
            for names, codes in zip(self.levels, self.units[units].T, strict=True)
        )
        return list(map(":".join, zip(*keys, strict=True)))

    def of(self, quantity: Quantity) -> tuple[Floats, Floats] | None:
        """Each unit's estimate and standard error, if the units differ in this."""
        _, own, theirs = np.intersect1d(self.columns, quantity.columns, return_indices=True)
        if not len(own):
            return None
        weights = quantity.weights[theirs]
        return self.effects[:, own] @ weights, np.sqrt(self.variances[:, own] @ weights**2)

    def whole(self) -> tuple[Floats, Floats] | None:
        """What the units are ranked by: their standings, or else their effects at average features."""
        level = self.of(LEVEL)
        return level if level is None or self.standings is None else (self.standings, level[1])


def has_two_values(code: Numbers) -> bool:
    """Only then is a number scaled by its range."""
    return code.low is not None and code.high is not None and math.isclose(code.scale, code.high - code.low)


class Effects:
    """Those on one output: a target, or one of three or more classes."""

    def __init__(self, model: Model, output: int) -> None:
        self.model, self.output = model, output
        self.encoder, self.link, self.name = (
            model.encoder,
            model.likelihood.link_name,
            model.encoder.outputs[output],
        )
        (self._centre,), (self._scale,) = self._scaling((), np.empty((1, 0), dtype=int))

    @classmethod
    def of(cls, model: Model) -> list["Effects"]:
        """For each output; none if the model has neither an additive part nor weights."""
        has_effects = model.explanation or isinstance(model.predictor, LinearPredictor)
        return [cls(model, output) for output in range(len(model.encoder.outputs))] if has_effects else []

    @cached_property
    def additive(self) -> Additive:
        held = self.model.explanation
        return held.models[self.output] if held else averaged_model(self.model, self.output)

    def _scaling(self, index: tuple[int, ...], units: Ints) -> tuple[Floats, Floats]:
        """Levels of very different size may each have a scale. An unknown level has the typical one."""
        tasks = np.full((len(units), len(self.encoder.shape)), UNSEEN)
        if len(self.encoder.outputs) > 1:
            tasks[:, -1] = self.output
        for key, codes in zip(index, units.T, strict=True):
            if key < tasks.shape[1]:
                tasks[:, key] = codes
        return self.model.link_scaling(tasks, self.model.link)

    @property
    def has_errors(self) -> bool:
        return self.additive.covariance is not None

    @cached_property
    def quantities(self) -> list[Quantity]:
        """The intercept is at 0 for each number, the mean for a date, and the first of any categories."""
        basis, found = self.additive.basis, []
        column = dict(zip(basis.lines.tolist(), range(1, len(basis.lines) + 1), strict=True))
        per_unit, origin, start = np.zeros(len(column) + 1), np.eye(1, len(column) + 1)[0], 0
        for code in self.encoder.features:
            own = [column.get(start + at, 0) for at in range(len(code.names))]
            start += len(own)
            first = (
                next((at for at, name in enumerate(code.labels.names) if name), 0)
                if isinstance(code, Categories)
                else 0
            )
            base = first if isinstance(code, Categories) and len(own) == len(code.labels) else None
            for at, (line, (centre, scale)) in enumerate(zip(own, code.scaling, strict=True)):
                if line:
                    is_date = (
                        code.reading.kind == "date" and isinstance(code, Numbers) and at == 0 and code.varies
                    )
                    anchor = centre if is_date else float(at == base)
                    per_unit[line] = 1 / (scale * basis.scale[line - 1])
                    origin[line] = ((anchor - centre) / scale - basis.centre[line - 1]) / basis.scale[
                        line - 1
                    ]
            against = code.labels.names[base or 0] if isinstance(code, Categories) and own else None
            for at, (line, name) in enumerate(zip(own, code.names, strict=True)):
                if line and at != base:
                    lines = np.array([line] if base is None else [line, own[base]])
                    found.append(
                        Quantity(
                            name,
                            lines,
                            per_unit[lines] * [1, -1][: len(lines)],
                            code,
                            against,
                            tuple(basis.lines[lines - 1].tolist()),
                        )
                    )
        return [Quantity("intercept", np.arange(len(origin)), origin), *found]

    @cached_property
    def _shared(self) -> tuple[Floats, Floats]:
        """The effect of every column of the basis, and their covariance."""
        additive, shared = self.additive, self.additive.terms[0]
        effects = np.zeros(additive.basis.curve_starts[-1])
        effects[shared.columns] = shared.effects[0]
        covariance = np.zeros((len(effects), len(effects)))
        covariance[np.ix_(shared.columns, shared.columns)] = (
            additive.covariance if self.has_errors else np.nan
        )
        return effects * self._scale, covariance * self._scale**2

    def overall(self, quantity: Quantity, among: tuple[int, int] | None = None) -> tuple[float, float]:
        """The estimate and its standard error. Of a curved effect, this is the average slope.

        An effect that differs with another feature is averaged over the training rows, or over those `among`
        one value of that feature: a key and its code.
        """
        (effects, covariance), columns, weights = self._shared, quantity.columns, quantity.weights
        variance = weights @ covariance[np.ix_(columns, columns)] @ weights
        further, doubts = self.of_factors(quantity, among)
        if np.any(doubts):
            own = self.shared_doubts(columns) @ weights
            variance += np.square(own + doubts).sum() - own @ own
        shift = self._centre if quantity.code is None and 0 in columns else 0.0
        return float(effects[columns] @ weights + further + shift), float(np.sqrt(np.maximum(variance, 0.0)))

    def shared_doubts(self, columns: Ints) -> Floats:
        """(J, columns) in the target's units."""
        shared = self.additive.terms[0]
        assert shared.doubts is not None
        return (
            shared.doubts[:, 0]
            @ (shared.columns[:, None] == columns)
            * np.sqrt(self.additive.noise)
            * self._scale
        )

    @cached_property
    def factors(self) -> dict[int, Factor]:
        """By their keys."""
        first = len(self.additive.shape) + sum(
            isinstance(code, CategoryCodes) for code in self.encoder.features
        )
        return dict(enumerate(self.additive.basis.factors, first))

    @cached_property
    def factor_terms(self) -> list[Term]:
        """Those that only features index. Their values are all there is, and no sample of levels."""
        return [
            term
            for term in self.additive.terms[1:]
            if term.doubts is not None and set(term.index) <= self.factors.keys()
        ]

    def of_factors(self, quantity: Quantity, among: tuple[int, int] | None) -> tuple[float, Any]:
        """What those terms add to a quantity, and their doubts (J,)."""
        estimate, doubts = (
            0.0,
            np.zeros(len(self.shared_doubts(quantity.columns)) if self.factor_terms else 0),
        )
        for term in self.factor_terms:
            assert term.rows is not None and term.doubts is not None
            shares, by_column = (
                np.ones(len(term.units)),
                (term.columns[:, None] == quantity.columns) @ quantity.weights,
            )
            for key, codes in zip(term.index, term.units.T, strict=True):
                factor = self.factors[key]
                own: Floats = np.bincount(codes, term.rows, len(factor.values)) / term.rows.sum()
                if among and key == among[0]:
                    own = 1.0 * (np.arange(len(own)) == among[1])
                elif not factor.signal.period and set(quantity.sources) & set(factor.signal.columns.tolist()):
                    own, by_column = self._contrast(quantity, factor, own), 1.0 * (term.columns == 0)
                shares *= own[codes]
            estimate += shares @ term.effects[: len(shares)] @ by_column
            doubts[-len(term.doubts) :] += term.doubts @ by_column @ shares
        return estimate * self._scale, doubts * np.sqrt(self.additive.noise) * self._scale

    def _contrast(self, quantity: Quantity, factor: Factor, shares: Floats) -> Floats:
        """Weights for the values of a feature's own factor, which give the quantity."""
        assert quantity.code is not None
        if len(factor.signal.columns) == 1:
            centred = factor.values - shares @ factor.values
            per_unit = quantity.weights[0] * self.additive.basis.scale[quantity.columns[0] - 1]
            return shares * centred / (shares @ centred**2) * per_unit
        x = np.zeros((2, self.additive.basis.n_features))
        x[:, factor.signal.columns] = -np.array(quantity.code.scaling)[:, 0]
        x[np.arange(len(quantity.sources)), quantity.sources] += 1
        return (np.arange(len(shares))[:, None] == factor.codes(x)) @ np.array([1.0, -1.0])

    def elasticity(self, quantity: Quantity) -> tuple[float, float] | None:
        """Of a positive number whose effect multiplies, with its standard error."""
        code = quantity.code
        if self.link != "log" or not isinstance(code, Numbers) or quantity.name != code.reading.name:
            return None
        if code.reading.kind != "number" or code.low is None or code.high is None:
            return None
        if not 0 < 1.1 * code.low <= code.high or has_two_values(code):  # a year is never 10% higher
            return None
        if (held := self.additive.elasticities) is not None:
            return next(
                ((estimate, error) for at, estimate, error in held if at == quantity.sources[0]), None
            )
        estimate, error = self.overall(quantity)
        return estimate * code.mean, error * code.mean

    def curve(self, code: Numbers) -> tuple[Floats, Floats, Floats]:
        """Values over a number's range, its effect at each less its average one, and the standard errors."""
        assert code.low is not None and code.high is not None
        column = next(
            each.columns[0] for each in self.encoder.schema.features if each.name == code.reading.name
        )
        basis, (effects, covariance) = self.additive.basis, self._shared
        values = np.linspace(code.low, code.high, CURVE_POINTS)
        wanted = [1 + np.flatnonzero(basis.lines == column)]
        for curve, start in zip(basis.curves, basis.curve_starts, strict=False):
            # A cycle that the points are too far apart to follow would be drawn as a false, slow one.
            is_drawn = not 0 < curve.signal.period < 8 * (values[1] - values[0])
            if curve.signal.columns.tolist() == [column] and is_drawn:
                wanted.append(start + np.arange(curve.table.shape[1]))
        x, columns = np.zeros((len(values), basis.n_features)), np.concatenate(wanted)
        x[:, column] = (values - code.centre) / code.scale
        design = basis.columns(x, columns)
        variances = np.einsum("nk,kl,nl->n", design, covariance[np.ix_(columns, columns)], design)
        estimates: Floats = design @ effects[columns]
        for direction in self.additive.directions:
            if direction.column == column:
                responses = basis.along(column, direction.grid, columns) @ effects[columns]
                estimates = direction.read(
                    responses[None],
                    np.array([direction.usual]),
                    np.zeros(len(values), dtype=int),
                    x[:, column],
                )
        return values, estimates, np.sqrt(np.maximum(variances, 0.0))

    def is_curved(self, code: Numbers) -> bool:
        """Whether the effect leaves a straight line by more than chance, and visibly."""
        if code.low is None or not code.varies or code.reading.kind == "boolean":
            return False
        values, effects, errors = self.curve(code)
        bend = effects - np.polynomial.Polynomial.fit(values, effects, 1)(values)
        return bool((np.abs(bend) > np.maximum(0.1 * np.ptp(effects), Z_ANYWHERE * errors)).any())

    @cached_property
    def deviations(self) -> list[Deviations]:
        """For each task column, pair of them, and feature of many categories."""
        coded = [code for code in self.encoder.features if isinstance(code, CategoryCodes)]
        names = [*self.encoder.mode_names, *(code.reading.name for code in coded)]
        levels = [*self.encoder.levels, *(code.labels.names for code in coded)]
        terms = [term for term in self.additive.terms[1:] if max(term.index) < len(names) and len(term.units)]
        return [
            self._deviations(
                ":".join(names[key] for key in term.index), [levels[key] for key in term.index], term
            )
            for term in sorted(terms, key=lambda term: (len(term.index), term.index))
        ]

    def _of_descriptions(self, term: Term, order: Ints) -> tuple[Floats, Floats] | None:
        """What units' feature means and attributes add to their intercepts, and the sums' errors."""
        shared, tasks = self.additive.terms[0], np.full((len(order), len(self.additive.shape)), UNSEEN)
        if shared.doubts is None or term.doubts is None or max(term.index) >= tasks.shape[1]:
            return None
        tasks[:, term.index], values = term.units[order], np.zeros((len(order), len(shared.columns)))
        for block, columns in self.additive.basis.blocks_of(Block):
            if block.modes == term.index:
                _, own, places = np.intersect1d(columns, shared.columns, return_indices=True)
                values[:, places] = block.of_tasks(tasks)[:, own]
        if not values.any() or term.doubts.shape[1] < len(order):
            return None
        doubts = shared.doubts[:, 0] @ values.T
        doubts[-len(term.doubts) :] += term.doubts[:, order, 0]
        return values @ shared.effects[0], np.sqrt(self.additive.noise) * np.linalg.norm(doubts, axis=0)

    def _deviations(self, name: str, levels: list[Sequence[str]], term: Term) -> Deviations:
        order, lines = reading_order(term.units, levels), len(self.additive.basis.lines)
        columns, scale = (
            term.columns[term.columns <= lines],
            self._scaling(term.index, term.units[order])[1][:, None],
        )
        effects: Floats = scale * term.effects[order, : len(columns)]
        errors = np.nan * effects if term.errors is None else scale * term.errors[order, : len(columns)]
        if len(columns) and columns[0] == 0 and (means := self._of_descriptions(term, order)) is not None:
            effects[:, 0], errors[:, 0] = effects[:, 0] + scale[:, 0] * means[0], scale[:, 0] * means[1]
        if len(term.index) == 1 and (scale != self._scale).any():
            # A level on a scale of its own also has the overall effects on that scale.
            (shared, covariance), excess = self._shared, scale / self._scale - 1
            own, columns = columns, np.arange(lines + 1)
            whole = np.array(
                [excess * shared[columns], np.abs(excess) * np.sqrt(np.diag(covariance)[columns])]
            )
            whole[0][:, own] += effects
            whole[1][:, own] = np.hypot(whole[1][:, own], errors)
            effects, errors = whole
        rows = np.full(len(order), np.nan) if term.rows is None else 1.0 * term.rows[order]
        standings = None
        if len(term.index) == 1 and term.index[0] < len(self.additive.standings):
            known = self.additive.standings[term.index[0]]
            standings = scale[:, 0] * known[term.units[order, 0]]
        return Deviations(name, levels, term.units[order], rows, columns, effects, errors**2, standings)
