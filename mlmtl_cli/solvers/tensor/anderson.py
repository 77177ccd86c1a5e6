import numpy as np

from mlmtl_cli.core.arrays import Floats


class Anderson:
    """Accelerates z ← z + step(z) by mixing the last few iterates so that their steps nearly cancel."""

    def __init__(self, size: int, depth: int) -> None:
        self.steps, self.results = np.empty((depth, size)), np.empty((depth, size))
        self.products = np.zeros((depth, depth))
        self.count = 0

    def advance(self, point: Floats, direction: Floats, length: float) -> None:
        """Overwrite `point` with the next iterate. Its step is `length` times `direction`."""
        flat, depth = point.reshape(-1), len(self.steps)
        last, slot, used = (self.count - 1) % depth, self.count % depth, min(self.count + 1, depth)
        step = np.multiply(direction.reshape(-1), length, out=self.steps[slot])
        self.products[slot, :used] = self.products[:used, slot] = self.steps[:used] @ step
        if self.count > 1 and self.products[slot, slot] > 2 * self.products[last, last]:
            # The mix went astray: go on from the plain iterate before it, whose step cannot be longer.
            flat[:], self.count = self.results[last], 0
            return
        self.count += 1
        np.add(flat, step, out=self.results[slot])
        products = self.products[:used, :used] / (self.products[slot, slot] or 1.0)
        mix = np.linalg.solve(products + (1e-10 * products.trace() + 1e-12) * np.eye(used), np.ones(used))
        np.matmul(mix / mix.sum(), self.results[:used], out=flat)
