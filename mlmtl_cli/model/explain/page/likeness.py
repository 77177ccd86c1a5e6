"""Maps on which levels that the model treats alike lie close."""

from typing import Any

import numpy as np

from mlmtl_cli.model.explain.page.figures import largest, plain
from mlmtl_cli.model.explain.page.levels import seen_tasks
from mlmtl_cli.model.explain.summary import most_important
from mlmtl_cli.model.explain.wording import in_full
from mlmtl_cli.model.fitted import Model

SHOWN_MAPS, FEWEST_LEVELS, MOST_LEVELS = 4, 4, 500
FLAT = 0.25  # the least height of a map beside its width; dots on one line only repeat a ranking


def level_maps(model: Model) -> list[dict[str, Any]]:
    """For the task columns of a model in which they interact."""
    interacts = any(each["kind"] == "interaction" for each in most_important(model))
    factors = model.predictor.level_factors()
    if factors is None or not (interacts or model.predictor.describe().get("ranks")):
        return []
    encoder, (tasks, rows), maps = model.encoder, seen_tasks(model), []
    for name, levels, factor, codes in zip(
        encoder.roles.tasks, encoder.levels, factors, tasks.T, strict=False
    ):
        kept = largest(np.bincount(codes, np.abs(rows), len(levels)), MOST_LEVELS)
        if len(kept) < FEWEST_LEVELS or factor.shape[1] < 2:
            continue
        left, spread, _ = np.linalg.svd(factor[kept] - factor[kept].mean(axis=0), full_matrices=False)
        if spread[1] > FLAT * spread[0]:
            points = left[:, :2] * spread[:2]
            points /= np.abs(points).max()
            maps.append(
                {
                    "name": in_full(name),
                    "count": len(levels),
                    "names": [in_full(levels[code]) for code in kept],
                    "x": plain(points[:, 0]),
                    "y": plain(points[:, 1]),
                }
            )
    return maps[:SHOWN_MAPS]
