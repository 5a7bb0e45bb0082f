import ast
import re
from collections.abc import Iterator

from torchgraft.patching.merging.checks import undefined_names
from torchgraft.review.check import Flags, Message, Remark, check
from torchgraft.review.subject import Subject
from torchgraft.source.file import Function

UNDEFINED = Message(
    "critical",
    ("`{name}` is not defined.", "`{name}` 未定义。"),
    ("NameError, when this line is reached.", "执行到该行时抛出 NameError。"),
)
SHADOWED = Message(
    "high",
    (
        "`{name}` is a local of this function, and is set only on line {line}.",
        "`{name}` 是该函数的局部变量，到第 {line} 行才被赋值。",
    ),
    ("UnboundLocalError, when this line is reached.", "执行到该行时抛出 UnboundLocalError。"),
)
_DEVICE_NAMES = {"device_type", "accelerator_type", "device_module", "torch_npu"}


def _undefined(subject: Subject) -> set[str]:
    try:
        names = undefined_names(subject.file.data)
        if names and subject.old:
            names -= undefined_names(subject.old.file.data)
    except SyntaxError:
        return set()
    has_star = re.search(rb"(?m)^\s*from \S+ import \*", subject.file.data)
    return names & _DEVICE_NAMES if has_star or not subject.old else names


def _is_local(use: ast.Name, subject: Subject) -> bool:
    """Another function may have a name of its own that is spelt the same."""
    return any(use.id in unit.bound and use in unit.nodes for unit in subject.new.outline.units)


def _own_names(node: ast.AST) -> Iterator[ast.Name]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Name):
            yield child
        elif not isinstance(
            child,
            Function
            | ast.Lambda
            | ast.ClassDef
            | ast.ListComp
            | ast.GeneratorExp
            | ast.DictComp
            | ast.SetComp,
        ):
            yield from _own_names(child)


@check("undefined-name", needs_whole_file=True)
def undefined_name(subject: Subject) -> Iterator[Remark]:
    """`device_type`, or any name that the change uses, is not defined, or a local shadows it."""
    file = subject.file
    for name in sorted(_undefined(subject)):
        uses = [n for n in ast.walk(file.tree) if isinstance(n, ast.Name) and n.id == name]
        if uses := [use for use in uses if not _is_local(use, subject)] or uses:
            yield UNDEFINED.at(
                min(uses, key=lambda n: (not subject.new.touches(n), n.lineno)), name=name
            )
    for function in (pair.new for pair in subject.pairs if pair.new):
        text = file.text(function)
        if "device_type" not in text or re.search(r"global |nonlocal ", text):
            continue
        uses = [
            n
            for line in function.body
            for n in _own_names(ast.Module([line], []))
            if n.id == "device_type"
        ]
        stores = [n.lineno for n in uses if isinstance(n.ctx, ast.Store)]
        early = [n for n in uses if stores and n.lineno < min(stores) and subject.new.touches(n)]
        if early and not any(
            each.arg == "device_type"
            for each in ast.walk(function.args)
            if isinstance(each, ast.arg)
        ):
            yield SHADOWED.at(early[0], name="device_type", line=min(stores))


EXAMPLES = [
    Flags("-run(x)\n+run(x.to(accelerator_type))", "critical"),
    Flags("-run(x)\n+run(x.to(device_type))\n device_type = x.device.type"),
]
