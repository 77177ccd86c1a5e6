"""A forecast's errors as a planner states them: as shares of the volume, for each horizon."""

from collections.abc import Mapping

from mlmtl_cli.model.explain.wording import aligned, short
from mlmtl_cli.validation.metrics import Errors


def horizon_lines(by_target: Mapping[str, Errors]) -> list[str]:
    """Nothing for errors that are not a forecast's."""
    rows = [
        [short(target) * (len(by_target) > 1), ahead, f"{own['wape']:.1%}", f"{own['relative_bias']:+.1%}"]
        for target, errors in by_target.items()
        if errors.get("wape") is not None
        for ahead, own in (errors["by_horizon"] | {"all": errors}).items()
        if own["wape"] is not None
    ]
    title = "The error (WAPE) and the bias as shares of the volume; a bias above 0 is too high:"
    return ["", title, *aligned([["target", "periods ahead", "WAPE", "bias"], *rows], 2)] if rows else []
