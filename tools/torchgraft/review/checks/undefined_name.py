import ast
from collections.abc import Iterator

from torchgraft.backends.torch_names import DEVICE_MODULE_VARIABLES, DEVICE_TYPE_VARIABLES
from torchgraft.report.findings import Severity
from torchgraft.review.check import Flags, Message, Remark, check
from torchgraft.review.subject import Subject
from torchgraft.source.scopes import own_names, parameters
from torchgraft.source.syntax import Function

UNDEFINED = Message(
    Severity.CRITICAL,
    ("`{name}` is not defined.", "`{name}` 未定义。"),
    ("NameError, when this line is reached.", "执行到该行时抛出 NameError。"),
)
SHADOWED = Message(
    Severity.HIGH,
    (
        "`{name}` is a local of this function, and is set only later, in `{code}`.",
        "`{name}` 是该函数的局部变量，到后面的 `{code}` 才被赋值。",
    ),
    ("UnboundLocalError, when this line is reached.", "执行到该行时抛出 UnboundLocalError。"),
    formerly="`{name}` is a local of this function, and is set only on line {line}.",
)


def _undefined(subject: Subject) -> frozenset[str]:
    try:
        names = subject.file.scopes.undefined
        if names and subject.old:
            names -= subject.old.file.scopes.undefined
    except SyntaxError:
        return frozenset()
    if names and (subject.file.star_imports or not subject.old):
        # Any other name may be defined in a way that cannot be seen from here.
        packages = subject.vocabulary.vendor_packages
        return names & {*DEVICE_TYPE_VARIABLES, *DEVICE_MODULE_VARIABLES, *packages}
    return names


def _use_to_show(subject: Subject, name: str) -> ast.Name | None:
    """Returns the first changed use, in a function that has no local of that name."""
    file = subject.file
    uses = [node for node in ast.walk(file.tree) if isinstance(node, ast.Name) and node.id == name]
    local = {node for unit in file.outline.units if name in unit.bound for node in unit.nodes}
    uses = [use for use in uses if use not in local] or uses
    changed = list(filter(subject.new.touches, uses))
    return min(changed or uses, key=lambda use: use.lineno, default=None)


def _shadowed(subject: Subject, function: Function, name: str) -> Iterator[Remark]:
    if name not in subject.file.text(function) or name in parameters(function):
        return
    if any(isinstance(each, ast.Global | ast.Nonlocal) for each in subject.new.nodes(function)):
        return
    uses = [node for node in own_names(function) if node.id == name]
    first_store = min((use.lineno for use in uses if isinstance(use.ctx, ast.Store)), default=0)
    early = (use for use in uses if use.lineno < first_store and subject.new.touches(use))
    if use := next(early, None):
        yield SHADOWED.at(use, name=name, code=subject.new.line_text(first_store).strip()[:80])


@check("undefined-name", needs_whole_file=True, for_any_code=True, fails_when_run=True)
def undefined_name(subject: Subject) -> Iterator[Remark]:
    """`device_type`, or any name that the change uses, is not defined, or a local shadows it."""
    for name in sorted(_undefined(subject)):
        if use := _use_to_show(subject, name):
            yield UNDEFINED.at(use, name=name)
    for function in (pair.new for pair in subject.pairs if pair.new):
        for name in DEVICE_TYPE_VARIABLES:
            yield from _shadowed(subject, function, name)


EXAMPLES = [
    Flags("-run(x)\n+run(x.to(accelerator_type))", Severity.CRITICAL),
    Flags("-run(x)\n+run(x.to(device_type))\n device_type = x.device.type"),
]
