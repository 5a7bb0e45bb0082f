"""Finds what a value has under a name."""

import ast
import re
from dataclasses import replace
from typing import Any

from torchgraft.review.behaviour import devices, tensor_calls
from torchgraft.review.behaviour.calls import ABSENT, Call
from torchgraft.review.behaviour.device_modules import PROPERTIES
from torchgraft.review.behaviour.functions import invoke, run_definitions
from torchgraft.review.behaviour.imports import definition, resolved
from torchgraft.review.behaviour.known_calls import is_in_group
from torchgraft.review.behaviour.state import State
from torchgraft.review.behaviour.trace import EventKind
from torchgraft.review.behaviour.values import (
    RANK,
    UNKNOWN,
    Class,
    Closure,
    Device,
    Generator,
    Imported,
    Instance,
    Layer,
    Method,
    Object,
    Scope,
    Tensor,
    is_known,
)
from torchgraft.source.syntax import last_name

_PROPERTIES = {"property", "cached_property"}


def class_members(state: State, kind: Class) -> dict[str, Any]:
    """Returns what the body of a class defines, without what it inherits."""
    if kind.members is None:
        scope = Scope(kind.scope.file, {}, kind.scope)
        kind.members = scope.names
        run_definitions(state, kind.node.body, scope)
        # A method sees the names around its class, and not those inside it.
        kind.members = scope.names | {
            name: Closure(value.node, kind.scope, kind)
            for name, value in scope.names.items()
            if isinstance(value, Closure) and value.scope is scope
        }
    return kind.members


def lookup(state: State, lineage: list[Class], name: str, instance: Any) -> Any:
    """Returns a member of the first class that has it, bound to `instance`, or else ABSENT."""
    bodies = (class_members(state, each) for each in lineage)
    found = next((members[name] for members in bodies if name in members), ABSENT)
    if not isinstance(found, Closure) or isinstance(found.node, ast.Lambda):
        return found
    decorators = set(map(last_name, found.node.decorator_list))
    is_unbound = "staticmethod" in decorators or (
        isinstance(instance, Class) and "classmethod" not in decorators
    )
    bound = found if is_unbound else replace(found, instance=instance)
    if decorators & _PROPERTIES:
        return UNKNOWN if is_unbound else invoke(state, bound, Call(found.node))
    return bound


def _may_get_attribute(state: State, kind: Class, name: str) -> bool:
    """Whether instances may have the attribute, though the body of their class does not set it."""
    setting = rf"(?m)(\.|^    ){name} =|def {name}\(|setattr".encode()
    is_decorated = bool(kind.node.decorator_list) or kind in state.effects.handed_over
    return is_decorated or re.search(setting, kind.scope.file.data) is not None


def _inherited_from_torch(state: State, kind: Class, name: str, instance: Instance) -> Any:
    """Returns a plain value that one of torch's base classes gives its tests, or else ABSENT."""
    for base in (base for each in kind.lineage for base in each.bases):
        helper = definition(state, base) if isinstance(base, Imported) else ABSENT
        if isinstance(helper, Class):
            found = lookup(state, helper.lineage, name, instance)
            found = (
                _inherited_from_torch(state, helper, name, instance) if found is ABSENT else found
            )
            if found is not ABSENT:
                return found if found is not None and is_known(found) else ABSENT
    return ABSENT


def _of_instance(state: State, instance: Instance, name: str, node: ast.AST) -> Any:
    kind = instance.kind
    found = lookup(state, kind.lineage, name, instance)
    if found is ABSENT and "device" in name:
        found = _inherited_from_torch(state, kind, name, instance)
    if name.startswith("test") and getattr(found, "owner", None) in state.effects.instantiated:
        state.note(
            EventKind.NOT_GENERATED, node, needs=f"self.{name}"
        )  # its copies have other names
    if found is not ABSENT:
        return found
    is_plain = name in ("device", "device_type") and set(kind.imported_bases) == {"TestCase"}
    if is_plain and not (state.takes_every_branch or _may_get_attribute(state, kind, name)):
        state.note(EventKind.NOT_GENERATED, node, needs=f"self.{name}")
    return RANK if name == "rank" else Method(instance, name)


def _of_import(state: State, subject: Imported, name: str, node: ast.AST) -> Any:
    full, own = f"{subject.name}.{name}", f"torch.{state.names.machine.device_type}."
    if full.startswith(own) and is_in_group(full.removeprefix(own), "not_in_every_module"):
        state.note(EventKind.NOT_IN_EVERY_MODULE, node)
    if subject.last == PROPERTIES and name in ("major", "minor", "multi_processor_count"):
        return state.note(EventKind.NO_SUCH_FUNCTION, node, name=full)
    return resolved(state, state.replaced.get(full, Imported(full)))


def _of_plain(state: State, subject: Any, name: str, node: ast.AST) -> Any:
    if subject is None:
        is_due = name in ("type", "index") and not state.names.machine.accelerator
        return state.note(EventKind.NO_ACCELERATOR, node) if is_due else UNKNOWN
    if isinstance(subject, Device):
        if name in ("type", "index"):
            return getattr(subject, name)
        is_of_strings = hasattr("", name)
        return devices.refuse(state, subject, "a string", node) if is_of_strings else UNKNOWN
    if name == "type" and devices.named_device(state, subject):
        return devices.refuse(state, subject, devices.OBJECT, node)
    if isinstance(subject, Layer) and subject.has_weights and name in ("weight", "bias"):
        return Tensor(subject.device, subject.origin, has_dims=True, is_state=True)
    if isinstance(subject, Generator) and name == "device":
        return subject.device or UNKNOWN
    return Method(subject, name)


def attribute(state: State, subject: Any, name: str, node: ast.AST) -> Any:
    if isinstance(subject, Imported):
        return _of_import(state, subject, name, node)
    if isinstance(subject, Object) and name in subject.attributes:
        found = subject.attributes[name]
        # A submodule that is not known still belongs to its module, and is likely on its device.
        return Method(subject, name) if found is UNKNOWN and subject.is_module else found
    if isinstance(subject, Instance):
        return _of_instance(state, subject, name, node)
    if isinstance(subject, Class):
        found = lookup(state, subject.lineage, name, subject)
        return UNKNOWN if found is ABSENT else found
    if isinstance(subject, Tensor):
        found = tensor_calls.attribute(state, subject, name, node)
        return Method(subject, name) if found is ABSENT else found
    return _of_plain(state, subject, name, node)
