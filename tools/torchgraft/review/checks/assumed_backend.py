import ast
import re
from collections.abc import Iterator

from torchgraft.review.check import Allows, Flags, Message, Remark, check
from torchgraft.review.subject import Subject
from torchgraft.source.edits import append_argument
from torchgraft.source.file import last_name, string

UNCHECKED = Message(
    "low",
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
    "medium",
    (
        "The NPU is named outright, and nothing imports `torch_npu`.",
        "直接写死了 NPU，但没有任何地方导入 `torch_npu`。",
    ),
    (
        "Where torch does not load the backend itself, the device is unknown.",
        "当 torch 没有自动加载该后端时，无法识别该设备。",
    ),
)


@check("assumed-backend", needs_whole_file=True)
def assumed_backend(subject: Subject) -> Iterator[Remark]:
    """An accelerator is taken for granted.

    A file that takes its device from `torch.accelerator` need not import `torch_npu`.
    """
    file, nodes = subject.file, subject.new.changed_nodes
    for node in nodes:
        if (
            isinstance(node, ast.Call)
            and last_name(node) == "current_accelerator"
            and not (node.args or node.keywords)
        ):
            yield UNCHECKED.at(node, *append_argument(file, node, "check_available=True"))
    if not re.search(rb"(?m)^[^#\n]*(torch_npu|torch\.accelerator|privateuse1_backend)", file.data):
        named = (
            n
            for n in nodes
            if string(n) == "npu" or (isinstance(n, ast.Call) and last_name(n) == "npu")
        )
        if first := next(named, None):
            yield UNLOADED.at(first)


EXAMPLES = [
    Flags("+device = torch.accelerator.current_accelerator()", "low"),
    Allows("+device = torch.accelerator.current_accelerator(check_available=True)"),
]
