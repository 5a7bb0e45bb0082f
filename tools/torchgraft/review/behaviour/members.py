"""What a value has under a name."""

import ast
import re
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from torchgraft.review.behaviour import devices, tensor_calls
from torchgraft.review.behaviour.calls import ABSENT
from torchgraft.review.behaviour.device_modules import PROPERTIES
from torchgraft.review.behaviour.trace import Happening
from torchgraft.review.behaviour.values import (
    RANK,
    UNKNOWN,
    Class,
    Closure,
    Device,
    Generator,
    Instance,
    Layer,
    Method,
    Outside,
    Scope,
    Tensor,
)
from torchgraft.source.syntax import last_name

if TYPE_CHECKING:
    from torchgraft.review.behaviour.interpreter import Interpreter

# Of `torch.cuda`, what the module of a built-in or a vendor's device need not have.
_OF_SOME_MODULES = re.compile(
    r"[A-Z]\w+(Tensor|Storage)|amp\.common|cudart|jiterator|nccl|comm|tunable|is_tf32_supported"
)
_PROPERTIES = {"property", "cached_property"}


class Members:
    def __init__(self, interpreter: "Interpreter") -> None:
        self._run, self._state = interpreter, interpreter.state

    def of_class(self, kind: Class) -> dict[str, Any]:
        if kind.members is None:
            scope = Scope(kind.scope.file, {}, kind.scope)
            kind.members = scope.names
            self._run.definitions(kind.node.body, scope)
            # A method sees the names around its class, and not those inside it.
            own = {
                n: v for n, v in scope.names.items() if isinstance(v, Closure) and v.scope is scope
            }
            kind.members = scope.names | {
                n: Closure(v.node, kind.scope, kind) for n, v in own.items()
            }
        return kind.members

    def lookup(self, lineage: list[Class], name: str, instance: Any) -> Any:
        found = next(
            (own[name] for each in lineage if name in (own := self.of_class(each))), ABSENT
        )
        if not isinstance(found, Closure) or isinstance(found.node, ast.Lambda):
            return found
        decorators = set(map(last_name, found.node.decorator_list))
        is_unbound = "staticmethod" in decorators or (
            isinstance(instance, Class) and "classmethod" not in decorators
        )
        bound = found if is_unbound else replace(found, instance=instance)
        if decorators & _PROPERTIES:
            return (
                UNKNOWN if is_unbound else self._run.invocations.invoke(bound, [], {}, found.node)
            )
        return bound

    def _of_instance(self, instance: Instance, name: str, node: ast.AST) -> Any:
        if name in instance.attributes:
            return instance.attributes[name]
        if (found := self.lookup(instance.kind.lineage, name, instance)) is not ABSENT:
            return found
        is_plain = name in ("device", "device_type") and set(instance.kind.outside_bases) == {
            "TestCase"
        }
        if is_plain and not self._run.may_get_attribute(instance.kind, name):
            self._state.note(Happening.NOT_GENERATED, node, needs=f"self.{name}")
        return RANK if name == "rank" else Method(instance, name)

    def _of_device(self, device: Device, name: str, node: ast.AST) -> Any:
        if name in ("type", "index"):
            return getattr(device, name)
        given = devices.shown(device)
        return (
            self._state.note(Happening.WRONG_FORM, node, given=given, wanted="a string")
            if hasattr("", name)
            else UNKNOWN
        )

    def _of_plain(self, subject: Any, name: str, node: ast.AST) -> Any:
        if subject is None:
            is_due = name in ("type", "index") and not self._state.names.machine.accelerator
            return self._state.note(Happening.NO_ACCELERATOR, node) if is_due else UNKNOWN
        if name == "type" and devices.spelt(self._state, subject):
            return self._state.note(
                Happening.WRONG_FORM, node, given=devices.shown(subject), wanted=devices.OBJECT
            )
        if isinstance(subject, Layer) and name in ("weight", "bias"):
            return Tensor(subject.device, subject.origin, True)
        if isinstance(subject, Generator) and name == "device":
            return subject.device or UNKNOWN
        return Method(subject, name)

    def attribute(self, subject: Any, name: str, node: ast.AST) -> Any:
        if isinstance(subject, Outside):
            full = f"{subject.name}.{name}"
            own = f"torch.{self._state.names.machine.device_type}."
            if full.startswith(own) and _OF_SOME_MODULES.fullmatch(full.removeprefix(own)):
                self._state.note(Happening.NOT_IN_EVERY_MODULE, node)
            if subject.last == PROPERTIES and name in ("major", "minor", "multi_processor_count"):
                return self._state.note(Happening.NO_SUCH_FUNCTION, node, name=full)
            return self._run.imports.resolved(self._state.replaced.get(full, Outside(full)))
        if isinstance(subject, Instance):
            return self._of_instance(subject, name, node)
        if isinstance(subject, Class):
            found = self.lookup(subject.lineage, name, subject)
            return UNKNOWN if found is ABSENT else found
        if isinstance(subject, Device):
            return self._of_device(subject, name, node)
        if (
            isinstance(subject, Tensor)
            and (found := tensor_calls.attribute(self._state, subject, name)) is not ABSENT
        ):
            return found
        return self._of_plain(subject, name, node)
