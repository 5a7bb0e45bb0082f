import ast
import re
from collections.abc import Iterator

from torchgraft.patching.merging.matching import likeness
from torchgraft.review.check import Allows, Flags, Message, Remark, check
from torchgraft.review.subject import Side, Subject, is_assertion
from torchgraft.source.file import Function, dotted, last_name

_WHEN = ("Always: a wrong result there now passes.", "总是发生：此处的错误结果现在也会通过。")
REMOVED = Message(
    "high",
    ("{count} of {total} assertions are removed.", "{total} 个断言中有 {count} 个被删除。"),
    _WHEN,
)
COMMENTED = Message(
    "high",
    ("{count} of {total} assertions are commented out.", "{total} 个断言中有 {count} 个被注释掉。"),
    _WHEN,
)
EMPTIED = Message("high", ("This assertion can no longer fail.", "该断言已不可能失败。"), _WHEN)
_CHECKING_HELPER = re.compile(r"_?(check|test|verify|validate|compare|run_test|common)\w*")


def _is_check(node: ast.AST) -> bool:
    call = node.value if isinstance(node, ast.Expr) else None
    is_helper = isinstance(call, ast.Call) and _CHECKING_HELPER.fullmatch(last_name(call))
    return is_assertion(node) or bool(is_helper and call and not is_assertion(call))


def _checks(side: Side, function: Function) -> list[ast.AST]:
    """Assertions, and calls of helpers whose name says that they assert."""
    nodes = (node for node in side.nodes(function) if getattr(node, "lineno", 0) > function.lineno)
    return sorted(filter(_is_check, nodes), key=side.file.start)


def _looped(side: Side, checks: list[ast.AST]) -> int:
    """One assertion in a loop may do the work of several of its kind."""
    return sum(any(isinstance(p, ast.For) for p in side.file.ancestors(each)) for each in checks)


def _cannot_fail(node: ast.AST) -> bool:
    given = [node.test] if isinstance(node, ast.Assert) else getattr(node, "args", [])
    if isinstance(node, ast.Assert) or last_name(node) == "assertTrue":
        either = (
            given[0].values
            if given and isinstance(given[0], ast.BoolOp) and isinstance(given[0].op, ast.Or)
            else given[:1]
        )
        return any(isinstance(each, ast.Constant) and bool(each.value) for each in either)
    same = len(given) > 1 and dotted(given[0]) and dotted(given[0]) == dotted(given[1])
    return bool(same) and last_name(node) in ("assertEqual", "assert_close", "assertRtolEqual")


@check("removed-assertion")
def removed_assertion(subject: Subject) -> Iterator[Remark]:
    """Assertions are removed, commented out, or made always true, in a test or in its helper."""
    new = subject.new
    # They may have moved into a helper that is new.
    helpers = {p.new.name for p in subject.pairs if p.new and not p.old and _checks(new, p.new)}
    for _, old, before, after in subject.both():
        was, now = _checks(old, before), _checks(new, after)
        emptied = [each for each in now if new.touches(each) and _cannot_fail(each)]
        if len(emptied) > sum(map(_cannot_fail, was)):
            yield EMPTIED.at(emptied[0])
        raises = sum(isinstance(n, ast.Raise) for n in new.nodes(after)) - sum(
            isinstance(n, ast.Raise) for n in old.nodes(before)
        )
        count = len(was) - len(now) - max(0, raises)
        if count <= 0 or any(last_name(node) in helpers for node in new.nodes(after)):
            continue
        lost = list(filter(old.touches, was))
        if _looped(new, now) > _looped(old, was):
            kinds = {last_name(each) for each in now if new.touches(each)}
            lost = [each for each in lost if last_name(each) not in kinds]
            count = min(count, len(lost))
        texts = [subject.file.text(each).encode() for each in now if new.touches(each)]

        def nearest(node: ast.AST, texts: list[bytes] = texts, old: Side = old) -> float:
            return max((likeness(old.file.text(node).encode(), text) for text in texts), default=0)

        if gone := min(lost, key=nearest, default=None):
            first = old.file.text(gone).partition("\n")[0].strip().encode()
            comment = re.compile(rb"#\s*(with )?" + re.escape(first))
            commented = len(comment.findall(subject.file.data)) > len(
                comment.findall(old.file.data)
            )
            message = COMMENTED if commented else REMOVED
            yield message.at(gone, old=True, count=count, total=len(was))


EXAMPLES = [
    Allows(
        "-self.assertEqual(y[0], 2)\n-self.assertEqual(y[1], 2)\n"
        "+for i in range(2):\n+    self.assertEqual(y[i], 2)"
    ),
    Flags(
        "-self.assertEqual(y[0], 2)\n-self.assertEqual(y[1], 2)\n-self.assertIsNone(y.grad)\n"
        "+for i in range(2):\n+    self.assertEqual(y[i], 2)"
    ),
    Flags(" y = run(x)\n-self.assertEqual(y, x)\n+# self.assertEqual(y, x)"),
    Flags("-self.assertEqual(y, x)\n+self.assertEqual(y, y)"),
    Allows("-self.assertEqual(y, x)\n+self.assertRtolEqual(y.cpu(), x)"),
]
