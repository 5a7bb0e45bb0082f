import ast
import re
from collections.abc import Iterator

from torchgraft.backends.torch_names import CUDA_FACT, CUDA_ONLY_CALL
from torchgraft.backends.vocabulary import CUDA, any_of
from torchgraft.report.findings import Severity
from torchgraft.review.check import Flags, Message, Remark, check
from torchgraft.review.subject import Subject
from torchgraft.source.syntax import Function, dotted

FAKED = Message(
    Severity.MEDIUM,
    ("`{name}` is replaced by a made-up answer.", "`{name}` 被替换成了伪造的返回值。"),
    (
        "Each test that asks takes the path of a GPU that is not there.",
        "每个查询它的测试都会走到并不存在的 GPU 的分支。",
    ),
)
ASKED = Message(
    Severity.HIGH,
    (
        "`{name}` is CUDA's alone, and is now asked about another device.",
        "`{name}` 是 CUDA 专有的，现在却用于其他设备。",
    ),
    (
        "On that device it raises, or gives a made-up answer.",
        "在该设备上会报错，或得到伪造的结果。",
    ),
)
_ANY_ACCELERATOR = r"""accelerator\.is_available|== device_type|!= ["']cpu"""


def _conditions(subject: Subject, node: ast.AST) -> Iterator[ast.AST]:
    """Yields the conditions that must hold for the node to run."""
    for parent in subject.file.ancestors(node):
        if isinstance(parent, ast.BoolOp) and isinstance(parent.op, ast.And):
            yield from parent.values[: parent.values.index(node)]  # type: ignore[arg-type]
        elif isinstance(parent, ast.If | ast.IfExp):
            body = parent.body if isinstance(parent, ast.If) else [parent.body]
            if node in body:
                yield parent.test
        node = parent


def _asks_for_a_target(subject: Subject, condition: ast.AST) -> bool:
    target = any_of(subject.vocabulary.target_types)
    signs = rf"""["']{target}|\.{target}\b|is_{target}|{_ANY_ACCELERATOR}"""
    return re.search(signs, subject.file.text(condition)) is not None


def _asked_of_a_target(subject: Subject, function: Function) -> Iterator[Remark]:
    file = subject.file
    if "cud" not in file.text(function):  # saves the walk
        return
    for node in subject.new.find(ast.Call, function):
        if not CUDA_ONLY_CALL.fullmatch(name := file.qualified(node.func)):
            continue
        conditions = list(_conditions(subject, node))
        if any(CUDA in file.text(each).lower() for each in conditions):
            continue
        changed = filter(subject.new.touches, conditions)
        if asking := next((each for each in changed if _asks_for_a_target(subject, each)), None):
            yield ASKED.at(asking, name=name)


def _faked_answers(subject: Subject) -> Iterator[Remark]:
    faked = [
        node
        for node in subject.new.changed_nodes
        if isinstance(node, ast.Assign)
        and isinstance(node.value, ast.Lambda | ast.Constant | ast.Tuple)
        and CUDA_FACT.fullmatch(dotted(node.targets[0]))
    ]
    if faked:
        names = dict.fromkeys(dotted(node.targets[0]) for node in faked)
        yield FAKED.at(faked[0], name=", ".join(names))


@check("cuda-only-call")
def cuda_only_call(subject: Subject) -> Iterator[Remark]:
    """A question that only CUDA can answer is now put about the accelerator, or its answer is faked."""
    if subject.old:
        yield from _faked_answers(subject)
    for pair in subject.pairs:
        if pair.new:
            yield from _asked_of_a_target(subject, pair.new)


EXAMPLES = [
    Flags(
        '-new = device.startswith("cuda") and torch.cuda.get_device_capability() >= (8, 0)\n'
        '+new = device.startswith("npu") and torch.cuda.get_device_capability() >= (8, 0)'
    ),
    Flags("+torch.cuda.get_device_capability = lambda *args: (10, 0)", Severity.MEDIUM),
]
