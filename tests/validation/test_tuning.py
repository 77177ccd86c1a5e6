from dataclasses import replace

import numpy as np
import pytest

from mlmtl_cli.core.context import Context
from mlmtl_cli.core.likelihoods import Squared
from mlmtl_cli.solvers.pooled import constant
from mlmtl_cli.solvers.result import Fit, Stop
from mlmtl_cli.validation.tuning import Search
from tests.problems import ragged, validated


def test_refining_finds_the_optimum_between_a_ladders_rungs():
    data = ragged((3, 3))

    def solve(problem, params, context, warm):
        best = constant(problem.rows, Squared())
        return Fit(replace(best, intercept=best.intercept + np.log(params["penalty"] / 14)), Stop.EXACT)

    search = Search(solve, validated(data, data), {}, {}, Context())
    search.default(penalty=1.0)
    search.ladder("penalty", 3.0)
    assert search.params["penalty"] == 9
    search.refine("penalty")
    assert search.params["penalty"] == pytest.approx(14)
