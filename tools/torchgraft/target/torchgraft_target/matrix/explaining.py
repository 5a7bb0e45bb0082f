"""Finds the faults behind the inputs that failed in a cell: for each its op and its trigger."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from ..device import Device
from ..errors import same_words
from ..messages import ANY_INPUT, OpFault
from ..ops.calls import Call
from ..ops.judge import Flaw, Verdict
from ..ops.traits import has_traits
from ..ops.triggers import Trigger, after_call, find_trigger
from ..ops.varying.layouts import Layout, layout_of
from ..phrases import ANY_ARGUMENT, OF_TENSORS, THE_CALL, Phrase, read_trait
from .checking import Check, without_views
from .inputs import Input

_TRIES, _TRIES_IF_IT_COMPILES = 150, 40
_OF_THE_RESULT = (Flaw.VALUES, Flaw.SHAPE)


@dataclass(frozen=True, eq=False)
class Failure:
    input: Input
    verdict: Verdict
    backward: bool  # the backward pass was compared too

    @property
    def message(self) -> str:
        return self.verdict.why if self.verdict.is_wrong else "a result is on the CPU"

    def is_like(self, other: Verdict) -> bool:
        """Returns whether another verdict may have the same cause."""
        own = self.verdict
        if own.flaw is Flaw.RAISED is other.flaw:
            return same_words(own.why, other.why)
        if not own.is_wrong:
            return other.left_on_cpu
        return own.flaw is other.flaw or (
            own.flaw in _OF_THE_RESULT and other.flaw in _OF_THE_RESULT
        )

    def repeats(self, device: Device, each: Input, backward: bool = True) -> bool:
        """Returns whether another input fails in the same way."""
        if not device.has_strides and without_views(each.call) is not each.call:
            return True  # as no layout can be tried there, none is to blame
        check = Check.of(each, backward and self.backward)
        return check.is_valid and self.is_like(check.on(device))


@dataclass(frozen=True)
class Fault:
    failure: Failure  # the first that showed it
    blames: Sequence[OpFault]
    trigger: Trigger
    in_backward: bool

    @property
    def status(self) -> str:
        # A result in the wrong dtype or place may end in an error, which is still no refusal.
        is_raised = self.failure.verdict.flaw is Flaw.RAISED
        is_refused = self.blames[0].kind == "unsupported" if self.blames else is_raised
        return "unsupported" if is_refused and not self.failure.input.must_raise else "wrong"

    @property
    def causes(self) -> set[tuple[str | None, ...]]:
        return {(each.op, each.kind, *each.traits) for each in self.blames}

    @property
    def words(self) -> str:
        words = self.trigger.words or ANY_INPUT
        return f"{words}, in the backward pass" if self.in_backward else words

    def explains(self, other: Failure) -> bool:
        if self.failure.input.gradient_layout and not other.input.gradient_layout:
            return False
        return self.failure.is_like(other.verdict) and has_traits(
            other.input.call, self.trigger.traits
        )


def _follows_another(trigger: Trigger) -> bool:
    return any(each.endswith(Phrase.FOLLOWS.value) for each in trigger.traits)


def trigger_of_blames(call: Call, blames: Sequence[OpFault]) -> Trigger:
    """Returns the trigger that was found for the first blamed op, in that op's own terms."""
    for blame in (each for each in blames if each.traits):
        words = blame.reproduction.trigger if blame.reproduction else ""
        return Trigger(call, tuple(blame.traits), words or ", and ".join(blame.traits))
    return Trigger(call)


def find_fault(failure: Failure, blames: Sequence[OpFault], device: Device) -> Fault:
    """Finds the trigger in the terms of the entry's own arguments."""
    each, of_op = failure.input, trigger_of_blames(failure.input.call, blames)
    in_backward = failure.backward and not failure.repeats(device, each, backward=False)
    if _follows_another(of_op) or (blames and not blames[0].op):
        return Fault(failure, blames, of_op, in_backward)
    if each.earlier and not failure.repeats(device, replace(each, earlier=None)):
        return Fault(failure, blames, after_call(each.earlier, each.call), in_backward)
    each, plain = replace(each, earlier=None), replace(each, earlier=None, gradient_layout=None)
    if not (in_backward and each.gradient_layout) or failure.repeats(device, plain):
        each = plain
    tries = _TRIES_IF_IT_COMPILES if device.speed.compiles else _TRIES
    trigger = find_trigger(
        each.call,
        lambda call: failure.repeats(device, replace(each, call=call), in_backward),
        tries,
    )
    if each.gradient_layout:
        words = filter(None, (_gradient_words(each.gradient_layout), trigger.words))
        trigger = replace(trigger, words=", and ".join(words))
    return Fault(
        replace(failure, input=each), blames, trigger if trigger.words else of_op, in_backward
    )


def _gradient_words(layout: Layout) -> str:
    phrase = layout_of(layout(torch.empty(2, 3, 4, 5)))
    how = f"{phrase.value} (not contiguous)" if phrase else Phrase.OFFSET.value
    return f"the incoming gradient {how}"


def narrowed(blame: OpFault, traits: Sequence[str]) -> OpFault:
    """Gives a blame that has no traits those of the entry's call, as far as they hold for any op."""
    if blame.traits or not blame.op:
        return blame
    known = filter(None, map(read_trait, traits))
    general = [
        str(each if each.argument == THE_CALL else replace(each, argument=ANY_ARGUMENT))
        for each in known
        if each.phrase in OF_TENSORS or each.phrase is Phrase.REFUSED
    ]
    return replace(blame, traits=list(dict.fromkeys(general)))
