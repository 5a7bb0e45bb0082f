import ast
from collections.abc import Iterator

from torchgraft.report.findings import Severity
from torchgraft.review.behaviour.trace import EventKind
from torchgraft.review.check import Allows, Flags, Message, Remark, check
from torchgraft.review.subject import Subject

MIXED = Message(
    Severity.HIGH,
    (
        "`{code}` mixes devices ({places}): {origins}.",
        "`{code}` 混用了不同设备（{places}）：{origins}。",
    ),
    (
        "On an accelerator it raises: all tensors must be on one device.",
        "在加速器上会报错：所有张量必须位于同一设备。",
    ),
    formerly="`{code}` mixes devices ({places}): see lines {lines}.",
)
TOGETHER = Message(
    Severity.MEDIUM,
    (
        "`{code}` gets values from the CPU and from the device: {origins}.",
        "`{code}` 同时接收了 CPU 和设备上的值：{origins}。",
    ),
    (
        "On an accelerator it raises, if it computes with both.",
        "若它用两者一起计算，在加速器上会报错。",
    ),
    formerly="`{code}` gets values from the CPU and from the device: see lines {lines}.",
)


@check("mixed-devices", fails_when_run=True)
def mixed_devices(subject: Subject) -> Iterator[Remark]:
    """A model and its input, two operands, or a plain tensor attribute are on different devices.

    Values are followed through assignments, containers, local functions, modules, `setUp` and helpers.
    """
    messages = {EventKind.MIXED: MIXED}
    if subject.old:  # too uncertain for a file as a whole
        messages[EventKind.TOGETHER] = TOGETHER
    reported: set[ast.AST] = set()
    for kind, message in messages.items():
        for event in subject.events_of(kind):
            if reported.isdisjoint(event.origins):
                origins = dict.fromkeys(f"`{subject.file.excerpt(each)}`" for each in event.origins)
                yield message.at(
                    subject.cause_of(event),
                    code=event.node,
                    places=event.words.get("places"),
                    origins=", ".join(origins),
                )
            reported.update(event.origins)


EXAMPLES = [
    Flags(" model = nn.Linear(2, 2)\n-x = torch.ones(2)\n+x = torch.ones(2).npu()\n model(x)"),
    Flags(
        '-x = torch.ones(2, device="npu:0")\n+x = torch.ones(2, device="npu:1")\n'
        ' x + torch.ones(2, device="npu:0")'
    ),
    Flags(
        " class Model(nn.Module):\n     def __init__(self):\n         super().__init__()\n"
        "         self.scale = torch.ones(2)\n     def forward(self, x):\n         return x * self.scale\n"
        " def test_a():\n-    Model()(torch.ones(2))\n+    Model().npu()(torch.ones(2).npu())"
    ),
    Allows(
        " model = nn.Linear(2, 2)\n+model.npu()\n-model(torch.ones(2))\n+model(torch.ones(2).npu())"
    ),
    Allows(
        "-x = torch.ones(2)\n+x = torch.ones(2).npu()\n (x * torch.tensor(2.0))[torch.tensor([0])]"
    ),
]
