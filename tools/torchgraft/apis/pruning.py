"""Takes tests out of a rendered suite, with all that only they used, and formats the rest."""

import ast
import subprocess
from collections.abc import Collection, Iterator

from ruff import find_ruff_bin

from torchgraft.apis.embedding import embedded
from torchgraft.errors import TorchgraftError
from torchgraft.source.file import SourceFile


def _parsed(source: str) -> SourceFile:
    return SourceFile("test_suite.py", source.encode())


def test_names(source: str) -> list[str]:
    return [test.node.name for test in _parsed(source).definitions.tests]


def _removable(file: SourceFile) -> Iterator[tuple[str, ast.stmt]]:
    """Yields each definition that may go if nothing names it."""
    for each in file.definitions.top_level:
        if each.is_class and each.name.startswith("Test"):
            for method in (member.node for member in each.members if not member.is_class):
                if not method.name.startswith(("setUp", "tearDown")):  # unittest calls these
                    yield method.name, method
        else:
            yield each.name, each.node
    for name, binding in file.scopes.last_bindings.items():
        if isinstance(binding, ast.Assign) and name.isidentifier():
            yield name, binding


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


def formatted(source: str) -> str:
    """Finishes a suite: drops its unused imports, embeds torchgraft's, and lays it out."""
    tidy = ("check", "--select", "F401,F811,I001,SIM117", "--fix-only")
    source = _ruff(source, *tidy)
    whole = embedded(source, lambda code: _ruff(code, "format", "--line-length", "120"))
    return _ruff(source if whole == source else _ruff(whole, *tidy), "format")


def pruned(source: str, without: Collection[str]) -> str:
    """Removes these tests, and all that only they used. Some test must remain."""
    file = _parsed(source)
    defined = dict(_removable(file))
    nodes = set(defined.values())
    tests = [test.node.name for test in file.definitions.tests]
    due = [*_named_in(file.tree, nodes), *(name for name in tests if name not in without)]
    used: set[str] = set()
    while due:
        if (name := due.pop()) in defined and name not in used:
            used.add(name)
            due += _named_in(defined[name], nodes)
    lines = source.split("\n")
    for node in sorted((defined[n] for n in defined.keys() - used), key=lambda n: -n.lineno):
        del lines[file.first_line(node) - 1 : node.end_lineno]
    return formatted("\n".join(lines))
