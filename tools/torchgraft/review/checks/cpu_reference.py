import ast
import re
from collections.abc import Iterator

from torchgraft.report.findings import Severity
from torchgraft.review.behaviour.loaded_file import Key
from torchgraft.review.check import Allows, Flags, Message, Remark, check
from torchgraft.review.comparison import TracedTest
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
AGAINST_ITSELF = Message(
    Severity.HIGH,
    (
        "`{name}` ran on the CPU and on the device. Now it runs on {place} alone.",
        "`{name}` 原先分别在 CPU 和设备上运行，现在只在 {place} 上运行。",
    ),
    ("Always: a result is compared with itself.", "总是发生：结果在与自身比较。"),
)
ON_THE_CPU = Message(
    Severity.HIGH,
    (
        "`{name}` ran on the device, and now runs on the CPU.",
        "`{name}` 原先在设备上运行，现在在 CPU 上运行。",
    ),
    ("Always: the device's kernel is not tested.", "总是发生：设备上的算子没有被测试。"),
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


def _moved_references(subject: Subject) -> Iterator[Remark]:
    for _, old, before, after in subject.both():
        earlier = _changed_references(old, before)
        for name, node in _changed_references(subject.new, after).items():
            if name not in earlier or not _is_on_device(subject, after, node.value):
                continue
            if _was_on_cpu(subject, old, before, earlier[name].value):
                yield MOVED.at(node, name=name)


def _moved_ops(subject: Subject, key: Key, now: TracedTest) -> Iterator[Remark]:
    """Reports an op that no longer computes in all the places where it did."""
    behaviour, function = subject.behaviour, now.case.function
    is_due = now.uses_device and now.trace.is_complete and function.scope.file is subject.file
    if not (is_due and now.trace.ops and subject.new.touches(function.node)):
        return
    earlier = (behaviour.ran(machine, key) for machine in (behaviour.target, behaviour.cuda))
    before = next((each for each in earlier if each and each.uses_device), None)
    for name, calls in before.trace.ops.items() if before else ():
        was, places = set(calls.values()), set(now.trace.ops.get(name, {}).values())
        if was == {True, False} and places in ({True}, {False}):
            place = behaviour.target.label if True in places else "CPU"
            yield AGAINST_ITSELF.at(function.node, name=name, place=place).about(key)
        elif (was, places) == ({True}, {False}):
            yield ON_THE_CPU.at(function.node, name=name).about(key)


@check("cpu-reference", yields_to=("mixed-devices", "fails-on-device"))
def cpu_reference(subject: Subject) -> Iterator[Remark]:
    """A reference of the CPU has moved to the device, or the op under test has moved to the CPU."""
    remarks = list(_moved_references(subject))
    yield from remarks
    for key, now in subject.behaviour.running() if subject.whole and not remarks else ():
        yield from _moved_ops(subject, key, now)


EXAMPLES = [
    Flags(
        "-y = torch.ones(2)\n-assert y.cuda().exp() == y.exp().cuda()\n"
        "+y = torch.ones(2).npu()\n+assert y.npu().exp() == y.exp()"
    ),
    Flags("-y = torch.ones(2).cuda().exp()\n+y = torch.ones(2).exp().npu()"),
    Flags("-x_cpu = torch.ones(2)\n+x_cpu = torch.ones(2).npu()"),
    Flags("-x_cpu = run(x)\n+x_cpu = run(x).npu()"),
    Flags('+card = "npu"\n-x_cpu = torch.ones(2)\n+x_cpu = torch.ones(2, device=card)'),
    Allows("-x_cpu = run(x).item()\n+x_cpu = run(x.npu()).item()"),
    Allows("-x_cpu = x.cuda().cpu()\n+x_cpu = x.npu().cpu()"),
]
