import ast
import re
from collections.abc import Iterator
from typing import TypeGuard

from torchgraft.rules import (
    DEVICE_TYPE,
    TORCH,
    Edit,
    Finding,
    Function,
    Guard,
    Keeps,
    Left,
    Rewrites,
    Role,
    Site,
    Splice,
    insert,
    last_name,
    replace,
    replace_attribute,
    rule,
    skip_condition,
    string,
)
from torchgraft.source.syntax import is_assigned_to

_ONE_DEVICE = re.compile(r"(?i)(\w*_)?(device|dev|type)\d*|str")


def _role(node: ast.AST, site: Site) -> Role:
    function = site.unit.node
    gate = site.conditions.opening_gate(function) if isinstance(function, Function) else None
    for parent in site.file.ancestors(node):
        is_required = Guard.ON_CUDA in site.conditions.decorator_guard(parent)
        if (parent is gate and site.unit.is_test) or is_required:
            return Role.GATE
        if not isinstance(parent, ast.BoolOp | ast.UnaryOp):
            branches = isinstance(parent, ast.If | ast.IfExp) and parent.test is node
            return Role.BRANCH if branches or skip_condition(parent) else Role.MENTION
        node = parent
    return Role.BRANCH


def _without_not(node: ast.AST, site: Site) -> Splice | None:
    """Removes the `not` that stands right before the node, if there is one."""
    file, parent = site.file, site.file.parents.get(node)
    if isinstance(parent, ast.UnaryOp) and file.text(parent) == f"not {file.text(node)}":
        return Splice(file.start(parent), file.start(node), "")
    return None


def _is_cuda(node: ast.Attribute, site: Site, exact: bool) -> list[Splice]:
    file = site.file
    if exact:
        test, opposite = f"device.type == {DEVICE_TYPE}", f"device.type != {DEVICE_TYPE}"
    else:
        cpu = site.quoted("cpu")
        test, opposite = f"device.type != {cpu}", f"device.type == {cpu}"
    if removal := _without_not(node, site):
        return [removal, replace_attribute(file, node, opposite)]
    if file.is_operand(node):
        return [insert(file.start(node), "("), replace_attribute(file, node, f"{test})")]
    return [replace_attribute(file, node, test)]


def _against_cpu(node: ast.Compare | ast.Call, positive: bool, site: Site) -> list[Splice] | None:
    file = site.file
    if isinstance(node, ast.Call):
        literal = node.args[0]
        flip = [] if file.is_operand(node) else [insert(file.start(node), "not ")]
        if removal := _without_not(node, site):
            flip = [removal]
    else:
        named = filter(site.conditions.names_cuda, (node.left, node.comparators[0]))
        literal = min(named, key=lambda each: not string(each))
        is_equality = isinstance(node.ops[0], ast.Eq | ast.NotEq)
        holds, fails = ("==", "!=") if is_equality else ("in", "not in")
        old, new = (holds, fails) if positive else (fails, holds)
        start, end = file.end(node.left), file.start(node.comparators[0])
        flip = [Splice(start, end, file.between(start, end).replace(old, new, 1))]
    cpu = file.text(literal).replace("cuda", "cpu") if string(literal) else site.quoted("cpu")
    return [*flip, replace(file, literal, cpu)] if flip and ":" not in cpu else None


def _runs_on_device_only(node: ast.AST, site: Site) -> bool:
    """Tells whether the node is only reached with a device.

    A skip's condition is read on every machine, even if its test needs a device.
    """
    return site.needs_device and not any(map(skip_condition, site.file.ancestors(node)))


def _searches_a_list(node: ast.AST) -> TypeGuard[ast.Compare]:
    """Tells whether the check may search a list, as in `"cuda" in devices`, which may have the CPU too."""
    if not (isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.In | ast.NotIn)):
        return False
    return not _ONE_DEVICE.fullmatch(last_name(node.comparators[0]))


def _is_listed(node: ast.Compare, positive: bool, site: Site) -> list[Splice]:
    file, present = site.file, f"{TORCH}.accelerator.is_available()"
    further = f" and {present}" if positive else f" or not {present}"
    is_whole = not isinstance(file.parents.get(node), ast.BoolOp | ast.UnaryOp)
    opening, closing = ("", "") if is_whole else ("(", ")")
    name = file.text(node.left).replace("cuda", f"{{{DEVICE_TYPE}}}")
    name = f"f{name}" if ":" in name else DEVICE_TYPE
    edits = [insert(file.start(node), opening), replace(file, node.left, name)]
    return [*edits, insert(file.end(node), further + closing)]


@rule("device-check", ast.Attribute, ast.Compare, ast.Call, words="cuda|gpu_type")
def device_check(node: ast.Attribute | ast.Compare | ast.Call, site: Site) -> Iterator[Finding]:
    """A check for CUDA becomes one for `device_type`.

    Where the test also runs without an accelerator, `device_type` may be the CPU. There the check
    becomes one for "not the CPU". A test that runs on every device keeps its CUDA branches.
    """
    positive = site.conditions.device_check(node)
    if positive is None or is_assigned_to(node):
        return
    role = _role(node, site)
    exact = role != Role.GATE and (_runs_on_device_only(node, site) or site.on_accelerator(node))
    if isinstance(node, ast.Attribute):
        if site.unit.is_test and site.unit.name.endswith(f"test_{node.attr}"):
            yield Left(f"its name says that it is about {node.attr}")
        elif site.file.receivers.may_be_no_tensor(node, site.unit):
            yield Left("what it asks for `.is_cuda` may be no tensor")
        elif last_name(node.value) != "self":
            yield Edit(_is_cuda(node, site, exact), role)
    elif not exact and _searches_a_list(node):
        yield Edit(_is_listed(node, positive, site), role)
    elif not exact:
        splices = _against_cpu(node, positive, site)
        yield Edit(splices, role) if splices else Left("it branches on one CUDA device")


EXAMPLES = [
    Keeps("@requires_cuda\ndef test_is_cuda():\n    assert torch.ones(1).cuda().is_cuda"),
    Rewrites(
        '@requires_cuda\n@unittest.skipIf(GPU_TYPE == "mps", "no")\ndef test_a(): ...',
        '@requires_accelerator\n@unittest.skipIf(device_type == "mps", "no")\ndef test_a(): ...',
    ),
    Rewrites(
        "x = x.cuda()\nself.assertTrue(x.is_cuda)",
        "x = x.to(device_type)\nself.assertTrue(x.device.type == device_type)",
    ),
    Rewrites(
        'for device in ["cpu"] + ["cuda"] * TEST_CUDA:\n    check(device == "cuda")',
        'for device in ["cpu"] + [device_type] * torch.accelerator.is_available():\n'
        '    check(device != "cpu")',
    ),
    Rewrites(
        'def test_a(self, device):\n    if self.device_type != "cuda":\n        return',
        'def test_a(self, device):\n    if self.device_type == "cpu":\n        return',
    ),
    Rewrites(
        '@unittest.skipIf(DEVICE != "cuda", "no")\ndef test_a():\n    x.cuda()',
        '@unittest.skipIf(DEVICE == "cpu", "no")\ndef test_a():\n    x.to(device_type)',
    ),
    Rewrites(
        '@unittest.skipUnless("cuda" in DEVICES, "no")\ndef test_a():\n    x.cuda()',
        '@unittest.skipUnless(device_type in DEVICES and torch.accelerator.is_available(), "no")\n'
        "def test_a():\n    x.to(device_type)",
    ),
    Keeps('def test_a(self, device):\n    x = 1\n    tolerance = 0.1 if device == "cuda" else 0'),
]
