"""Picks the events that a change brings about from all those of its tests."""

import ast
from collections.abc import Iterator
from typing import NamedTuple

from torchgraft.review.behaviour.loaded_file import Key
from torchgraft.review.behaviour.trace import Event, EventKind, Machine
from torchgraft.review.comparison import Comparison, TracedTest

# Each of these ends the test.
RAISING = (
    EventKind.ABSENT_DEVICE,
    EventKind.WRONG_FORM,
    EventKind.NO_SUCH_FUNCTION,
    EventKind.CPU_ONLY,
    EventKind.NO_ACCELERATOR,
    EventKind.NOT_GENERATED,
    EventKind.MIXED,
    EventKind.FAILS,
)
_ASKS_THE_MACHINE = ("current_accelerator", "get_device_module()")


class NewEvent(NamedTuple):
    event: Event
    machine: Machine
    seen: TracedTest | None  # None if it happens as the file is imported


def _up_to_the_first_error(events: list[Event]) -> Iterator[Event]:
    for each in events:
        yield each
        if each.kind in RAISING:
            return


def _kinds(comparison: Comparison, machine: Machine, key: Key | None) -> set[EventKind]:
    """Returns the kinds of event that a test, or with no key the import, had before the change."""
    if not comparison.old:
        return set()
    if key is None:
        events = comparison.loaded(comparison.old, machine).import_trace.events
        return {each.kind for each in events}
    seen = comparison.ran(machine, key)
    return {each.kind for each in seen.trace.events} if seen else set()


def _replaces_an_error(
    comparison: Comparison, event: Event, machine: Machine, key: Key | None
) -> bool:
    """Whether the test raised on that machine before too, so that the event breaks nothing.

    Behind a gate that is not known, the old call's error is not seen.
    """
    before = comparison.before(machine, key) if key else None
    if event.kind == EventKind.NO_SUCH_FUNCTION and before and before.trace.may_stop_early:
        return True
    return event.kind in RAISING and not _kinds(comparison, machine, key).isdisjoint(RAISING)


def _is_new(
    comparison: Comparison, event: Event, machine: Machine, seen: TracedTest | None
) -> bool:
    key, node = seen.case.key if seen else None, event.node
    is_adapted = bool(seen and machine == comparison.target and comparison.is_adapted(seen.case))
    # A gate that is not known may keep a test from the machine. Who adapts it means it to run.
    if seen and seen.trace.may_be_skipped and not (is_adapted and comparison.old):
        return False
    names_target = comparison.names_the_target(comparison.changed_text(node))
    if not comparison.old:
        return is_adapted or names_target
    # Upstream's own slips are not the change's, unless it makes them anew for the target.
    if event.kind in _kinds(comparison, comparison.cuda, key):
        return names_target and not isinstance(node, ast.FunctionDef)
    if machine != comparison.target and _replaces_an_error(comparison, event, machine, key):
        return False
    is_fresh = event.kind not in _kinds(comparison, machine, key)
    if event.kind == EventKind.NEVER_EQUAL:
        return comparison.new.touches(node) or (is_fresh and "torch.device" in str(event.words))
    return is_adapted or is_fresh


def _on(comparison: Comparison, machine: Machine, keys: list[Key]) -> Iterator[NewEvent]:
    for event in comparison.loaded(comparison.new, machine).import_trace.events:
        if _is_new(comparison, event, machine, None):
            yield NewEvent(event, machine, None)
    for key in keys:
        seen = comparison.after(machine, key)
        for event in _up_to_the_first_error(seen.trace.events) if seen else ():
            if _is_new(comparison, event, machine, seen):
                yield NewEvent(event, machine, seen)


def _elsewhere(comparison: Comparison, keys: list[Key]) -> Iterator[NewEvent]:
    """Yields the new events on other machines than the target, where a test may have lost a gate."""
    asks_the_machine = any(each in comparison.new.changed_text for each in _ASKS_THE_MACHINE)
    gated = [key for key in keys if asks_the_machine or comparison.has_changed_gate(key)]
    if comparison.is_neutral:
        yield from _on(comparison, comparison.cpu, gated)
        yield from _on(comparison, comparison.cuda, gated)
    # A file that imports a vendor's redirect is for that vendor's machines alone.
    opened = list(filter(comparison.had_a_gate, gated))
    if opened and not comparison.loaded(comparison.new, comparison.target).names.is_redirected:
        machine = comparison.cuda_wheel if comparison.is_neutral else comparison.cpu
        yield from (
            each for each in _on(comparison, machine, opened) if each.seen or comparison.is_neutral
        )


def new_events(comparison: Comparison) -> list[NewEvent]:
    """Returns the new events on the target, and the new errors on the other machines."""
    found = list(_on(comparison, comparison.target, comparison.keys))
    if not comparison.old:
        return found
    told = {each.seen.case.key for each in found if each.seen}
    places = {each.event.node for each in found}
    for each in _elsewhere(comparison, [key for key in comparison.keys if key not in told]):
        if each.event.kind in RAISING and each.event.node not in places:
            places.add(each.event.node)
            found.append(each)
    return found
