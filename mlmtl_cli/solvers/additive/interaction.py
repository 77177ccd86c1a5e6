"""A Tucker interaction by variational Bayes, with learned priors that prune its ranks.

The core's entries are standard normal, and the rows of each factor share a learned normal prior. A component
that the data do not support shrinks to zero and is dropped.
"""

from collections.abc import Callable, Sequence
from functools import cache, reduce

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints
from mlmtl_cli.core.blocks import GramBlock, times
from mlmtl_cli.core.tensor import fold, mode_product, row_products, unfold
from mlmtl_cli.core.threads import in_pieces
from mlmtl_cli.predictors.additive import LowRank
from mlmtl_cli.predictors.blocks import LevelKernel
from mlmtl_cli.predictors.tensors import Tucker
from mlmtl_cli.solvers.additive.factor_priors import FactorPrior
from mlmtl_cli.solvers.additive.kernels import inverse_roots, sum_outer, times_level

DEAD = 0.25  # a component goes once its posterior mean holds less than this share of its second moment
FAINT = 6.0  # or once its part of the squared scores is less than this many noise variances
REACH = 2.0  # times the longest weights of a task with rows
COORDINATES = 81  # the broadest of each kernel
PIECE_CELLS = 2**18  # of the tasks' Gram matrices, for one core at a time
FEATURE_STEPS = 2  # conjugate-gradient steps for the feature factor in each sweep


class Curvature:
    """Each task's XᵀC⁻¹X, where C is the covariance of its rows under its own effects and the noise."""

    def __init__(self, grams: Floats, variance: Floats) -> None:
        if variance.any():
            scaled = np.eye(len(variance)) + grams * variance
            grams = np.concatenate(
                in_pieces(
                    lambda own: np.linalg.solve(scaled[own], grams[own]), len(grams), _piece_tasks(grams)
                )
            )
        self.block, self.variance = GramBlock(grams, grams[:, 0]), variance
        traces = self.block.traces()
        self.shares = traces / max(traces.sum(), 1e-300)
        values, self.vectors = np.linalg.eigh(self.block.total_gram())
        self.values = np.maximum(values, 0.0)

    def sandwich(self, basis: Floats, squares: Floats) -> Floats:
        """Σ_t G_t A H_t, for A (d, k) and H (T, k, k)."""
        grams = self.block.gram

        def part(own: slice) -> Floats:
            halves = (grams[own].reshape(-1, len(basis)) @ basis).reshape(-1, *basis.shape)
            return halves.transpose(1, 0, 2).reshape(len(basis), -1) @ squares[own].reshape(
                -1, basis.shape[1]
            )

        return reduce(np.add, in_pieces(part, len(grams), _piece_tasks(grams)))


def _piece_tasks(grams: Floats) -> int:
    return PIECE_CELLS // grams[0].size + 1


class Interaction:
    """The posterior, factorised over the core, the feature factor and each level. Features come last."""

    def __init__(
        self, start: Tucker, tasks: Ints, kernels: Sequence[LevelKernel] = (), prunes: bool = True
    ) -> None:
        assert start.core is not None
        self.prunes = prunes
        indexed = [np.unique(codes, return_inverse=True) for codes in tasks.T]
        self.codes, self.positions = [codes for codes, _ in indexed], [position for _, position in indexed]
        self.count, self._smallest = len(tasks), int(np.argmin([len(codes) for codes in self.codes]))
        self.core, self.core_square = start.core, np.multiply.outer(start.core, start.core)
        self.means = [factor[codes] for factor, codes in zip(start.levels, self.codes, strict=True)]
        self.means.append(start.features)
        self.kernels = kernels
        self.priors = [
            FactorPrior(
                len(codes), [each.known[codes, :COORDINATES] for each in kernels if each.mode == mode]
            )
            for mode, codes in enumerate(self.codes)
        ]
        self.priors.append(FactorPrior(len(start.features), centred=False))
        # (levels, k, k); the feature factor's rows are correlated, so it has one covariance, their mean.
        self.covariances = [np.zeros((1, mean.shape[1], mean.shape[1])) for mean in self.means]
        self.alive = bool(start.features.any() and start.core.any())
        self.uncertainty = 0.0  # what the posterior's spread adds to the expected squared error
        self._fix_gauge()

    def weights(self) -> Floats:
        return self._of_tasks(self.core, self._rows) @ self.means[-1].T

    def result(self, columns: Ints, shape: tuple[int, ...]) -> LowRank:
        """The posterior mean. A level without rows has what its attributes say, and the others' mean rest."""
        covariances = tuple(self._prior(mode)[1] for mode in range(len(shape)))
        of_mode = [iter(prior.kernel_loadings()) for prior in self.priors]
        found = tuple(next(of_mode[each.mode]) for each in self.kernels)
        own = [rows.copy() for rows in self.means]
        for kernel, loading in zip(self.kernels, found, strict=True):
            own[kernel.mode] -= kernel.known[self.codes[kernel.mode], : len(loading)] @ loading
        levels = [np.tile(rows.mean(axis=0), (size + 1, 1)) for rows, size in zip(own, shape, strict=False)]
        for table, codes, rows in zip(levels, self.codes, own, strict=False):
            table[codes] = rows
        reach = REACH * float(np.linalg.norm(self.weights(), axis=1).max())
        return LowRank(columns, Tucker(self.core, tuple(levels), own[-1]), covariances, found, shape, reach)

    def _prior(self, mode: int) -> tuple[Floats, Floats]:
        spreads = self.covariances[mode]
        return self.priors[mode].learn(self.means[mode], spreads.sum(axis=0) / len(spreads))

    def sweep(self, curvature: Curvature, moment: Floats, noise: float) -> float:
        """Update every block for the loss Σ_t w_tᵀG_t w_t − 2 moment_t·w_t; return that loss at the mean."""
        paired = self._paired_square() / noise
        spread = self._update_features(curvature, moment / noise, paired)
        projected = curvature.block.project(self.means[-1])
        expected = (projected + curvature.shares[:, None, None] * spread).reshape(self.count, -1)
        right_side = moment @ self.means[-1]
        for mode in range(len(self.codes)):
            summed, pulled = self._update_levels(mode, expected, right_side, paired, noise)

        ranks, axes = self.core.shape, self.core.ndim
        normal = fold(self._square(mode).T @ summed, mode, paired.shape)
        for axis, rank in enumerate(ranks[:-1]):
            normal = mode_product(normal, _packing(rank).T, axis)
        normal = normal.reshape(np.repeat(ranks, 2)).transpose(*range(0, 2 * axes, 2), *range(1, 2 * axes, 2))
        normal = normal.reshape(self.core.size, -1)
        covariance = _inverses(normal[None] / noise, 1.0)[0]
        core = covariance @ fold(self.means[mode].T @ pulled, mode, ranks).ravel() / noise
        square = covariance + np.outer(core, core)
        self.core, self.core_square = core.reshape(ranks), square.reshape(ranks * 2)

        fitted = self._of_tasks(self.core, self._rows)
        quadratic = np.vdot(fitted, times(projected, fitted))
        self.uncertainty = max(float(np.vdot(normal, square) - quadratic), 0.0)
        self._fix_gauge(quadratic / noise if self.prunes else np.inf)
        return float(quadratic - 2 * np.vdot(fitted, right_side))

    def _rows(self, mode: int) -> Floats:
        return self.means[mode]

    def _square(self, mode: int) -> Floats:
        """(levels, pairs) the second moment of each level's row, packed."""
        rows = self.means[mode]
        squares = (rows[:, :, None] * rows[:, None, :] + self.covariances[mode]).reshape(len(rows), -1)
        return squares @ _packing(rows.shape[1]).T

    def _others(self, table: Callable[[int], Floats], mode: int) -> list[Floats]:
        """Each task's row of the table of each task mode but `mode`."""
        others = (other for other in range(len(self.codes)) if other != mode)
        return [table(other).take(self.positions[other], axis=0) for other in others]

    def _of_tasks(self, core: Floats, table: Callable[[int], Floats]) -> Floats:
        """(T, last axis) a core times each task's rows. The mode with the fewest levels goes in first."""
        mode = self._smallest
        first, *others = self._others(table, mode) or [np.ones((self.count, 1))]
        by_level = (table(mode) @ unfold(core, mode)).reshape(len(self.codes[mode]), first.shape[1], -1)
        found = times_level(self.positions[mode], first, by_level)
        for other in others:
            found = np.einsum("ta,tab->tb", other, found.reshape(self.count, other.shape[1], -1))
        return found

    def _paired_square(self) -> Floats:
        """The core's second moment as (pairs₁, …, k₀²), which is to squares what the core is to rows."""
        axes = self.core.ndim
        interleaved = [axis + copy * axes for axis in range(axes) for copy in (0, 1)]
        paired = self.core_square.transpose(interleaved).reshape(np.square(self.core.shape))
        for axis, rank in enumerate(self.core.shape[:-1]):
            paired = mode_product(paired, _packing(rank), axis)
        return paired

    def _update_levels(
        self, mode: int, expected: Floats, right_side: Floats, paired: Floats, noise: float
    ) -> tuple[Floats, Floats]:
        """Returns, for each level, the sums over its tasks of all other modes' squares, and of their rows."""
        rank, level, count = self.core.shape[mode], self.positions[mode], len(self.codes[mode])
        summed = _sum_products(level, count, [*self._others(self._square, mode), expected])
        pulled = _sum_products(level, count, [*self._others(self._rows, mode), right_side])
        normal = summed @ unfold(paired, mode).T @ _packing(rank)
        right = pulled @ unfold(self.core, mode).T / noise
        centres, covariance = self._prior(mode)
        precision = np.linalg.inv(covariance)
        self.covariances[mode] = _inverses(normal.reshape(-1, rank, rank) + precision)
        self.means[mode] = times(self.covariances[mode], right + centres @ precision)
        return summed, pulled

    def _update_features(self, curvature: Curvature, moment: Floats, paired: Floats) -> Floats:
        """The covariance treats the tasks' G_t as proportional to their sum S. Returns E[AᵀSA] − ĀᵀSĀ."""
        rank = self.core.shape[-1]
        squares = self._of_tasks(paired, self._square).reshape(-1, rank, rank)
        covariance = self._prior(len(self.codes))[1]
        root, precision = np.linalg.cholesky(covariance), np.linalg.inv(covariance)
        values, vectors = np.linalg.eigh(
            root.T @ (curvature.shares @ squares.reshape(self.count, -1)).reshape(rank, rank) @ root
        )
        left, right = curvature.vectors, root @ vectors
        variances = 1 / (1 + np.outer(curvature.values, np.maximum(values, 0.0)))  # (d, k)

        def apply(basis: Floats) -> Floats:
            return curvature.sandwich(basis, squares) + basis @ precision

        basis = self.means[-1]
        gradient = moment.T @ self._of_tasks(self.core, self._rows) - apply(basis)
        direction, before = np.zeros_like(basis), 1.0
        for _ in range(FEATURE_STEPS):
            steepest = left @ (variances * (left.T @ gradient @ right)) @ right.T
            if (excess := np.vdot(gradient, steepest)) < 1e-6:
                break
            direction, before = steepest + excess / before * direction, excess
            image = apply(direction)
            length = excess / np.vdot(direction, image)
            basis, gradient = basis + length * direction, gradient - length * image
        self.means[-1], self.covariances[-1] = basis, ((right * variances.mean(axis=0)) @ right.T)[None]
        return (right * (curvature.values @ variances)) @ right.T

    def _fix_gauge(self, energy: float = np.inf) -> None:
        """Whiten the core along each mode, which raises the evidence bound and leaves the weights alone.

        `energy` is the sum of the squared scores, in noise variances.
        """
        axes = self.core.ndim
        for mode in range(axes if self.alive else 0):
            others = [axis + axes if axis == mode else axis for axis in range(axes)]
            square = np.einsum(self.core_square, [*range(axes), *others], [mode, mode + axes])
            fibres = self.core.size // self.core.shape[mode]
            values, vectors = np.linalg.eigh(square / fibres)
            roots = np.sqrt(np.maximum(values, 1e-12 * values[-1]))
            whitened = (vectors / roots).T @ unfold(self.core, mode)
            shares, turn = np.linalg.eigh(whitened @ whitened.T / fibres)
            turn = turn[:, shares > (DEAD if self.prunes else 1e-6)]
            turned = self.means[mode] @ (vectors * roots) @ turn
            sizes, further = np.linalg.eigh(turned.T @ turned)
            turn = turn @ further[:, sizes > FAINT / (energy + 1e-300) * sizes.sum()]
            if not turn.size:
                self.alive = False
                return
            forward, back = ((vectors / roots) @ turn).T, (vectors * roots) @ turn
            self.core = mode_product(self.core, forward, mode)
            self.core_square = mode_product(
                mode_product(self.core_square, forward, mode), forward, mode + axes
            )
            self.means[mode] = self.means[mode] @ back
            self.covariances[mode] = back.T @ self.covariances[mode] @ back


@cache
def _packing(rank: int) -> Floats:
    """(pairs, rank²) an orthonormal basis of the symmetric matrices, which about halves a square's size."""
    first, second = np.triu_indices(rank)
    basis = np.zeros((len(first), rank, rank))
    basis[np.arange(len(first)), first, second] = basis[np.arange(len(first)), second, first] = 1.0
    return basis.reshape(len(first), -1) / np.sqrt(1 + (first != second))[:, None]


def _inverses(matrices: Floats, shift: float = 0.0) -> Floats:
    roots = inverse_roots(matrices, np.full(matrices.shape[1], shift))
    return roots.mT @ roots


def _sum_products(level: Ints, count: int, rows: list[Floats]) -> Floats:
    """(count, Π k): the Kronecker products of `rows`, each (T, k), summed over the tasks of each level."""
    if len(rows) > 1 and rows[-1].shape[1] == 1:  # the inner loop should be a long one
        rows = [*rows[:-2], rows[-2] * rows[-1]]
    return sum_outer(level, count, row_products(rows[:-1], len(level)), rows[-1]).reshape(count, -1)
