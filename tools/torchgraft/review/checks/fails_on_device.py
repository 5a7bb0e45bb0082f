from collections.abc import Iterator
from dataclasses import replace

from torchgraft.report.findings import Severity
from torchgraft.review.behaviour.trace import EventKind
from torchgraft.review.check import Allows, Flags, Message, Remark, check, remarks_on_events
from torchgraft.review.subject import Subject

_RAISES = ("With {machine}, the test raises there.", "在 {machine} 上，测试会在此处报错。")
UNGUARDED = Message(
    Severity.MEDIUM,
    (
        "A test has lost its gate, and none for the {needs} took its place.",
        "测试的跳过条件被删除，且没有换成针对 {needs} 的条件。",
    ),
    (
        "Where there is no {needs}, it raises instead of being skipped.",
        "在没有 {needs} 的机器上，它会报错而不是被跳过。",
    ),
)
MESSAGES = {
    EventKind.ABSENT_DEVICE: Message(
        Severity.HIGH,
        (
            "`{code}` needs {needs}, but is reached on a machine that does not have it.",
            "`{code}` 需要 {needs}，但在没有它的机器上也会执行到。",
        ),
        _RAISES,
    ),
    EventKind.WRONG_FORM: Message(
        Severity.HIGH,
        (
            "`{code}` gets the device as {given}, but needs {wanted}.",
            "`{code}` 得到的设备是 {given}，但它需要的是 {wanted}。",
        ),
        _RAISES,
    ),
    EventKind.NO_SUCH_FUNCTION: Message(
        Severity.HIGH,
        (
            "`{code}` needs `{name}`, which torch does not have here.",
            "`{code}` 需要 `{name}`，但此处的 torch 并不提供它。",
        ),
        _RAISES,
    ),
    EventKind.NO_ACCELERATOR: Message(
        Severity.HIGH,
        (
            "`{code}` needs an accelerator, but is reached on a machine that has none.",
            "`{code}` 需要加速器，但在没有加速器的机器上也会执行到。",
        ),
        _RAISES,
    ),
    EventKind.NOT_GENERATED: Message(
        Severity.HIGH,
        (
            "The test needs `{needs}`, which neither its class nor `instantiate_device_type_tests` gives it.",
            "该测试需要 `{needs}`，但它的类和 `instantiate_device_type_tests` 都没有提供。",
        ),
        _RAISES,
    ),
    EventKind.CPU_ONLY: Message(
        Severity.HIGH,
        (
            "`{code}` works on CPU tensors only, and gets one of the device.",
            "`{code}` 只适用于 CPU 张量，却得到了设备上的张量。",
        ),
        _RAISES,
    ),
    EventKind.MIXED: Message(
        Severity.HIGH,
        (
            "`{code}` mixes devices: `{one}` and `{other}`.",
            "`{code}` 混用了不同设备：`{one}` 与 `{other}`。",
        ),
        _RAISES,
    ),
    EventKind.FAILS: Message(
        Severity.HIGH,
        ("The assertion `{code}` is false on this device.", "断言 `{code}` 在该设备上不成立。"),
        ("With {machine}, the test fails there.", "在 {machine} 上，测试会在此处失败。"),
    ),
}


@check(
    "fails-on-device",
    needs_whole_file=True,
    fails_when_run=True,
    yields_to=(
        "gate-mismatch",
        "half-moved",
        "mixed-devices",
        "misspelt-device",
        "device-comparison",
        "constant-condition",
        "cuda-only-call",
        "undefined-name",
        "numpy-on-device",
    ),
)
def fails_on_device(subject: Subject) -> Iterator[Remark]:
    """A test is sure to raise or to fail, on the new accelerator or on a machine that it worked on.

    It may reach a CUDA call, give a callee a form of device that the callee refuses, or assert
    what is false of its device.
    """
    for remark in remarks_on_events(subject, MESSAGES):
        is_unguarded = (
            remark.machine == "cpu" and remark.words.get("needs") == subject.targets[0].label
        )
        yield replace(remark, message=UNGUARDED) if is_unguarded else remark


_GENERIC = (
    " class TestC(TestCase):\n     def test_a(self, device):\n{}\n"
    " instantiate_device_type_tests(TestC, globals(), allow_xpu=True)"
)
_AUTOCAST = (
    '-        with torch.autocast("cuda"):\n+        with torch.autocast({}):\n             run(x)'
)
EXAMPLES = [
    Flags(
        _GENERIC.format(
            "         run(x)\n+    def test_b(self, device):\n+        self.test_a(device)"
        )
    ),
    Flags(_GENERIC.format(_AUTOCAST.format("device"))),
    Flags(
        _GENERIC.format(
            '         run(x)\n-        if self.device_type == "cuda":\n'
            '+        if self.device_type in ("cuda", "npu"):\n'
            "             run(torch.ones(2).cuda())"
        )
    ),
    Flags(
        '-y = torch.ones(2, device="cuda")\n+y = torch.ones(2, device="npu")\n self.assertEqual(y.device.type, "cuda")'
    ),
    Flags("+stream = getattr(torch, torch.accelerator.current_accelerator(True)).Stream()"),
    Allows(_GENERIC.format(_AUTOCAST.format("self.device_type"))),
]
