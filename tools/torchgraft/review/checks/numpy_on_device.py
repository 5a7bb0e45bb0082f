import ast
from collections.abc import Iterator

from torchgraft.report.findings import Severity
from torchgraft.review.behaviour.trace import EventKind
from torchgraft.review.check import Allows, Flags, Message, Remark, check
from torchgraft.review.subject import Subject
from torchgraft.source.edits import replace_attribute

ON_DEVICE = Message(
    Severity.HIGH,
    (
        "`{code}` hands a device tensor to NumPy.",
        "`{code}` 把设备上的张量交给了 NumPy。",
    ),
    ("On an accelerator it raises TypeError.", "在加速器上会抛出 TypeError。"),
    formerly="Line {line} hands a device tensor to NumPy.",
)


@check("numpy-on-device", fails_when_run=True)
def numpy_on_device(subject: Subject) -> Iterator[Remark]:
    """NumPy reads CPU memory only."""
    for event in subject.events_of(EventKind.CPU_ONLY):
        method = getattr(event.node, "func", None)
        if not isinstance(method, ast.Attribute) or method.attr not in (
            "numpy",
            "array",
            "asarray",
        ):
            continue
        cause, fix = subject.cause_of(event), []
        if cause is event.node and method.attr == "numpy":
            fix.append(replace_attribute(subject.file, method, "cpu().numpy"))
        yield ON_DEVICE.at(cause, *fix, safe=True, code=event.node)


EXAMPLES = [
    Allows(
        "+import numpy\n-x = torch.ones(2)\n+x = torch.ones(2).npu()\n"
        " a = x.cpu().numpy() if torch.is_tensor(x) else numpy.array(x)"
    ),
    Flags(
        "+import numpy\n-x = torch.ones(2)\n+x = torch.ones(2).npu()\n expected = numpy.array(x)"
    ),
    Flags(
        "-x = torch.ones(2)\n+x = torch.ones(2, device=device_type)\n expected = (x * 2).numpy()"
    ),
    Allows(
        "-x = torch.ones(2)\n+x = torch.ones(2, device=device_type)\n expected = x.cpu().numpy()"
    ),
]
