import ast
import re
from collections.abc import Iterator

from torchgraft.review.check import Flags, Message, Remark, check
from torchgraft.review.subject import Subject
from torchgraft.source.file import dotted

FAKED = Message(
    "medium",
    ("`{name}` is replaced by a made-up answer.", "`{name}` 被替换成了伪造的返回值。"),
    (
        "Each test that asks takes the path of a GPU that is not there.",
        "每个查询它的测试都会走到并不存在的 GPU 的分支。",
    ),
)
ASKED = Message(
    "high",
    (
        "`{name}` is CUDA's alone, and is now asked about another device.",
        "`{name}` 是 CUDA 专有的，现在却用于其他设备。",
    ),
    (
        "On that device it raises, or gives a made-up answer.",
        "在该设备上会报错，或得到伪造的结果。",
    ),
)
_ALONE = re.compile(
    r"torch\.(cuda\.(get_device_capability|get_arch_list|CUDAGraph|_sleep|nvtx\.\w+)|backends\.cudnn\.version)"
)
_FAKEABLE = re.compile(
    r"torch\.(cuda\.\w+|version\.cuda|_C\._cuda_getCompiledVersion)|CUDA_VERSION|SM\d+OrLater"
)
_FOR_THE_DEVICE = re.compile(
    r"""["']npu|\.npu\b|is_npu|accelerator\.is_available|== device_type|!= ["']cpu"""
)


def _conditions(subject: Subject, node: ast.AST) -> Iterator[ast.AST]:
    for parent in subject.file.ancestors(node):
        if isinstance(parent, ast.BoolOp) and isinstance(parent.op, ast.And):
            yield from parent.values[: parent.values.index(node)]  # type: ignore[arg-type]
        elif isinstance(parent, ast.If | ast.IfExp) and (
            node is parent.body or (isinstance(parent, ast.If) and node in parent.body)
        ):
            yield parent.test
        node = parent


@check("cuda-only-call")
def cuda_only_call(subject: Subject) -> Iterator[Remark]:
    """A question that only CUDA can answer is now put about the accelerator, or its answer is faked."""
    file, new = subject.file, subject.new
    faked = [
        node
        for node in (new.changed_nodes if subject.old else ())
        if isinstance(node, ast.Assign)
        and isinstance(node.value, ast.Lambda | ast.Constant | ast.Tuple)
        and _FAKEABLE.fullmatch(dotted(node.targets[0]))
    ]
    if faked:
        yield FAKED.at(
            faked[0], name=", ".join(dict.fromkeys(dotted(node.targets[0]) for node in faked))
        )
    for pair in subject.pairs:
        for node in new.nodes(pair.new) if pair.new and "cud" in file.text(pair.new) else ():
            if isinstance(node, ast.Call) and _ALONE.fullmatch(name := file.qualified(node.func)):
                conditions = [(each, file.text(each)) for each in _conditions(subject, node)]
                asking = [
                    each
                    for each, text in conditions
                    if new.touches(each) and _FOR_THE_DEVICE.search(text)
                ]
                if asking and not any("cuda" in text.lower() for _, text in conditions):
                    yield ASKED.at(asking[0], name=name)


EXAMPLES = [
    Flags(
        '-new = device.startswith("cuda") and torch.cuda.get_device_capability() >= (8, 0)\n'
        '+new = device.startswith("npu") and torch.cuda.get_device_capability() >= (8, 0)'
    ),
    Flags("+torch.cuda.get_device_capability = lambda *args: (10, 0)", "medium"),
]
