import ast
import re
from collections.abc import Iterator

from torchgraft.report.findings import Severity
from torchgraft.review.behaviour.loaded_file import Key
from torchgraft.review.check import Allows, Flags, Message, Remark, check
from torchgraft.review.comparison import TracedTest
from torchgraft.review.skip_conditions import questions, skipped_anew, skips_of
from torchgraft.review.subject import Subject
from torchgraft.source.syntax import DefinitionNode, last_name

NOWHERE = Message(
    Severity.HIGH,
    (
        "With `{gate}`, the test is skipped on every machine.",
        "有了 `{gate}`，该测试在所有机器上都会被跳过。",
    ),
    ("Always: it no longer runs anywhere.", "总是发生：它不再在任何地方运行。"),
)
NOT_ON_CUDA = Message(
    Severity.HIGH,
    (
        "`{gate}` now skips the test on CUDA, where it ran.",
        "`{gate}` 现在会在 CUDA 上跳过该测试，而它原先在那里运行。",
    ),
    ("On a machine with CUDA.", "在有 CUDA 的机器上。"),
)
CPU_COPY = Message(
    Severity.MEDIUM,
    (
        "`{gate}` asks what the machine has, so it also skips the test's copy for the CPU.",
        "`{gate}` 判断的是机器上有什么设备，因此该测试的 CPU 版本也会被跳过。",
    ),
    ("On a machine with the {device.label}.", "在有 {device.label} 的机器上。"),
)
NOT_ON_THE_CPU = Message(
    Severity.MEDIUM,
    (
        "With `{code}`, the test no longer runs on the CPU.",
        "有了 `{code}`，该测试不再在 CPU 上运行。",
    ),
    ("Always: no report shows that it is missing.", "总是发生：任何报告都不会显示它缺失。"),
)
FOR_GOOD = Message(
    Severity.HIGH,
    (
        "A skip with a condition becomes `{code}`, which has none.",
        "带条件的跳过被改成了无条件的 `{code}`。",
    ),
    NOWHERE.when,
)
MORE_OFTEN = Message(
    Severity.MEDIUM,
    (
        "`{code}` skips the test wherever it was skipped before, and in more cases.",
        "`{code}` 除了原先会跳过的情形，还会在更多情形下跳过该测试。",
    ),
    ("It depends on `{asked}`.", "取决于 `{asked}`。"),
)
_IS_PRESENT = re.compile(r"is_available|^(\w+\.)*(TEST|HAS|RUN)_")


def _gate(now: TracedTest) -> ast.AST | None:
    """Returns the condition that skips a test. A plain `skip` is for another check."""
    gate = now.trace.skipped_by
    is_plain = last_name(gate) in ("skip", "skipTest") or isinstance(gate, ast.Raise)
    return None if is_plain else getattr(gate, "test", gate)


def _wider(subject: Subject, key: Key) -> Iterator[Remark]:
    behaviour = subject.behaviour
    on_cuda = behaviour.after(behaviour.cuda, key)
    gate = _gate(on_cuda) if on_cuda else None
    if gate and behaviour.ran(behaviour.cuda, key):
        text = subject.file.excerpt(gate)
        # A change for one vendor may give up CUDA, unless it names CUDA as one of its devices.
        is_for_all = behaviour.is_neutral and "privateuse" not in text.lower()
        is_meant_for_cuda = is_for_all or subject.vocabulary.cuda_word.search(text)
        if not (behaviour.runs(behaviour.target, key) or behaviour.runs(behaviour.cpu, key)):
            yield NOWHERE.at(gate, gate=text).about(key)
        elif is_meant_for_cuda and "CPU" not in text and "skipCUDA" not in text:
            yield NOT_ON_CUDA.at(gate, gate=text).about(key)


def _cpu_copy(subject: Subject, key: Key) -> Iterator[Remark]:
    behaviour = subject.behaviour
    module = behaviour.loaded(subject.new, behaviour.target)
    for case in (each for each in module.cases.get(key, ()) if each.device_type == "cpu"):
        gate = module.trace(case).skipped_by
        is_new = gate and subject.new.touches(gate) and not isinstance(gate, ast.If)
        if gate and is_new and behaviour.runs(behaviour.cpu, key):
            yield CPU_COPY.at(gate, gate=gate).about(key)


def _fewer_copies(subject: Subject, key: Key) -> Iterator[Remark]:
    """Reports a changed `instantiate_device_type_tests` that leaves a test out where it ran."""
    behaviour = subject.behaviour
    cases = behaviour.loaded(subject.new, behaviour.target).cases.get(key)
    call = cases[0].generated_by if cases else None
    if not (call and subject.new.touches(call.node)):
        return
    machines = (behaviour.target, behaviour.cuda, behaviour.cpu)
    if not any(behaviour.runs(each, key) for each in machines):
        if any(behaviour.ran(each, key) for each in machines):
            yield NOWHERE.at(call.node, gate=call.node).about(key)
    elif behaviour.is_neutral and not behaviour.after(behaviour.cpu, key):
        trace = seen.trace if (seen := behaviour.ran(behaviour.cpu, key)) else None
        if trace and trace.assertions and not (trace.may_be_skipped or trace.events):
            yield NOT_ON_THE_CPU.at(call.node).about(key)


def _lacks_the_device(subject: Subject, answers: dict[str, bool]) -> bool:
    """Whether these are the answers of a machine without the accelerator, where the test cannot run."""
    absent = (question for question, is_so in answers.items() if not is_so)
    return any(_IS_PRESENT.search(q) and subject.behaviour.names_the_target(q) for q in absent)


def _edited_skip(subject: Subject, old: DefinitionNode, new: DefinitionNode) -> Iterator[Remark]:
    """Reports a skip that is made wider. One that is added has a reason of its own, and another check."""
    before, after = skips_of(old), skips_of(new)
    changed = [skip for skip in after if subject.new.touches(skip.node)]
    if not (changed and len(after) <= len(before) and (anew := skipped_anew(before, after))):
        return
    known = {question for skip in before for question in questions(skip.when)}
    if always := next((skip for skip in changed if not questions(skip.when)), None):
        yield FOR_GOOD.at(always.node)
    elif not all(_lacks_the_device(subject, answers) for answers in anew):
        asked = questions(changed[0].when)
        differing = sorted(asked - known or known - asked or asked)
        yield MORE_OFTEN.at(changed[0].node, asked=differing[0][:60])


@check("wider-skip", needs_whole_file=True, yields_to=("misused-decorator", "lost-tests"))
def wider_skip(subject: Subject) -> Iterator[Remark]:
    """A changed gate skips the test on more machines than it was meant to, or than it did."""
    for key in subject.behaviour.keys if subject.old else ():
        yield from _fewer_copies(subject, key)
        if subject.behaviour.has_changed_gate(key):
            yield from _wider(subject, key)
            yield from _cpu_copy(subject, key)
    for before, after in subject.edited_definitions():
        yield from _edited_skip(subject, before, after)


_GENERIC = (
    " class TestC(TestCase):\n     def test_a(self, device):\n{}         run(x)\n"
    " instantiate_device_type_tests(TestC, globals(), allow_xpu=True)"
)
_OPENED = '-        if self.device_type != "cuda":\n+        if {}:\n             self.skipTest("other")\n'
_SKIP = '-@unittest.skipIf(x, "absent")\n+@unittest.{}\n def test_a(): ...'
EXAMPLES = [
    Flags(
        " class TestC(TestCase):\n     def test_a(self, device):\n         assert run(device)\n"
        "-instantiate_device_type_tests(TestC, globals())\n"
        '+instantiate_device_type_tests(TestC, globals(), except_for="cpu", allow_xpu=True, allow_mps=True)\n'
        " def test_b(): ...",
        Severity.MEDIUM,
    ),
    Flags(
        _GENERIC.format(_OPENED.format('self.device_type != "cuda" or self.device_type != "npu"'))
    ),
    Flags(_SKIP.format('skip("breaks")')),
    Flags(_SKIP.format('skipIf(x or y, "absent")'), Severity.MEDIUM),
    Allows(
        ' from helpers import onlyCUDA, skipCPUIf\n+on_a_device = skipCPUIf(True, "needs one")\n'
        " class TestC(TestCase):\n-    @onlyCUDA\n+    @on_a_device\n"
        "     def test_a(self, device):\n         run(device)\n"
        " instantiate_device_type_tests(TestC, globals(), allow_xpu=True)"
    ),
    Allows(_SKIP.format('skipIf(x or not torch.npu.is_available(), "absent")')),
    Allows(_GENERIC.format(_OPENED.format('self.device_type not in ("cuda", "npu")'))),
]
