"""Imports follow the layer order, and the fast entry points import no heavy library."""

import ast
import subprocess
import sys

import pytest

from tests.paths import MODELS, ROOT

LAYERS = [
    "native", "model", "util", "protocol", "arithmetic", "solvers", "process", "readers", "lowering", "semantics",
    "kernel", "engines", "parametric", "conformance", "api", "online", "analysis", "client", "daemon", "bridge", "sim",
    "writers", "report", "web", "cli",
]  # fmt: skip
SOLVER_LIBRARIES = {"z3", "oxidd"}
HEAVY_LIBRARIES = {"z3", "numpy", "scipy", "sympy", "matplotlib", "oxidd"}
# A notebook finds a result's HTML only through a method of the result.
EXCEPTIONS = {("model/results.py", "cpsverify.report.html.notebook")}
PACKAGE = ROOT / "cpsverify"


def collect_imports():
    for file in PACKAGE.glob("*/**/*.py"):
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom):
                assert node.level == 0
                names = (
                    [f"cpsverify.{alias.name}" for alias in node.names] if node.module == "cpsverify" else [node.module]
                )
            else:
                names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            yield from ((file.relative_to(PACKAGE).as_posix(), name) for name in names)


def test_every_package_has_a_layer():
    assert {file.parent.name for file in PACKAGE.glob("*/__init__.py")} == set(LAYERS)


def test_imports_follow_layer_order():
    violations = []
    for file, name in collect_imports():
        source_package, (library, target, *_) = file.split("/")[0], [*name.split("."), ""]
        if library in SOLVER_LIBRARIES and source_package != "solvers":
            violations.append((file, name))
        if library == "cpsverify" and target in LAYERS and LAYERS.index(target) > LAYERS.index(source_package):
            violations.append((file, name))
    assert set(violations) == EXCEPTIONS


@pytest.mark.parametrize(
    "arguments",
    [
        ["-m", "cpsverify", "--help"],
        ["-c", "import cpsverify.client"],
        ["-m", "cpsverify", "bmc", MODELS / "tank.yaml"],
    ],
    ids=["help", "client", "bmc"],
)
def test_no_heavy_library_is_imported(arguments):
    process = subprocess.run([sys.executable, "-X", "importtime", *arguments], capture_output=True, text=True, cwd=ROOT)
    loaded = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert process.returncode == 0
    assert "cpsverify" in loaded
    assert not loaded & HEAVY_LIBRARIES
