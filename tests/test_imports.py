import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def imports_of(folder):
    for file in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize(
    ("folder", "allowed"), [("models", {"models"}), ("export", {"export", "models"})]
)
def test_imports_run_one_way(folder, allowed):
    ours = {name.split(".")[1] for name in imports_of(folder) if name.startswith("attendant.")}
    assert ours == allowed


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
