import ast
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from torchgraft.report.findings import Severity
from torchgraft.review.check import Allows, Flags, Message, Remark, check
from torchgraft.review.side import Side
from torchgraft.review.subject import Edited, Subject
from torchgraft.source.assertions import is_assertion
from torchgraft.source.syntax import Function, last_name

_WHEN = ("An error that the test caught now passes.", "原本能被发现的误差现在会通过。")
_SAYS = ("`{name}` goes from {was} to {now}.", "`{name}` 从 {was} 放宽到 {now}。")
FAR, SLIGHTLY = Message(Severity.HIGH, _SAYS, _WHEN), Message(Severity.MEDIUM, _SAYS, _WHEN)
_TOLERANCE = re.compile(r"(?i)(\w+_)?([ar]?tol|tolerance|prec|prec16|precision|eps|delta)")
_USUAL = 1e-5  # about the default for float32
_DIGIT_COUNTS = ("places", "decimal")
# Just above 1 and just below 10, so that rounding decides nothing.
_LOOSER, _FAR_LOOSER = 1.01, 9.99


class _Tolerance(NamedTuple):
    size: float
    node: ast.AST


class _Loosening(NamedTuple):
    ratio: float
    name: str
    was: str
    now: _Tolerance


def _named_in_call(side: Side, call: ast.Call) -> list[tuple[str, ast.AST]]:
    """Returns the tolerances that a call takes by position."""
    name = last_name(call)
    if name == "precisionOverride" and call.args:
        return [("precision", value) for value in getattr(call.args[0], "values", ())]
    if name in ("allclose", "isclose"):
        is_method = not side.file.qualified(call.func).startswith(("torch.", "numpy."))
        tolerances = call.args[1:] if is_method else call.args[2:]
        return list(zip(("rtol", "atol"), tolerances, strict=False))
    if name in ("assertLess", "assertLessEqual") and len(call.args) > 1:
        bound = call.args[1]
        if isinstance(bound, ast.Constant) and isinstance(bound.value, float):
            return [("tolerance", bound)]
    return []


def _named_values(side: Side, node: ast.AST) -> list[tuple[str, ast.AST]]:
    if isinstance(node, ast.keyword):
        return [(node.arg or "", node.value)]
    if isinstance(node, ast.Assign):
        targets = getattr(node.targets[0], "elts", [node.targets[0]])
        values = getattr(node.value, "elts", [node.value])
        return list(zip(map(last_name, targets), values, strict=False))
    return _named_in_call(side, node) if isinstance(node, ast.Call) else []


def _literal_numbers(value: ast.AST) -> list[float]:
    choices = [value.body, value.orelse] if isinstance(value, ast.IfExp) else [value]
    literals = (each.value for each in choices if isinstance(each, ast.Constant))
    return [each for each in literals if isinstance(each, int | float)]


def _changed_tolerances(side: Side, function: Function) -> dict[str, list[_Tolerance]]:
    found: dict[str, list[_Tolerance]] = {}
    for node in filter(side.touches, side.nodes(function)):
        for name, value in _named_values(side, node):
            numbers = _literal_numbers(value)
            # Outside an assertion, `eps` and `delta` are parameters of the op.
            is_ops_own = name.endswith(("eps", "delta")) and not is_assertion(
                side.file.parents.get(node, node)
            )
            if not numbers or is_ops_own:
                continue
            if name in _DIGIT_COUNTS:
                size = 10.0 ** -min(numbers[0], 99)
                found.setdefault("tolerance", []).append(_Tolerance(size, value))
            elif _TOLERANCE.fullmatch(name):
                found.setdefault(name, []).append(_Tolerance(max(numbers), value))
    return found


def _is_in_added_call(subject: Subject, node: ast.AST, edited: Edited) -> bool:
    """Whether the node is in an assertion that the change adds, which may have any tolerance."""
    file = subject.file
    call = next((each for each in file.ancestors(node) if isinstance(each, ast.Call)), None)
    if not call or file.start(node) <= file.start(edited.after):
        return False
    return last_name(call) not in map(last_name, edited.old.find_changed(ast.Call, edited.before))


def _loosenings(subject: Subject, edited: Edited) -> Iterator[_Loosening]:
    present = _changed_tolerances(subject.new, edited.after)
    old_tolerances = _changed_tolerances(edited.old, edited.before) if present else {}
    for name, tolerances in present.items():
        earlier = [each.size for each in old_tolerances.get(name, [])]
        # If they do not pair up one by one, each is held against the widest of before.
        bases = earlier
        if len(earlier) != len(tolerances):
            bases = [max(earlier, default=_USUAL)] * len(tolerances)
        for base, now in zip(bases, tolerances, strict=True):
            ratio = now.size / max(base, 1e-12)
            if ratio <= _LOOSER:
                continue
            if earlier:
                yield _Loosening(ratio, name, f"{base:g}", now)
            elif not _is_in_added_call(subject, now.node, edited):
                yield _Loosening(ratio, name, "default", now)


def _is_for_the_target(subject: Subject, value: ast.AST) -> bool:
    """Whether a choice keeps the wider tolerance to the accelerator that the change is for."""
    if not isinstance(value, ast.IfExp):
        return False
    condition = subject.file.text(value.test)
    is_wider = _literal_numbers(value.body) > _literal_numbers(value.orelse)
    return is_wider and "!=" not in condition and bool(subject.targets[0].mention.search(condition))


@check("loosened-tolerance")
def loosened_tolerance(subject: Subject) -> Iterator[Remark]:
    """A tolerance grows, or an assertion gets a wide one. Ten times or more is high.

    Up to ten times is low, if it holds for the new accelerator alone.
    """
    for edited in subject.both():
        if worst := max(_loosenings(subject, edited), key=lambda each: each.ratio, default=None):
            message = FAR if worst.ratio >= _FAR_LOOSER else SLIGHTLY
            if worst.ratio < _FAR_LOOSER * _LOOSER**2 and _is_for_the_target(
                subject, worst.now.node
            ):
                message = replace(message, severity=Severity.LOW)
            now = f"{worst.now.size:g}"
            yield message.at(worst.now.node, name=worst.name, was=worst.was, now=now)


EXAMPLES = [
    Flags('-atol = 1e-3\n+atol = 1e-2 if y.device.type == "npu" else 1e-3', Severity.LOW),
    Flags("-self.assertLess(error, 1e-6)\n+self.assertLess(error, 1e-1)"),
    Flags("-assert torch.allclose(a, b, 1e-6, 1e-6)\n+assert torch.allclose(a, b, 0.1, 0.1)"),
    Flags("-self.assertEqual(y, x, atol=1e-5, rtol=0)\n+self.assertEqual(y, x, atol=1e-2, rtol=0)"),
    Flags("-self.assertEqual(y, x)\n+self.assertEqual(y, x, atol=0.1, rtol=0.1)"),
    Allows(
        "-self.assertEqual(y, x, atol=1e-2, rtol=0)\n+self.assertEqual(y.cpu(), x, atol=1e-2, rtol=0)"
    ),
]
