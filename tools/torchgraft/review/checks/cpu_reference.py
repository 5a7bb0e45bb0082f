import ast
import re
from collections.abc import Iterator

from torchgraft.report.findings import Severity
from torchgraft.review.check import Allows, Flags, Message, Remark, check
from torchgraft.review.device_spelling import device_argument, puts_on_cuda
from torchgraft.review.side import Side
from torchgraft.review.subject import Subject
from torchgraft.source.syntax import Function, dotted, string

MOVED = Message(
    Severity.HIGH,
    (
        "`{name}` was on the CPU on purpose, and is now on the device.",
        "`{name}` 原本特意放在 CPU 上，现在却在设备上。",
    ),
    (
        "Always: the test no longer involves the CPU there, so it cannot see a difference.",
        "总是发生：此处不再涉及 CPU，测试无法发现差异。",
    ),
)
_NAMED_FOR_THE_CPU = re.compile(r"(?i)(^|[._])(cpu|host)($|_|\d)")


def _changed_references(side: Side, function: Function) -> dict[str, ast.Assign]:
    """Returns the changed assignments to a name such as `x_cpu`."""
    by_name = {dotted(node.targets[0]): node for node in side.find_changed(ast.Assign, function)}
    return {name: node for name, node in by_name.items() if _NAMED_FOR_THE_CPU.search(name)}


def _is_on_device(subject: Subject, function: Function, value: ast.expr) -> bool:
    known = subject.new.is_on_accelerator(function, value)
    if known is not None or not isinstance(value, ast.Call):
        return bool(known)
    # The flow does not know what is being moved, but the call says where it goes.
    return subject.names_accelerator(device_argument(value, "to") or value)


def _was_on_cpu(subject: Subject, old: Side, function: Function, value: ast.expr) -> bool:
    known = old.is_on_accelerator(function, value)
    if known is not None:
        return not known
    calls = [node for node in ast.walk(value) if isinstance(node, ast.Call)]
    chosen = set(map(string, filter(None, map(device_argument, calls))))
    return chosen <= {"cpu"} and not any(puts_on_cuda(c) or subject.is_move(c) for c in calls)


@check("cpu-reference")
def cpu_reference(subject: Subject) -> Iterator[Remark]:
    """A tensor whose name says that it is the CPU's, such as a reference, has moved to the device."""
    for _, old, before, after in subject.both():
        earlier = _changed_references(old, before)
        for name, node in _changed_references(subject.new, after).items():
            if name not in earlier or not _is_on_device(subject, after, node.value):
                continue
            if _was_on_cpu(subject, old, before, earlier[name].value):
                yield MOVED.at(node, name=name)


EXAMPLES = [
    Flags("-x_cpu = torch.ones(2)\n+x_cpu = torch.ones(2).npu()"),
    Flags("-x_cpu = run(x)\n+x_cpu = run(x).npu()"),
    Flags('+card = "npu"\n-x_cpu = torch.ones(2)\n+x_cpu = torch.ones(2, device=card)'),
    Allows("-x_cpu = run(x).item()\n+x_cpu = run(x.npu()).item()"),
    Allows("-x_cpu = x.cuda().cpu()\n+x_cpu = x.npu().cpu()"),
]
