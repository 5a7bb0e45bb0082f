"""Takes tests out of a rendered suite, with all that only they used, and formats the rest."""

import ast
import subprocess
from collections.abc import Collection, Iterator

from ruff import find_ruff_bin

from torchgraft.errors import TorchgraftError

_Function = ast.FunctionDef | ast.AsyncFunctionDef


def test_names(source: str) -> list[str]:
    functions = (node for node in ast.walk(ast.parse(source)) if isinstance(node, _Function))
    return [function.name for function in functions if function.name.startswith("test")]


def _definitions(tree: ast.Module) -> Iterator[tuple[str, ast.stmt]]:
    for node in tree.body:
        if isinstance(node, ast.ClassDef) and node.name.startswith("Test"):
            methods = (each for each in node.body if isinstance(each, _Function))
            # unittest calls these itself.
            yield from (
                (m.name, m) for m in methods if not m.name.startswith(("setUp", "tearDown"))
            )
        elif isinstance(node, _Function | ast.ClassDef):
            yield node.name, node
        elif isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
            yield node.targets[0].id, node


def _named_in(node: ast.AST, apart: Collection[ast.AST]) -> Iterator[str]:
    for child in (each for each in ast.iter_child_nodes(node) if each not in apart):
        if isinstance(child, ast.Name) and isinstance(child.ctx, ast.Load):
            yield child.id
        elif isinstance(child, ast.Attribute) and ast.unparse(child.value) == "self":
            yield child.attr
        yield from _named_in(child, apart)


def _ruff(source: str, *arguments: str) -> str:
    common = ("--isolated", "--no-cache", "--quiet", "--stdin-filename", "test_suite.py")
    command = [find_ruff_bin(), *arguments, *common]
    done = subprocess.run(command, input=source.encode(), capture_output=True, check=False)
    if done.returncode:
        raise TorchgraftError(f"ruff cannot format a suite: {done.stderr.decode()[:300]}")
    return done.stdout.decode()


def pruned(source: str, without: Collection[str]) -> str:
    """Some test must remain."""
    tree = ast.parse(source)
    defined = dict(_definitions(tree))
    nodes = set(defined.values())
    due = [*_named_in(tree, nodes), *(n for n in test_names(source) if n not in without)]
    used: set[str] = set()
    while due:
        if (name := due.pop()) in defined and name not in used:
            used.add(name)
            due += _named_in(defined[name], nodes)
    lines = source.split("\n")
    for node in sorted((defined[n] for n in defined.keys() - used), key=lambda n: -n.lineno):
        first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
        del lines[first - 1 : node.end_lineno]
    imports = ("check", "--select", "F401,I001", "--fix-only")
    return _ruff(_ruff("\n".join(lines), *imports), "format")
