import ast
import re
from collections.abc import Iterator
from enum import Enum, auto

from torchgraft.report.findings import Severity
from torchgraft.review.check import Allows, Flags, Message, Remark, check
from torchgraft.review.device_spelling import named_target
from torchgraft.review.subject import Subject
from torchgraft.source.edits import insert, replace
from torchgraft.source.scopes import parameters
from torchgraft.source.syntax import Function, dotted, last_name, string

_NEVER = (
    "Always: the two are never equal on the accelerator.",
    "总是发生：在加速器上两者永远不相等。",
)
WITH_INDEX = Message(
    Severity.HIGH,
    (
        'A test\'s `device` has an index, as in "{device.device_type}:0", and is compared with a bare type.',
        '测试的 `device` 带有序号（如 "{device.device_type}:0"），却与不带序号的类型比较。',
    ),
    _NEVER,
)
WITH_TEXT = Message(
    Severity.HIGH,
    ("A `torch.device` is compared with a string.", "`torch.device` 对象与字符串做了比较。"),
    _NEVER,
)
_CHOOSES_ITS_DEVICE = re.compile(r"""parametri\w+\(\s*["'][^"']*device|onlyCPU""")


class _DeviceForm(Enum):
    OBJECT = auto()  # a `torch.device`
    INDEXED_STRING = auto()  # the `device` that a generated test is given
    TYPE_STRING = auto()  # a device type alone
    OTHER = auto()


def _may_be_a_field(node: ast.Attribute, subject: Subject) -> bool:
    """Whether a class of the file declares `device: str`, and the node may be that field."""
    file = subject.file
    is_declared = any(
        owner
        and isinstance(statement, ast.AnnAssign)
        and (dotted(statement.target), dotted(statement.annotation)) == ("device", "str")
        for owner, statement in file.definitions.outer_statements()
    )
    function = file.function_of(node)
    return is_declared and not (function and subject.new.flow.place_of(function, node))


def _is_device_object(node: ast.AST, subject: Subject) -> bool:
    if isinstance(node, ast.Call):
        return subject.file.qualified(node.func) == "torch.device"
    # A test's own attributes, and its options, hold strings as often as objects.
    is_own = dotted(node) == "self.device" or dotted(node).startswith(("args.", "cls."))
    if is_own or not (isinstance(node, ast.Attribute) and node.attr == "device"):
        return False
    return not _may_be_a_field(node, subject)


def _is_type_string(node: ast.AST, subject: Subject) -> bool:
    if dotted(node) in ("device_type", "self.device_type"):
        return b"device_type = torch.device" not in subject.file.data
    if isinstance(node, ast.Attribute):
        return node.attr == "type" and last_name(node.value) == "device"
    return string(node) in subject.vocabulary.target_types


def _is_given_its_device(subject: Subject, test: Function | None) -> bool:
    """Whether the test has `device` from `instantiate_device_type_tests`, and from nowhere else."""
    file = subject.file
    if not (test and test.name.startswith("test") and "device" in parameters(test)):
        return False
    decorators = " ".join(map(file.text, test.decorator_list))
    names = subject.new.find(ast.Name, test)
    is_assigned = any(each.id == "device" and isinstance(each.ctx, ast.Store) for each in names)
    if is_assigned or _CHOOSES_ITS_DEVICE.search(decorators):
        return False
    return b"instantiate_device_type_tests" in file.data


def _form(node: ast.AST, subject: Subject) -> _DeviceForm:
    if _is_device_object(node, subject):
        return _DeviceForm.OBJECT
    if dotted(node) == "device" and _is_given_its_device(subject, subject.file.function_of(node)):
        return _DeviceForm.INDEXED_STRING
    return _DeviceForm.TYPE_STRING if _is_type_string(node, subject) else _DeviceForm.OTHER


def _compared(node: ast.AST) -> list[ast.expr]:
    """Returns the two sides of `==`, `!=` or `assertEqual`."""
    if isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Eq | ast.NotEq):
        return [node.left, node.comparators[0]]
    if isinstance(node, ast.Call) and last_name(node) == "assertEqual":
        return node.args[:2]
    return []


@check("device-comparison", fails_when_run=True)
def device_comparison(subject: Subject) -> Iterator[Remark]:
    """A type is compared with an indexed device, or a string with a `torch.device`."""
    file = subject.file
    for node in subject.new.changed_nodes:
        compared = _compared(node)
        if not any(_is_type_string(side, subject) for side in compared):
            continue
        sides = {_form(side, subject): side for side in compared}
        device_type = sides.get(_DeviceForm.TYPE_STRING)
        # In a plain file, only a literal string is certain enough.
        if not (device_type and (subject.old or string(device_type))):
            continue
        if indexed := sides.get(_DeviceForm.INDEXED_STRING):
            target = named_target(device_type, subject.vocabulary) or subject.targets[0]
            fix = replace(file, indexed, "torch.device(device).type")
            yield WITH_INDEX.at(node, fix, device=target)
        elif device_object := sides.get(_DeviceForm.OBJECT):
            yield WITH_TEXT.at(node, insert(file.end(device_object), ".type"))


_GENERIC = " def test_a(self, device):\n{}\n instantiate_device_type_tests(TestA, globals())"
EXAMPLES = [
    Flags("+assert x.device == device_type", fixed="assert x.device.type == device_type"),
    Flags(_GENERIC.format("+    assert x.device.type == device\n     pass")),
    Flags(_GENERIC.format('+    if device == "npu":\n+        run(x)\n     pass')),
    Flags('-assert x.device.type == "npu"\n+assert x.device == "npu"'),
    Allows(' class Case:\n     device: str\n+def is_ours(case):\n+    return case.device == "npu"'),
    Allows(_GENERIC.format("+    assert x.device.type == self.device_type\n     pass")),
]
