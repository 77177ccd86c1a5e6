"""How far the other columns could stand in for a feature."""

from collections.abc import Iterable, Iterator

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints, Mask, distinct_rows, sum_by
from mlmtl_cli.core.dataset import Dataset

ALIKE = 0.8  # the share of a column's variance that another must explain, for the two to be named together
MOST_COLUMNS = 300
FEWEST_REPEATS = 20  # rows that share a level with another


def stand_ins(
    rows: Dataset, names: list[str], modes: list[int]
) -> tuple[dict[str, Ints], list[tuple[tuple[int, ...], list[str]]]]:
    """For each feature, the row that lends each row its value; and sets of columns that say much the same,
    each as a task mode, if it has one, and features."""
    assert rows.schema is not None
    values, owned = dict[str, Floats](), dict[str, list[int]]()
    for feature in rows.schema.features:
        if feature.name in names and feature.name not in values:
            source = rows.categories if feature.kind == "codes" and rows.categories is not None else rows.x
            own = source[:, feature.columns]
            # Any numbering of a category's labels will do to tell whether something else determines it.
            values[feature.name] = own @ np.sqrt(np.arange(1.0, own.shape[1] + 1))
        if feature.kind != "codes":
            owned[feature.name] = [*owned.get(feature.name, []), *feature.columns]
    x, keys = (
        rows.x[:, :MOST_COLUMNS],
        [*(rows.tasks[:, mode] + 1 for mode in modes), distinct_rows(rows.tasks)[1]],
    )
    x, donors, links = (
        (x - x.mean(axis=0)) / (x.std(axis=0) + 1e-12),
        dict[str, Ints](),
        np.eye(len(values) + len(modes)),
    )
    gram = x.T @ x
    numbers = {each.name: each.columns[0] for each in rows.schema.features if each.kind in ("number", "date")}
    numbers = {name: at for name, at in numbers.items() if name in values and at < x.shape[1]}
    local = [_Within(x, codes, numbers.values()) for codes in keys[: len(modes) + (len(modes) > 1)]]
    for at, (name, own) in enumerate(values.items()):
        own = (own - own.mean()) / (own.std() + 1e-12)
        means = np.column_stack([_of_others(own, codes) for codes in keys])
        others = np.setdiff1d(np.arange(x.shape[1]), owned.get(name, []))
        cross = means.T @ x[:, others]
        normal = np.block([[gram[np.ix_(others, others)], cross.T], [cross, means.T @ means]])
        weights = np.linalg.solve(
            normal + 1e-3 * np.eye(len(normal)), np.append(own @ x[:, others], own @ means)
        )
        guess = x[:, others] @ weights[: len(others)] + means @ weights[len(others) :]
        order, donors[name] = np.argsort(guess.round(9), kind="stable"), np.arange(len(rows))
        pairs = order[: len(rows) // 2 * 2].reshape(-1, 2)
        donors[name][pairs] = pairs[:, ::-1]
        if name in numbers:
            offers = [
                donors[name],
                *(offer for each in local for offer in each.donors(numbers[name], donors[name])),
            ]
            ranks = np.sort(own).searchsorted(own).astype(float)
            donors[name] = min(offers, key=lambda each: np.square(ranks[each] - ranks).sum())
        for number, codes in enumerate(keys):
            counts = np.bincount(codes)
            within = own - (np.bincount(codes, own) / counts.clip(1))[codes]
            freedom = len(own) - np.count_nonzero(counts)
            left = within @ within / freedom if freedom >= FEWEST_REPEATS else 1.0
            if left < 1e-9:  # the level determines it
                donors[name] = np.arange(len(rows))
            if number < len(modes) and not links[at, len(values) :].any():
                links[at, len(values) + number] = left < 1 - ALIKE
    if len(values) > 1:
        with np.errstate(invalid="ignore", divide="ignore"):
            links[: len(values), : len(values)] += np.corrcoef(list(values.values())) ** 2 > ALIKE
    label, together = _first_linked(links > 0), []
    for each in np.flatnonzero(np.bincount(label, minlength=1) > 1):
        own_modes = tuple(mode for mode, own in zip(modes, label[len(values) :], strict=True) if own == each)
        together.append((own_modes, [name for name, own in zip(values, label, strict=False) if own == each]))
    return donors, together


def _first_linked(links: Mask) -> Ints:
    """For each of n things, the first that a chain of `links` (n, n) joins it to. The diagonal is set."""
    label = np.arange(len(links))
    for linked in links:
        label[np.isin(label, label[linked])] = label[linked].min()
    return label


class _Within:
    """What the other columns say of a number within levels, as a person's age does of the year."""

    def __init__(self, x: Floats, codes: Ints, numbers: Iterable[int]) -> None:
        counts = np.bincount(codes).clip(1)
        self.x, self.codes, self.is_alone = x, codes, counts[codes] == 1
        self.left = x - (sum_by(codes, x, len(counts)) / counts[:, None])[codes]
        self.inverse = np.linalg.inv(self.left.T @ self.left + 1e-3 * np.eye(x.shape[1]))
        self.next_in = {column: self._neighbours(x[:, column]) for column in numbers}

    def donors(self, column: int, otherwise: Ints) -> Iterator[Ints]:
        """The rows with the values that neighbours would have had in each row's place; and then, since each
        level may have a relation of its own, the neighbours in each other number."""
        own = self.x[:, column]
        guess = self.left[:, column] - self.left @ self.inverse[column] / self.inverse[column, column]
        neighbour, ranked = self._neighbours(guess.round(9)), np.argsort(own, kind="stable")
        edges = (own[ranked[1:]] + own[ranked[:-1]]) / 2
        moved = ranked[edges.searchsorted(own[neighbour] + guess - guess[neighbour])]
        for each in moved, *(rows for other, rows in self.next_in.items() if other != column):
            yield np.where(self.is_alone, otherwise, each)

    def _neighbours(self, values: Floats) -> Ints:
        order, neighbour = np.lexsort([values, self.codes]), np.empty(len(values), dtype=int)
        same = self.codes[order[1:]] == self.codes[order[:-1]]
        steps = np.where(np.append(same, False), 1, -1 * np.append(False, same))
        neighbour[order] = order[np.arange(len(order)) + steps]
        return neighbour


def _of_others(values: Floats, codes: Ints) -> Floats:
    """The mean of each row's level in the other half of the rows, or 0."""
    half = np.arange(len(codes)) % 2
    sums, counts = (np.bincount(2 * codes + half, each, 2 * codes.max() + 2) for each in (values, None))
    return (sums / counts.clip(1))[2 * codes + 1 - half]
