from collections.abc import Iterator
from dataclasses import replace

from torchgraft.report.findings import Severity
from torchgraft.review.behaviour.trace import EventKind
from torchgraft.review.check import Allows, Flags, Message, Remark, check, remarks_on_events
from torchgraft.review.subject import Subject

MESSAGES = {
    EventKind.OTHER_DEVICE: Message(
        Severity.MEDIUM,
        (
            "`{code}` acts on {what} for {serves}, but the tensors are on the {device.label}.",
            "`{code}` 作用于 {serves}（{what}），但张量位于 {device.label} 上。",
        ),
        (
            "With {machine} it has no effect on them, so the test fails or checks nothing.",
            "在 {machine} 上它对这些张量不起作用，测试会失败或什么都没检查。",
        ),
    ),
    EventKind.SHARED_DEVICE: Message(
        Severity.HIGH,
        (
            "No rank selects its own device, so `{code}` is on {card} in all ranks.",
            "各 rank 都没有选择自己的设备，因此所有 rank 中 `{code}` 都位于 {card}。",
        ),
        (
            "With {machine}, the first collective raises or hangs.",
            "在 {machine} 上，第一次集合通信会报错或卡住。",
        ),
    ),
    EventKind.CUDA_TEXT: Message(
        Severity.MEDIUM,
        (
            "The test expects the text `{text}`, but its tensors are on the {device.label}.",
            "测试期望文本 `{text}`，但其张量位于 {device.label} 上。",
        ),
        (
            "With {machine}, the real text names that device, and the test fails.",
            "在 {machine} 上，实际文本中是该设备的名称，测试会失败。",
        ),
    ),
    EventKind.CUDA_SWITCH: Message(
        Severity.MEDIUM,
        ("`{code}` sets a switch that only CUDA reads.", "`{code}` 设置的开关只对 CUDA 有效。"),
        (
            "With {machine}, the test runs with that device's own default.",
            "在 {machine} 上，测试会沿用该设备自身的默认设置。",
        ),
    ),
    EventKind.MASKED: Message(
        Severity.HIGH,
        (
            "`{code}` mixes devices, and that error satisfies `assertRaises`.",
            "`{code}` 混用了设备，而该错误恰好满足了 `assertRaises`。",
        ),
        (
            "With {machine} the test passes, without the error that it is about.",
            "在 {machine} 上测试会通过，但并未触发它要检查的错误。",
        ),
    ),
    EventKind.CANNOT_FAIL: Message(
        Severity.MEDIUM,
        (
            "`{code}` asks about CUDA alone, so it cannot fail any more.",
            "`{code}` 只针对 CUDA，因此不再可能失败。",
        ),
        (
            "With {machine} it passes, wherever the tensor is.",
            "在 {machine} 上，无论张量位于何处它都会通过。",
        ),
    ),
}


@check(
    "other-device",
    needs_whole_file=True,
    yields_to=("half-moved", "gate-mismatch", "cpu-generator"),
)
def other_device(subject: Subject) -> Iterator[Remark]:
    """Random numbers, autocast, a profiler or a collective still serve another device than the tensors'."""
    for remark in remarks_on_events(subject, MESSAGES, with_device_tensors=True):
        # Only the test as it was shows that the mixing is not its point.
        if remark.message is MESSAGES[EventKind.MASKED] and not subject.old:
            continue
        # Torch has no such switch for any accelerator, so only a vendor's patch can do better.
        if remark.message is MESSAGES[EventKind.CUDA_SWITCH] and subject.behaviour.is_neutral:
            remark = replace(remark, message=replace(remark.message, severity=Severity.LOW))
        yield remark


_MOVED = '-y = torch.ones(2, device="cuda")\n+y = torch.ones(2, device="npu")\n'
EXAMPLES = [
    Flags(
        "-y = torch.ones(2)\n+y = torch.ones(2).npu()\n"
        " with self.assertRaises(RuntimeError):\n     torch.dot(y, torch.ones(3))"
    ),
    Flags(f"{_MOVED} with torch.random.fork_rng():\n     run(y)", Severity.MEDIUM),
    Flags(f"{_MOVED} self.assertFalse(y.cpu().is_cuda)", Severity.MEDIUM),
    Flags(
        "-torch.cuda.set_device(self.rank)\n torch.distributed.init_process_group(rank=self.rank)\n"
        f"{_MOVED} torch.distributed.all_reduce(y)"
    ),
    Allows(
        f'{_MOVED}-with torch.random.fork_rng():\n+with torch.random.fork_rng(device_type="npu"):\n     run(y)'
    ),
]
