import ast
from collections.abc import Iterator

from torchgraft.report.findings import Severity
from torchgraft.review.behaviour.trace import EventKind
from torchgraft.review.check import Allows, Flags, Message, Remark, check
from torchgraft.review.subject import Subject
from torchgraft.source.edits import Splice, append_argument
from torchgraft.source.syntax import keyword, last_name, receiver
from torchgraft.source.tensors import is_factory

_SAYS = (
    "A tensor that requires grad is moved after it is made, so it is no leaf.",
    "需要梯度的张量在创建后被搬移，因此不再是叶子节点。",
)
READ = Message(
    Severity.HIGH,
    _SAYS,
    ("`{code}` is read later, and is None.", "之后读取的 `{code}` 为 None。"),
)
UNREAD = Message(
    Severity.MEDIUM,
    _SAYS,
    (
        "On backward: the gradient goes to a CPU tensor that nothing holds.",
        "反向传播时：梯度会累积到无人持有的 CPU 张量上。",
    ),
)


def _fix(move: ast.AST, subject: Subject) -> list[Splice]:
    """Gives the device to the factory, in place of the move."""
    file, made = subject.file, receiver(move)
    if not (isinstance(move, ast.Call) and isinstance(made, ast.Call)):
        return []
    if not is_factory(file, made.func) or keyword(made, "device") or move.keywords:
        return []
    if last_name(move) == "to" and len(move.args) == 1:
        device = file.text(move.args[0])
    elif last_name(move) != "to" and not move.args:
        device = f"{file.quote}{last_name(move)}{file.quote}"
    else:
        return []
    return [
        *append_argument(file, made, f"device={device}"),
        Splice(file.end(made), file.end(move), ""),
    ]


@check("lost-leaf", fails_when_run=True)
def lost_leaf(subject: Subject) -> Iterator[Remark]:
    """`torch.rand(3, requires_grad=True).to(d)` is no leaf. `device=d` keeps it one."""
    events = [
        each for each in subject.events_of(EventKind.LOST_LEAF) if subject.new.touches(each.node)
    ]
    read = {event.node: event.origins[0] for event in events if event.origins}
    retained = {event.node for event in subject.events_of(EventKind.RETAINED_GRAD)}
    for move in dict.fromkeys(event.node for event in events):
        fix = _fix(move, subject)
        if move in read:
            yield READ.at(move, *fix, safe=True, code=read[move])
        elif subject.old and fix and move not in retained:
            yield UNREAD.at(move, *fix, safe=True)


EXAMPLES = [
    Flags(
        "-x = torch.rand(3, requires_grad=True)\n+x = torch.rand(3, requires_grad=True).npu()\n"
        " x.sum().backward()\n self.assertIsNotNone(x.grad)",
        fixed='x = torch.rand(3, requires_grad=True, device="npu")',
    ),
    Allows(
        "-x = torch.rand(3, requires_grad=True)\n+x = torch.rand(3, requires_grad=True).npu()\n"
        "+x.retain_grad()\n x.grad"
    ),
    Allows(
        "-x = torch.rand(3).requires_grad_()\n+x = torch.rand(3).npu().requires_grad_()\n x.grad"
    ),
]
