import ast
import re
from collections.abc import Iterator

from torchgraft.backends.vocabulary import CUDA
from torchgraft.report.findings import Severity
from torchgraft.review.check import Allows, Flags, Message, Remark, check
from torchgraft.review.device_spelling import puts_on_cuda
from torchgraft.review.side import Side
from torchgraft.review.subject import Subject
from torchgraft.source.syntax import Function, argument, last_name, string

LEFT_BEHIND = Message(
    Severity.HIGH,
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
    Severity.HIGH,
    (
        "The move to CUDA is gone, and none took its place.",
        "搬移到 CUDA 的代码被删除，且没有替代。",
    ),
    (
        "Always: the test passes on the CPU, and says nothing about the device.",
        "总是发生：测试在 CPU 上通过，与设备无关。",
    ),
)
NO_WAIT = Message(
    Severity.MEDIUM,
    (
        "`{code}` is deleted, and nothing waits for the device in its place.",
        "`{code}` 被删除了，且没有其他代码代替它等待设备。",
    ),
    (
        "On an accelerator, the test may read a result too early.",
        "在加速器上，测试可能过早读取结果。",
    ),
)
_WAITS = re.compile(r"synchronize|wait_stream|wait_event")
_ANY_DEVICE = re.compile(r"(?i)^dev|_dev|accelerator|^to$")


def _means_cuda(node: ast.AST, subject: Subject) -> bool:
    if not isinstance(node, ast.Call):
        return False
    cuda = subject.vocabulary.cuda
    name = subject.file.qualified(node.func)
    first = node.args[0] if node.args else None
    if last_name(node) == "assertTrue":
        return isinstance(first, ast.Attribute) and first.attr == cuda.tensor_attribute
    if last_name(node) == "autocast":
        return CUDA in (string(argument(node, "device_type", 0)), *name.split("."))
    return name == f"{cuda.module}.synchronize"


def _sets_default_device(subject: Subject) -> bool:
    scopes, name = subject.file.scopes, "set_default_device"
    return bool(scopes.callers({name})) or name in map(last_name, scopes.on_import())


def _may_use_a_device(subject: Subject, test: Function) -> bool:
    """Whether a value of the test is on a device, or its body names one in any way."""
    body = [node for node in subject.new.nodes(test) if getattr(node, "lineno", 0) > test.lineno]
    for node in body:
        word = string(node) or last_name(node) or getattr(node, "arg", None) or ""
        if _ANY_DEVICE.search(word) or subject.vocabulary.names_a_device(word):
            return True
    if any(subject.new.is_on_accelerator(test, node) for node in body):
        return True
    return _sets_default_device(subject)


def _left_behind(subject: Subject, after: Function, was_gated: bool) -> Iterator[Remark]:
    # Where a gate went too, gate-mismatch reports the calls that raise.
    for node in subject.new.nodes(after):
        if not _means_cuda(node, subject) or (was_gated and last_name(node) == "synchronize"):
            continue
        if not subject.conditions(subject.new).guard(node):
            yield LEFT_BEHIND.at(node)
            return


def _lost_wait(subject: Subject, old: Side, before: Function, after: Function) -> Iterator[Remark]:
    gone = [e for e in old.find_changed(ast.Call, before) if _WAITS.fullmatch(last_name(e))]
    text = subject.file.text(after) if gone else ""
    still_waits = re.search(r"(?<!a)sync|wait_(stream|event)", text)
    if re.search(r"(?i)non_blocking=True|stream|time", text) and not still_waits:
        yield NO_WAIT.at(gone[0], old=True, code=old.file.excerpt(gone[0]))


@check("half-moved", needs_whole_file=True)
def half_moved(subject: Subject) -> Iterator[Remark]:
    """A test's tensors leave CUDA, but a CUDA call stays behind, or no device takes its place."""
    if subject.may_redirect_cuda:
        return
    new = subject.new
    for pair, old, before, after in subject.both():
        yield from _lost_wait(subject, old, before, after)
        old_move = next(filter(puts_on_cuda, old.nodes(before)), None) if pair.is_test else None
        if not old_move or any(map(puts_on_cuda, new.nodes(after))):
            continue
        if subject.conditions(new).is_gated(after):
            continue
        if not _may_use_a_device(subject, after):
            yield ON_THE_CPU.at(old_move, old=True)
        elif any(map(subject.names_accelerator, new.nodes(after))):
            yield from _left_behind(subject, after, subject.conditions(old).is_gated(before))


EXAMPLES = [
    Flags(" y.copy_(x, non_blocking=True)\n-torch.cuda.synchronize()\n run(y)", Severity.MEDIUM),
    Flags("-x = torch.ones(2).cuda()\n+x = torch.ones(2).npu()\n self.assertTrue(x.is_cuda)"),
    Flags("-x = torch.ones(2).cuda()\n+x = torch.ones(2).npu()\n torch.cuda.synchronize()"),
    Flags('-x = torch.ones(2, device="cuda")\n+x = torch.ones(2)\n run(x)'),
    Allows("-torch.cuda.current_stream().wait_event(x)\n+torch.npu.current_stream().wait_event(x)"),
    Allows(
        "+def make():\n+    return torch.ones(2).npu()\n"
        " def test_a():\n-    run(torch.ones(2).cuda())\n+    run(make())"
    ),
    Allows(
        "-x = torch.ones(2).cuda()\n+x = torch.ones(2).npu()\n if x.is_cuda:\n     torch.cuda.synchronize()"
    ),
]
