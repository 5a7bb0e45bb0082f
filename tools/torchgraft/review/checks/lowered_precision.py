import ast
import re
from collections.abc import Iterator

from torchgraft.report.findings import Severity
from torchgraft.review.check import Flags, Message, Remark, check
from torchgraft.review.side import Side
from torchgraft.review.subject import Subject
from torchgraft.source.syntax import Function, last_name

REFERENCE = Message(
    Severity.HIGH,
    ("The reference is no longer computed in float64.", "参考值不再使用 float64 计算。"),
    ("An error that both sides share now passes.", "两边共有的误差现在会通过。"),
)
INPUT = Message(
    Severity.MEDIUM,
    ("float64 becomes a narrower dtype.", "float64 被改成了更低精度的类型。"),
    ("Always: the test no longer covers float64.", "总是发生：该测试不再覆盖 float64。"),
)
_WIDE = {"double", "float64", "DoubleTensor"}
_NARROW = {"float", "float32", "half", "float16", "bfloat16", "FloatTensor"}
_IS_REFERENCE = re.compile(r"(?i)ref(?![a-df-z])|expect|gold|fp64|baseline|exact|gradcheck")


def _changed_dtypes(side: Side, function: Function, names: set[str]) -> list[ast.Attribute]:
    return [node for node in side.find_changed(ast.Attribute, function) if node.attr in names]


def _is_for_reference(subject: Subject, node: ast.AST) -> bool:
    """Whether the statement's variable, or the function that it calls, is named like a reference."""
    statement = subject.file.statement_of(node)
    if isinstance(statement, ast.Assign):
        name = subject.file.text(statement.targets[0])
    else:
        name = last_name(getattr(statement, "value", None))
    return _IS_REFERENCE.search(name) is not None


@check("lowered-precision")
def lowered_precision(subject: Subject) -> Iterator[Remark]:
    """float64 becomes float32 or less. That is high where the value is the test's reference."""
    new = subject.new
    for _, old, before, after in subject.both():
        if len(_changed_dtypes(old, before, _WIDE)) <= len(_changed_dtypes(new, after, _WIDE)):
            continue
        narrow = _changed_dtypes(new, after, _NARROW)
        if len(narrow) <= len(_changed_dtypes(old, before, _NARROW)):
            continue
        reference = next((node for node in narrow if _is_for_reference(subject, node)), None)
        yield REFERENCE.at(reference) if reference else INPUT.at(narrow[0])


EXAMPLES = [
    Flags("-expected = run(x.double())\n+expected = run(x.float())"),
    Flags(
        "-x = torch.ones(2, dtype=torch.double)\n+x = torch.ones(2, dtype=torch.float)",
        Severity.MEDIUM,
    ),
]
