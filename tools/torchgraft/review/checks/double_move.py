from collections.abc import Iterator

from torchgraft.report.findings import Severity
from torchgraft.review.check import Allows, Flags, Message, Remark, check
from torchgraft.review.subject import Subject
from torchgraft.source.edits import Splice
from torchgraft.source.syntax import receiver

TWICE = Message(
    Severity.MEDIUM,
    ("This is moved twice in one expression.", "同一表达式中重复搬移了两次。"),
    (
        "Always; if the two devices differ, the first move is wasted.",
        "总是发生；若两个设备不同，第一次搬移是多余的。",
    ),
)


@check("double-move", for_any_code=True)
def double_move(subject: Subject) -> Iterator[Remark]:
    """`.to(device_type).to(device)`, or `.npu().npu()`: one of the two is left over."""
    file = subject.file
    for node in subject.new.changed_nodes:
        inner = receiver(node)
        outer = file.parents.get(file.parents.get(node, node))
        if subject.is_move(node) and subject.is_move(inner) and not subject.is_move(outer):
            first = inner
            while subject.is_move(first):
                first = receiver(first)
            assert inner and first
            # The last move decides where it ends up. Brackets around the subject stay.
            start = file.data.index(b".", file.end(first))
            yield TWICE.at(node, Splice(start, file.end(inner), ""), safe=True)


EXAMPLES = [
    Flags(
        "-x = x.to(device)\n+x = x.to(device_type).to(device)", Severity.MEDIUM, "x = x.to(device)"
    ),
    Allows("-x = x.to(dtype)\n+x = x.to(device_type).to(dtype)"),
]
