"""Learns an API's tests from its spec and from the calls that can be found."""

import enum
import inspect
import re
from collections.abc import Iterator, Sequence
from itertools import islice

from ...questions import Behaviour, LearnBehaviour, WrittenTest
from ..inspection.subject import InspectedApi
from . import names
from .choosing import chosen_tests
from .composing import expecting
from .exploring import Exploration, parameters_of, start_of
from .literals import literal_or_none
from .making import receivers
from .observing import Trial
from .recording import recorded_calls
from .stated_cases import Refused, stated_tests

_SHOWN_CALLS = 3


def _enum_tests(subject: InspectedApi) -> Iterator[WrittenTest]:
    members = subject.value.__members__
    body = [f"self.assertEqual(list({subject.name}.__members__), {list(members)})"]
    yield WrittenTest("members", [], body, "results")
    values = {name: literal_or_none(each.value) for name, each in islice(members.items(), 4)}
    form = "self.assertEqual({0}({2}), {0}.{1})"
    if body := [form.format(subject.name, name, value) for name, value in values.items() if value]:
        yield WrittenTest("lookup_by_value", [], body, "results")
    if issubclass(subject.value, enum.Enum):
        body = [expecting("Raises", "ValueError", "", f"{subject.name}('no such value')")]
        yield WrittenTest("raises_for_an_unknown_value", [], body, "errors")


def _found_tests(exploration: Exploration, question: LearnBehaviour) -> list[WrittenTest]:
    subject = exploration.subject
    is_class = isinstance(subject.value, type)
    if is_class and hasattr(subject.value, "__members__"):
        return list(_enum_tests(subject))
    if callable(subject.value):
        start, parameters = start_of(subject), parameters_of(subject)[0]
        exploration.recorded = recorded_calls(subject, start, parameters, question)
    trials = exploration.explore()
    tests = list(chosen_tests(exploration))
    is_only_a_type = is_class and all(each.seen.error for each in trials)
    for made in receivers(subject.value)[:1] if is_only_a_type else ():
        body = [f"self.assertIsInstance({made.text}, {subject.name})"]
        tests.insert(
            0, WrittenTest(f"is_the_type_of_a_{made.words}", made.setup, body, "its instances")
        )
    return tests


def _why_none(trials: Sequence[Trial]) -> str:
    if not trials:
        return "no receiver or arguments for it could be made"
    if all(each.seen.error for each in trials):
        seen = trials[0].seen
        said = re.split(r"\n|\. ", f"{seen.error}: {seen.message}")[0][:160].rstrip(".")
        return f"no call of it works on the CPU. To the likeliest, it said: {said}"
    return "its calls give no result and change no state that is the same on every machine"


def learn(question: LearnBehaviour) -> Behaviour:
    subject = InspectedApi.named(question.api)
    names.packages.add(subject.name.partition(".")[0])
    if inspect.ismodule(subject.value):
        return Behaviour(reason="it is a module. Name one of its functions or classes")
    exploration = Exploration(subject)
    try:
        tests = list(stated_tests(exploration, question.calls, question.cases))
    except Refused as refusal:
        return Behaviour(reason=str(refusal))
    tests += _found_tests(exploration, question) if question.infer else []
    trials = sorted(exploration.trials, key=lambda each: bool(each.seen.error))
    code = "\n".join(line for test in tests for line in (*test.setup, *test.body))
    return Behaviour(
        tests,
        reason="" if tests else _why_none(trials),
        modules=names.modules_in(code),
        raises=any(each.covers == "errors" for each in tests),
        calls=[each.scenario.written() for each in trials[:_SHOWN_CALLS]],
    )
