"""Recognises where tensors and modules are made, and which names hold tensors."""

import ast
import re
from collections.abc import Iterator
from functools import cache

from torchgraft.source.file import SourceFile
from torchgraft.source.name_lists import name_lists, one_of
from torchgraft.source.outline import Outline
from torchgraft.source.syntax import dotted, last_name, string
from torchgraft.source.units import Unit

_NAMES = name_lists(__file__)
CONSTRUCTOR_DTYPES: dict[str, str] = _NAMES["typed_constructors"]
_FACTORY = re.compile(rf"torch\.({'|'.join(_NAMES['factories'])})")
_TYPED = f"({'|'.join(CONSTRUCTOR_DTYPES)})"
# These take no device, and always make a CPU tensor.
_CPU_CONSTRUCTOR = re.compile(rf"torch\.({_TYPED}?Tensor|from_numpy)")
# The last name of any of those, or of a common layer that has parameters.
MAKER_NAME = one_of(*_NAMES["factories"], f"{_TYPED}Tensor", "from_numpy", *_NAMES["layers"])
_STATELESS = one_of(*_NAMES["stateless_modules"])
_LEAVES_THE_DEVICE = set(_NAMES["plain_values"])
_MODULE = re.compile(
    r"torch\.(ao\.nn\.qat\.|nn\.(modules\.(\w+\.)?)?)(?!\w*Parameter$|\w*Buffer$)[A-Z]\w*"
    r"|torchvision\.models\.(\w+\.)?(?!get_|list_)[a-z]\w*"
)


def is_factory(file: SourceFile, function: ast.AST) -> bool:
    return names_factory(file.qualified(function))


@cache
def names_factory(full: str) -> bool:
    return bool(_FACTORY.fullmatch(full))


@cache
def names_cpu_constructor(full: str) -> bool:
    return bool(_CPU_CONSTRUCTOR.fullmatch(full))


@cache
def _names_module(full: str) -> bool:
    return bool(_MODULE.fullmatch(full))


def follows_a_tensor(argument: ast.AST | None) -> bool:
    """Tells whether the argument takes another tensor's device, as in `device=x.device`."""
    if not (isinstance(argument, ast.keyword) and argument.arg == "device"):
        return False
    value = argument.value
    is_a_device = isinstance(value, ast.Attribute) and value.attr == "device"
    return is_a_device and dotted(value) != "self.device"


def is_required_device(file: SourceFile, argument: ast.AST | None) -> bool:
    """Tells whether the argument is the `device="cpu"` of `make_tensor`, which has no default."""
    if not (isinstance(argument, ast.keyword) and argument.arg == "device"):
        return False
    return string(argument.value) == "cpu" and last_name(file.parents[argument]) == "make_tensor"


def is_cpu_constructor(file: SourceFile, function: ast.AST) -> bool:
    return names_cpu_constructor(file.qualified(function))


def class_of(name: ast.AST, outline: Outline, unit: Unit) -> ast.ClassDef | None:
    """Returns the class that a name stands for, if this file defines it."""
    if not (written := dotted(name)):
        return None
    if written == "cls" and unit.owner and not any(unit.classes):
        return unit.owner.node
    if written in unit.bound:
        return unit.classes.get(written)
    if written in outline.class_named:
        return outline.class_named[written].node
    holder, _, own = written.partition(".")
    owner = unit.owner if holder in ("self", "cls") else outline.class_named.get(holder)
    members = owner.lookup(own) if owner else []
    return members[0].node if members and isinstance(members[0].node, ast.ClassDef) else None


def is_module_class(name: ast.AST, outline: Outline, unit: Unit, depth: int = 0) -> bool:
    if own := class_of(name, outline, unit):
        return depth < 20 and any(is_module_class(b, outline, unit, depth + 1) for b in own.bases)
    return _names_module(outline.file.qualified(name))


def is_stateless(name: ast.AST, outline: Outline, unit: Unit) -> bool:
    """Tells whether a module of this class has no parameter or buffer to move."""
    if own := class_of(name, outline, unit):
        plain = all(outline.file.qualified(base) == "torch.nn.Module" for base in own.bases)
        return plain and all(getattr(member, "name", "") != "__init__" for member in own.body)
    return bool(_STATELESS.fullmatch(last_name(name)))


def is_in_module_constructor(node: ast.AST, outline: Outline, unit: Unit) -> bool:
    """Tells whether the node is in the `__init__` of a module."""
    function = outline.file.function_of(node)
    if not function or function.name != "__init__":
        return False
    holder = outline.file.definitions.class_of(function)
    return holder is not None and any(is_module_class(base, outline, unit) for base in holder.bases)


class TensorNames:
    """The names in a unit that may hold a tensor. A parameter may, as nothing says otherwise."""

    def __init__(self, file: SourceFile, unit: Unit) -> None:
        self._file, self._unit = file, unit
        self._names = {n.arg for n in unit.nodes if isinstance(n, ast.arg) and n.arg != "self"}
        self._arrays: set[str] = set()
        bindings = list(self._bindings(unit))
        for _ in range(3):  # a loop may use a name above its assignment
            for target, value in bindings:
                if self.may_be_tensor(value):
                    self._names.update(n.id for n in ast.walk(target) if isinstance(n, ast.Name))
                elif self.is_array(value):
                    self._arrays.add(dotted(target))

    def is_array(self, node: ast.AST) -> bool:
        """Tells whether the value is made by NumPy, or is a part or a sum of what is."""
        if isinstance(node, ast.Call):
            called = self._file.qualified(node.func)
            return last_name(node) == "numpy" or called.startswith("numpy.")
        if isinstance(node, ast.BinOp):
            return self.is_array(node.left) or self.is_array(node.right)
        return bool(dotted(node)) and dotted(node) in self._arrays

    def _comes_from_torch(self, node: ast.AST) -> bool:
        """Tells whether the node is a global, or an attribute of `self`, that may be made with torch."""
        file = self._file
        if isinstance(node, ast.Name):
            units = file.outline.globals.get(node.id, []) if node.id in self._unit.names else []
            words = (name for unit in file.outline.reach(units, None) for name in unit.names)
            return any(file.imports.get(word, "").startswith("torch") for word in words)
        if not (isinstance(node, ast.Attribute) and dotted(node.value) in ("self", "cls")):
            return False
        values = file.outline.attribute_values.get(node.attr, [])
        words = (n.id for value in values for n in ast.walk(value) if isinstance(n, ast.Name))
        return any(not file.imports.get(word, "").startswith("numpy") for word in words)

    def _bindings(self, unit: Unit) -> Iterator[tuple[ast.AST, ast.AST]]:
        for node in unit.nodes:
            if isinstance(node, ast.Assign):
                yield from ((target, node.value) for target in node.targets)
            elif isinstance(node, ast.AugAssign | ast.AnnAssign | ast.NamedExpr) and node.value:
                yield node.target, node.value
            elif isinstance(node, ast.For | ast.comprehension):
                yield node.target, node.iter

    def may_be_tensor(self, node: ast.AST) -> bool:
        if self._comes_from_torch(node):
            return True
        if isinstance(node, ast.Name):
            return node.id in self._names
        if isinstance(node, ast.Attribute | ast.Call) and last_name(node) in _LEAVES_THE_DEVICE:
            return False
        if isinstance(node, ast.Call):
            called = self._file.qualified(node.func)
            if called.startswith("numpy.") or called in ("len", "range", "int", "float", "bool"):
                return False
            if called.startswith(("torch.", "self.")):
                return True
        return any(map(self.may_be_tensor, ast.iter_child_nodes(node)))
