import numpy as np

from mlmtl_cli.core.arrays import Floats


class Anderson:
    """Accelerates z ← z + step(z) by mixing the last few iterates so that their steps nearly cancel."""

    def __init__(self, like: Floats, depth: int) -> None:
        self.steps, self.results = np.empty((2, depth, like.size), like.dtype)
        self.products, self.count = np.zeros((depth, depth)), 0
        self.rounding = 10 * float(np.finfo(like.dtype).resolution)  # of a product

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
        squares = products.diagonal()
        products.flat[:: used + 1] += self.rounding * squares + (1e-10 * squares.sum() + 1e-12)
        mix = np.linalg.solve(products, np.ones(used))
        np.matmul((mix / mix.sum()).astype(flat.dtype), self.results[:used], out=flat)
