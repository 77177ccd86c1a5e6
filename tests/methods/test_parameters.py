import numpy as np
import pytest

from mlmtl_cli.methods import all_methods, get_method


@pytest.mark.parametrize(
    ("method", "name", "given", "parsed"),
    [
        ("mlmtl-nc", "ranks", [2, [3, 3, 3]], [2, (3, 3, 3)]),
        ("mlmtl-nc", "ranks", np.array([2, 3.0, 4]), (2, 3, 4)),
        ("mlmtl-nc", "penalty", (1, np.float32(0.5)), [1.0, 0.5]),
        ("mlmtl-c", "mode_weights", "Tune", "tune"),
        ("mlmtl-c", "mode_weights", [1, 0, 2], (1.0, 0.0, 2.0)),
        ("gmtl-nc", "drop", 1, 1),
        ("tf", "ranks", [4, 4], 4),
        ("tf", "solver", "AdaGrad", "adagrad"),
    ],
)
def test_values_and_grids(method, name, given, parsed):
    assert repr(get_method(method).parse(name, given, 2)) == repr(parsed)


@pytest.mark.parametrize(
    ("method", "name", "given", "message"),
    [
        ("rr", "penalty", True, "expected a valid number, not True"),
        ("rr", "penalty", float("nan"), "finite"),
        ("rr", "penalty", [], "empty"),
        ("cp", "penalty", 0, "positive penalty"),
        ("mlmtl-nc", "ranks", [2, 0, 2], "at least 1, not 0"),
        ("mlmtl-nc", "ranks", 2.5, "integer"),
        ("mlmtl-nc", "ranks", [2, 2], "there are 3 modes"),
        ("grr", "drop", 2, "below 2"),
        ("tf", "ranks", [2, 3], "one number"),
    ],
)
def test_a_wrong_value_is_explained(method, name, given, message):
    with pytest.raises(ValueError, match=message):
        get_method(method).parse(name, given, 2)


def test_every_parameter_is_described():
    assert all(field.description for method in all_methods() for field in method.parameters.values())
