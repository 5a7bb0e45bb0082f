"""Finds the edits that lie in code which a test hands to TorchScript or to another compiler."""

import ast
from collections.abc import Iterable, Iterator, Mapping

from torchgraft.adapt.sites.findings import Findings, RuleMatch
from torchgraft.source.file import SourceFile
from torchgraft.source.syntax import Function, decorators_of, last_name, string
from torchgraft.source.units import Test, Unit

_SCRIPTING = {
    *("script", "script_method", "CompilationUnit", "ScriptModule"),
    *("checkScript", "checkScriptRaisesRegex", "checkScriptable", "checkModule"),
}
CANNOT_READ_NAMES = "TorchScript cannot read a module-level name"


def is_scripting(words: Iterable[str]) -> bool:
    """Tells whether code with these names and attributes may hand something to TorchScript."""
    return not _SCRIPTING.isdisjoint(words)


def functions_around(file: SourceFile, node: ast.AST) -> Iterator[Function | ast.Lambda]:
    """Yields the functions whose bodies hold the node. Decorators and defaults run outside theirs."""
    for each in file.ancestors(node):
        if isinstance(each, Function | ast.Lambda):
            first = each.body if isinstance(each, ast.Lambda) else each.body[0]
            if file.start(node) >= min(map(file.start, (first, *decorators_of(first)))):
                yield each


def _is_only_called(file: SourceFile, function: ast.AST, unit: Unit) -> bool:
    """Tells whether only the unit's own body calls an inner function, and nothing is given it."""
    if not isinstance(function, Function) or function.decorator_list:
        return False
    if isinstance(file.parents.get(function), ast.ClassDef):
        return False
    uses = (n for n in unit.nodes if isinstance(n, ast.Name) and n.id == function.name)
    is_in_text = any(function.name in (string(node) or "") for node in unit.nodes)
    return not is_in_text and all(
        file.call_of(each) and list(functions_around(file, each)) == [unit.node] for each in uses
    )


def _in_inner_function(file: SourceFile, node: ast.AST, unit: Unit) -> bool:
    inner = (each for each in functions_around(file, node) if each is not unit.node)
    return not all(
        _constructs_module(each, file.parents.get(each)) or _is_only_called(file, each, unit)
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
    is_scripted = any(is_scripting(u.names) or is_scripting(u.attributes) for u in test.reach)
    if is_scripted and any(compiled_edits(file, test, findings)):
        return CANNOT_READ_NAMES
    return ""
