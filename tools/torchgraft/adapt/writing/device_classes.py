"""Gives rewritten tests upstream's form: a class that is made once for each device.

This is a second step, on the text that the rules have written. If only some tests of a class take
the new form, they go into a class of their own, as upstream's do.
"""

import ast
from collections.abc import Collection, Iterator, Mapping, Sequence
from enum import Enum, auto

from torchgraft.adapt.settings.file_settings import FileSettings
from torchgraft.adapt.sites.instantiation import INSTANTIATE, allowing_argument
from torchgraft.adapt.sites.rule import ONLY_ACCELERATOR, provided
from torchgraft.adapt.writing.prelude import Prelude
from torchgraft.backends.torch_names import DEVICE_TYPE_VARIABLES
from torchgraft.source.edits import (
    Splice,
    delete_lines,
    edited,
    edited_part,
    insert,
    insert_above,
    replace,
)
from torchgraft.source.file import SourceFile
from torchgraft.source.outline import Outline
from torchgraft.source.syntax import Function, dotted, last_name, without_docstring
from torchgraft.source.units import Class, Test, Unit

CLASSIFICATION = "hw_classification"
_FOR_ACCELERATORS = f"{CLASSIFICATION} = {provided('HardwareClassification')}.ACCELERATOR"
_PARAMETRIZE = "instantiate_parametrized_tests"
_SUFFIX = "Device"


class Form(Enum):
    """What a rewritten test becomes."""

    EVERY_DEVICE = auto()  # it was moved, and keeps its run on the CPU
    ACCELERATOR = auto()  # it was freed, and is skipped on the CPU
    AS_IT_IS = auto()


def _is_named_elsewhere(outline: Outline, owner: Class, settings: FileSettings) -> bool:
    name = owner.node.name
    users = outline.readers.get(name, ())
    is_taken = f"{name}{_SUFFIX}" in outline.class_named or name in settings.exported
    return is_taken or any(_PARAMETRIZE not in unit.names for unit in users)


def _class_obstacle(outline: Outline, owner: Class, settings: FileSettings) -> str:
    has_relatives = owner.subclasses or any(base.tests for base in owner.bases)
    if owner.conditions or has_relatives or _is_named_elsewhere(outline, owner, settings):
        return "its class is used elsewhere, so it cannot be made for each device"
    if not any(last_name(b).endswith("TestCase") for c in owner.lineage for b in c.node.bases):
        return "its class is no plain TestCase"
    if owner.lookup("setUpClass") or owner.lookup("device_type"):
        return "its class has members that torch gives each device's copy itself"
    return ""


def per_device_obstacle(outline: Outline, test: Test, settings: FileSettings) -> str:
    """Says why the test cannot be made for each device."""
    owner, arguments = test.owner, test.node.args
    if not owner or test.function.owner is not owner:
        return "it is no method of its own test class"
    is_plain = arguments.args and not (arguments.defaults or arguments.vararg or arguments.kwarg)
    if not is_plain or "device" in test.function.bound | test.function.names:
        return "it cannot take an argument `device`"
    members = (unit for unit in test.reach if unit.owner is owner)
    # torch 2.7 copies the members into a class that is no subclass of theirs.
    if settings.version < (2, 8) and any("super" in unit.names for unit in members):
        return "torch 2.7 cannot make a class that calls super() for each device"
    return _class_obstacle(outline, owner, settings)


def _span(file: SourceFile, unit: Unit) -> Splice:
    """Returns the splice that deletes a unit, with the comments and the empty lines above it."""
    first = file.first_line(unit.node)
    while file.between(file.line_start(first - 1), file.line_start(first)).strip()[:1] in ("#", ""):
        first -= 1
    return delete_lines(file, first, file.line_at(file.end(unit.node)))


def _own_device(file: SourceFile, unit: Unit) -> Iterator[Splice]:
    """Yields splices that turn the module's `device_type` into the device of the class's copy."""
    for node in unit.nodes:
        if not (isinstance(node, ast.Name) and node.id in DEVICE_TYPE_VARIABLES):
            continue
        parent, function = file.parents[node], file.function_of(node)
        is_in_body = function and file.start(node) > file.start(unit.node)
        is_placing = getattr(parent, "arg", "") == "device" or last_name(parent) == "to"
        if not is_in_body or node.id in unit.bound or isinstance(parent, ast.FormattedValue):
            continue
        if unit.is_test and is_placing:
            yield replace(file, node, "device")
        elif function is unit.node and "self" in unit.bound:
            yield replace(file, node, "self.device_type")


def _member_edits(file: SourceFile, unit: Unit, form: Form) -> Iterator[Splice]:
    function = unit.node
    if unit.is_test and isinstance(function, Function):
        yield insert(file.end(function.args.args[-1]), ", device")
        gate = next(
            (d for d in function.decorator_list if dotted(d) == "requires_accelerator"), None
        )
        if gate:
            yield replace(file, gate, ONLY_ACCELERATOR)
        elif form == Form.ACCELERATOR:
            yield insert_above(file, function, f"@{ONLY_ACCELERATOR}")
    if unit.is_test or form == Form.EVERY_DEVICE:
        yield from _own_device(file, unit)


class DeviceClasses:
    """Turns the classes of one rewritten file into classes that are made for each device."""

    def __init__(self, file: SourceFile, settings: FileSettings, forms: Mapping[str, Form]) -> None:
        """`forms` has each rewritten test, as `Class.test`."""
        self._file, self._settings, self._forms = file, settings, forms
        self._classifies = file.vocabulary.release_has(CLASSIFICATION)
        self.renamed: dict[str, str] = {}  # a test, and the class that has it now

    def _classified(self, owner: Class, replaced: Collection[str]) -> Iterator[Splice]:
        file = self._file
        if not self._classifies:
            return
        if own := owner.members.get(CLASSIFICATION):
            if last_name(getattr(own[0].node, "value", None)) in replaced:
                yield replace(file, own[0].node, _FOR_ACCELERATORS)
        elif not any(CLASSIFICATION in each.members for each in owner.lineage):
            first = without_docstring(owner.node.body)[0]
            yield insert_above(file, first, _FOR_ACCELERATORS + file.newline)

    def _after(self, owner: Class, text: str) -> Splice:
        file = self._file
        ending = "" if file.end(owner.node) < len(file.data.rstrip(b" ")) else file.newline
        return insert(file.line_start(file.line_at(file.end(owner.node)) + 1), ending + text)

    def _instantiation(self, name: str) -> str:
        backend = self._settings.asked_backend or self._settings.backend
        allowing = allowing_argument(self._file.vocabulary, backend)
        given = ", ".join(filter(None, (name, "globals()", allowing)))
        return f"\n\n{provided(INSTANTIATE)}({given})\n".replace("\n", self._file.newline)

    def _in_place(self, owner: Class, members: Mapping[Unit, Form]) -> Iterator[Splice]:
        file, name = self._file, owner.node.name
        yield from self._classified(owner, ("GENERIC", "CPU", "CUDA"))
        for unit, form in members.items():
            yield from _member_edits(file, unit, form)
        for unit in dict.fromkeys((*owner.decorators, *file.outline.readers.get(name, ()))):
            if _PARAMETRIZE in unit.names:
                yield delete_lines(file, file.line_of(unit.node), file.line_at(file.end(unit.node)))
        yield self._after(owner, self._instantiation(name))

    def _copy(self, unit: Unit, form: Form) -> str:
        file, span = self._file, _span(self._file, unit)
        text = edited_part(file, span.start, span.end, _member_edits(file, unit, form))
        return text.strip("\r\n") + file.newline

    def _in_new_class(
        self, owner: Class, members: Mapping[Unit, Form], staying: set[Unit]
    ) -> Iterator[Splice]:
        file, name = self._file, f"{owner.node.name}{_SUFFIX}"
        decorators = [d for d in owner.node.decorator_list if last_name(d) != _PARAMETRIZE]
        bases = ", ".join(map(file.text, owner.node.bases))
        head = [*(f"@{file.text(each)}" for each in decorators), f"class {name}({bases}):", ""]
        ordered = sorted(members, key=lambda unit: file.start(unit.node))
        parts = [self._copy(unit, members[unit]) for unit in ordered]
        if self._classifies:
            indent = file.indent(file.first_line(ordered[0].node))
            parts.insert(0, f"{indent}{_FOR_ACCELERATORS}{file.newline}")
        yield from (_span(file, unit) for unit in ordered if unit not in staying)
        text = file.newline.join(["", "", *head]) + file.newline.join(parts)
        yield self._after(owner, text + self._instantiation(name))
        self.renamed |= {unit.name: name for unit in ordered if unit.is_test}

    def _of_class(self, owner: Class, tests: Sequence[Test]) -> Iterator[Splice]:
        members: dict[Unit, Form] = {}
        staying: set[Unit] = set()
        body = set(owner.node.body)
        for test in tests:
            form = self._forms.get(test.function.name, Form.AS_IT_IS)
            own = [u for u in test.reach if u.owner is owner and u.node in body]
            own = [unit for unit in own if CLASSIFICATION not in unit.bound]
            if form == Form.AS_IT_IS:
                staying.update(own)
            else:
                members |= {
                    unit: form for unit in own if unit not in members or unit is test.function
                }
        if not members:
            if any(test.function.name in self._forms for test in tests):
                yield from self._classified(owner, ("GENERIC", "CUDA"))
        elif staying:
            yield from self._in_new_class(owner, members, staying)
        else:
            yield from self._in_place(owner, members)

    def content(self) -> bytes | None:
        file, outline = self._file, self._file.outline
        by_class: dict[Class, list[Test]] = {}
        for test in outline.tests:
            if test.owner:
                by_class.setdefault(test.owner, []).append(test)
        splices = [
            each for owner, tests in by_class.items() for each in self._of_class(owner, tests)
        ]
        if not splices:
            return None
        everything = Prelude(file, self._settings, splices).splices(self._settings.exported)
        return edited(file, everything)
