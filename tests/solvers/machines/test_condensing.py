from dataclasses import replace

import numpy as np
import pytest

from mlmtl_cli.core.context import Context
from mlmtl_cli.methods import get_method
from mlmtl_cli.solvers.machines.condensing import condensed
from tests.problems import loss_value, ragged


def awkward():
    """Small and large tasks, weights, and columns that are constant, repeated or of very unlike units."""
    data = ragged((3, 4, 3), most=60)
    x = np.column_stack([data.x * [1, 1e6, 1e-6], data.x[:, 0], np.full(len(data), 3.0), data.tasks[:, 0]])
    return replace(data, x=x, weights=np.random.default_rng(0).uniform(0.2, 3, len(data)))


def test_every_affine_model_has_the_same_error_on_far_fewer_rows():
    data, rng = awkward(), np.random.default_rng(1)
    few = condensed(data)
    slopes, intercepts = rng.normal(size=(3, 4, 6)) / np.abs(data.x).mean(axis=0), rng.normal(size=(3, 4))

    def error(rows):
        task = tuple(rows.tasks.T)
        return loss_value(rows, (rows.x * slopes[task]).sum(axis=1) + intercepts[task])

    assert len(few) < len(data) / 3
    assert error(few) == pytest.approx(error(data), rel=1e-12)


def test_a_machines_objective_is_that_of_the_real_rows():
    data = ragged((3, 4, 3), most=60)
    params = {"objective": "anchored", "penalty": 0.0, "anchor": 0.0, "ranks": 2, "max_iter": 5}
    fit = get_method("mfm-t").fit(data, params, Context())
    assert fit.objective == pytest.approx(loss_value(data, fit.predictor.predict(data)), rel=1e-6)
