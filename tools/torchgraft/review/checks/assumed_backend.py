import ast
import re
from collections.abc import Iterator

from torchgraft.backends.accelerator import Accelerator
from torchgraft.report.findings import Severity
from torchgraft.review.check import Allows, Flags, Message, Remark, check
from torchgraft.review.subject import Subject
from torchgraft.source.edits import append_argument
from torchgraft.source.syntax import last_name, string

UNCHECKED = Message(
    Severity.LOW,
    (
        "`current_accelerator()` does not check that the device is there.",
        "`current_accelerator()` 不会检查设备是否可用。",
    ),
    (
        'With a CUDA wheel on a machine that has no GPU, it answers "cuda".',
        '在没有 GPU 的机器上使用 CUDA 版 torch 时，它会返回 "cuda"。',
    ),
)
UNLOADED = Message(
    Severity.LOW,
    (
        "The {device.label} is named outright, and nothing imports `{device.package}`.",
        "直接写死了 {device.label}，但没有任何地方导入 `{device.package}`。",
    ),
    (
        "Where torch does not load the backend itself, the device is unknown.",
        "当 torch 没有自动加载该后端时，无法识别该设备。",
    ),
)


def _unchecked_calls(subject: Subject) -> Iterator[Remark]:
    if not subject.vocabulary.release_has("current_accelerator(check_available)"):
        return
    for call in subject.new.changed_calls:
        if last_name(call) == "current_accelerator" and not (call.args or call.keywords):
            yield UNCHECKED.at(call, *append_argument(subject.file, call, "check_available=True"))


def _loads_backend(subject: Subject, package: str) -> bool:
    """Whether the file's code names the vendor's package, or asks torch for the device."""
    signs = rf"{re.escape(package)}|torch\.accelerator|privateuse1_backend"
    return re.search(rf"(?m)^[^#\n]*({signs})".encode(), subject.file.data) is not None


@check("assumed-backend", needs_whole_file=True)
def assumed_backend(subject: Subject) -> Iterator[Remark]:
    """An accelerator is taken for granted.

    A file that names a vendor's device must import the vendor's package, such as `torch_npu`.
    That is not needed if the file takes its device from `torch.accelerator`, or if the device is
    built into torch.
    """
    yield from _unchecked_calls(subject)
    first_uses: dict[Accelerator, ast.AST] = {}
    for node in subject.new.changed_nodes:
        name = last_name(node) if isinstance(node, ast.Call) else string(node)
        if name in subject.vocabulary.target_types:
            first_uses.setdefault(subject.vocabulary.accelerators[name], node)
    for target, first in first_uses.items():
        if target.package and not _loads_backend(subject, target.package):
            yield UNLOADED.at(first, device=target)


EXAMPLES = [
    Flags("+device = torch.accelerator.current_accelerator()", Severity.LOW),
    Allows("+device = torch.accelerator.current_accelerator(check_available=True)"),
]
