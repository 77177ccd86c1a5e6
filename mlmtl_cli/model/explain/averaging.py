"""Effects for a linear model that holds none: its tasks' weights, split into overall and level parts."""

import numpy as np

from mlmtl_cli.core.arrays import Ints, sum_by
from mlmtl_cli.model.fitted import Model
from mlmtl_cli.predictors import LinearPredictor
from mlmtl_cli.predictors.additive import Additive, Term
from mlmtl_cli.predictors.basis import Basis

SWEEPS = 20  # over the modes, since levels do not all meet the same others


def averaged_model(model: Model, output: int) -> Additive:
    assert isinstance(model.predictor, LinearPredictor)
    encoder = model.encoder
    tasks = model.seen[model.seen[:, -1] % len(encoder.outputs) == output]
    slopes, intercepts = model.predictor.coefficients(tasks)
    d = len(encoder.feature_names) - encoder.preprocess
    left = np.column_stack([intercepts + slopes[:, d:].sum(axis=1), slopes[:, :d]])
    # The coarser of two nested modes goes first, and so keeps what its inner levels share.
    modes = sorted(range(len(encoder.roles.tasks)), key=lambda mode: encoder.shape[mode])
    indexes: list[tuple[int, ...]] = [(), *((mode,) for mode in modes)]
    found = [np.unique(tasks[:, index], axis=0, return_inverse=True) for index in indexes[1:]]
    units: list[tuple[Ints, Ints]] = [(np.empty((1, 0), dtype=int), np.zeros(len(tasks), dtype=int)), *found]
    effects = [np.zeros((len(codes) + 1, d + 1)) for codes, _ in units]
    for _ in range(SWEEPS):
        for own, (codes, unit) in zip(effects, units, strict=True):
            step = (
                sum_by(unit.ravel(), left, len(codes))
                / np.maximum(np.bincount(unit.ravel(), minlength=1), 1)[:, None]
            )
            own[:-1] += step
            left -= step[unit.ravel()]
    columns, ones = np.arange(d + 1), np.ones(d + 1)
    terms = (
        Term(index, columns, ones, codes, own)
        for index, (codes, _), own in zip(indexes, units, effects, strict=True)
    )
    return Additive(
        Basis(slopes.shape[1], np.arange(d), np.zeros(d), np.ones(d)), encoder.shape, tuple(terms), 1.0, ones
    )
