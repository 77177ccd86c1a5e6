"""What is measured of errors whose shared parts are known."""

from dataclasses import replace

import numpy as np
import pytest

from mlmtl_cli.core.dataset import Dataset, Status
from mlmtl_cli.predictors.shocks import LASTING
from mlmtl_cli.validation.held_out import HeldOut
from mlmtl_cli.validation.shocks import measure_shocks


def held_out(levels, case, time=None):
    rows = Dataset(np.empty((len(levels), 0)), 0.0 * levels, levels[:, None], (levels.max() + 1,), time=time)
    return HeldOut.plain(rows, rows, rows.tasks, np.full(len(rows), case), np.zeros((len(rows), 1)))


@pytest.mark.parametrize(("is_real", "least", "most"), [(False, 0, 0.002), (True, 0.03, 0.1)])
def test_scores_that_lean_one_way_are_a_shock_only_if_the_errors_do(is_real, least, most):
    fits, series, horizons = np.indices((6, 300, 4)).reshape(3, -1)
    held = replace(held_out(series, Status.SEEN, 1.0 * horizons), fits=fits, horizons=horizons + 1)
    scores = np.random.default_rng(0).normal(0.2, 1, len(fits))
    errors = scores - 0.2 * (not is_real), np.ones(len(fits))
    shocks = measure_shocks(held, np.array([scores, scores]), held.rows, errors)
    assert least <= shocks.variances[Status.SEEN, 0].sum() <= most


def test_a_new_level_shows_its_effect_though_no_fold_has_two_of_its_rows():
    (fits, shop), rng = np.indices((5, 400)).reshape(2, -1), np.random.default_rng(0)
    held = replace(held_out(shop, Status.NEW_LEVEL), fits=fits)
    scores = (rng.normal(size=400)[shop] + rng.normal(size=len(shop))) / np.sqrt(2)
    shocks = measure_shocks(held, np.array([scores, scores]), held.rows)
    assert shocks.variances[Status.NEW_LEVEL, 1, LASTING] == pytest.approx(1, abs=0.25)
