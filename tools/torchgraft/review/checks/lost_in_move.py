import ast
import re
from collections.abc import Iterator

from torchgraft.report.findings import Severity
from torchgraft.review.check import Allows, Flags, Message, Remark, check
from torchgraft.review.side import Side
from torchgraft.review.subject import Subject
from torchgraft.source.syntax import Function, last_name

MARKER = Message(
    Severity.MEDIUM,
    (
        "The test moved to another class, and lost `{code}` on the way.",
        "该测试被移到另一个类中，并丢失了 `{code}`。",
    ),
    (
        "Wherever that made a difference, the test now fails or tests something else.",
        "凡是它起作用之处，测试现在会失败或测的是别的内容。",
    ),
)
SHADOWED = Message(
    Severity.HIGH,
    (
        "`{name}` is now defined twice, and the later one hides the earlier.",
        "`{name}` 现在被定义了两次，后者会覆盖前者。",
    ),
    ("Always: one of the two never runs.", "总是发生：其中一个永远不会运行。"),
)
NOT_RESTORED = Message(
    Severity.MEDIUM,
    ("`{name}` is still set, but no longer set back.", "`{name}` 仍被设置，却不再被恢复。"),
    (
        "Every later test of the process runs with that setting.",
        "该进程中之后的所有测试都会沿用此设置。",
    ),
)
_MAY_GO = re.compile(r"(?i)only|accelerator|device|parametrize|requires|dtypes|tf32")
_SETTINGS = (
    "set_default_device",
    "set_default_dtype",
    "set_default_tensor_type",
    "use_deterministic_algorithms",
)


def _surroundings(side: Side, name: str, test: Function) -> dict[str, ast.AST]:
    """Returns a test's decorators, those of its class, and the class's own set-up."""
    owner = side.classes.get(name.rpartition(".")[0])
    decorators = [*test.decorator_list, *(owner.decorator_list if owner else ())]
    found: dict[str, ast.AST] = {last_name(each): each for each in decorators}
    set_up = side.functions.get(f"{owner.name}.setUp") if owner else None
    return found | ({"setUp": set_up} if set_up and len(set_up.body) > 1 else {})


def _lost_markers(subject: Subject, old: Side) -> Iterator[Remark]:
    new = subject.new
    arrived = {
        name.rpartition(".")[2]: name for name in new.functions.keys() - old.functions.keys()
    }
    for name in sorted(old.functions.keys() - new.functions.keys()):
        test = old.functions[name]
        if not (test.name.startswith("test") and (now := arrived.get(test.name))):
            continue
        owner = new.classes.get(now.rpartition(".")[0])
        inherits = owner and any(last_name(base) in new.classes for base in owner.bases)
        kept = _surroundings(new, now, new.functions[now])
        for word, node in _surroundings(old, name, test).items():
            text = word if word == "setUp" else old.file.excerpt(node)
            is_a_gate = _MAY_GO.search(text) or subject.vocabulary.names_a_device(text)
            if word not in kept and not (is_a_gate or inherits):
                yield MARKER.at(new.functions[now], code=text)


def _definitions(side: Side) -> dict[str, list[ast.stmt]]:
    bodies = {"": side.file.tree.body} | {name: each.body for name, each in side.classes.items()}
    found: dict[str, list[ast.stmt]] = {}
    for owner, body in bodies.items():
        for node in (each for each in body if getattr(each, "name", "").lower().startswith("test")):
            found.setdefault(f"{owner}.{getattr(node, 'name', '')}".strip("."), []).append(node)
    return found


def _shadowed(subject: Subject, old: Side) -> Iterator[Remark]:
    was = _definitions(old)
    for name, nodes in _definitions(subject.new).items():
        if len(nodes) > max(1, len(was.get(name, ()))):
            yield SHADOWED.at(next(filter(subject.new.touches, nodes), nodes[-1]), name=name)


def _not_restored(subject: Subject, old: Side) -> Iterator[Remark]:
    for name in (each for each in _SETTINGS if each in old.changed_text):
        was, now = (side.file.data.count(name.encode()) for side in (old, subject.new))
        if was > now == 1:
            call = next((e for e in subject.new.changed_calls if last_name(e) == name), None)
            removed = next((e for e in old.changed_calls[::-1] if last_name(e) == name), None)
            if node := call or removed:
                yield NOT_RESTORED.at(node, old=not call, name=name)


@check("lost-in-move", needs_whole_file=True)
def lost_in_move(subject: Subject) -> Iterator[Remark]:
    """Code is moved or renamed, and loses a decorator, its set-up, its clean-up or its own name."""
    if subject.old:
        yield from _lost_markers(subject, subject.old)
        yield from _shadowed(subject, subject.old)
        yield from _not_restored(subject, subject.old)


_MOVED = (
    " class TestC(TestCase):\n     def test_c(self): ...\n-    @unittest.expectedFailure\n"
    "+class TestD(TestCase):\n{}     def test_a(self): ..."
)
EXAMPLES = [
    Flags(_MOVED.format(""), Severity.MEDIUM),
    Flags(" class TestC(TestCase):\n     def test_a(self): ...\n+    def test_a(self): ..."),
    Flags(
        " torch.set_default_dtype(torch.half)\n run(x)\n-torch.set_default_dtype(torch.float)",
        Severity.MEDIUM,
    ),
    Allows(_MOVED.format("+    @unittest.expectedFailure\n")),
]
