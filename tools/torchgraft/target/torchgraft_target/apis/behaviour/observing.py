"""Runs one scenario, and notes its result, what it changes, and its errors."""

import contextlib
import inspect
import io
import linecache
import logging
import random
import re
import sys
import traceback
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from types import FrameType
from typing import Any

import torch

from ...encoding import Message
from ..grading.own_code import function_of
from ..inspection.isolation import Died, isolated
from ..inspection.subject import InspectedApi
from .describing import Facts, described
from .literals import is_stable
from .names import name_of, namespace_for
from .probes import Probe
from .recipes import INPUT
from .running import execute, test_names
from .scenario import HOOK_LOG, PLAIN_FRAME, Scenario
from .searching import SECONDS

# What Python and torch's parser of arguments say to any wrong call.
_MISUSE = re.compile(
    r"incompatible (function|constructor)|positional argument|invalid combination|argument '\w+'"
    r"|Unable to cast|has no attribute|unexpected keyword|INTERNAL ASSERT|scratch folder|are tried"
    r"|takes (no|exactly)|^descriptor|not (callable|iterable|subscriptable)|interpreted as an"
)
_OF_AN_ARGUMENT = ("__torch_function__", "__torch_dispatch__", "__getattr__")
# With this seed, the scenario has run once before in its process.
AFTER_ITS_LIKE = 2
_NO_VARIABLES = {"self", "device_type", "result", "backend"}


@dataclass
class Observation(Message):
    error: str = ""  # the class that the call raised
    message: str = ""
    is_deliberate: bool = False  # the API raises it on purpose
    result: Facts = field(default_factory=dict)
    before: Facts = field(default_factory=dict)  # of what changed, where it was there before
    after: Facts = field(default_factory=dict)
    inside: Facts = field(default_factory=dict)  # of the `with` block, if the result is a manager
    shape: str = "value"  # or "iterator" or "context"
    warning: list[str] = field(default_factory=list)  # its class and its text
    printed: Facts = field(default_factory=dict)
    logged: list[str] = field(default_factory=list)  # the logger, the level and the text
    lines: list[int] = field(default_factory=list)  # those of the API's own code that ran

    @property
    def outcome(self) -> list[object]:
        return [self.result, self.after, self.inside, self.warning, self.printed, self.logged]

    @property
    def is_telling(self) -> bool:
        """Returns whether a call that does nothing would give something else."""
        return any(self.outcome[1:]) or self.result not in ({}, {"result": "None"})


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
    frames = [
        f for f in traceback.extract_tb(error.__traceback__)[2:] if "scenario" not in f.filename
    ]
    is_the_arguments = any(each.name in _OF_AN_ARGUMENT for each in frames)
    if _MISUSE.search(str(error)) or (is_the_arguments and subject.last not in _OF_AN_ARGUMENT):
        return False
    if not frames:
        return function_of(subject.value) is None
    line = linecache.getline(frames[-1].filename, frames[-1].lineno or 0).lstrip()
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
            facts |= described(probe.text, eval(probe.text, names), known)
    for name, value in known.items():
        facts |= described(name, value, known, private=True)
    return facts


def _only_reads(probe: Probe, names: dict[str, Any]) -> bool:
    # A method such as `get_unique_id` gives another answer each time.
    with contextlib.suppress(Exception):
        first, second = (eval(probe.text, names) for _ in range(2))
        return not isinstance(first, int | str) or first == second
    return True


def _changed(before: Facts, after: Facts) -> Facts:
    return {text: value for text, value in after.items() if before.get(text) != value}


@contextlib.contextmanager
def _tracing_lines(subject: InspectedApi, lines: list[int]) -> Iterator[None]:
    code = getattr(function_of(subject.value), "__code__", None)

    def trace(frame: FrameType, event: str, argument: object) -> Any:
        if frame.f_code is not code:
            return None
        if frame.f_lineno not in lines:
            lines.append(frame.f_lineno)
        return trace

    sys.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(None)


@contextlib.contextmanager
def _noting_logs(subject: InspectedApi, seen: Observation) -> Iterator[None]:
    """Notes the first warning or error that the API's own module logs."""
    scope = getattr(function_of(subject.value), "__globals__", {})
    logger = next((each for each in scope.values() if isinstance(each, logging.Logger)), None)

    def note(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.WARNING and (text := stable_start(record.getMessage())):
            seen.logged = seen.logged or [record.name, record.levelname, text]
        return True

    if logger:
        logger.addFilter(note)
    yield


def _call(statements: str, names: dict[str, Any], subject: InspectedApi, seen: Observation) -> None:
    printed = io.StringIO()
    with warnings.catch_warnings(record=True) as caught, contextlib.redirect_stdout(printed):
        warnings.simplefilter("always")
        with _tracing_lines(subject, seen.lines), _noting_logs(subject, seen):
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


def _is_manager(value: Any) -> bool:
    is_incidental = isinstance(value, io.IOBase | torch.device) or hasattr(type(value), "remove")
    return hasattr(type(value), "__enter__") and not is_incidental


def _result(names: dict[str, Any], known: dict[str, Any], takes_function: bool) -> Facts:
    result = names["result"]
    facts = described("result", result, known)
    if inspect.isroutine(result) or isinstance(result, torch.nn.Module | torch.jit.ScriptFunction):
        for argument in [INPUT, *([] if takes_function else ["torch.relu"])]:
            with contextlib.suppress(Exception):
                text = f"result({argument})"
                return facts | described(text, eval(text, names), known)
    return facts


def _observe(
    scenario: Scenario, subject: InspectedApi, probes: Sequence[Probe], device: str, seed: int
) -> Observation:
    torch.default_generator.manual_seed(seed)
    random.seed(seed)
    setup, call = scenario.written()
    seen = Observation()
    if seed == AFTER_ITS_LIKE:
        with contextlib.suppress(Exception), test_names(device) as names:
            execute(scenario.source, names)
    with test_names(device) as names:
        names |= namespace_for("\n".join(probe.text for probe in probes))
        execute("\n".join(setup), names)
        known = _variables(names)
        probes = [probe for probe in probes if _only_reads(probe, names)]
        _state(names, known, probes)  # reading a property for the first time may set an attribute
        before = _state(names, known, probes)
        try:
            _call(scenario.frame.replace("CALL", call), names, subject, seen)
            result = names["result"]
            if scenario.frame == PLAIN_FRAME and _is_manager(result):
                with result as names["entered"]:
                    seen.inside = _changed(before, _state(names, known, probes))
                    seen.inside |= described("entered", names["entered"], known)
                    seen.shape = "context"
        except Exception as error:
            seen.error, seen.message = name_of(type(error)) or "Exception", str(error)[:400]
            seen.is_deliberate = _is_deliberate(error, subject)
            return seen
        after = _state(names, known, probes)
        is_framed = scenario.frame.startswith(("with ", "seen ="))  # which has effects of its own
        seen.after = {} if is_framed else _changed(before, after)
        always = [HOOK_LOG, *(probe.text for probe in probes if probe.is_counterpart)]
        seen.after |= {text: after[text] for text in always if text in after}
        seen.before = {text: before[text] for text in (*seen.after, *seen.inside) if text in before}
        known |= {k: v for k, v in _variables(names).items() if k != "entered"}
        seen.result = _result(names, known, "def " in "\n".join(setup))
    return seen


def observe(
    scenario: Scenario,
    subject: InspectedApi,
    probes: Sequence[Probe],
    device: str = "cpu",
    seed: int = 0,
) -> Observation | None:
    """Runs a scenario in a child. Returns None if its set-up fails, or it does not end."""
    namespace_for(scenario.source)  # here, so that no child imports it again
    try:
        return isolated(partial(_observe, scenario, subject, probes, device, seed), SECONDS)
    except Died:
        return None
