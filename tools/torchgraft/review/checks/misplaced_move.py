import ast
import re
from collections.abc import Iterator

from torchgraft.review.check import Allows, Flags, Message, Remark, check
from torchgraft.review.subject import Subject
from torchgraft.source.edits import Splice, insert
from torchgraft.source.file import keyword, last_name, receiver
from torchgraft.source.tensors import is_factory

_RAISES = (
    "It raises AttributeError, if the line is reached.",
    "执行到该行时会抛出 AttributeError。",
)
NO_TENSOR = Message(
    "high",
    (
        "`{what}` is no tensor or module, and cannot be moved.",
        "`{what}` 不是张量或模块，无法搬移。",
    ),
    _RAISES,
)
ON_RESULT = Message(
    "high",
    (
        "The move is on the result of `{what}`, not on its input.",
        "搬移作用在 `{what}` 的结果上，而不是其输入上。",
    ),
    ("Always: the call still runs on the CPU.", "总是发生：该调用仍在 CPU 上执行。"),
)
_NO_TENSORS = re.compile(
    r"assert\w+|item|tolist|size|numel|len|range|backward|numpy|shape|DataLoader|SGD|Adam\w*|manual_seed"
)


@check("misplaced-move")
def misplaced_move(subject: Subject) -> Iterator[Remark]:
    """The move is on the wrong object: on what is no tensor, or on a result that the CPU computed."""
    file = subject.file
    for node in subject.new.changed_nodes:
        moved = receiver(node)
        if not moved or not subject.is_move(node):
            continue
        what = file.excerpt(moved)
        is_literal = isinstance(
            moved, ast.List | ast.Tuple | ast.Dict | ast.ListComp | ast.Constant
        )
        if is_literal or (
            not isinstance(moved, ast.Name)
            and _NO_TENSORS.fullmatch(last_name(moved))
            and (isinstance(moved, ast.Call) or last_name(moved) == "shape")
        ):
            yield NO_TENSOR.at(node, what=what)
        elif (
            subject.old
            and isinstance(moved, ast.Call)
            and not file.qualified(moved.func).startswith(("torch.", "self."))
        ):
            made = [
                a
                for a in moved.args
                if isinstance(a, ast.Call) and is_factory(file, a.func) and not keyword(a, "device")
            ]
            runs = isinstance(moved.func, ast.Call) or last_name(moved).islower()
            was_there = file.text(node).replace("npu", "cuda").encode() in subject.old.file.data
            if made and runs and not was_there and not isinstance(moved.func, ast.Attribute):
                move = file.between(file.end(moved), file.end(node))
                fixes = [
                    *(insert(file.end(each), move) for each in made),
                    Splice(file.end(moved), file.end(node), ""),
                ]
                yield ON_RESULT.at(node, *fixes, what=file.excerpt(moved.func))
    for event in subject.events:
        if event.kind == "misplaced" and (moved := receiver(event.node)):
            yield NO_TENSOR.at(event.node, what=file.excerpt(moved))


EXAMPLES = [
    Flags(
        "-g = make_fx(f)(torch.ones(3))\n+g = make_fx(f)(torch.ones(3)).npu()",
        fixed="g = make_fx(f)(torch.ones(3).npu())",
    ),
    Flags(" inputs = [torch.ones(3)]\n-run(inputs)\n+run(inputs.npu())"),
    Allows("-m = Model(torch.ones(3))\n+m = Model(torch.ones(3)).npu()"),
]
