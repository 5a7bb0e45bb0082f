"""Spells the one decorator that asks for some devices and capabilities."""

import ast
from collections.abc import Collection

from torchgraft.adapt.sites import cuda_names
from torchgraft.adapt.sites.rule import (
    ONLY_ACCELERATOR,
    PYTEST,
    REQUIRES_ACCELERATOR,
    TORCH,
    UNITTEST,
    Site,
    capability_flag,
    capability_gate,
    provided,
)
from torchgraft.backends.capabilities import Capability, without_implied
from torchgraft.source.edits import wrapped_call
from torchgraft.source.guards import skip_condition
from torchgraft.source.syntax import last_name


def accelerator_condition(count: int, present: bool = True) -> str:
    if count > 1:
        return f"{TORCH}.accelerator.device_count() {'>=' if present else '<'} {count}"
    return f"{'' if present else 'not '}{TORCH}.accelerator.is_available()"


def usual_reason(count: str) -> str:
    if count == "1":
        return "requires an accelerator"
    return f"requires {count} devices" if count.isdecimal() else "too few devices"


def is_mark(node: ast.AST, site: Site) -> bool:
    """Tells whether the gate is a mark of pytest's, which skips before fixtures and serves any class."""
    gate = site.conditions.gate_at(node)
    is_spelt_out = skip_condition(node) and last_name(node) == "skipif"
    return bool(is_spelt_out or (gate and "pytest.mark.skipif" in gate.names))


def _ranks(site: Site) -> int:
    """Returns the `world_size` of the test's class, if that is a plain number. Else two, the fewest."""
    sizes = site.unit.owner.lookup("world_size") if site.unit.owner else []
    last = getattr(sizes[0].node, "body", [sizes[0].node])[-1] if sizes else None
    size = getattr(getattr(last, "value", None), "value", None)
    return size if isinstance(size, int) else 2


def devices_needed(node: ast.expr, site: Site) -> str | None:
    """Returns the number that a named gate asks for, as it is written."""
    argument = site.conditions.count_argument(node)
    if isinstance(node, ast.Call) and len(node.args) == 1 and not node.keywords:
        name = site.file.qualified(node.func).rpartition(".")[2]
        argument = node.args[0] if name == cuda_names.DEVICE_COUNT_DECORATOR else argument
    if argument:
        text = ast.unparse(argument)
        return f"({text})" if isinstance(argument, ast.IfExp | ast.BoolOp) else text
    if last_name(node) == "skip_if_no_gpu":  # it wants a device for each rank
        return str(_ranks(site))
    is_for_one = last_name(node) in cuda_names.DECORATORS_FOR_ONE
    count = 1 if is_for_one else site.conditions.gate_asks(node)
    return str(count) if count else None


def _spelt_out(node: ast.AST, count: str, capabilities: Collection[Capability], site: Site) -> str:
    lacks = [] if count == "1" else [f"{TORCH}.accelerator.device_count() < {count}"]
    lacks += [f"not {capability_flag(each)}" for each in capabilities]
    lacks = lacks or [accelerator_condition(1, present=False)]
    reason = " with ".join(filter(None, (usual_reason(count), " and ".join(capabilities))))
    head, named = f"@{UNITTEST}.skipIf", ""
    if is_mark(node, site):
        head, named = f"@{PYTEST}.mark.skipif", "reason="
    inside = f"{' or '.join(lacks)}, {named}{site.quoted(reason)}"
    indent = site.file.indent(site.file.line_of(node))
    return wrapped_call(head, inside, indent, site.file.newline)[1:]


def plain_gate(capabilities: Collection[Capability], site: Site, count: str = "1") -> str:
    """Returns a gate from the added module."""
    needed = without_implied(capabilities)
    if count == "1" and len(needed) < 2:
        return capability_gate(needed[0]) if needed else REQUIRES_ACCELERATOR
    given = [*map(site.quoted, needed), *([] if count == "1" else [f"devices={count}"])]
    return f"{provided('requires_accelerator_with')}({', '.join(given)})"


def gate_for(node: ast.expr, count: str, capabilities: Collection[Capability], site: Site) -> str:
    """Returns what takes the place of a gate: one of its kind, which asks for just these things."""
    needed = without_implied(capabilities)
    if site.conditions.is_only_for_cuda(node):
        given = ", ".join(map(site.quoted, needed))
        return f"{provided('onlyAcceleratorWith')}({given})" if needed else ONLY_ACCELERATOR
    if is_mark(node, site) or not (needed or count == "1"):
        return _spelt_out(node, count, needed, site)
    return plain_gate(needed, site, count)
