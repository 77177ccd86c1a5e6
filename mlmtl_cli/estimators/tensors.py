"""What a fitted estimator shows of its weight tensor and of its solver's progress."""

from collections.abc import Callable
from typing import Any, TypeVar

from sklearn.utils.validation import check_is_fitted

from mlmtl_cli.core.arrays import Floats
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.model.fitted import Model
from mlmtl_cli.model.tensors import ordered_levels, tucker_factors, weight_tensor

T = TypeVar("T")


class TensorAttributes:
    model_: Model

    @property
    def levels_(self) -> list[Any]:
        """For each task mode, its levels in the order of the tensor's entries."""
        return self._read(lambda model: [levels for levels, _ in ordered_levels(model)])

    @property
    def tensor_(self) -> Floats:
        """The weights (features, levels of each task mode…), in the columns' own units."""
        return self._read(weight_tensor)

    @property
    def core_(self) -> Floats:
        """The core that `factors_` multiply to give `tensor_`."""
        return self._read(tucker_factors)[0]

    @property
    def factors_(self) -> list[Floats]:
        """A matrix (size, rank) for each mode of `tensor_`."""
        return self._read(tucker_factors)[1]

    @property
    def history_(self) -> list[tuple[float, float]]:
        """The seconds and the objective after each iteration of the final fit. It is not saved."""
        return self._read(lambda model: list(model.history))

    def _read(self, read: Callable[[Model], T]) -> T:
        check_is_fitted(self)
        try:
            return read(self.model_)
        except InputError as error:
            raise AttributeError(str(error)) from error
