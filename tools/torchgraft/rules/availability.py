import ast
from collections.abc import Iterator

from torchgraft.adapt.sites import cuda_names
from torchgraft.adapt.sites.asked_capability import asked_capability
from torchgraft.adapt.sites.gate_text import accelerator_condition
from torchgraft.adapt.sites.rule import provided
from torchgraft.rules import (
    DEVICE_TYPE,
    Edit,
    Finding,
    Function,
    Guard,
    Harmless,
    Keeps,
    Left,
    Rewrites,
    Role,
    Site,
    Splice,
    capability_flag,
    leaves,
    negated,
    remove_statement,
    replace,
    rule,
    string,
)
from torchgraft.source.syntax import decorators_of


def _spelling(asked: ast.AST, count: int, present: bool, site: Site) -> str:
    """Returns the new condition. A flag becomes upstream's own flag, where the release has one."""
    if site.in_helper and count == 1:  # MPS keeps what it had, as it has no collectives
        return f"{'' if present else 'not '}{provided('HAS_DISTRIBUTED_ACCELERATOR')}"
    is_flag = isinstance(asked, ast.Name | ast.BoolOp) and not site.in_helper
    # Those flags are no `bool`, so they serve only as conditions.
    is_condition = not (site.file.is_operand(asked) or site.file.call_of(asked))
    if is_flag and is_condition and count <= 2 and site.vocabulary.release_has("TEST_ACCELERATOR"):
        flag = provided("TEST_ACCELERATOR" if count == 1 else "TEST_MULTIACCELERATOR")
        return flag if present else f"not {flag}"
    return accelerator_condition(count, present)


def _asked(node: ast.AST, site: Site) -> int:
    """Returns how many devices a condition asks for. `TEST_CUDA or TEST_XPU` asks for one."""
    if isinstance(node, ast.BoolOp) and isinstance(node.op, ast.Or):
        own = [value for value in node.values if not site.conditions.is_other_accelerator(value)]
        counts = {site.conditions.devices_asked(value) for value in own}
        return 1 if counts == {1} else 0
    return site.conditions.devices_asked(node)


def _dropped(node: ast.AST, site: Site) -> Splice | None:
    statement, function = site.file.parents.get(node), site.unit.node
    if isinstance(statement, ast.If) and isinstance(function, Function) and not statement.orelse:
        is_gate = statement is site.conditions.opening_gate(function) and leaves(statement.body)
        return remove_statement(site.file, statement, function.body) if is_gate else None
    return None


@rule(
    "availability",
    *(ast.IfExp, ast.UnaryOp, ast.BoolOp, ast.Call, ast.Name, ast.Attribute),
    words=cuda_names.GATE_WORDS,
)
def availability(node: ast.expr, site: Site) -> Iterator[Finding]:
    """A question for CUDA, in any spelling and any place, becomes one for any accelerator.

    If it also asked for Inductor, Triton or NCCL, it now asks for that capability.
    """
    file = site.file
    if isinstance(node, ast.IfExp):
        choice = (string(node.body), string(node.orelse))
        is_plain = _asked(node.test, site) == 1 and not asked_capability(node.test, site)
        if is_plain and choice == ("cuda", "cpu") and not site.in_helper:
            yield Edit(replace(file, node, DEVICE_TYPE), Role.GATE)
        return
    operand = negated(node)
    count = _asked(operand or node, site)
    if not count:
        return
    gates = decorators_of(site.unit.node) if isinstance(site.unit.node, Function) else ()
    if site.in_helper and "PRIVATEUSE1" in file.text(node):
        yield Harmless()
    elif any(Guard.ABSENT in site.conditions.decorator_guard(gate) for gate in gates):
        yield Left("it checks what happens on a machine without CUDA")
    elif capability := asked_capability(node, site):
        text = capability_flag(capability)
        if count > 1:
            text = f"({text} and {accelerator_condition(count)})"
        yield Edit(replace(file, operand or node, text), Role.GATE, capability)
    elif site.drop_gates and operand and count == 1 and (removal := _dropped(node, site)):
        yield Edit(removal, Role.GATE)
    else:
        text = _spelling(operand or node, count, not operand, site)
        tight = file.is_operand(node)
        yield Edit(replace(file, node, f"({text})" if tight and count > 1 else text), Role.GATE)


EXAMPLES = [
    Rewrites(
        "if not torch.cuda.is_available():\n    return\nx = torch.ones(2).cuda()",
        "if not torch.accelerator.is_available():\n    return\nx = torch.ones(2).to(device_type)",
    ),
    Rewrites(
        'device = "cuda" if torch.cuda.is_available() else "cpu"',
        "device = device_type",
    ),
    Rewrites(
        'devices = ["cpu"] + (["cuda"] if TEST_CUDA or TEST_XPU else [])',
        'devices = ["cpu"] + ([device_type] if torch.accelerator.is_available() else [])',
    ),
    Rewrites(
        '@unittest.skipIf(not TEST_MULTIGPU, "needs two")\ndef test_a(): ...',
        '@unittest.skipIf(torch.accelerator.device_count() < 2, "needs two")\ndef test_a(): ...',
    ),
    Rewrites(
        "if HAS_GPU:\n    x.cuda()",
        "if HAS_ACCELERATOR_AND_INDUCTOR:\n    x.to(device_type)",
    ),
    Rewrites(
        '@unittest.skipIf(not TEST_CUDA, "on 2.13")\ndef test_a(): ...',
        '@unittest.skipIf(not TEST_ACCELERATOR, "on 2.13")\ndef test_a(): ...',
        release="2.13",
    ),
    Keeps('@unittest.skipIf(TEST_CUDA, "for machines without")\ndef test_a(): ...'),
]
