import ast
import re
from collections.abc import Iterator

from torchgraft.review.check import Allows, Flags, Message, Remark, check
from torchgraft.review.subject import Side, Subject, is_assertion
from torchgraft.source.file import Function, last_name

_WHEN = ("An error that the test caught now passes.", "原本能被发现的误差现在会通过。")
_SAYS = ("`{name}` goes from {was} to {now}.", "`{name}` 从 {was} 放宽到 {now}。")
FAR, SLIGHTLY = Message("high", _SAYS, _WHEN), Message("medium", _SAYS, _WHEN)
_TOLERANCE = re.compile(r"(?i)(\w+_)?([ar]?tol|tolerance|prec|prec16|precision|eps|delta)")
_USUAL = 1e-5  # about the default for float32


def _numbers(side: Side, function: Function) -> dict[str, list[tuple[float, ast.AST]]]:
    found: dict[str, list[tuple[float, ast.AST]]] = {}
    for node in filter(side.touches, side.nodes(function)):
        pairs: list[tuple[str, ast.AST]] = []
        if isinstance(node, ast.keyword):
            pairs = [(node.arg or "", node.value)]
        elif isinstance(node, ast.Assign):
            targets, values = (
                getattr(each, "elts", [each]) for each in (node.targets[0], node.value)
            )
            pairs = list(zip(map(last_name, targets), values, strict=False))
        elif isinstance(node, ast.Call) and last_name(node) == "precisionOverride" and node.args:
            pairs = [("precision", value) for value in getattr(node.args[0], "values", ())]
        elif isinstance(node, ast.Call) and last_name(node) in ("allclose", "isclose"):
            is_torchs = side.file.qualified(node.func).startswith(("torch.", "numpy."))
            pairs = list(zip(("rtol", "atol"), node.args[1 + is_torchs :], strict=False))
        elif isinstance(node, ast.Call) and last_name(node) in ("assertLess", "assertLessEqual"):
            bounds = [n for n in node.args[1:2] if isinstance(getattr(n, "value", None), float)]
            pairs = [("tolerance", bound) for bound in bounds]
        for name, value in pairs:
            choices = [value.body, value.orelse] if isinstance(value, ast.IfExp) else [value]
            numbers = [
                n for each in choices if isinstance(n := getattr(each, "value", None), int | float)
            ]
            is_eps = name.endswith(("eps", "delta")) and not is_assertion(
                side.file.parents.get(node, node)
            )
            if (
                numbers
                and not is_eps
                and (_TOLERANCE.fullmatch(name) or name in ("places", "decimal"))
            ):
                size = (
                    10.0 ** -min(numbers[0], 99) if name in ("places", "decimal") else max(numbers)
                )
                name = "tolerance" if name in ("places", "decimal") else name
                found.setdefault(name, []).append((size, value))
    return found


@check("loosened-tolerance")
def loosened_tolerance(subject: Subject) -> Iterator[Remark]:
    """A tolerance grows, or an assertion gets a wide one. Ten times or more is high."""
    for _, old, before, after in subject.both():
        was, worst = _numbers(old, before), None
        changed_calls = {
            last_name(n) for n in old.nodes(before) if isinstance(n, ast.Call) and old.touches(n)
        }
        for name, values in _numbers(subject.new, after).items():
            earlier = [size for size, _ in was.get(name, [])]
            for number, (size, node) in enumerate(values):
                base = (
                    earlier[number] if len(earlier) == len(values) else max(earlier, default=_USUAL)
                )
                call = next(
                    (c for c in subject.file.ancestors(node) if isinstance(c, ast.Call)), None
                )
                # A check that the change adds has whatever tolerance it likes.
                in_body = subject.file.start(node) > subject.file.start(after)
                is_own = not earlier and call and in_body and last_name(call) not in changed_calls
                ratio = size / max(base, 1e-12)
                if ratio > 1.01 and not is_own and not (worst and worst[0] >= ratio):
                    worst = (ratio, node, name, f"{base:g}" if earlier else "default", size)
        if worst:
            ratio, node, name, base_text, size = worst
            yield (FAR if ratio >= 9.99 else SLIGHTLY).at(
                node, name=name, was=base_text, now=f"{size:g}"
            )


EXAMPLES = [
    Flags("-self.assertLess(error, 1e-6)\n+self.assertLess(error, 1e-1)"),
    Flags("-assert torch.allclose(a, b, 1e-6, 1e-6)\n+assert torch.allclose(a, b, 0.1, 0.1)"),
    Flags("-self.assertEqual(y, x, atol=1e-5, rtol=0)\n+self.assertEqual(y, x, atol=1e-2, rtol=0)"),
    Flags("-self.assertEqual(y, x)\n+self.assertEqual(y, x, atol=0.1, rtol=0.1)"),
    Allows(
        "-self.assertEqual(y, x, atol=1e-2, rtol=0)\n+self.assertEqual(y.cpu(), x, atol=1e-2, rtol=0)"
    ),
]
