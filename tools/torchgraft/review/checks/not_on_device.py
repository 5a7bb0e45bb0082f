import ast
import re
from collections.abc import Iterator

from torchgraft.report.findings import Severity
from torchgraft.review.behaviour.loaded_file import Key
from torchgraft.review.behaviour.trace import Machine
from torchgraft.review.check import Allows, Flags, Message, Remark, check
from torchgraft.review.comparison import Comparison, TracedTest
from torchgraft.review.subject import Subject
from torchgraft.source.syntax import statements

_NEVER_RUNS = (
    "With the {device.label}, the test never runs.",
    "在 {device.label} 上，该测试永远不会运行。",
)
SKIPPED = Message(
    Severity.HIGH,
    (
        "The test is adapted, but `{gate}` still skips it on the {device.label}.",
        "测试已适配，但 `{gate}` 仍会在 {device.label} 上跳过它。",
    ),
    _NEVER_RUNS,
)
NOT_MADE = Message(
    Severity.HIGH,
    (
        "`{code}` makes no test for the {device.label}.{hint}",
        "`{code}` 不会为 {device.label} 生成测试。{hint}",
    ),
    _NEVER_RUNS,
)
NOT_DEFINED = Message(
    Severity.HIGH,
    (
        "The test is adapted, but is not defined on the {device.label}.",
        "测试已适配，但在 {device.label} 上不会被定义。",
    ),
    _NEVER_RUNS,
)
ON_THE_CPU = Message(
    Severity.HIGH,
    (
        "The test used {was}, but on the {device.label} all its tensors stay on the CPU.",
        "该测试原先使用 {was}，但在 {device.label} 上其所有张量都留在 CPU。",
    ),
    (
        "With the {device.label} it passes, and says nothing about the device.",
        "在 {device.label} 上它会通过，但与设备无关。",
    ),
)
NO_SCRIPT = Message(
    Severity.MEDIUM,
    (
        "On the {device.label}, `{gate}` is false, so the file runs no test.",
        "在 {device.label} 上 `{gate}` 为假，因此该文件不会运行任何测试。",
    ),
    (
        "When it is run with the {device.label}, as upstream's runner runs it.",
        "在 {device.label} 上按上游测试入口的方式运行它时。",
    ),
)


def _is_class_adapted(subject: Subject, now: TracedTest) -> bool:
    """Whether a helper or the set-up of the test's class is changed to name the target."""
    owner, behaviour = now.case.owner, subject.behaviour
    members = owner.node.body if owner and owner.scope.file is subject.file and subject.old else []
    helpers = (each for each in members if not getattr(each, "name", "").startswith("test"))
    return any(behaviour.names_the_target(behaviour.changed_text(each)) for each in helpers)


def _skipped(subject: Subject, key: Key, now: TracedTest) -> Iterator[Remark]:
    behaviour, gate = subject.behaviour, now.trace.skipped_by
    assert gate
    condition = gate.test if isinstance(gate, ast.If) else gate
    text, mention = subject.file.excerpt(condition), subject.targets[0].mention
    # A gate that skips on CUDA too, or that names the target, is there on purpose.
    on_cuda = behaviour.after(behaviour.cuda, key)
    is_named = mention.search(text) or "privateuse" in text.lower()
    if is_named or (on_cuda and on_cuda.trace.skipped_by is gate):
        return
    is_added = subject.old and subject.new.touches(gate) and text not in subject.old.changed_text
    if is_added and not behaviour.names_the_target(text):
        return
    is_own = behaviour.is_adapted(now.case)
    # Where a whole class is opened, some of its tests may well keep a gate of their own.
    of_class = now.case.owner.node.decorator_list if now.case.owner else []
    is_of_the_class = gate in of_class and (
        any(map(subject.new.touches, of_class)) or _is_class_adapted(subject, now)
    )
    is_for_target = subject.old or mention.search(subject.file.text(now.case.function.node))
    if (is_own or is_of_the_class) and is_for_target and "CPU" not in text:
        yield SKIPPED.at(condition, gate=text).about(key)


def _not_made(subject: Subject, key: Key) -> Iterator[Remark]:
    behaviour = subject.behaviour
    machines = (behaviour.target, behaviour.cuda)
    cases = [case for m in machines for case in behaviour.loaded(subject.new, m).cases.get(key, ())]
    case, target = cases[-1], subject.targets[0]
    call = case.generated_by
    listed = repr(call.get(3, "only_for", default="")) if call else ""
    is_listed = f"'{target.device_type}" in listed or "privateuse" in listed
    if not (behaviour.is_opened(case) or is_listed) or not (subject.old or is_listed):
        return
    if not call and case.function.owner is case.owner:
        yield NOT_DEFINED.at(case.function.node).about(key)
    elif call and (case.device_type != "cpu" or is_listed):
        lacks_argument = target.allow_argument and target.allow_argument not in call.options
        hint = f" It lacks `{target.allow_argument}=True`." if lacks_argument else ""
        yield NOT_MADE.at(call.node, hint=hint).about(key)


def _device_before(behaviour: Comparison, key: Key, now: TracedTest) -> Machine | None:
    """Returns the machine whose device the test used before, if it should use the target."""
    on_target = behaviour.ran(behaviour.target, key)
    if on_target and on_target.uses_device:
        return behaviour.target
    was_kept_off = not on_target or on_target.trace.events
    is_due = behaviour.is_adapted(now.case) or was_kept_off
    on_cuda = behaviour.ran(behaviour.cuda, key) if is_due else None
    return behaviour.cuda if on_cuda and on_cuda.uses_device else None


def _on_the_cpu(subject: Subject, key: Key, now: TracedTest) -> Iterator[Remark]:
    trace, node = now.trace, now.case.function.node
    is_sure = trace.is_complete and not (
        now.uses_device or trace.may_use_any_device or trace.events
    )
    is_due = now.case.function.scope.file is subject.file and (
        subject.behaviour.is_adapted(now.case) or not trace.may_be_skipped
    )
    if is_sure and is_due and (was := _device_before(subject.behaviour, key, now)):
        yield ON_THE_CPU.at(node, was=was.label).about(key)


def _makes_tests(subject: Subject, block: ast.If) -> bool:
    return bool(re.search(r"(?m)^ *class |_tests\(", subject.file.text(block)))


def _closed_file(subject: Subject) -> Iterator[Remark]:
    """Reports a gate around all of the file's tests, or around the call that runs them."""
    behaviour, body = subject.behaviour, subject.file.tree.body
    module = behaviour.loaded(subject.new, behaviour.target)
    if (module.effects.runs_tests and module.cases) or not (
        subject.old and behaviour.names_the_target(subject.new.changed_text)
    ):
        return
    on_cuda = behaviour.loaded(subject.new, behaviour.cuda)
    if on_cuda.effects.runs_tests and not module.effects.runs_tests:
        body = body[-1:]
    elif module.cases:
        return
    blocks = (each for each in statements(body) if isinstance(each, ast.If))
    for gate in (each.test for each in blocks if _makes_tests(subject, each)):
        if module.import_trace.is_never_met(gate) and on_cuda.import_trace.may_be_met(gate):
            yield NO_SCRIPT.at(gate, gate=gate)
            return


@check(
    "not-on-device",
    needs_whole_file=True,
    fails_when_run=True,
    yields_to=(
        "gate-mismatch",
        "half-moved",
        "lost-tests",
        "silent-skip",
        "wider-skip",
        "constant-condition",
    ),
)
def not_on_device(subject: Subject) -> Iterator[Remark]:
    """An adapted test does not reach the accelerator: it is skipped, not generated, or stays on the CPU."""
    behaviour = subject.behaviour
    for key in behaviour.keys:
        if not (now := behaviour.after(behaviour.target, key)):
            yield from _not_made(subject, key)
        elif now.runs:
            yield from _on_the_cpu(subject, key, now)
        elif behaviour.is_opened(now.case) or _is_class_adapted(subject, now):
            yield from _skipped(subject, key, now)
    yield from _closed_file(subject)


_CLASS = " class TestC(TestCase):\n"
_BODY = '     def test_a(self):\n-        run(torch.ones(2, device="cuda"))\n+        run(torch.ones(2, device={}))'
EXAMPLES = [
    Flags(
        f" @requires_cuda\n{_CLASS}     def make(self):\n-        return x.cuda()\n+        return x.npu()\n"
        "     def test_a(self):\n         run(self.make())"
    ),
    Flags(
        " from torch.testing._internal.common_cuda import SM80OrLater\n"
        f'{_CLASS}-    @requires_cuda\n     @unittest.skipIf(not SM80OrLater, "old")\n'
        + _BODY.format('"npu"')
    ),
    Flags(
        f"{_CLASS}-    @requires_cuda\n"
        + _BODY.format('"cuda" if torch.cuda.is_available() else "cpu"')
    ),
    Allows(
        f'{_CLASS}-    @requires_cuda\n+    @unittest.skipUnless(torch.npu.is_available(), "absent")\n'
        + _BODY.format('"npu"')
    ),
]
