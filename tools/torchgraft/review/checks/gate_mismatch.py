import ast
import re
from collections.abc import Iterator
from dataclasses import replace

from torchgraft.backends.accelerator import Accelerator
from torchgraft.backends.torch_names import CALL_THAT_NEEDS_CUDA, CUDA_GATE_WORD
from torchgraft.report.findings import Severity
from torchgraft.review.behaviour.loaded_file import Key
from torchgraft.review.check import Allows, Flags, Message, Remark, check
from torchgraft.review.device_spelling import named_target, puts_on_cuda
from torchgraft.review.subject import Edited, Subject
from torchgraft.source.assertions import expects_error
from torchgraft.source.syntax import Function, bound_name, last_name

GATE_STAYED = Message(
    Severity.HIGH,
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
    Severity.HIGH,
    (
        "The test is no longer gated on CUDA, but `{code}` still needs it.",
        "测试已不再以 CUDA 为条件，但 `{code}` 仍依赖 CUDA。",
    ),
    ("On a machine without CUDA it raises.", "在没有 CUDA 的机器上会报错。"),
)
ONE_CARD = Message(
    Severity.MEDIUM,
    (
        "The test uses a second device, but its gate no longer asks for one.",
        "该测试会使用第二个设备，但其跳过条件不再要求多个设备。",
    ),
    (
        "On a machine with one {device.label} it raises.",
        "在只有一个 {device.label} 的机器上会报错。",
    ),
)
_ANY_ACCELERATOR = re.compile(r"(?i)accelerator|privateuse")


def _gate_text(subject: Subject, test: Function) -> str:
    """Returns the test's decorators, and the condition that opens its body."""
    gates = list(test.decorator_list)
    if opening := subject.conditions(subject.new).opening_gate(test):
        gates.append(opening.test)
    return " ".join(map(subject.file.text, gates))


def _bound_names(node: ast.AST, target: Accelerator) -> list[str]:
    """Returns the names that a statement defines, or that it imports from the target's vendor."""
    if isinstance(node, ast.Assign):
        parts = (part for each in node.targets for part in getattr(each, "elts", [each]))
        return list(map(last_name, parts))
    if isinstance(node, ast.FunctionDef):
        return [node.name]
    if isinstance(node, ast.ImportFrom) and node.module:
        is_vendors = node.module.partition(".")[0] == target.package
        if is_vendors or target.mention.search(node.module):
            return list(map(bound_name, node.names))
    return []


def _redefined_gates(subject: Subject, target: Accelerator) -> set[str]:
    """Returns the names of CUDA gates to which the change gives a meaning of its own."""
    statements = filter(subject.new.touches, subject.file.tree.body)
    names = (name for node in statements for name in _bound_names(node, target))
    return {n for n in names if CUDA_GATE_WORD.search(n) or subject.vocabulary.cuda_word.search(n)}


def _lets_target_pass(subject: Subject, test: Function, target: Accelerator) -> bool:
    text = _gate_text(subject, test)
    if target.mention.search(text) or _ANY_ACCELERATOR.search(text):
        return True
    opened = subject.vocabulary.gates_opened_by(subject.file.data)
    return any(name in text for name in opened | _redefined_gates(subject, target))


def _is_open(subject: Subject, edited: Edited) -> bool:
    """Whether the test is sure to run on the target, whatever the names of its gates suggest."""
    owner, _, test = edited.pair.name.rpartition(".")
    seen = subject.behaviour.runs(subject.behaviour.target, Key(owner, test))
    is_sure = seen and not (seen.trace.may_be_skipped or seen.trace.may_stop_early)
    return bool(seen and is_sure and seen.uses_device)


def _stayed_gate(subject: Subject, edited: Edited) -> Iterator[Remark]:
    _, old, before, after = edited
    body = (n for n in subject.new.find_changed(ast.expr, after) if n.lineno > after.lineno)
    adapted = next(filter(subject.names_accelerator, body), None)
    if not adapted or any(map(subject.names_accelerator, old.nodes(before))):
        return
    target = named_target(adapted, subject.vocabulary) or subject.targets[0]
    # A gate that the change adds is there on purpose.
    is_added = len(after.decorator_list) > len(before.decorator_list)
    if not (is_added or _lets_target_pass(subject, after, target) or _is_open(subject, edited)):
        yield GATE_STAYED.at(adapted)


def _stayed_body(subject: Subject, test: Function) -> Iterator[Remark]:
    file = subject.file
    if "fake" in file.text(test).lower():  # fake tensors need no device
        return
    for node in subject.new.find(ast.Call, test):
        if file.start(node) <= file.start(test):
            continue
        if not (puts_on_cuda(node) or CALL_THAT_NEEDS_CUDA.match(file.qualified(node.func))):
            continue
        if not (subject.conditions(subject.new).guard(node) or expects_error(file, node)):
            yield BODY_STAYED.at(node)
            return


def _mentions_cuda(subject: Subject, test: Function) -> bool:
    texts = map(subject.file.text, (test, *test.decorator_list))
    return any(map(subject.vocabulary.cuda_word.search, texts))


def _lost_count(subject: Subject) -> Iterator[Remark]:
    behaviour = subject.behaviour
    for key, now in behaviour.running():
        if now.trace.uses_second_card and behaviour.has_changed_gate(key):
            before = behaviour.before(replace(behaviour.cuda, cards=1), key)
            alone = behaviour.runs(replace(behaviour.target, cards=1), key)
            is_sure = alone and not alone.trace.may_be_skipped and alone.trace.uses_second_card
            if before and not before.runs and is_sure:
                yield ONE_CARD.at(now.case.function.node).about(key)


@check("gate-mismatch", needs_whole_file=True, fails_when_run=True)
def gate_mismatch(subject: Subject) -> Iterator[Remark]:
    """A CUDA gate is left on an adapted body, or the adapted gate asks for less than the body needs.

    Nothing is reported in a file that imports a vendor's redirect, such as `transfer_to_npu`,
    because CUDA's names then mean the vendor's device.
    """
    if subject.may_redirect_cuda:
        return
    yield from _lost_count(subject)
    for edited in subject.both():
        if not (edited.pair.is_test and _mentions_cuda(subject, edited.after)):
            continue
        if subject.conditions(subject.new).is_gated(edited.after):
            yield from _stayed_gate(subject, edited)
        elif subject.conditions(edited.old).is_gated(edited.before):
            yield from _stayed_body(subject, edited.after)


EXAMPLES = [
    Flags(
        '-@unittest.skipIf(torch.cuda.device_count() < 2, "one")\n'
        '+@unittest.skipUnless(torch.npu.is_available(), "no device")\n'
        ' def test_a():\n-    torch.ones(1, device="cuda:1")\n+    torch.ones(1, device="npu:1")',
        Severity.MEDIUM,
    ),
    Flags(
        ' @requires_cuda\n def test_a():\n-    torch.ones(1, device="cuda")\n+    torch.ones(1, device="npu")'
    ),
    Flags("-@requires_cuda\n def test_a():\n     torch.ones(1).cuda()"),
    Flags('-@requires_cuda\n def test_a():\n     make_tensor(2, device="cuda")'),
    Flags(
        '-@unittest.skipUnless(torch.cuda.is_available(), "no GPU")\n'
        '+@unittest.skipUnless(torch.cuda.is_available() or torch.npu.is_available(), "no device")\n'
        " def test_a():\n     torch.ones(1).cuda()"
    ),
    Allows(
        '-@requires_cuda\n+@unittest.skipUnless(torch.npu.is_available(), "no device")\n'
        " def test_a():\n-    torch.ones(1).cuda()\n+    torch.ones(1).npu()"
    ),
    Allows(
        "-@requires_cuda\n def test_a():\n     with FakeTensorMode():\n         torch.ones(1).cuda()"
    ),
    Allows(
        "+from torch_npu.contrib import transfer_to_npu\n-@requires_cuda\n def test_a():\n     torch.ones(1).cuda()"
    ),
]
