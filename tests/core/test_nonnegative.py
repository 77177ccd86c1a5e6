import numpy as np
import pytest
from scipy.optimize import nnls

from mlmtl_cli.core.nonnegative import nonnegative_solution


@pytest.mark.parametrize("size", [1, 3, 8, 24])
@pytest.mark.parametrize("noise", [0.0, 1e-3, 1.0])
def test_the_solution_is_as_good_as_scipys_even_where_columns_repeat(size, noise):
    rng = np.random.default_rng(size)
    for _ in range(20):
        x = rng.normal(size=(size + 2, size // 2 + 1)) @ rng.normal(size=(size // 2 + 1, size))
        x += noise * rng.normal(size=x.shape)
        x[:, 0] = x[:, -1]
        x, y = np.vstack([x, 1e-3 * np.eye(size)]), np.append(rng.normal(size=size + 2), np.zeros(size))
        found = nonnegative_solution(x.T @ x, x.T @ y)
        assert (found >= 0).all()
        assert np.linalg.norm(x @ found - y) == pytest.approx(nnls(x, y, maxiter=1000)[1], rel=1e-5)
