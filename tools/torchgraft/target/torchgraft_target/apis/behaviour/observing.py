"""Runs one scenario, and notes its result, what it changes, and its errors."""

import contextlib
import inspect
import io
import linecache
import logging
import operator
import random
import re
import threading
import traceback
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import torch

from ...encoding import Message
from ..grading.mutants import Mutant, OwnCode, reached
from ..grading.own_code import function_of
from ..inspection.isolation import each_isolated
from ..inspection.subject import InspectedApi
from .describing import INSTANCE, Facts, described
from .literals import is_stable, literal_or_none
from .names import name_of, namespace_for
from .probes import Probe, probes_of
from .recipes import INPUT
from .running import execute, expression, test_names
from .scenario import HOOK_LOG, PLAIN_FRAME, Scenario
from .searching import SECONDS

# What Python and torch's parser of arguments say to any wrong call.
_MISUSE = re.compile(
    r"incompatible (function|constructor)|positional argument|invalid combination|argument '\w+'"
    r"|Unable to cast|has no attribute|unexpected keyword|INTERNAL ASSERT|scratch folder|are tried"
    r"|takes (no|exactly)|^descriptor|not (callable|iterable|subscriptable)|interpreted as an"
)
_OF_AN_ARGUMENT = re.compile(r"__(?!init|post_init|new|enter|call)\w+__")
_FUNCTION = re.compile(r"^\w*(fn|func|function|wrapped)\b|^f\b|Callable")
_CALLED = (torch.nn.Module, torch.jit.ScriptFunction, partial)
_NO_VARIABLES = {"self", "device_type", "result", "backend"}


@dataclass
class Observation(Message):
    error: str = ""  # the class that the call raised
    message: str = ""
    is_deliberate: bool = False  # the API raises it on purpose
    result: Facts = field(default_factory=dict)
    # The state of the test's variables and of the process.
    after: Facts = field(default_factory=dict)
    inside: Facts = field(default_factory=dict)  # the `with` block, if the result is a manager
    changed: list[str] = field(default_factory=list)  # the keys that the call changed in those two
    leaked: list[str] = field(default_factory=list)  # the probes that the scenario left changed
    shape: str = "value"  # or "iterator", "context" or "decorator"
    warning: list[str] = field(default_factory=list)  # its class and its text
    printed: Facts = field(default_factory=dict)
    logged: list[str] = field(default_factory=list)  # the logger, the level and the text
    reached: list[str] = field(default_factory=list)  # the sites of the API's own code

    @property
    def effects(self) -> Facts:
        state = self.inside or self.after
        return {key: state[key] for key in self.changed if key in state}

    @property
    def outcome(self) -> list[object]:
        return [self.result, self.effects, self.warning, self.printed, self.logged, self.error]

    @property
    def public(self) -> Facts:
        """Returns what the call gives and changes, as far as a user may see it, if that is anything."""
        facts = (self.result | self.effects).items()
        return {k: v for k, v in facts if "._" not in k and (k, v) != ("result", "None")}

    @property
    def is_blank(self) -> bool:
        values = {value for key, value in self.public.items() if not key.startswith(INSTANCE)}
        return values <= {"False", "[]", "{}", "()", "0", "''"}

    @property
    def is_telling(self) -> bool:
        """Returns whether a call that does nothing would give something else."""
        return any(self.outcome[1:-1]) or self.result not in ({}, {"result": "None"})


@dataclass(frozen=True, eq=False)
class Trial:
    scenario: Scenario
    seen: Observation
    probes: Sequence[Probe]
    needs_accelerator: bool = False
    needed: Collection[tuple[str, str]] = ()  # the table and the key of each fact that kills


@dataclass(frozen=True)
class Run:
    scenario: Scenario
    mutant: Mutant | None = None
    device: str = "cpu"
    seed: int = 0
    keeps_child: bool = False  # the next run is to meet what this one leaves behind


def stable_start(message: str) -> str:
    """Returns the first words of a message, as far as they are the same on any device."""
    words: list[str] = []
    for word in message.strip().partition("\n")[0].split(" ")[:9]:
        if not is_stable(word) or re.search("cpu|meta|lazy|tensor\\(|<", word):
            break
        words.append(word)
    text = " ".join(words)
    # It reads better with nothing to escape.
    plain = re.split(r"[][(){}*+?.^$|\\]", text)[0]
    return (plain if plain.count(" ") >= 3 else text).rstrip(" ,.:") if len(text) > 3 else ""


def _is_deliberate(error: BaseException, subject: InspectedApi) -> bool:
    ours = ("scenario", "torchgraft_target", "contextlib")
    every = traceback.extract_tb(error.__traceback__)
    frames = [each for each in every if not any(word in each.filename for word in ours)]
    is_own = len(frames) == 1 and (frames[0].line or "").startswith("raise")
    if (_MISUSE.search(str(error)) and not is_own) or any(
        _OF_AN_ARGUMENT.match(e.name) for e in frames[1:]
    ):
        return False
    if not frames:
        return function_of(subject.value) is None
    line = linecache.getline(frames[-1].filename, frames[-1].lineno or 0).lstrip()
    if not isinstance(error, AssertionError) and line.startswith("assert"):
        return False
    is_documented = type(error).__name__ in (inspect.getdoc(subject.value) or "")
    return is_documented or (line.startswith(("raise", "assert")) and len(frames) <= 4)


def _variables(names: dict[str, Any]) -> dict[str, Any]:
    return {
        name: value
        for name, value in names.items()
        if name not in _NO_VARIABLES and name[0] != "_" and not inspect.ismodule(value)
    }


def _state(names: dict[str, Any], known: dict[str, Any], probes: Sequence[Probe]) -> Facts:
    facts: Facts = {}
    for probe in probes:
        with contextlib.suppress(Exception):
            facts |= described(probe.text, eval(expression(probe.text), names), known)
    for name, value in known.items():
        facts |= described(name, value, known, private=True)
    return facts


def _only_reads(probe: Probe, names: dict[str, Any]) -> bool:
    # A method such as `get_unique_id` gives another answer each time.
    with contextlib.suppress(Exception):
        first, second = (eval(expression(probe.text), names) for _ in range(2))
        return not isinstance(first, int | str) or first == second
    return True


def _glance(probes: Sequence[Probe], names: dict[str, Any]) -> dict[str, object]:
    """Reads the state of the process, just closely enough to see that it has changed."""
    found: dict[str, object] = {}
    for probe in (each for each in probes if each.is_global):
        with contextlib.suppress(Exception):
            value = eval(expression(probe.text), names)
            value = dict(vars(value)) if isinstance(value, threading.local) else value
            found[probe.text] = literal_or_none(value) or (type(value), operator.length_hint(value))
    return found


@contextlib.contextmanager
def _noting_logs(subject: InspectedApi, seen: Observation) -> Iterator[None]:
    """Notes the first warning or error that the API's own module logs."""
    scope = getattr(function_of(subject.value), "__globals__", {})
    logger = next((each for each in scope.values() if isinstance(each, logging.Logger)), None)

    def note(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.WARNING and (text := stable_start(record.getMessage())):
            seen.logged = seen.logged or [record.name, record.levelname, text]
        return True

    with contextlib.ExitStack() as undoing:
        if logger:
            logger.addFilter(note)
            undoing.callback(logger.removeFilter, note)
        yield


def _call(statements: str, names: dict[str, Any], subject: InspectedApi, seen: Observation) -> None:
    printed = io.StringIO()
    with warnings.catch_warnings(record=True) as caught, contextlib.redirect_stdout(printed):
        warnings.simplefilter("always")
        with _noting_logs(subject, seen):
            execute(statements, names)
        if isinstance(names["result"], Iterator) and not isinstance(names["result"], io.IOBase):
            seen.shape = "iterator"
            execute("result = [each for each, _ in zip(result, range(50))]", names)
    own = function_of(subject.value)
    for each in caught[:1]:
        is_own = "scenario" in each.filename or (own and each.filename == own.__code__.co_filename)
        if is_own and name_of(each.category) and "TypedStorage" not in str(each.message):
            seen.warning = [name_of(each.category), stable_start(str(each.message))]
    if printed.getvalue():
        seen.printed = described("output.getvalue()", printed.getvalue() + " " * 99, {})
    elif "print" in statements:
        seen.printed = {"output.getvalue()": "''"}


def _is_manager(value: Any) -> bool:
    is_incidental = isinstance(value, io.IOBase | torch.device) or hasattr(type(value), "remove")
    return hasattr(type(value), "__enter__") and not is_incidental


def _noting_sites(seen: Observation, step: Callable[[], Any]) -> Any:
    """Notes what a step of the test reaches. What the reading of state reaches does not count."""
    reached.clear()
    try:
        return step()
    finally:
        seen.reached = sorted({*seen.reached, *reached})


def _is_decorator(value: Any) -> bool:
    listed = list(inspect.signature(value).parameters.values()) if inspect.isfunction(value) else []
    takes_one = bool(listed) and all(each.default is not each.empty for each in listed[1:])
    return takes_one and bool(_FUNCTION.search(str(listed[0])))


def _called(names: dict[str, Any], seen: Observation) -> Facts:
    """Describes what a result gives, if it is a function."""
    is_function = inspect.isroutine(names["result"]) or isinstance(names["result"], _CALLED)
    for call in (f"result({INPUT})", "result()") if is_function else ():
        with contextlib.suppress(Exception):
            reached.clear()
            found = eval(call, names)
            seen.reached = sorted({*seen.reached, *reached})
            return described(call, found, {})
    return {}


def _use(run: Run, observer: "Observer", names: dict[str, Any], seen: Observation) -> None:
    """Makes the call, and uses its result as it is meant to be used."""
    scenario, known = run.scenario, _variables(names)
    probes = [probe for probe in observer.probes_for(scenario) if _only_reads(probe, names)]
    _state(names, known, probes)  # reading a property for the first time may set an attribute
    before = _state(names, known, probes) if not run.mutant else {}
    statements = scenario.frame.replace("CALL", scenario.written()[1])
    _noting_sites(seen, partial(_call, statements, names, observer.subject, seen))
    result = names["result"]
    if scenario.frame == PLAIN_FRAME and _is_decorator(result):
        seen.shape = "decorator"
    # Inside a mode, an API may answer with that mode.
    is_answer = scenario.frame != PLAIN_FRAME and any(result is each for each in known.values())
    if is_manager := _is_manager(result) and not is_answer:
        seen.shape = "context"
        if type(result).__module__ != "contextlib":
            seen.result = described("result", result, known, private=True)
            known |= {"result": result}
            before |= _state(names, {"result": result}, ())
        names["entered"] = _noting_sites(seen, result.__enter__)
        seen.inside = _state(names, known, probes) | described("entered", names["entered"], known)
        _noting_sites(seen, partial(result.__exit__, None, None, None))
    seen.after = _state(names, known, probes)
    is_framed = scenario.frame.startswith(("with ", "seen ="))  # which has effects of its own
    always = [HOOK_LOG, *(probe.text for probe in probes if probe.is_counterpart)]
    seen.changed = [
        key
        for key, value in (seen.inside or seen.after).items()
        if key in always
        or not (is_framed or before.get(key) == value or (key, value) == ("entered", "None"))
    ]
    if not is_manager:
        seen.result = described("result", result, _variables(names), private=True)
        seen.result |= _called(names, seen)


class Observer:
    """Runs scenarios of an API in children."""

    def __init__(self, subject: InspectedApi) -> None:
        self.subject, self.code = subject, OwnCode(subject.value)
        self._probes = cache(partial(probes_of, subject))

    def probes_for(self, scenario: Scenario) -> list[Probe]:
        return self._probes(scenario.receiver.text if scenario.receiver else "")

    def _observe(self, run: Run, is_alone: bool) -> tuple[Observation | None, bool]:
        torch.default_generator.manual_seed(run.seed)
        random.seed(run.seed)
        seen, probes, is_set_up = Observation(), self.probes_for(run.scenario), False
        packages = namespace_for("\n".join(probe.text for probe in probes))
        start = _glance(probes, packages | {"device_type": "cpu"})
        try:
            with self.code.running(run.mutant), test_names(run.device) as names:
                names |= packages
                _noting_sites(seen, partial(execute, "\n".join(run.scenario.written()[0]), names))
                is_set_up = True
                _use(run, self, names, seen)
        except (Exception, SystemExit) as error:
            seen = Observation(shape=seen.shape, reached=seen.reached, message=str(error)[:400])
            seen.error = name_of(type(error)) or "Exception"
            is_the_frames = run.scenario.frame != PLAIN_FRAME and not seen.reached
            seen.is_deliberate = not is_the_frames and _is_deliberate(error, self.subject)
        end = _glance(probes, packages | {"device_type": "cpu"})
        seen.leaked = [text for text in end if start.get(text) != end[text]]
        is_usable = is_set_up and (seen.shape != "context" or run.scenario.frame == PLAIN_FRAME)
        return seen if is_usable else None, run.keeps_child or not (seen.leaked or is_alone)

    def observe(self, runs: Sequence[Run], alone: bool = False) -> list[Observation | None]:
        """Gives None where the set-up fails, or the call does not end. Runs may share a child."""
        for run in runs:  # here, so that no child does it again
            namespace_for(run.scenario.source)
            namespace_for("\n".join(probe.text for probe in self.probes_for(run.scenario)))
        return each_isolated([partial(self._observe, run, alone) for run in runs], SECONDS)
