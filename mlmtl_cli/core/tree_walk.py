"""The compiled walk down many trees, for when NumPy would take longer than loading Numba does."""

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints, Mask
from mlmtl_cli.core.compiling import compiled

BLOCK = 16  # rows that descend together, so that the processor need not wait for each step


@compiled
def leaves_sum(
    matrix: Floats, roots: Ints, children: Ints, feature: Ints, threshold: Floats, missing_left: Mask,
    category_set: Ints, left_categories: Ints, value: Floats,
) -> Floats:  # fmt: skip
    sums, nodes = np.zeros(len(matrix)), np.empty(BLOCK, np.uint64)
    for first in range(0, len(matrix), BLOCK):
        rows = matrix[first : first + BLOCK]
        for root in roots:
            nodes[:] = root
            moving = True
            while moving:
                moving = False
                for i in range(len(rows)):
                    node = nodes[i]
                    cell = rows[i, np.uint64(feature[node])]
                    left = cell <= threshold[node]
                    if category_set[node] >= 0:
                        if np.isnan(cell):
                            left = missing_left[node]
                        else:
                            word = np.uint64(np.int64(cell) >> 5)
                            left = word < left_categories.shape[1] and (
                                (
                                    left_categories[np.uint64(category_set[node]), word]
                                    >> (np.int64(cell) & 31)
                                )
                                & 1
                                == 1
                            )
                    child = children[node, np.uint64(not left)]
                    nodes[i] = np.uint64(child) if child > 0 else node
                    moving |= child > 0
            for i in range(len(rows)):
                sums[first + i] += value[nodes[i]]
    return sums
