"""Records real calls of an API: by its examples, by torch's own code, and by upstream's tests."""

import ast
import contextlib
import importlib
import inspect
import re
import sys
import unittest
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, wraps
from pathlib import Path
from typing import Any

import torch

from ...processes import restart_clock
from ...questions import LearnBehaviour
from ..inspection.isolation import Died, isolated
from ..inspection.subject import InspectedApi, examples_of
from . import recipes
from .making import descendants, variable_for
from .names import snake
from .running import execute
from .scenario import Scenario, Value, combined, named
from .searching import is_coherent
from .signatures import Parameter
from .writing import written

_SECONDS = 40
_MOST_SEEN = 300
_MOST_KEPT = 10
_MOST_STEPS = 3  # that a receiver took before the call

# The receiver, the arguments, and the names of their types. None is a value that cannot be written.
_SeenCall = tuple[Value | None, dict[str, Value | None], list[str]]


@dataclass
class Recorded:
    scenarios: list[Scenario] = field(default_factory=list)
    # Also from the calls that cannot be written as a whole.
    by_parameter: dict[str, list[Value]] = field(default_factory=dict)


def _written_or_none(value: Any) -> Value | None:
    with contextlib.suppress(Exception):  # reading an unknown object may raise anything
        return written(value)
    return None


class _Recorder:
    def __init__(self, subject: InspectedApi, parameters: Sequence[Parameter]) -> None:
        self.subject, self.parameters = subject, parameters
        self.calls: list[_SeenCall] = []
        self._is_writing = False
        self._receivers: dict[int, tuple[Any, Value | None, int]] = {}
        self._busy: set[int] = set()

    def _receiver(self, value: Any) -> Value | None:
        if id(value) not in self._receivers:
            made = _written_or_none(value)
            self._receivers[id(value)] = (value, made and named(made, variable_for(type(value))), 0)
        return self._receivers[id(value)][1]

    def _note_step(self, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        made = self._receiver(args[0])
        steps = self._receivers[id(args[0])][2]
        given = [_written_or_none(each) for each in (*args[1:], *kwargs.values())]
        if made and steps < _MOST_STEPS and id(args[0]) not in self._busy and all(given):
            keys = [""] * (len(args) - 1) + [f"{key}=" for key in kwargs]
            texts = (replace(v, text=k + v.text) for k, v in zip(keys, given, strict=True) if v)
            step = combined(f"{made.text}.{name}({{}})", texts)
            setup = tuple(dict.fromkeys((*made.setup, *step.setup, step.text)))
            self._receivers[id(args[0])] = (args[0], Value(made.text, setup), steps + 1)

    def _note_call(self, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        receiver = self._receiver(args[0]) if self.subject.takes_receiver else None
        args = args[self.subject.takes_receiver or isinstance(self.subject.value, type) :]
        known = [each.key for each in self.parameters if not each.keyword_only]
        keys = known if len(args) <= len(known) else [f"arg{n}" for n in range(len(args))]
        given = dict(zip(keys, args, strict=False)) | {f"{k}=": v for k, v in kwargs.items()}
        usual = {each.key: each.default for each in self.parameters}
        given = {k: v for k, v in given.items() if not (k.endswith("=") and usual.get(k, ...) is v)}
        arguments = {key: _written_or_none(value) for key, value in given.items()}
        self.calls.append((receiver, arguments, [type(each).__name__ for each in given.values()]))

    def _wrapped(self, function: Any, name: str) -> Any:
        @wraps(function)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if not self._is_writing and len(self.calls) < _MOST_SEEN:
                self._is_writing = True
                with contextlib.suppress(Exception):
                    if name in (self.subject.last, "__init__"):
                        self._note_call(args, kwargs)
                    if self.subject.takes_receiver:
                        self._note_step(name, args, kwargs)
                self._is_writing = False
            outermost = {id(each) for each in args[:1]} - self._busy
            self._busy |= outermost
            try:
                return function(*args, **kwargs)
            finally:
                self._busy -= outermost

        return wrapper

    def install(self) -> None:
        subject = self.subject
        if isinstance(subject.value, type):
            subject.value.__init__ = self._wrapped(subject.value.__init__, "__init__")  # type: ignore[misc]
        elif subject.takes_receiver and subject.owner is not torch.Tensor:
            for kind in (subject.owner, *descendants(subject.owner)):
                for name, each in list(vars(kind).items()):
                    if name == subject.last or (name[0] != "_" and inspect.isfunction(each)):
                        setattr(kind, name, self._wrapped(each, name))
        else:
            wrapper = self._wrapped(subject.value, subject.last)
            is_static = isinstance(subject.owner, type) and not subject.takes_receiver
            setattr(subject.owner, subject.last, staticmethod(wrapper) if is_static else wrapper)
            for module in list(sys.modules.values()):
                if getattr(module, "__dict__", {}).get(subject.last) is subject.value:
                    setattr(module, subject.last, wrapper)


def _run_statements(statements: Sequence[str], names: dict[str, Any]) -> None:
    for statement in statements:
        with contextlib.suppress(Exception):  # an example often names what it never defines
            execute(statement, names)


def _examples(subject: InspectedApi) -> list[str]:
    owners = [subject.value, subject.owner] if subject.takes_receiver else [subject.value]
    return [statement for each in owners for statement in examples_of(each)]


def _run_examples(subject: InspectedApi) -> None:
    home = vars(sys.modules[subject.module])
    usual = {"nn": torch.nn, "F": torch.nn.functional, "fx": torch.fx, "optim": torch.optim}
    _run_statements(_examples(subject), {**home, **usual, "__name__": "example"})


def _run_workload(program: str) -> None:
    program = recipes.DATA["workloads"]["start"] + program
    _run_statements([ast.unparse(each) for each in ast.parse(program).body], {"__name__": "work"})


def _run_tests(root: str, path: str, tests: Sequence[str]) -> None:
    file = Path(root, path)
    sys.path[:0], sys.argv = [str(file.parent), str(Path(root, "test"))], [str(file)]
    module = importlib.import_module(file.stem)
    for class_name, _, name in (test.rpartition("::") for test in tests):
        kind: Any = getattr(module, f"{class_name}CPU", None) or getattr(module, class_name, object)
        variants = (each for each in dir(kind) if f"{each}_".startswith(f"{name}_"))
        for variant in sorted(variants, key=len)[:1]:
            restart_clock()
            kind.setUpClass()
            kind(variant).run(unittest.TestResult())


def _record(recorder: _Recorder, run: Callable[[], None]) -> list[_SeenCall]:
    torch.default_generator.manual_seed(0)
    recorder.install()
    run()
    return recorder.calls


def _sources(subject: InspectedApi, question: LearnBehaviour) -> Iterator[tuple[str, Any]]:
    if _examples(subject):
        yield "docstring", partial(_run_examples, subject)
    for pattern, program in recipes.DATA["workloads"]["programs"].items():
        if re.search(pattern, subject.name):
            yield "torch's own calls", partial(_run_workload, program)
    for path, tests in question.upstream_tests.items():
        yield "upstream's tests", partial(_run_tests, question.upstream, path, tests)


def _topic(keys: Sequence[str], kinds: Sequence[str]) -> str:
    """Names a call by its optional arguments, or else by the type of its last one."""
    optional = [key.strip("=_") for key in keys if key.endswith("=")]
    return "_and_".join(optional[:2] or map(snake, kinds[-1:]))


def _smallest_and_most_varied(found: list[tuple[Any, Scenario]]) -> list[Scenario]:
    by_size = sorted(found, key=lambda each: (len(each[1].source), each[1].source))
    one_of_each = dict(reversed(by_size))
    ordered = [s for _, s in by_size if s in one_of_each.values()] + [s for _, s in by_size]
    return list({each.source: each for each in ordered}.values())[:_MOST_KEPT]


def recorded_calls(
    subject: InspectedApi,
    start: Scenario,
    parameters: Sequence[Parameter],
    question: LearnBehaviour,
) -> Recorded:
    recorded, whole = Recorded(), []
    for origin, run in _sources(subject, question):
        try:
            calls = isolated(partial(_record, _Recorder(subject, parameters), run), _SECONDS)
        except Died:
            continue
        for receiver, given, kinds in calls:
            arguments = {key: value for key, value in given.items() if value}
            for key, value in arguments.items():
                recorded.by_parameter.setdefault(key.rstrip("="), []).append(value)
            if len(arguments) == len(given) and bool(receiver) == subject.takes_receiver:
                topic = _topic(list(arguments), kinds)
                scenario = replace(
                    start, receiver=receiver, arguments=arguments, origin=origin, topic=topic
                )
                whole.append(((*arguments, *kinds), scenario))
    recorded.scenarios = _smallest_and_most_varied([each for each in whole if is_coherent(each[1])])
    return recorded
