import ast
import re
from collections.abc import Iterator

from torchgraft.report.findings import Severity
from torchgraft.review.check import Allows, Flags, Message, Remark, check
from torchgraft.review.side import Side
from torchgraft.review.subject import Subject
from torchgraft.source.guards import skip_condition
from torchgraft.source.syntax import DefinitionNode, Function, keyword, last_name, string

_WHEN = (
    "The test is reported as skipped, and nobody learns why.",
    "测试被标记为跳过，却无从得知原因。",
)
NO_REASON = Message(
    Severity.HIGH, ("The test is skipped with no reason.", "测试被跳过，但没有给出原因。"), _WHEN
)
WITH_REASON = Message(
    Severity.LOW,
    ("The test is now skipped: {reason}", "测试现在被跳过：{reason}"),
    (
        "An expectation would keep it in sight, and tell when it passes.",
        "若改用预期失败清单，可以持续跟踪，并在其通过时得到提示。",
    ),
)
WHOLE_CLASS = Message(
    Severity.MEDIUM,
    ("`{name}` now skips every test of its class.", "`{name}` 现在会跳过其所在类的全部测试。"),
    ("Always: on every machine, none of them runs.", "总是发生：这些测试在任何机器上都不会运行。"),
)
EVERY_DEVICE = Message(
    Severity.MEDIUM,
    (
        "This `DecorateInfo` has no `device_type`, so it holds for every device.",
        "该 `DecorateInfo` 没有指定 `device_type`，因此对所有设备都生效。",
    ),
    ("On the CPU and on CUDA too.", "在 CPU 和 CUDA 上同样如此。"),
)
_SKIPS = ("skip", "skipIf", "skipUnless", "skipif", "skipTest", "SkipTest")
_LONGEST_REASON = 100
_ASKS_TORCH = re.compile("is_available|device_count|ACCELERATOR")
_EMPTY_WORDS = re.compile(
    r"(?i)\W*(skip(ped)?( it| this)?( test)?|todo|fixme|tbd|x+|n/?a|none|temp|disabled?)?\W*"
)


def _skips(side: Side, definition: DefinitionNode) -> list[ast.expr]:
    """Returns the decorators that skip, and for a function also the calls in it that do."""
    candidates = list(definition.decorator_list)
    if isinstance(definition, Function):
        calls = side.find(ast.Call, definition)
        candidates += [call for call in calls if call not in definition.decorator_list]
    return [node for node in candidates if last_name(node) in _SKIPS]


def _reason(subject: Subject, skip: ast.expr) -> str:
    if not isinstance(skip, ast.Call):
        return ""
    positional = skip.args[1:] if skip_condition(skip) else skip.args
    reasons = [*positional, *(each.value for each in skip.keywords)]
    if not reasons:
        return ""
    literal = string(reasons[0])
    return subject.file.text(reasons[0]) if literal is None else literal


def _is_gate(subject: Subject, skip: ast.expr) -> bool:
    """Whether the condition of a skip asks which devices the machine has."""
    if not (condition := skip_condition(skip)):
        return False
    text = subject.file.text(condition[0])
    return bool(_ASKS_TORCH.search(text) or subject.vocabulary.device_flag.search(text))


def _skipping_fixtures(subject: Subject) -> Iterator[Remark]:
    for pair in subject.pairs:
        statements = pair.new.body if pair.new and pair.new.name.startswith("setUp") else []
        for node in filter(subject.new.touches, statements):
            if last_name(getattr(node, "value", None) or getattr(node, "exc", None)) in _SKIPS:
                yield WHOLE_CLASS.at(node, name=pair.name)


def _for_every_device(subject: Subject, old: Side) -> Iterator[Remark]:
    def unbounded(side: Side) -> list[ast.Call]:
        calls = (call for call in side.changed_calls if last_name(call) == "DecorateInfo")
        return [c for c in calls if not (keyword(c, "device_type") or keyword(c, "active_if"))]

    # An entry's other lines may be unchanged, so only those that start on a new line are new.
    added = [call for call in unbounded(subject.new) if call.lineno in (subject.new.changed or ())]
    if len(added) > len(unbounded(old)) and not subject.behaviour.is_neutral:
        yield EVERY_DEVICE.at(added[0])


@check("silent-skip", yields_to=("misused-decorator",))
def silent_skip(subject: Subject) -> Iterator[Remark]:
    """A test is skipped with no reason. With one, it is only noted."""
    if not (old := subject.old):
        return
    yield from _skipping_fixtures(subject)
    yield from _for_every_device(subject, old)
    for before, after in subject.edited_definitions():
        skips = _skips(subject.new, after)
        skip = next(filter(subject.new.touches, skips), None)
        if not skip or len(skips) <= len(_skips(old, before)):
            continue
        reason = _reason(subject, skip)
        replaces_a_gate = any(map(old.touches, before.decorator_list))
        if _EMPTY_WORDS.fullmatch(reason):
            yield NO_REASON.at(skip)
        elif not (replaces_a_gate or _is_gate(subject, skip)):
            yield WITH_REASON.at(skip, reason=reason[:_LONGEST_REASON])


EXAMPLES = [
    Flags(
        '+from helpers import DecorateInfo\n+skips = [DecorateInfo(unittest.skip("NPU"), "TestA")]',
        Severity.MEDIUM,
    ),
    Flags(
        ' class TestC(TestCase):\n+    def setUp(self):\n+        self.skipTest("no JIT")\n     def test_a(self): ...',
        Severity.MEDIUM,
    ),
    Flags('+@unittest.skip("")\n def test_a(): ...'),
    Flags('+@unittest.skip("the chip has no float64")\n def test_a(): ...', Severity.LOW),
    Allows(
        '+from helpers import TEST_NPU\n+@unittest.skipUnless(TEST_NPU, "needs the device")\n def test_a(): ...'
    ),
]
