"""Data moves one way, so a module imports only from the layers before its own, and never in a circle."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import mlmtl_cli

PACKAGE = Path(mlmtl_cli.__file__).parent
LAYERS = [
    "core",
    "tables",
    "predictors",
    "solvers",
    "validation",
    "methods",
    "model",
    "estimators",
    "experiment",
    "cli",
    "__main__",
]
NUMERICAL = "core", "predictors", "solvers", "validation"
ONLY_IN = {
    "click": ("cli",),
    "matplotlib": ("core.figures", "model.explain", "experiment.report"),
    "lightgbm": ("solvers.trees",),
}
NOT_IN = dict.fromkeys(["pandas", "pyarrow", "yaml", "pydantic", "rich"], NUMERICAL)
MODULES = {
    ".".join(file.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__"): file
    for file in PACKAGE.rglob("*.py")
    if file != PACKAGE / "__init__.py"
}


def imports():
    """(module, a dotted name that it imports), imports inside functions included."""
    for module, file in MODULES.items():
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((module, prefix + alias.name) for alias in node.names)


def own_imports():
    """(module, a module of the package that it imports)."""
    for module, name in imports():
        inner = name.removeprefix("mlmtl_cli.")
        if inner != name and inner != "__version__":
            yield module, inner if inner in MODULES else inner.rpartition(".")[0]


def layer(module):
    return LAYERS.index(module.partition(".")[0])


def test_imports_go_one_way():
    inside = list(own_imports())
    assert len(inside) > 100
    assert not [(module, other) for module, other in inside if layer(other) > layer(module)]


def test_no_import_goes_in_a_circle():
    graph = TopologicalSorter()
    for module, other in own_imports():
        graph.add(module, other)
    assert len(list(graph.static_order())) > 100


def test_libraries_stay_in_their_layers():
    libraries = [(module, name.partition(".")[0]) for module, name in imports()]
    assert not [
        (module, library)
        for module, library in libraries
        if module.startswith(NOT_IN.get(library, ())) or not module.startswith(ONLY_IN.get(library, ""))
    ]


@pytest.mark.parametrize("arguments", [["--help"], ["run", "--help"], ["fit", "--help"]])
def test_help_loads_no_numerical_library(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "mlmtl_cli", *arguments]
    loaded = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "click" in loaded
    assert "numpy" not in loaded
