"""Learn an Encoder from training rows, in one pass."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from mlmtl_cli.core.arrays import Floats, Mask
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.errors import InputError, with_others
from mlmtl_cli.core.likelihoods import Likelihood, get_likelihood
from mlmtl_cli.tables.cells.column import MISSING_WORDS, Column, among
from mlmtl_cli.tables.cells.labels import Labels, Tally, label_keys
from mlmtl_cli.tables.cells.value_labels import are_labels
from mlmtl_cli.tables.encoding.amounts import training_amounts
from mlmtl_cli.tables.encoding.codes import CategoryCodes, Numbers
from mlmtl_cli.tables.encoding.encoder import Encoder, required, rows_with_targets
from mlmtl_cli.tables.encoding.facts import find_facts, with_facts
from mlmtl_cli.tables.encoding.guessing import guess_values
from mlmtl_cli.tables.encoding.readings import CORRECT_IT, Reading
from mlmtl_cli.tables.encoding.survey import Moments, Survey, check_levels, tallied_labels
from mlmtl_cli.tables.encoding.suspects import MissingCodes
from mlmtl_cli.tables.grids import grid_hint
from mlmtl_cli.tables.roles import Roles, listed
from mlmtl_cli.tables.table import Table

MAX_FEATURES = 20_000  # after encoding
MAX_CLASSES = 200  # each row of the table becomes a row for each class
FEW_CLASSES = 10  # of more, the average one needs two rows
TELLING_CORRELATION = 0.9
_SAMPLE_ROWS = 2_000  # enough to see such a correlation


def fit_encoder(
    chunks: Iterable[Table],
    roles: Roles,
    *,
    preprocess: bool = True,
    classify: bool | None = False,
    like: Encoder | None = None,
    loss: str = "squared",
    takes_codes: bool = False,
    scale_weights: bool = True,
) -> Encoder:
    """Learn levels, categories, fill values and scaling from the rows that have a target.

    `like` fixes the roles, each column's kind, the classes and the task levels. With `classify=None`,
    the targets are classes if they are booleans or labels that are not numbers. `loss` is that of numbers.
    With `takes_codes`, a feature of many categories becomes codes. Scaled weights average 1.
    """
    learner = None
    for table in chunks:
        learner = learner or _Learner(table, roles, classify, like, takes_codes)
        learner.add(table)
    assert learner is not None, "a table has at least one chunk"
    return learner.encoder(preprocess, like.likelihood if like else get_likelihood(loss), scale_weights)


class _NumberTargets:
    def __init__(self, roles: Roles, like: Encoder | None) -> None:
        names, self.is_grid = roles.targets, roles.unpivot is not None
        self.readings = {code.reading.name: code.reading for code in like.targets} if like else {}
        self.moments = {name: Moments() for name in names}
        self.missing_codes = {name: MissingCodes() for name in names}

    def read(self, name: str, column: Column) -> Floats:
        fix = f"{CORRECT_IT} For classes, use --loss logistic."
        if self.is_grid:
            fix += " If that column of the grid holds no targets, name it in --features or --ignore."
        if name in self.readings:
            values, self.readings[name] = self.readings[name].read(column, fix)
        elif (guess := guess_values(column)) and guess[0] != "date":
            values, self.readings[name] = Reading(name, guess[0]).accept(column, guess[1], fix)
        else:
            values, self.readings[name] = Reading(name, "number").read(column, fix)
        self.missing_codes[name].add(column, values, self.readings[name])
        return values

    def add(self, name: str, column: Column, values: Floats, exposure: Floats | None) -> None:
        self.moments[name].add(values if exposure is None else values / exposure, exposure)

    def codes(self, standardise: bool, unit: float) -> tuple[Numbers, ...]:
        """For the targets at an exposure of `unit`."""
        codes = []
        for name, moments in self.moments.items():
            mean, scale = moments.mean * unit, moments.deviation * unit if moments.varies else 1.0
            code = Numbers(self.readings[name], mean)
            codes.append(
                replace(code, centre=mean, scale=scale, varies=moments.varies) if standardise else code
            )
        return tuple(codes)


class _ClassTargets:
    def __init__(self, columns: list[Column], like: Encoder | None) -> None:
        # Beside "mild" and "severe", "none" is a class. Beside numbers or truth values it is a blank.
        are_words = len(columns) == 1 and guess_values(columns[0]) is None
        self.blanks = tuple(word for word in MISSING_WORDS if word != "none" or not are_words)
        self.known, self.tally = like.class_labels if like else None, Tally()

    def read(self, name: str, column: Column) -> Floats:
        """0 for a class, and NaN for a blank."""
        text, position = column.distinct
        if self.known is not None:
            return np.where(self.known.codes(column) >= 0, 0.0, np.nan)
        counts = np.bincount(position, minlength=len(text))
        blank = among(column.plain, self.blanks)
        if len(label_keys(text.filter(~blank & (counts > 0))).unique()) < 2:
            blank = column.blank  # a class may be called "none"
        return np.where(blank, np.nan, 0.0)[position]

    def add(self, name: str, column: Column, values: Floats, exposure: Floats | None) -> None:
        text, position = column.distinct
        self.tally.add(text, np.bincount(position[~np.isnan(values)], minlength=len(text)))

    def labels(self, table: str, names: tuple[str, ...], warnings: list[str]) -> Labels:
        if self.known is not None:
            return self.known
        labels, counts, _ = self.tally.labels(keep_case=len(label_keys(self.tally.text).unique()) < 2)
        classes = list(labels.names)
        if len(classes) > 2:
            classes = [label for label in classes if label.lower() not in self.blanks]
        try:
            classes.sort(key=float)
            are_amounts = any(float(label) % 1 for label in classes) and len(classes) > 2
        except ValueError:
            are_amounts = False
        most = min(MAX_CLASSES, max(counts.sum() // 2, FEW_CLASSES)) if len(names) == 1 else 2
        if are_amounts or not 2 <= len(classes) <= most:
            wanted = f"2 to {most} labels or whole numbers" if len(names) == 1 else "two for several targets"
            raise InputError(
                f"{table}: the target {listed(names)} has {len(classes):,} class{'es' * (len(classes) != 1)} "
                f"({listed(classes, 4)}), but the logistic loss needs {wanted}. "
                "Correct the cells, or use --loss auto for numbers and proportions."
            )
        if len(classes) > 2 and (lone := [name for name in classes if counts[labels.names.index(name)] == 1]):
            warnings.append(
                f"column {names[0]!r}: the class {listed(lone, 4)} has only one row. Check its spelling."
            )
        return replace(labels, names=tuple(classes))


class _Amounts:
    """The column of weights, or that of exposures."""

    def __init__(self, name: str, like: Numbers | None, *, is_exposure: bool) -> None:
        self.reading = like.reading if like else Reading(name, "number")
        self.is_exposure, self.moments = is_exposure, Moments()

    def read(self, table: Table, y: Floats) -> Floats:
        column = table.column(self.reading.name)
        self.reading = self.reading.read(column, "Correct the cell.")[1]
        return training_amounts(column, self.reading, y, is_exposure=self.is_exposure)

    def code(self, scaled: bool) -> Numbers:
        return Numbers(self.reading, self.moments.mean, scale=self.moments.mean if scaled else 1.0)


class _Learner:
    def __init__(
        self, first: Table, roles: Roles, classify: bool | None, like: Encoder | None, takes_codes: bool
    ) -> None:
        self.takes_codes = takes_codes
        self.table, self.like, self.warnings = first.name, like, list[str]()
        self.named = () if like else roles.named
        try:
            self.roles = roles = like.roles if like else roles.resolve(first.header)
        except InputError as error:
            raise InputError(f"{error}{grid_hint(first, roles)}") from None
        self.facts = dict(like.facts) if like else {}
        self.as_labels = {
            name: are_labels(first.frame[name]) for name in first.value_labels if name in first.frame
        }
        self.named, first = tuple(map(first.header.find, self.named)), first.under(roles)
        columns = [first.column(name) for name in roles.targets]
        if classify is None:
            classify = bool(like.classes) if like else all(map(_holds_classes, columns))
        self.targets = _ClassTargets(columns, like) if classify else _NumberTargets(roles, like)
        if classify and roles.exposure:
            raise InputError(
                f"{self.table}: classes have no exposure. Leave out --exposure, or use --weight."
            )
        self.amounts = {
            role: _Amounts(name, getattr(like, role, None), is_exposure=role == "exposure")
            for role in ("weight", "exposure")
            if (name := getattr(roles, role))
        }
        self.has_target = dict.fromkeys(roles.targets, False)
        self.levels = {} if like else {name: Tally() for name in roles.tasks}
        self.time = like.time if like else None
        if like:
            self.features = [self._survey(code.reading.name, 0, code.reading) for code in like.features]
            self.views = {
                view: [self._survey(code.reading.name, len(codes), code.reading) for code in codes]
                for view, codes in like.views.items()
            }
        else:
            self.features = [self._survey(name, 0) for name in roles.features or ()]
            self.views = {
                view: [self._survey(name, len(names)) for name in names]
                for view, names in roles.views.items()
            }

    def _survey(self, name: str, view_width: int, reading: Reading | None = None) -> Survey:
        categorical, takes_codes = name in self.roles.categorical, self.takes_codes
        return Survey(
            name,
            categorical=categorical,
            view_width=view_width,
            reading=reading,
            takes_codes=takes_codes,
            is_time=name == self.roles.time,
            is_named=name in self.named,
        )

    def _read_target(self, name: str, table: Table) -> Floats:
        self.surveyed.add(name)
        return self.targets.read(name, table.column(name))

    def _add_targets(self, table: Table) -> Mask:
        """Which rows have something to learn from."""
        names = self.roles.targets
        y = np.array([self._read_target(name, table) for name in names]).T
        amounts = {role: each.read(table, y) for role, each in self.amounts.items()}
        for values in amounts.values():
            y[values == 0] = np.nan
        observed = ~np.isnan(y)
        for at, name in enumerate(names):
            self.targets.add(name, table.column(name), y[:, at], amounts.get("exposure"))
            self.has_target[name] |= bool(observed[:, at].any())
        kept = observed.any(axis=1)
        for role, values in amounts.items():
            self.amounts[role].moments.add(values[kept])
        return kept

    def add(self, table: Table) -> None:
        table = table.under(self.roles).labelled(lambda name, _: self.as_labels.get(name))
        self.surveyed: set[str | Survey] = set()  # the targets and surveys that have been given this chunk
        try:
            self._add(table)
        except InputError as first:
            raise with_others(first, chain(self._checks(table), self._suspicions())) from None

    def _checks(self, table: Table) -> Iterator[Callable[[], object]]:
        """Reading each column by itself, after one of them has failed."""
        for name in self.roles.targets:
            if name not in self.surveyed:
                yield partial(self.targets.read, name, table.column(name))
        table = rows_with_targets(table, self.roles)
        for name in self.levels:
            yield partial(required, table.column(name), "a task")
        for survey in chain(self.features, *self.views.values()):
            if survey not in self.surveyed:
                yield partial(survey.add, table.column(survey.name), self.table)

    def _suspicions(self) -> list[Callable[[], None]]:
        if self.like or "" in self.roles.missing:
            return []
        watched = [survey.missing_codes for survey in chain(self.features, *self.views.values())]
        watched += self.targets.missing_codes.values() if isinstance(self.targets, _NumberTargets) else ()
        return [codes.check for codes in watched]

    def _add(self, table: Table) -> None:
        self.warnings += table.notes
        kept = self._add_targets(table)
        if not kept.any():
            return
        self.facts |= find_facts(table, self.roles, kept)
        table = with_facts(table, self.facts)
        table = table if kept.all() else table.take(kept)
        for name, tally in self.levels.items():
            tally.add_column(required(table.column(name), "a task"))
            check_levels(tally, self.table, name)
        for survey in chain(self.features, *self.views.values()):
            self.surveyed.add(survey)
            survey.add(table.column(survey.name), self.table)
        if self.roles.time is not None and self.time is None:
            self.time = _time_reading(table.column(self.roles.time))

    def encoder(self, preprocess: bool, likelihood: Likelihood, scale_weights: bool) -> Encoder:
        roles, like, warnings = self.roles, self.like, self.warnings
        empty = [name for name, seen in self.has_target.items() if not seen]
        if len(empty) == len(roles.targets) or (empty and not like):
            raise InputError(
                f"{self.table}: no row has a value in the target {empty[0]!r}"
                f"{' and a weight or exposure above 0' * bool(self.amounts)}. Add rows that do."
            )
        if str(suspected := with_others(InputError(), self._suspicions())):
            raise suspected
        left_out = dict(like.left_out) if like else {}

        def codes(surveys: list[Survey]) -> Any:
            found = {survey.name: survey.code(preprocess, warnings) for survey in surveys}
            left_out.update({name: why for name, why in found.items() if isinstance(why, str)})
            return tuple(code for code in found.values() if not isinstance(code, str))

        levels = tuple(
            tallied_labels(tally, name, name in roles.categorical, warnings)[0]
            for name, tally in self.levels.items()
        )
        targets, scaled = self.targets, {"weight": scale_weights, "exposure": preprocess}
        amounts: dict[str, Any] = {role: each.code(scaled[role]) for role, each in self.amounts.items()}
        unit = amounts["exposure"].scale if roles.exposure else 1.0
        standardise = preprocess and likelihood.link_name == "identity"
        encoder = Encoder(
            roles=roles,
            preprocess=preprocess,
            task_labels=like.task_labels if like else levels,
            targets=targets.codes(standardise, unit) if isinstance(targets, _NumberTargets) else (),
            class_labels=targets.labels(self.table, roles.targets, warnings)
            if isinstance(targets, _ClassTargets)
            else None,
            features=codes(self.features),
            views={view: codes(surveys) for view, surveys in self.views.items()},
            time=self.time,
            left_out=left_out,
            facts=self.facts,
            loss=likelihood.name if isinstance(targets, _NumberTargets) else "logistic",
            **amounts,
        )
        self._check_width(encoder)
        return replace(encoder, warnings=tuple(warnings))

    def _check_width(self, encoder: Encoder) -> None:
        width = len(encoder.feature_names)
        if width > MAX_FEATURES + encoder.preprocess:
            raise InputError(
                f"{self.table}: the columns encode to {width:,} features, more than the limit of "
                f"{MAX_FEATURES:,}. Move columns of many categories to a --view, or leave them out."
            )
        if not (width or encoder.views or any(isinstance(code, CategoryCodes) for code in encoder.features)):
            raise InputError(
                f"{self.table}: there are no features, and so nothing to fit. Drop --no-preprocess."
            )


def _holds_classes(column: Column) -> bool:
    if pa.types.is_boolean(column.cells.type):
        return True
    guess = guess_values(column)
    if guess is None:
        return True
    return guess[0] == "boolean" or (guess[1].stray is not None and len(column.distinct[0]) == 2)


def _time_reading(column: Column) -> Reading:
    fix = "Write times as numbers or dates."
    if guess := guess_values(column, is_time=True):
        return Reading(column.name, guess[0]).accept(column, guess[1], fix)[1]
    return Reading(column.name, "date").read(column, fix)[1]


def with_leak_warnings(encoder: Encoder, data: Dataset) -> Encoder:
    """`encoder`, warning of features that nearly determine a target, as one measured after it would."""
    warnings = []
    for at, target in enumerate(encoder.outputs):
        rows = np.flatnonzero(data.tasks[:, -1] == at) if len(encoder.outputs) > 1 else np.arange(len(data))
        rows = rows[:: len(rows) // _SAMPLE_ROWS + 1]
        x, y = data.x.take(rows, axis=0), data.y[rows]
        if len(y) < 20:
            continue
        x -= np.ones(len(x)) @ x / len(x)
        y -= y.mean()
        norms = np.sqrt(np.einsum("nd,nd->d", x, x)) * np.linalg.norm(y)
        correlations = np.divide(y @ x, norms, out=np.zeros_like(norms), where=norms > 0)
        warnings += [
            f"{encoder.feature_names[feature]!r} nearly determines the target {target!r} (correlation "
            f"{correlations[feature]:.2f}). If it is not known when you predict, leave it out with --ignore."
            for feature in np.flatnonzero(np.abs(correlations) > TELLING_CORRELATION)[:3]
            if encoder.feature_names[feature] != encoder.roles.time
        ]
    return replace(encoder, warnings=(*encoder.warnings, *warnings))
