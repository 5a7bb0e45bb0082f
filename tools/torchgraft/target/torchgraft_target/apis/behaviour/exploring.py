"""Finds calls of an API that work, and then changes one thing at a time."""

import collections.abc
import contextlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from ..inspection.subject import InspectedApi
from . import recipes
from .making import candidates, distinct, interleaved, receivers
from .observing import Observation, observe
from .probes import Probe, probes_of
from .recording import Recorded
from .scenario import HOOK_LOG, Scenario, Value, is_simple
from .searching import first_that_works, is_coherent, related_first
from .signatures import Parameter, signatures_of
from .situations import after_its_setter, in_other_states, used_receivers, with_a_hook
from .writing import written

_MOST_COMBINATIONS = 300


@dataclass(frozen=True)
class Trial:
    scenario: Scenario
    seen: Observation
    probes: Sequence[Probe]
    needs_accelerator: bool = False


def start_of(subject: InspectedApi) -> Scenario:
    callee = f"{{}}.{subject.last}" if subject.takes_receiver else subject.name
    return Scenario(callee, is_call=callable(subject.value))


def parameters_of(subject: InspectedApi) -> list[list[Parameter]]:
    if not callable(subject.value):
        return [[]]
    return signatures_of(subject.value, subject.last, subject.takes_receiver)


class Exploration:
    """Tries an API, in `most` variations. A brief one stops at the first calls that work."""

    def __init__(
        self, subject: InspectedApi, recorded: Recorded, most: int, is_brief: bool = False
    ) -> None:
        self.subject, self.recorded, self.most, self.is_brief = subject, recorded, most, is_brief
        self.trials: list[Trial] = []
        self._tried: set[str] = set()
        self._probes: dict[str, list[Probe]] = {}

    def run(self, scenario: Scenario) -> Trial | None:
        if not is_coherent(scenario) or scenario.source in self._tried:
            return None
        self._tried.add(scenario.source)
        receiver = scenario.receiver.text if scenario.receiver else ""
        if receiver not in self._probes:
            self._probes[receiver] = probes_of(self.subject, receiver)
        if not (seen := observe(scenario, self.subject, self._probes[receiver])):
            return None
        self.trials.append(Trial(scenario, seen, self._probes[receiver]))
        return self.trials[-1]

    def _run_all(self, scenarios: Iterable[Scenario]) -> list[Trial]:
        return [trial for each in islice(scenarios, self.most) if (trial := self.run(each))]

    def _members(self, receiver: Value | None) -> Iterator[Value]:
        """Yields a container's items, which are what its methods are asked for."""
        owner = self.subject.owner
        is_search = self.subject.last in ("index", "count", "remove", "__contains__")
        if receiver and issubclass(owner, collections.abc.Sequence):
            yield from (
                Value(f"{receiver.text}[{n}]", receiver.setup, "item") for n in (0, -1) if is_search
            )
        for key in list(owner)[:3] if isinstance(owner, collections.abc.Mapping) else ():
            with contextlib.suppress(Exception):
                yield written(key)

    def _values(self, parameter: Parameter, position: int, receiver: Value | None) -> list[Value]:
        if parameter.name in recipes.ON_THE_CPU:
            return candidates(parameter)
        real = distinct(self.recorded.by_parameter.get(parameter.name, ()))
        real = sorted(real, key=lambda value: (len(value.text), value.text))[:4]
        likely = related_first(candidates(parameter, position), receiver)
        return distinct([*self._members(receiver), *interleaved([likely, real])])

    def _first(self, start: Scenario, parameters: Sequence[Parameter], most: int) -> Trial | None:
        required = [each for each in parameters if each.is_required]
        options = {p.key: self._values(p, n, start.receiver) for n, p in enumerate(required)}
        found = first_that_works(start, options, most)
        # Even a call that always fails may do so on purpose.
        guess = replace(
            start, arguments={key: values[0] for key, values in options.items() if values}
        )
        scenario = found or guess
        topics = [
            scenario.with_argument(k, v).topic if not v.label else v.words
            for k, v in scenario.arguments.items()
        ]
        labels = iter([*topics, *([start.receiver.words] if start.receiver else [])])
        trial = self.run(replace(scenario, topic=start.topic or next(labels, "")))
        return trial if found else None

    def _variations(self, base: Scenario, parameters: Sequence[Parameter]) -> Iterator[Scenario]:
        """Varies all parameters in turn, so that a limit on the variations leaves none out."""
        rows = []
        for position, each in enumerate(parameters):
            values = self._values(each, position, base.receiver)
            values = [value for value in values if value.text != repr(each.default)]
            values[6:6] = recipes.BY_USE["wrong"]
            key = next((k for k in base.arguments if k.rstrip("=") == each.name), each.key)
            rows.append([base.with_argument(key, value) for value in values])
        for place in range(max(map(len, rows), default=0)):
            yield from (row[place] for row in rows if place < len(row))

    def _vary(self, base: Trial, parameters: Sequence[Parameter]) -> None:
        scenario = base.scenario
        varied = self._run_all(self._variations(scenario, parameters))
        if not scenario.is_call or isinstance(self.subject.value, type):
            return
        self.run(replace(scenario, before=(*scenario.before, "CALL"), topic="second_call"))
        # To set what is set already shows nothing.
        if base.seen.after and all(is_simple(each.text) for each in scenario.arguments.values()):
            first = (*scenario.before, scenario.written()[1])
            idle = (
                each.scenario for each in varied if not (each.seen.error or each.seen.is_telling)
            )
            self._run_all(replace(each, before=first) for each in islice(idle, 4))

    def _hooks(self, starts: Sequence[Scenario], parameters: Sequence[Parameter]) -> bool:
        earlier = list(self.trials)
        for start in starts if parameters else ():
            scenarios = list(with_a_hook(self.subject, start, parameters[0]))
            for called, removed in zip(scenarios[::2], scenarios[1::2], strict=True):
                trial = self.run(called)
                if trial and trial.seen.after.get(HOOK_LOG, "[]") != "[]":
                    self.trials = [*earlier, trial]
                    self.run(removed)
                    return True
        self.trials = earlier
        return False

    def _with_signature(self, starts: Sequence[Scenario], parameters: Sequence[Parameter]) -> bool:
        bases: list[Trial] = []
        for number, start in enumerate(starts):
            most = _MOST_COMBINATIONS // (10 if number or self.is_brief else 1)
            bases += filter(None, [self._first(start, parameters, most)])
        if self.is_brief:
            return bool(bases)
        real = self._run_all(self.recorded.scenarios)
        bases += [trial for trial in real if not trial.seen.error]
        outcomes = {str(each.seen.outcome) for each in bases if each.seen.is_telling}
        is_dull = len(outcomes) < 2 and not any(each.seen.after for each in bases)
        for start in self._other_starts(starts) if is_dull else ():
            bases += filter(None, [self._first(start, parameters, 30)])
        if bases:
            base = next((each for each in bases if each.seen.is_telling), bases[0])
            self._run_all(after_its_setter(self.subject, base.scenario))
            self._vary(base, parameters)
            if len(parameters) < 2 and not base.scenario.receiver:
                self._run_all(in_other_states(self.subject, base.scenario))
        return bool(bases)

    def _other_starts(self, starts: Sequence[Scenario]) -> Iterator[Scenario]:
        for start in starts[:1]:
            if start.receiver:
                for used in used_receivers(self.subject, start.receiver):
                    yield replace(start, receiver=used, topic=used.words)
            else:
                yield from in_other_states(self.subject, start)

    def explore(self) -> list[Trial]:
        starts = [start_of(self.subject)]
        if self.subject.takes_receiver:
            starts = [replace(starts[0], receiver=each) for each in receivers(self.subject.owner)]
        elif isinstance(self.subject.owner, type) and not callable(self.subject.value):
            on_instances = replace(
                starts[0], callee=f"{{}}.{self.subject.last}", topic="an_instance"
            )
            starts += [
                replace(on_instances, receiver=each) for each in receivers(self.subject.owner)[:1]
            ]
        signatures = parameters_of(self.subject)
        if not self._hooks(starts, signatures[0]):
            any(self._with_signature(starts, parameters) for parameters in signatures)
        return self.trials
