import ast
from collections.abc import Iterator

from torchgraft.report.findings import Severity
from torchgraft.review.check import Allows, Flags, Message, Remark, check
from torchgraft.review.subject import Subject
from torchgraft.source.syntax import argument_values, dotted, keyword, last_name, receiver, string

MISMATCH = Message(
    Severity.HIGH,
    (
        "A generator of the CPU is to fill a tensor on the device.",
        "用 CPU 的随机数生成器为设备上的张量生成随机数。",
    ),
    ("On any accelerator: the call raises.", "在任何加速器上：该调用会抛出异常。"),
)


def _is_cpu_generator(node: ast.AST, subject: Subject) -> bool:
    """Whether the node is `torch.Generator()` or `torch.Generator("cpu")`, seeded or not."""
    if last_name(node) == "manual_seed":
        node = receiver(node) or node
    if not (isinstance(node, ast.Call) and subject.file.qualified(node.func) == "torch.Generator"):
        return False
    return all(string(each) == "cpu" for each in argument_values(node))


def _possible_values(node: ast.expr, subject: Subject) -> list[ast.expr]:
    """Returns all that a name's function assigns to it. Any other expression is its own value."""
    function = subject.file.function_of(node)
    if not (function and isinstance(node, ast.Name)):
        return [node]
    assignments = subject.new.find(ast.Assign, function)
    return [each.value for each in assignments if node.id in map(dotted, each.targets)]


def _is_accelerator(subject: Subject, device: ast.expr) -> bool:
    if subject.names_accelerator(device):
        return True
    function = subject.file.function_of(device)
    return bool(function and subject.new.is_on_accelerator(function, device))


@check("cpu-generator")
def cpu_generator(subject: Subject) -> Iterator[Remark]:
    """A random factory gets the device, and keeps a generator of the CPU."""
    if not subject.old:
        return
    for call in subject.new.changed_calls:
        device, generator = keyword(call, "device"), keyword(call, "generator")
        if not (device and generator and subject.new.touches(device)):
            continue
        values = _possible_values(generator.value, subject)
        is_on_cpu = bool(values) and all(_is_cpu_generator(each, subject) for each in values)
        if is_on_cpu and _is_accelerator(subject, device.value):
            yield MISMATCH.at(call)


EXAMPLES = [
    Flags(
        " g = torch.Generator().manual_seed(0)\n-x = torch.rand(2, generator=g)\n"
        '+x = torch.rand(2, generator=g, device="npu")'
    ),
    Allows(
        '-g = torch.Generator()\n+g = torch.Generator("npu")\n-x = torch.rand(2, generator=g)\n'
        '+x = torch.rand(2, generator=g, device="npu")'
    ),
]
