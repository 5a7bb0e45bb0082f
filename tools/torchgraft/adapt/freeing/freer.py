"""Frees a file's CUDA tests: runs the rules on each unit, then decides test by test."""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

from torchgraft.adapt.freeing.capability_gates import (
    asked_capabilities,
    has_recorded_text,
    needed_capabilities,
)
from torchgraft.adapt.freeing.closed_parts import closed_part
from torchgraft.adapt.freeing.cuda_branches import can_stay, expects_two_results
from torchgraft.adapt.freeing.idle_tests import (
    asserts_on_cuda_only,
    closed_gate,
    finds_a_device,
    skipped_anyway,
)
from torchgraft.adapt.freeing.own_gates import closing_gates, fit_gate, gated_wrappers
from torchgraft.adapt.helpers.index import HelperIndex
from torchgraft.adapt.helpers.reach import OutsideReach
from torchgraft.adapt.judging.gates import SharedGates, gates_tests
from torchgraft.adapt.judging.judgement import Case, judge, staying_cases
from torchgraft.adapt.judging.stage import Stage
from torchgraft.adapt.judging.torchscript import torchscript_obstacle
from torchgraft.adapt.judging.unknown_code import unknown_code
from torchgraft.adapt.settings.file_settings import FileSettings
from torchgraft.adapt.sites.findings import Finder, Findings, RuleMatch, answered_names
from torchgraft.adapt.sites.instantiation import is_for_listed_devices
from torchgraft.adapt.sites.provided_names import is_provided_definition
from torchgraft.adapt.sites.rule import Role, Rule, Site
from torchgraft.backends.capabilities import Capability
from torchgraft.backends.torch_names import GPU_TYPE_VARIABLE
from torchgraft.backends.vocabulary import Vocabulary
from torchgraft.source.assertions import expects_error, expects_warning, survives_error
from torchgraft.source.edits import Splice
from torchgraft.source.file import SourceFile
from torchgraft.source.gate_definitions import Gate, GateKind
from torchgraft.source.guards import Guard
from torchgraft.source.syntax import Function, Import, dotted, is_assigned_to, last_name
from torchgraft.source.units import Test, Unit

# With these, a test can name CUDA on a machine that has none.
_PRETENDING = re.compile(r"(?i)fake|mock")
_META = re.compile("""["']meta["']""")
# Any name that is imported from these modules is worth a look, whatever it is called.
_CUDA_MODULE = re.compile(r"torch\.cuda|triton")
_GIVEN_ELSEWHERE = re.compile(r"device|common|process_group|backend|_pg\b|world_size")
# The edits of these rules name a device without asking whether it is there.
_NAMING_RULES = ("device-string", "mixed-precision")
_SCHEDULING_DECORATORS = ("serialTest", "slowTestIf")
_NO_GATE = Gate(GateKind.OTHER)
_GIVEN = ("device", "devices")  # the arguments of a test that is made for each device


def gate_names(vocabulary: Vocabulary) -> list[str]:
    """Returns the names of gates, which the rules must see even if they hold none of their words."""
    return [*vocabulary.cuda_flags, *vocabulary.cuda_decorators]


def _is_abstract(unit: Unit) -> bool:
    last = unit.node.body[-1] if isinstance(unit.node, Function) else None
    return isinstance(last, ast.Raise) and last_name(last.exc) == "NotImplementedError"


def _is_unread_attribute(unit: Unit, case: Case) -> bool:
    """Tells whether the unit is a class attribute, such as `device = "cuda"`, that is never read."""
    if not (unit.owner and isinstance(unit.node, ast.Assign)):
        return False
    read = (case.test.words, *(piece.own_attributes for piece in case.outside.pieces))
    return all(map(unit.bound.isdisjoint, read))


class Freeing:
    """Finds the CUDA sites of one file. `stage` decides which of its tests are rewritten."""

    def __init__(
        self,
        file: SourceFile,
        rules: Sequence[Rule],
        settings: FileSettings,
        index: HelperIndex | None,
    ) -> None:
        outline = self.outline = file.outline
        self.file, self.settings = file, settings
        self.conditions = self.file.conditions
        self.gates = SharedGates(file)
        imported = [name for name, full in self.file.imports.items() if _CUDA_MODULE.search(full)]
        names = [*imported, *self.conditions.known, *gate_names(self.file.vocabulary)]
        self.finder = Finder(self.file, rules, settings.rules_off, names)
        self.cases = [self._case(test) for test in outline.tests]
        self.users: dict[Unit, list[Case]] = {}
        for case in self.cases:
            for unit in case.units:
                self.users.setdefault(unit, []).append(case)
        # A name that only stands for a gate is replaced where it is used, and stays itself.
        self.aliases = {outline.globals[name][0] for name in self.conditions.own}
        self.findings: dict[Unit, Findings] = {}
        self.index = index
        self.outside = OutsideReach(outline, index, self._answered_names)

    def _answered_names(self, unit: Unit) -> frozenset[str]:
        if unit in self.aliases:
            return frozenset(unit.names)
        return answered_names(self.findings.get(unit) or Findings()) | {GPU_TYPE_VARIABLE}

    def _case(self, test: Test) -> Case:
        shared = self.gates.over(test)
        units = [*test.reach, *(gate.unit for gate in shared), *self.gates.instantiations(test)]
        is_gated = self.conditions.is_gated(test.node)
        wrappers = [] if is_gated else list(gated_wrappers(self.file, test))
        own_gate = is_gated or bool(wrappers)
        behind = self.gates.definitions_behind(test, shared) if own_gate or shared else []
        behind += wrappers
        return Case(test, [*dict.fromkeys(units)], False, own_gate, shared, gate_definitions=behind)

    def _edits(self, case: Case) -> list[RuleMatch]:
        return [edit for unit in case.units for edit in self.findings[unit].edits]

    def _is_unguarded_use(self, edit: RuleMatch) -> bool:
        """Tells whether the test fails at this site without CUDA."""
        if edit.role != Role.USE or self.conditions.guard(edit.node):
            return False
        return not (expects_error(self.file, edit.node) or expects_warning(self.file, edit.node))

    def _is_listed(self, edit: RuleMatch) -> bool:
        """Tells whether the site is one of several devices, so that the test may run without it."""
        return isinstance(self.file.parents.get(edit.node), ast.List | ast.Tuple)

    def _is_on_cuda(self, match: RuleMatch) -> bool:
        return self.conditions.guard(match.node) == Guard.ON_CUDA

    def _changes_cpu_run(self, edit: RuleMatch) -> bool:
        """Tells whether the site names CUDA where there is none, so the edit would name the CPU."""
        is_expected_to_fail = edit.role == Role.USE and expects_error(self.file, edit.node)
        is_named = edit.rule in _NAMING_RULES or is_expected_to_fail
        if not is_named or self.conditions.guard(edit.node):
            return False
        return not (self._is_listed(edit) or self._is_unguarded_use(edit))

    def site(self, unit: Unit, *, needs_device: bool = False) -> Site:
        return Site(
            file=self.file,
            unit=unit,
            version=self.settings.version,
            drop_gates=self.settings.drop_gates,
            needs_device=needs_device,
            backend=self.settings.asked_backend or self.settings.backend,
            has_device=needs_device and self._has_device(unit),
        )

    def _has_device(self, unit: Unit) -> bool:
        """Tells whether the unit is a test that is given a `device`, which is never the CPU."""
        function, cases = unit.node, self.users.get(unit, [])
        if self.settings.drop_gates or not (unit.is_test and isinstance(function, Function)):
            return False
        if "device" not in (each.arg for each in function.args.args):
            return False
        bindings = [n for n in unit.nodes if getattr(n, "arg", getattr(n, "id", "")) == "device"]
        if any(is_assigned_to(n) for n in bindings):
            return False
        is_only_cuda = any(map(self.conditions.is_only_for_cuda, function.decorator_list))
        return is_only_cuda or all(
            any(
                gate.unit in self.gates.instantiations(c.test) and gate.decorator
                for gate in c.shared_gates
            )
            for c in cases
        )

    def _is_followed(self, blocker: RuleMatch) -> bool:
        """Tells whether the blocker is a helper whose definition can be judged in place of its name."""
        if self.conditions.known.get(dotted(blocker.node), _NO_GATE).kind != GateKind.OTHER:
            return False
        is_function = last_name(blocker.node).islower()
        return is_function and isinstance(self.outside.find(dotted(blocker.node)), list)

    def _find(self, unit: Unit, *, needs_device: bool) -> Findings:
        findings = self.finder.find(self.site(unit, needs_device=needs_device))
        findings.blockers = [each for each in findings.blockers if not self._is_followed(each)]
        for index, edit in enumerate(findings.edits):
            guard = self.conditions.guard(edit.node)
            if Guard.ABSENT in guard and edit.role == Role.USE:
                blocker = replace(edit, reason="it checks what happens without CUDA")
                findings.blockers.append(blocker)
            elif guard == Guard.ON_CUDA and edit.role != Role.OPTIONAL:
                findings.edits[index] = replace(edit, role=Role.MENTION)
        return findings

    def _uses_fakes_or_mocks(self, unit: Unit) -> bool:
        return any(map(_PRETENDING.search, [*unit.names, *unit.attributes, unit.name]))

    def _has_meta_tensors(self, test: Test) -> bool:
        texts = (self.file.text(unit.node) for unit in test.reach)
        return not self.gates.is_device_generic(test) and any(map(_META.search, texts))

    def _fails_without_cuda(self, findings: Findings) -> bool:
        if findings.has(Role.GATE) or any(map(self._is_listed, findings.edits)):
            return False
        return any(map(self._is_unguarded_use, findings.edits))

    def _tries_cuda_out(self, edit: RuleMatch) -> bool:
        return self._is_unguarded_use(edit) and survives_error(self.file, edit.node)

    def _is_called_by_gate(self, unit: Unit) -> bool:
        """Tells whether a gate calls the unit, which then runs on every machine."""
        return any(unit in case.gate_definitions for case in self.users.get(unit, ()))

    def _survey(self, unit: Unit) -> Findings:
        users = self.users.get(unit, [])
        gated = bool(users) and all(case.is_gated for case in users)
        findings = self._find(unit, needs_device=gated)
        if not gated and self._fails_without_cuda(findings):
            findings = self._find(unit, needs_device=True)
        if not gated or unit.runs_on_import or self._is_called_by_gate(unit):
            tries = (e for e in findings.edits if self._tries_cuda_out(e))
            reason = "it tries CUDA out, and without an accelerator the CPU would pass for it"
            findings.blockers += [replace(each, reason=reason) for each in tries]
        if (findings.edits or findings.blockers) and not (unit.is_test and gated):
            self._keep_cuda_branches(unit, findings)
        return findings

    def _runs_on_every_device(self, case: Case) -> bool:
        test = case.test
        if case.is_gated or any(map(is_for_listed_devices, self.gates.instantiations(test))):
            return False
        return self.gates.is_device_generic(test) or self._has_device_from_elsewhere(test)

    def _keep_cuda_branches(self, unit: Unit, findings: Findings) -> None:
        """Turns the sites in branches for CUDA tensors into notes, so that they hold no test back."""
        branches = [edit for edit in findings.edits if edit.role == Role.BRANCH]
        blockers_are_inside = all(map(self._is_on_cuda, findings.blockers))
        has_nothing_else = blockers_are_inside and len(branches) == len(findings.needed_edits())
        users = self.users.get(unit, [])
        is_generic = unit.is_test and any(self.gates.is_device_generic(c.test) for c in users)
        if not (has_nothing_else or (is_generic and branches)):
            return
        # If only CUDA and the CPU came here, the way past a branch for CUDA is the CPU's.
        is_cpus_way = users and not any(map(self._runs_on_every_device, users))
        if is_cpus_way and not all(can_stay(self.file, b.node, findings) for b in branches):
            unclear = (b for b in branches if is_generic and expects_two_results(self.file, b.node))
            reason = "it expects one result of CUDA, and another of the CPU"
            findings.blockers += [replace(each, reason=reason) for each in unclear]
            return
        kept = [*branches, *filter(self._is_on_cuda, findings.edits)]
        if blockers_are_inside:
            kept += findings.blockers
        reason = "it branches on CUDA's own behaviour"
        findings.notes += [replace(each, reason=each.reason or reason) for each in kept]
        noted = set(kept)
        findings.edits = [edit for edit in findings.edits if edit not in noted]
        findings.blockers = [each for each in findings.blockers if each not in noted]

    def _has_device_from_elsewhere(self, test: Test) -> bool:
        """Tells whether the test's class is a template, whose copies or subclasses supply the device."""
        owner = test.owner
        is_template = owner in self.gates.generated or (owner and self.outline.is_plain(owner))
        if not (owner and is_template):
            return False
        used = {name for unit in test.reach if unit.owner for name in unit.own_attributes}
        lacking = (
            name
            for name in used
            if all(map(_is_abstract, owner.lookup(name))) and not name.startswith("assert")
        )
        return any(_GIVEN_ELSEWHERE.search(name) for name in lacking)

    def _stays_skipped(self, case: Case) -> str:
        """Says what would skip the test even with its own gate open, so that a change gains nothing."""
        test = case.test
        skip = skipped_anyway(self.file, test, self.gates.instantiations(test))
        return skip or closed_gate(self.file, test.function, self.findings)

    def _cuda_only_reason(self, case: Case) -> str:
        test = case.test
        if reason := closed_part(self.file, test, self.outside) or case.outside.obstacle:
            return reason
        # Behind Inductor's gate it is mostly of the code generated, and running shows if it holds.
        compiles = case.is_gated and Capability.INDUCTOR in asked_capabilities(case, self.findings)
        if has_recorded_text(case) and not compiles:
            return "it compares with a text that was recorded on CUDA"
        if case.own_gate and (reason := self._stays_skipped(case)):
            return reason
        edits = self._edits(case)
        asks = case.is_gated or any(edit.role == Role.GATE for edit in edits)
        lacks_gate = not asks and any(map(self._is_unguarded_use, edits))
        if reason := unknown_code(self.file, case, self.outside, self._answered_names, lacks_gate):
            return reason
        if self._has_device_from_elsewhere(test):
            return "its class is a template, whose device is chosen where it is used"
        if case.is_gated and asserts_on_cuda_only(self.file, test, self.findings):
            return "its assertions run on CUDA only"
        # A helper's needs go to the gates of the tests that call it.
        can_ask = case.is_gated or not test.function.is_test
        needs = set() if can_ask else needed_capabilities(self.file, case, self.findings)
        if Capability.INDUCTOR in asked_capabilities(case, self.findings):
            needs.discard(Capability.GENERATED_CODE)  # it also passes with the code for the CPU
        return f"it needs {min(needs)}, and has no gate that could ask for that" if needs else ""

    def _own_reason(self, case: Case) -> str:
        test = case.test
        if self.needed_cuda(case) and (reason := self._cuda_only_reason(case)):
            return reason
        if not case.is_gated:
            edits = self._edits(case)
            asks = any(edit.role == Role.GATE for edit in edits)
            if not asks and any(map(self._uses_fakes_or_mocks, test.reach)):
                return "it only pretends to have CUDA, with fake tensors or a mock"
            uses_cuda = any(map(self._is_unguarded_use, edits))
            if not uses_cuda and any(map(self._changes_cpu_run, edits)):
                return "it names CUDA where it also runs without it"
            if any(edit.rule == "device-check" for edit in edits) and self._has_meta_tensors(test):
                return "it has meta tensors, which would pass a check for `not the CPU`"
        return self.settings.reason_to_stay(test) or torchscript_obstacle(
            self.file, test, self.findings
        )

    def _is_wanted(self, case: Case) -> bool:
        edits = self._edits(case)
        if case.outside.chooses_device:
            return True
        if case.is_gated or any(edit.role == Role.GATE for edit in edits):
            return bool(edits)
        return any(map(self._is_unguarded_use, edits))

    def _needs_cuda_on_import(self, unit: Unit) -> bool:
        if unit not in self.findings or not unit.runs_on_import:
            return False
        findings = self.findings[unit]
        calls = any(self.file.call_of(each.node) for each in (*findings.blockers, *findings.needs))
        return calls or (unit not in self.users and not unit.owner)

    def _gates_that_stay(self) -> Iterator[tuple[Unit, str]]:
        """Yields the shared gates that protect more than tests, and so cannot move onto each test."""
        needy = set(filter(self._needs_cuda_on_import, self.outline.units))
        last_need = max((self.file.start(unit.node) for unit in needy), default=-1)
        imports = (unit for unit in self.outline.units if isinstance(unit.node, Import))
        around_needs = {header for unit in (*needy, *imports) for header, _ in unit.conditions}
        seen = set()
        for case in self.cases:
            for gate in case.shared_gates:
                if case.test.owner in self.gates.generated:
                    yield gate.unit, "its class has tests that are made elsewhere"
                if gate.unit in seen or gate.unit.owner or "__name__" in gate.unit.names:
                    continue
                seen.add(gate.unit)
                exits = isinstance(gate.unit.node, ast.If) and "NoTest" not in gate.unit.names
                is_before_need = exits and self.file.start(gate.unit.node) < last_need
                if is_before_need or gate.unit in around_needs:
                    yield gate.unit, "code that needs CUDA runs on import behind its gate"

    def _gates_of_other_files(self) -> Iterator[tuple[Unit, str]]:
        """Yields the gates that other files import.

        Tests that stay rely on them. A plain one is replaced in the file of a freed test.
        """
        exported = self.settings.exported
        offered = [u for name in exported for u in self.outline.globals.get(name, ())]
        for unit in offered if self.cases else self.findings:
            if unit in self.findings and gates_tests(unit, self.findings[unit]):
                yield unit, "it is a gate that the tests of other files may rely on"

    def _exported_helpers(self) -> Iterator[Case]:
        """Yields a case for each function that other files' tests use, as it is judged like a test."""
        exported = [self.outline.globals.get(name, ()) for name in self.settings.exported]
        has_tests = self.cases or self.outline.inner_tests
        candidates = chain.from_iterable(exported) if has_tests else self.outline.units
        for unit in dict.fromkeys(candidates):
            kinds = Function if self.cases else Function | ast.Assign
            if unit in self.findings and isinstance(unit.node, kinds) and not unit.is_test:
                reach = self.outline.reach([unit], unit.owner)
                gated = isinstance(unit.node, Function) and self.conditions.is_gated(unit.node)
                yield Case(Test(unit, unit.owner, reach), reach, False, gated)

    def _follow(self, case: Case) -> None:
        """Adds what the test reaches in other files. That is slow, so only if it may be freed."""
        has_edits = any(unit in self.findings and self.findings[unit].edits for unit in case.units)
        if has_edits or self.outside.has_choosing_base(case.test.owner):
            case.outside = self.outside.of(case.test)
        case.units = [unit for unit in (*case.units, *case.outside.units) if unit in self.findings]

    def _needs_no_rules(self, unit: Unit) -> bool:
        if unit in self.aliases or not self.finder.is_worth_a_look(unit.node):
            return True
        return not unit.owner and is_provided_definition(self.file.text(unit.node))

    def stage(self) -> Stage:
        for unit in self.outline.units:
            findings = Findings() if self._needs_no_rules(unit) else self._survey(unit)
            if findings.matches:
                self.findings[unit] = findings
        cases = [*self.cases, *self._exported_helpers()]
        for case in cases:
            self._follow(case)
            case.wanted = self._is_wanted(case)
            if case.wanted:
                case.reason = self._own_reason(case)
        cases += staying_cases(self.outline.inner_tests, self.findings)
        verdict = judge(
            cases, self.findings, dict(chain(self._gates_that_stay(), self._gates_of_other_files()))
        )
        stage = Stage(self.findings, verdict, [c for c in self.cases if c.units or c.wanted])
        needy = {case.test.function for case in self.cases if not self._runs_without_cuda(case)}
        due = {unit: gate for unit, gate in verdict.new_gates.items() if unit in needy}
        stage.extra += closing_gates(self.file, due, self.gates)
        stage.extra += self._fitted_gates(stage, needy)
        return stage

    def uses_device(self, case: Case) -> bool:
        if case.outside.uses_device:
            return True
        is_generic = self.gates.is_device_generic(case.test)
        if is_generic and any(getattr(n, "id", "") in _GIVEN for n in case.test.function.nodes):
            return True
        units = (unit for unit in case.units if not _is_unread_attribute(unit, case))
        edits = (edit for unit in units for edit in self.findings[unit].needed_edits())
        if any(e.role != Role.GATE or e.splices[0].text.endswith("_type\0") for e in edits):
            return True
        return finds_a_device(case.test)

    def _runs_without_cuda(self, case: Case) -> bool:
        """Tells whether the test is for the CPU, and gated only under `__main__`.

        A gate of its own would make runners skip it, which run it today.
        """
        gates = case.shared_gates
        if case.own_gate or not gates or not all(gate.is_under_main for gate in gates):
            return False
        has_blocker = any(self.findings[unit].blockers for unit in case.units)
        return not (has_blocker or case.outside.obstacle or self.uses_device(case))

    def _fitted_gates(self, stage: Stage, needy: set[Unit]) -> Iterator[Splice]:
        """Fits each freed function's gate to its needs. Yields one for a function that has none."""
        by_function: dict[Unit, list[Case]] = {}
        for case in stage.cases:
            if case.rewritten and case.is_gated and case.test.function in needy:
                by_function.setdefault(case.test.function, []).append(case)
        for unit, cases in by_function.items():
            needed = {n for c in cases for n in needed_capabilities(self.file, c, self.findings)}
            asked = (asked_capabilities(case, self.findings, gates_only=True) for case in cases)
            findings = self.findings.get(unit) or Findings()
            yield from fit_gate(cases, findings, self.site(unit), needed, set.intersection(*asked))

    def needed_cuda(self, case: Case) -> bool:
        """Tells whether the test needed CUDA, and does not just gain a device through its class."""
        own = [unit for unit in case.units if unit not in self.gates.instantiations(case.test)]
        edits = (edit for unit in own for edit in self.findings[unit].needed_edits())
        has_edits = any(not self._only_schedules(edit) for edit in edits)
        return case.is_gated or has_edits or case.outside.chooses_device

    def _only_schedules(self, edit: RuleMatch) -> bool:
        """Tells whether the site only says how the test is scheduled, as in `@serialTest(TEST_CUDA)`."""
        return last_name(self.file.parents.get(edit.node)) in _SCHEDULING_DECORATORS
