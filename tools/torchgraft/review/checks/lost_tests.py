import ast
import re
from collections import Counter
from collections.abc import Iterator

from torchgraft.backends.vocabulary import CUDA
from torchgraft.report.findings import Severity
from torchgraft.review.check import Allows, Flags, Message, Remark, check
from torchgraft.review.forms import first_few
from torchgraft.review.side import Side
from torchgraft.review.subject import Subject
from torchgraft.source.scopes import parameters
from torchgraft.source.syntax import Function, dotted, is_test_name, keyword, last_name, statements

_ALWAYS = (
    "Always: they no longer run, and nothing reports that.",
    "总是发生：这些测试不再运行，且没有任何提示。",
)
DELETED = Message(
    Severity.HIGH,
    ("Tests are deleted or commented out: {names}.", "测试被删除或被注释掉：{names}。"),
    _ALWAYS,
)
NOT_MADE = Message(
    Severity.HIGH,
    ("The tests of {names} are no longer generated.", "{names} 的测试不再被生成。"),
    _ALWAYS,
)
NOT_INHERITED = Message(
    Severity.HIGH,
    ("{name} no longer inherits the tests of {base}.", "{name} 不再继承 {base} 的测试。"),
    _ALWAYS,
)
NOT_IMPORTED = Message(
    Severity.HIGH,
    (
        "These test classes are no longer collected here: {names}.",
        "这些测试类不再被此文件收集：{names}。",
    ),
    _ALWAYS,
)
NO_DEVICE = Message(
    Severity.HIGH,
    (
        "`only_for` no longer names a device that these tests would be made for.",
        "`only_for` 不再包含会生成这些测试的设备。",
    ),
    ("On the accelerator, no device test is generated.", "在加速器上不会生成任何设备测试。"),
)
TAKEN_FROM_BASE = Message(
    Severity.HIGH,
    (
        "{name} loses the inherited {test}: `instantiate_device_type_tests` takes it out of the base class.",
        "{name} 丢失了继承的 {test}：`instantiate_device_type_tests` 会将其从基类中移除。",
    ),
    _ALWAYS,
)
_UNNOTICED = (
    "Nothing is reported as skipped there, and pytest exits with status 5.",
    "届时不会报告任何跳过，且 pytest 以状态码 5 退出。",
)
NONE_AT_ALL = Message(
    Severity.MEDIUM,
    (
        "This file generates no tests at all without an accelerator, or with one that needs `{leave}`.",
        "在没有加速器、或加速器需要 `{leave}` 的机器上，此文件不会生成任何测试。",
    ),
    _UNNOTICED,
)
NONE_ON_THE_CPU = Message(
    Severity.LOW,
    (
        "This file generates no tests without an accelerator.",
        "在没有加速器的机器上，此文件不会生成任何测试。",
    ),
    _UNNOTICED,
)
TWICE = Message(
    Severity.HIGH,
    (
        "`instantiate_parametrized_tests` has made the tests of {name} already, so they get no device.",
        "`instantiate_parametrized_tests` 已经生成了 {name} 的测试，因此它们得不到设备参数。",
    ),
    ("Always: each test with parameters raises.", "总是发生：每个带参数的测试都会报错。"),
)
_FOR_DEVICES = "instantiate_device_type_tests"
_GENERATORS = re.compile(r"instantiate_\w+|copy_tests")
_ONLY_FOR_CPU = re.compile(r"""only_for\s*=\s*[(\[]?["']cpu["'],?\s*[)\]]?""")
_MOST_LISTED = 4
# A renamed test may differ in this many last letters, as `test_a_cuda` and `test_a_device` do.
_SUFFIX_LENGTH = 4


def _definition_counts(side: Side) -> Counter[str]:
    return Counter(each.node.name for each in side.file.definitions.everything)


def _numbers(test: Function) -> set[object]:
    constants = (node.value for node in ast.walk(test) if isinstance(node, ast.Constant))
    return {value for value in constants if not isinstance(value, str)}


def _is_replaced(subject: Subject, test: Function) -> bool:
    """Whether a new test has nearly its name, or its twin for the CPU now does its work too."""
    added = (pair for pair in subject.pairs if pair.new and not pair.old and pair.is_test)
    if any(test.name[:-_SUFFIX_LENGTH] in pair.name for pair in added):
        return True
    twins = (e.after for e in subject.both() if test.name.startswith(f"{e.after.name}_"))
    return any("device" in parameters(e) and _numbers(test) <= _numbers(e) for e in twins)


def _deleted(subject: Subject, old: Side) -> Iterator[Remark]:
    missing = [
        (pair.name, pair.old)
        for pair in subject.pairs
        if pair.old and pair.old.name.startswith("test") and not (pair.new and pair.is_test)
    ]
    if not missing:
        return
    # A test that has only moved is defined as often as before.
    fewer = _definition_counts(old) - _definition_counts(subject.new)
    by_class: dict[str, list[Function]] = {}
    for name, test in missing:
        if test.name in fewer and not _is_replaced(subject, test):
            by_class.setdefault(name.rpartition(".")[0], []).append(test)
    for tests in by_class.values():
        yield DELETED.at(tests[0], old=True, names=first_few([t.name for t in tests], _MOST_LISTED))


def _generating_calls(side: Side) -> dict[tuple[str, str], ast.Call]:
    """Returns the calls that generate a class's tests, by the class's name and the called function's."""
    found = {}
    for statement in statements(side.file.tree.body):
        call = statement.value if isinstance(statement, ast.Expr) else None
        if isinstance(call, ast.Call) and call.args and _GENERATORS.fullmatch(last_name(call)):
            found[dotted(call.args[0]), last_name(call)] = call
    return found


def _is_narrowed_to_cpu(subject: Subject, old: Side, before: ast.Call, after: ast.Call) -> bool:
    earlier, chosen = keyword(before, "only_for"), keyword(after, "only_for")
    if not (chosen and subject.new.touches(chosen)):
        return False
    had_device = not earlier or CUDA in old.file.text(earlier)
    return had_device and _ONLY_FOR_CPU.fullmatch(subject.file.text(chosen)) is not None


def _needs_generating(subject: Subject, name: str) -> bool:
    """Whether a class may have tests that take arguments. Any other test runs as it is."""
    kind = subject.new.classes.get(name)
    tests = [
        e for e in (kind.body if kind else ()) if isinstance(e, Function) and is_test_name(e.name)
    ]
    is_plain = kind and "TestCase" in map(last_name, kind.bases) and len(kind.bases) == 1
    return not is_plain or any(len(test.args.args) > 1 for test in tests)


def _not_generated(subject: Subject, old: Side) -> Iterator[Remark]:
    changed = (*old.changed_calls, *subject.new.changed_calls)
    if not any(_GENERATORS.fullmatch(last_name(call)) for call in changed):
        return  # which saves reading both files
    earlier, present = _generating_calls(old), _generating_calls(subject.new)
    # `instantiate_device_type_tests` does the work of `instantiate_parametrized_tests` too.
    taken_over = {name for name, by in present if by == _FOR_DEVICES}
    classes = {each.node.name for each in subject.file.definitions.everything if each.is_class}
    lost: list[tuple[str, ast.Call]] = []
    for (name, generator), before in earlier.items():
        after = present.get((name, generator))
        if after and _is_narrowed_to_cpu(subject, old, before, after):
            yield NO_DEVICE.at(keyword(after, "only_for") or after)
        elif not (after or name in taken_over) and old.touches(before) and name in classes:
            lost += [(name, before)] if _needs_generating(subject, name) else []
    for name in taken_over:
        calls = present.get((name, "instantiate_parametrized_tests")), present[name, _FOR_DEVICES]
        if all(calls) and subject.new.touches(calls[1]) and (name, _FOR_DEVICES) not in earlier:
            yield TWICE.at(calls[1], name=name)
    if lost:
        yield NOT_MADE.at(lost[0][1], old=True, names=first_few([n for n, _ in lost], _MOST_LISTED))


def _not_inherited(subject: Subject, old: Side) -> Iterator[Remark]:
    classes = subject.new.classes
    for name in filter(classes.__contains__, old.classes):
        kept = set(map(dotted, classes[name].bases))
        for base in map(dotted, filter(old.touches, old.classes[name].bases)):
            definition = old.file.definitions.named(base)
            if base not in kept and base in classes and definition and definition.tests:
                yield NOT_INHERITED.at(classes[name], name=name, base=base)


def _not_imported(subject: Subject, old: Side) -> Iterator[Remark]:
    """Reports a removed import of a test class that was there only to be collected."""
    changed = [
        node
        for node in old.changed_nodes
        if isinstance(node, ast.ImportFrom) and ".test_" in f".{node.module}"
    ]
    if not changed:
        return
    kept = {getattr(node, "module", None) for node in subject.file.import_statements}
    dropped = [node for node in changed if node.module not in kept]
    names = [
        alias.name
        for node in dropped
        for alias in node.names
        if alias.name.startswith("Test") and old.file.data.count(alias.name.encode()) == 1
    ]
    if names:
        yield NOT_IMPORTED.at(dropped[0], old=True, names=first_few(names, _MOST_LISTED))


def _not_collected(subject: Subject, old: Side) -> Iterator[Remark]:
    """Reports tests that are still written, but that a machine no longer has."""
    behaviour, changed = subject.behaviour, subject.new.changed_statements
    calls = [node for node in changed if "instantiate_device" in subject.file.text(node)]
    if not any(isinstance(node, ast.Expr | ast.If) for node in calls):
        return
    machines = (behaviour.cuda, behaviour.target)
    now = {key for each in machines for key in behaviour.loaded(subject.new, each).cases}
    kept = {name for _, name in now}
    was = behaviour.loaded(old, behaviour.cuda).cases
    inherited = [key for key, cases in was.items() if cases[0].function.owner is not cases[0].owner]
    for owner, name in (key for key in inherited if key not in now and key[1] in kept):
        if owner in subject.new.classes:
            yield TAKEN_FROM_BASE.at(subject.new.classes[owner], name=owner, test=name)
    on_cpu = behaviour.loaded(subject.new, behaviour.cpu)
    for call in [*on_cpu.effects.instantiated.values()][:1] if now and not on_cpu.cases else ():
        if (without := keyword(call.node, "except_for")) and subject.new.touches(without):
            # Upstream itself writes `except_for`, so only a list that was given up for it is in doubt.
            needed = [t.allow_argument for t in subject.vocabulary.targets if t.allow_argument]
            # The rules allow the backend that was asked for, and leave the others out on purpose.
            is_in_doubt = "only_for" in old.changed_text and not subject.is_by_rules
            if is_in_doubt and needed and call.options.keys().isdisjoint(needed):
                yield NONE_AT_ALL.at(without, leave="` or `".join(needed))
            else:
                yield NONE_ON_THE_CPU.at(without)


@check("lost-tests")
def lost_tests(subject: Subject) -> Iterator[Remark]:
    """Tests are deleted, or are no longer generated, inherited or collected."""
    if not subject.old:
        return
    yield from _deleted(subject, subject.old)
    if subject.whole:
        yield from _not_generated(subject, subject.old)
        yield from _not_inherited(subject, subject.old)
        yield from _not_imported(subject, subject.old)
        yield from _not_collected(subject, subject.old)


_CLASS = " class TestA(TestCase):\n     def test_a(self, device): ...\n"
EXAMPLES = [
    Flags(
        f" from helpers import instantiate_parametrized_tests\n{_CLASS} instantiate_parametrized_tests(TestA)\n"
        "+instantiate_device_type_tests(TestA, globals(), allow_xpu=True)"
    ),
    Flags(" def test_a(): ...\n-def test_b():\n-    assert run()"),
    Flags(f"{_CLASS}-instantiate_device_type_tests(TestA, globals())"),
    Flags(f"{_CLASS}-class TestB(TestA): ...\n+class TestB(TestCase): ..."),
    Allows("-def test_on_cuda():\n+def test_on_npu():\n     assert run()"),
]
