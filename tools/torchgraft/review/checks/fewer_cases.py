import ast
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from torchgraft.backends.vocabulary import CUDA
from torchgraft.report.findings import Severity
from torchgraft.review.check import Allows, Flags, Message, Remark, check
from torchgraft.review.forms import first_few
from torchgraft.review.side import Side
from torchgraft.review.subject import Subject
from torchgraft.source.syntax import (
    Function,
    dotted,
    is_test_name,
    last_name,
    string,
)

_WHEN = (
    "Always: those cases no longer run, and no report shows that they are missing.",
    "总是发生：这些用例不再运行，且任何报告都不会显示它们缺失。",
)
DROPPED = Message(
    Severity.MEDIUM, ("The test no longer runs with {lost}.", "该测试不再使用 {lost} 运行。"), _WHEN
)
NARROWED = Message(
    Severity.MEDIUM,
    (
        "`{code}` gives only a part of the cases that `{was}` gave.",
        "`{code}` 只给出了 `{was}` 原有用例的一部分。",
    ),
    _WHEN,
)
_MOST_LISTED = 4
_Listing = ast.List | ast.Tuple | ast.Set
_Loop = ast.For | ast.comprehension
_Place = tuple[str, str]


def _of_decorators(definition: ast.AST) -> Iterator[tuple[_Place, ast.expr]]:
    for call in getattr(definition, "decorator_list", ()):
        if isinstance(call, ast.Call) and "parametri" in last_name(call) and len(call.args) > 1:
            yield ("parameter", string(call.args[0]) or ""), call.args[1]
        elif isinstance(call, ast.Call) and last_name(call) in ("ops", "modules", "optims"):
            yield ("table", last_name(call)), call


def _sources(side: Side, roots: Iterable[ast.AST], iterated: set[str]) -> dict[_Place, ast.expr]:
    """Returns what gives the cases of a loop or a decorator, by a place that is the same after a change."""
    found: list[tuple[_Place, ast.expr]] = []
    for node in (node for root in roots for node in side.nodes(root)):
        if isinstance(node, _Loop):
            found.append((("loop", ast.unparse(node.target)), node.iter))
        elif isinstance(node, ast.Assign) and last_name(node.targets[0]) in iterated:
            found.append((("name", dotted(node.targets[0])), node.value))
        elif isinstance(node, ast.keyword) and node.arg == "only_for":
            found.append((("devices", ""), node.value))
        found += _of_decorators(node)
    seen: Counter[_Place] = Counter()
    numbered = {}
    for (kind, name), source in found:
        seen[kind, name] += 1
        numbered[kind, f"{name} {seen[kind, name]}"] = source
    return numbered


def _iterated_names(side: Side, roots: Iterable[ast.AST]) -> set[str]:
    sources = _sources(side, roots, set()).values()
    return {last_name(node) for source in sources for node in ast.walk(source)} - {""}


def _items(node: ast.expr) -> list[str] | None:
    if isinstance(node, ast.Dict):
        return [ast.unparse(key) for key in node.keys if key]
    if isinstance(node, _Listing) and not any(isinstance(e, ast.Starred) for e in node.elts):
        return list(map(ast.unparse, node.elts))
    return None


def _rounds(node: ast.expr) -> int | None:
    given = node.args if isinstance(node, ast.Call) and last_name(node) == "range" else []
    numbers = [e.value for e in given if isinstance(e, ast.Constant) and type(e.value) is int]
    is_literal = 0 < len(numbers) == len(given) < 4 and 0 not in numbers[2:]
    return len(range(*numbers)) if is_literal else None


def _is_a_part(now: ast.expr, was: ast.expr) -> bool:
    """Whether `now` is a slice, a filter or a summand of `was`, or a shorter range."""
    old = ast.dump(was)
    if isinstance(now, ast.Subscript) and isinstance(now.slice, ast.Slice):
        is_cut = now.slice.lower or now.slice.upper
        return bool(is_cut) and old in map(ast.dump, (now.value, *getattr(now.value, "args", ())))
    if isinstance(now, ast.ListComp | ast.GeneratorExp):
        return any(loop.ifs and ast.dump(loop.iter) == old for loop in now.generators)
    if isinstance(was, ast.BinOp) and isinstance(was.op, ast.Add):
        return ast.dump(now) in (ast.dump(was.left), ast.dump(was.right))
    if isinstance(now, ast.Call) and isinstance(was, ast.Call):
        added = {each.arg for each in now.keywords} - {each.arg for each in was.keywords}
        fewer, more = _rounds(now), _rounds(was)
        return "allowed_dtypes" in added or (fewer is not None and fewer < (more or 0))
    return False


def _parts(node: ast.expr) -> list[ast.expr]:
    """Returns the parts that each give cases, as the lists in `product(...)` do."""
    if isinstance(node, ast.BinOp):
        return [node.left, node.right]
    return [*node.args, *(e.value for e in node.keywords)] if isinstance(node, ast.Call) else []


def _losses(subject: Subject, now: ast.expr, was: ast.expr) -> Iterator[Remark]:
    present, earlier = _items(now), _items(was)
    if present is not None and earlier is not None:
        gone = [each for each in earlier if each not in present]
        others = set(subject.vocabulary.device_types) - {"cpu", CUDA}
        lost = [each for each in gone if each.strip("'") in others]
        # Other checks follow where a test runs once CUDA has given way to another device.
        if len(present) < len(earlier):
            lost += [
                e for e in gone if not ("cpu" in e or e in lost or subject.is_about_devices(e))
            ]
        if lost:
            yield DROPPED.at(now, lost=first_few([f"`{e[:40]}`" for e in lost], _MOST_LISTED))
    elif _is_a_part(now, was) and not subject.vocabulary.names_a_device(ast.unparse(was)):
        yield NARROWED.at(now, was=ast.unparse(was)[:60])
    elif last_name(now) == last_name(was) and len(_parts(now)) == len(_parts(was)):
        for part, old_part in zip(_parts(now), _parts(was), strict=True):
            yield from _losses(subject, part, old_part)


def _compared(
    subject: Subject,
    old: Side,
    before: Sequence[ast.AST],
    after: Sequence[ast.AST],
    *,
    iterated: set[str],
) -> Iterator[Remark]:
    earlier, present = _sources(old, before, iterated), _sources(subject.new, after, iterated)
    for place in earlier if earlier.keys() == present.keys() else ():
        if old.touches(earlier[place]):
            yield from _losses(subject, present[place], earlier[place])


def _is_for_tests(side: Side, name: str, function: Function) -> bool:
    return is_test_name(name) or "assert" in side.file.text(function)


@check("fewer-cases", yields_to=("fewer-dtypes", "weakened-assertion"))
def fewer_cases(subject: Subject) -> Iterator[Remark]:
    """A test runs with fewer parameters: a list loses values, is cut or filtered, or a loop is shorter."""
    if not (old := subject.old):
        return
    for pair, _, before, after in subject.both():
        if _is_for_tests(old, pair.name, before):
            yield from _compared(
                subject, old, [before], [after], iterated=_iterated_names(old, [before])
            )
    calls = (
        [e for e in side.changed_statements if isinstance(e, ast.Expr)]
        for side in (old, subject.new)
    )
    yield from _compared(subject, old, *calls, iterated=set())
    was = {
        ast.unparse(e.targets[0]): e for e in old.changed_statements if isinstance(e, ast.Assign)
    }
    for node in subject.new.changed_statements if was else ():
        if isinstance(node, ast.Assign) and (earlier := was.get(ast.unparse(node.targets[0]))):
            remarks = list(_losses(subject, node.value, earlier.value))
            if remarks and last_name(node.targets[0]) in _iterated_names(old, [old.file.tree]):
                yield from remarks


_SIZES = ' from helpers import parametrize\n-@parametrize("n", {})\n+@parametrize("n", {})\n def test_a(n): ...'
EXAMPLES = [
    Flags(_SIZES.format("[0, 1, 64]", "[1, 64]"), Severity.MEDIUM),
    Flags("-for each in x:\n+for each in x[:1]:\n     assert run(each)", Severity.MEDIUM),
    Flags("-for n in range(100):\n+for n in range(2):\n     assert run(n)", Severity.MEDIUM),
    Flags(
        '-MODES = ("sum", "max")\n+MODES = ("sum",)\n def test_a():\n     for mode in MODES:\n         run(mode)',
        Severity.MEDIUM,
    ),
    Allows(_SIZES.format("[1, 64]", "[1, 32, 64]")),
    Allows("-y = run(x.view([2, 2]))\n+y = run(x.view([4]))"),
]
