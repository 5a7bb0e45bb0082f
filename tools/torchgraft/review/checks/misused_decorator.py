import ast
import re
from collections.abc import Iterator

from torchgraft.report.findings import Severity
from torchgraft.review.behaviour.known_calls import is_in_group
from torchgraft.review.behaviour.trace import EventKind
from torchgraft.review.check import Allows, Flags, Message, Remark, check, remarks_on_events
from torchgraft.review.subject import Subject
from torchgraft.source.syntax import DefinitionNode, argument, last_name, string

_UNSEEN = (
    "Always: no machine runs them, and nothing reports that.",
    "总是发生：任何机器都不会运行它们，且没有任何提示。",
)
ON_A_CLASS = Message(
    Severity.HIGH,
    (
        "`{name}` is for functions. It turns this class into one, and its tests are lost.",
        "`{name}` 只适用于函数。它会把该类变成函数，其中的测试随之丢失。",
    ),
    _UNSEEN,
)
NOT_CALLED = Message(
    Severity.HIGH,
    (
        "`{name}` makes a decorator, but is not called. The test's body never runs.",
        "`{name}` 用于生成装饰器，却没有被调用，测试体永远不会执行。",
    ),
    ("Always: the test passes or raises without it.", "总是发生：测试不执行测试体就通过或报错。"),
)
CALLED = Message(
    Severity.HIGH,
    (
        "`{name}` is a decorator itself, and must not be called.",
        "`{name}` 本身就是装饰器，不应被调用。",
    ),
    ("Always: importing the file raises.", "总是发生：导入该文件时会报错。"),
)
RAISES = Message(
    Severity.HIGH,
    (
        "`{code}` takes its argument for the test, or the test for its argument.",
        "`{code}` 混淆了它的参数与测试函数。",
    ),
    ("Always: the test's body never runs.", "总是发生：测试体永远不会执行。"),
)
NO_CONDITION = Message(
    Severity.HIGH,
    (
        "The first argument of `{name}` is no condition.",
        "`{name}` 的第一个参数不是条件表达式。",
    ),
    ("Always: the machine makes no difference.", "总是发生：其结果与机器无关。"),
)
_UPSTREAMS = ("torch.testing._internal.", "unittest.")


def _misuse(subject: Subject, definition: ast.AST, decorator: ast.expr) -> Message | None:
    name = last_name(decorator)
    if not subject.file.qualified(getattr(decorator, "func", decorator)).startswith(_UPSTREAMS):
        return None
    if isinstance(definition, ast.ClassDef) and is_in_group(name, "for_functions_only"):
        return ON_A_CLASS
    if isinstance(decorator, ast.Call):
        if decorator.args and is_in_group(name, "takes_its_test_first"):
            return RAISES
        first = (
            argument(decorator, "condition", 0)
            if re.fullmatch(r"skip\w*(If|Unless)", name)
            else None
        )
        if isinstance(first, ast.Tuple | ast.Lambda) or string(first):
            return NO_CONDITION
        return CALLED if is_in_group(name, "takes_no_brackets") else None
    # triton_utils has a `requires_gpu` that is a decorator itself.
    is_ready = "triton_utils" in subject.file.qualified(decorator)
    return NOT_CALLED if is_in_group(name, "needs_brackets") and not is_ready else None


@check("misused-decorator", needs_whole_file=True)
def misused_decorator(subject: Subject) -> Iterator[Remark]:
    """One of upstream's gates is put on a class though it is for functions, or has its brackets wrong."""
    functions = (pair.new for pair in subject.pairs if pair.new)
    definitions: list[DefinitionNode] = [*subject.new.classes.values(), *functions]
    for definition in definitions:
        for decorator in filter(subject.new.touches, definition.decorator_list):
            if message := _misuse(subject, definition, decorator):
                yield message.at(decorator, name=last_name(decorator))
    yield from remarks_on_events(subject, {EventKind.BROKEN_DECORATOR: RAISES})


_IMPORT = " from torch.testing._internal.common_utils import skipIfRocm\n"
EXAMPLES = [
    Flags('+@unittest.skipIf((x, "hangs"), "hangs")\n def test_a(): ...'),
    Flags(f'{_IMPORT}+@skipIfRocm("slow")\n def test_a(): ...'),
    Flags(f"{_IMPORT}+@skipIfRocm\n class TestC(TestCase):\n     def test_a(self): ..."),
    Flags(
        "+from torch.testing._internal.common_distributed import requires_gloo\n+@requires_gloo\n def test_a(): ..."
    ),
    Allows(f"{_IMPORT} class TestC(TestCase):\n+    @skipIfRocm\n     def test_a(self): ..."),
]
