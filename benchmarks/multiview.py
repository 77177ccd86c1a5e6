"""mfm-bayes against myfm on MovieLens, and mfm-f on generated rows of the 2017 poster's Amazon shape."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import redirect_stderr
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from io import StringIO
from typing import Any

import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

from benchmarks.harness import print_table
from benchmarks.processes import workspace
from mlmtl_cli.core.arrays import Floats, Ints
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.experiment.datasets.catalog import default_data_dir
from mlmtl_cli.experiment.datasets.sources.base import MissingDataError, Split
from mlmtl_cli.experiment.datasets.sources.movielens import MovieLensSource
from mlmtl_cli.methods import get_method
from mlmtl_cli.methods.base import Context
from mlmtl_cli.solvers.machines.design import design_of
from mlmtl_cli.solvers.multiview.distinct_rows import one_hot
from mlmtl_cli.solvers.problem import Problem
from mlmtl_cli.validation.metrics import Scorer

RANK, SEED = 20, 0
SWEEPS = 10, 15, 20, 30, 40, 50, 70, 100  # the last is the default of both samplers
AMAZON_ROWS, USERS, ITEMS, WORDS, WORDS_A_ROW, TASKS = 3_000_000, 1_805_364, 192_978, 83_143, 20, 5
PASSES = 6


def one_copy(rows: Dataset) -> Dataset:
    """Each rating under one of its genres, at random. myfm has no row weights to discount the copies with."""
    shuffled = rows.take(np.random.default_rng(SEED).permutation(len(rows)))
    assert shuffled.groups is not None
    return replace(shuffled.take(np.unique(shuffled.groups, return_index=True)[1]), weights=None)


def genres_as_view(rows: Dataset) -> tuple[Dataset, Ints]:
    """One task, with a row for each rating and its genres as a fourth view; and where each copy went."""
    assert rows.groups is not None
    _, first, position = np.unique(rows.groups, return_index=True, return_inverse=True)
    genres = sparse.csr_array((rows.weights, (position, rows.tasks[:, 0])), (len(first), rows.shape[0]))
    merged = rows.take(first)
    views = {**merged.views, "genres": genres}
    return replace(merged, tasks=0 * merged.tasks, shape=(1,), weights=None, views=views), position


def run_myfm(train: Dataset, test: Dataset) -> Floats:
    from myfm import MyFMRegressor

    def blocks(rows: Dataset) -> list[Any]:
        return [*rows.views.values(), one_hot(rows.tasks[:, 0], rows.shape[0])]

    model, widths = MyFMRegressor(rank=RANK, random_seed=SEED), [block.shape[1] for block in blocks(train)]
    with redirect_stderr(StringIO()):  # its progress bar
        model.fit(sparse.csr_matrix(sparse.hstack(blocks(train))), train.y, group_shapes=widths)
    return model.predict(sparse.csr_matrix(sparse.hstack(blocks(test))))


def run_ours(train: Dataset, test: Dataset, sweeps: int) -> Floats:
    fresh = replace(train)  # without the layout that an earlier fit has cached
    fit = get_method("mfm-bayes").fit(fresh, {"ranks": RANK, "sweeps": sweeps}, Context(seed=SEED))
    return fit.predictor.predict(test)


def against_myfm(split: Split) -> Iterator[list[object]]:
    def measure(run: Callable[[], Floats], position: Ints) -> tuple[float, float]:
        start = time.process_time()
        scores = run()
        seconds = time.process_time() - start
        return Scorer(average="tasks", clip=split.clip).score("rmse", split.test, scores[position]), seconds

    merged = genres_as_view(split.train)[0]
    for layout, ours, theirs, test, position in [
        ("genres as tasks", split.train, one_copy(split.train), split.test, np.arange(len(split.test))),
        ("genres as a view", merged, merged, *genres_as_view(split.test)),
    ]:
        run_ours(ours, test, 2)  # compiles, or loads the cache
        goal, allowed = measure(partial(run_myfm, theirs, test), position)
        final, whole = measure(partial(run_ours, ours, test, SWEEPS[-1]), position)
        reached: list[object] = ["never", "", ""]
        for sweeps in SWEEPS:
            error, seconds = measure(partial(run_ours, ours, test, sweeps), position)
            if error <= goal:
                reached = [sweeps, seconds, seconds / allowed]
                break
        yield [layout, f"{goal:.4f}", allowed, f"{final:.4f}", whole, *reached]


def amazon(share: float) -> Dataset:
    """Every user rates something; the other ratings, the items and the words follow power laws."""
    rng = np.random.default_rng(SEED)
    rows, users, items, words = (round(share * size) for size in (AMAZON_ROWS, USERS, ITEMS, WORDS))

    def skewed(size: int, count: int, power: int) -> Ints:
        return (size * rng.random(count, dtype=np.float32) ** power).astype(np.int32)

    user = rng.permutation(np.concatenate([np.arange(users), skewed(users, rows - users, 3)]))
    item, task = skewed(items, rows, 2), rng.integers(TASKS, size=rows)
    # Adding a word's place to the sorted draws makes a row's words distinct.
    columns = np.sort(skewed(words - WORDS_A_ROW, rows * WORDS_A_ROW, 5).reshape(rows, -1), axis=1)
    columns += np.arange(WORDS_A_ROW, dtype=np.int32)
    starts = np.arange(rows + 1, dtype=np.int32) * WORDS_A_ROW
    text = sparse.csr_array(
        (np.full(columns.size, WORDS_A_ROW**-0.5), columns.ravel(), starts), (rows, words)
    )
    tone = text @ rng.normal(size=words)
    y = 4 + 0.4 * rng.normal(size=users)[user] + (1 + 0.2 * task + rng.normal(size=items)[item]) * tone / 2
    views = {"user": one_hot(user, users), "item": one_hot(item, items), "text": text}
    return Dataset(np.empty((rows, 0)), y + 0.5 * rng.normal(size=rows), task[:, None], (TASKS,), views=views)


def fit_amazon(share: float) -> None:
    """Runs in a process of its own, and prints its figures."""
    method = get_method("mfm-f")
    params = {"ranks": RANK, "penalty": 1e-5, "linear_penalty": 1e-4, "tol": 0.0, "max_iter": PASSES}
    with threadpool_limits(1):
        method.fit(amazon(0.001), params, Context())  # compiles, or loads the cache
        data, start = amazon(share), time.process_time()
        problem = Problem(data)
        problem.once(design_of, True)
        prepared = time.process_time()
        fit = method.solve(problem, params, Context(), None)
        each = (time.process_time() - prepared) / fit.iterations
    print(json.dumps([len(data), sum(view.nnz for view in data.views.values()), prepared - start, each]))


def at_scale() -> Iterator[list[object]]:
    with workspace() as space:
        for share in 0.1, 1.0:
            cost = space.python("-c", f"from benchmarks.multiview import fit_amazon; fit_amazon({share})")
            rows, entries, prepare, each = json.loads(cost.output)
            yield [f"{rows:,}", f"{entries:,}", prepare, each, 1e9 * each / entries, cost.megabytes]


def compare_on_movielens() -> None:
    title = f"mfm-bayes and myfm on MovieLens at 30%, rank {RANK}: CPU seconds to fit and predict"
    if find_spec("myfm") is None:
        print(f"\nSkipped {title}: myfm is not installed. Install the `bench` extra.")
        return
    try:
        split = MovieLensSource().load(default_data_dir()).draw(0.3, np.random.default_rng(SEED))
    except MissingDataError as error:
        print(f"\nSkipped {title}: {error}")
        return
    header = ["Layout", "myfm RMSE", "myfm s", "Our RMSE", "Our s"]
    header += ["Sweeps to myfm's RMSE", "Our s to it", "Share of myfm's time"]
    with threadpool_limits(1):
        print_table(title, header, against_myfm(split))


def main() -> None:
    compare_on_movielens()
    print_table(
        f"mfm-f on the Amazon shape, rank {RANK}, {PASSES} passes on one thread: CPU seconds",
        ["Rows", "Non-zeros", "Layout, s", "A pass, s", "A pass, ns a non-zero", "Peak MB, data included"],
        at_scale(),
    )
