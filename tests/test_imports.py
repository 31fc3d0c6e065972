"""The layering of the source: which package may import which, and what a process never loads."""

import ast
import subprocess
import sys
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PACKAGES = ["service", "export", "models", "runtime", "graphs", "core"]
SERVICE = [
    "cli",
    "evaluation",
    "client",
    "app",
    "serve",
    "api",
    "tasks",
    "store",
    "config",
    "errors",
]
FILES = {
    ("attendant", *file.relative_to(ROOT).with_suffix("").parts): file
    for package in PACKAGES
    for file in (ROOT / package).rglob("*.py")
}


@pytest.fixture(scope="module")
def imports():
    """Every import as (importer, imported), each a tuple of names. Those in functions count too."""
    found = []
    for module, file in FILES.items():
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                start = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                found += [(module, tuple((start + each.name).split("."))) for each in node.names]
    return found


@pytest.mark.parametrize(
    ("parent", "order"), [(("attendant",), PACKAGES), (("attendant", "service"), SERVICE)]
)
def test_a_package_imports_only_those_after_it(imports, parent, order):
    depth = len(parent)
    inside = [(one, other) for one, other in imports if one[:depth] == other[:depth] == parent]
    assert {other[depth] for _, other in inside} >= set(order[1:]) - {"app"}
    assert not [
        f"{'.'.join(one)} imports {'.'.join(other)}"
        for one, other in inside
        if order.index(one[depth]) > order.index(other[depth])
    ]


def test_no_modules_or_folders_import_each_other(imports):
    needs = defaultdict(set)
    for one, other in imports:
        shared = next((n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), 0)
        if shared:
            needs[".".join(one[: shared + 1])].add(".".join(other[: shared + 1]))
    assert "attendant.runtime.backends" in needs["attendant.runtime.engine"]
    TopologicalSorter(needs).prepare()  # Raises with the cycle.


@pytest.mark.parametrize(
    ("package", "banned"),
    [
        ("core", {"torch", "transformers", "ray", "fastapi", "starlette"}),
        ("graphs", {"torch", "transformers", "ray", "fastapi", "starlette"}),
        ("runtime", {"torch", "transformers", "ray", "fastapi", "starlette"}),
        ("service.tasks", {"ray", "fastapi", "starlette"}),
        ("service.api", {"ray"}),
    ],
)
def test_lower_layers_know_no_frameworks(imports, package, banned):
    used = {other[0] for one, other in imports if ".".join(one[1:]).startswith(f"{package}.")}
    assert "attendant" in used
    assert not used & banned


@pytest.mark.parametrize(
    ("module", "heavy"),
    [
        ("attendant.service.app", {"torch", "transformers", "onnx"}),
        ("attendant.service.cli.main", {"torch", "transformers", "ray", "onnxruntime"}),
    ],
)
def test_heavy_libraries_stay_out(module, heavy):
    code = f"import sys, {module}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-P", "-c", code], text=True).split()
    assert module in loaded
    assert not heavy.intersection(loaded)
