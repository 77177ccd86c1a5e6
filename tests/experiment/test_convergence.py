from itertools import islice

import numpy as np
import pytest

from mlmtl_cli.core.context import Context
from mlmtl_cli.experiment import published
from mlmtl_cli.experiment.datasets.synthetic import generate
from mlmtl_cli.methods import get_method


def test_the_published_algorithms_reach_our_solvers_objectives():
    data = generate((4, 3, 5), ranks=2, rows=12)[0]

    def ours(name, **params):
        return get_method(name).fit(data, params | {"tol": 1e-10}, Context()).objective

    weights = next(islice(published.admm(data, 3.0, 4.0), 1000, None))
    assert published.convex_objective(data, weights, 3.0) == pytest.approx(ours("mlmtl-c", penalty=3.0))
    path = published.alternating_descent(data, 1.0, (2, 2, 2), 3, np.random.default_rng(0))
    values = [published.tucker_objective(data, parts, 1.0) for parts in islice(path, 150)]
    assert (np.diff(values) < 1e-12).all()
    assert values[-1] == pytest.approx(ours("mlmtl-nc", penalty=1.0, ranks=2), rel=1e-4)
