"""The effects of known features: the additive model, fitted to what a moving level does not explain.

The same filter takes the level and the season out of the target and of every column, so a
feature's effect comes from how the two move together within a series.
"""

from dataclasses import replace

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints, compress, sum_by
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.likelihoods import Squared
from mlmtl_cli.predictors.additive import Additive, Term
from mlmtl_cli.predictors.basis import Basis, Curve
from mlmtl_cli.predictors.directions import Direction
from mlmtl_cli.predictors.series import FeatureEffects, LinkName, with_logs
from mlmtl_cli.solvers.additive.basis import choose_basis
from mlmtl_cli.solvers.additive.explaining import ELASTICITY_ROWS, explaining_models, standings
from mlmtl_cli.solvers.additive.fit import ROUGH, Fitting, refit_additive
from mlmtl_cli.solvers.additive.rows import Rows
from mlmtl_cli.solvers.forecast.kernels import earlier_means
from mlmtl_cli.solvers.forecast.log_target import LogTarget
from mlmtl_cli.solvers.forecast.panel import Panel
from mlmtl_cli.solvers.forecast.smoothing import memory

ROUNDS, KNOTS = 12, 41
OWN_SEASON = 4  # cycles, from which each series' own season is taken out
STEADY = 0.3  # a feature drifts if its correlation with time is larger
CLUSTERS = 10  # series for each line, from which their disagreement gives its standard error
SHOWN = 0.1  # of a bend's variance over a feature's range, which its rows must show
FAR_OUT = 1e3  # standard deviations of a feature
STEP = 0.1  # of a feature's log, over which its elasticity is measured
CROWDED = 3  # rows a cell, from which features may also be read as categories


def feature_columns(data: Dataset) -> Ints:
    """The columns of x that vary, without those that hold the time."""
    varies = np.ptp(data.x, axis=0) > 0
    if data.schema and data.schema.time:
        varies[list(data.schema.time.columns)] = False
    return np.flatnonzero(varies)


def directions_of(data: Dataset) -> Ints:
    """(d,) +1 or −1 for each column of x with which the user said that the target rises or falls."""
    given, directions = (
        data.schema.directions if data.schema else {},
        np.zeros(data.n_features, dtype=np.int64),
    )
    for feature in data.schema.features if data.schema else ():
        if feature.kind in ("number", "date"):
            directions[feature.columns[0]] = given.get(feature.name, 0)
    return directions


def has_features(data: Dataset) -> bool:
    return bool(len(feature_columns(data)) or (data.categories is not None and data.categories.size))


def usual_features(panel: Panel) -> tuple[dict[str, Floats], tuple[str, ...]]:
    """Each feature's columns (S, k) in each series, and the features that never change within one.

    A number has its recent mean, and any other feature its last value.
    """
    data, series, usual, changing = panel.data, panel.series[panel.cell], dict[str, Floats](), set()
    last = series.searchsorted(np.arange(len(panel.tasks)), "right") - 1
    for feature in data.schema.features if data.schema else ():
        source = data.categories if feature.kind == "codes" and data.categories is not None else data.x
        values = source[:, feature.columns].astype(float)
        own = values[last]
        if (values != own[series]).any():
            changing.add(feature.name)
            own = _means(values, series, panel.recency(3)[panel.cell]) if feature.kind == "number" else own
        usual[feature.name] = np.hstack([usual.get(feature.name, own[:, :0]), own])
    return usual, tuple(name for name in usual if name not in changing)


class EffectsFit:
    """The regression of one history under one link. A task's intercept is the recent level of its series."""

    def __init__(
        self, panel: Panel, link: LinkName, season: int, horizon: int, earlier: FeatureEffects | None
    ) -> None:
        """`earlier` lends its logs, terms and variances."""
        self.panel, self.link, self.season, self.earlier = panel, link, season, earlier
        self.horizon = horizon
        data, series, used = panel.data, panel.series[panel.cell], feature_columns(panel.data)
        self.target = LogTarget(panel) if link == "log" else None
        z = self.target.values if self.target else data.y
        self.logs = (earlier.logged, earlier.logs) if earlier else _feature_logs(panel, used, link)
        x = with_logs(data.x, *self.logs) * np.isin(np.arange(data.x.shape[1]), used)

        # A least-squares pilot on plain differences tells each series' noise, and how fast levels move.
        left = (steps := _Filter(panel, season, 1.0)).changes(np.column_stack([z, x[:, used]]))
        root = np.sqrt(data.row_weights / _noise(panel, left[:, 0])[series])
        weighted = left[:, 1:] * root[:, None]
        # The ridge is for columns that the filter leaves nothing of, such as a shop's area.
        ridge = np.diag(x[:, used].var(axis=0)) * np.mean(root**2) * 1e-3
        slopes = np.linalg.solve(gram := weighted.T @ weighted + ridge, left[:, 0] * root @ weighted)
        while self.target and self.target.moves_to(x[:, used] @ slopes):
            left[:, :1] = steps.changes((z := self.target.values)[:, None])
            slopes = np.linalg.solve(gram, left[:, 0] * root @ weighted)
        rate = _smoothing_rate(panel, (left[:, 0] - left[:, 1:] @ slopes) * root)
        # What a change does at once may differ from what it does over the horizon, which is what is asked.
        self.within = _Filter(panel, season, min(rate, 1 / (horizon + 1)))
        residuals = self.within.changes((z - x[:, used] @ slopes)[:, None])[:, 0]
        noise = _noise(panel, residuals)[series]
        # −2 log likelihood for each row, in the target's own units, so that links compare
        log_slopes = -np.log(self.target.touch) if self.target else 0.0
        self.deviance = float(np.mean(np.log(noise) + residuals**2 / noise - 2 * log_slopes))
        self.precision = data.row_weights / noise
        weights = self.precision * panel.recency(4 * memory(horizon))[panel.cell]
        # The intercepts get each series' recent level. The target's unit must leave no trace in the fit.
        levels = self.within.recent((z - x[:, used] @ slopes)[:, None])[:, 0]
        self.centre, self.unit = float(levels.mean()), float(np.mean(1 / noise) ** -0.5)
        self._levels = levels - self.centre
        self.rows = replace(data, x=x, y=self._targets(z), weights=weights / weights.mean())

    def _targets(self, z: Floats) -> Floats:
        return (self.within.changes(z[:, None])[:, 0] + self._levels) / self.unit

    def fit(self, seed: int) -> FeatureEffects:
        if self.earlier:
            additive = refit_additive(self.earlier.additive, self.rows, Squared(), self.within)
        else:
            fitting = Fitting.started(Rows(self.rows, self._basis(), self.within), Squared(), seed)
            (fitting.search_terms if has_features(self.rows) else fitting.run)(ROUNDS)
            additive = _with_shared_curves_only(fitting).model(ROUGH)
        # The pilot had one slope for all, and a level's own may be far from it.
        while (
            self.target
            and self.target.has_tangents
            and self.target.moves_to(additive.predict(self.rows) * self.unit)
        ):
            self.rows = replace(self.rows, y=self._targets(self.target.values))
            additive = refit_additive(additive, self.rows, Squared(), self.within)
        # Such a feature has only lines, so three points hold its whole response.
        signs, grid = directions_of(self.rows), np.array([-FAR_OUT, 0.0, FAR_OUT])
        directions = tuple(Direction(int(at), int(signs[at]), grid, 0.0) for at in np.flatnonzero(signs))
        return FeatureEffects(self.link, self._in_units(replace(additive, directions=directions)), *self.logs)

    def _in_units(self, model: Additive) -> Additive:
        unit, covariance = self.unit, model.covariance
        terms = [
            replace(
                each, effects=each.effects * unit, errors=None if each.errors is None else each.errors * unit
            )
            for each in model.terms
        ]
        terms[0].effects[0, 0] += self.centre
        covariance = None if covariance is None else covariance * unit**2
        return replace(model, terms=tuple(terms), noise=model.noise * unit**2, covariance=covariance)

    def explaining(self, effects: FeatureEffects, seed: int) -> tuple[Additive, ...]:
        """For each target, a model with standard errors. All periods count alike, as those assume."""
        panel, schema = self.panel, self.rows.schema
        if schema is None or len(schema.targets) == 1:
            rows = replace(self.rows, weights=self.precision / self.precision.mean())
            scaled = replace(effects.additive, noise=effects.additive.noise / self.unit**2)
            fitted = explaining_models(scaled, rows, Squared(), seed, self.within)
            fitted = tuple(self._in_units(self._clustered(each, rows)) for each in fitted)
            return tuple(
                replace(self._with_elasticities(each), standings=self._standings()) for each in fitted
            )
        models: tuple[Additive, ...] = ()
        for target in range(len(schema.targets)):
            own = panel.take(panel.tasks[panel.series, -1] == target)
            own = replace(own, data=replace(own.data, schema=replace(schema, targets=schema.targets[:1])))
            fit = EffectsFit(own, self.link, self.season, self.horizon, None)
            models += fit.explaining(fit.fit(seed), seed)
        return models

    def _standings(self) -> tuple[Floats, ...]:
        """From the series' recent means, at the features that they had."""
        first = self.panel.cell.searchsorted(self.panel.starts[:-1])
        means: Floats = self.within.recent(self.panel.data.y[:, None])[first, 0]
        if self.link == "log":
            means = np.log(means.clip(1e-6 * means.max() + 1e-300))
        return standings(self.rows.take(first), means, self.link == "log")

    def _with_elasticities(self, model: Additive) -> Additive:
        """The mean over the rows, of each feature that enters as a log."""
        assert model.covariance is not None
        rows, found = replace(self.rows, groups=None), []
        rows = rows.take(np.arange(0, len(rows), len(rows) // ELASTICITY_ROWS + 1))
        for column, slope in zip(self.logs[0], self.logs[1][2], strict=True):
            step = STEP * slope * (np.arange(rows.n_features) == column)
            below, above = (model.predict(replace(rows, x=rows.x + sign * step / 2)) for sign in (-1, 1))
            line = np.isin(model.terms[0].columns, 1 + np.flatnonzero(model.basis.lines == column))
            error = slope * np.sqrt(np.diag(model.covariance)[line].sum())
            found.append((column, np.mean(above - below) / STEP, error))
        return replace(model, elasticities=np.array(found).reshape(-1, 3))

    def _clustered(self, model: Additive, rows: Dataset) -> Additive:
        """With the shared lines' errors from how the series disagree, for the levels that the panel has."""
        shared, series, count = model.terms[0], self.within.series, len(self.panel.tasks)
        lines = np.flatnonzero((shared.columns > 0) & (shared.columns <= len(model.basis.lines)))
        x = self.within.changes(model.basis.columns(rows.x, shared.columns[lines]))
        lines, x = lines[moves := x.std(axis=0) > 1e-6], x[:, moves]
        if count < CLUSTERS * len(lines) or not len(lines):
            return model
        assert model.covariance is not None and shared.errors is not None
        y = rows.y - _means(rows.y[:, None], series, rows.row_weights)[series, 0]
        weighted = x * rows.row_weights[:, None]
        bread = np.linalg.pinv(weighted.T @ x, rtol=1e-9)
        pulls = sum_by(series, weighted * (y - x @ bread @ (y @ weighted))[:, None], count) @ bread
        ratios = np.ones(len(shared.columns))
        ratios[lines] = np.sqrt(
            (pulls**2).sum(axis=0) * count / (count - 1) / np.diag(model.covariance)[lines]
        )
        doubts = None if shared.doubts is None else shared.doubts * ratios
        terms = replace(shared, errors=shared.errors * ratios, doubts=doubts), *model.terms[1:]
        return replace(model, terms=terms, covariance=model.covariance * np.outer(ratios, ratios))

    def _basis(self) -> Basis:
        """A feature that drifts will soon leave the range in which a curve is known, so it gets a line."""
        panel, basis = self.panel, choose_basis(self.rows, curved=True)
        both = np.column_stack([panel.period[panel.cell], self.rows.x])
        both -= _means(both, self.within.series, self.rows.row_weights)[self.within.series]
        sizes = np.linalg.norm(both, axis=0) + 1e-300
        drifts = np.abs(both[:, 0] @ both[:, 1:]) / sizes[0] / sizes[1:] > STEADY
        is_line = drifts | (directions_of(self.rows) != 0)
        curves = tuple(
            each if each.signal.period else _smooth(each, self.rows)
            for each in basis.curves
            if not is_line[each.signal.columns].any()
        )
        curves = tuple(each for each in curves if each.table.size)
        factors = tuple(
            each for each in basis.factors if len(each.signal.columns) > 1 or len(each.values) == 2
        )
        factors = tuple(each for each in factors if not is_line[each.signal.columns].any())
        # A category's code cannot be filtered, which matters little where a cell has many rows.
        return replace(
            basis, curves=curves, factors=factors * (len(panel.cell) >= CROWDED * len(panel.series))
        )


def _smooth(curve: Curve, rows: Dataset) -> Curve:
    """With a square and a cube in the feature's own units, so that a few rows cannot raise a spike."""
    values = curve.signal.values(rows.x)
    knots = np.linspace(values.min(), values.max(), KNOTS)
    at_rows, at_knots = (
        np.polynomial.legendre.legvander((each - knots.mean()) / np.ptp(knots) * 2, 3)
        for each in (values, knots)
    )
    line = np.linalg.lstsq(at_rows[:, :2], at_rows[:, 2:])[0]
    at_rows, at_knots = (each[:, 2:] - each[:, :2] @ line for each in (at_rows, at_knots))
    # Where the rows leave most of the range empty, they cannot vouch for a bend there.
    shown = np.linalg.svd(at_rows / at_knots.std(axis=0), compute_uv=False) ** 2 / len(values)
    kept = [at_rows[:, 0].var() > SHOWN * at_knots[:, 0].var(), shown[-1] > SHOWN]
    table = (at_knots / [2, 6])[:, kept]
    return Curve(curve.signal, knots, table.astype(np.float32))


def _with_shared_curves_only(fitting: Fitting) -> Fitting:
    """A level has few periods at any one value of a feature, and its series share those periods' shocks."""
    (shared, *others), lines = fitting.model(1.0).terms, len(fitting.rows.basis.lines)
    if any(term.columns[-1] > lines for term in others):
        others = [
            Term(t.index, t.columns[t.columns <= lines], t.variances[t.columns <= lines]) for t in others
        ]
        fitting.use([shared, *(term for term in others if len(term.columns))])
        fitting.run(ROUNDS)
    return fitting


def _feature_logs(panel: Panel, used: Ints, link: LinkName) -> tuple[Ints, Floats]:
    """Under the log link, a positive number has a constant elasticity unless the rows ask for a curve."""
    data, series, found = panel.data, panel.series[panel.cell], {}
    for feature in data.schema.features if data.schema and link == "log" else ():
        if feature.kind != "number" or (column := feature.columns[0]) not in used:
            continue
        x, zero = data.x[:, column], -feature.centre / feature.scale
        if x.min() - zero > 1e-6 * np.ptp(x):
            both = np.column_stack([x, logs := np.log((x - zero) / (x.min() - zero))])
            both -= _means(both, series, data.row_weights)[series]
            moments = both[:, 1] @ both
            slope = (
                moments[0] / moments[1] if moments[1] > 1e-9 * len(x) * logs.var() else x.std() / logs.std()
            )
            found[column] = zero, x.min(), slope, x.mean() - slope * logs.mean()
    return np.array(list(found), dtype=np.int64), np.array(list(found.values())).reshape(-1, 4).T


def _noise(panel: Panel, residuals: Floats) -> Floats:
    return panel.variances(panel.cell_means(residuals**2), panel.weights)


def _smoothing_rate(panel: Panel, differences: Floats) -> float:
    """That of exponential smoothing, from how much each difference undoes the one before (Muth, 1960)."""
    means, same = panel.cell_means(differences), np.diff(panel.series) == 0
    means -= panel.series_means(means, np.append(0.0, same))[panel.series] * np.append(0, same)
    undone = np.clip(-(means[1:] * means[:-1]) @ same / (means @ means + 1e-300), 1e-6, 0.495)
    return float(1 - (1 - np.sqrt(1 - 4 * undone**2)) / (2 * undone))


class _Filter:
    """Maps (n, k) columns to their changes. A column that only differs between series stays as it is."""

    def __init__(self, panel: Panel, season: int, rate: float) -> None:
        self.panel, self.rate, self.series = panel, rate, panel.series[panel.cell]
        self.later = panel.data.row_weights * (panel.cell > panel.starts[self.series])
        self.phases = None
        if 1 < season <= panel.length / 2:
            is_long = (panel.last - panel.first)[self.series] >= OWN_SEASON * season
            codes = (self.series + 1) * is_long * season + panel.period[panel.cell] % season
            self.phases = compress(codes, (len(panel.tasks) + 1) * season)[1]
            time, weights = 1.0 * panel.period[panel.cell, None], panel.data.row_weights
            time -= _means(time, self.series, weights)[self.series]
            self.time = time / np.sqrt(_means(time**2, self.series, weights) + 1e-9)[self.series]

    def __call__(self, columns: Floats) -> Floats:
        first = self.panel.cell.searchsorted(self.panel.starts[:-1])
        return np.where((columns == columns[first][self.series]).all(axis=0), columns, self.changes(columns))

    def recent(self, columns: Floats) -> Floats:
        weights = self.panel.data.row_weights * self.panel.recency(max(1 / self.rate, 2))[self.panel.cell]
        return _means(columns, self.series, weights)[self.series]

    def changes(self, columns: Floats) -> Floats:
        panel = self.panel
        columns = columns - _means(columns, self.series, panel.data.row_weights)[self.series]
        if self.phases is not None:
            # Before the filter too, or a strong season would throw its first periods off. A trend would pass
            # for a season that rises through the year.
            slopes = _means(columns * self.time, self.series, panel.data.row_weights)
            columns -= slopes[self.series] * self.time
            columns -= _means(columns, self.phases, panel.data.row_weights)[self.phases]
        means = _means(columns, panel.cell, panel.data.row_weights)
        left = columns - earlier_means(panel.starts, means, 1 - self.rate)[panel.cell]
        if self.phases is not None:
            left -= _means(left, self.phases, self.later)[self.phases] * (self.later > 0)[:, None]
        return left


def _means(columns: Floats, units: Ints, weights: Floats) -> Floats:
    totals = np.bincount(units, weights)
    return sum_by(units, columns * weights[:, None], len(totals)) / np.where(totals > 0, totals, 1)[:, None]
