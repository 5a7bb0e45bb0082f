import ast
import re
from collections.abc import Iterator
from typing import TypeVar

from torchgraft.review.check import Allows, Flags, Message, Remark, check
from torchgraft.review.subject import Side, Subject, is_assertion
from torchgraft.source.file import Function, last_name, statements

_SILENT = (
    "When `{condition}` holds, the test passes without checking.",
    "当 `{condition}` 成立时，测试不做检查就会通过。",
)
RETURNS = Message(
    "high", ("A new exit comes before the assertions.", "新增的提前退出位于断言之前。"), _SILENT
)
BRANCH = Message(
    "high",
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
    "high",
    (
        "A new `except` swallows what the test would have failed on.",
        "新增的 `except` 吞掉了本应使测试失败的异常。",
    ),
    ("Whenever the code in its `try` fails.", "每当 `try` 中的代码出错时。"),
)
Statement = TypeVar("Statement", bound=ast.stmt)


def _asserts(side: Side, body: list[ast.stmt]) -> bool:
    nodes = (node for statement in body for node in ast.walk(statement))
    return any(
        is_assertion(n) or isinstance(n, ast.Raise) or last_name(n) == "skipTest" for n in nodes
    )


def _new(
    subject: Subject, old: Side, before: Function, after: Function, *kinds: type[Statement]
) -> list[Statement]:
    """Those of a kind that start on a changed line, if the function has more of them than before."""
    was, now = (
        [n for n in side.nodes(f) if isinstance(n, kinds)]
        for side, f in ((old, before), (subject.new, after))
    )
    changed = subject.new.changed or ()
    return [n for n in now if n.lineno in changed] if len(now) > len(was) else []


def _exits(subject: Subject, old: Side, before: Function, after: Function) -> Iterator[Remark]:
    file = subject.file
    for node in _new(subject, old, before, after, ast.Return, ast.Continue):
        holder = next(
            each
            for each in file.ancestors(node)
            if isinstance(each, Function | ast.If | ast.ExceptHandler)
        )
        scope = next(
            each
            for each in file.ancestors(node)
            if isinstance(each, Function | ast.For if isinstance(node, ast.Continue) else Function)
            or each is after
        )
        later = any(
            is_assertion(each) and file.start(each) > file.end(node) for each in ast.walk(scope)
        )
        condition = file.excerpt(holder.test) if isinstance(holder, ast.If) else "True"
        is_gate = re.search(r"not .*is_available|device_count|not \w*(TEST|HAS|RUN)_", condition)
        own = isinstance(holder, ast.If) and _asserts(subject.new, holder.body)
        if later and not (
            is_gate or own or getattr(node, "value", None) or isinstance(holder, ast.ExceptHandler)
        ):
            yield RETURNS.at(node, condition=condition)


def _branches(subject: Subject, old: Side, before: Function, after: Function) -> Iterator[Remark]:
    known = {ast.dump(each): each for each in old.nodes(before) if is_assertion(each)}
    for node in _new(subject, old, before, after, ast.If):
        condition = subject.file.excerpt(node.test)
        for taken, other in ((node.body, node.orelse), (node.orelse, node.body)):
            moved = [
                n for s in taken for n in ast.walk(s) if is_assertion(n) and ast.dump(n) in known
            ]
            deeper = any(known[ast.dump(n)].col_offset < n.col_offset for n in moved)  # type: ignore[attr-defined]
            if (
                deeper
                and not _asserts(subject.new, other)
                and not re.search(r"^(?!not).*is_available", condition)
            ):
                yield BRANCH.at(node.test, condition=condition)


@check("bypassed-assertion")
def bypassed_assertion(subject: Subject) -> Iterator[Remark]:
    """A new branch, early return or `except` lets a test pass without its assertions."""
    for pair, old, before, after in subject.both():
        remarks = [*_exits(subject, old, before, after), *_branches(subject, old, before, after)]
        checks = pair.is_test or any(map(is_assertion, old.nodes(before)))
        for node in _new(subject, old, before, after, ast.Try) if checks else ():
            is_old_code = any(
                ast.dump(s) in map(ast.dump, statements(before.body))
                for s in node.body
                if not isinstance(s, ast.Import | ast.ImportFrom)
            )
            quiet = [
                h
                for h in node.handlers
                if not _asserts(subject.new, h.body)
                and not any(isinstance(s, ast.Assign) for s in h.body)
            ]
            if quiet and (is_old_code or _asserts(subject.new, node.body)):
                remarks.append(SWALLOWED.at(quiet[0]))
        for block in _new(subject, old, before, after, ast.With) if checks else ():
            if last_name(block.items[0].context_expr) == "suppress":
                remarks.append(SWALLOWED.at(block.items[0].context_expr))
        yield from remarks[:1]


EXAMPLES = [
    Flags(' y = run(x)\n+if y.device.type == "npu":\n+    return\n self.assertEqual(y, x)'),
    Flags('-self.assertEqual(y, x)\n+if y.device.type != "npu":\n+    self.assertEqual(y, x)'),
    Flags(
        "-self.assertEqual(y, x)\n+try:\n+    self.assertEqual(y, x)\n+except AssertionError:\n+    pass"
    ),
    Allows("+if not torch.accelerator.is_available():\n+    return\n self.assertEqual(y, x)"),
]
