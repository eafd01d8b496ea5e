"""docs/trust.md lists exactly the trusted modules, and those import nothing else."""

import ast
import re
import sys

from tests.paths import ROOT

PACKAGE = ROOT / "cpsverify"
ROOTS = ["kernel/", "parametric/codegen/", "parametric/runtime/"]
# The imports of these packages are not followed: they are trusted as a whole, and lie below every search.
FRONT_END = ("model/", "readers/")
LIBRARIES = {"llvmlite", "platformdirs", "mpmath", "numpy", "oxidd", "z3"}


def read_listed_paths():
    """Each row of the table has a directory, and then its modules by name, or none if all are trusted."""
    section = (ROOT / "docs/trust.md").read_text("utf-8").split("## The trusted modules")[1].split("\n## ")[0]
    paths = set()
    for directory, modules in re.findall(r"(?m)^\| `([\w/]+/)` \|([^|]*)\|", section):
        paths |= {f"{directory}{name}.py" for name in re.findall(r"`(\w+)`", modules)} or {directory}
    return paths


def iter_imports(path):
    """Yield paths within the package, and the names of other libraries."""
    for node in ast.walk(ast.parse((PACKAGE / path).read_text("utf-8"))):
        for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            library, *names = (f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name).split(
                "."
            )
            stems = ["/".join(names), "/".join(names[:-1])]
            candidates = [stem + suffix for stem in stems for suffix in (".py", "/__init__.py")]
            yield next(file for file in candidates if (PACKAGE / file).is_file()) if library == "cpsverify" else library


def compute_closure(paths):
    closure, pending = set(), list(paths)
    while pending:
        if (path := pending.pop()) not in closure and path not in sys.stdlib_module_names:
            closure.add(path)
            pending += iter_imports(path) if path.endswith(".py") and not path.startswith(FRONT_END) else []
    return closure


def test_the_manual_lists_exactly_the_trusted_modules():
    listed = read_listed_paths()
    files = [file for root in ROOTS for file in (PACKAGE / root).rglob("[a-z]*.py")]
    closure = compute_closure(file.relative_to(PACKAGE).as_posix() for file in files)
    modules = {path for path in closure if path.endswith(".py")}
    directories = [path for path in listed if path.endswith("/")]
    assert {next(filter(module.startswith, directories), module) for module in modules} == listed
    assert closure - modules <= LIBRARIES
    assert not [path for path in listed if path.startswith(("engines/", "parametric/search/", "api/"))]


def test_checking_and_evaluating_a_proof_imports_no_solver():
    closure = compute_closure(["parametric/runtime/proof_cache.py"])
    assert "kernel/parametric/checker.py" in closure
    assert not [path for path in closure if re.search("^solvers/|simplex|polyhedra|z3", path)]


def test_one_module_constructs_proofs():
    sources = {file.relative_to(PACKAGE).as_posix(): file.read_text("utf-8") for file in PACKAGE.rglob("*.py")}
    constructors = [path for path, text in sources.items() if re.search(r"__new__\((Compiled)?Proof\b", text)]
    assert constructors == ["kernel/parametric/checker.py"]
