"""Data moves one way, so a module imports only from the layers before its own."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import mlmtl_cli

PACKAGE = Path(mlmtl_cli.__file__).parent
LAYERS = [
    {"__version__", "arrays", "compiling", "errors", "escaping"},
    {"files", "losses", "small_cholesky", "tensor"},
    {"blocks"},
    {"stats"},
    {"dataset"},
    {"data", "predictors"},
    {"solvers"},
    {"methods"},
    {"experiment", "model"},
    {"report"},
    {"estimators"},
    {"cli"},
    {"__init__", "__main__"},
]
LAYER = {part: depth for depth, parts in enumerate(LAYERS) for part in parts}
NUMERICAL = {"solvers", "predictors", "stats", "blocks", "dataset"}
ONLY_IN = {"click": {"cli"}, "matplotlib": {"report"}}
NOT_IN = dict.fromkeys(["pandas", "pyarrow", "yaml", "pydantic", "rich"], NUMERICAL)


def imports():
    """(file, its part of the package, a dotted name that it imports), imports inside functions included."""
    for file in PACKAGE.rglob("*.py"):
        part = file.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((file.name, part, (prefix + alias.name).split(".")) for alias in node.names)


def test_imports_go_one_way():
    inside = [(file, part, name[1]) for file, part, name in imports() if name[0] == "mlmtl_cli"]
    assert len(inside) > 100
    assert not [each for each in inside if each[1] != each[2] and LAYER[each[2]] >= LAYER[each[1]]]


def test_libraries_stay_in_their_layers():
    assert not [
        (file, name[0])
        for file, part, name in imports()
        if part in NOT_IN.get(name[0], ()) or part not in ONLY_IN.get(name[0], [part])
    ]


@pytest.mark.parametrize("arguments", [["--help"], ["run", "--help"], ["fit", "--help"]])
def test_help_loads_no_numerical_library(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "mlmtl_cli", *arguments]
    loaded = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "click" in loaded
    assert "numpy" not in loaded
