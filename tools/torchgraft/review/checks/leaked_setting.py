import ast
import re
from collections.abc import Iterator

from torchgraft.report.findings import Severity
from torchgraft.review.check import Allows, Flags, Message, Remark, check
from torchgraft.review.side import Side
from torchgraft.review.subject import Subject
from torchgraft.source.syntax import Function, dotted, last_name

LEFT_SET = Message(
    Severity.MEDIUM,
    ("The test sets `{name}`, and nothing sets it back.", "该测试设置了 `{name}`，却没有恢复。"),
    (
        "Every later test of the process runs with that setting.",
        "同一进程中之后的所有测试都会沿用该设置。",
    ),
)
NO_SUPER = Message(
    Severity.MEDIUM,
    (
        "`{name}` does not call the one of its base class.",
        "`{name}` 没有调用基类的同名方法。",
    ),
    (
        "Always: the class's tests lose what that did, such as seeding.",
        "总是发生：该类的测试会失去基类所做的准备（如设置随机种子）。",
    ),
)
_SETTER = re.compile(
    r"torch\.(set_default_\w+|use_deterministic_algorithms|set_float32_matmul_precision)"
)
_SWITCH = re.compile(r"torch\.(backends|_\w+\.config)\..+|os\.environ\[.+")
_FIXTURES = ("setUp", "tearDown", "setUpClass", "tearDownClass")


def _settings(side: Side, function: Function) -> Iterator[tuple[str, ast.AST]]:
    """Yields what a function sets for the whole process, with the statement that does."""
    for node in side.nodes(function):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            name = dotted(node.value.func)
            yield from [(name, node)] if _SETTER.fullmatch(name) else ()
        elif isinstance(node, ast.Assign):
            name = side.file.text(node.targets[0])
            yield from [(name, node)] if _SWITCH.fullmatch(name) else ()


def _left_set(subject: Subject, old: Side) -> Iterator[Remark]:
    for pair, _, before, after in subject.both():
        if not (
            pair.is_test and re.search(r"torch\.|environ", subject.behaviour.changed_text(after))
        ):
            continue
        earlier = {name for name, _ in _settings(old, before)}
        for name, node in _settings(subject.new, after):
            # Any other mention may be what saves it, or sets it back.
            word = re.findall(r"\w+", name)[-1].removeprefix("set_").encode()
            owner = subject.new.classes.get(pair.name.rpartition(".")[0])
            cleans_up = owner and "tearDown" in subject.file.text(owner)
            text = subject.file.text(owner if owner and cleans_up else after).encode()
            if name not in earlier and subject.new.touches(node) and text.count(word) == 1:
                yield LEFT_SET.at(node, name=name)


def _calls_its_base(side: Side, fixture: Function) -> bool:
    return any(last_name(call) == fixture.name for call in side.find(ast.Call, fixture))


def _without_super(subject: Subject, old: Side) -> Iterator[Remark]:
    for pair in subject.pairs:
        owner, _, name = pair.name.rpartition(".")
        if not (
            pair.new and name in _FIXTURES and owner in old.classes.keys() & subject.new.classes
        ):
            continue
        bases = {subject.file.qualified(each) for each in subject.new.classes[owner].bases}
        # The fixtures of the first do nothing, and torch's own has none for a class.
        is_needless = bases <= {"unittest.TestCase"} or not (pair.old or name == "setUp")
        did = not pair.old or _calls_its_base(old, pair.old)
        if did and not (is_needless or _calls_its_base(subject.new, pair.new)):
            yield NO_SUPER.at(pair.new, name=pair.name)


@check("leaked-setting", needs_whole_file=True, yields_to=("lost-in-move", "silent-skip"))
def leaked_setting(subject: Subject) -> Iterator[Remark]:
    """A test leaves a setting changed for those after it, or a new set-up hides the inherited one."""
    if subject.old:
        yield from _left_set(subject, subject.old)
        yield from _without_super(subject, subject.old)


_SET_UP = " class TestC(TestA):\n+    def setUp(self):\n{}+        self.size = 2\n     def test_a(self): ..."
EXAMPLES = [
    Flags('+torch.set_default_device("npu")\n run(x)', Severity.MEDIUM),
    Flags(_SET_UP.format(""), Severity.MEDIUM),
    Allows(
        '+torch.set_default_device("npu")\n+self.addCleanup(torch.set_default_device, None)\n run(x)'
    ),
    Allows(_SET_UP.format("+        super().setUp()\n")),
]
