import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from torchgraft.report.findings import Severity
from torchgraft.review.check import Allows, Flags, Message, Remark, check
from torchgraft.review.subject import Edited, Subject
from torchgraft.source.assertions import is_assertion
from torchgraft.source.file import SourceFile
from torchgraft.source.syntax import Function, Import, last_name, statements

_SILENT = (
    "When `{condition}` holds, the test passes without checking.",
    "当 `{condition}` 成立时，测试不做检查就会通过。",
)
RETURNS = Message(
    Severity.HIGH,
    ("A new exit comes before the assertions.", "新增的提前退出位于断言之前。"),
    _SILENT,
)
EXPLAINED = replace(RETURNS, severity=Severity.LOW)
BRANCH = Message(
    Severity.HIGH,
    (
        "Assertions that always ran are now under a condition.",
        "原本总会执行的断言现在被放到了条件之下。",
    ),
    (
        "When `{condition}` goes the other way, the test passes without them.",
        "当 `{condition}` 走向另一分支时，测试跳过这些断言并通过。",
    ),
)
SWALLOWED = Message(
    Severity.HIGH,
    (
        "A new `except` swallows what the test would have failed on.",
        "新增的 `except` 吞掉了本应使测试失败的异常。",
    ),
    ("Whenever the code in its `try` fails.", "每当 `try` 中的代码出错时。"),
)
Statement = TypeVar("Statement", bound=ast.stmt)
_ABSENCE_CHECK = re.compile(r"not .*is_available|device_count|not \w*(TEST|HAS|RUN)_")
_PRESENCE_CHECK = re.compile(r"(?!not).*is_available")


def _can_fail_or_skip(body: list[ast.stmt]) -> bool:
    nodes = (node for statement in body for node in ast.walk(statement))
    return any(
        is_assertion(node) or isinstance(node, ast.Raise) or last_name(node) == "skipTest"
        for node in nodes
    )


def _added(subject: Subject, edited: Edited, *kinds: type[Statement]) -> list[Statement]:
    """Returns the statements of a kind that start on a changed line, if there are more than before."""
    earlier = [node for node in edited.old.nodes(edited.before) if isinstance(node, kinds)]
    present = [node for node in subject.new.nodes(edited.after) if isinstance(node, kinds)]
    if len(present) <= len(earlier):
        return []
    return [node for node in present if node.lineno in (subject.new.changed or ())]


def _skips_an_assertion(file: SourceFile, jump: ast.Return | ast.Continue) -> bool:
    """Whether an assertion comes later in the function or the loop that the statement leaves."""
    leaves = Function | ast.For if isinstance(jump, ast.Continue) else Function
    block = next(each for each in file.ancestors(jump) if isinstance(each, leaves))
    return any(is_assertion(each) and file.start(each) > file.end(jump) for each in ast.walk(block))


def _asks_for_a_device(subject: Subject, condition: str) -> bool:
    """Whether the condition holds if a device is missing, so that leaving is a gate."""
    if _ABSENCE_CHECK.search(condition):
        return True
    accelerators = subject.vocabulary.accelerators.values()
    return any(f"not {flag}" in condition for each in accelerators for flag in each.gate_flags)


def _is_explained(subject: Subject, block: ast.If) -> bool:
    """Whether a branch leaves out only some cases, only for the target, and a comment says why."""
    is_narrow = isinstance(block.test, ast.BoolOp) and isinstance(block.test.op, ast.And)
    lines = map(subject.new.line_text, range(block.lineno - 1, block.lineno + 2))
    is_for_target = subject.targets[0].mention.search(subject.file.text(block.test))
    return bool(is_narrow and is_for_target) and any("#" in line for line in lines)


def _early_exits(subject: Subject, edited: Edited) -> Iterator[Remark]:
    file = subject.file
    for node in _added(subject, edited, ast.Return, ast.Continue):
        assert isinstance(node, ast.Return | ast.Continue)
        if getattr(node, "value", None) or not _skips_an_assertion(file, node):
            continue
        blocks = Function | ast.If | ast.ExceptHandler
        block = next(each for each in file.ancestors(node) if isinstance(each, blocks))
        if isinstance(block, Function):
            yield RETURNS.at(node, condition="True")
        elif isinstance(block, ast.If):
            condition = file.excerpt(block.test)
            if not (_asks_for_a_device(subject, condition) or _can_fail_or_skip(block.body)):
                message = EXPLAINED if _is_explained(subject, block) else RETURNS
                yield message.at(node, condition=condition)


def _assertion_columns(body: Sequence[ast.stmt]) -> Iterator[tuple[str, int]]:
    for node in (node for statement in body for node in ast.walk(statement)):
        if isinstance(node, ast.Call | ast.Assert) and is_assertion(node):
            yield ast.dump(node), node.col_offset


def _new_branches(subject: Subject, edited: Edited) -> Iterator[Remark]:
    for node in _added(subject, edited, ast.If):
        if _PRESENCE_CHECK.match(subject.file.excerpt(node.test)):
            continue
        was = dict(_assertion_columns([edited.before]))
        for taken, other in ((node.body, node.orelse), (node.orelse, node.body)):
            # An assertion that was there before, and that was indented less.
            is_indented = any(now > was.get(code, now) for code, now in _assertion_columns(taken))
            if is_indented and not _can_fail_or_skip(other):
                yield BRANCH.at(node.test, condition=node.test)


def _swallows(handler: ast.ExceptHandler) -> bool:
    has_fallback = any(isinstance(statement, ast.Assign) for statement in handler.body)
    return not (has_fallback or _can_fail_or_skip(handler.body))


def _wraps_old_code(block: ast.Try, before: Function) -> bool:
    old_code = set(map(ast.dump, statements(before.body)))
    return any(ast.dump(each) in old_code for each in block.body if not isinstance(each, Import))


def _new_handlers(subject: Subject, edited: Edited) -> Iterator[Remark]:
    for node in _added(subject, edited, ast.Try):
        handler = next(filter(_swallows, node.handlers), None)
        if handler and (_wraps_old_code(node, edited.before) or _can_fail_or_skip(node.body)):
            yield SWALLOWED.at(handler)
    for block in _added(subject, edited, ast.With):
        if last_name(block.items[0].context_expr) == "suppress":
            yield SWALLOWED.at(block.items[0].context_expr)


@check("bypassed-assertion")
def bypassed_assertion(subject: Subject) -> Iterator[Remark]:
    """A new branch, early return or `except` lets a test pass without its assertions."""
    for edited in subject.both():
        remarks = [*_early_exits(subject, edited), *_new_branches(subject, edited)]
        if edited.pair.is_test or any(map(is_assertion, edited.old.nodes(edited.before))):
            remarks += _new_handlers(subject, edited)
        yield from remarks[:1]


EXAMPLES = [
    Flags(
        " for y in x:\n+    if y.is_npu and not y.numel():  # no empty inputs\n+        continue\n     assert run(y)",
        Severity.LOW,
    ),
    Flags(' y = run(x)\n+if y.device.type == "npu":\n+    return\n self.assertEqual(y, x)'),
    Flags('-self.assertEqual(y, x)\n+if y.device.type != "npu":\n+    self.assertEqual(y, x)'),
    Flags(
        "-self.assertEqual(y, x)\n+try:\n+    self.assertEqual(y, x)\n+except AssertionError:\n+    pass"
    ),
    Allows("+if not torch.accelerator.is_available():\n+    return\n self.assertEqual(y, x)"),
]
