import ast
import re
from collections.abc import Iterator

from torchgraft.review.check import Allows, Flags, Message, Remark, check
from torchgraft.review.subject import Subject, puts_on_cuda
from torchgraft.source.file import Function

GATE_STAYED = Message(
    "high",
    (
        "The body now runs on the accelerator, but its CUDA gate stayed.",
        "测试体已改到加速器上运行，但 CUDA 条件仍保留。",
    ),
    (
        "On a machine without CUDA the test is skipped, so it never runs.",
        "在没有 CUDA 的机器上该测试会被跳过，永远不会运行。",
    ),
)
BODY_STAYED = Message(
    "high",
    (
        "The test is no longer gated on CUDA, but `{code}` still needs it.",
        "测试已不再以 CUDA 为条件，但 `{code}` 仍依赖 CUDA。",
    ),
    ("On a machine without CUDA it raises.", "在没有 CUDA 的机器上会报错。"),
)
_NEEDS_CUDA = re.compile(r"torch\.cuda\.(?!is_|device_count|manual_seed|empty_cache|amp|seed)\w+")


def _is_opened(subject: Subject, function: Function) -> bool:
    """The file sets, or imports from the vendor, a name that the gate goes by."""
    gates = [
        *function.decorator_list,
        *filter(None, [getattr(subject.new.conditions.opening_gate(function), "test", None)]),
    ]
    text = " ".join(subject.file.text(gate) for gate in gates)
    own = (
        node
        for node in subject.new.changed_nodes
        if isinstance(node, ast.Assign | ast.ImportFrom | ast.FunctionDef)
    )
    names = {
        name
        for node in own
        if not node.col_offset
        for name in re.findall(
            r"\w*(?:CUDA|GPU|cuda|gpu|triton)\w*",
            subject.file.text(node).partition("(")[0]
            if not isinstance(node, ast.ImportFrom)
            else subject.file.text(node) * ("npu" in (node.module or "")),
        )
    }
    return (
        bool(re.search(r"(?i)npu|accelerator|privateuse", text))
        or any(name in text for name in names)
        or (b"torch_npu.testing" in subject.file.data and "onlyCUDA" in text)
    )


def _cuda_use(subject: Subject, function: Function) -> ast.AST | None:
    file = subject.file
    for node in subject.new.nodes(function):
        if not isinstance(node, ast.Call) or file.start(node) <= file.start(function):
            continue
        if subject.new.conditions.guard(node):
            continue
        uses = puts_on_cuda(node) or _NEEDS_CUDA.match(file.qualified(node.func))
        if uses and not subject.expects_error(node):
            return node
    return None


@check("gate-mismatch", needs_whole_file=True)
def gate_mismatch(subject: Subject) -> Iterator[Remark]:
    """A CUDA gate is left on an adapted body, or a CUDA body behind an adapted gate.

    Under `transfer_to_npu`, both mean the NPU, and nothing is said.
    """
    # A helper in torch/ runs under whatever its caller has imported.
    if subject.redirects_cuda or subject.file.path.startswith("torch/"):
        return
    new = subject.new
    for pair, old, before, after in subject.both():
        if not pair.is_test or not re.search(
            "(?i)cuda|gpu",
            subject.file.text(after) + "".join(map(subject.file.text, after.decorator_list)),
        ):
            continue
        body = [
            n
            for n in new.nodes(after)
            if isinstance(n, ast.expr) and n.lineno > after.lineno and new.touches(n)
        ]
        adapted = next(filter(subject.names_accelerator, body), None)
        if new.conditions.is_gated(after):
            if (
                adapted
                and not _is_opened(subject, after)
                and not any(map(subject.names_accelerator, old.nodes(before)))
            ):
                yield GATE_STAYED.at(adapted)
        elif (
            old.conditions.is_gated(before)
            and (use := _cuda_use(subject, after))
            and "fake" not in subject.file.text(after).lower()  # fake tensors need no device
        ):
            yield BODY_STAYED.at(use, code=subject.file.excerpt(use))


EXAMPLES = [
    Flags(
        ' @requires_cuda\n def test_a():\n-    torch.ones(1, device="cuda")\n+    torch.ones(1, device="npu")'
    ),
    Flags("-@requires_cuda\n def test_a():\n     torch.ones(1).cuda()"),
    Flags('-@requires_cuda\n def test_a():\n     make_tensor(2, device="cuda")'),
    Allows(
        "-@requires_cuda\n def test_a():\n     with FakeTensorMode():\n         torch.ones(1).cuda()"
    ),
    Allows(
        "+from torch_npu.contrib import transfer_to_npu\n-@requires_cuda\n def test_a():\n     torch.ones(1).cuda()"
    ),
]
