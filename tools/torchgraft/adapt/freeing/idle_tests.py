"""Finds tests that would check nothing on another accelerator, even with their CUDA gate open."""

import ast
import re
from collections.abc import Iterator
from itertools import pairwise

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
# The edits of these rules name a device or ask for one, and put nothing on it by themselves.
_NAMING_RULES = ("availability", "device-check", "device-count", "device-module", "device-string")
_PLACING_CALL = re.compile(r"to|type|pin_memory|set_default_\w+|load|fully_shard|FSDP|DataLoader")
_TAKES_NO_TENSOR = re.compile(r"assert\w*|checkType|hash|str|repr|print|device")
_OF_A_DEVICE = re.compile(r"(?i)dev|rank|location|gpu|cuda")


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


def _may_place(file: SourceFile, call: ast.Call, sites: set[ast.AST]) -> bool:
    """Tells whether the call may put a tensor on a device."""
    name = last_name(call)
    if name == "device" and isinstance(file.parents.get(call), ast.withitem):
        return file.qualified(call.func) == "torch.device"
    if _TAKES_NO_TENSOR.fullmatch(name) or file.qualified(call.func).startswith("torch.cuda."):
        return False
    named = (k for k in call.keywords if _OF_A_DEVICE.search(k.arg or "device"))
    if _PLACING_CALL.fullmatch(name) or any(string(k.value) not in ("cpu", "meta") for k in named):
        return True
    given = (n for each in (*call.args, *call.keywords) for n in ast.walk(each))
    return any(n in sites or _OF_A_DEVICE.search(getattr(n, "id", "")) for n in given)


def placings(file: SourceFile, test: Test, findings: dict[Unit, Findings]) -> list[ast.AST]:
    """Returns the nodes at which the test may put a tensor on the device."""
    edits = [edit for unit in test.reach if unit in findings for edit in findings[unit].edits]
    uses = [each for each in edits if each.role == Role.USE]
    sites = {each.node for each in edits if each.role != Role.OPTIONAL}
    calls = (node for unit in test.reach for node in unit.nodes if isinstance(node, ast.Call))
    in_bodies = (call for call in calls if not _is_in_decorator(file, call))
    return [
        *(each.node for each in uses if each.rule not in _NAMING_RULES),
        *(call for call in in_bodies if _may_place(file, call, sites)),
    ]


def _is_in_decorator(file: SourceFile, node: ast.AST) -> bool:
    chain = [node, *file.ancestors(node)]
    return any(inner in decorators_of(outer) for inner, outer in pairwise(chain))


def has_fake_tensors_only(file: SourceFile, test: Test, findings: dict[Unit, Findings]) -> bool:
    """Tells whether the test makes a fake mode, and places tensors only inside `with` blocks."""
    if "FakeTensorMode" not in test.function.names | test.function.attributes:
        return False
    body = set(test.function.nodes)
    own = [each for each in placings(file, test, findings) if each in body]
    return all(any(isinstance(n, ast.With) for n in file.ancestors(each)) for each in own)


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
