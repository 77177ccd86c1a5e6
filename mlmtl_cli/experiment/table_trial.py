"""One trial on a user's table: `fit` on its training rows, then `predict` on its test rows."""

import base64
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from mlmtl_cli.core.arrays import Floats, Ints, Mask
from mlmtl_cli.core.context import Context
from mlmtl_cli.core.dataset import Status
from mlmtl_cli.core.likelihoods import Squared, get_likelihood
from mlmtl_cli.experiment.datasets.sources.table import LoadedTable, TableSplit
from mlmtl_cli.experiment.trial import Result, Rules, fit_record
from mlmtl_cli.methods.base import Method
from mlmtl_cli.model.fitted import Model, Predictions
from mlmtl_cli.model.fitting import fit_model
from mlmtl_cli.model.settings import Settings
from mlmtl_cli.validation.metrics import Outcomes
from mlmtl_cli.validation.trial_splits import TimeSplits
from mlmtl_cli.validation.tuning import Grids, Params

HORIZON_BANDS = 12  # a longer horizon is reported in this many parts
SERIES_SHARES = 20  # a history holds few backtests, so methods are also tested over shares of the series


@dataclass(frozen=True, eq=False)
class TableTrial:
    split: TableSplit
    rules: Rules

    def check(self, method: Method) -> None:
        """Raise InputError if the rules or the method do not suit this table."""
        if not self.split.loaded.encoder.classes:
            self.rules.refuse_numeric_targets()
        check_method(method, self.split.loaded, self.rules.loss)

    def run(self, method: Method, fixed: Params, grids: Grids) -> Result:
        split, rules, source = self.split, self.rules, self.split.loaded.source
        # A list is a grid, so a value that is itself a list goes inside another.
        params = {
            name: [value] if isinstance(value, tuple) else value for name, value in fixed.items()
        } | dict(grids)
        settings = Settings(
            method,
            params,
            rules.loss,
            source.preprocess,
            rules.seed,
            intervals=False,
            only_predicts=True,
            jobs=1,
            attributes=split.loaded.attributes if method.takes_attributes else (),
        )
        start = time.perf_counter()
        unlabelled = split.asked if method.transductive else ()
        # The gaps were judged in the whole table.
        roles = replace(source.roles, gaps=source.gaps or "unknown") if source.time else source.roles
        model = fit_model(split.training, roles, settings, unlabelled=unlabelled)
        found = model.record
        record = fit_record(start, found.params, model.predictor, found.converged, found.iterations)
        predictions = Predictions.join([model.predict(table) for table in split.asked])
        predicted = self._in_the_tables_terms(model, predictions)
        actual = split.loaded.actual[split.test]
        known = ~np.isnan(actual)
        parts = self._parts(predictions.status, known) if rules.breakdown else ()
        scores = self._outcomes(actual, predicted, known).scores(rules.metrics, rules.average, parts)
        packed = base64.b64encode(predicted[split.content_order].astype("<f8").tobytes()).decode()
        return {"scores": scores, **record, "predictions": packed}

    def _in_the_tables_terms(self, model: Model, predictions: Predictions) -> Floats:
        """(rows, targets) numbers, or (rows, targets, classes) chances of every class in the whole table."""
        labels = self.split.loaded.encoder.class_labels
        if labels is None:
            return predictions.scores
        chances = np.zeros((*predictions.status.shape, len(labels)))
        chances[..., labels.find(pa.array(model.encoder.classes))] = predictions.probabilities
        return chances

    def _outcomes(self, actual: Floats, predicted: Floats, known: Mask) -> Outcomes:
        split, (row, target) = self.split, np.nonzero(known)
        series = split.loaded.series[split.test][row] * known.shape[1] + target
        weights = split.loaded.weights[split.test][row]
        scale = split.scales[series] if "rmsse" in self.rules.metrics else None
        return Outcomes.of(actual[known], predicted[known], series, weights=weights, scale=scale)

    def _parts(self, status: Ints, known: Mask) -> Iterator[tuple[str, Mask]]:
        row, target = np.nonzero(known)
        yield from ((kind.label, status[known] == kind) for kind in Status)
        names = self.split.loaded.encoder.roles.targets
        yield from ((f"target={name}", target == at) for at, name in enumerate(names) if len(names) > 1)
        if isinstance(splitter := self.split.loaded.splitter, TimeSplits):
            ahead = splitter.ahead(self.split.number)[self.split.test][row]
            for band in np.array_split(
                np.arange(1, splitter.horizon + 1), min(splitter.horizon, HORIZON_BANDS)
            ):
                name = f"{band[0]}-{band[-1]}" if len(band) > 1 else str(band[0])
                yield f"horizon={name}", (band[0] <= ahead) & (ahead <= band[-1])
            share = self.split.loaded.series[self.split.test][row] % SERIES_SHARES
            yield from ((f"series={at}", share == at) for at in range(SERIES_SHARES))


def check_method(method: Method, loaded: LoadedTable, loss: str) -> None:
    data = loaded.encoded(method.takes_categories, loss)
    likelihood = Squared() if loss == "auto" else get_likelihood(loss)
    method.check(data, Context(likelihood, intercept=loaded.source.preprocess, unlabelled=data))


def unpack_predictions(packed: str, split: TableSplit) -> Floats:
    """(rows, targets, classes or 1), in the order of `split.test`."""
    stored = np.frombuffer(base64.b64decode(packed), "<f8")
    return stored.reshape(len(split.test), split.loaded.actual.shape[1], -1)[np.argsort(split.content_order)]
