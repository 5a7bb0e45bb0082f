"""Finds the capabilities that a freed test needs, and those that its gates ask for."""

import ast
import re
from collections.abc import Mapping

from torchgraft.adapt.judging.judgement import Case
from torchgraft.adapt.sites.findings import Findings
from torchgraft.adapt.sites.rule import Role
from torchgraft.backends.capabilities import Capability
from torchgraft.source.file import SourceFile
from torchgraft.source.syntax import Function, last_name, string
from torchgraft.source.units import Unit

_DOUBLES = {"float64", "double", "complex128", "cdouble", "DoubleTensor"}
_FLEX_ATTENTION = {"flex_attention", "create_block_mask"}
_COMPARING = "assertExpected"
_GRAPH = re.compile(r"\s*(def forward|class \w+\(torch.nn.Module)")
# These are traced into other ops on CUDA.
_BY_DEVICE = re.compile("device|cpu|dropout|batch_norm|attention|rng|autocast")


def _is_given_doubles_only(function: Function) -> bool:
    lists = [each for each in function.decorator_list if last_name(each).startswith("dtypes")]
    given = [argument for each in lists for argument in getattr(each, "args", ())]
    return bool(given) and all(last_name(each) in _DOUBLES for each in given)


def _places_doubles(file: SourceFile, unit: Unit, findings: Findings | None) -> bool:
    """Tells whether a statement puts float64 on the device. Elsewhere it is mostly the CPU's reference."""
    if _DOUBLES.isdisjoint(unit.attributes):
        return False
    places = [each.node for each in findings.edits if each.role == Role.USE] if findings else []
    places += [node for node in unit.nodes if getattr(node, "id", "") == "device"]
    for place in places:
        statement = file.statement_of(place)
        if isinstance(statement, ast.Assign | ast.Return | ast.Expr | ast.With):
            parts = statement.items if isinstance(statement, ast.With) else [statement]
            names = {getattr(node, "attr", "") for part in parts for node in ast.walk(part)}
            if names & _DOUBLES and "cpu" not in names:
                return True
    return False


def _is_plain_graph(call: ast.Call) -> bool:
    """Tells whether the expected text is a traced graph that names no device."""
    text = string(call.args[1]) if call.args[1:] else None
    return bool(text and _GRAPH.match(text) and not _BY_DEVICE.search(text))


def has_recorded_text(case: Case) -> bool:
    """Tells whether the test compares with a text that may differ from device to device."""
    if not any(word.startswith(_COMPARING) for word in case.test.words):
        return False
    calls = (n for unit in case.test.reach for n in unit.nodes if isinstance(n, ast.Call))
    return not all(_is_plain_graph(c) for c in calls if last_name(c).startswith(_COMPARING))


def asked_capabilities(
    case: Case, findings: Mapping[Unit, Findings], *, gates_only: bool = False
) -> set[Capability]:
    """Returns what a test's new conditions ask for. `gates_only` keeps those that skip all of it."""
    gates = {case.test.function, *(g.unit for g in case.shared_gates if not g.is_under_main)}
    units = (unit for unit in case.units if unit in gates or not gates_only)
    edits = (edit for unit in units for edit in findings[unit].needed_edits())
    return {edit.capability for edit in edits if edit.capability}


def needed_capabilities(
    file: SourceFile, case: Case, findings: Mapping[Unit, Findings]
) -> set[Capability]:
    """Returns the capabilities that a test's code needs."""
    test = case.test
    needs = {each.capability for unit in case.units for each in findings[unit].needs}
    found = {*filter(None, needs), *case.outside.needs}
    if test.words & _FLEX_ATTENTION:
        found.add(Capability.FLEX_ATTENTION)
    if case.is_gated and has_recorded_text(case):
        found.add(Capability.GENERATED_CODE)
    if case.is_gated and isinstance(function := test.function.node, Function):
        places = (_places_doubles(file, unit, findings.get(unit)) for unit in test.reach)
        if _is_given_doubles_only(function) or any(places):
            found.add(Capability.FLOAT64)
    return found
