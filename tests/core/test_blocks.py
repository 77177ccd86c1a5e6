import numpy as np
import pytest

from mlmtl_cli.core.blocks import GramBlock, RowBlock, ShiftedSystems


@pytest.mark.parametrize(("count", "size"), [(7, 5), (33, 3), (70, 20), (9, 100)])
def test_every_way_to_solve_shifted_systems_solves_them(count, size):
    rng = np.random.default_rng(0)
    rows, right = rng.normal(size=(count, size - 1, size)), rng.normal(size=(count, size))
    singular = rows.mT @ rows
    systems = ShiftedSystems(singular.copy(), count > 7)
    for shift in np.geomspace(5.0, 1e-4, systems.INVERTED_SHIFTS + 1):
        solution = systems.solver(shift)(right)
        image = np.einsum("tij,tj->ti", singular, solution) + shift * solution
        np.testing.assert_allclose(image, right, atol=1e-7)


@pytest.mark.parametrize("count", [7, 70])
def test_the_proximal_step_of_rows_is_stationary(count):
    rng = np.random.default_rng(0)
    block = RowBlock(rng.normal(size=(count, 20, 27)), rng.normal(size=(count, 20)), count > 7)
    centres, systems = rng.normal(size=(count, 27)), block.systems()

    weights = block.proximal(systems, 0.3)(centres)

    assert systems.interleaves(0.3) == (count > 7)
    np.testing.assert_allclose(block.moment() - block.apply(weights), 0.3 * (weights - centres), atol=1e-9)


@pytest.mark.parametrize("rank", [1, 3, 5])
def test_compiled_products_with_gram_matrices_are_the_plain_ones(rank):
    rng = np.random.default_rng(0)
    rows, weights, bases = (rng.normal(size=size) for size in ((4, 9, 7), (4, 7), (4, rank, 7)))
    grams = rows.mT @ rows
    block = GramBlock(grams, weights, is_compiled=True)

    np.testing.assert_allclose(block.apply(weights), np.einsum("tij,tj->ti", grams, weights))
    np.testing.assert_allclose(block.project(bases[0].T), bases[0] @ grams @ bases[0].T)
    np.testing.assert_allclose(block.project_each(bases), bases @ grams @ bases.mT)
