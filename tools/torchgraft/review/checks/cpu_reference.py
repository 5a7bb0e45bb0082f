import ast
import re
from collections.abc import Iterator

from torchgraft.review.check import Allows, Flags, Message, Remark, check
from torchgraft.review.subject import Side, Subject
from torchgraft.source.file import Function, dotted

MOVED = Message(
    "high",
    (
        "`{name}` was on the CPU on purpose, and is now on the device.",
        "`{name}` 原本特意放在 CPU 上，现在却在设备上。",
    ),
    (
        "Always: the test no longer involves the CPU there, so it cannot see a difference.",
        "总是发生：此处不再涉及 CPU，测试无法发现差异。",
    ),
)


def _assigned(side: Side, function: Function) -> dict[str, ast.Assign]:
    found = (
        node for node in side.nodes(function) if isinstance(node, ast.Assign) and side.touches(node)
    )
    return {dotted(node.targets[0]): node for node in found}


@check("cpu-reference")
def cpu_reference(subject: Subject) -> Iterator[Remark]:
    """A tensor whose name says that it is the CPU's, such as a reference, has moved to the device."""
    for _, old, before, after in subject.both():
        earlier = _assigned(old, before)
        for name, node in _assigned(subject.new, after).items():
            if name in earlier and re.search(r"(?i)(^|[._])(cpu|host)($|_|\d)", name):
                was, now = old.file.text(earlier[name].value), subject.file.text(node.value)
                moves = any(map(subject.names_accelerator, ast.walk(node.value)))
                if (
                    moves
                    and "cpu()" not in now
                    and not re.search(r"""cuda|device\b(?!=["']cpu)""", was)
                ):
                    yield MOVED.at(node, name=name)


EXAMPLES = [
    Flags("-x_cpu = torch.ones(2)\n+x_cpu = torch.ones(2).npu()"),
    Allows("-x_cpu = x.cuda().cpu()\n+x_cpu = x.npu().cpu()"),
]
