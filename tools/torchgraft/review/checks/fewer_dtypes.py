import ast
from collections.abc import Iterator

from torchgraft.backends.dtypes import dtypes_meant
from torchgraft.report.findings import Severity
from torchgraft.review.check import Allows, Flags, Message, Remark, check
from torchgraft.review.side import Side
from torchgraft.review.subject import Subject
from torchgraft.source.syntax import Function, dotted, last_name

DROPPED = Message(
    Severity.MEDIUM,
    ("The test no longer covers {names}.", "该测试不再覆盖 {names}。"),
    ("Always, on every device.", "总是发生，对所有设备都是如此。"),
)
VANISHES = Message(
    Severity.MEDIUM,
    (
        "On the {device.label}, the cases for {names} vanish and are not skipped.",
        "在 {device.label} 上，{names} 的用例直接消失，而不是被跳过。",
    ),
    ("No report shows that they are missing.", "任何报告都不会显示它们缺失。"),
)
REPLACES = Message(
    Severity.MEDIUM,
    (
        "`{name}` replaces the common list, so {dtypes} is not tested there.",
        "`{name}` 会取代通用列表，因此该设备上不再测试 {dtypes}。",
    ),
    ("On that device.", "在该设备上。"),
)


CUDAS_ALONE = Message(
    Severity.MEDIUM,
    (
        "The test is opened for the {device.label}, but only CUDA gets {names}.",
        "该测试已对 {device.label} 开放，但只有 CUDA 会测试 {names}。",
    ),
    VANISHES.when,
)


def _dtype(node: ast.AST) -> str | None:
    name = dotted(node)
    meant = dtypes_meant(name) if name.startswith("torch.") else ()
    return meant[0] if len(meant) == 1 else None


def _listed(side: Side, function: Function) -> dict[str, ast.AST]:
    """Returns the dtypes that a function loops over, or that its decorators name."""
    loops = (node.iter for node in side.find(ast.For, function))
    lists = (*loops, *function.decorator_list)
    return {name: each for each in lists for node in ast.walk(each) if (name := _dtype(node))}


def _replaced_lists(subject: Subject, function: Function) -> Iterator[Remark]:
    """Reports a `dtypesIf...` list that lacks common dtypes. It replaces the common list."""
    calls = {
        last_name(each): each for each in function.decorator_list if isinstance(each, ast.Call)
    }
    for name, own in calls.items():
        if not (name.startswith("dtypesIf") and "dtypes" in calls and subject.new.touches(own)):
            continue
        lists = [{dotted(each) for each in call.args} for call in (calls["dtypes"], own)]
        absent = {f"torch.{each}" for each in (*subject.targets[0].missing_dtypes, "double")}
        lost = sorted(lists[0] - lists[1] - absent)
        if lost and "Accelerator" not in name and "" not in lists[0] | lists[1]:
            yield REPLACES.at(own, name=name, dtypes=", ".join(lost))


def _dropped_for_one_device(subject: Subject, function: Function) -> Iterator[Remark]:
    parts = (node for each in function.decorator_list for node in ast.walk(each))
    for node in parts:
        if isinstance(node, ast.IfExp) and subject.new.touches(node):
            own, others = (
                set(filter(None, map(_dtype, ast.walk(n)))) for n in (node.body, node.orelse)
            )
            is_for_target = subject.targets[0].mention.search(subject.file.text(node.test))
            if is_for_target and "!=" not in subject.file.text(node.test) and own < others:
                yield VANISHES.at(node, names=", ".join(sorted(others - own)))


def _left_to_cuda(subject: Subject, before: Function, after: Function) -> Iterator[Remark]:
    """Reports a test that was for CUDA alone, and leaves its wider list of dtypes behind."""
    was, now = ({last_name(e): e for e in each.decorator_list} for each in (before, after))
    own = [name for name in now if name.startswith("dtypesIf")]
    is_opened = subject.vocabulary.cuda.only_decorator in was.keys() - now.keys()
    if is_opened and own == ["dtypesIfCUDA"] and "dtypes" in now and not subject.may_redirect_cuda:
        cudas, common = (set(map(_dtype, ast.walk(now[name]))) for name in (own[0], "dtypes"))
        if lost := set(filter(None, cudas - common)) - set(subject.targets[0].missing_dtypes):
            yield CUDAS_ALONE.at(now[own[0]], names=", ".join(sorted(lost)))


@check("fewer-dtypes")
def fewer_dtypes(subject: Subject) -> Iterator[Remark]:
    """A list of dtypes loses some. An expectation skips one for a single backend, with its reason."""
    for _, old, before, after in subject.both():
        if len(after.decorator_list) > len(before.decorator_list):
            yield from _replaced_lists(subject, after)
        yield from _dropped_for_one_device(subject, after)
        yield from _left_to_cuda(subject, before, after)
        was, now = _listed(old, before), _listed(subject.new, after)
        changed = [node for node in now.values() if subject.new.touches(node)]
        if changed and now.keys() < was.keys():
            yield DROPPED.at(changed[0], names=", ".join(sorted(was.keys() - now.keys())))


EXAMPLES = [
    Flags(
        " from helpers import dtypes, dtypesIfCUDA, onlyAccelerator, onlyCUDA\n-@onlyCUDA\n+@onlyAccelerator\n"
        " @dtypes(torch.float)\n @dtypesIfCUDA(torch.float, torch.half)\n def test_a(): ...",
        Severity.MEDIUM,
    ),
    Flags(
        " from helpers import dtypes, dtypesIfPRIVATEUSE1\n @dtypes(torch.float)\n"
        "+@dtypesIfPRIVATEUSE1(torch.half)\n def test_a(): ...",
        Severity.MEDIUM,
    ),
    Flags(
        "-for dtype in (torch.float, torch.double, torch.long):\n"
        "+for dtype in (torch.float, torch.long):\n     run(dtype)",
        Severity.MEDIUM,
    ),
    Allows(
        "-for dtype in (torch.float,):\n+for dtype in (torch.float32, torch.half):\n     run(dtype)"
    ),
]
