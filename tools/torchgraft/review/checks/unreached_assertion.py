import ast
from collections import Counter
from collections.abc import Iterator

from torchgraft.report.findings import Severity
from torchgraft.review.behaviour.loaded_file import Key
from torchgraft.review.check import Allows, Flags, Message, Remark, check
from torchgraft.review.comparison import TracedTest
from torchgraft.review.side import Side
from torchgraft.review.subject import Subject

_PASSES = (
    "With the {device.label}, the test passes without it.",
    "在 {device.label} 上，测试不执行它也会通过。",
)
LOST = Message(
    Severity.HIGH,
    (
        "The test now passes over the assertion `{code}`, which it reached before.",
        "该测试原先会执行到断言 `{code}`，现在不会了。",
    ),
    _PASSES,
)
NONE_LEFT = Message(
    Severity.HIGH,
    (
        "On the {device.label} the test reaches none of its assertions, such as `{code}`.",
        "在 {device.label} 上，该测试不会执行到任何断言（如 `{code}`）。",
    ),
    _PASSES,
)


def _guards(side: Side, assertion: ast.AST) -> Iterator[tuple[ast.If, bool]]:
    """Yields each `if` around an assertion, with the value of its condition that avoids it."""
    if function := side.function_around(assertion):
        side.nodes(function)  # which notes the parents
    for parent in side.file.ancestors(node := assertion):
        if isinstance(parent, ast.If) and node is not parent.test:
            yield parent, node not in parent.body
        node = parent


def _is_about_devices(side: Side, condition: ast.expr) -> bool:
    text = side.file.text(condition)
    return side.file.vocabulary.names_a_device(text) or "accel" in text.lower() or "device" in text


def _passed_over(side: Side, seen: TracedTest, assertion: ast.AST) -> int:
    """Counts how often the test avoids an assertion.

    A branch for the device is no loss, if the other one asserts too.
    """
    return sum(
        seen.trace.conditions.get(guard.test, Counter())[value]
        for guard, value in _guards(side, assertion)
        if not (guard.orelse and _is_about_devices(side, guard.test))
        and "cpu" not in side.file.text(guard.test).lower()
    )


def _asked(seen: TracedTest, guard: ast.If) -> tuple[int, int]:
    """Counts how often a condition was evaluated, and how often with no answer.

    Its answers can be compared with earlier ones only if both counts are as before.
    """
    answers = seen.trace.conditions.get(guard.test, Counter())
    return answers.total(), answers[None]


def _same_assertions(subject: Subject, old: Side, was: ast.AST) -> list[ast.AST]:
    """Returns the nodes with an old assertion's text, in its function after the change."""
    name = old.file.definitions.function_at(old.file.line_of(was))
    function = subject.new.functions.get(name or "")
    alike = subject.new.find(type(was), function) if function else []
    return [each for each in alike if subject.file.text(each) == old.file.text(was)]


def _switched_off(
    subject: Subject, old: Side, before: TracedTest, now: TracedTest
) -> Iterator[ast.AST]:
    """Yields the unchanged assertions that are avoided more often. Edited ones have other checks."""
    for was in sorted(before.trace.assertions, key=old.file.start):
        same = _same_assertions(subject, old, was) if any(_guards(old, was)) else []
        if len(same) != 1:
            continue
        is_rarer = _passed_over(subject.new, now, same[0]) > _passed_over(old, before, was)
        guards = zip(_guards(subject.new, same[0]), _guards(old, was), strict=False)
        if is_rarer and all(_asked(now, a) == _asked(before, b) for (a, _), (b, _) in guards):
            yield same[0]


def _dead(subject: Subject, old: Side, key: Key) -> Iterator[ast.AST]:
    """Yields the assertions that some machine may have reached, and that none reaches any more."""
    behaviour = subject.behaviour
    before, now = behaviour.ran(behaviour.target, key), behaviour.runs(behaviour.target, key)
    if not (before and now and len(now.trace.assertions) < len(before.trace.assertions)):
        return
    machines = (behaviour.target, behaviour.cuda, behaviour.cpu)
    traces = [seen.trace for machine in machines if (seen := behaviour.runs(machine, key))]
    if not all(trace.is_complete for trace in traces):
        return
    reached = {subject.file.text(node) for trace in traces for node in trace.assertions}
    for was in sorted(before.trace.assertions, key=old.file.start):
        if old.file.text(was) not in reached:
            yield from _same_assertions(subject, old, was)


def _unreached(subject: Subject, key: Key, now: TracedTest) -> Iterator[Remark]:
    behaviour = subject.behaviour
    before = behaviour.ran(behaviour.target, key)
    if subject.old and before:
        for node in _switched_off(subject, subject.old, before, now):
            yield LOST.at(node).about(key)
            return
    if now.trace.assertions or not now.trace.is_complete:
        return
    on_cuda = behaviour.runs(behaviour.cuda, key)
    is_opened = behaviour.is_adapted(now.case) or not (now.trace.may_be_skipped or before)
    if on_cuda and on_cuda.trace.assertions and is_opened:
        yield NONE_LEFT.at(min(on_cuda.trace.assertions, key=subject.file.start)).about(key)


@check(
    "unreached-assertion",
    needs_whole_file=True,
    yields_to=(
        "bypassed-assertion",
        "constant-condition",
        "device-comparison",
        "weakened-assertion",
        "removed-assertion",
    ),
)
def unreached_assertion(subject: Subject) -> Iterator[Remark]:
    """An assertion is still written, but an argument or a condition keeps the test from it."""
    for key, now in subject.behaviour.running():
        takes_a_branch = any(set(values) != {None} for values in now.trace.conditions.values())
        is_due = subject.old or subject.behaviour.is_adapted(now.case)
        if subject.old and (dead := next(_dead(subject, subject.old, key), None)):
            yield LOST.at(dead).about(key)
        elif takes_a_branch and is_due and not now.trace.events:
            yield from _unreached(subject, key, now)


EXAMPLES = [
    Flags("-if y:\n+if False:\n     assert run(x)"),
    Flags(
        " def compare(y, strict=True):\n     if strict:\n         assert y == x\n"
        " def test_a():\n-    compare(run(x))\n+    compare(run(x), strict=False)"
    ),
    Flags(
        ' def test_a():\n-    y = torch.ones(2, device="cuda")\n+    y = torch.ones(2, device="npu")\n'
        "     if y.is_cuda:\n         assert run(y)"
    ),
    Allows(
        '-y = torch.ones(2, device="cuda")\n+y = torch.ones(2, device="npu")\n'
        ' if y.device.type != "cpu":\n     assert run(y)'
    ),
]
