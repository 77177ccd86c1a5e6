import numpy as np
import pytest

from mlmtl_cli.model.evaluating import evaluate, evaluation_lines
from mlmtl_cli.model.explain.inspection import fit_lines
from mlmtl_cli.tables.table import Table
from tests.panels import fit, seasonal_sales, split


def test_fit_and_evaluate_give_the_error_and_the_bias_as_shares_of_the_volume():
    frame = seasonal_sales(30, 2, 2)
    past, future = split(frame.assign(y=frame.y.round()), 3)
    model = fit(past)
    future = future.assign(y=future.y * np.where(future.step == 29, 0.5, 1))
    facts = evaluate(model.model_, [Table.from_frame(future)]).facts()
    misses = model.predict(future) - future.y
    assert facts["wape"] == pytest.approx(misses.abs().sum() / future.y.sum())
    biases = misses.groupby(future.step).sum() / future.y.groupby(future.step).sum()
    assert [facts["by_horizon"][ahead]["relative_bias"] for ahead in "123"] == pytest.approx(biases.tolist())
    assert f"{biases[29]:+.1%}" in "\n".join(evaluation_lines(facts))
    said = "\n".join(fit_lines(model.model_))
    assert "WAPE" in said
    assert "effects multiply" in said
    assert "gamma" not in said + model.model_.likelihood.name
