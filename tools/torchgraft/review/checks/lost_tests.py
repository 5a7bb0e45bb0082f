import ast
import re
from collections import Counter
from collections.abc import Iterator

from torchgraft.review.check import Allows, Flags, Message, Remark, check
from torchgraft.review.subject import Side, Subject
from torchgraft.source.file import Function, dotted, keyword, last_name, statements

_ALWAYS = (
    "Always: they no longer run, and nothing reports that.",
    "总是发生：这些测试不再运行，且没有任何提示。",
)
DELETED = Message(
    "high",
    ("Tests are deleted or commented out: {names}.", "测试被删除或被注释掉：{names}。"),
    _ALWAYS,
)
NOT_MADE = Message(
    "high", ("The tests of {names} are no longer generated.", "{names} 的测试不再被生成。"), _ALWAYS
)
NOT_INHERITED = Message(
    "high",
    ("{name} no longer inherits the tests of {base}.", "{name} 不再继承 {base} 的测试。"),
    _ALWAYS,
)
NOT_IMPORTED = Message(
    "high",
    (
        "These test classes are no longer collected here: {names}.",
        "这些测试类不再被此文件收集：{names}。",
    ),
    _ALWAYS,
)
NO_DEVICE = Message(
    "high",
    (
        "`only_for` no longer names a device that these tests would be made for.",
        "`only_for` 不再包含会生成这些测试的设备。",
    ),
    ("On the accelerator, no device test is generated.", "在加速器上不会生成任何设备测试。"),
)
_MAKERS = re.compile(r"instantiate_\w+|copy_tests")


def _listed(names: list[str]) -> str:
    return ", ".join(names[:4]) + (f" (+{len(names) - 4})" if len(names) > 4 else "")


def _makers(side: Side) -> dict[str, ast.Call]:
    calls = (
        n.value
        for n in statements(side.file.tree.body)
        if isinstance(n, ast.Expr) and isinstance(n.value, ast.Call)
    )
    return {
        f"{dotted(c.args[0])} {last_name(c)}": c
        for c in calls
        if _MAKERS.fullmatch(last_name(c)) and c.args
    }


def _deleted(subject: Subject, old: Side) -> Iterator[Remark]:
    still = Counter(
        re.findall(r"(?m)^\s*def (test\w*)", subject.file.between(0, len(subject.file.data)))
    )
    before = Counter(re.findall(r"(?m)^\s*def (test\w*)", old.file.between(0, len(old.file.data))))
    gone: dict[str, list[Function]] = {}
    for pair in subject.pairs:
        if pair.old and pair.old.name.startswith("test") and not (pair.new and pair.is_test):
            moved = still[pair.old.name] >= before[pair.old.name]
            replaced = any(
                p.new and not p.old and p.is_test and pair.old.name[:-4] in p.name
                for p in subject.pairs
            )
            if not (moved or replaced):
                gone.setdefault(pair.name.rpartition(".")[0], []).append(pair.old)
    for tests in gone.values():
        yield DELETED.at(tests[0], old=True, names=_listed([test.name for test in tests]))


def _ungenerated(subject: Subject, old: Side) -> Iterator[Remark]:
    was, now = _makers(old), _makers(subject.new)
    lost = [
        key
        for key in was
        if key not in now and key.split()[0] in subject.new.classes and old.touches(was[key])
    ]
    if lost:
        yield NOT_MADE.at(was[lost[0]], old=True, names=_listed([key.split()[0] for key in lost]))
    for key in was.keys() & now.keys():
        chosen, earlier = (keyword(calls[key], "only_for") for calls in (now, was))
        text = subject.file.text(chosen) if chosen and subject.new.touches(chosen) else ""
        had_device = not earlier or "cuda" in old.file.text(earlier)
        if had_device and re.fullmatch(r"""only_for\s*=\s*[(\[]?["']cpu["'],?\s*[)\]]?""", text):
            yield NO_DEVICE.at(chosen or now[key])


def _uncollected(subject: Subject, old: Side) -> Iterator[Remark]:
    for name in old.classes.keys() & subject.new.classes.keys():
        now = set(map(dotted, subject.new.classes[name].bases))
        for base in (dotted(each) for each in old.classes[name].bases if old.touches(each)):
            has_tests = any(each.startswith(f"{base}.test") for each in old.functions)
            if base not in now and has_tests and base in subject.new.classes:
                yield NOT_INHERITED.at(subject.new.classes[name], name=name, base=base)
    imports = [
        n
        for n in old.file.import_statements
        if old.touches(n) and ".test_" in f".{getattr(n, 'module', '')}"
    ]
    kept = {getattr(node, "module", "") for node in subject.file.import_statements}
    dropped = [node for node in imports if getattr(node, "module", "") not in kept]
    names = [
        alias.name
        for node in dropped
        for alias in node.names
        if alias.name.startswith("Test") and old.file.data.count(alias.name.encode()) == 1
    ]
    if names:
        yield NOT_IMPORTED.at(dropped[0], old=True, names=_listed(names))


@check("lost-tests")
def lost_tests(subject: Subject) -> Iterator[Remark]:
    """Tests are deleted, or are no longer generated, inherited or collected."""
    if subject.old:
        yield from _deleted(subject, subject.old)
        if subject.whole:
            yield from _ungenerated(subject, subject.old)
            yield from _uncollected(subject, subject.old)


_CLASS = " class TestA(TestCase):\n     def test_a(self, device): ...\n"
EXAMPLES = [
    Flags(" def test_a(): ...\n-def test_b():\n-    assert run()"),
    Flags(f"{_CLASS}-instantiate_device_type_tests(TestA, globals())"),
    Flags(f"{_CLASS}-class TestB(TestA): ...\n+class TestB(TestCase): ..."),
    Allows("-def test_on_cuda():\n+def test_on_npu():\n     assert run()"),
]
