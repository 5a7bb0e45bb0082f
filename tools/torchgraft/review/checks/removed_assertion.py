import ast
import re
from collections.abc import Iterator

from torchgraft.patching.merging.matching import _text_similarity
from torchgraft.report.findings import Severity
from torchgraft.review.check import Allows, Flags, Message, Remark, check
from torchgraft.review.side import Side
from torchgraft.review.subject import Subject
from torchgraft.source.assertions import is_assertion
from torchgraft.source.guards import alternatives
from torchgraft.source.syntax import Function, dotted, last_name, receiver

_WHEN = ("Always: a wrong result there now passes.", "总是发生：此处的错误结果现在也会通过。")
REMOVED = Message(
    Severity.HIGH,
    ("{count} of {total} assertions are removed.", "{total} 个断言中有 {count} 个被删除。"),
    _WHEN,
)
COMMENTED = Message(
    Severity.HIGH,
    ("{count} of {total} assertions are commented out.", "{total} 个断言中有 {count} 个被注释掉。"),
    _WHEN,
)
EMPTIED = Message(
    Severity.HIGH, ("This assertion can no longer fail.", "该断言已不可能失败。"), _WHEN
)
_CHECKING_HELPER = re.compile(
    r"_?(check|test|verify|validate|compare|run_test|common)(?![a-z]{2})\w*"
)
_COMPARISONS = ("assertEqual", "assert_close", "assertRtolEqual")


def _is_check(node: ast.AST) -> bool:
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        is_helper = _CHECKING_HELPER.fullmatch(last_name(node.value)) is not None
        is_own = dotted(receiver(node.value)) in ("", "self")
        return is_helper and is_own and not is_assertion(node.value)  # which is counted by itself
    return is_assertion(node)


def _checks(side: Side, function: Function) -> list[ast.AST]:
    """Returns the assertions, and the calls of helpers whose name says that they assert."""
    nodes = (node for node in side.nodes(function) if getattr(node, "lineno", 0) > function.lineno)
    return sorted(filter(_is_check, nodes), key=side.file.start)


def _count_in_loops(side: Side, checks: list[ast.AST]) -> int:
    return sum(ast.For in map(type, side.file.ancestors(each)) for each in checks)


def _is_always_true(condition: ast.expr) -> bool:
    return any(isinstance(each, ast.Constant) and each.value for each in alternatives(condition))


def _cannot_fail(node: ast.AST) -> bool:
    if isinstance(node, ast.Assert):
        return _is_always_true(node.test) or isinstance(node.test, ast.Tuple)
    arguments = getattr(node, "args", [])
    if last_name(node) == "assertTrue":
        # The second argument is only the message. One that is no text was meant to be compared.
        is_value = len(arguments) == 2 and not isinstance(
            arguments[0], ast.Compare | ast.BoolOp | ast.Call
        )
        is_value = is_value and not re.search(
            r"(?i)['\"]|msg|message|err", ast.unparse(arguments[1])
        )
        return is_value or any(map(_is_always_true, arguments[:1]))
    if last_name(node) in _COMPARISONS and len(arguments) > 1:
        return dotted(arguments[0]) != "" and dotted(arguments[0]) == dotted(arguments[1])
    return False


def _least_like(old: Side, lost: list[ast.AST], new: Side, changed: list[ast.AST]) -> ast.AST:
    """Returns the old assertion that is least like any changed one, and so was removed, not edited."""
    texts = [new.file.text(each).encode() for each in changed]

    def best_likeness(node: ast.AST) -> float:
        old_text = old.file.text(node).encode()
        return max((_text_similarity(old_text, text) for text in texts), default=0)

    return min(lost, key=best_likeness)


def _is_commented_out(subject: Subject, old: Side, node: ast.AST) -> bool:
    first_line = old.file.text(node).partition("\n")[0].strip().encode()
    starts = (first_line, b"with " + first_line)
    now, before = (sum(map(side.comments_starting, starts)) for side in (subject.new, old))
    return now > before


def _removed(
    subject: Subject, old: Side, was: list[ast.AST], now: list[ast.AST], count: int
) -> Iterator[Remark]:
    new = subject.new
    lost, changed = list(filter(old.touches, was)), list(filter(new.touches, now))
    # One assertion in a new loop may do the work of several of its kind.
    if _count_in_loops(new, now) > _count_in_loops(old, was):
        kinds = set(map(last_name, changed))
        lost = [each for each in lost if last_name(each) not in kinds]
        count = min(count, len(lost))
    if lost:
        gone = _least_like(old, lost, new, changed)
        message = COMMENTED if _is_commented_out(subject, old, gone) else REMOVED
        yield message.at(gone, old=True, count=count, total=len(was))


@check("removed-assertion")
def removed_assertion(subject: Subject) -> Iterator[Remark]:
    """Assertions are removed, commented out, or made always true, in a test or in its helper."""
    if not subject.old:
        return
    new = subject.new
    # They may have moved into a helper that is new.
    added = (pair.new for pair in subject.pairs if pair.new and not pair.old)
    helpers = {function.name for function in added if _checks(new, function)}
    for _, old, before, after in subject.both():
        was, now = _checks(old, before), _checks(new, after)
        emptied = [each for each in now if new.touches(each) and _cannot_fail(each)]
        if len(emptied) > len(list(filter(_cannot_fail, was))):
            yield EMPTIED.at(emptied[0])
        added_raises = max(0, len(new.find(ast.Raise, after)) - len(old.find(ast.Raise, before)))
        count = len(was) - len(now) - added_raises
        if count > 0 and helpers.isdisjoint(map(last_name, new.nodes(after))):
            yield from _removed(subject, old, was, now, count)


EXAMPLES = [
    Flags("-self.assertTrue(y.is_cuda)\n+self.assertTrue(y.device.type, device_type)"),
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
