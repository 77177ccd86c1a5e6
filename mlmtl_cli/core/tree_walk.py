"""The compiled walk down many trees, for when NumPy would take longer than loading Numba does."""

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints, Mask
from mlmtl_cli.core.compiling import compiled

BLOCK = 512  # rows that descend together


@compiled
def leaves_sum(
    matrix: Floats, roots: Ints, children: Ints, feature: Ints, threshold: Floats, missing_left: Mask,
    category_set: Ints, left_categories: Ints, value: Floats,
) -> Floats:  # fmt: skip
    """Each split looks at all rows of a block, and moves those that are at it. That vectorises, and so is
    faster than following each row. The casts keep the vectors narrow."""
    sums, nodes, codes = np.zeros(len(matrix)), np.empty(BLOCK, np.int32), 32 * left_categories.shape[1]
    for first in range(0, len(matrix), BLOCK):
        columns, own = matrix[first : first + BLOCK].T.copy(), sums[first : first + BLOCK]
        for root in roots:
            for i in range(len(own)):
                nodes[i] = root
            waiting = [np.int32(root)]
            while waiting:
                node = waiting.pop()
                left, right = np.int32(children[node, 0]), np.int32(children[node, 1])
                if left == 0:
                    continue
                cells, cut = columns[feature[node]], threshold[node]
                if category_set[node] < 0:
                    for i in range(len(own)):
                        nodes[i] = (left if cells[i] <= cut else right) if nodes[i] == node else nodes[i]
                else:
                    words, if_missing = left_categories[category_set[node]], missing_left[node]
                    for i in range(len(own)):
                        code = np.uint32(np.int32(cells[i] if cells[i] < codes else 0.0))
                        word, bit = np.uint32(code >> np.uint32(5)), np.uint32(code & np.uint32(31))
                        is_listed = np.uint32(words[word] >> bit) & np.uint32(1) == 1
                        goes_left = (is_listed & (cells[i] < codes)) | (np.isnan(cells[i]) & if_missing)
                        nodes[i] = (left if goes_left else right) if nodes[i] == node else nodes[i]
                waiting.append(left)
                waiting.append(right)
            for i in range(len(own)):
                own[i] += value[np.uint64(nodes[i])]
    return sums
