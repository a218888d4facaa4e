"""What import-linter cannot see: where in a file an import stands."""

import ast

from tests.support import ROOT


def imported_by(node):
    if isinstance(node, ast.ImportFrom):
        return [node.module or ""]
    return [alias.name for alias in node.names] if isinstance(node, ast.Import) else []


def test_no_function_of_the_converter_imports_one_of_our_own_modules():
    found = {
        f"{path.relative_to(ROOT)}:{node.lineno}"
        for path in (ROOT / "converter").rglob("*.py")
        for function in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(function, ast.FunctionDef)
        for node in ast.walk(function)
        if any(module.startswith("asd_") for module in imported_by(node))
    }
    assert not found, f"import these at the top, or through LazyModule: {sorted(found)}"
