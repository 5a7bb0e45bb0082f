"""Decides which of the rewritten tests count as freed."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from torchgraft.adapt.freeing.capability_gates import asked_capabilities, needed_capabilities
from torchgraft.adapt.freeing.freer import Freeing
from torchgraft.adapt.freeing.idle_tests import (
    closed_gate,
    has_fake_tensors_only,
    placings,
    skipped_anyway,
)
from torchgraft.adapt.judging.judgement import Case
from torchgraft.adapt.judging.stage import LeftSite, Stage
from torchgraft.adapt.sites.reasons import Reason, ReasonKind
from torchgraft.backends.capabilities import Capability
from torchgraft.source.syntax import decorators_of, last_name
from torchgraft.source.units import Unit


@dataclass
class Freed:
    # Each freed function, with the rarest capability that it needs.
    tests: dict[Unit, Capability | None] = field(default_factory=dict)
    idle: list[LeftSite] = field(default_factory=list)


def _is_unread_property(unit: Unit, case: Case) -> bool:
    """Tells whether the unit is a property that only a base class could read, and none does."""
    name = unit.name.rpartition(".")[2]
    is_property = "property" in map(last_name, decorators_of(unit.node))
    is_read = name in case.test.words or any(name in p.own_attributes for p in case.outside.pieces)
    return is_property and not is_read


def _is_self_contained(freeing: Freeing, case: Case) -> bool:
    """Tells whether all that could give the test a device's tensor is in its own body and helpers."""
    arguments = {each.arg for each in case.test.node.args.args} - {"self", "device", "dtype"}
    has_own_site = any(unit in freeing.findings for unit in case.test.reach)
    is_set_on_import = freeing.file.has_text("set_default_device")
    return has_own_site and not (case.outside.pieces or arguments or is_set_on_import)


def _idle_reasons(freeing: Freeing, opened: set[Unit], case: Case) -> Iterator[str]:
    test = case.test
    yield skipped_anyway(freeing.file, test, freeing.gates.instantiations(test))
    for gate in case.shared_gates:
        if gate.unit not in opened:
            yield "the gate of its class or file stays"
    for unit in (test.function, *(gate.unit for gate in case.shared_gates)):
        yield closed_gate(freeing.file, unit, freeing.findings)
    edited = [unit for unit in case.units if freeing.findings[unit].needed_edits()]
    has_other_way = case.is_gated or case.outside.uses_device or case.outside.chooses_device
    if not has_other_way and all(_is_unread_property(unit, case) for unit in edited):
        yield "nothing reads the property that names its device"
    is_plain = _is_self_contained(freeing, case)
    if not freeing.uses_device(case) or (
        is_plain and not placings(freeing.file, test, freeing.findings)
    ):
        yield "it puts nothing on the device"
    elif has_fake_tensors_only(freeing.file, test, freeing.findings):
        yield "its tensors are fake, so nothing reaches the device"


def freed_tests(freeing: Freeing, stage: Stage) -> Freed:
    """Returns the freed tests. An inherited function counts if it is freed for one of its classes."""
    file, freed, idle = freeing.file, Freed(), {}
    opened = set(stage.verdict.rewritten)
    for case in (each for each in stage.cases if each.rewritten and freeing.needed_cuda(each)):
        function = case.test.function
        if reason := next(filter(None, _idle_reasons(freeing, opened, case)), ""):
            idle[function] = reason
            continue
        needs = asked_capabilities(case, freeing.findings)
        needs |= needed_capabilities(file, case, freeing.findings)
        freed.tests.setdefault(function, next((each for each in Capability if each in needs), None))
    # These have no site of their own that would list them.
    silent = (c for c in stage.cases if c.reason and c.test.function not in freeing.findings)
    reasons = {case.test.function: case.reason for case in silent if case.outside.chooses_device}
    reasons |= {unit: Reason(ReasonKind.NOT_FREED, why) for unit, why in idle.items()}
    freed.idle = [
        LeftSite(file.line_of(unit.node), unit.name, why)
        for unit, why in reasons.items()
        if unit not in freed.tests
    ]
    return freed
