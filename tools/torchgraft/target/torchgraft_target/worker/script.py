"""Executes a test file as `python file.py` would, with another runner in place of its own."""

from __future__ import annotations

import ast
import importlib
import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from _pytest.assertion.rewrite import rewrite_asserts

from . import upstream_state

_RUNNER = "__torchgraft_run__"
_RUNNERS = ("run_tests", "unittest.main", "pytest.main")
_MAIN_TESTS = ("__name__ == '__main__'", "'__main__' == __name__")


def _is_runner(node: ast.AST) -> bool:
    name = f".{ast.unparse(node.func)}" if isinstance(node, ast.Call) else ""
    return name.endswith(tuple(f".{runner}" for runner in _RUNNERS))


def _is_main_test(node: ast.AST) -> bool:
    return isinstance(node, ast.Compare) and ast.unparse(node) in _MAIN_TESTS


class _AsMain(ast.NodeTransformer):
    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        return ast.copy_location(ast.Constant(True), node) if _is_main_test(node) else node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if not _is_runner(node):
            return self.generic_visit(node)
        node.func = ast.copy_location(ast.Name(_RUNNER, ast.Load()), node.func)
        return node


def _main_blocks(tree: ast.Module) -> list[ast.If]:
    return [
        node
        for node in tree.body
        if isinstance(node, ast.If) and any(map(_is_main_test, ast.walk(node.test)))
    ]


def _enter_main_blocks(blocks: list[ast.If]) -> bool:
    """Returns whether they start the tests. If not, they refuse or do other work, and stay shut."""
    if not any(_is_runner(node) for block in blocks for node in ast.walk(block)):
        return False
    for block in blocks:
        _AsMain().visit(block)
    return True


def _unmet(needs: str | tuple[str, ...]) -> list[str]:
    # Dynamo's `run_tests(needs=...)` takes module names, and "cuda".

    def present(need: str) -> bool:
        if need == "cuda":
            return bool(importlib.import_module("torch").cuda.is_available())
        return importlib.util.find_spec(need) is not None

    return [need for need in ([needs] if isinstance(needs, str) else needs) if not present(need)]


def _module_name(path: Path, is_script: bool) -> str:
    """Returns the name that pytest gives the file, and puts its folders on the path."""
    root = path.parent
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root = root.parent
    sys.path.insert(0, str(root))
    if root != path.parent:
        # Under pytest, a module inside a package of tests hides no installed one of its name.
        sys.path.insert(0 if is_script else len(sys.path), str(path.parent))
    return ".".join(path.relative_to(root).with_suffix("").parts)


def execute(path: Path, run_tests: Callable[[str], None], config: Any = None) -> None:
    """Calls `run_tests` where the file would start its tests, with a reason if it would not.

    With a project's pytest `config`, a file that has no `__main__` block is read as pytest reads it.
    """
    tree = ast.parse(source := path.read_bytes(), str(path))
    blocks = _main_blocks(tree)
    is_script = bool(blocks) or not config
    # In a package, the file keeps its name, so that its tests can be pickled for subprocesses.
    name = _module_name(path, is_script)
    if package := name.rpartition(".")[0]:
        importlib.import_module(package)
    starts_itself = _enter_main_blocks(blocks)
    if not (is_script or "--assert=plain" in config.getini("addopts")):
        rewrite_asserts(tree, source, str(path), config)

    def start(skip_reason: str) -> None:
        upstream_state.read_command_line()
        run_tests(skip_reason)

    def runner(*arguments: Any, needs: str | tuple[str, ...] = (), **options: Any) -> None:
        # Dynamo's takes its needs first. The others take a list of arguments there.
        if arguments and isinstance(arguments[0], str | tuple) and arguments[0] != "__main__":
            needs = arguments[0]
        unmet = _unmet(needs)
        start(f"its __main__ block needs {', '.join(unmet)}" if unmet else "")

    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    vars(module)[_RUNNER] = runner
    sys.argv = [str(path)]
    upstream_state.read_command_line_early()
    exec(compile(tree, str(path), "exec", dont_inherit=True), vars(module))
    start("its __main__ block runs no tests on this machine" if starts_itself else "")
