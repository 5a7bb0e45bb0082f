"""Tells whether the `x` of `x.cuda()` or `x.is_cuda` may be something else than torch's."""

import ast
import re
import sys
from collections.abc import Iterator
from functools import cached_property

from torchgraft.source.outline import Outline
from torchgraft.source.scopes import own_nodes
from torchgraft.source.syntax import DefinitionNode, callee_of, dotted, last_name, string
from torchgraft.source.units import Unit

# These of torch have the attribute too, but not what takes its place for a tensor.
_NO_TENSOR = {
    "cuda": re.compile(r"(?i)\w*storage"),
    "is_cuda": re.compile(r"pack_\w*sequence|PackedSequence"),
}
_MOST_STEPS = 6


def _record_fields(call: ast.Call) -> Iterator[str]:
    """Yields the attributes that `Options(is_cuda=True)` or `namedtuple(...)` may make."""
    if last_name(call)[:1].isupper():
        yield from (each.arg or "" for each in call.keywords)
    elif last_name(call) in ("namedtuple", "make_dataclass", "setattr", "type"):
        for node in ast.walk(call):
            yield from re.findall(r"\w+", string(node) or "")


def _members(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.ClassDef):
        for each in own_nodes(node.body):
            if isinstance(each, DefinitionNode):
                yield each.name
            elif isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store):
                yield each.id
    elif isinstance(node, ast.Call):
        yield from _record_fields(node)


class Receivers:
    """Traces the objects of one file to what made them. Reach it as `SourceFile.receivers`."""

    def __init__(self, outline: Outline) -> None:
        self._outline, self._file = outline, outline.file
        self._values: dict[Unit, dict[str, list[ast.expr]]] = {}

    @cached_property
    def _own_attributes(self) -> set[str]:
        """What the file's own objects have, in whichever function their class is made."""
        outline = self._outline
        units = (unit for unit in outline.units if "cuda" in self._file.text(unit.node))
        inner = (name for unit in units for node in unit.nodes for name in _members(node))
        return {*outline.attribute_names, *inner}

    def _assigned(self, unit: Unit) -> dict[str, list[ast.expr]]:
        if unit not in self._values:
            found = self._values[unit] = {}
            for node in unit.nodes:
                if isinstance(node, ast.Assign):
                    for target in node.targets:
                        found.setdefault(dotted(target), []).append(node.value)
                elif isinstance(node, ast.withitem) and node.optional_vars:
                    found.setdefault(dotted(node.optional_vars), []).append(node.context_expr)
            found.pop("", None)
        return self._values[unit]

    def _makers(self, node: ast.expr, unit: Unit, name: str) -> Iterator[str]:
        """Yields the full name of each function whose result the node may be. Nothing if that is unknown."""
        level, seen = [node], set()
        for _ in range(_MOST_STEPS):
            following = []
            for each in level:
                written = dotted(callee_of(each))
                if isinstance(each, ast.Call) and self._is_maker(each, name):
                    yield self._file.qualified(each.func) or last_name(each)
                elif isinstance(each, ast.Call) and isinstance(each.func, ast.Attribute):
                    following.append(each.func.value)
                elif isinstance(each, ast.BinOp):
                    following.append(each.left)
                elif written not in seen:
                    seen.add(written)
                    values = self._assigned(unit).get(written, [])
                    following += values[-_MOST_STEPS:]
                    yield from () if values else [""]
            level = following

    def _is_maker(self, call: ast.Call, name: str) -> bool:
        is_imported = self._file.is_imported(call.func)
        is_special = _NO_TENSOR[name].fullmatch(last_name(call))
        return is_imported or isinstance(call.func, ast.Name) or bool(is_special)

    def may_be_no_tensor(self, attribute: ast.Attribute, unit: Unit) -> bool:
        """Tells whether the `x` of `x.cuda` or `x.is_cuda` may be neither a tensor nor a module."""
        name, receiver = attribute.attr, attribute.value
        if re.fullmatch(r"torch\.(\w+\.)*[A-Z]\w*", self._file.qualified(receiver)):
            return True  # a class, as in `torch.Tensor.cuda(x)`
        for maker in self._makers(receiver, unit, name):
            package, last = maker.partition(".")[0], maker.rpartition(".")[2]
            is_stand_in = package in sys.stdlib_module_names and re.search("mock|Namespace", maker)
            if is_stand_in or _NO_TENSOR[name].fullmatch(last):
                return True
            if package != "torch" and name in self._own_attributes:
                return True
        return False
