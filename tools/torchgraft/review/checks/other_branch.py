import ast
import re
from collections.abc import Iterator

from torchgraft.backends.accelerator import Accelerator
from torchgraft.report.findings import Severity
from torchgraft.review.behaviour.loaded_file import Key
from torchgraft.review.behaviour.trace import EventKind
from torchgraft.review.check import Allows, Flags, Message, Remark, check, remarks_on_events
from torchgraft.review.comparison import TracedTest
from torchgraft.review.subject import Subject
from torchgraft.source.scopes import parameters
from torchgraft.source.syntax import Function, argument, last_name
from torchgraft.source.tensors import MAKER_NAME

LEFT = Message(
    Severity.MEDIUM,
    (
        "`{condition}` still asks for CUDA, so `{code}` is left out on the {device.label}.",
        "`{condition}` 仍以 CUDA 为条件，因此在 {device.label} 上不会执行 `{code}`。",
    ),
    (
        "With the {device.label}, where the test's tensors are now.",
        "在 {device.label} 上（测试的张量现在位于其上）。",
    ),
)
ONE_VENDOR = Message(
    Severity.MEDIUM,
    (
        "Every device for which `{condition}` is false gets `{code}`, which is the {other}'s.",
        "凡是 `{condition}` 为假的设备都会得到 `{code}`，而它是 {other} 专用的。",
    ),
    (
        "With a third kind of device, such as the {device.label}.",
        "在第三种设备（如 {device.label}）上。",
    ),
)
UNUSED = Message(
    Severity.MEDIUM,
    (
        "The test now takes `device`, but makes its tensors without it.",
        "该测试现在接收 `device`，但创建张量时并未使用它。",
    ),
    (
        "Always: its copies for the CPU and for the {device.label} do the same.",
        "总是发生：其 CPU 版本与 {device.label} 版本做的事完全相同。",
    ),
)
AGAINST_ITSELF = Message(
    Severity.MEDIUM,
    (
        "A test that is about having a device has lost its gate.",
        "一个以设备为前提的测试丢失了跳过条件。",
    ),
    (
        "With no accelerator it compares the CPU with itself, or fails.",
        "没有加速器时，它会拿 CPU 与自身比较，或者失败。",
    ),
)
NOT_PORTABLE = Message(
    Severity.MEDIUM,
    (
        "`{code}` is in `torch.cuda`, but not in every device's module.",
        "`torch.cuda` 中有 `{code}`，但并非每种设备的模块都有。",
    ),
    (
        "With such a device, as the XPU is, it raises AttributeError.",
        "在这类设备（如 XPU）上会抛出 AttributeError。",
    ),
)
_AGAINST_THE_CPU = re.compile(r"assert.*(\.cpu\(\).*,|_cpu\b|\bcpu_)")
_OF_A_DEVICE = re.compile(
    r"(?i)pin_memory|is_pinned|non_blocking|seconds|elapsed|(up|off)load|transfer"
)
WITHOUT_CUDA = Message(
    Severity.MEDIUM,
    (
        "`{gate}` is for a machine with no accelerator, but asks for CUDA alone.",
        "`{gate}` 针对的是没有加速器的机器，却只判断了 CUDA。",
    ),
    (
        "With the {device.label} the test runs, although there is one.",
        "在 {device.label} 上该测试仍会运行，尽管机器上有加速器。",
    ),
)
_NO_DEVICE = re.compile(r"(?i)(without|no|absent)[ _](an? )?(device|gpu|accelerator)")
_ASKS_FOR_CUDA = re.compile(r"torch\.cuda\.is_available\(\)|(TEST|RUN)_CUDA|[\w.]+\.is_cuda")
_FOR_THE_DEVICE = re.compile(r"manual_seed|set_device|reset_peak|\.cuda\(|\.to\(|assert")


def _left_for_cuda(subject: Subject, key: Key, now: TracedTest) -> Iterator[Remark]:
    function, file = now.case.function.node, subject.file
    for node in subject.new.nodes(function) if now.case.function.scope.file is file else ():
        if not isinstance(node, ast.If) or node.orelse or not now.trace.is_never_met(node.test):
            continue
        due = (each for each in node.body if _FOR_THE_DEVICE.search(file.text(each)))
        if _ASKS_FOR_CUDA.fullmatch(file.text(node.test)) and (first := next(due, None)):
            # A branch for the target may stand beside it.
            if not re.search(rf"if .*{subject.targets[0].device_type}", file.text(function)):
                yield LEFT.at(node.test, condition=node.test, code=first).about(key)
            return


def _vendor_in(subject: Subject, text: str) -> Accelerator | None:
    for each in subject.vocabulary.targets:
        has_library = each.collectives and each.collectives in text.lower()
        if each not in subject.targets and (each.mention.search(text) or has_library):
            return each
    return None


def _one_vendor(subject: Subject) -> Iterator[Remark]:
    file = subject.file
    branches = (n for n in subject.new.changed_nodes if isinstance(n, ast.IfExp | ast.If))
    for node in (each for each in branches if each.orelse and subject.new.touches(each.test)):
        rest = node.orelse if isinstance(node, ast.IfExp) else node.orelse[0]
        asks_type = re.search(r"type\b.*(==| in )", file.text(node.test))
        is_last = not isinstance(rest, ast.IfExp | ast.If)
        if asks_type and is_last and (other := _vendor_in(subject, file.text(rest))):
            yield ONE_VENDOR.at(rest, condition=node.test, other=other.label)


def _ignores_its_device(subject: Subject, key: Key, now: TracedTest) -> bool:
    function = now.case.function.node
    earlier = subject.old.functions.get(key.dotted) if subject.old else None
    if not (earlier and now.case.generated_by and isinstance(function, Function)):
        return False
    is_new = "device" in parameters(function) and "device" not in parameters(earlier)
    use = subject.file.scopes.names_in(function) if is_new else None
    is_used = not use or "device" in use.read or "device_type" in use.own_attributes
    return not is_used and any(map(MAKER_NAME.fullmatch, use.attributes if use else ()))


def _for_no_accelerator(subject: Subject) -> Iterator[Remark]:
    """Reports a test for machines without a device, whose gate still asks about CUDA alone."""
    file, old = subject.file, subject.old
    if not (old and _ASKS_FOR_CUDA.search(old.changed_text)) or subject.may_redirect_cuda:
        return
    for name, function in subject.new.functions.items():
        for gate in (each for each in function.decorator_list if last_name(each) == "skipIf"):
            condition = argument(gate, "condition", 0)
            asks_for_cuda = condition and _ASKS_FOR_CUDA.fullmatch(file.text(condition))
            if asks_for_cuda and _NO_DEVICE.search(f"{name} {file.text(gate)}"):
                yield WITHOUT_CUDA.at(gate, gate=gate)


def _compares_cpu_with_itself(subject: Subject, key: Key, now: TracedTest) -> bool:
    behaviour, text = subject.behaviour, now.case.function.scope.file.text(now.case.function.node)
    compares = (_AGAINST_THE_CPU.search(text) and ".to(" in text) or _OF_A_DEVICE.search(text)
    if not (compares and behaviour.is_neutral and behaviour.had_a_gate(key)):
        return False
    trace = alone.trace if (alone := behaviour.runs(behaviour.cpu, key)) else None
    return bool(trace and trace.assertions and not (trace.may_be_skipped or trace.events))


def _mixes_cpu_with_itself(subject: Subject, key: Key, now: TracedTest) -> bool:
    """Whether a test of mixed devices now runs where its device is the CPU."""
    behaviour = subject.behaviour
    if not (now.trace.mixes_on_purpose and behaviour.is_neutral and behaviour.had_a_gate(key)):
        return False
    trace = alone.trace if (alone := behaviour.runs(behaviour.cpu, key)) else None
    return bool(trace and not (trace.may_be_skipped or trace.may_stop_early or trace.conditions))


@check(
    "other-branch",
    needs_whole_file=True,
    yields_to=(
        "fails-on-device",
        "unreached-assertion",
        "not-on-device",
        "constant-condition",
        "half-moved",
    ),
)
def other_branch(subject: Subject) -> Iterator[Remark]:
    """In an adapted test, the accelerator takes a way that is meant for the CPU or for another device."""
    behaviour = subject.behaviour
    for key, now in behaviour.running():
        if now.uses_device and subject.old and behaviour.is_adapted(now.case):
            yield from _left_for_cuda(subject, key, now)
            if _compares_cpu_with_itself(subject, key, now):
                yield AGAINST_ITSELF.at(now.case.function.node).about(key)
        if _mixes_cpu_with_itself(subject, key, now):
            yield AGAINST_ITSELF.at(now.case.function.node).about(key)
        if _ignores_its_device(subject, key, now):
            yield UNUSED.at(now.case.function.node).about(key)
    yield from _for_no_accelerator(subject)
    if behaviour.is_neutral:
        yield from _one_vendor(subject)
        yield from remarks_on_events(subject, {EventKind.NOT_IN_EVERY_MODULE: NOT_PORTABLE})


_MOVED = '-y = torch.ones(2, device="cuda")\n+y = torch.ones(2, device="npu")\n'
EXAMPLES = [
    Flags(
        " from torch.testing._internal.common_device_type import onlyCUDA\n"
        " class TestC(TestCase):\n-    @onlyCUDA\n     def test_a(self, device):\n"
        '         with self.assertRaisesRegex(RuntimeError, "device"):\n'
        "             torch.ones(2, device=device) + torch.ones(2)\n"
        " instantiate_device_type_tests(TestC, globals(), allow_xpu=True)",
        Severity.MEDIUM,
    ),
    Flags(
        f"{_MOVED} assert run(y)\n if torch.cuda.is_available():\n     assert f(y)", Severity.MEDIUM
    ),
    Allows(
        f"{_MOVED}-if torch.cuda.is_available():\n+if torch.npu.is_available():\n     assert f(y)"
    ),
]
