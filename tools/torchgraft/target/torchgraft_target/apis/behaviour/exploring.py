"""Searches for calls of an API, guided by its code.

A call that gets further than any before is varied in turn: in the arguments on which the branches
beside its path depend, and in those that have not yet made a difference.
"""

import collections.abc
import contextlib
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice

from ..inspection.subject import InspectedApi
from . import recipes
from .making import candidates, distinct, interleaved, receivers, takes_text
from .observing import Observer, Run, Trial
from .portability import portable
from .reading import condition_inputs
from .recording import Recorded
from .scenario import HOOK_LOG, PLAIN_FRAME, Scenario, Value
from .searching import first_that_works, is_coherent, related_first
from .signatures import Parameter, signatures_of
from .situations import (
    after_other_calls,
    for_a_manager,
    in_other_states,
    sequels,
    switches,
    with_a_hook,
    with_flags_turned,
    with_other_receivers,
)
from .writing import written

SITUATION = "what comes before or around the call"
_MOST_COMBINATIONS = 300
_MOST_TRIALS, _MOST_VARIATIONS, _IN_ONE_BATCH = 150, 80, 40
_MOST_SECONDS = 12  # of CPU time. Only an API whose calls are slow gets there.


def start_of(subject: InspectedApi) -> Scenario:
    callee = f"{{}}.{subject.last}" if subject.takes_receiver else subject.name
    return Scenario(callee, is_call=callable(subject.value))


def parameters_of(subject: InspectedApi) -> list[list[Parameter]]:
    if not callable(subject.value):
        return [[]]
    return signatures_of(subject.value, subject.last, subject.takes_receiver)


def cpu_seconds() -> float:
    return sum(os.times()[:4])


class Exploration:
    def __init__(self, subject: InspectedApi) -> None:
        self.subject, self.observer, self.recorded = subject, Observer(subject), Recorded()
        self.trials: list[Trial] = []
        # For a trial that came out otherwise than the one it varies, the parameter that did that.
        self.shows: dict[Trial, str] = {}
        self._tried: set[str] = set()
        self._levels: dict[str, int] = {}  # by site, how well the best call reached it
        self._settled: set[str] = set()  # the sites of calls that a test could make
        self._due: list[Trial] = []  # those that got further, and are not yet varied
        self.varied: dict[
            str, str
        ] = {}  # by source, what was changed last: a parameter, or SITUATION
        self._texts: list[str] = []  # those in the first call's state, such as keys and names
        self._switches = list(switches(subject))
        self._end = float("inf")
        trees = self.observer.code.trees.values()
        self._conditions = dict(each for tree in trees for each in condition_inputs(tree))

    def run(self, scenarios: Iterable[Scenario]) -> list[Trial]:
        fresh = {e.source: e for e in scenarios if e.source not in self._tried and is_coherent(e)}
        self._tried.update(fresh)
        due, found = iter(fresh.values()), []
        while cpu_seconds() < self._end and (batch := list(islice(due, _IN_ONE_BATCH))):
            pairs = zip(batch, self.observer.observe(list(map(Run, batch))), strict=True)
            found += [Trial(e, one, self.observer.probes_for(e)) for e, one in pairs if one]
        again = {each: other for each in found if (other := self._completed(each))}
        found = [each for each in found if each not in again]
        for trial in sorted(found, key=lambda e: (bool(e.seen.error), e.scenario.is_doubtful)):
            seen = trial.seen
            form = seen.message[:20] if seen.is_deliberate else seen.is_blank
            # A call that fails or shows nothing is a start, but another must get there too.
            level = 0 if seen.error else 1 + seen.is_telling
            sites = [e for e in (*seen.reached, str(form)) if self._levels.get(e, -1) < level]
            if sites and not trial.scenario.is_sequel:
                self._due.append(trial)
                self._levels |= dict.fromkeys(sites, level)
            self._settled.update(seen.reached if seen.is_deliberate or level == 2 else ())
        self.trials += found
        return found + (self.run(again.values()) if again else [])

    def _completed(self, trial: Trial) -> Scenario | None:
        """Returns what must run in a trial's place: with its decorator used, or its machine fixed."""
        scenario = trial.scenario
        if trial.seen.shape == "decorator":
            before = (*scenario.before, *recipes.SETUPS["double"])
            return replace(scenario, before=before, frame="result = CALL(double)")
        pins = [f for site, topic, f in self._switches if not topic and site in trial.seen.reached]
        return replace(scenario, frame=pins[0]) if pins and scenario.frame not in pins else None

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
        likely = related_first(candidates(parameter, position + bool(receiver)), receiver)
        held = [Value(each) for each in self._texts[:6] if takes_text(likely)]
        return distinct([*self._members(receiver), *interleaved([likely, real, held])])

    def _first(self, start: Scenario, parameters: Sequence[Parameter], most: int) -> Scenario:
        required = [each for each in parameters if each.is_required]
        options = {p.key: self._values(p, n, start.receiver) for n, p in enumerate(required)}
        found = first_that_works(start, options, most) if options else start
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
        return replace(scenario, topic=start.topic or next(labels, ""))

    def _beside(self, trial: Trial) -> dict[str, str]:
        """Returns the branches that the trial passed by and that none has reached, by their place."""
        passed = {site.split()[0] for site in trial.seen.reached}
        branches = self.observer.code.branches.items()
        unreached = {s.split()[0]: name for s, name in branches if s not in self._settled}
        return {place: name for place, name in unreached.items() if place in passed}

    def _wanted(self, trial: Trial, parameters: Sequence[Parameter]) -> list[Parameter]:
        """Returns the parameters that are worth varying in this trial."""
        inputs = {name for place in self._beside(trial) for name in self._conditions.get(place, ())}
        shown = set(self.shows.values())
        return [e for e in parameters if e.declared_as in inputs or e.name not in shown]

    def _vary(self, base: Trial, parameters: Sequence[Parameter], most: int) -> list[Trial]:
        """Varies the parameters in turn, so that the limit leaves none out."""
        scenario, rows = base.scenario, []
        for each in parameters:
            names = [key.rstrip("=") for key in scenario.arguments]
            values = self._values(each, [*names, each.name].index(each.name), scenario.receiver)
            values = [value for value in values if value.text != repr(each.default)]
            values[6:6] = recipes.BY_USE["wrong"]
            key = next((k for k in scenario.arguments if k.rstrip("=") == each.name), each.key)
            rows.append([(each.name, scenario.with_argument(key, value)) for value in values])
        moves = interleaved(rows)[:most]
        earlier = self.varied.get(scenario.source)
        self.varied |= {each.source: name for name, each in moves}
        last = scenario.topic.rpartition("_and_")[2]
        found = self.run(
            replace(each, topic=f"{last}_and_{each.topic}") if earlier not in (None, name) else each
            for name, each in moves
        )
        for trial in found if not base.seen.error else ():
            outcomes = {str(each.public or each.outcome) for each in (trial.seen, base.seen)}
            if not trial.seen.error and len(outcomes) > 1:
                self.shows[trial] = self.varied.get(trial.scenario.source, "")
        return found

    def _around(self, base: Trial) -> None:
        """Puts the call into other states, and after other calls."""
        scenario, subject = base.scenario, self.subject
        count = len(self.trials)
        if scenario.frame == PLAIN_FRAME:
            asked = re.findall(r"\w+", " ".join(self._beside(base).values()))
            placed = chain(
                in_other_states(subject, scenario),
                with_other_receivers(subject, scenario),
                after_other_calls(subject, scenario, asked),
                with_flags_turned(subject, scenario, base.seen.after),
            )
            self.run(map(for_a_manager, placed) if base.seen.shape == "context" else placed)
        if (
            scenario.receiver
            and scenario.is_call
            and self.observer.code.branches
            and not base.seen.reached
        ):
            arguments = {
                "self": scenario.receiver,
                **scenario.arguments,
            }  # its class overrides the API
            self.run([Scenario(subject.name, arguments=arguments, topic="base_class")])
        if base.seen.shape == "context" and isinstance(subject.value, type):
            lines, call = scenario.written()
            before = (*lines, f"manager = {call}", "with manager:\n    pass")
            self.run([Scenario("manager", before=before, topic="second_entry", is_call=False)])
        if scenario.is_call and not (base.seen.error or isinstance(subject.value, type)):
            self.run(
                [
                    replace(
                        scenario,
                        before=(*scenario.before, scenario.frame.replace("result = ", "")),
                        topic="second_call",
                    )
                ]
            )
        self.varied |= {each.scenario.source: SITUATION for each in self.trials[count:]}

    def _search(self, base: Trial, parameters: Sequence[Parameter]) -> None:
        self._end = cpu_seconds() + _MOST_SECONDS
        state = (text for key, text in base.seen.after.items() if not key.startswith("torch"))
        self._texts = list(dict.fromkeys(re.findall(r"'[\w.]{1,20}'(?=[],])", " ".join(state))))
        varied = self._vary(base, parameters, _MOST_VARIATIONS)
        self._around(base)
        # To set what is set already shows nothing.
        idle = [e.scenario for e in varied if not (e.seen.error or e.seen.is_telling)]
        self.run(e.after(base.scenario, e.topic) for e in idle[: 4 * bool(base.seen.effects)])
        if not base.seen.error and base.scenario.frame == PLAIN_FRAME and base.scenario.is_call:
            self.run(sequels(self.subject, base.scenario))
        self._follow(parameters)
        # What no argument reaches may depend on an earlier call.
        others = [e for e in self.trials if not (e.seen.error or e.scenario.is_sequel)]
        others = [
            e for e in others if e.scenario.frame == PLAIN_FRAME and not e.scenario.is_doubtful
        ]
        nearest = max([base, *others], key=lambda each: len(self._beside(each)))
        if nearest is not base:
            self._around(nearest)
            self._follow(parameters)

    def _follow(self, parameters: Sequence[Parameter]) -> None:
        end = len(self._tried) + _MOST_TRIALS
        while self._due and len(self._tried) < end and cpu_seconds() < self._end:
            trial = min(self._due, key=lambda e: (bool(e.seen.error), e.scenario.is_doubtful))
            self._due.remove(trial)
            if trial.scenario.is_call:
                self._vary(trial, self._wanted(trial, parameters), _MOST_VARIATIONS // 2)
            near = [e for e in self._switches if e[1] and e[0] in trial.seen.reached]
            self.run(replace(trial.scenario, topic=topic, frame=frame) for _, topic, frame in near)

    def _hooks(self, starts: Sequence[Scenario], parameters: Sequence[Parameter]) -> bool:
        for start in starts if parameters else ():
            for called, *others in with_a_hook(self.subject, start, parameters[0]):
                (seen,) = self.observer.observe([Run(called)])
                if seen and seen.after.get(HOOK_LOG, "[]") != "[]":
                    for trial in self.run([called, *others])[::2]:
                        self._vary(trial, parameters[1:], _MOST_VARIATIONS // 4)
                    return True
        return False

    def _with_signature(self, starts: Sequence[Scenario], parameters: Sequence[Parameter]) -> bool:
        found: list[Trial] = []
        for number, start in enumerate(starts):
            if working := [each.scenario for each in found if not each.seen.error][:1]:
                alike = (replace(e, arguments=working[0].arguments) for e in starts[number:])
                found += self.run(
                    replace(e, topic=e.topic or e.receiver.words) for e in alike if e.receiver
                )
                break
            found += self.run(
                [self._first(start, parameters, 30 if number else _MOST_COMBINATIONS)]
            )
        found += self.run(self.recorded.scenarios)
        if found and all(each.seen.error for each in found):
            found += self.run(in_other_states(self.subject, found[0].scenario))
            found += self.run(after_other_calls(self.subject, found[0].scenario, ()))
        found.sort(key=lambda each: (bool(each.seen.error), not each.seen.is_telling))
        if found and (self._conditions or not found[0].seen.error):
            sound = (e for e in found[:6] if not e.seen.error and portable(e, self.observer)[0])
            self._search(next(sound, found[0]), parameters)
        return any(not each.seen.error for each in self.trials)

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
