from dataclasses import replace

import numpy as np
import pytest

from mlmtl_cli.core.context import Context
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.schema import Feature, Schema
from mlmtl_cli.methods.forecasting import as_panel, backtested
from mlmtl_cli.validation.origins import rolling_origins
from tests.panels import seasonal_sales


def backtests_of(frame):
    """Standardised over all rows, as a table's are. Plain period numbers leave the season to be found."""
    price, y = frame.price, frame.y
    features = (Feature("price", "number", (0,), price.mean(), price.std()),)
    schema = Schema(features, ((y.mean(), y.std()),), Feature("time", "number", ()))
    x, tasks = ((price - price.mean()) / price.std()).to_numpy()[:, None], frame[["s", "p"]].to_numpy()
    data = Dataset(x, (y - y.mean()) / y.std(), tasks, (4, 3), time=frame.step.to_numpy(float), schema=schema)
    context = Context(open_likelihood=True)
    return backtested(panel := as_panel(data, context), panel, 6, context), y.std()


@pytest.fixture(scope="module")
def priced():
    frame = seasonal_sales(48)
    frame["price"] = np.random.default_rng(1).uniform(1, 2, len(frame))
    frame["y"] /= frame.price
    return frame, *backtests_of(frame)


@pytest.mark.parametrize("at", [0, 4])
def test_no_backtest_or_scaling_sees_a_target_later_than_its_origin(priced, at):
    frame, tests, unit = priced
    is_later = frame.step > 47 + tests.each[at].origin  # the last period is 0
    wrecked = frame.y.where(~is_later, np.random.default_rng(2).normal(500, 3000, len(frame)))
    others, other_unit = backtests_of(frame.assign(y=wrecked))

    for test, other in zip(tests.each[: at + 1], others.each, strict=False):
        np.testing.assert_allclose(other.forecasts * other_unit, test.forecasts * unit, rtol=1e-4)
        np.testing.assert_allclose(
            other.forecast.spreads.plain * other_unit**2, test.forecast.spreads.plain * unit**2, rtol=1e-3
        )
    assert not np.allclose(
        others.each[at + 1].forecasts * other_unit, tests.each[at + 1].forecasts * unit, rtol=0.1
    )


def test_a_member_that_was_right_takes_the_blend(priced):
    tests = priced[1]
    each = [
        replace(test, forecasts=np.vstack([test.later.data.y, test.forecasts[1:]])) for test in tests.each
    ]
    assert replace(tests, each=each).shares[0] > 0.99


@pytest.mark.parametrize(
    "periods", [np.arange(4), np.arange(200), np.array([0, 1, 2, 3, 50, 51, 52, 90, 91, 92, 93])]
)
@pytest.mark.parametrize("horizon", [1, 12, 1000])
def test_there_are_several_origins_each_with_a_past_and_something_to_forecast(periods, horizon):
    origins = rolling_origins(periods, horizon)
    assert len(origins) > 1
    for origin in origins:
        assert np.mean(periods <= origin) >= 1 / 3
        assert ((origin < periods) & (periods <= origin + horizon)).any()


def test_a_backtests_variances_are_not_fitted_to_its_own_errors(priced):
    _, tests, _ = priced
    *others, last = tests.each
    later = replace(last.later, data=replace(last.later.data, y=last.later.data.y + 1))
    missed = replace(tests, each=[*others, replace(last, later=later)])
    vars(missed)["shares"] = tests.shares
    (final, each), (final_after, each_after) = tests.variance_mixes(), missed.variance_mixes()
    np.testing.assert_allclose(each_after[-1], each[-1])
    assert not np.allclose(final_after, final) and not np.allclose(each_after[0], each[0])
