"""The equations of a linear mixed model with crossed terms, solved by preconditioned conjugate gradients.

Effects are (systems, P) arrays and targets (systems, n): several right-hand sides are solved together.
A *slot* is one column of one term. Variances, one for each slot, are in units of the noise variance.
"""

from collections.abc import Callable, Sequence

import numpy as np

from mlmtl_cli.core.arrays import Floats
from mlmtl_cli.core.caching import cached_property
from mlmtl_cli.core.threads import in_pieces
from mlmtl_cli.predictors.additive import Term
from mlmtl_cli.solvers.additive import kernels
from mlmtl_cli.solvers.additive.conjugate import descend, turn
from mlmtl_cli.solvers.additive.design import Design
from mlmtl_cli.solvers.additive.lanes import LANES, bundled, unbundled
from mlmtl_cli.solvers.additive.priors import Independent, Prior
from mlmtl_cli.solvers.additive.rows import Rows
from mlmtl_cli.solvers.additive.shifts import Shifts

STALE = 2.0  # a term's blocks are factorised afresh once a variance or the weights have moved by this factor
# A term is preconditioned by its diagonal if its blocks are larger, or have more columns for each row.
BLOCK_CELLS, BLOCK_ROWS, BLOCK_COLUMNS = 3e7, 3, 200
DENSE_COLUMNS = 1500  # likewise for the shared term
GRAM_ROWS = 2**16  # of the shared term, at a time


class Equations:
    def __init__(self, rows: Rows, terms: Sequence[Term]) -> None:
        """The first term is the shared one. Effects are held where `free` is set to 0."""
        self.rows, self.terms = rows, terms
        rows.columns(np.unique(np.concatenate([term.columns for term in terms])))  # computed together
        columns = {term.columns.tobytes(): term.columns for term in terms}
        matrices = {key: rows.columns(wanted) for key, wanted in columns.items()}
        self.units = [rows.units(term.index) for term in terms]
        self.design = Design([matrices[term.columns.tobytes()] for term in terms], self.units)
        self.z, self.starts, widths = self.design.z, self.design.starts, [len(each.columns) for each in terms]
        self.scores, self.moments = self.design.scores, self.design.moments
        self.slot_starts = np.cumsum([0, *widths])
        self.slot = np.concatenate(
            [
                np.tile(np.arange(first, first + k), len(units))
                for first, k, units in zip(self.slot_starts, widths, self.units, strict=False)
            ]
        )
        self.variances = np.concatenate([term.variances for term in terms])
        self.weights = rows.data.row_weights
        self.free: Floats | None = None  # (P,)
        self._gram_weights: Floats | None = None
        self._grams: list[Floats] = []
        self._factors: dict[int, tuple[Floats, Floats]] = {}

    @property
    def prior(self) -> Prior:
        return Independent((1 / self.variances)[self.slot])

    def pulls(self, effects: Floats) -> Floats:
        """The prior's inverse covariance times each system's effects."""
        return unbundled(self.prior.apply(bundled(effects)), len(effects))

    def zeros(self, systems: int) -> Floats:
        return np.zeros((systems, self.starts[-1]))

    def of_term(self, effects: Floats, term: int) -> Floats:
        """A view (…, units, k) of one term's effects."""
        shape = *effects.shape[:-1], len(self.units[term]), self.z[term].shape[1]
        return effects[..., self.starts[term] : self.starts[term + 1]].reshape(shape)

    def slots(self, term: int) -> slice:
        return slice(self.slot_starts[term], self.slot_starts[term + 1])

    def solve(
        self,
        residuals: Floats,
        effects: Floats,
        done: Callable[[int, Floats, Floats], bool],
        right_side: Floats | None = None,
    ) -> None:
        """Move `effects` to the posterior mean, and with them the `residuals` that they leave.

        `done` sees the steps taken, and for each system about how far its objective is above the minimum,
        and how far it has fallen.
        `right_side` is added to the equations' right-hand side.
        """
        prior, systems, weights = self.prior, len(effects), self.weights.astype(np.float32)
        precondition = self._preconditioner(prior.precision)
        gradient = self.design.bundled_moments(residuals, weights) - prior.apply(bundled(effects))
        if right_side is not None:
            gradient += bundled(right_side)
        direction, moved = precondition(gradient), np.zeros(gradient.shape)
        steps, (excess, fallen) = 0, np.zeros((2, len(gradient), LANES))
        turn(direction, gradient, moved, excess)
        while not done(steps, excess.ravel()[:systems].copy(), fallen.ravel()[:systems]):
            image = prior.apply(direction)
            image += self.design.normal(direction, weights)
            fallen += descend(direction, image, excess, moved, gradient)
            turn(steepest := precondition(gradient), gradient, direction, excess)
            direction, steps = steepest, steps + 1
        if steps:
            effects += (change := unbundled(moved, systems))
            residuals -= self.scores(change)

    def block_inverse(self, bundle: Floats) -> Floats:
        """Each unit's own equations, solved as if all others were known."""
        result = np.zeros(bundle.shape)
        for term, (_, roots) in self._factors.items():
            kernels.add_solutions(roots, bundle, self.starts[term], result)
        return result

    def block_variances(self, term: int) -> Floats:
        """(units, k) the variances of a term's effects, if all other terms were known."""
        gram, precision = self._grams[term], 1 / self.variances[self.slots(term)]
        return 1 / (gram + precision) if gram.ndim == 2 else np.square(self._factors[term][1]).sum(axis=1)

    def refresh(self) -> None:
        """Factorise the blocks for exactly the present weights and variances."""
        self._gram_weights = None
        self._factorise()

    def _preconditioner(self, precision: Floats) -> Callable[[Floats], Floats]:
        self._factorise()
        freedom = self._shifts.freedom(precision, self.free)

        def precondition(gradient: Floats) -> Floats:
            result = self.block_inverse(gradient)
            self._shifts.add_solutions(freedom, gradient, result)
            return result if self.free is None else result * self.free[:, None]

        return precondition

    def _factorise(self) -> None:
        old = self._gram_weights
        if old is None or (
            old is not self.weights
            and np.abs(self.weights - old).sum() * STALE**2 > np.minimum(self.weights, old).sum()
        ):
            self._gram_weights, self._factors = self.weights, {}
            self._grams = [self._gram(0), *self.design.each(self._gram, range(1, len(self.terms)))]
        for term, gram in enumerate(self._grams):
            variances = self.variances[self.slots(term)]
            if term in self._factors and np.abs(np.log(variances / self._factors[term][0])).max() < np.log(
                STALE
            ):
                continue
            if gram.ndim == 2:
                factor: Floats = 1 / np.sqrt(gram + 1 / variances).reshape(-1, 1, 1)
            else:
                factor = _inverse_roots(gram, 1 / variances)
            self._factors[term] = variances, factor

    def _gram(self, term: int) -> Floats:
        z, units, k = self.z[term], self.units[term], self.z[term].shape[1]
        if term == 0 and k <= DENSE_COLUMNS:

            def part(rows: slice) -> Floats:
                piece = z[rows] * np.sqrt(self.weights[rows]).astype(np.float32)[:, None]
                return piece.T @ piece

            gram = np.sum(in_pieces(part, len(z), GRAM_ROWS), axis=0, dtype=float)
            return (gram + np.diag(1e-5 * np.diag(gram)))[None]  # rounding must not cost it its definiteness
        if (
            term
            and 1 < k <= min(BLOCK_COLUMNS, BLOCK_ROWS * len(z) / max(len(units), 1))
            and len(units) * k**2 <= BLOCK_CELLS
        ):
            return kernels.unit_grams(z, units.of_row, self.weights, len(units))
        return Design([z * z], [units]).moments(self.weights[None]).reshape(len(units), k)

    @cached_property
    def _shifts(self) -> Shifts:
        return Shifts(self.rows, self.terms, self.design)


def _inverse_roots(grams: Floats, precision: Floats) -> Floats:
    if len(precision) <= BLOCK_COLUMNS:  # up to there, our loop is the faster
        return kernels.inverse_roots(grams, precision)
    from scipy.linalg import lapack  # slow to import

    return np.array([lapack.dtrtri(each.T)[0].T for each in np.linalg.cholesky(grams + np.diag(precision))])
