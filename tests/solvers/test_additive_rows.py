import numpy as np

from mlmtl_cli.solvers.additive.basis import choose_basis
from mlmtl_cli.solvers.additive.rows import Rows
from tests.problems import draw, low_rank


def test_whoever_asks_while_columns_are_being_computed_gets_finished_ones():
    rng = np.random.default_rng(0)
    data = draw(rng, low_rank(rng, (3, 4, 3), (2, 2, 2)), 5)
    basis, wanted, meanwhile = choose_basis(data, curved=False), np.arange(3), []

    def doubled(columns):
        if not meanwhile:  # as another thread would
            meanwhile.append(None)
            meanwhile.append(rows.columns(wanted).copy())
        return 2 * columns

    rows = Rows(data, basis, doubled)

    np.testing.assert_array_equal(rows.columns(wanted), meanwhile[1])
