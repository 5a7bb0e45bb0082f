"""Reads calls of `instantiate_device_type_tests`, which copies a test class for each device."""

import ast
from bisect import bisect_left

from torchgraft.adapt.sites.rule import Site
from torchgraft.backends.torch_names import GPU_TYPE_VARIABLE
from torchgraft.backends.vocabulary import CUDA, Vocabulary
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


def allowing_argument(vocabulary: Vocabulary, backend: str | None) -> str | None:
    """Returns the argument without which torch makes no class for the backend, if there is one."""
    device = vocabulary.accelerators.get(backend or "")
    return f"{device.allow_argument}=True" if device and device.allow_argument else None


def missing_argument(call: ast.Call, site: Site) -> str | None:
    """Returns the argument that the call needs for the backend that was asked for, and lacks."""
    may_have_it = keyword(call, None) or len(call.args) != 2
    if may_have_it or site.file.definitions.named(INSTANTIATE):
        return None
    argument = allowing_argument(site.vocabulary, site.backend)
    return None if not argument or keyword(call, argument.partition("=")[0]) else argument
