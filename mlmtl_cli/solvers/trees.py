"""Boosted trees on tasks, grown by LightGBM under any likelihood, and exported to arrays."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints, Mask, telling_columns
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.errors import FitError
from mlmtl_cli.core.likelihoods import Likelihood
from mlmtl_cli.predictors.trees import TreeColumns, Trees
from mlmtl_cli.solvers.additive.working import working_rows
from mlmtl_cli.solvers.tree_columns import choose_columns

try:
    import lightgbm
except OSError as error:
    raise FitError(f"LightGBM cannot be loaded ({error}). On macOS, run `brew install libomp`.") from error


MOST_SPEEDUP = 3.0  # times the learning rate
CHECK_EVERY = 5  # rounds
SLOWING = 0.25  # growth stops once the latest share of the rounds, of this size, gained under WORTHWHILE
WORTHWHILE = 2e-3


@dataclass(frozen=True)
class Growth:
    leaves: int
    learning_rate: float
    bins: int = 255
    # The rounds after which the rate has doubled: only a clear signal lasts so long.
    doubling_rounds: float = math.inf
    features: int | None = None  # of more, the trees see those that go most with the target
    further: Mapping[str, Any] = field(default_factory=dict)  # of LightGBM's settings


class Grower:
    """Trees on `data` that add to the scores `start` and, if `centred`, to the best constant."""

    def __init__(
        self,
        data: Dataset,
        likelihood: Likelihood,
        growth: Growth,
        seed: int,
        start: Floats | float = 0.0,
        centred: bool = True,
        signs: Mapping[int, int] | None = None,
    ) -> None:
        """The trees never fall (1) or never rise (−1) with the columns of x in `signs`."""
        self.data, self.likelihood, self.growth = data, likelihood, growth
        self.baseline = likelihood.best_constant(data.y, data.row_weights) if centred else 0.0
        self.start = np.full(len(data), self.baseline) + start
        targets, weights = working_rows(data, self.start, likelihood)
        self.columns, matrix = choose_columns(data, targets - self.start, weights, seed)
        self._unit = weights.mean()  # so that penalties count in rows
        share, self._source = _offered(self.columns.are_attributes(data, matrix.shape[1]))
        first = self.columns.n_categorical + sum(len(table) > 0 for table in self.columns.means)
        if growth.features and data.n_features > growth.features:
            unseen = np.delete(np.arange(data.n_features), telling_columns(data.x, data.y, growth.features))
            self._source = self._source[~np.isin(self._source, first + unseen)]
        fewest = int(np.clip(len(data) // 50, 2, 10))
        settings: dict[str, Any] = {
            "objective": "none",
            "metric": "none",
            "num_leaves": growth.leaves,
            "learning_rate": growth.learning_rate,
            "max_bin": growth.bins,
            "min_data_in_leaf": fewest,
            "min_data_per_group": fewest,
            "min_data_in_bin": 1,
            "lambda_l2": 3.0,
            "feature_fraction": share,
            "seed": seed % 2**31,
            "deterministic": True,
            "force_row_wise" if share == 1 else "force_col_wise": True,  # or LightGBM would time both
            "num_threads": 1,  # its threads spin, and so take many times as long on a busy machine
            "verbose": -1,
            **growth.further,
        }
        if signs:
            settings["monotone_constraints"] = [signs.get(at - first, 0) for at in self._source]
        categorical = np.flatnonzero(self._source < self.columns.n_categorical).tolist()
        # LightGBM cuts its bins at zero, which would make them depend on a feature's origin.
        self._origin = np.nan_to_num(matrix.min(axis=0) - np.ptp(matrix, axis=0))
        if settings.get("extra_trees"):  # which never cuts at a column's last bin, a flag's only cut
            self._origin = np.nan_to_num(matrix.min(axis=0) + np.ptp(matrix, axis=0) / 2.01)
        self._origin[: self.columns.n_categorical] = 0.0
        self.rows = lightgbm.Dataset(
            self.inputs(matrix), data.y, categorical_feature=categorical, params=settings
        )
        self.booster = lightgbm.Booster(settings, self.rows)
        # LightGBM refuses rows that no column can split.
        self.rounds, self.finished = 0, not any(map(self.rows.feature_num_bin, range(len(self._source))))

    def inputs(self, matrix: Floats) -> Floats:
        return matrix[:, self._source] - self._origin[self._source]

    def watch(self, valid: Dataset) -> None:
        self.booster.add_valid(
            self.rows.create_valid(self.inputs(self.columns.matrix(valid)), valid.y, params=self.rows.params),
            "valid",
        )

    def watched_scores(self) -> Floats:
        """What the trees so far add to the watched rows' start."""
        found: list[Floats] = []
        self.booster.eval_valid(lambda scores, _: found.append(self.baseline + scores) or [])  # type: ignore[func-returns-value]
        return found[0]

    def grow(self, rounds: int) -> "Grower":
        while self.rounds < rounds and not self.finished:
            self.finished = self.booster.update(fobj=self._slopes)
            self.rounds += not self.finished
        return self

    def trees(self, rounds: int) -> Trees:
        """The first `rounds` of those grown."""
        text = self.booster.model_to_string(num_iteration=rounds) if rounds and self.rounds else ""
        blocks = text.partition("end of trees")[0].split("\nTree=")[1:]
        trees = [dict(line.split("=") for line in block.splitlines() if "=" in line) for block in blocks]
        found = _exported([tree for tree in trees if tree["num_leaves"] != "1"], self.columns, self.baseline)
        feature = self._source[found.feature].astype(np.int32)
        return replace(found, feature=feature, threshold=found.threshold + self._origin[feature])

    def _slopes(self, added: Floats, _: Any) -> tuple[Floats, Floats]:
        scores = self.start + added
        targets, weights = working_rows(self.data, scores, self.likelihood)
        weights = weights / self._unit
        speedup = min(1 + self.rounds / self.growth.doubling_rounds, MOST_SPEEDUP)
        return speedup * weights * (scores - targets), weights


def _offered(are_attributes: Mask) -> tuple[float, Ints]:
    """The share of the inputs that each tree sees, and the column that each input is.

    Many attributes part the known levels equally well and new ones differently, so each tree sees a few, as
    in a random forest. The other columns are repeated, so that most trees see them.
    """
    count = np.count_nonzero(are_attributes)
    share = 1 - (count - math.sqrt(count)) / max(len(are_attributes), 1)
    return share, np.repeat(np.arange(len(are_attributes)), np.where(are_attributes, 1, round(1 / share)))


def grow_while_gaining(
    growers: Sequence[Grower], error: Callable[[list[Floats]], float], most: int, least: int = 0
) -> tuple[int, float]:
    """Grow in step. Returns the number of rounds with the least `error` of the watched scores, and that."""
    rounds, best, lowest = 0, 0, [error([grower.watched_scores() for grower in growers])]
    while rounds < most:
        rounds += CHECK_EVERY
        latest = error([grower.grow(rounds).watched_scores() for grower in growers])
        best = rounds if latest < lowest[-1] else best
        lowest.append(min(latest, lowest[-1]))
        back = max(math.ceil(SLOWING * len(lowest)), 3)
        if (
            rounds >= least
            and len(lowest) > back
            and lowest[-1 - back] - lowest[-1] <= WORTHWHILE * abs(lowest[-1])
        ):
            break
    return best, lowest[-1]


def _exported(trees: list[dict[str, str]], columns: TreeColumns, baseline: float) -> Trees:
    """From LightGBM's text format. All splits are numbered first, and then all leaves."""

    def joined(name: str, kind: type) -> Any:
        return np.array(" ".join(tree.get(name, "") for tree in trees).split(), dtype=kind)

    splits = np.array([int(tree["num_leaves"]) - 1 for tree in trees], dtype=np.int64)
    roots, total = np.cumsum(splits) - splits, int(splits.sum())
    first_split, first_leaf = (
        np.repeat(each, splits)[:, None] for each in (roots, total + roots + np.arange(len(trees)))
    )
    children = np.column_stack([joined("left_child", np.int64), joined("right_child", np.int64)])
    threshold, on_category = joined("threshold", float), joined("decision_type", np.int64) & 1 > 0

    counts = np.array([int(tree["num_cat"]) for tree in trees], dtype=np.int64)
    words = np.diff(joined("cat_boundaries", np.int64))
    words = words[words > 0]  # each tree's boundaries begin at 0 again
    sets = np.zeros((len(words), words.max(initial=1)), dtype=np.uint32)
    sets[np.arange(sets.shape[1]) < words[:, None]] = joined("cat_threshold", np.uint32)
    category_set = np.where(on_category, threshold + np.repeat(np.cumsum(counts) - counts, splits), -1)

    def padded(values: Any) -> Any:
        return np.concatenate([values, np.zeros((total + len(trees), *values.shape[1:]), values.dtype)])

    return Trees(
        columns=columns,
        baseline=baseline,
        roots=roots,
        children=padded(
            np.where(children < 0, first_leaf + ~children, first_split + children).astype(np.int32)
        ),
        feature=padded(joined("split_feature", np.int32)),
        threshold=padded(threshold),
        missing_left=padded(np.zeros(total, dtype=bool)),
        category_set=padded(category_set.astype(np.int32)),
        left_categories=sets,
        value=np.append(np.zeros(total), joined("leaf_value", float)),
    )
