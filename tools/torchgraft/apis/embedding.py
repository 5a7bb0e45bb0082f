"""Copies the code that a generated test imports from `torchgraft_target` into that test."""

import ast
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from torchgraft.errors import TorchgraftError
from torchgraft.upstream.target import TARGET_CODE

_PACKAGE = "torchgraft_target"
_ENDING = 'if __name__ == "__main__":'
_HEADING = "# The tests end here. The rest judges their results, and need not be read."


@cache
def _statements(module: Path) -> list[ast.stmt]:
    file = module / "__init__.py" if module.is_dir() else module.with_suffix(".py")
    return ast.parse(file.read_bytes()).body


def _names_of(statement: ast.stmt) -> list[str]:
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return [each.asname or each.name.partition(".")[0] for each in statement.names]
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return [statement.name]
    targets = getattr(statement, "targets", [getattr(statement, "target", ast.Pass())])
    return [each.id for one in targets for each in ast.walk(one) if isinstance(each, ast.Name)]


class _Copier(ast.NodeTransformer):
    """Collects definitions, each after those that it uses, without docstrings and annotations."""

    def __init__(self) -> None:
        self.imports: list[str] = []
        self.copies: dict[ast.stmt, ast.stmt | None] = {}
        self._module = TARGET_CODE

    def copy(self, module: Path, name: str) -> Path | None:
        """Copies what the name means in the module. If it is one of our modules, returns that."""
        for statement in (each for each in _statements(module) if name in _names_of(each)):
            if isinstance(statement, ast.ImportFrom) and statement.level:
                package = [module, *module.parents][statement.level - module.is_dir()]
                source = package.joinpath(*(statement.module or "").split("."))
                return (
                    source / name if (source / f"{name}.py").exists() else self.copy(source, name)
                )
            if isinstance(statement, ast.Import | ast.ImportFrom):
                self.imports.append(ast.unparse(statement))
            elif statement not in self.copies:
                self.copies[statement], outer, self._module = None, self._module, module
                copied = self.visit(ast.parse(ast.unparse(statement)).body[0])
                del self.copies[statement]
                self.copies[statement], self._module = copied, outer
        return None

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            node.body = node.body[bool(ast.get_docstring(node)) :] or [ast.Pass()]
        if isinstance(node, ast.FunctionDef):
            node.returns = None
        elif isinstance(node, ast.arg):
            node.annotation = None
        elif isinstance(node, ast.Name):
            self.copy(self._module, node.id)
        elif isinstance(node, ast.Attribute) and (
            module := self.copy(self._module, getattr(node.value, "id", ""))
        ):
            self.copy(module, node.attr)
            return ast.Name(node.attr)
        return self.generic_visit(node)


def embedded(source: str, lay_out: Callable[[str], str]) -> str:
    """Returns the test with no import of torchgraft's. `lay_out` formats the copied code."""
    own, lines, copier = ast.parse(source).body, source.split("\n"), _Copier()
    for each in reversed(own):
        if isinstance(each, ast.ImportFrom) and (each.module or "").startswith(_PACKAGE):
            for alias in each.names:
                copier.copy(TARGET_CODE.joinpath(*str(each.module).split(".")), alias.name)
            lines[each.lineno - 1 : each.end_lineno] = dict.fromkeys(copier.imports)
            own.remove(each)
    if not (copies := list(filter(None, copier.copies.values()))):
        return source
    defined = [
        name for each in (*own, *copies) if not hasattr(each, "names") for name in _names_of(each)
    ]
    if taken := {name for each in copies for name in _names_of(each) if defined.count(name) > 1}:
        raise TorchgraftError(f"a suite defines {min(taken)}, as its judge does. Rename it.")
    tests, ending, rest = "\n".join(lines).rpartition(_ENDING)
    code = lay_out("\n".join(map(ast.unparse, copies)))
    return f"{tests}{_HEADING}\n# fmt: off\n{code}# fmt: on\n\n\n{ending}{rest}"
