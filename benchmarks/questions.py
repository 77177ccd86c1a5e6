"""How the cost of each question grows with its input. See docs/performance.md."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from benchmarks.harness import print_table
from benchmarks.processes import Workspace, workspace

ROWS, SHOPS, PRODUCTS = 50_000, 200, 100
QUESTIONS = {
    "what-if, by shop": "what-if model rows.csv --change price=-10% --by shop",
    "what-if, by row": "what-if model rows.csv --change price=-10% --by id",
    "best, of the untried tasks": "best plain --top 10",
    "best, to explore": "best plain --top 10 --explore",
    "best, of a table, by shop": "best model rows.csv --top 3 --per shop",
    "predict --sum-by": "predict model rows.csv --sum-by shop --interval 0.9",
    "evaluate": "evaluate model rows.csv",
    "inspect --html": "inspect model --html page.html",
}


def _seconds(times: int, work: Workspace) -> list[float]:
    """With so many times the rows, and the shops. Half of the tasks have no rows."""
    rng, count, shops = np.random.default_rng(0), times * ROWS, times * SHOPS
    shop = rng.integers(shops, size=count)
    product = rng.permuted(np.tile(np.arange(PRODUCTS), (shops, 1)), axis=1)[
        shop, rng.integers(50, size=count)
    ]
    price, of_shop, of_product = rng.uniform(2, 9, count), rng.normal(size=shops), rng.normal(size=PRODUCTS)
    y = 20 + of_shop[shop] * (1 + of_product[product]) - price + rng.normal(size=count)
    rows = pd.DataFrame({"id": np.arange(count), "shop": shop, "product": product, "price": price, "y": y})
    rows.round(3).to_csv(work.folder / "rows.csv", index=False)
    for name, ignored in ("model", "id"), ("plain", "id,price"):
        work.mlmtl(
            "fit", "rows.csv", "--target", "y", "--tasks", "shop,product", "--ignore", ignored, "-o", name
        )
    return [work.mlmtl(*each.split()).seconds for each in QUESTIONS.values()]


def _rows() -> Iterator[list[object]]:
    with workspace() as work:
        for name, usual, larger in zip(QUESTIONS, _seconds(1, work), _seconds(10, work), strict=True):
            yield [name, usual, larger, larger / usual]


def main() -> None:
    header = ["command", f"{ROWS:,} rows, s", "ten times the rows and tasks, s", "ratio"]
    print_table("How a question's cost grows", header, _rows())
