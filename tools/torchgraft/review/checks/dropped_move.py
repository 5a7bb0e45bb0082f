import ast
import re
from collections.abc import Iterator

from torchgraft.report.findings import Severity
from torchgraft.review.behaviour.trace import EventKind
from torchgraft.review.check import Allows, Flags, Message, Remark, check
from torchgraft.review.subject import Subject
from torchgraft.source.edits import insert
from torchgraft.source.syntax import dotted, receiver

DROPPED = Message(
    Severity.HIGH,
    (
        "A tensor's move gives a copy, which is dropped here.",
        "张量的搬移会返回副本，而这里丢弃了该副本。",
    ),
    ("Always: `{name}` stays where it was.", "总是发生：`{name}` 仍留在原设备上。"),
)
# Tests of these things copy a tensor for the copy's own sake.
_MEASURES_THE_COPY = re.compile("profil|[Ss]tream|[Ee]vent|memory")


def _is_used_later(subject: Subject, move: ast.AST, name: str) -> bool:
    file, function = subject.file, subject.new.function_around(move)
    if not function or _MEASURES_THE_COPY.search(file.text(function)):
        return False
    uses = (node for node in file.nodes(function) if dotted(node) == name)
    return any(file.start(use) > file.end(move) for use in uses)


@check("dropped-move")
def dropped_move(subject: Subject) -> Iterator[Remark]:
    """A module's `.to()` works in place. A tensor's does not."""
    for event in subject.events_of(EventKind.DROPPED_MOVE):
        move = event.node
        if not subject.new.touches(move):
            continue
        name = dotted(receiver(move))
        if subject.old:
            fix = insert(subject.file.start(move), f"{name} = ")
            yield DROPPED.at(move, fix, safe=True, name=name)
        elif _is_used_later(subject, move, name):
            yield DROPPED.at(move, name=name)


EXAMPLES = [
    Flags(" x = torch.ones(2)\n+x.to(device_type)\n run(x)", fixed="x = x.to(device_type)"),
    Allows(" model = nn.Linear(2, 2)\n+model.to(device_type)"),
]
