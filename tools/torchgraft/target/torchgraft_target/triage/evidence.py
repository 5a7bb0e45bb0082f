"""A script for a blamed op, which is seen to fail before it is handed over, and the fault's trigger."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import torch

from ..errors import DeviceFailed, described, quotes
from ..messages import ANY_INPUT, Evidence
from ..ops.calls import Call
from ..ops.differences import CpuEnding, Difference, Kind
from ..ops.replay import HANGS, Replayer
from ..ops.scripts import CallSource, UnwritableCall, dtype_script, with_repeats
from ..ops.trial import TrialEnd, in_new_process
from ..ops.triggers.finding import Trigger, after_call, find_trigger
from ..ops.varying.editing import elements
from .shrinking import Shrinker, with_recipes
from .suspects import Blame, Suspects

# A search gets the tries that fit into these seconds, within these bounds.
_SECONDS_OF_A_SEARCH, _LEAST_TRIES, _MOST_TRIES = 2.0, 24, 150
_LONGEST_SEARCH = 30.0  # seconds, even if that is fewer tries
_TRIES_IN_NEW_PROCESSES = 3
_LARGEST_UNSHRUNK = 10_000  # elements in a script that is written before its inputs are shrunk
_LONGEST_VALUE = 600
_REPEATS = 20  # a script that does not fail so often in a row gets a loop


def brief(value: object) -> str:
    return str(value)[:_LONGEST_VALUE]


def _times_shown(ending: TrialEnd, difference: Difference) -> int:
    """Returns how often a script failed of its fault, and not of something else."""
    if difference.kind is Kind.CRASH:
        return int(ending.status is not None or bool(ending.problem and ending.errors))
    if isinstance(difference.expected, CpuEnding) and not difference.cpu_refuses:
        return sum(quotes(error, difference.got) for error in ending.errors)
    return sum(error.startswith("AssertionError") for error in ending.errors)


class _NotShown(Exception):
    """A script could not be written, or did not fail in a new process."""


def _failing(script: str, difference: Difference, replayer: Replayer, once: bool = False) -> str:
    """Returns the script as it was seen to fail in a new process."""
    is_crash, on_cpu_first = difference.kind is Kind.CRASH, "def call(" in script
    on_cpu_first = on_cpu_first and not difference.cpu_refuses
    repeats = 1 if once or is_crash or difference.is_random else _REPEATS
    ending = in_new_process(script, on_cpu_first, replayer.terms(is_crash, repeats))
    if _times_shown(ending, difference) == repeats:
        return script
    if repeats > 1 and not ending.obstacle:
        looped = with_repeats(script)
        if _times_shown(in_new_process(looped, on_cpu_first, replayer.terms(False)), difference):
            return looped
    why = ending.obstacle or next(iter(ending.errors), "it did not fail")
    raise _NotShown(f"did not show it in a new process: {why}")


def dtype_evidence(dtype: torch.dtype, replayer: Replayer) -> Evidence | None:
    """Returns the script for a dtype that the device lacks, or None if it does not fail."""
    refusal = Difference(Kind.UNSUPPORTED, (), CpuEnding(), replayer.refusal_of(dtype))
    try:
        script = _failing(dtype_script(dtype, replayer.device), refusal, replayer)
    except _NotShown as error:
        replayer.errors.append(f"the script for {dtype} {error}")
        return None
    return Evidence(script, brief(refusal.expected), brief(refusal.got))


def _with_trigger(shown: Evidence, trigger: Trigger) -> Evidence:
    words, traits = trigger.words or ANY_INPUT, list(trigger.traits)
    return replace(shown, trigger=words, traits=traits, needs_strides=trigger.needs_strides)


class _Search:
    """Looks for the smallest script that shows one blame's fault."""

    def __init__(self, blame: Blame, suspects: Suspects) -> None:
        self._blame, self._replayer = blame, suspects.replayer
        self._replay = partial(suspects.replay, kind=blame.difference.kind)
        self.problem = ""  # why the latest script is none

    def _shown(
        self, call: Call, found: Difference, earlier: Sequence[Call] = ()
    ) -> Evidence | None:
        try:
            script = self._replayer.script(call, found, earlier)
            script = _failing(script, found, self._replayer, once=bool(earlier))
        except (RuntimeError, TypeError, UnwritableCall) as error:
            self.problem = f"could not be written: {described(error)}"
        except _NotShown as error:
            self.problem = str(error)
        else:
            invocation = CallSource(call).invocation
            return Evidence(script, brief(found.expected), brief(found.got), call=invocation)
        return None

    def _after_earlier_calls(self, call: Call) -> Evidence | None:
        """Returns a script that first makes the earlier calls, or the one of them that is enough."""
        found = self._blame.difference
        earlier = [with_recipes(each, _LARGEST_UNSHRUNK) for each in self._blame.sample.earlier]
        if not (earlier and (with_all := self._shown(call, found, earlier))):
            return None
        # The op's own calls first, and the latest of those.
        for each in sorted(earlier, key=lambda each: each.op.name == call.op.name)[::-1]:
            if shown := with_all if len(earlier) == 1 else self._shown(call, found, [each]):
                return _with_trigger(shown, after_call(each, call))
        return replace(with_all, trigger="the call follows several others, as in the script")

    def as_it_was_made(self) -> Evidence | None:
        call = with_recipes(self._blame.call, _LARGEST_UNSHRUNK)
        return self._shown(call, self._blame.difference) or self._after_earlier_calls(call)

    def _tries(self, call: Call) -> int:
        """Returns how many replays a search can afford, by the time that one takes."""
        found = self._blame.difference
        if found.kind is Kind.CRASH and (
            found.got == HANGS or (found.cpu_refuses and not self._replayer.may_fork)
        ):
            return _TRIES_IN_NEW_PROCESSES
        start = time.monotonic()
        self._replay(call)
        seconds = time.monotonic() - start + self._replayer.device.speed.new_shape
        least = min(_LEAST_TRIES, int(_LONGEST_SEARCH / seconds))
        return min(max(int(_SECONDS_OF_A_SEARCH / seconds), least), _MOST_TRIES)

    def _shrink(self, shrinker: Shrinker) -> Trigger | None:
        if elements(shrinker.call) > _LARGEST_UNSHRUNK:
            shrinker.moderate()
        trigger = None
        shrinker.tries = self._tries(shrinker.call)
        if shrinker.tries > _TRIES_IN_NEW_PROCESSES:
            trigger = find_trigger(shrinker.call, shrinker.fails, 2 * shrinker.tries)
            if not trigger.words and shrinker.asked >= 2 * shrinker.tries:
                trigger = None  # it ran out of tries, so it cannot say that any input fails
            else:
                shrinker.accepts(trigger.call)
        if not self._replayer.device.speed.compiles:  # or each further size costs a compilation
            shrinker.cut_sizes()
        return trigger

    def shrunk(self) -> Evidence | None:
        blame, errors, trigger = self._blame, self._replayer.errors, None
        known = len(errors)
        shrinker = Shrinker(blame.call, blame.difference, self._replay, _LEAST_TRIES)
        # A dtype such as float8 lacks the ops that some changes need. What was gained stays.
        problem = []
        try:
            with contextlib.suppress(RuntimeError):
                trigger = self._shrink(shrinker)
            with contextlib.suppress(RuntimeError):
                if trigger or elements(shrinker.call) > _LARGEST_UNSHRUNK:
                    shrinker.simplify()
        except DeviceFailed:
            raise
        except Exception as error:  # a backend in Python may raise anything
            problem = [f"the call of {blame.op} could not be shrunk: {described(error)}"]
        errors[known:] = problem  # the others are about calls that the test never made
        shown = self._shown(shrinker.call, shrinker.difference)
        return _with_trigger(shown, trigger) if shown and trigger else shown


def ever_better_evidence(blame: Blame, suspects: Suspects) -> Iterator[Evidence]:
    """Yields a script as soon as there is one, since a smaller input may crash the process."""
    replayer, first = suspects.replayer, None
    if blame.missing_dtype:
        yield from filter(None, [dtype_evidence(blame.missing_dtype, replayer)])
        return
    search = _Search(blame, suspects)
    # Hardware takes seconds to start, and each script is tried in a new process.
    is_tried_first = replayer.may_fork and elements(blame.call) < _LARGEST_UNSHRUNK
    if is_tried_first and (first := search.as_it_was_made()):
        yield first
        if first.trigger:  # it needs an earlier call, which has left its state in this process
            return
    if best := search.shrunk() or (None if is_tried_first else search.as_it_was_made()):
        yield best
    elif not first:
        replayer.errors.append(f"the script for {blame.op} {search.problem}")
