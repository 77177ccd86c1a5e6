import numpy as np
import pytest

from mlmtl_cli.solvers.additive import design, kernels
from mlmtl_cli.solvers.additive.lanes import bundled, unbundled
from mlmtl_cli.solvers.additive.rows import Units


@pytest.mark.parametrize(("systems", "split_cells"), [(1, 10**9), (4, 1), (7, 1)])
def test_products_are_those_of_the_written_out_matrix(systems, split_cells, monkeypatch):
    monkeypatch.setattr(design, "SPLIT_CELLS", split_cells)
    rng, count, shapes = np.random.default_rng(0), 601, [(1, 11), (5, 1), (7, 4), (3, 6)]
    z = [rng.normal(size=(count, k)).astype(np.float32) for _, k in shapes]
    units = [Units(np.zeros((u, 1)), rng.integers(-(u > 1), u, count, dtype=np.int32)) for u, _ in shapes]
    pairs = list(zip(z, units, strict=True))
    matrix = np.hstack([own * (each.of_row == u)[:, None] for own, each in pairs for u in range(len(each))])
    effects, values = rng.normal(size=(systems, matrix.shape[1])), rng.normal(size=(systems, count))
    weights, made = rng.random(count).astype(np.float32), design.Design(z, units)

    assert made.scores(effects) == pytest.approx(effects @ matrix.T, abs=1e-4)
    assert made.moments(values) == pytest.approx(values @ matrix, abs=1e-3)
    normal = unbundled(made.normal(bundled(effects), weights), systems)
    assert normal == pytest.approx((effects @ matrix.T * weights) @ matrix, abs=1e-2)


@pytest.mark.parametrize("k", [1, 3, 9])
def test_each_units_block_is_solved(k):
    rng = np.random.default_rng(k)
    halves, precision, right = rng.normal(size=(6, k, k)), rng.random(k), rng.normal(size=(5, 2 + 6 * k))
    grams, found = halves @ halves.mT, bundled(0 * right)

    kernels.add_solutions(kernels.inverse_roots(grams, precision), bundled(right), 2, found)

    exact = np.linalg.solve(grams + np.diag(precision), right[:, 2:].reshape(5, 6, k, 1))
    assert unbundled(found, 5)[:, 2:] == pytest.approx(exact.reshape(5, -1))
