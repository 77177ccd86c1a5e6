from typing import Any, ClassVar

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints, Mask
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.stored import Stored

PIECE_ROWS = 2**13  # bounds the temporary (rows, d) weights


class Predictor(Stored):
    needs_time: ClassVar[bool] = False  # of each row to predict

    @property
    def multiplies(self) -> bool:
        """Whether it chose for itself that effects multiply."""
        return False

    @property
    def validation_words(self) -> tuple[str, str] | None:
        """What it was tested on, and a sentence on its baseline, unless those are the usual ones."""
        return None

    def predict(self, data: Dataset) -> Floats:
        """(n,) scores: targets, or log-odds under logistic loss. Levels may be UNSEEN."""
        raise NotImplementedError

    def describe(self) -> dict[str, Any]:
        """Facts for `inspect` and trials.csv, such as the ranks in use, as JSON values."""
        return {}

    def explained_rows(self, data: Dataset) -> Dataset:
        """The rows as the models of its Explanation read them."""
        return data

    def own_tasks(self, tasks: Ints) -> Ints:
        """The tasks as it tells them apart."""
        return tasks

    def error_clues(self, data: Dataset, means: Floats) -> Floats:
        """(n, k) what it knows of the size of its own errors, if anything: first a guess at it, which is
        0 for a certain row, then the prediction's size over that guess, and then columns to correct it."""
        return np.empty((len(data), 0))

    def horizons(self, data: Dataset) -> Ints:
        """(n,) how many periods each row lies after the training rows; 0 where that means nothing."""
        return np.zeros(len(data), dtype=np.int64)

    def forgotten(self, data: Dataset) -> Mask:
        """(n,) the rows that lie before the history that it keeps."""
        return np.zeros(len(data), dtype=bool)

    def level_factors(self) -> list[Floats] | None:
        """For each task mode, (levels, k) coordinates in which alike levels lie close."""
        return None

    def storable(self) -> "Predictor":
        """An equivalent predictor that has a `kind`."""
        return self


class LinearPredictor(Predictor):
    """Scores x·w + b, with w and b depending on the task."""

    def coefficients(self, tasks: Ints) -> tuple[Floats, Floats]:
        """The weights (T, d) and intercepts (T,) of any tasks (T, modes)."""
        raise NotImplementedError

    def predict(self, data: Dataset) -> Floats:
        tasks, position = data.task_index
        weights, intercepts = self.coefficients(tasks)
        scores = intercepts[position]
        for start in range(0, len(data), PIECE_ROWS):
            piece = slice(start, start + PIECE_ROWS)
            scores[piece] += np.einsum("nd,nd->n", data.x[piece], weights.take(position[piece], axis=0))
        return scores
