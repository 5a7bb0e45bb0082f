"""Writes tests for a spec's calls and cases. Where it states no result, one is observed."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch

from ...questions import Case, WrittenTest
from ..inspection.subject import InspectedApi
from .assertions import assertion
from .composing import expecting, tests_of
from .exploring import Exploration, parameters_of, start_of
from .making import variable_for
from .portability import portable
from .scenario import Scenario, Value, named
from .writing import tidy_tensor


class Refused(Exception):
    """A spec states something that does not hold on the CPU."""


class _LiteralTensors(ast.NodeTransformer):
    """Replaces `make(2, 3)`, which stands for any tensor of that shape, by a literal."""

    def __init__(self) -> None:
        self._count = 0

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if getattr(node.func, "id", "") != "make":
            return self.generic_visit(node)
        self._count += 1
        names = {"torch": torch, "dtype": torch.float32, "make": _like}
        shape, dtype = eval(ast.unparse(node), names)
        return ast.parse(tidy_tensor(shape, dtype, self._count), mode="eval").body


def _like(*shape: Any, dtype: Any = torch.float32, **bounds: Any) -> tuple[tuple[int, ...], Any]:
    return tuple(shape[0] if shape and isinstance(shape[0], tuple | list) else shape), dtype


def _of_arguments(subject: InspectedApi, text: str) -> Scenario:
    call: Any = _LiteralTensors().visit(ast.parse(f"call({text})", mode="eval")).body
    values = [Value(ast.unparse(each)) for each in call.args]
    receiver = None
    if subject.takes_receiver and values:
        receiver = named(values.pop(0), variable_for(subject.owner))
    names = [each.name for each in parameters_of(subject)[0]]
    names += [f"arg{number}" for number in range(len(values))]
    arguments = dict(zip(names, values, strict=False))
    arguments |= {f"{each.arg}=": Value(ast.unparse(each.value)) for each in call.keywords}
    return replace(start_of(subject), receiver=receiver, arguments=arguments, origin="spec")


def _observed(exploration: Exploration, scenario: Scenario, what: str) -> list[WrittenTest]:
    trial = next(iter(exploration.run([scenario])), None)
    if not trial or (trial.seen.error and not trial.seen.is_deliberate):
        cause = (
            f"{trial.seen.error}: {trial.seen.message}"
            if trial
            else "its set-up fails, or it hangs"
        )
        raise Refused(f"{what} of its spec does not work on the CPU: {cause.splitlines()[0]}")
    versions, _ = portable(trial, exploration.observer)
    return [test for each in versions for test in tests_of(each, None)]


def _expected(case: Case) -> WrittenTest:
    statement = f"result = {case.call}"
    body = [statement]
    if case.raises:
        body = [expecting("Raises", case.raises, case.message, statement)]
    expected = ({"result": case.returns} if case.returns else {}) | case.expect
    body += [assertion(text, value) for text, value in expected.items()]
    covers = "errors" if case.raises else "results"
    return WrittenTest(case.name, case.setup, body, covers, "spec", case.only_on_device)


def stated_tests(
    exploration: Exploration, calls: Sequence[str], cases: Sequence[Case]
) -> Iterator[WrittenTest]:
    """Raises Refused."""
    for text in calls:
        yield from _observed(
            exploration, _of_arguments(exploration.subject, text), f"the call `{text}`"
        )
    for case in cases:
        if case.raises or case.returns or case.expect:
            yield _expected(case)
            continue
        scenario = Scenario(case.call, before=tuple(case.setup), is_call=False, origin="spec")
        for number, test in enumerate(_observed(exploration, scenario, f"the case {case.name}")):
            yield replace(test, name=test.name if number else case.name)
