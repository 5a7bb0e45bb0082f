import ast
from collections.abc import Iterator
from dataclasses import replace

from torchgraft.report.findings import Severity
from torchgraft.review.check import Allows, Flags, Message, Remark, check
from torchgraft.review.side import Side
from torchgraft.review.subject import Subject
from torchgraft.source.syntax import last_name

LEFT_IN = Message(
    Severity.LOW,
    ("Debugging code is left in: {count} x `{name}`.", "遗留了调试代码：{count} 处 `{name}`。"),
    ("On every run.", "每次运行时。"),
)
STOPS = replace(LEFT_IN, severity=Severity.MEDIUM)
_DEBUGGING = ("print", "pprint", "breakpoint", "set_trace")


def _calls(side: Side) -> list[ast.Call]:
    found = (node.value for node in side.changed_nodes if isinstance(node, ast.Expr))
    return [node for node in found if isinstance(node, ast.Call) and last_name(node) in _DEBUGGING]


@check("debug-output", for_any_code=True)
def debug_output(subject: Subject) -> Iterator[Remark]:
    """The change adds prints, or a breakpoint."""
    if not subject.old:
        return
    calls = _calls(subject.new)
    count = len(calls) - len(_calls(subject.old))
    if count > 0:
        stop = next((each for each in calls if "print" not in last_name(each)), None)
        first = stop or calls[0]
        yield (STOPS if stop else LEFT_IN).at(first, count=count, name=last_name(first))


EXAMPLES = [
    Flags(' y = run(x)\n+print("111", y)', Severity.LOW),
    Flags(" y = run(x)\n+breakpoint()", Severity.MEDIUM),
    Allows('-print("no CUDA")\n+print("no NPU")'),
]
