from itertools import islice

import numpy as np
import pandas as pd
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


def test_the_convergence_spec_follows_both_algorithms_of_each_method(mlmtl, tmp_path):
    result = mlmtl("run", "convergence", "--quick")
    assert result.exit_code == 0 and "mlmtl-c as published" in result.stdout
    paths = pd.read_csv(tmp_path / "results/convergence-quick/convergence.csv").groupby(["label", "trial"])
    assert len(paths) == 4 and paths["seconds"].is_monotonic_increasing.all()
    assert (paths["gap"].last() < paths["gap"].first()).all()
    assert mlmtl("report", "results/convergence-quick").exit_code == 0
