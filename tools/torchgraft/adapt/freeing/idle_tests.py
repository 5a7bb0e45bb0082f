"""Finds tests that would check nothing on another accelerator, even with their CUDA gate open."""

import ast
import re
from collections.abc import Iterator

from torchgraft.adapt.sites.findings import Findings
from torchgraft.adapt.sites.instantiation import listed_devices
from torchgraft.adapt.sites.rule import Role
from torchgraft.backends.torch_names import PLUGIN_DEVICE_TYPES
from torchgraft.source.file import SourceFile
from torchgraft.source.guards import Guard, negated, skip_condition
from torchgraft.source.syntax import Function, decorators_of, dotted, last_name, string
from torchgraft.source.units import Test, Unit

_ALWAYS_SKIPS = re.compile(
    r"skip|skip_but_pass_in_sandcastle|only(XPU|MPS|HPU|CPU)|requires_xpu\w*"
)
# True only on machines that none of these tests is adapted for.
_ELSEWHERE = re.compile(r"IS_FBCODE|IS_SANDCASTLE|is_fbcode|TEST_WITH_ROCM|hip")
_FINDS_THE_DEVICE = re.compile(
    r"(?i)device(?!_count)|accelerator|^rank$|pin(ned|_memory)|fully_shard|FSDP|flex_attention|block_mask"
)


def _never_holds(file: SourceFile, node: ast.AST, truth: bool) -> bool:
    if operand := negated(node):
        return _never_holds(file, operand, not truth)
    if isinstance(node, ast.BoolOp):
        decides = any if isinstance(node.op, ast.And) == truth else all
        return decides(_never_holds(file, value, truth) for value in node.values)
    if isinstance(node, ast.Constant):
        return bool(node.value) != truth
    name = last_name(node)
    is_elsewhere = _ELSEWHERE.fullmatch(name) or file.conditions.is_other_accelerator(node)
    return truth and bool(is_elsewhere) and "PRIVATEUSE1" not in name


def _skips(file: SourceFile, decorator: ast.expr) -> bool:
    if condition := skip_condition(decorator):
        return _never_holds(file, *condition)
    if last_name(decorator) == "largeTensorTest":  # it knows the memory of CUDA and the CPU only
        return '"cpu"' not in file.text(decorator).replace("'", '"')
    return bool(_ALWAYS_SKIPS.fullmatch(last_name(decorator)))


def _leaves_at_once(function: Function) -> bool:
    first = next((s for s in function.body if not string(getattr(s, "value", None))), None)
    if isinstance(first, ast.Raise):
        return last_name(first.exc) == "SkipTest"
    return isinstance(first, ast.Expr) and last_name(first.value) in ("skipTest", "skip")


def _listed_devices(file: SourceFile, instantiations: list[Unit]) -> Iterator[set[str] | None]:
    for unit in instantiations:
        calls = (node for node in unit.nodes if isinstance(node, ast.Call))
        listed = (listed_devices(call, "only_for", file.outline) for call in calls)
        yield next(filter(None, listed), None)


def skipped_anyway(file: SourceFile, test: Test, instantiations: list[Unit]) -> str:
    """Returns what skips the test on a new accelerator, whatever becomes of its CUDA gate."""
    holders = (test.node, *(each.node for each in test.classes))
    decorators = (decorator for each in holders for decorator in decorators_of(each))
    if skip := next((each for each in decorators if _skips(file, each)), None):
        return f"@{file.excerpt(skip)} skips it anyway"
    if _leaves_at_once(test.node):
        return "it skips itself at once"
    reachable = {"cpu", "cuda", *PLUGIN_DEVICE_TYPES}
    lists = list(_listed_devices(file, instantiations))
    if lists and all(devices and not devices & reachable for devices in lists):
        return "its class is made for another vendor's device only"
    return ""


def closed_gate(file: SourceFile, unit: Unit, findings: dict[Unit, Findings]) -> str:
    """Names a decorator of the unit that asks for CUDA, and that no rule has an answer for."""
    found = findings.get(unit) or Findings()
    starts = [file.start(each.node) for each in (*found.edits, *found.blockers)]
    for each in decorators_of(unit.node):
        is_gate = Guard.AVAILABLE in file.conditions.decorator_guard(each)
        if is_gate and not any(file.start(each) <= place < file.end(each) for place in starts):
            return f"@{file.excerpt(each)} still skips it"
    return ""


def _names_a_device(node: ast.AST) -> bool:
    """Tells whether the node is a `device` that may be the accelerator. That of a tensor is no new one."""
    if isinstance(node, ast.Attribute):
        return node.attr == "device" and dotted(node.value) in ("self", "cls", "torch")
    if isinstance(node, ast.keyword):
        is_known = string(node.value) or last_name(node.value) == "device"
        return node.arg == "device" and not is_known
    return getattr(node, "id", "") == "device"


def finds_a_device(test: Test) -> bool:
    """Tells whether the test may ask torch for the accelerator itself, or name it by its number."""
    found = set(filter(_FINDS_THE_DEVICE.search, test.words))
    if found == {"device"}:
        return any(_names_a_device(node) for unit in test.reach for node in unit.nodes)
    return bool(found)


def has_fake_tensors_only(file: SourceFile, test: Test, findings: dict[Unit, Findings]) -> bool:
    """Tells whether the test makes a fake mode, and names the device only inside `with` blocks."""
    if "FakeTensorMode" not in test.function.names | test.function.attributes:
        return False
    edits = (edit for unit in test.reach if unit in findings for edit in findings[unit].edits)
    uses = [edit.node for edit in edits if edit.role == Role.USE]
    in_blocks = (any(isinstance(each, ast.With) for each in file.ancestors(use)) for use in uses)
    return bool(uses) and all(in_blocks)


def asserts_on_cuda_only(file: SourceFile, test: Test, findings: dict[Unit, Findings]) -> bool:
    """Tells whether each assertion of the test is in a branch for CUDA that no edit opens."""
    checks = [
        (unit, node)
        for unit in test.reach
        for node in unit.nodes
        if isinstance(node, ast.Assert)
        or (isinstance(node, ast.Call) and last_name(node).startswith("assert"))
    ]

    def is_closed(unit: Unit, node: ast.AST) -> bool:
        if unit not in findings or Guard.ON_CUDA not in file.conditions.guard(node):
            return False
        kept = (each.node for each in findings[unit].notes)
        return any(file.conditions.device_check(each) is not None for each in kept)

    return bool(checks) and all(is_closed(unit, node) for unit, node in checks)
