import ast
import re
from collections import Counter
from collections.abc import Iterator

from torchgraft.report.findings import Severity
from torchgraft.review.check import Allows, Flags, Message, Remark, check
from torchgraft.review.side import Side
from torchgraft.review.subject import Edited, Subject
from torchgraft.source.assertions import is_assertion
from torchgraft.source.guards import alternatives
from torchgraft.source.syntax import Function, last_name, string

_WHEN = ("A wrong result that the test caught now passes.", "原本能被发现的错误结果现在会通过。")
NO_VALUES = Message(
    Severity.HIGH, ("This assertion no longer compares values.", "该断言不再比较数值。"), _WHEN
)
ANY_ERROR = Message(
    Severity.MEDIUM, ("This assertion now accepts any error.", "该断言现在接受任何异常。"), _WHEN
)
NEVER_RUNS = Message(
    Severity.HIGH,
    ("This loop is now empty, so its assertions never run.", "循环为空，其中的断言不会执行。"),
    _WHEN,
)
EXPECTED_TO_FAIL = Message(
    Severity.MEDIUM,
    ("The test is now expected to fail, for any cause.", "测试现在被标记为预期失败，且不限原因。"),
    _WHEN,
)
WIDENED = Message(
    Severity.MEDIUM,
    ("This assertion now also passes with `{code}`.", "该断言现在在 `{code}` 时也会通过。"),
    _WHEN,
)
ANY_TEXT = Message(
    Severity.MEDIUM,
    ("This assertion no longer checks the error's text.", "该断言不再检查错误信息的内容。"),
    _WHEN,
)
OPPOSITE = Message(
    Severity.MEDIUM,
    (
        "`{code}` asserts the opposite of what the test did.",
        "`{code}` 断言的内容与该测试原先的相反。",
    ),
    ("The device's fault becomes the result that is expected.", "设备的缺陷被当成了预期结果。"),
)
LESS_STRICT = Message(
    Severity.MEDIUM,
    ("`{call}` no longer has `{flag}`.", "`{call}` 不再带有 `{flag}`。"),
    _WHEN,
)
BOUND = Message(
    Severity.MEDIUM,
    (
        "`{code}` asks for a bound, where the test asked for a value.",
        "`{code}` 只检查范围，而原先检查的是确切的值。",
    ),
    _WHEN,
)
AFTER_THE_LOOP = Message(
    Severity.HIGH,
    (
        "This assertion has left its loop, and now sees only the last round.",
        "该断言被移出了循环，现在只检查最后一轮的结果。",
    ),
    _WHEN,
)
# Keywords that make a call check more if they are true.
_STRICT = re.compile(r"(exact|check)_\w+|fullgraph|raise_exception")
_OPPOSITES = {
    "assertTrue": "assertFalse",
    "assertEqual": "assertNotEqual",
    "assertIn": "assertNotIn",
}
_COMPARING = re.compile(r"assert(Rtol|Almost)?Equal|assert_(all)?close")
_METADATA = ("shape", "size", "dtype", "ndim", "dim", "numel")


def _compares_values(call: ast.Call) -> bool:
    is_metadata = any(
        isinstance(each, ast.Attribute | ast.Call) and last_name(each) in _METADATA
        for each in call.args[:2]
    )
    return bool(_COMPARING.fullmatch(last_name(call))) and not is_metadata


def _is_shallow(call: ast.Call) -> bool:
    if _COMPARING.fullmatch(last_name(call)):
        return not _compares_values(call)
    return last_name(call) in ("assertIsNotNone", "assertIsInstance")


def _accepts_any_error(call: ast.Call) -> bool:
    names = [last_name(each) for each in call.args[:1]]
    return last_name(call) == "assertRaises" and names in (["Exception"], ["BaseException"])


def _empty_loops(side: Side, function: Function) -> list[ast.expr]:
    loops = (
        each for each in side.find(ast.For, function) if any(map(is_assertion, ast.walk(each)))
    )
    return [each.iter for each in loops if side.file.text(each.iter) in ("range(0)", "[]", "()")]


def _expected_failures(function: Function) -> list[ast.expr]:
    return [each for each in function.decorator_list if last_name(each) == "expectedFailure"]


def _pattern(call: ast.Call) -> str | None:
    """Returns what an assertion asks of an error's text, or None if it expects no error."""
    if not last_name(call).startswith("assertRaises"):
        return None
    is_regex = last_name(call).endswith("Regex") and len(call.args) > 1
    text = string(call.args[1]) if is_regex else ""
    return "unknown" if text is None else text.strip(".*+")


def _widened(subject: Subject, was: list[ast.Call], now: list[ast.Call]) -> Iterator[Remark]:
    """Reports an assertion that gains an `or`, or that accepts any text of an error.

    An alternative that names a device is the same check, for that device.
    """
    earlier = {ast.dump(call.args[0]) for call in was if call.args}
    for call in now:
        first = call.args[0] if call.args and last_name(call) == "assertTrue" else None
        options = alternatives(first) if first else []
        added = [each for each in options if ast.dump(each) not in earlier]
        is_for_a_device = any(subject.is_about_devices(subject.file.text(e)) for e in added)
        if 0 < len(added) < len(options) and not is_for_a_device:
            yield WIDENED.at(call, code=added[0])
    patterns = list(map(_pattern, was))
    blank = [call for call in now if _pattern(call) == "" and not _accepts_any_error(call)]
    if len(was) == len(now) and len(blank) > patterns.count("") and any(patterns):
        yield ANY_TEXT.at(blank[0])


def _turned_round(was: list[ast.Call], now: list[ast.Call]) -> Iterator[Remark]:
    def claim(call: ast.Call) -> tuple[str, str]:
        return last_name(call), str(list(map(ast.dump, call.args)))

    opposites = _OPPOSITES | {denial: name for name, denial in _OPPOSITES.items()}
    earlier = set(map(claim, was))
    for call in now:
        name, arguments = claim(call)
        if (opposites.get(name), arguments) in earlier and (name, arguments) not in earlier:
            yield OPPOSITE.at(call)


def _strictness(calls: list[ast.Call]) -> Counter[tuple[str, str, object]]:
    keywords = ((last_name(call), each) for call in calls for each in call.keywords)
    return Counter(
        (name, each.arg or "", each.value.value)
        for name, each in keywords
        if _STRICT.fullmatch(each.arg or "") and isinstance(each.value, ast.Constant)
    )


def _less_strict(was: list[ast.Call], now: list[ast.Call]) -> Iterator[Remark]:
    """Reports a call that loses a keyword such as `exact_dtype=True`, or turns it off."""
    before, after = _strictness(was), _strictness(now)
    lost = [key for key in before - after if key[2] is True]
    # A reference may stay on the CPU while the result moves.
    off = [key for key in after - before if key[2] is False and "device" not in key[1]]
    for name, flag, _ in (*lost, *off):
        present, earlier = ([c for c in calls if last_name(c) == name] for calls in (now, was))
        if present and len(present) == len(earlier):
            yield LESS_STRICT.at(present[0], call=name, flag=f"{flag}=True")


def _loops_around(side: Side, call: ast.Call) -> set[str]:
    return {side.file.text(e.target) for e in side.file.ancestors(call) if isinstance(e, ast.For)}


def _out_of_its_loop(
    subject: Subject, edited: Edited, was: list[ast.Call], now: list[ast.Call]
) -> Iterator[Remark]:
    loops = {subject.file.text(each.target) for each in subject.new.find(ast.For, edited.after)}
    for before, after in zip(was, now, strict=True) if len(was) == len(now) else ():
        left = (_loops_around(edited.old, before) & loops) - _loops_around(subject.new, after)
        if left and ast.dump(before) == ast.dump(after):
            yield AFTER_THE_LOOP.at(after)


def _only_bounded(was: list[ast.Call], now: list[ast.Call]) -> Iterator[Remark]:
    exact = {ast.dump(c.args[0]) for c in was if c.args and last_name(c) == "assertEqual"}
    exact -= {ast.dump(c.args[0]) for c in now if c.args and last_name(c) == "assertEqual"}
    for call in (each for each in now if re.match("assert(Greater|Less)", last_name(each))):
        yield from [BOUND.at(call)] if call.args and ast.dump(call.args[0]) in exact else ()


@check("weakened-assertion", yields_to=("removed-assertion",))
def weakened_assertion(subject: Subject) -> Iterator[Remark]:
    """An assertion stays, but asks for less: a shape in place of values, any error, no round of a loop."""
    for edited in subject.both():
        _, old, before, after = edited
        was = list(filter(is_assertion, old.find_changed(ast.Call, before)))
        now = list(filter(is_assertion, subject.new.find_changed(ast.Call, after)))
        shallow = list(filter(_is_shallow, now))
        lost = sum(map(_compares_values, was)) > sum(map(_compares_values, now))
        if lost and len(was) == len(now) and len(shallow) > sum(map(_is_shallow, was)):
            yield NO_VALUES.at(shallow[0])
        yield from _widened(subject, was, now)
        yield from _turned_round(was, now)
        yield from _only_bounded(was, now)
        yield from _out_of_its_loop(subject, edited, was, now)
        calls = old.find_changed(ast.Call, before), subject.new.find_changed(ast.Call, after)
        yield from _less_strict(*calls)
        lenient = list(filter(_accepts_any_error, now))
        raised = any(last_name(each).startswith("assertRaises") for each in was)
        if raised and len(lenient) > sum(map(_accepts_any_error, was)):
            yield ANY_ERROR.at(lenient[0])
        if (loops := _empty_loops(subject.new, after)) and not _empty_loops(old, before):
            yield NEVER_RUNS.at(loops[0])
        if (marks := _expected_failures(after)) and not _expected_failures(before):
            yield EXPECTED_TO_FAIL.at(marks[0])


EXAMPLES = [
    Flags(" for i in x:\n     y = run(i)\n-    self.assertEqual(y, i)\n+self.assertEqual(y, i)"),
    Flags("-self.assertEqual(y, x, exact_stride=True)\n+self.assertEqual(y, x)", Severity.MEDIUM),
    Flags("-self.assertEqual(len(y), 3)\n+self.assertGreater(len(y), 0)", Severity.MEDIUM),
    Flags("-self.assertTrue(y.is_pinned())\n+self.assertFalse(y.is_pinned())", Severity.MEDIUM),
    Flags(
        '-self.assertTrue("full" in y)\n+self.assertTrue("full" in y or "err" in y)',
        Severity.MEDIUM,
    ),
    Flags(
        '-with self.assertRaisesRegex(ValueError, "size"):\n+with self.assertRaises(ValueError):\n     run(x)',
        Severity.MEDIUM,
    ),
    Flags("-self.assertEqual(y, x)\n+self.assertEqual(y.shape, x.shape)"),
    Flags("-self.assertEqual(y, x)\n+self.assertIsNotNone(y)"),
    Flags(
        '-with self.assertRaisesRegex(RuntimeError, "size"):\n+with self.assertRaises(Exception):\n     run(x)',
        Severity.MEDIUM,
    ),
    Flags("-for i in range(5):\n+for i in range(0):\n     self.assertEqual(y[i], x)"),
    Flags("+@unittest.expectedFailure\n def test_a(): ...", Severity.MEDIUM),
    Allows("-self.assertEqual(y.shape, x.shape)\n+self.assertEqual(y.cpu().shape, x.shape)"),
]
