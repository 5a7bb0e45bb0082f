"""Finds the faults behind the inputs that failed in a cell: for each its op and its trigger."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from ..device import Device
from ..errors import same_words
from ..messages import ANY_INPUT, SOME_INPUTS, OpFault
from ..ops.calls import Call, dtype_name
from ..ops.judge import Flaw, Verdict
from ..ops.traits import has_traits, operand_has
from ..ops.triggers.finding import Trigger, after_call, find_trigger
from ..ops.varying.editing import data_of, indices_of, with_tensors
from ..ops.varying.layouts import Layout, layout_of
from ..ops.varying.overloads import overloads_of
from ..phrases import ANY_ARGUMENT, OF_TENSORS, THE_CALL, THE_OVERLOAD, Phrase, read_trait
from .checking import Check, without_views
from .inputs import Input

_TRIES, _TRIES_IF_IT_COMPILES = 150, 40
_OF_THE_RESULT = (Flaw.VALUES, Flaw.SHAPE)


@dataclass(frozen=True, eq=False)
class Failure:
    input: Input
    verdict: Verdict
    in_backward: bool  # the forward pass was right

    @property
    def message(self) -> str:
        why = self.verdict.why if self.verdict.is_wrong else "a result is on the CPU"
        # The judge sees two results in one tuple: the gradients, or the earlier call's, come second.
        second = "the gradient" if self.in_backward else "the earlier call's result"
        is_pair = self.in_backward or self.input.earlier
        return (
            why.replace("the result[1]", second).replace("result[0]", "result") if is_pair else why
        )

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

    def is_left_open(self, device: Device) -> bool:
        """Returns whether the values may depend on the order of threads, or on the sign of a zero."""
        if self.verdict.flaw is not Flaw.VALUES:
            return False
        call = self.input.call
        has_repeats = any(operand_has(call, each, Phrase.TIES) for each in indices_of(call))
        has_signs = any(operand_has(call, each, Phrase.NEGATIVE_ZERO) for each in data_of(call))
        return (
            has_repeats or has_signs or not all(self.repeats(device, self.input) for _ in range(3))
        )

    def repeats(self, device: Device, each: Input) -> bool | None:
        """Returns whether another input fails in the same way, or None if an error hides that."""
        if not device.has_strides and without_views(each.call) is not each.call:
            return True  # as no layout can be tried there, none is to blame
        if not (check := Check.of(each, self.in_backward)).is_valid:
            return False
        verdict = check.on(device)
        is_hidden = verdict.flaw is Flaw.RAISED and self.verdict.flaw is not Flaw.RAISED
        return None if is_hidden else self.is_like(verdict)


@dataclass(frozen=True)
class Fault:
    failure: Failure  # the first that showed it
    blames: Sequence[OpFault]
    trigger: Trigger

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
        is_rare = any(each.is_rare for each in self.blames)
        words = self.trigger.words or (SOME_INPUTS if is_rare else ANY_INPUT)
        return f"{words}, in the backward pass" if self.failure.in_backward else words

    def explains(self, other: Failure) -> bool:
        if self.failure.in_backward != other.in_backward:
            return False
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


def find_fault(
    failure: Failure, blames: Sequence[OpFault], device: Device, has_passed: bool
) -> Fault:
    """Finds the trigger in the terms of the entry's own arguments. `has_passed` if some input did."""
    each, of_op = failure.input, trigger_of_blames(failure.input.call, blames)
    if _follows_another(of_op) or (blames and not blames[0].op):
        return Fault(failure, blames, of_op)
    # Each try may cost a compilation, so the op's own trigger has to do.
    if (
        device.speed.compiles
        and (of_op.traits or not has_passed)
        and blames
        and not each.gradient_layout
    ):
        own = [t for t in of_op.traits if has_traits(each.call, [t])]
        traits = own + _of_any_argument([t for t in of_op.traits if t not in own])
        return Fault(failure, blames, replace(of_op, traits=tuple(traits)))
    if each.earlier and not failure.repeats(device, replace(each, earlier=None)):
        return Fault(failure, blames, after_call(each.earlier, each.call))
    each, plain = replace(each, earlier=None), replace(each, earlier=None, gradient_layout=None)
    if not (failure.in_backward and each.gradient_layout) or failure.repeats(device, plain):
        each = plain
    tries = _TRIES_IF_IT_COMPILES if device.speed.compiles else _TRIES
    trigger = find_trigger(
        each.call,
        lambda call: failure.repeats(device, replace(each, call=call)),
        tries,
    )
    if each.gradient_layout:
        words = filter(None, (_gradient_words(each.gradient_layout), trigger.words))
        trigger = replace(trigger, words=", and ".join(words))
    return Fault(
        replace(failure, input=each),
        blames,
        trigger if trigger.words else replace(of_op, call=trigger.call),
    )


def with_dtype(fault: Fault, device: Device) -> Fault:
    """Adds to a trigger that the same call is right in float32, if nothing else tells it from others."""
    call, words = fault.trigger.call, fault.trigger.words
    is_bare = all(each.startswith(THE_OVERLOAD) for each in fault.trigger.traits)
    dtype = next((each.values.dtype for each in data_of(call)), torch.float32)
    if not is_bare or dtype.is_complex or dtype == torch.float32:
        return fault
    usual = with_tensors(call, {each: each.values.float() for each in data_of(call)})
    check = Check.of(
        replace(fault.failure.input, call=usual, earlier=None), fault.failure.in_backward
    )
    if not check.is_valid or not (verdict := check.on(device)).is_sound or verdict.left_on_cpu:
        return fault
    parts = (f"the dtype is {dtype_name(dtype)} (float32 passes)", words)
    return replace(fault, trigger=replace(fault.trigger, words=", and ".join(filter(None, parts))))


def _gradient_words(layout: Layout) -> str:
    phrase = layout_of(layout(torch.empty(2, 3, 4, 5)))
    how = f"{phrase.value} (not contiguous)" if phrase else Phrase.OFFSET.value
    return f"the incoming gradient {how}"


def _of_any_argument(traits: Sequence[str]) -> list[str]:
    """Returns those that mean the same in another op, whose arguments have other names."""
    general = [
        str(each if each.argument == THE_CALL else replace(each, argument=ANY_ARGUMENT))
        for each in filter(None, map(read_trait, traits))
        if each.phrase in OF_TENSORS or each.phrase is Phrase.REFUSED
    ]
    return list(dict.fromkeys(general))


def narrowed(blame: OpFault, trigger: Trigger) -> OpFault:
    """Gives the traits of the entry's call to a blame that has none, though its op mostly works."""
    is_own = blame.op == trigger.call.op.name
    names = {p.name for op in overloads_of(trigger.call.op.name) for p in op.parameters if is_own}
    own = [each for each in trigger.traits if each.partition(" ")[0] in names]
    traits = own + _of_any_argument([each for each in trigger.traits if each not in own])
    return replace(blame, traits=traits, is_rare=not traits)
