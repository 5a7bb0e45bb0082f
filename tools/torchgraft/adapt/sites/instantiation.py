"""Reads calls of `instantiate_device_type_tests`, which copies a test class for each device."""

import ast
from bisect import bisect_left

from torchgraft.adapt.sites.rule import Site
from torchgraft.backends.accelerator import Accelerator
from torchgraft.backends.torch_names import GPU_TYPE_VARIABLE
from torchgraft.backends.vocabulary import CUDA, built_in_vocabulary
from torchgraft.source.outline import Outline
from torchgraft.source.syntax import dotted, keyword, last_name, string
from torchgraft.source.units import Unit

INSTANTIATE = "instantiate_device_type_tests"


def _usual_value(name: str, statement: ast.AST) -> ast.expr | None:
    """Returns what the statement assigns to the name if none of its conditions holds."""
    if isinstance(statement, ast.If):
        values = (_usual_value(name, each) for each in reversed(statement.orelse))
        return next(filter(None, values), None)
    if isinstance(statement, ast.Assign) and name in map(dotted, statement.targets):
        return statement.value
    return None


def _strings(node: ast.AST, outline: Outline, depth: int = 0) -> set[str] | None:
    if isinstance(node, ast.List | ast.Tuple | ast.Set):
        parts = [_strings(item, outline, depth) for item in node.elts]
        return None if None in parts else {text for part in parts for text in part or ()}
    if last_name(node) == GPU_TYPE_VARIABLE:
        return {CUDA}
    # The nearest assignment above, as files reuse one name.
    units = outline.globals.get(dotted(node), [])
    above = bisect_left(units, outline.file.start(node), key=lambda u: outline.file.start(u.node))
    for unit in reversed(units[:above]):
        if (value := _usual_value(dotted(node), unit.node)) and depth < 3:
            return _strings(value, outline, depth + 1)
        if not isinstance(unit.node, ast.If):
            break
    return {text} if (text := string(node)) else None


def listed_devices(call: ast.Call, option: str, outline: Outline) -> set[str] | None:
    """Returns the devices in a call's `only_for` or `except_for`, if that can be read."""
    given = keyword(call, option) if last_name(call) == INSTANTIATE else None
    return _strings(given.value, outline) if given else None


def is_for_listed_devices(unit: Unit) -> bool:
    return any(getattr(node, "arg", "") == "only_for" for node in unit.nodes)


def unallowed_devices(call: ast.Call, site: Site) -> list[Accelerator]:
    """Returns the devices that get a class only through an argument, which this call does not have."""
    may_have_them = keyword(call, None) or len(call.args) != 2
    if may_have_them or site.file.definitions.named(INSTANTIATE):
        return []
    # Another vendor's profile may name an argument that only that vendor's torch has.
    known = {*built_in_vocabulary().target_types, site.backend}
    devices = (each for each in site.vocabulary.targets if each.device_type in known)
    missing = (d for d in devices if d.allow_argument and not keyword(call, d.allow_argument))
    return sorted(missing, key=lambda device: device.device_type)
