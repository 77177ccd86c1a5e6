"""The additive model's effects in the columns' own units, on the scale of the link."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from mlmtl_cli.core.arrays import Floats, Ints
from mlmtl_cli.core.dataset import UNSEEN
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.model.explain.averaging import averaged_model
from mlmtl_cli.model.fitted import Model
from mlmtl_cli.model.grid import reading_order
from mlmtl_cli.predictors import LinearPredictor
from mlmtl_cli.predictors.additive import Additive, Term
from mlmtl_cli.tables.encoding.codes import Categories, CategoryCodes, Numbers
from mlmtl_cli.tables.writing import Columns

Z = 1.96  # standard errors in half of a 95% interval
CURVE_POINTS = 240


@dataclass(frozen=True, eq=False)
class Quantity:
    """The intercept, a slope or a contrast of categories, as a sum over the first columns of the basis."""

    name: str
    columns: Ints
    weights: Floats
    code: Numbers | Categories | None = None
    against: str | None = None  # the category that a contrast starts from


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
                        Quantity(name, lines, per_unit[lines] * [1, -1][: len(lines)], code, against)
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

    def overall(self, quantity: Quantity) -> tuple[float, float]:
        """The estimate and its standard error. Of a curved effect, this is the average slope."""
        (effects, covariance), columns, weights = self._shared, quantity.columns, quantity.weights
        variance = weights @ covariance[np.ix_(columns, columns)] @ weights
        shift = self._centre if quantity.code is None else 0.0
        return float(effects[columns] @ weights + shift), float(np.sqrt(np.maximum(variance, 0.0)))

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
        return values, design @ effects[columns], np.sqrt(np.maximum(variances, 0.0))

    def is_curved(self, code: Numbers) -> bool:
        """Whether the effect leaves a straight line by more than its own uncertainty, and visibly."""
        if code.low is None or not code.varies or code.reading.kind == "boolean":
            return False
        values, effects, errors = self.curve(code)
        bend = effects - np.polynomial.Polynomial.fit(values, effects, 1)(values)
        return bool((np.abs(bend) > np.maximum(0.1 * np.ptp(effects), errors)).any())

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

    def _deviations(self, name: str, levels: list[Sequence[str]], term: Term) -> Deviations:
        order, lines = reading_order(term.units, levels), len(self.additive.basis.lines)
        columns, scale = (
            term.columns[term.columns <= lines],
            self._scaling(term.index, term.units[order])[1][:, None],
        )
        effects = scale * term.effects[order, : len(columns)]
        errors = np.nan * effects if term.errors is None else scale * term.errors[order, : len(columns)]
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
        return Deviations(name, levels, term.units[order], rows, columns, effects, errors**2)

    def _parts(self) -> Iterator[tuple[str, list[str], list[str], Floats, Floats, Floats]]:
        overall = np.array([self.overall(quantity) for quantity in self.quantities])
        names = [quantity.name for quantity in self.quantities]
        counted = self.additive.terms[0].rows
        rows = np.array([self.model.record.rows // len(self.encoder.outputs)]) if counted is None else counted
        yield "overall", [""], names, overall[None, :, 0], overall[None, :, 1], 1.0 * rows
        for term in self.deviations:
            found = [(each.name, values) for each in self.quantities if (values := term.of(each))]
            if found:
                estimates, errors = np.array([values for _, values in found]).transpose(1, 2, 0)
                labels = term.labels(np.arange(len(term.units)))
                yield term.name, labels, [name for name, _ in found], estimates, errors, term.rows


def effect_columns(model: Model) -> Columns:
    """A row for each term, level and feature. Several outputs add a column that names them."""
    if not (outputs := Effects.of(model)):
        raise InputError(
            f"this {model.record.method} model has no additive part, and so no effects. Fit one with auto."
        )
    parts = [
        (
            np.full(estimates.size, term, dtype=object),
            np.repeat(np.array(levels, dtype=object), len(features)),
            np.tile(np.array(features, dtype=object), len(levels)),
            estimates.ravel(),
            errors.ravel(),
            np.repeat(rows, len(features)),
            np.full(estimates.size, effects.name, dtype=object),
        )
        for effects in outputs
        for term, levels, features, estimates, errors, rows in effects._parts()
    ]
    names = ["term", "level", "feature", "estimate", "std_error", "rows"]
    names += ["class" if model.encoder.is_multiclass else "target"] * (len(outputs) > 1)
    columns = [pa.array(np.concatenate(column), from_pandas=True) for column in zip(*parts, strict=True)]
    return [
        (name, each.cast(pa.int64()) if name == "rows" else each)
        for name, each in zip(names, columns, strict=False)
    ]
