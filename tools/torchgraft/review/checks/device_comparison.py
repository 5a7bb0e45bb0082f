import ast
import re
from collections.abc import Iterator

from torchgraft.review.check import Allows, Flags, Message, Remark, check
from torchgraft.review.subject import Subject
from torchgraft.source.edits import insert, replace
from torchgraft.source.file import Function, dotted, last_name, string

_NEVER = (
    "Always: the two are never equal on the accelerator.",
    "总是发生：在加速器上两者永远不相等。",
)
WITH_INDEX = Message(
    "high",
    (
        'A test\'s `device` has an index, as in "npu:0", and is compared with a bare type.',
        '测试的 `device` 带有序号（如 "npu:0"），却与不带序号的类型比较。',
    ),
    _NEVER,
)
WITH_TEXT = Message(
    "high",
    ("A `torch.device` is compared with a string.", "`torch.device` 对象与字符串做了比较。"),
    _NEVER,
)


def _kind(node: ast.AST, subject: Subject, generic: bool) -> str:
    if (
        isinstance(node, ast.Attribute)
        and node.attr == "device"
        and dotted(node) != "self.device"
        and not dotted(node).startswith(("args.", "cls."))
    ):
        return "object"
    if isinstance(node, ast.Call) and subject.file.qualified(node.func) == "torch.device":
        return "object"
    if generic and dotted(node) == "device":
        return "indexed"
    is_type = (
        isinstance(node, ast.Attribute)
        and node.attr == "type"
        and last_name(node.value) == "device"
    )
    is_name = (
        dotted(node) in ("device_type", "self.device_type")
        and b"device_type = torch.device" not in subject.file.data
    )
    return "type" if is_type or is_name or string(node) == "npu" else ""


def _gets_its_device(subject: Subject, test: Function) -> bool:
    """From `instantiate_device_type_tests`, and from nowhere else."""
    if not (test.name.startswith("test") and b"instantiate_device_type_tests" in subject.file.data):
        return False
    decorators = " ".join(map(subject.file.text, test.decorator_list))
    stores = (
        n
        for n in subject.new.nodes(test)
        if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)
    )
    is_own = re.search(r"""parametri\w+\(\s*["'][^"']*device|onlyCPU""", decorators)
    return any(each.arg == "device" for each in test.args.args) and not (
        is_own or any(n.id == "device" for n in stores)
    )


@check("device-comparison")
def device_comparison(subject: Subject) -> Iterator[Remark]:
    """A type is compared with an indexed device, or a string with a `torch.device`."""
    file = subject.file
    for node in subject.new.changed_nodes:
        if isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Eq | ast.NotEq):
            sides = [node.left, node.comparators[0]]
        elif isinstance(node, ast.Call) and last_name(node) == "assertEqual" and len(node.args) > 1:
            sides = node.args[:2]
        else:
            continue
        test = file.function_of(node)
        generic = bool(test and _gets_its_device(subject, test))
        kinds = {_kind(side, subject, generic): side for side in sides}
        if kinds.keys() == {"indexed", "type"} and (subject.old or string(kinds["type"])):
            yield WITH_INDEX.at(node, replace(file, kinds["indexed"], "torch.device(device).type"))
        elif kinds.keys() == {"object", "type"} and (subject.old or string(kinds["type"])):
            yield WITH_TEXT.at(node, insert(file.end(kinds["object"]), ".type"))


_GENERIC = " def test_a(self, device):\n{}\n instantiate_device_type_tests(TestA, globals())"
EXAMPLES = [
    Flags("+assert x.device == device_type", fixed="assert x.device.type == device_type"),
    Flags(_GENERIC.format("+    assert x.device.type == device\n     pass")),
    Allows(_GENERIC.format("+    assert x.device.type == self.device_type\n     pass")),
]
