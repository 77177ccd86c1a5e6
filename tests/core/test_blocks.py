import numpy as np
import pytest

from mlmtl_cli.core.blocks import ShiftedSystems


@pytest.mark.parametrize(("count", "size"), [(7, 5), (45_001, 3), (1003, 20), (45, 100)])
def test_every_way_to_solve_shifted_systems_solves_them(count, size):
    rng = np.random.default_rng(0)
    rows, right = rng.normal(size=(count, size - 1, size)), rng.normal(size=(count, size))
    singular = rows.mT @ rows
    systems = ShiftedSystems(singular.copy())
    for shift in 5.0, 0.1, 1e-4:
        solution = systems.solver(shift)(right)
        image = np.einsum("tij,tj->ti", singular, solution) + shift * solution
        np.testing.assert_allclose(image, right, atol=1e-7)
