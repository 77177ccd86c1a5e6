"""The compiled walk down many trees, for when NumPy would take longer than loading Numba does."""

from typing import Any

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints, Mask
from mlmtl_cli.core.compiling import compiled

BLOCK = 4096  # rows that descend together; their numbers take 16 bits


@compiled
def leaves_sum(
    matrix: Floats, roots: Ints, children: Ints, feature: Ints, threshold: Floats, missing_left: Mask,
    category_set: Ints, left_categories: Ints, value: Floats,
) -> Floats:  # fmt: skip
    """Each split parts the rows that reached it, without a branch that the processor could guess wrongly."""
    sums, codes = np.zeros(len(matrix)), 32 * left_categories.shape[1]
    order, going_right = np.empty(BLOCK, np.uint16), np.empty(BLOCK, np.uint16)
    for first in range(0, len(matrix), BLOCK):
        columns, own = matrix[first : first + BLOCK].T.copy(), sums[first : first + BLOCK]
        for root in roots:
            for i in range(len(own)):
                order[i] = i
            waiting: list[Any] = [(np.int64(root), 0, len(own))]
            while waiting:
                node, start, end = waiting.pop()
                rows, lefts = order[start:end], np.uint64(0)
                if children[node, 0] == 0:
                    for row in rows:
                        own[row] += value[node]
                    continue
                cells, cut = columns[feature[node]], threshold[node]
                if category_set[node] < 0:
                    for i, row in enumerate(rows):
                        rows[lefts] = going_right[np.uint64(i) - lefts] = row
                        lefts += np.uint64(cells[row] <= cut)
                else:
                    words, if_missing = left_categories[category_set[node]], missing_left[node]
                    for i, row in enumerate(rows):
                        rows[lefts] = going_right[np.uint64(i) - lefts] = row
                        cell = cells[row]
                        code = np.uint32(np.int32(cell if cell < codes else 0.0))
                        is_listed = (words[code >> np.uint32(5)] >> (code & np.uint32(31))) & 1 == 1
                        lefts += np.uint64((is_listed & (cell < codes)) | (np.isnan(cell) & if_missing))
                middle = start + np.int64(lefts)
                rights = order[middle:end]
                for i in range(len(rights)):
                    rights[i] = going_right[i]
                if start < middle:
                    waiting.append((np.int64(children[node, 0]), start, middle))
                if middle < end:
                    waiting.append((np.int64(children[node, 1]), middle, end))
    return sums
