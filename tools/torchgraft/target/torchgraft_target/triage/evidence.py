"""A script for a blamed op, which is seen to fail before it is handed over."""

import contextlib
from dataclasses import replace
from functools import partial

import torch

from ..errors import described, quotes
from ..messages import Evidence
from ..ops.calls import has_gaps
from ..ops.differences import CpuEnding, Difference, Kind
from ..ops.replay import HANGS, Replayer
from ..ops.scripts import CallSource, UnwritableCall, dtype_script, with_repeats
from ..ops.trial import TrialEnd, in_new_process
from .shrinking import Shrinker, contiguous, is_dense
from .suspects import Blame, Suspects

_SHRINKING_TRIES, _SLOW_SHRINKING_TRIES = 120, 3
_LONGEST_VALUE = 600
_REPEATS = 20  # a script that does not fail so often in a row gets a loop


def brief(value: object) -> str:
    return str(value)[:_LONGEST_VALUE]


def shrunk(blame: Blame, suspects: Suspects) -> Blame:
    kind = blame.difference.kind
    is_slow = kind is Kind.CRASH and (
        not suspects.replayer.may_fork or blame.difference.got == HANGS
    )
    tries = _SLOW_SHRINKING_TRIES if is_slow else _SHRINKING_TRIES
    shrinker = Shrinker(blame.call, blame.difference, partial(suspects.replay, kind=kind), tries)
    errors = suspects.replayer.errors
    known = len(errors)
    with contextlib.suppress(RuntimeError):  # a dtype that lacks an op; what was gained stays
        shrinker.shrink()
    del errors[known:]  # they are about calls that the test never made
    return replace(blame, call=shrinker.call, difference=shrinker.difference)


def _times_shown(ending: TrialEnd, difference: Difference) -> int:
    """Returns how often a script failed of its fault, and not of something else."""
    if difference.kind is Kind.CRASH:
        return int(ending.status is not None or bool(ending.problem and ending.errors))
    if isinstance(difference.expected, CpuEnding) and not difference.cpu_refuses:
        return sum(quotes(error, difference.got) for error in ending.errors)
    return sum(error.startswith("AssertionError") for error in ending.errors)


def _failing(script: str, difference: Difference, subject: str, replayer: Replayer) -> str:
    """Returns the script as it was seen to fail in a new process, or nothing."""
    is_crash, on_cpu_first = difference.kind is Kind.CRASH, "def call(" in script
    on_cpu_first = on_cpu_first and not difference.cpu_refuses
    repeats = 1 if is_crash or difference.is_random else _REPEATS
    ending = in_new_process(script, on_cpu_first, replayer.terms(is_crash, repeats))
    if _times_shown(ending, difference) == repeats:
        return script
    if repeats > 1 and not ending.obstacle:
        looped = with_repeats(script)
        if _times_shown(in_new_process(looped, on_cpu_first, replayer.terms(False)), difference):
            return looped
    why = ending.obstacle or next(iter(ending.errors), "it did not fail")
    replayer.errors.append(f"the script for {subject} did not show it in a new process: {why}")
    return ""


def dtype_evidence(dtype: torch.dtype, replayer: Replayer) -> Evidence | None:
    """Returns the script for a dtype that the device lacks, or None if it does not fail."""
    refusal = Difference(Kind.UNSUPPORTED, (), CpuEnding(), replayer.refusal_of(dtype))
    script = dtype_script(dtype, replayer.device, replayer.vendor_import)
    if not (script := _failing(script, refusal, str(dtype), replayer)):
        return None
    return Evidence(script, brief(refusal.expected), brief(refusal.got))


def evidence(blame: Blame, suspects: Suspects) -> Evidence | None:
    """Returns the script and what it shows, or None if it does not fail."""
    call, difference, replayer = blame.call, blame.difference, suspects.replayer
    if blame.missing_dtype:
        return dtype_evidence(blame.missing_dtype, replayer)
    try:
        script = replayer.script(call, difference)
    except (RuntimeError, TypeError, UnwritableCall) as error:
        replayer.errors.append(f"no script for {blame.op} could be written: {described(error)}")
        return None
    if not (script := _failing(script, difference, blame.op, replayer)):
        return None
    is_strided = is_dense(call) and any(has_gaps(each.values) for each in call.operands)
    tries_contiguous = is_strided and not difference.cpu_refuses
    return Evidence(
        script,
        brief(difference.expected),
        brief(difference.got),
        call=CallSource(call, gradient=False).invocation,
        needs_strides=tries_contiguous and not suspects.replay(contiguous(call), difference.kind),
    )
