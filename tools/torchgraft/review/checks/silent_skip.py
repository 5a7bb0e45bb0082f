import ast
import re
from collections.abc import Iterator

from torchgraft.review.check import Flags, Message, Remark, check
from torchgraft.review.subject import Side, Subject
from torchgraft.source.cuda_conditions import skip_condition
from torchgraft.source.file import Function, last_name, string

_WHEN = (
    "The test is reported as skipped, and nobody learns why.",
    "测试被标记为跳过，却无从得知原因。",
)
NO_REASON = Message(
    "high", ("The test is skipped with no reason.", "测试被跳过，但没有给出原因。"), _WHEN
)
WITH_REASON = Message(
    "low",
    ("The test is now skipped: {reason}", "测试现在被跳过：{reason}"),
    (
        "An expectation would keep it in sight, and tell when it passes.",
        "若改用预期失败清单，可以持续跟踪，并在其通过时得到提示。",
    ),
)
_SKIPS = ("skip", "skipIf", "skipUnless", "skipif", "skipTest", "SkipTest")
_EMPTY_WORDS = re.compile(
    r"(?i)\W*(skip(ped)?( it| this)?( test)?|todo|fixme|tbd|x+|n/?a|none|temp|disabled?)?\W*"
)


def _skips(side: Side, function: ast.AST) -> list[ast.AST]:
    decorators = getattr(function, "decorator_list", [])
    inner = side.nodes(function) if isinstance(function, Function) else []
    calls = [node for node in inner if isinstance(node, ast.Call) and node not in decorators]
    return [node for node in (*decorators, *calls) if last_name(node) in _SKIPS]


@check("silent-skip")
def silent_skip(subject: Subject) -> Iterator[Remark]:
    """A test is skipped with no reason. With one, it is only noted."""
    if not (old := subject.old):
        return
    pairs: list[tuple[ast.AST, ast.AST]] = [
        (before, after) for _, _, before, after in subject.both()
    ]
    pairs += [
        (old.classes[name], node)
        for name, node in subject.new.classes.items()
        if name in old.classes
    ]
    for before, after in pairs:
        skips = _skips(subject.new, after)
        fresh = [each for each in skips if subject.new.touches(each)]
        was_gated = any(map(old.touches, getattr(before, "decorator_list", ())))
        if not fresh or len(skips) <= len(_skips(old, before)):
            continue
        skip, condition = fresh[0], skip_condition(fresh[0])
        given = (
            [*skip.args[bool(condition) :], *(each.value for each in skip.keywords)]
            if isinstance(skip, ast.Call)
            else []
        )
        reason = (
            ""
            if not given
            else string(given[0])
            if string(given[0]) is not None
            else subject.file.text(given[0])
        )
        asks_for_device = condition and re.search(
            "is_available|device_count|CUDA|GPU|NPU|PRIVATEUSE", subject.file.text(condition[0])
        )
        if _EMPTY_WORDS.fullmatch(reason or ""):
            yield NO_REASON.at(skip)
        elif not (asks_for_device or was_gated):
            yield WITH_REASON.at(skip, reason=(reason or "")[:100])


EXAMPLES = [
    Flags('+@unittest.skip("")\n def test_a(): ...'),
    Flags('+@unittest.skip("the chip has no float64")\n def test_a(): ...', "low"),
]
