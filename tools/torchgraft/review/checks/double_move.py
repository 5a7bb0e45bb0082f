import ast
import re
from collections.abc import Iterator

from torchgraft.review.check import Allows, Flags, Message, Remark, check
from torchgraft.review.subject import Subject
from torchgraft.source.edits import Splice

TWICE = Message(
    "medium",
    ("This is moved twice in one expression.", "同一表达式中重复搬移了两次。"),
    (
        "Always; if the two devices differ, the first move is wasted.",
        "总是发生；若两个设备不同，第一次搬移是多余的。",
    ),
)


def is_move(node: ast.AST | None, subject: Subject) -> bool:
    """To an accelerator, and with no change of dtype."""
    if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)):
        return False
    given = [*node.args, *(each.value for each in node.keywords)]
    if node.func.attr in ("npu", "cuda", "xpu"):
        return not given
    text = subject.file.text(given[0]) if len(given) == 1 else ""
    return (
        node.func.attr == "to"
        and bool(re.fullmatch(r"""(self\.)?(device|\w+_type)|["'](npu|cuda)["']""", text))
        and "dtype" not in text
        and "data_" not in text
    )


@check("double-move")
def double_move(subject: Subject) -> Iterator[Remark]:
    """`.to(device_type).to(device)`, or `.npu().npu()`: one of the two is left over."""
    file = subject.file
    for node in subject.new.changed_nodes:
        inner = getattr(getattr(node, "func", None), "value", None)
        outer = file.parents.get(file.parents.get(node, node))
        if is_move(node, subject) and is_move(inner, subject) and not is_move(outer, subject):
            first = inner
            while is_move(first, subject):
                first = first.func.value  # type: ignore[union-attr]
            assert inner and first
            # The last move decides where it ends up. Brackets around the subject stay.
            start = file.data.index(b".", file.end(first))
            yield TWICE.at(node, Splice(start, file.end(inner), ""), safe=True)


EXAMPLES = [
    Flags("-x = x.to(device)\n+x = x.to(device_type).to(device)", "medium", "x = x.to(device)"),
    Allows("-x = x.to(dtype)\n+x = x.to(device_type).to(dtype)"),
]
