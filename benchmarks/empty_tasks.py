"""`mlmtl-nc` and `cp` with many tasks left empty, beside a fit that starts at the truth."""

from collections.abc import Iterator
from itertools import product

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.harness import print_table
from benchmarks.shapes import as_frame
from mlmtl_cli import MultilinearRegressor
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.experiment.datasets.synthetic import draw_rows, tucker_weights
from mlmtl_cli.solvers.problem import Problem
from mlmtl_cli.solvers.tensor.factors import Factors
from mlmtl_cli.solvers.tensor.tucker import State, fit_tucker

DIMS, RANK, ROWS, PENALTY = (10, 10, 10), 3, 10, 0.03
EMPTY_SHARES, DRAWS = (0.3, 0.5, 0.6), 50


def draw(method: str, empty: float, seed: int) -> tuple[Dataset, Dataset, Factors]:
    """Training rows, rows of the empty tasks, and the true factors. Every level keeps a task."""
    rng = np.random.default_rng(seed)
    if method == "cp":
        matrices = [rng.standard_normal((size, RANK)) for size in DIMS]
        matrices[0] *= np.sqrt(0.4 / DIMS[0] / np.mean(np.einsum("dr,ar,br->dab", *matrices) ** 2))
        weights, truth = np.einsum("dr,ar,br->dab", *matrices), Factors(None, (*matrices[1:], matrices[0]))
    else:
        weights = tucker_weights(DIMS, RANK, rng)
        truth = Factors.of_tensor(np.moveaxis(weights, 0, -1), (RANK,) * 3)
    observed = np.zeros(DIMS[1:], dtype=bool)
    while not (observed.any(axis=0).all() and observed.any(axis=1).all()):
        observed = rng.permutation(observed.size).reshape(observed.shape) >= empty * observed.size
    return draw_rows(weights, ROWS * observed, rng), draw_rows(weights, 100 * ~observed, rng), truth


def errors(method: str, ranks: int | None, empty: float, seed: int) -> list[float]:
    """Those of `fit`, of a fit from the truth, and of the mean."""
    train, test, truth = draw(method, empty, seed)
    frame, modes = as_frame(train)
    model = MultilinearRegressor(modes, method, ranks=ranks, intervals=False).fit(frame, train.y)
    start = State(truth, PENALTY, truth.ranks)
    ideal = fit_tucker(Problem(train), PENALTY, RANK if truth.core is None else truth.ranks, warm=start)
    predictions = model.predict(as_frame(test)[0]), ideal.predictor.predict(test), train.y.mean()
    return [float(np.mean((each - test.y) ** 2)) for each in predictions]


def rows(method: str) -> Iterator[list[object]]:
    for empty, ranks in product(EMPTY_SHARES, (RANK, None)):
        ours, ideal, mean = np.array([errors(method, ranks, empty, seed) for seed in range(DRAWS)]).T
        median, floor = np.median(ours), np.median(ideal)
        yield [
            f"{empty:.0%}",
            ranks or "tuned",
            np.sum(ours > mean),
            max(ours / mean),
            median,
            floor,
            median / floor,
        ]


def main() -> None:
    header = (
        "empty",
        "ranks",
        "worse than the mean",
        "worst / the mean's",
        "median",
        "from the truth",
        "ratio",
    )
    with threadpool_limits(1):
        for method in "mlmtl-nc", "cp":
            print_table(f"`{method}`: MSE on the empty tasks, over {DRAWS} draws", header, rows(method))
