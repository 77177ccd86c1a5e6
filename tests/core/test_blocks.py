import numpy as np
import pytest

from mlmtl_cli.core.blocks import RowBlock, ShiftedSystems


@pytest.mark.parametrize(("count", "size"), [(7, 5), (45_001, 3), (1003, 20), (45, 100)])
def test_every_way_to_solve_shifted_systems_solves_them(count, size):
    rng = np.random.default_rng(0)
    rows, right = rng.normal(size=(count, size - 1, size)), rng.normal(size=(count, size))
    singular = rows.mT @ rows
    systems = ShiftedSystems(singular.copy())
    for shift in np.geomspace(5.0, 1e-4, systems.INVERTED_SHIFTS + 1):
        solution = systems.solver(shift)(right)
        image = np.einsum("tij,tj->ti", singular, solution) + shift * solution
        np.testing.assert_allclose(image, right, atol=1e-7)


@pytest.mark.parametrize("count", [7, 1003])
def test_the_proximal_step_of_rows_is_stationary(count):
    rng = np.random.default_rng(0)
    block = RowBlock(rng.normal(size=(count, 20, 27)), rng.normal(size=(count, 20)))
    centres, systems = rng.normal(size=(count, 27)), block.systems()

    weights = block.proximal(systems, 0.3)(centres)

    assert systems.interleaves(0.3) == (count > 1000)
    np.testing.assert_allclose(block.moment() - block.apply(weights), 0.3 * (weights - centres), atol=1e-9)
