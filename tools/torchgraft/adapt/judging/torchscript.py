"""Finds the edits that lie in code which a test hands to TorchScript or to another compiler."""

import ast
import re
from collections.abc import Iterator, Mapping

from torchgraft.adapt.sites.findings import Findings, RuleMatch
from torchgraft.source.file import SourceFile
from torchgraft.source.syntax import Function, decorators_of, last_name
from torchgraft.source.units import Test, Unit

_SCRIPTING = re.compile(r"script(_method)?|checkScript\w*|checkModule|CompilationUnit|ScriptModule")
_REASON = "TorchScript cannot read a module-level name"


def _uses_torchscript(unit: Unit) -> bool:
    return any(map(_SCRIPTING.fullmatch, unit.attributes | unit.names))


def _in_inner_function(file: SourceFile, node: ast.AST, unit: Unit) -> bool:
    inner = (each for each in file.ancestors(node) if isinstance(each, Function | ast.Lambda))
    return any(
        each is not unit.node and not _constructs_module(each, file.parents.get(each))
        for each in inner
    )


def _constructs_module(function: ast.AST, owner: ast.AST | None) -> bool:
    """Tells whether it is a module's `__init__`, which TorchScript leaves as plain Python.

    It does compile the `__init__` of a class with no base.
    """
    bases = [base for base in getattr(owner, "bases", ()) if last_name(base) != "object"]
    return getattr(function, "name", "") == "__init__" and bool(bases)


def _may_be_compiled(unit: Unit, test: Test, called: set[str]) -> bool:
    """Tells whether a compiler may be given the unit. `called` are those that the test calls itself."""
    decorators = decorators_of(unit.node)
    if any(last_name(each).startswith("script") for each in decorators):
        return True
    if unit.runs_on_import or unit is test.function:
        return False
    if not unit.owner:
        return unit.name not in called
    is_of_test_class = test.owner and unit.owner in test.owner.lineage
    return not (is_of_test_class or _constructs_module(unit.node, unit.owner.node))


def compiled_edits(
    file: SourceFile, test: Test, findings: Mapping[Unit, Findings]
) -> Iterator[RuleMatch]:
    """Yields edits in code that the test could hand to a compiler: inner functions, and modules."""
    called = {last_name(n) for unit in test.reach for n in unit.nodes if isinstance(n, ast.Call)}
    for unit in (each for each in test.reach if each in findings):
        is_model = _may_be_compiled(unit, test, called)
        for edit in findings[unit].edits:
            if is_model or _in_inner_function(file, edit.node, unit):
                yield edit


def torchscript_obstacle(file: SourceFile, test: Test, findings: Mapping[Unit, Findings]) -> str:
    if any(map(_uses_torchscript, test.reach)) and any(compiled_edits(file, test, findings)):
        return _REASON
    return ""
