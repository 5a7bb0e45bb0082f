import ast
import re
from collections.abc import Iterator

from torchgraft.review.check import Allows, Flags, Message, Remark, check
from torchgraft.review.subject import Subject, puts_on_cuda
from torchgraft.source.file import keyword, last_name, string

LEFT_BEHIND = Message(
    "high",
    (
        "The tensors have left CUDA, but `{code}` still means it.",
        "张量已不在 CUDA 上，但 `{code}` 仍指向 CUDA。",
    ),
    (
        "On the accelerator it raises, is false, or does nothing.",
        "在加速器上它会报错、为假或不起作用。",
    ),
)
ON_THE_CPU = Message(
    "high",
    (
        "The move to CUDA is gone, and none took its place.",
        "搬移到 CUDA 的代码被删除，且没有替代。",
    ),
    (
        "Always: the test passes on the CPU, and says nothing about the device.",
        "总是发生：测试在 CPU 上通过，与设备无关。",
    ),
)
_ANY_DEVICE = re.compile(r"(?i)cuda|npu\b|npu_|_npu|\bnpu|xpu|gpu|\bdev|_dev|accelerator|\.to\(")


def _means_cuda(node: ast.AST, subject: Subject) -> bool:
    if not isinstance(node, ast.Call):
        return False
    name, first = subject.file.qualified(node.func), node.args[0] if node.args else None
    if last_name(node) == "assertTrue":
        return isinstance(first, ast.Attribute) and first.attr == "is_cuda"
    if last_name(node) == "autocast":
        named = keyword(node, "device_type")
        return "cuda" in (string(named.value if named else first), *name.split("."))
    return name == "torch.cuda.synchronize"


@check("half-moved", needs_whole_file=True)
def half_moved(subject: Subject) -> Iterator[Remark]:
    """A test's tensors leave CUDA, but a CUDA call stays behind, or no device takes its place."""
    if subject.redirects_cuda or subject.file.path.startswith("torch/"):
        return
    new, file = subject.new, subject.file
    for pair, old, before, after in subject.both():
        placed = list(filter(puts_on_cuda, old.nodes(before))) if pair.is_test else []
        if not placed or any(map(puts_on_cuda, new.nodes(after))) or new.conditions.is_gated(after):
            continue
        body = "\n".join(map(file.text, after.body))
        if not _ANY_DEVICE.search(body) and b"set_default_device" not in file.data:
            yield ON_THE_CPU.at(placed[0], old=True)
        # Where a gate went too, gate-mismatch tells of the calls that raise.
        elif any(map(subject.names_accelerator, new.nodes(after))):
            left = (n for n in new.nodes(after) if _means_cuda(n, subject))
            told = old.conditions.is_gated(before)
            for node in left:
                if not new.conditions.guard(node) and not (
                    told and last_name(node) == "synchronize"
                ):
                    yield LEFT_BEHIND.at(node, code=file.excerpt(node))
                    break


EXAMPLES = [
    Flags("-x = torch.ones(2).cuda()\n+x = torch.ones(2).npu()\n self.assertTrue(x.is_cuda)"),
    Flags("-x = torch.ones(2).cuda()\n+x = torch.ones(2).npu()\n torch.cuda.synchronize()"),
    Flags('-x = torch.ones(2, device="cuda")\n+x = torch.ones(2)\n run(x)'),
    Allows(
        "-x = torch.ones(2).cuda()\n+x = torch.ones(2).npu()\n if x.is_cuda:\n     torch.cuda.synchronize()"
    ),
]
