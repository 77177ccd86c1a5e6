"""The learned prior of a factor's rows in the interaction, under which alike levels have alike rows."""

from collections.abc import Sequence

import numpy as np

from mlmtl_cli.core.arrays import Floats


class FactorPrior:
    """A level's row is normal around centre + coordinates·loadings, and so are the loadings around zero, with
    the rows' covariance times a learned weight for each kernel (Signoretto et al., 2013; MacKay, 1992)."""

    def __init__(self, levels: int, kernels: Sequence[Floats] = (), centred: bool = True) -> None:
        """`kernels` hold the levels' coordinates (levels, r). The centre is zero unless `centred`."""
        self.columns = np.hstack([np.ones((levels, int(centred))), *kernels])
        widths = [int(centred), *(each.shape[1] for each in kernels)]
        self.kernel = np.repeat(np.arange(len(widths)), widths)
        self.gram, self.weights = self.columns.T @ self.columns, np.ones(len(widths))
        self._weigh()

    def _weigh(self) -> None:
        self._variances = self.weights[self.kernel]
        self._inverse = np.linalg.inv(self.gram + np.diag(1 / self._variances))

    def learn(self, rows: Floats, spread: Floats) -> tuple[Floats, Floats]:
        """The means (levels, k) and the covariance, from the rows' posterior means and mean covariance."""
        variances, inverse = self._variances, self._inverse
        self.loadings = inverse @ (self.columns.T @ rows)
        means = self.columns @ self.loadings
        deviations = np.concatenate([rows - means, self.loadings / np.sqrt(variances)[:, None]])
        covariance = deviations.T @ deviations / len(rows) + spread
        covariance.flat[:: len(covariance) + 1] += 1e-10 * covariance.trace()
        if len(self.weights) > 1:
            sizes = np.sum(self.loadings * np.linalg.solve(covariance, self.loadings.T).T, axis=1)
            freedom = len(covariance) * (1 - np.diag(inverse) / variances)
            # One more degree of freedom keeps a weight near 1 where the levels say little.
            self.weights[1:] = (1 + np.bincount(self.kernel, sizes)[1:]) / (
                1 + np.bincount(self.kernel, freedom)[1:]
            )
            self._weigh()
        return means, covariance

    def kernel_loadings(self) -> list[Floats]:
        """(r, k) for each kernel, as last learned."""
        return [self.loadings[self.kernel == number] for number in range(1, len(self.weights))]
