import ast
import re
from collections.abc import Iterator

from torchgraft.report.findings import Severity
from torchgraft.review.behaviour.trace import EventKind
from torchgraft.review.check import Allows, Flags, Message, Remark, check, remarks_on_events
from torchgraft.review.device_spelling import named_target
from torchgraft.review.subject import Subject

MESSAGES = {
    EventKind.NEVER_EQUAL: Message(
        Severity.HIGH,
        (
            "`{code}` compares {one} with {other}: two forms of a device, which never match.",
            "`{code}` 比较的是 {one} 与 {other}：两种不同形式的设备，永远不会匹配。",
        ),
        (
            "Always: the comparison is false on the accelerator.",
            "总是发生：在加速器上该比较恒为假。",
        ),
    ),
    EventKind.ALWAYS_TRUE: Message(
        Severity.HIGH,
        (
            "`{code}` is a {what}, and as a condition it is always true.",
            "`{code}` 不是判断结果，作为条件时恒为真。",
        ),
        ("Always: the gate does not look at the machine.", "总是发生：该条件并不检查机器的情况。"),
    ),
}
NEVER_REACHED = Message(
    Severity.HIGH,
    (
        "`{code}` is for the {device.label}, but stands under `{condition}`, which is not met there.",
        "`{code}` 是为 {device.label} 写的，却位于条件 `{condition}` 之下，而该条件在其上不成立。",
    ),
    (
        "Always: the {device.label} never gets to that line.",
        "总是发生：{device.label} 永远不会执行到该行。",
    ),
)


NEVER_TRUE = Message(
    Severity.MEDIUM,
    (
        "`{code}` now names the {device.label}, but is never true there.",
        "`{code}` 现在提到了 {device.label}，但在该设备上永远不成立。",
    ),
    NEVER_REACHED.when,
)


def _never_true(subject: Subject) -> Iterator[Remark]:
    """Reports a branch that the change opens for the target, and that no test takes."""
    mention, file = subject.targets[0].mention, subject.file
    branches = (n.test for n in subject.new.changed_nodes if isinstance(n, ast.If))
    opened = [t for t in branches if subject.new.touches(t) and mention.search(file.text(t))]
    traces = [now.trace for _, now in subject.behaviour.running()] if opened else []
    for test in (each for each in opened if not re.search(r"\bnot\b|!=", file.text(each))):
        asked = [trace for trace in traces if test in trace.conditions]
        is_in_a_test = (function := file.function_of(test)) and function.name.startswith("test")
        if is_in_a_test and asked and all(e.is_never_met(test) and not e.devices for e in asked):
            yield NEVER_TRUE.at(test)


def _unmet_condition(subject: Subject, node: ast.AST) -> ast.expr | None:
    """Returns a condition around the node that asks for CUDA, and is false on the target.

    A branch for a machine that lacks the target is there on purpose.
    """
    module, file = subject.behaviour.loaded(subject.new, subject.behaviour.target), subject.file
    for parent in file.ancestors(node):
        if isinstance(parent, ast.If) and node in parent.body:
            asks_for_cuda = subject.vocabulary.cuda_word.search(file.text(parent.test))
            function = file.function_of(parent)
            own = file.scopes.names_in(function).assigned if function else set()
            is_global = own.isdisjoint(file.scopes.names_in(parent.test).read)
            if asks_for_cuda and is_global and module.holds(parent.test) is False:
                return parent.test
        node = parent
    return None


def _never_reached(subject: Subject) -> Iterator[Remark]:
    reported = set()
    for node in subject.new.changed_nodes:
        may_name = isinstance(node, ast.Constant | ast.Call)
        is_named = may_name and named_target(node, subject.vocabulary) == subject.targets[0]
        if is_named and (unmet := _unmet_condition(subject, node)) and unmet not in reported:
            reported.add(unmet)
            yield NEVER_REACHED.at(node, condition=unmet)


@check("constant-condition", yields_to=("device-comparison", "gate-mismatch"))
def constant_condition(subject: Subject) -> Iterator[Remark]:
    """A condition has the same value on every machine, or keeps the accelerator from code that is for it."""
    if subject.whole:
        yield from list(remarks_on_events(subject, MESSAGES)) or _never_true(subject)
    yield from _never_reached(subject)


EXAMPLES = [
    Flags(
        ' for each in ["cpu", "meta"]:\n-    if each == "cuda":\n+    if each in ("cuda", "npu"):\n         run(x)',
        Severity.MEDIUM,
    ),
    Flags('+card = torch.device("npu", 0)\n+if card == "npu":\n+    run(x)'),
    Flags("+if torch.npu.is_available:\n+    run(x)"),
    Flags(' if torch.cuda.is_available():\n-    card = "cuda"\n+    card = "npu"\n     run(card)'),
    Allows('+card = torch.device("npu", 0)\n+if card.type == "npu":\n+    run(x)'),
]
