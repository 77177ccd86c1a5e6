"""Non-negative least squares in a few unknowns. SciPy's takes a sixth of a small fit's time to import."""

import numpy as np

from mlmtl_cli.core.arrays import Floats


def nonnegative_solution(gram: Floats, moment: Floats) -> Floats:
    """argmin wᵀ·gram·w − 2·moment·w over w ≥ 0, for a positive definite `gram` (Murty, 1974)."""
    is_free, tried = moment > 0, set()
    while True:
        tried.add(is_free.tobytes())
        found = np.zeros(len(moment))
        found[is_free] = np.linalg.solve(gram[is_free][:, is_free], moment[is_free])
        is_wrong = np.where(is_free, found < 0, gram @ found < moment - 1e-10 * np.abs(moment))
        is_free[np.flatnonzero(is_wrong)[-1:]] ^= True
        if is_free.tobytes() in tried:  # nothing was wrong, or only through rounding
            return found.clip(0)
