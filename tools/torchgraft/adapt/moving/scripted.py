"""Moves the tensors that TorchScript makes. It cannot read `device_type`, but can ask an input."""

import ast
from collections.abc import Mapping
from dataclasses import replace

from torchgraft.adapt.judging.torchscript import compiled_edits, functions_around, is_scripting
from torchgraft.adapt.sites.findings import Findings, RuleMatch
from torchgraft.adapt.sites.rule import DEVICE_TYPE
from torchgraft.source.file import SourceFile
from torchgraft.source.syntax import Function, dotted, last_name
from torchgraft.source.units import Test, Unit


def _is_scripted(function: Function, test: Test) -> bool:
    """Tells whether TorchScript surely gets the function, and not only may."""
    if function.name == "forward" or is_scripting(map(last_name, function.decorator_list)):
        return True
    calls = (n for n in test.function.nodes if isinstance(n, ast.Call) and n.args)
    takers = {last_name(each) for each in calls if dotted(each.args[0]) == function.name}
    helpers = (unit for unit in test.reach if unit.name.rpartition(".")[2] in takers)
    return is_scripting(takers) or any(is_scripting(unit.attributes) for unit in helpers)


def _tensor_input(file: SourceFile, node: ast.AST, test: Test) -> str:
    """Returns a parameter that is a tensor at the node. For TorchScript, one with no type is."""
    function = next(functions_around(file, node), None)
    # With a device that is no constant, a table of numbers is none either, and cannot be exported.
    rows = (row for each in ast.walk(node) if isinstance(each, ast.List) for row in each.elts)
    if not isinstance(function, Function) or any(isinstance(row, ast.List) for row in rows):
        return ""
    is_untyped = "# type:" not in file.text(function) and _is_scripted(function, test)
    names = [each for each in ast.walk(function) if isinstance(each, ast.Name)]
    statement = file.statement_of(node) or node
    rebound = {
        each.id
        for each in names
        if not isinstance(each.ctx, ast.Load) and file.start(each) < file.start(statement)
    }
    # What the call itself is given may well be a number.
    given = {
        dotted(each)
        for each in ast.walk(node)
        if not isinstance(file.parents.get(each), ast.Attribute)
    }
    parameters = function.args.args
    for each in parameters[: len(parameters) - len(function.args.defaults)]:
        is_tensor = (
            last_name(each.annotation) == "Tensor"
            if each.annotation
            else is_untyped and each.arg not in given
        )
        if is_tensor and each.arg not in ("self", "cls", *rebound):
            return each.arg
    return ""


def _is_readable(edit: RuleMatch) -> bool:
    """Tells whether TorchScript can read the edit. It knows no vendor's method either."""
    texts = [splice.text for splice in edit.splices]
    return not any(DEVICE_TYPE in text or text.endswith("()") for text in texts)


def unscriptable_edits(
    file: SourceFile, test: Test, findings: Mapping[Unit, Findings]
) -> list[RuleMatch]:
    """Lets each edit in scripted code take the device of an input, and returns those that cannot."""
    stuck, changed = [], {}
    for edit in (each for each in compiled_edits(file, test, findings) if not _is_readable(each)):
        name = _tensor_input(file, edit.node, test)
        splices = (
            replace(s, text=s.text.replace(DEVICE_TYPE, f"{name}.device")) for s in edit.splices
        )
        new = replace(edit, splices=tuple(splices))
        if name and _is_readable(new):
            changed[edit] = new
        else:
            stuck.append(edit)
    for each in (findings[unit] for unit in test.reach) if changed else ():
        each.edits = [changed.get(edit, edit) for edit in each.edits]
    return stuck
