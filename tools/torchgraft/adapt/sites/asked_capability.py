"""Finds the capability that one of upstream's gates asks for, besides a GPU."""

import ast
import re

from torchgraft.adapt.sites import cuda_names
from torchgraft.adapt.sites.rule import Site
from torchgraft.backends.capabilities import Capability
from torchgraft.source.guards import required_condition
from torchgraft.source.syntax import Import, decorators_of, last_name, own_statements

# Matched against a gate's full name, in this order.
_GATES = {
    Capability.TRITON: re.compile(r"(?i).*triton\w*"),
    # Inductor's flags are false without Triton, but few of their tests care who compiles.
    Capability.INDUCTOR: re.compile(
        r"(.*\.)?((HAS|RUN)_GPU|requires_gpu)|.*(inductor|triton)\w*\.(HAS|requires)_(?i:cuda)"
    ),
    Capability.COLLECTIVES: re.compile(r".*(nccl\w*|requires_accelerator_dist_backend)"),
}


def _guards_triton(node: ast.AST, site: Site) -> bool:
    """Tells whether the condition decides whether Triton is imported, or a kernel is defined."""
    file = site.file
    statement = file.statement_of(node)
    if not isinstance(statement, ast.If) or file.end(node) > file.end(statement.test):
        return False
    for each in own_statements(statement.body):
        if any(file.text(part).startswith("triton.") for part in decorators_of(each)):
            return True
        if isinstance(each, Import) and "triton" in file.text(each):
            return True
    return False


def decorator_capability(gate: ast.AST, site: Site) -> Capability | None:
    """Returns what the decorator in a gate's place asks for, unless its test is seen to need more.

    Most tests behind a gate for Triton only compile. Inductor's gate skips one that reaches Triton.
    """
    asked = asked_capability(required_condition(gate) or gate, site)
    return Capability.INDUCTOR if asked == Capability.TRITON else asked


def asked_capability(gate: ast.AST, site: Site) -> Capability | None:
    """Returns the capability that a flag, a condition or a decorator asks for, if any."""
    if capability := cuda_names.CAPABILITY_FLAGS.get(last_name(gate)):
        return capability
    names = site.conditions.names_in(gate)
    found = {each for each, sign in _GATES.items() if any(map(sign.fullmatch, names))}
    if Capability.INDUCTOR in found and _guards_triton(gate, site):
        return Capability.TRITON
    return next((each for each in Capability if each in found), None)
