import ast
import re
from collections.abc import Iterator

from torchgraft.review.check import Flags, Message, Remark, check
from torchgraft.review.subject import Side, Subject
from torchgraft.source.file import Function, last_name

REFERENCE = Message(
    "high",
    ("The reference is no longer computed in float64.", "参考值不再使用 float64 计算。"),
    ("An error that both sides share now passes.", "两边共有的误差现在会通过。"),
)
INPUT = Message(
    "medium",
    ("float64 becomes a narrower dtype.", "float64 被改成了更低精度的类型。"),
    ("Always: the test no longer covers float64.", "总是发生：该测试不再覆盖 float64。"),
)
_WIDE, _NARROW = (
    {"double", "float64", "DoubleTensor"},
    {"float", "float32", "half", "float16", "bfloat16", "FloatTensor"},
)
_IS_REFERENCE = re.compile(r"(?i)ref(?![a-df-z])|expect|gold|fp64|baseline|exact|gradcheck")


def _dtypes(side: Side, function: Function, names: set[str]) -> list[ast.AST]:
    return [
        n
        for n in side.nodes(function)
        if isinstance(n, ast.Attribute) and n.attr in names and side.touches(n)
    ]


@check("lowered-precision")
def lowered_precision(subject: Subject) -> Iterator[Remark]:
    """float64 becomes float32 or less. That is high where the value is the test's reference."""
    for _, old, before, after in subject.both():
        wide, narrow = _dtypes(old, before, _WIDE), _dtypes(subject.new, after, _NARROW)
        fewer = len(wide) > len(_dtypes(subject.new, after, _WIDE))
        if not (fewer and len(narrow) > len(_dtypes(old, before, _NARROW))):
            continue
        for node in narrow:
            statement = next(
                each for each in subject.file.ancestors(node) if isinstance(each, ast.stmt)
            )
            target = (
                subject.file.text(statement.targets[0])
                if isinstance(statement, ast.Assign)
                else last_name(getattr(statement, "value", None))
            )
            if _IS_REFERENCE.search(target):
                yield REFERENCE.at(node)
                break
        else:
            yield INPUT.at(narrow[0])


EXAMPLES = [
    Flags("-expected = run(x.double())\n+expected = run(x.float())"),
    Flags(
        "-x = torch.ones(2, dtype=torch.double)\n+x = torch.ones(2, dtype=torch.float)", "medium"
    ),
]
