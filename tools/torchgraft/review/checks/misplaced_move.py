import ast
import re
from collections.abc import Iterator

from torchgraft.backends.vocabulary import CUDA
from torchgraft.report.findings import Severity
from torchgraft.review.behaviour.known_calls import is_in_group
from torchgraft.review.behaviour.trace import EventKind
from torchgraft.review.check import Allows, Flags, Message, Remark, check
from torchgraft.review.side import Side
from torchgraft.review.subject import Subject
from torchgraft.source.edits import Splice, insert
from torchgraft.source.syntax import dotted, keyword, last_name, receiver
from torchgraft.source.tensors import is_factory

_RAISES = (
    "It raises AttributeError, if the line is reached.",
    "执行到该行时会抛出 AttributeError。",
)
NO_TENSOR = Message(
    Severity.HIGH,
    (
        "`{what}` is no tensor or module, and cannot be moved.",
        "`{what}` 不是张量或模块，无法搬移。",
    ),
    _RAISES,
)
ON_RESULT = Message(
    Severity.HIGH,
    (
        "The move is on the result of `{what}`, not on its input.",
        "搬移作用在 `{what}` 的结果上，而不是其输入上。",
    ),
    ("Always: the call still runs on the CPU.", "总是发生：该调用仍在 CPU 上执行。"),
)


MADE_DENSE = Message(
    Severity.MEDIUM,
    (
        "`{what}` has gaps or repeats in memory, and the move makes it dense.",
        "`{what}` 在内存中不连续或有重叠，而搬移会使其变为连续。",
    ),
    ("Always: the device never sees such strides.", "总是发生：设备不会遇到这样的步长。"),
)
NO_VIEW = Message(
    Severity.MEDIUM,
    (
        "The move makes a copy of the view `{what}`, and its base is changed later.",
        "搬移会复制视图 `{what}`，而其基础张量之后会被修改。",
    ),
    ("Always: the two no longer share their memory.", "总是发生：两者不再共享内存。"),
)
NO_PARAMETER = Message(
    Severity.HIGH,
    (
        "The move of `{what}` gives a plain tensor, which is no parameter.",
        "搬移 `{what}` 得到的是普通张量，不再是参数。",
    ),
    ("Always: the module does not list it, or train it.", "总是发生：模块不会注册或训练它。"),
)


def _is_strided(node: ast.expr) -> bool:
    if isinstance(node, ast.Subscript):
        return any(
            getattr(each, "step", None) for each in getattr(node.slice, "elts", [node.slice])
        )
    return last_name(node) in ("expand", "expand_as", "as_strided", "diagonal", "unfold")


def _is_view_of_what_changes(subject: Subject, node: ast.expr) -> bool:
    is_view = last_name(node) in ("view", "view_as", "narrow", "t", "transpose", "detach")
    base = dotted(
        node.value if isinstance(node, ast.Subscript) else receiver(node) if is_view else None
    )
    function = subject.file.function_of(node) if base else None
    later = (
        subject.file.between(subject.file.end(node), subject.file.end(function)) if function else ""
    )
    return bool(re.search(rf"(?m)^ *{re.escape(base)}(\.[a-z]\w*_\(|\[.*\] = | [-+*]= )", later))


def _lost_by_move(subject: Subject, moved: ast.expr) -> Message | None:
    """Says what a value is no more after a move that the change adds."""
    text, removed = subject.file.text(moved), subject.old.changed_text if subject.old else ""
    if text not in removed or f"{text}." in removed:
        return None
    if last_name(moved) == "Parameter":
        return NO_PARAMETER
    if _is_strided(moved):
        return MADE_DENSE
    return NO_VIEW if _is_view_of_what_changes(subject, moved) else None


def _is_no_tensor(node: ast.expr) -> bool:
    if isinstance(node, ast.Call):
        return is_in_group(last_name(node), "gives_nothing_movable")
    if isinstance(node, ast.Attribute):
        return node.attr == "shape"
    return isinstance(node, ast.List | ast.Tuple | ast.Dict | ast.ListComp | ast.Constant)


def _cpu_inputs(subject: Subject, call: ast.expr) -> list[ast.Call]:
    """Returns the CPU tensors that are made as the arguments of a plain function, which computes on them."""
    file = subject.file
    if not isinstance(call, ast.Call) or file.qualified(call.func).startswith("torch."):
        return []
    is_function = isinstance(call.func, ast.Name) and call.func.id.islower()
    if not (is_function or isinstance(call.func, ast.Call)):
        return []
    calls = (each for each in call.args if isinstance(each, ast.Call))
    return [each for each in calls if is_factory(file, each.func) and not keyword(each, "device")]


def _was_so_for_cuda(subject: Subject, old: Side, move: ast.Call) -> bool:
    text = subject.file.text(move)
    for target in subject.targets:
        text = target.mention.sub(CUDA, text)
    return text.encode() in old.file.data


def _move_on_result(subject: Subject, move: ast.Call, result: ast.expr) -> Iterator[Remark]:
    file, inputs = subject.file, _cpu_inputs(subject, result)
    if not (subject.old and inputs) or _was_so_for_cuda(subject, subject.old, move):
        return
    assert isinstance(result, ast.Call)
    move_text = file.between(file.end(result), file.end(move))
    fix = [insert(file.end(each), move_text) for each in inputs]
    fix.append(Splice(file.end(result), file.end(move), ""))
    yield ON_RESULT.at(move, *fix, what=result.func)


@check("misplaced-move", fails_when_run=True)
def misplaced_move(subject: Subject) -> Iterator[Remark]:
    """The move is on the wrong object: what is no tensor, a result of the CPU, a view or a parameter."""
    for move in filter(subject.is_move, subject.new.changed_calls):
        moved = receiver(move)
        assert moved
        if _is_no_tensor(moved):
            yield NO_TENSOR.at(move, what=moved)
        elif message := _lost_by_move(subject, moved):
            yield message.at(move, what=moved)
        else:
            yield from _move_on_result(subject, move, moved)
    for event in subject.events_of(EventKind.MOVED_CONTAINER):
        if moved := receiver(event.node):
            yield NO_TENSOR.at(event.node, what=moved)


EXAMPLES = [
    Flags("-y = x[:2]\n+y = x[:2].npu()\n x.add_(1)", Severity.MEDIUM),
    Flags("-y = torch.ones(4)[::2]\n+y = torch.ones(4)[::2].npu()", Severity.MEDIUM),
    Flags("-self.weight = nn.Parameter(x)\n+self.weight = nn.Parameter(x).npu()"),
    Flags(
        "-g = make_fx(f)(torch.ones(3))\n+g = make_fx(f)(torch.ones(3)).npu()",
        fixed="g = make_fx(f)(torch.ones(3).npu())",
    ),
    Flags(" inputs = [torch.ones(3)]\n-run(inputs)\n+run(inputs.npu())"),
    Allows("-m = Model(torch.ones(3))\n+m = Model(torch.ones(3)).npu()"),
]
