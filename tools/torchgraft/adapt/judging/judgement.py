"""Decides by test, not by line: a test is rewritten whole, with its helpers, or not at all."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from torchgraft.adapt.helpers.reach import Outside
from torchgraft.adapt.judging.gates import SharedGate
from torchgraft.adapt.sites.findings import Findings
from torchgraft.adapt.sites.reasons import Reason, ReasonKind
from torchgraft.adapt.sites.rule import Role
from torchgraft.source.units import Test, Unit


@dataclass(eq=False)
class Case:
    """One test, and what is known so far about rewriting it."""

    test: Test
    units: list[Unit]  # those it reaches that have findings
    wanted: bool  # there is something to gain
    own_gate: bool = False
    shared_gates: list[SharedGate] = field(default_factory=list)
    reason: str = ""  # why it stays
    outside: Outside = field(default_factory=Outside)
    gate_definitions: list[Unit] = field(default_factory=list)  # the code that its gates call
    is_insisted: bool = False  # it is rewritten as far as can be, whatever stands in the way
    doubt: str = ""  # what stands in the way

    @property
    def is_gated(self) -> bool:
        return self.own_gate or bool(self.shared_gates)

    @property
    def rewritten(self) -> bool:
        return self.wanted and not self.reason


@dataclass
class Judgement:
    rewritten: list[Unit]
    # Why a unit stays although it could be rewritten.
    held: dict[Unit, str]
    # Tests that stay behind a shared gate which opens, and need it as their own.
    new_gates: dict[Unit, SharedGate]


class _StayingTests:
    """Sorts tests into those that are rewritten and those that stay, until no more must stay."""

    def __init__(self, cases: Sequence[Case], findings: Mapping[Unit, Findings]) -> None:
        self.cases, self.findings = cases, findings
        self.held: dict[Unit, str] = {}
        self.users: dict[Unit, list[Case]] = {}
        self.by_function: dict[Unit, list[Case]] = {}
        for case in cases:
            self.by_function.setdefault(case.test.function, []).append(case)
            for unit in case.units:
                self.users.setdefault(unit, []).append(case)
        self.staying = [case for case in cases if not case.rewritten]

    def hold(self, unit: Unit, reason: str) -> None:
        if unit in self.held:
            return
        self.held[unit] = reason
        if unit in self.findings and self.findings[unit].needed_edits():
            for case in self.users.get(unit, ()):
                if case.is_insisted and self._has_other_use(case):
                    case.doubt = case.doubt or reason
                elif case.rewritten:
                    case.reason = (
                        Reason(ReasonKind.UNMOVABLE, reason) if case.is_insisted else reason
                    )
                    self.staying.append(case)

    def _has_other_use(self, case: Case) -> bool:
        free = (unit for unit in case.units if unit not in self.held)
        return any(self.findings[unit].has(Role.USE) for unit in free)

    def can_take_gate(self, case: Case) -> bool:
        """Tells whether a gate can go on the function: in each class that has it, it must stay gated."""
        alike = self.by_function[case.test.function]
        return all(other.shared_gates and not other.rewritten for other in alike)

    def _stays_closed(self, gate: SharedGate) -> bool:
        unit = gate.unit
        return unit in self.held or unit not in self.findings or bool(self.findings[unit].blockers)

    def keeps_a_gate(self, case: Case) -> bool:
        return case.own_gate or any(map(self._stays_closed, case.shared_gates))

    def settle(self) -> None:
        """Holds back all that could change what a staying test does, until no more tests must stay."""
        while self.staying:
            case = self.staying.pop()
            reason = Reason(ReasonKind.SHARES_CODE, ".".join(case.test.names))
            self.hold(case.test.function, case.reason or reason)
            for unit in case.gate_definitions if case.is_gated else case.units:
                self.hold(unit, reason)
            if not self.staying:
                self._hold_gates()

    def _hold_gates(self) -> None:
        for case in self.cases:
            is_exposed = not case.rewritten and case.shared_gates and not self.keeps_a_gate(case)
            if is_exposed and not self.can_take_gate(case):
                reason = Reason(ReasonKind.SHARES_GATE, ".".join(case.test.names))
                self.hold(case.shared_gates[0].unit, reason)


def staying_cases(tests: Sequence[Test], findings: Mapping[Unit, Findings]) -> list[Case]:
    """Returns cases for tests that are not judged. They keep all that they reach as it is."""
    return [Case(each, [u for u in each.reach if u in findings], wanted=False) for each in tests]


def judge(
    cases: Sequence[Case], findings: Mapping[Unit, Findings], held: Mapping[Unit, str]
) -> Judgement:
    """Fills in the reason of each case that stays. `held` are units that must not change.

    A helper is rewritten only if each test that reaches it is rewritten too, or is skipped without
    CUDA. With CUDA, the rewritten helper does what the old one did.
    """
    for case in cases:
        blockers = (each for unit in case.units for each in findings[unit].blockers)
        if not (case.reason or case.is_insisted) and (first := next(blockers, None)):
            case.reason = first.reason
    classifier = _StayingTests(cases, findings)
    for unit, reason in held.items():
        classifier.hold(unit, reason)
    classifier.settle()
    needed = {unit for case in cases if case.rewritten for unit in case.units}
    needed -= classifier.held.keys()
    new_gates = {
        case.test.function: case.shared_gates[0]
        for case in cases
        if not case.rewritten
        and case.shared_gates
        and not case.own_gate
        and all(gate.unit in needed for gate in case.shared_gates)
    }
    return Judgement([unit for unit in findings if unit in needed], classifier.held, new_gates)
