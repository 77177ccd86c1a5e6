import numpy as np
import pytest

from mlmtl_cli import MultilinearRegressor
from mlmtl_cli.experiment.datasets.synthetic import generate

DATA, TRUTH = generate((4, 12, 3), 2, 20, noise=0.01)
UNITS = np.array([1.0, 10.0, 0.1, 3.0])
X = np.column_stack([DATA.tasks, DATA.x * UNITS + 5])


def product(model):
    return np.einsum(
        model.core_,
        range(model.core_.ndim),
        *(each for mode, factor in enumerate(model.factors_) for each in (factor, [10 + mode, mode])),
    )


@pytest.mark.parametrize(("method", "ranks"), [("mlmtl-nc", 3), ("cp", 3), ("mlmtl-c", None)])
def test_the_tensor_is_in_the_columns_own_units_and_the_levels_order(method, ranks):
    model = MultilinearRegressor([0, 1], method, penalty=0.01, ranks=ranks).fit(X, 7 * DATA.y)

    assert [levels.tolist() for levels in model.levels_] == [list(range(12)), [0, 1, 2]]
    np.testing.assert_allclose(model.tensor_ * UNITS[:, None, None] / 7, TRUTH, atol=0.02)
    np.testing.assert_allclose(product(model), model.tensor_, atol=1e-10)
    seconds, objectives = np.transpose(model.history_)
    assert len(seconds) == model.n_iter_ > 1 and (np.diff(seconds) > 0).all()
    assert objectives[-1] == model.model_.record.objective < objectives[0]


def test_several_targets_keep_their_units():
    model = MultilinearRegressor([0, 1], "mlmtl-nc", penalty=0.01, ranks=2)
    model.fit(X, np.column_stack([DATA.y, -100 * DATA.y]))

    np.testing.assert_allclose(model.tensor_[..., 1], -100 * model.tensor_[..., 0], rtol=1e-5)
    np.testing.assert_allclose(product(model), model.tensor_, atol=1e-9)


def test_a_model_that_is_not_linear_has_no_tensor():
    model = MultilinearRegressor([0, 1], "fm", penalty=1.0, ranks=1, params={"linear_penalty": 1}).fit(
        X, DATA.y
    )
    with pytest.raises(AttributeError, match="not linear"):
        _ = model.tensor_
