import ast
from collections.abc import Iterator

from torchgraft.review.check import Allows, Flags, Message, Remark, check
from torchgraft.review.subject import Subject
from torchgraft.source.file import dotted, keyword, last_name, string

MISMATCH = Message(
    "high",
    (
        "A generator of the CPU is to fill a tensor on the device.",
        "用 CPU 的随机数生成器为设备上的张量生成随机数。",
    ),
    ("On any accelerator: the call raises.", "在任何加速器上：该调用会抛出异常。"),
)


def _is_cpu_generator(node: ast.AST, subject: Subject) -> bool:
    if (
        isinstance(node, ast.Call)
        and isinstance(node.func, ast.Attribute)
        and last_name(node) == "manual_seed"
    ):
        node = node.func.value
    if not (isinstance(node, ast.Call) and subject.file.qualified(node.func) == "torch.Generator"):
        return False
    return all(string(each) == "cpu" for each in (*node.args, *(k.value for k in node.keywords)))


def _values(node: ast.expr, subject: Subject) -> list[ast.expr]:
    """All that its function assigns to a name."""
    function = subject.file.function_of(node)
    if not (function and isinstance(node, ast.Name)):
        return [node]
    assignments = (each for each in subject.new.nodes(function) if isinstance(each, ast.Assign))
    return [each.value for each in assignments if node.id in map(dotted, each.targets)]


@check("cpu-generator")
def cpu_generator(subject: Subject) -> Iterator[Remark]:
    """A random factory gets the device, and keeps a generator of the CPU."""
    for call in (n for n in subject.new.changed_nodes if isinstance(n, ast.Call) and subject.old):
        device, generator = keyword(call, "device"), keyword(call, "generator")
        if not (device and generator and subject.new.touches(device)):
            continue
        values = _values(generator.value, subject)
        if (
            values
            and subject.names_accelerator(device.value)
            and all(_is_cpu_generator(v, subject) for v in values)
        ):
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
