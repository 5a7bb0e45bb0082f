import ast
import re
from collections.abc import Iterator

from torchgraft.review.check import Allows, Flags, Message, Remark, check
from torchgraft.review.subject import Subject
from torchgraft.source.edits import insert
from torchgraft.source.file import dotted, receiver

DROPPED = Message(
    "high",
    (
        "A tensor's move gives a copy, which is dropped here.",
        "张量的搬移会返回副本，而这里丢弃了该副本。",
    ),
    ("Always: `{name}` stays where it was.", "总是发生：`{name}` 仍留在原设备上。"),
)


@check("dropped-move")
def dropped_move(subject: Subject) -> Iterator[Remark]:
    """A module's `.to()` works in place. A tensor's does not."""
    for event in subject.events:
        if event.kind == "dropped" and subject.new.touches(event.node):
            name = dotted(receiver(event.node))
            # Upstream copies for the copy's own sake, and then never uses the tensor on the device.
            if subject.old:
                yield DROPPED.at(
                    event.node,
                    insert(subject.file.start(event.node), f"{name} = "),
                    safe=True,
                    name=name,
                )
            elif _is_used_later(subject, event.node, name):
                yield DROPPED.at(event.node, name=name)


def _is_used_later(subject: Subject, move: ast.AST, name: str) -> bool:
    file = subject.file
    function = subject.new.functions.get(
        subject.new.function_at(file.line_at(file.start(move))) or ""
    )
    if not function or re.search("profil|[Ss]tream|[Ee]vent|memory", file.text(function)):
        return False
    return any(
        dotted(each) == name and file.start(each) > file.end(move)
        for each in subject.new.nodes(function)
    )


EXAMPLES = [
    Flags(" x = torch.ones(2)\n+x.to(device_type)\n run(x)", fixed="x = x.to(device_type)"),
    Allows(" model = nn.Linear(2, 2)\n+model.to(device_type)"),
]
